"""A scan means on workers what it does on one node."""

import re
import shutil
from urllib.parse import quote, unquote

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from peers import connect

from benchmarks.data.deletion_vectors import delete_rows
from benchmarks.data.delta_log import replay, write_commit
from benchmarks.services.workers import cluster_options, run_workers

ALL = range(600)
VECTORS = "deletion_vectors_enabled = true"
WIDENING = "'delta.enableTypeWidening' = 'true'"


def metrics(run, sql):
    """Those of the query's first scan that has any."""
    [(plan,)] = run.on_workers(f"EXPLAIN ANALYZE {sql}")
    found = re.findall(r"\b(files_\w+|cache_\w+)=(\d+)", plan)
    return {name: int(value) for name, value in reversed(found)}


@pytest.mark.parametrize("mapping", ["NAME", "ID"])
def test_deletions_renames_and_earlier_versions(run, mapping):
    options = f"{VECTORS}, column_mapping_mode = '{mapping}', partitioned_by = ARRAY['p']"
    columns = "n, CAST(ROW(-n) AS ROW(m bigint)) AS r, n % 3 AS p"
    run(
        f"CREATE TABLE {{}} WITH ({options}) AS SELECT {columns} FROM numbers",
        "DELETE FROM {} WHERE n % 7 = 0",
        "ALTER TABLE {} RENAME COLUMN n TO id",
        "ALTER TABLE {} ADD COLUMN n bigint",
    )
    left = [(n, -n, n % 3, None) for n in ALL if n % 7]
    assert run.rows("SELECT id, r.m, p, n FROM {}") == left
    assert run.rows("SELECT n FROM {} FOR VERSION AS OF 0 WHERE p = 1") == [(n,) for n in ALL[1::3]]


def test_widened_columns_variants_and_hidden_columns(run, table):
    run(
        f"CREATE TABLE {{}} (n integer, v variant) TBLPROPERTIES ({WIDENING})",
        "INSERT INTO {} SELECT n, json_parse('[' || CAST(n AS varchar) || ']') FROM numbers",
        "ALTER TABLE {} ALTER COLUMN n SET DATA TYPE bigint",
    )
    assert run.rows("SELECT n, json_format(v) FROM {}") == [(n, f"[{n}]") for n in ALL]
    files = sorted((file.as_uri(), file.stat().st_size) for file in table.path.glob("*.parquet"))
    assert run.rows('SELECT DISTINCT "$path", "$file_size" FROM {}') == files


def test_the_change_feed(run, table):
    run(
        f"CREATE TABLE {{}} (n bigint) WITH ({VECTORS}, change_data_feed_enabled = true)",
        "INSERT INTO {} SELECT n FROM numbers",
        "UPDATE {} SET n = -n WHERE n = 5",
    )
    run("INSERT INTO {} VALUES 1000")
    feed = f"TABLE(system.table_changes('default', '{table.name}', 0))"
    changes = [(1, "insert", n) for n in ALL]
    changes += [(2, "update_postimage", -5), (2, "update_preimage", 5), (3, "insert", 1000)]
    assert run.rows(f"SELECT _commit_version, _change_type, n FROM {feed}") == changes


def test_a_transaction_sees_what_it_has_staged(run):
    run(
        "CREATE TABLE {} AS SELECT n FROM numbers",
        "BEGIN",
        "DELETE FROM {} WHERE n % 2 = 1",
        "INSERT INTO {} VALUES 1000, 1001",
        "DELETE FROM {} WHERE n = 1000",
    )
    assert run.rows("SELECT n FROM {}") == [(n,) for n in [*ALL[::2], 1001]]
    run("ROLLBACK")
    assert run.rows("SELECT sum(n) FROM {}") == [(sum(ALL),)]


def test_a_shallow_clone(run, table):
    source = table.path.with_name(f"{table.name} source")
    write_deltalake(source, pa.table({"n": ALL, "p": [n % 4 for n in ALL]}), partition_by=["p"])
    metadata, adds = replay(source)
    adds = [{"add": add | {"path": quote(f"{source}/{unquote(add['path'])}")}} for add in adds]
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    write_commit(table.path, 0, [{"protocol": protocol}, {"metaData": metadata}, *adds])
    assert run.rows("SELECT n, p FROM {}") == [(n, n % 4) for n in ALL]


@pytest.mark.parametrize("rows", [3 << 20, 1_000_000], ids=["three-row-groups", "one"])
def test_workers_share_one_large_file(run, table, rows):
    step = 100_003
    table.append({"n": pa.repeat(pa.scalar(1, pa.int8()), rows)})
    delete_rows(table.path, lambda _: range(0, rows, step))
    misses = "sandbar_cache_misses_total"
    before = [worker.metrics()[misses] for worker in table.server.workers]
    assert run.rows("SELECT sum(n) FROM {}") == [(rows - len(range(0, rows, step)),)]
    assert [worker.metrics()[misses] - 1 for worker in table.server.workers] == before


def test_caches_add_up_across_queries_and_versions_but_not_tables(run, table):
    def build(offset):
        for start in ALL[::100]:
            table.append({"n": range(offset + start, offset + start + 100)})

    build(0)
    cold = {"files_scanned": 6, "files_skipped": 0, "cache_hits": 0, "cache_misses": 6}
    assert metrics(run, "SELECT sum(n) FROM {}") == cold
    warm = {"files_scanned": 4, "files_skipped": 2, "cache_hits": 4, "cache_misses": 0}
    assert metrics(run, "SELECT sum(n) FROM {} WHERE n >= 200") == warm
    run("COMMENT ON TABLE {} IS 'another version'")
    assert metrics(run, "SELECT sum(n) FROM {} WHERE n >= 200") == warm

    shutil.rmtree(table.path)
    build(1)
    assert run.rows("SELECT sum(n) FROM {}") == [(sum(ALL) + len(ALL),)]


def test_a_temporary_table_is_read_by_the_coordinator(run):
    run("CREATE TEMPORARY TABLE {} AS SELECT n FROM numbers WHERE n < 3")
    assert run.rows("SELECT n FROM {} JOIN numbers USING (n)") == [(0,), (1,), (2,)]


def test_a_worker_keeps_to_its_own_locations(binary, serve, cluster, cluster_folder, tmp_path):
    with (
        run_workers(binary, [f"--warehouse={tmp_path}"], tmp_path, 1) as workers,
        serve(f"--warehouse={cluster_folder}", *cluster_options(workers), workers=0) as server,
        connect(server) as connection,
        pytest.raises(psycopg.Error, match=r"PERMISSION_DENIED.*worker's catalog 'delta'"),
    ):
        connection.execute("SELECT sum(n) FROM numbers")
