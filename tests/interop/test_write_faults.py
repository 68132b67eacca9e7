"""Writes that other engines have got wrong."""

import psycopg
import pyarrow as pa
import pytest
from peers import assert_peers_read, commits, connect, data_files
from tables import Table, create_table, field

from benchmarks.data.delta_log import write_commit


@pytest.fixture
def sql(server):
    with connect(server) as connection:
        yield connection.execute


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_delete_keeps_positions_where_pages_are_skipped(sql, table, vectors):
    rows = [(id_, f"text{id_ // 1000 % 5 + 1}") for id_ in range(20_000)]
    ids, texts = zip(*rows, strict=True)
    options = {"write_page_index": True, "data_page_size": 512, "write_batch_size": 100}
    add = table.write_file("pages.parquet", {"id": ids, "v": texts}, **options)
    write_commit(table.path, 0, [*create_table(field("id", "long"), field("v", "string")), add])
    sql(f"ALTER TABLE {table.name} SET PROPERTIES deletion_vectors_enabled = {vectors}")
    assert sql(f"DELETE FROM {table.name} WHERE v = 'text5'").rowcount == 4000
    assert sql(f"DELETE FROM {table.name} WHERE id BETWEEN 11500 AND 11502").rowcount == 3
    kept = [row for row in rows if row[1] != "text5" and not 11500 <= row[0] <= 11502]
    assert table.select("*", "ORDER BY 1") == kept
    assert_peers_read(table.path, kept)


def test_a_second_delete_cancels_the_first_vector(sql, table):
    sql(
        f"CREATE TABLE {table.name} WITH (location = '{table.path}', partitioned_by = ARRAY['p'], "
        "deletion_vectors_enabled = true) AS SELECT x, 'a b' AS p FROM UNNEST(sequence(1, 10)) u(x)"
    )
    for statement in ["DELETE FROM {t} WHERE x = 5", "DELETE FROM {t} WHERE x = 9", "OPTIMIZE {t}"]:
        sql(statement.format(t=table.name))
        if "x = 5" not in statement:
            kept = [(x, "a b") for x in range(1, 11) if x not in (5, 9)]
            assert table.select("*", "ORDER BY 1") == kept
            assert_peers_read(table.path, kept, "x, p")


def test_awkward_partition_values_come_back(sql, table):
    table.append({"id": [0], "p": ["plain"]}, partition_by=["p"])
    rows = list(enumerate(["a/b", "%", None, "%2F", "a=b", "..", "é ü", "a:b#c?"], 1))
    for row in rows:
        sql(f"INSERT INTO {table.name} VALUES (%s, %s)", row)
    sql(f"UPDATE {table.name} SET id = id + 10")
    rows = [(id_ + 10, p) for id_, p in [(0, "plain"), *rows]]
    assert table.select("id, p", "ORDER BY id") == rows
    assert_peers_read(table.path, rows, "id, p")


def test_a_copy_keeps_microseconds(sql, table):
    sql(
        f"CREATE TABLE {table.name} WITH (location = '{table.path}') AS "
        "SELECT TIMESTAMP '2024-01-12 09:30:47.405423 UTC' AS t"
    )
    sql(f"INSERT INTO {table.name} SELECT * FROM {table.name}")
    assert [t.microsecond for (t,) in table.select("t")] == [405423] * 2


def test_several_matches_are_an_error_and_many_single_ones_are_not(sql, table):
    table.append({"id": range(100_000), "v": [0] * 100_000})
    files = data_files(table.path)
    merge = f"MERGE INTO {table.name} t USING ({{}}) s ON t.id = s.id "
    merge += "WHEN MATCHED THEN UPDATE SET v = 1"
    everything = f"SELECT id FROM {table.name}"
    with pytest.raises(psycopg.errors.CardinalityViolation, match="MULTIPLE_MATCHES"):
        sql(merge.format(f"{everything} UNION ALL SELECT 1"))
    assert (len(commits(table.path)), data_files(table.path)) == (1, files)
    assert sql(merge.format(everything)).rowcount == 100_000
    assert table.select("count(*), sum(v)") == [(100_000, 100_000)]


@pytest.fixture
def cramped(serve, tmp_path):
    """A table on a server with little memory."""
    limits = ["--set=query.max-memory=64MB", "--set=cache.max-size=0B", "--set=task.concurrency=2"]
    with serve(f"--warehouse={tmp_path}", *limits) as server, connect(server) as connection:
        yield Table(server, tmp_path / "t"), connection.execute


def test_a_merge_of_few_rows_into_a_table_beyond_memory(cramped):
    table, sql = cramped
    ids = pa.array(range(20_000))
    for _ in range(5):
        table.append({"id": ids, **{f"c{n}": ids.cast(pa.float64()) for n in range(100)}})
    merged = sql(
        "MERGE INTO t USING (VALUES 7, 19000) s(id) ON t.id = s.id "
        "WHEN MATCHED THEN UPDATE SET c0 = -1"
    )
    assert merged.rowcount == 10
    assert table.select("count(*), count_if(c0 = -1), count_if(c99 = id)") == [
        (100_000, 10, 100_000)
    ]


def test_a_merge_whose_both_sides_are_beyond_memory(cramped):
    table, sql = cramped
    table.append({"id": range(700_000), "v": [f"{n:080}" for n in range(700_000)]})
    merged = sql(
        "MERGE INTO t USING (SELECT id + 1 AS id, v FROM t) s ON t.id = s.id "
        "WHEN MATCHED AND t.v <> s.v THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )
    assert merged.rowcount == 700_000
    assert table.select("count(*), count_if(CAST(v AS bigint) = id - 1)") == [(700_001, 700_000)]
