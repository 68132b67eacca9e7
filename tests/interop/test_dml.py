"""What each statement writes reads back the same here, in Python deltalake and in DuckDB."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from peers import actions, assert_peers_read, commits, connect, data_files, read_with_deltalake

COLUMNS = ["id", "v", "p"]
LAYOUTS = {
    "plain": "",
    "partitioned": "partitioned_by = ARRAY['p']",
    "vectors": "deletion_vectors_enabled = true",
    "feed": "change_data_feed_enabled = true",
    "names": "column_mapping_mode = 'name'",
    "ids": "column_mapping_mode = 'id'",
    "all": "partitioned_by = ARRAY['p'], deletion_vectors_enabled = true, "
    "change_data_feed_enabled = true, column_mapping_mode = 'name'",
}

# Each statement, its row count, and what it does to a row of (id, v, p) or adds.
STEPS = [
    (
        "INSERT INTO {t} SELECT x, format('v%d', x), x % 3 FROM UNNEST(sequence(0, 29)) u(x)",
        lambda rows: [(x, f"v{x}", x % 3) for x in range(30)],
        30,
    ),
    (
        "UPDATE {t} SET v = upper(v), p = nullif(p + 1, 3) WHERE id % 5 = 0",
        lambda rows: [
            (i, v.upper(), [1, 2, None][p]) if i % 5 == 0 else (i, v, p) for i, v, p in rows
        ],
        6,
    ),
    (
        "DELETE FROM {t} WHERE id BETWEEN 9 AND 11",
        lambda rows: [r for r in rows if not 9 <= r[0] <= 11],
        3,
    ),
    (
        "MERGE INTO {t} t USING (VALUES (1, 'm', 0), (2, NULL, 0), (40, 'n', 7)) s(id, v, p) "
        "ON t.id = s.id WHEN MATCHED AND s.v IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET * "
        "WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND t.id > 27 THEN DELETE",
        lambda rows: [r for r in rows if r[0] not in (1, 2, 28, 29)] + [(1, "m", 0), (40, "n", 7)],
        5,
    ),
    ("DELETE FROM {t} WHERE p = 1", lambda rows: [r for r in rows if r[2] != 1], 8),
    (
        "INSERT OVERWRITE {t} SELECT id + 100, v, p FROM {t} WHERE id < 4",
        lambda rows: [(i + 100, v, p) for i, v, p in rows if i < 4],
        2,
    ),
    ("TRUNCATE TABLE {t}", lambda rows: [], -1),
]

TYPES = {
    "boolean": (True, False),
    "tinyint": (-128, 127),
    "smallint": (-32768, 32767),
    "integer": (-(2**31), 2**31 - 1),
    "bigint": (-(2**63), 2**63 - 1),
    "real": (-1.5, float("inf")),
    "double": (0.1, float("-inf")),
    "decimal(5, 2)": (Decimal("-999.99"), Decimal("0.01")),
    "decimal(38, 10)": (Decimal("9" * 28 + ".0123456789"), Decimal("-1E-10")),
    "varchar": ("Grüße, 'world' " * 5, ""),
    "varbinary": (b"\x00\xff", b""),
    "date": (dt.date(1, 1, 1), dt.date(9999, 12, 31)),
    "timestamp(6)": (dt.datetime(1969, 12, 31, 23, 59, 59, 1), dt.datetime(2024, 3, 10, 2, 30)),
    "timestamp(6) with time zone": (
        dt.datetime(2024, 1, 12, 9, 30, 47, 405423, dt.UTC),
        dt.datetime(1900, 1, 1, tzinfo=dt.UTC),
    ),
}


@pytest.fixture
def sql(server):
    with connect(server) as connection:
        yield connection.execute


def create(sql, table, columns, properties=""):
    properties = ", ".join(filter(None, [f"location = '{table.path}'", properties]))
    sql(f"CREATE TABLE {table.name} ({columns}) WITH ({properties})")


def net_changes(feed):
    net = Counter()
    for *row, change in feed:
        net[tuple(row)] += 1 if change in ("insert", "update_postimage") else -1
    return net


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_statement_reads_back_the_same(sql, table, layout):
    create(sql, table, "id bigint, v varchar, p integer", LAYOUTS[layout])
    rows = []
    for version, (statement, step, count) in enumerate(STEPS, 1):
        before, rows = Counter(rows), step(rows)
        assert sql(statement.format(t=table.name)).rowcount == count, statement
        assert Counter(table.select("*", "ORDER BY id")) == Counter(rows), statement
        # DuckDB 1.5 reads a mapped partition column as NULL, also in deltalake's own tables.
        width = 2 if layout == "all" else 3
        assert_peers_read(table.path, [row[:width] for row in rows], ", ".join(COLUMNS[:width]))
        assert read_with_deltalake(table.path, "id, v, p") == Counter(rows), statement
        if layout in ("feed", "all"):
            changes = f"table_changes('{table.name}', {version}, {version})"
            feed = sql(f"SELECT id, v, p, _change_type FROM {changes}").fetchall()
            before.update(net_changes(feed))
            assert before == Counter(rows), statement
        if layout == "feed":
            theirs = pa.table(DeltaTable(table.path).load_cdf(version, version).read_all())
            theirs = theirs.select(["id", "v", "p", "_change_type"]).to_pylist()
            assert Counter(tuple(row.values()) for row in theirs) == Counter(feed), statement


@pytest.mark.parametrize("layout", ["plain", "all"])
def test_every_type_survives_every_statement(sql, table, layout):
    names = [f"c{position}" for position in range(len(TYPES))]
    declared = ", ".join(f"{name} {type_}" for name, type_ in zip(names, TYPES, strict=True))
    nested = "r row(a varchar, b array(date)), m map(varchar, double)"
    create(sql, table, f"id integer, p integer, {declared}, {nested}", LAYOUTS[layout])
    first, second = zip(*TYPES.values(), strict=True)
    marks = ", ".join(["%s"] * len(names))
    insert = f"INSERT INTO {table.name} VALUES (%s, 0, {marks}, %s)"
    values = "ROW('a', ARRAY[DATE '2024-02-29']), MAP(ARRAY['k'], ARRAY[1.5])"
    sql(insert.replace("%s)", f"{values})"), [1, *first])
    sql(insert.replace("%s)", "NULL, NULL)"), [2, *[None] * len(names)])
    sql(f"INSERT INTO {table.name} SELECT * FROM {table.name} WHERE id = 2")
    assignments = ", ".join(f"{name} = %s" for name in names)
    sql(f"UPDATE {table.name} SET id = 3, {assignments} WHERE id = 2", second)
    sql(
        f"MERGE INTO {table.name} t USING (VALUES 1) s(id) ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET id = 4 WHEN NOT MATCHED BY SOURCE THEN UPDATE SET p = 1"
    )
    columns = ", ".join(["id", *names, "r.a", "r.b[1]", "m['k']"])
    rows = [(4, *first, "a", dt.date(2024, 2, 29), 1.5), *[(3, *second, None, None, None)] * 2]
    assert Counter(table.select(columns, "ORDER BY id")) == Counter(rows)
    assert_peers_read(table.path, rows, columns)


def test_whole_partitions_are_deleted_from_the_log_alone(sql, table):
    create(sql, table, "id integer, day date", "partitioned_by = ARRAY['day']")
    sql(f"INSERT INTO {table.name} VALUES (1, '2024-01-01'), (2, '2024-01-01'), (3, '2025-01-01')")
    files = data_files(table.path)
    for name in files:
        (table.path / name).write_bytes(b"not Parquet")
    assert sql(f"DELETE FROM {table.name} WHERE year(day) < %s", [2025]).rowcount == 2
    kinds = [kind for action in actions(commits(table.path)[-1]) for kind in action]
    assert sorted(kinds) == ["commitInfo", "remove"]
    assert data_files(table.path) == files


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE {t} SET v = 'new' WHERE id = 2",
        "DELETE FROM {t} WHERE id IN (SELECT x FROM (VALUES 2) s(x))",
        "MERGE INTO {t} t USING (VALUES (2, 'new'), (3, 'new')) s(id, v) ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    ],
    ids=["update", "delete", "merge"],
)
def test_files_that_cannot_match_are_not_read(sql, table, statement):
    table.append({"id": range(1000, 2000), "v": ["far"] * 1000})
    (far,) = data_files(table.path)
    table.append({"id": [1, 2], "v": ["a", "b"]})
    (table.path / far).write_bytes(b"not Parquet")
    assert sql(statement.format(t=table.name)).rowcount >= 1
    assert table.select("v", "WHERE id = 2") in ([], [("new",)])


def test_new_columns_reach_other_engines(sql, table):
    table.append({"id": [1, 2], "r": [{"a": 1}, {"a": 2}]})
    source = "SELECT 2 AS id, CAST(ROW('b', 3) AS row(b varchar, a bigint)) AS r, 'x' AS extra"
    sql(
        f"MERGE WITH SCHEMA EVOLUTION INTO {table.name} t USING ({source}) s ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET *"
    )
    assert len(commits(table.path)) == 2
    assert_peers_read(table.path, [(1, 1, None, None), (2, 3, "b", "x")], "id, r.a, r.b, extra")
