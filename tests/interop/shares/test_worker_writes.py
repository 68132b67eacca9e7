"""Workers write an insert's files, the coordinator commits them, and other engines read them."""

import json
import re

import object_stores
import psycopg
import pyarrow.parquet as pq
import pytest
from launched import wait_until
from peers import actions, assert_peers_read, commits, connect, data_files, read_with_duckdb

from benchmarks.services.minio import BUCKET
from benchmarks.services.workers import cluster_options, run_workers

ALL = range(600)
# A number, the id of one worker's attempt, and the transaction's.
BY_WORKER = re.compile(r"part-\d{5}-([0-9a-f-]{36})-[0-9a-f-]{36}\.parquet$")


def adds(table):
    """Those of the last commit."""
    return [action["add"] for action in actions(commits(table.path)[-1]) if "add" in action]


def writers(table):
    return {BY_WORKER.search(add["path"])[1] for add in adds(table)}


def test_each_worker_writes_a_file_with_statistics(run, table):
    run("SET SESSION delta.compression_codec = 'GZIP'")
    assert run.on_workers("CREATE TABLE {} AS SELECT n FROM numbers").rowcount == len(ALL)
    assert len(adds(table)) == len(writers(table)) == 3
    assert data_files(table.path) == {add["path"] for add in adds(table)}
    for add in adds(table):
        file = pq.ParquetFile(table.path / add["path"])
        values = file.read()["n"].to_pylist()
        assert file.metadata.row_group(0).column(0).compression == "GZIP"
        assert json.loads(add["stats"]) == {
            "numRecords": len(values),
            "minValues": {"n": min(values)},
            "maxValues": {"n": max(values)},
            "nullCount": {"n": 0},
        }
    assert_peers_read(table.path, [(n,) for n in ALL])


def test_partitions_generated_columns_and_overwrites(run, table):
    columns = "n bigint, twice bigint GENERATED ALWAYS AS (n * 2), p varchar"
    partition = "CASE n % 3 WHEN 0 THEN 'a b/c%' WHEN 1 THEN 'é' END"
    run(f"CREATE TABLE {{}} ({columns}) WITH (partitioned_by = ARRAY['p'])")
    run.on_workers(f"INSERT INTO {{}} (n, p) SELECT n, {partition} FROM numbers")
    assert len(writers(table)) == 3
    assert_peers_read(table.path, [(n, n * 2, ["a b/c%", "é", None][n % 3]) for n in ALL])
    run.on_workers("INSERT OVERWRITE {} (n, p) SELECT n + 1, 'x' FROM {} WHERE p = 'é'")
    assert_peers_read(table.path, [(n, n * 2, "x") for n in ALL[2::3]])
    run.on_workers("CREATE OR REPLACE TABLE {} AS SELECT twice AS m FROM {}")
    assert_peers_read(table.path, [(n * 2,) for n in ALL[2::3]])


def test_column_mapping_and_row_tracking(run, table):
    properties = "'delta.columnMapping.mode' = 'id', 'delta.enableRowTracking' = 'true'"
    run(f"CREATE TABLE {{}} (n bigint) TBLPROPERTIES ({properties})")
    run.on_workers("INSERT INTO {} SELECT n FROM numbers")
    ids = []
    for add in adds(table):
        file = pq.ParquetFile(table.path / add["path"])
        [field] = file.schema_arrow
        assert field.name.startswith("col-")
        assert field.metadata[b"PARQUET:field_id"] == b"1"
        ids += range(add["baseRowId"], add["baseRowId"] + file.metadata.num_rows)
    assert sorted(ids) == list(ALL)
    assert sorted(read_with_duckdb(table.path).elements()) == [(n,) for n in ALL]


def test_the_coordinator_writes_identity_values_and_sorted_rows(run, table):
    run("CREATE TABLE {} (id bigint GENERATED ALWAYS AS IDENTITY, n bigint)")
    run.on_workers("INSERT INTO {} (n) SELECT n FROM numbers")
    assert run.rows("SELECT count(DISTINCT id), sum(n) FROM {}") == [(len(ALL), sum(ALL))]
    run.on_workers("CREATE OR REPLACE TABLE {} AS SELECT n FROM numbers ORDER BY n DESC LIMIT 500")
    [add] = adds(table)
    assert pq.read_table(table.path / add["path"])["n"].to_pylist() == list(ALL[:99:-1])


@pytest.mark.parametrize(
    ("column", "refusal"),
    [("n bigint NOT NULL", "NULL value not allowed"), ("n bigint CHECK (n >= 0)", "[Cc]heck")],
)
def test_a_refused_row_leaves_no_commit_and_no_file(run, table, column, refusal):
    run(f"CREATE TABLE {{}} ({column})")
    with pytest.raises(psycopg.Error, match=refusal):
        run("INSERT INTO {} SELECT nullif(n, 599) FROM numbers")
    assert len(commits(table.path)) == 1
    wait_until(lambda: not data_files(table.path))


def test_a_transaction_commits_or_deletes_the_workers_files(run, table):
    run("CREATE TABLE {} (n bigint)", "BEGIN")
    run.on_workers("INSERT INTO {} SELECT n FROM numbers")
    assert data_files(table.path)
    run("ROLLBACK")
    wait_until(lambda: not data_files(table.path))

    run("BEGIN")
    run.on_workers("INSERT INTO {} SELECT n FROM numbers")
    run.on_workers("INSERT INTO {} SELECT -n FROM {} WHERE n > 0")
    run("COMMIT")
    assert len(commits(table.path)) == 2
    assert_peers_read(table.path, [(n,) for n in range(-599, 600)])


def test_workers_find_the_rows_of_a_merge(run, table):
    run("CREATE TABLE {} WITH (deletion_vectors_enabled = true) AS SELECT n, 0 AS v FROM numbers")
    merge = """
        MERGE INTO {} t USING (SELECT n * 2 AS n FROM numbers) s ON t.n = s.n
        WHEN MATCHED AND t.n % 4 = 0 THEN DELETE
        WHEN MATCHED THEN UPDATE SET v = 1
        WHEN NOT MATCHED THEN INSERT VALUES (s.n, 2)"""
    assert run.on_workers(merge).rowcount == len(ALL)
    assert not any(
        BY_WORKER.search(add["path"]) for add in adds(table) if "deletionVector" not in add
    )
    kept = [(n, 1 - n % 2) for n in ALL if n % 4]
    assert_peers_read(table.path, kept + [(n, 2) for n in range(600, 1200, 2)])


def test_explain_shows_the_writer_and_writes_nothing(run, table):
    run("CREATE TABLE {} (n bigint)")
    [(plan,)] = run("EXPLAIN INSERT INTO {} SELECT n FROM numbers")
    assert "FileWriterExec" in plan
    [(plan,)] = run("EXPLAIN INSERT INTO {} VALUES 1")
    assert "FileWriterExec" not in plan
    assert not data_files(table.path)


def test_files_that_the_coordinator_cannot_see_are_not_committed(binary, serve, tmp_path):
    """The worker has another store with the same bucket, and a copy of the source."""
    with (
        object_stores.minio(tmp_path / "ours") as ours,
        object_stores.minio(tmp_path / "theirs") as theirs,
        run_workers(binary, theirs.warehouse_options("w"), tmp_path, 1) as workers,
        serve(*ours.warehouse_options("w"), *cluster_options(workers), workers=0) as server,
        connect(server) as connection,
    ):
        connection.execute("CREATE TABLE t AS SELECT 1 AS n")
        [(path,)] = connection.execute('SELECT path FROM "t$files"')
        key = path[path.index(BUCKET) :]
        with ours.files.open_input_stream(key) as old, theirs.files.open_output_stream(key) as new:
            new.write(old.read())
        with pytest.raises(psycopg.Error, match="All nodes must share"):
            connection.execute("INSERT INTO t SELECT n + 1 FROM t")
        assert connection.execute("SELECT n FROM t").fetchall() == [(1,)]
