"""Small tables that other Delta engines have been reported to read wrongly."""

import datetime as dt
import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from tables import create_table, field

from benchmarks.data.deletion_vectors import delete_rows
from benchmarks.data.delta_log import commit_path, replay, write_commit
from benchmarks.sql import quote_text

TIMESTAMP = pa.timestamp("us", "UTC")


def utc(text):
    return dt.datetime.fromisoformat(text).replace(tzinfo=dt.UTC)


def checkpoint_and_drop_older_commits(table):
    delta = DeltaTable(table.path)
    delta.create_checkpoint()
    for version in range(delta.version()):
        commit_path(table.path, version).unlink()


@pytest.mark.parametrize(
    "deleted", [range(10), range(49_995, 100_000, 7)], ids=["first-rows", "across-row-groups"]
)
def test_a_deletion_vector_applies_before_a_file_is_split_filtered_or_limited(table, deleted):
    layout = {"row_group_size": 10_000, "max_rows_per_page": 1_000, "write_page_index": True}
    add = table.write_file("ids.parquet", {"id": range(100_000)}, **layout)
    write_commit(table.path, 0, [*create_table(field("id", "long")), add])
    delete_rows(table.path, lambda _: deleted)
    live = [id_ for id_ in range(100_000) if id_ not in deleted]

    assert table.select("count(*), min(id), sum(id)") == [(len(live), live[0], sum(live))]
    assert table.select("count(*)") == [(len(live),)]
    for low, high in ((50_000, 99_999), (5, 14), (73_500, 73_600)):
        kept = [id_ for id_ in live if low <= id_ <= high]
        where = f"WHERE id BETWEEN {low} AND {high}"
        assert table.select("count(*), sum(id)", where) == [(len(kept), sum(kept))]
    assert table.select("id", "ORDER BY id LIMIT 2") == [(live[0],), (live[1],)]
    for limit in (5, len(live) - 1):
        rows = table.server.query(f"SELECT id FROM {table.name} LIMIT {limit}")["id"].to_pylist()
        assert len(set(rows) & set(live)) == len(rows) == limit


def test_deletion_vectors_in_a_checkpoint_outlive_the_table_property(table):
    table.append({"id": [1, 2, 3]})
    delete_rows(table.path, lambda _: [0])
    metadata, [old] = replay(table.path)
    checkpoint_and_drop_older_commits(table)
    metadata["configuration"]["delta.enableDeletionVectors"] = "false"
    write_commit(table.path, 2, [{"metaData": metadata}])
    assert table.select("id", "ORDER BY id") == [(2,), (3,)]

    # What Spark's REORG ... APPLY (PURGE) commits.
    remove = {"path": old["path"], "deletionVector": old["deletionVector"], "dataChange": False}
    add = table.write_file("purged.parquet", {"id": [2, 3]})["add"] | {"dataChange": False}
    write_commit(table.path, 3, [{"remove": remove}, {"add": add}])
    assert table.select("id", "ORDER BY id") == [(2,), (3,)]
    assert table.select("count(*)") == [(2,)]


def test_files_without_statistics_for_the_filtered_column_are_read(table):
    only_b = {"delta.dataSkippingStatsColumns": "b"}
    table.append({"a": [1, 2], "b": [10, 20]}, configuration=only_b)
    DeltaTable(table.path).create_checkpoint()
    table.append({"a": [3, 4], "b": [30, 40]})
    _, files = replay(table.path)
    assert [list(json.loads(file["stats"])["minValues"]) for file in files] == [["b"], ["b"]]

    for where in ("a > 0", "a IS NOT NULL", "a IN (1, 2, 3, 4)", "a <> 9 AND b > 0"):
        assert table.select("count(*)", f"WHERE {where}") == [(4,)]
    assert table.select("min(a), max(a)") == [(1, 4)]


def test_a_timestamp_maximum_cut_to_milliseconds_loses_no_row(table):
    moment = utc("2024-01-01 00:00:00.000500")
    cut = {"ts": "2024-01-01T00:00:00.000Z"}
    stats = {"minValues": cut, "maxValues": cut, "nullCount": {"ts": 0}}
    add = table.write_file("one.parquet", {"ts": pa.array([moment], TIMESTAMP)}, stats=stats)
    write_commit(table.path, 0, [*create_table(field("ts", "timestamp")), add])

    assert table.select("ts", "WHERE ts > TIMESTAMP '2024-01-01 00:00:00.000100'") == [(moment,)]
    assert table.select("ts", "WHERE ts <> TIMESTAMP '2024-01-01 00:00:00'") == [(moment,)]
    assert table.select("ts", "WHERE ts = TIMESTAMP '2024-01-01 00:00:00'") == []
    assert table.select("min(ts), max(ts)") == [(moment, moment)]


def test_partition_columns_are_read_under_column_mapping(table):
    fields = [
        field(
            name,
            delta_type,
            {"delta.columnMapping.id": id_, "delta.columnMapping.physicalName": f"col-{id_}"},
        )
        for id_, name, delta_type in ((1, "id", "long"), (2, "city", "string"), (3, "day", "date"))
    ]
    mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "3"}
    actions = [
        *create_table(
            *fields, partition_columns=["city", "day"], configuration=mapping, versions=(2, 5)
        ),
        table.write_file("aa/1.parquet", {"col-1": [1]}, {"col-2": "Oslo", "col-3": "2024-01-01"}),
        table.write_file("bb/2.parquet", {"col-1": [2]}, {"col-2": "Lima", "col-3": "2024-01-02"}),
    ]
    write_commit(table.path, 0, actions)
    oslo, lima = (1, "Oslo", dt.date(2024, 1, 1)), (2, "Lima", dt.date(2024, 1, 2))

    assert table.select("*", "ORDER BY id") == [oslo, lima]
    assert table.select("*", "WHERE city = 'Oslo'") == [oslo]
    assert table.select("*", "WHERE day = DATE '2024-01-02'") == [lima]


def test_an_upper_case_partition_column_is_read(table):
    table.append({"Name": ["Ada"], "BIRTH_YEAR": [1990]}, partition_by=["BIRTH_YEAR"])
    assert table.select("*") == [("Ada", 1990)]
    assert table.select("name", "WHERE birth_year = 1990") == [("Ada",)]
    assert table.select("name", "WHERE birth_year IS NULL") == []


def test_int96_timestamps_keep_their_whole_range(table):
    first, middle, last = utc("0001-01-01"), utc("2024-01-12 09:30:47"), utc("9999-12-31 02:00:00")

    def add(name, moment, int96):
        column = {"ts": pa.array([moment], TIMESTAMP)}
        return table.write_file(name, column, use_deprecated_int96_timestamps=int96)

    creation = create_table(field("ts", "timestamp"))
    write_commit(table.path, 0, [*creation, add("last.parquet", last, int96=True)])
    assert table.select("ts") == [(last,)]
    more = [add("first.parquet", first, int96=True), add("middle.parquet", middle, int96=False)]
    write_commit(table.path, 1, more)
    assert table.select("ts", "ORDER BY ts") == [(first,), (middle,), (last,)]
    assert table.select("ts", "WHERE ts > TIMESTAMP '3000-01-01 00:00:00'") == [(last,)]
    assert table.select("ts", "WHERE ts < TIMESTAMP '1000-01-01 00:00:00'") == [(first,)]


@pytest.mark.parametrize("int96", [True, False], ids=["int96", "int64"])
def test_microseconds_are_kept(table, int96):
    moment = utc("2024-01-12 09:30:47.405423")
    column = {"ts": pa.array([moment], TIMESTAMP)}
    add = table.write_file("one.parquet", column, use_deprecated_int96_timestamps=int96)
    write_commit(table.path, 0, [*create_table(field("ts", "timestamp")), add])

    assert table.select("ts") == [(moment,)]
    assert table.server.psql(f"SELECT ts FROM {table.name}") == "2024-01-12 09:30:47.405423+00\n"


@pytest.mark.parametrize("damage", ["emptied", "cut-short", "removed"])
def test_a_checkpoint_is_found_without_a_usable_last_checkpoint_file(table, damage):
    for id_ in range(11):
        table.append({"id": [id_]})
    checkpoint_and_drop_older_commits(table)
    hint = table.path / "_delta_log/_last_checkpoint"
    if damage == "removed":
        hint.unlink()
    else:
        hint.write_text("" if damage == "emptied" else '{"version":1')

    assert table.select("id", "ORDER BY id") == [(id_,) for id_ in range(11)]


def test_odd_partition_values_are_read_and_matched(table):
    values = ["a/b", "%", None, "a b", "a%20b", "a+b", "x=y", "?#", "it's", "..", "null", "Grüße"]
    table.append({"id": range(len(values)), "part": values}, partition_by=["part"])

    assert table.select("id, part", "ORDER BY id") == list(enumerate(values))
    for id_, value in enumerate(values):
        test = "IS NULL" if value is None else f"= {quote_text(value)}"
        assert table.select("id", f"WHERE part {test}") == [(id_,)]
