"""What maintenance does to a table's folder, and that other engines read the result."""

import json
import os
import re
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal

import object_stores
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from peers import actions, age, assert_peers_read, commits, connect, data_files

from benchmarks.services.sandbar import write_catalog

VECTORS = {"delta.enableDeletionVectors": "true"}
FEED = {"delta.enableChangeDataFeed": "true"}
MAPPED = {"delta.columnMapping.mode": "name"}
OPTIONS = ["--set=delta.vacuum.min-retention=0s", "--set=delta.unique-table-location=false"]


class Table:
    """`t` in statements stands for a table of the test's own."""

    def __init__(self, server, connection, warehouse):
        self.server, self.connection = server, connection
        self.name = f"t_{uuid.uuid4().hex[:12]}"
        self.path = warehouse / self.name

    def run(self, sql, connection=None):
        cursor = (connection or self.connection).execute(re.sub(r"\bt\b", self.name, sql))
        return cursor.fetchall() if cursor.description else None

    def create(self, columns="id BIGINT", properties=None, clauses=""):
        pairs = ", ".join(f"{key!r} = {value!r}" for key, value in (properties or {}).items())
        clauses += f" TBLPROPERTIES ({pairs})" if pairs else ""
        self.run(f"CREATE TABLE t ({columns}) USING DELTA LOCATION '{self.path}' {clauses}")

    def insert(self, *ids):
        """A commit for each."""
        for id_ in ids:
            self.run(f"INSERT INTO t (id) VALUES ({id_})")

    def ids(self, clause=""):
        return [id_ for [id_] in self.run(f"SELECT id FROM t {clause} ORDER BY id")]

    def log(self):
        """The commits and checkpoints, as in `9.json`."""
        names = sorted(file.name for file in (self.path / "_delta_log").glob("0*"))
        return [re.sub(r"^0+(?=\d)", "", name) for name in names]

    def checkpoint(self, version):
        return pq.read_table(self.path / f"_delta_log/{version:020}.checkpoint.parquet").to_pylist()

    def write(self, name, days_old=0):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text("{}")
        os.utime(self.path / name, (time.time() - days_old * 86400,) * 2)


@pytest.fixture(scope="module")
def lake(serve, tmp_path_factory):
    warehouse = tmp_path_factory.mktemp("lake")
    with serve(f"--warehouse={warehouse}", *OPTIONS) as server:
        yield server, warehouse


@pytest.fixture
def t(lake):
    server, warehouse = lake
    with connect(server) as connection:
        yield Table(server, connection, warehouse)


@pytest.fixture
def own_server(serve, tmp_path):
    @contextmanager
    def table(*arguments):
        arguments = [f"--warehouse={tmp_path / 'lake'}", *OPTIONS, *arguments]
        with serve(*arguments) as server, connect(server) as connection:
            yield Table(server, connection, tmp_path / "lake")

    return table


def numbers(count):
    """A relation of that many thousands of rows, with a column `n`."""
    return (
        f"(SELECT a * 1000 + b AS n FROM UNNEST(sequence(0, {count - 1})) x(a), "
        "UNNEST(sequence(0, 999)) y(b))"
    )


@pytest.mark.parametrize(
    "statement",
    [
        "OPTIMIZE t",
        "ALTER TABLE t EXECUTE optimize",
        "OPTIMIZE t ZORDER BY (price, day, at, s.x, ratio, flag, note, raw)",
        "REORG TABLE t APPLY (PURGE)",
    ],
)
def test_a_rewrite_of_anothers_table_changes_no_row(t, statement):
    def row(id_):
        return {
            "id": id_,
            "Part": ["a b", None][id_ % 2],
            "price": Decimal(id_) / 4,
            "day": date(2024, 1, 1 + id_),
            "at": datetime(2024, 1, 1, 0, 0, 0, id_, UTC),
            "s": {"x": -id_, "y": [str(id_), None]} if id_ % 5 else None,
            "ratio": id_ / 3,
            "flag": id_ % 3 == 0,
            "note": "é" * id_ * 9,
            "raw": bytes([id_]),
        }

    rows = pa.Table.from_pylist([row(id_) for id_ in range(24)])
    for start in range(0, 24, 8):
        write_deltalake(t.path, rows.slice(start, 8), mode="append", partition_by=["Part"])
    t.run("ALTER TABLE t SET PROPERTIES deletion_vectors_enabled = true")
    t.run("DELETE FROM t WHERE id % 4 > 1")
    before = t.run("SELECT * FROM t ORDER BY id")
    t.run(statement)

    assert t.run("SELECT * FROM t ORDER BY id") == before
    assert t.run('SELECT count(*), sum(deleted_record_count) FROM "t$files"') == [(2, 0)]
    written = actions(commits(t.path)[-1])
    files = [action.get("add") or action.get("remove") for action in written]
    assert [file["dataChange"] for file in files if file] == [False] * 8
    columns = ["id", "Part", "price", "day", "at", "ratio", "flag", "note", "raw"]
    kept = [tuple(row(id_)[name] for name in columns) for id_ in range(24) if id_ % 4 < 2]
    assert_peers_read(t.path, kept, ", ".join(f'"{name}"' for name in columns))
    assert_peers_read(t.path, [(1, -1), (4, -4)], "id, s.x", "WHERE s.x > -5")
    sql = 'SELECT user_name, operation FROM "t$history" LIMIT 1'
    assert t.run(sql) == [("sandbar", "REORG" if "REORG" in statement else "OPTIMIZE")]


def test_a_rewrite_conflicts_with_a_delete_of_its_rows_but_not_with_an_append(t):
    t.create(properties=VECTORS)
    t.run("INSERT INTO t VALUES 1, 2")
    t.insert(3)
    with connect(t.server) as other:
        t.run("BEGIN", other)
        t.run("OPTIMIZE t", other)
        t.insert(4)
        t.run("COMMIT", other)
        assert t.run('SELECT count(*) FROM "t$files"') == [(2,)]
        t.run("BEGIN", other)
        t.run("OPTIMIZE t", other)
        t.run("DELETE FROM t WHERE id = 1")
        with pytest.raises(psycopg.errors.SerializationFailure):
            t.run("COMMIT", other)
    assert t.ids() == [2, 3, 4]


def test_z_order_prunes_by_each_column_within_little_memory(own_server):
    with own_server("--set=query.max-memory=100MB", "--set=task.concurrency=2") as t:
        t.create("id BIGINT, x BIGINT, y STRING, pad STRING")
        t.run(
            "INSERT INTO t SELECT n, n * 7919 % 1000, CAST(1000 + n * 104729 % 997 AS varchar), "
            f"lpad(CAST(n AS varchar), 400, '.') FROM {numbers(400)}"
        )
        totals = "SELECT count(*), sum(id), sum(id * x), count(DISTINCT y), max(pad) FROM t"
        before = t.run(totals)
        t.run("SET SESSION delta.target_max_file_size = '64kB'")
        t.run("OPTIMIZE t ZORDER BY (x, y)")
        assert t.run(totals) == before
        [[files, with_x, with_y]] = t.run(
            "SELECT count(*), count_if(100 BETWEEN data.x.min AND data.x.max), "
            "count_if('1900' BETWEEN data.y.min AND data.y.max) FROM \"t$files\""
        )
        assert files >= 16
        assert max(with_x, with_y) <= files / 2


@pytest.mark.parametrize("statement", ["OPTIMIZE t", "OPTIMIZE t ZORDER BY (id)", "ANALYZE t"])
def test_maintenance_does_not_fill_the_cache(t, statement):
    t.create()
    t.insert(1, 2)
    t.run(statement)
    [[plan]] = t.run("EXPLAIN ANALYZE SELECT sum(id) FROM t FOR VERSION AS OF 2")
    assert "cache_hits=0" in plan
    assert "cache_misses=2" in plan


def test_a_canceled_rewrite_leaves_the_table_as_it_was(t):
    t.create("id BIGINT, pad STRING")
    t.run(f"INSERT INTO t SELECT n, lpad(CAST(n AS varchar), 50, '.') FROM {numbers(500)}")
    before, done = data_files(t.path), threading.Event()

    def cancel():
        while not done.wait(0.01):
            t.connection.cancel_safe()

    canceler = threading.Thread(target=cancel)
    canceler.start()
    try:
        with pytest.raises(psycopg.errors.QueryCanceled):
            t.run("OPTIMIZE t ZORDER BY (pad)")
    finally:
        done.set()
        canceler.join()
    with connect(t.server) as other:
        assert t.run('SELECT max(version) FROM "t$history"', other) == [(1,)]
        t.run("VACUUM t RETAIN 0 HOURS", other)
    assert data_files(t.path) == before


def test_a_vacuum_keeps_what_the_versions_of_its_period_need(t):
    t.create(properties=VECTORS | FEED | {"delta.checkpointInterval": "1"})
    t.run("INSERT INTO t VALUES 1, 2, 3, 4")
    t.run("DELETE FROM t WHERE id = 1")
    t.run("UPDATE t SET id = 20 WHERE id = 2")
    t.write("abandoned.parquet")
    age(t.path, 10)
    t.run("UPDATE t SET id = 30 WHERE id = 3")
    t.run("OPTIMIZE t")
    t.write("recent.parquet")
    # Even with no tombstone left, the commits tell what is needed.
    t.run("ALTER TABLE t SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '0 days')")
    assert not any(action["remove"] for action in t.checkpoint(6))
    before = data_files(t.path)
    t.run("VACUUM t RETAIN 168 HOURS")

    deleted = before - data_files(t.path)
    assert "abandoned.parquet" in deleted
    assert "recent.parquet" not in deleted
    assert any(name.startswith("_change_data/") for name in deleted)
    assert t.ids("FOR VERSION AS OF 3") == [3, 4, 20]
    assert t.ids("FOR VERSION AS OF 4") == [4, 20, 30]
    feed = f"TABLE(system.table_changes('default', '{t.name}', 3))"
    assert t.run(f"SELECT id FROM {feed} ORDER BY id") == [(3,), (30,)]
    t.run("VACUUM t")
    assert len(data_files(t.path)) == 1
    assert_peers_read(t.path, [(4,), (20,), (30,)])


def test_a_vacuum_leaves_what_is_not_the_tables(t, tmp_path):
    t.create("id BIGINT, _p STRING", clauses="PARTITIONED BY (_p)")
    t.run("INSERT INTO t VALUES (1, 'gone'), (2, 'linked')")
    t.run("DELETE FROM t WHERE id = 1")
    write_deltalake(t.path / "archive/nested", pa.table({"id": [7]}))
    for name in ["_SUCCESS", "_stream/0", "view/.trinoSchema", "view/data"]:
        t.write(name, days_old=2)
    t.write(".tmpNew123")
    (tmp_path / "outside.parquet").write_text("precious")
    (t.path / "folder_link").symlink_to(tmp_path)
    (t.path / "file_link.parquet").symlink_to(tmp_path / "outside.parquet")
    (t.path / "_p=linked").rename(t.path / "moved")
    (t.path / "_p=linked").symlink_to("moved")
    kept = {name for name in data_files(t.path) if not name.startswith("_p=gone/")}
    for name in ["archive/stray.parquet", ".tmpOld123"]:
        t.write(name, days_old=2)

    t.run("VACUUM t RETAIN 0 HOURS")
    assert data_files(t.path) == kept
    assert (tmp_path / "outside.parquet").exists()
    assert t.ids() == [2]


def test_a_vacuum_of_a_clone_leaves_the_sources_files_and_knows_its_own_by_any_name(t):
    t.create()
    t.insert(1, 2)
    source = t.path.with_name(f"{t.name}_source")
    source.mkdir()
    for commit, folder in zip(commits(t.path)[1:], [source, t.path], strict=True):
        [add] = [action["add"]["path"] for action in actions(commit) if "add" in action]
        (t.path / add).rename(folder / add)
        commit.write_text(commit.read_text().replace(add, f"file://{folder}/{add}"))
    t.run("DELETE FROM t WHERE id = 1")
    t.run("VACUUM t RETAIN 0 HOURS")
    assert len(data_files(source)) == 1
    assert t.ids("FOR VERSION AS OF 2") == [1, 2]


def test_a_vacuum_leaves_the_files_of_an_open_transaction(t):
    t.create(properties=VECTORS | FEED)
    t.run("INSERT INTO t VALUES 1, 2")
    with connect(t.server) as other:
        t.run("BEGIN", other)
        t.run(f"INSERT INTO t SELECT n + 10 FROM {numbers(100)}", other)
        t.run("UPDATE t SET id = 3 WHERE id = 2", other)
        assert len(data_files(t.path)) > 1
        t.run("VACUUM t RETAIN 0 HOURS")
        t.run("COMMIT", other)
    assert t.run("SELECT count(id), sum(id) FILTER (WHERE id < 10) FROM t") == [(100_002, 4)]


def test_purge_and_vacuum_erase_rows_and_columns_from_the_disk_and_its_cache(own_server, tmp_path):
    cache = ["fs.cache.enabled=true", f"fs.cache.directories={tmp_path}", "fs.cache.max-sizes=64MB"]
    options = [f"--set={it}" for it in [*cache, "delta.compression-codec=NONE"]]

    def files_with(text):
        files = [file for file in tmp_path.rglob("*") if file.is_file()]
        return [it for it in files if "_delta_log" not in it.parts and text in it.read_bytes()]

    with own_server(*options) as t:
        t.create("id BIGINT, name STRING, extra STRING", VECTORS | FEED | MAPPED)
        t.run("INSERT INTO t VALUES (1, 'erase-row', ''), (2, 'keep-row', '')")
        t.run("INSERT INTO t VALUES (3, 'keep-row', 'erase-column')")
        t.run("SELECT * FROM t")
        secrets = list((tmp_path / "sandbar/secrets").iterdir())
        t.run("DELETE FROM t WHERE id = 1")
        t.run("ALTER TABLE t DROP COLUMN extra")
        assert files_with(b"erase-row")
        t.run("REORG TABLE t APPLY (PURGE)")
        t.run("VACUUM t RETAIN 0 HOURS")
        assert t.ids() == [2, 3]
    assert [secret.exists() for secret in secrets] == [False, False]
    assert files_with(b"erase-") == []
    assert files_with(b"keep-row")


def test_a_restore_names_the_missing_files_and_commits_nothing(t):
    t.create(properties=VECTORS)
    t.run("INSERT INTO t VALUES 1, 2, 3")
    t.run("DELETE FROM t WHERE id = 1")
    old = data_files(t.path)
    t.run("OPTIMIZE t")
    t.run("RESTORE t TO VERSION AS OF 2")
    assert_peers_read(t.path, [(2,), (3,)])
    t.run("TRUNCATE TABLE t")
    with connect(t.server) as other:
        t.run("BEGIN", other)
        t.run("RESTORE t TO VERSION AS OF 2", other)
        t.run("VACUUM t RETAIN 0 HOURS")
        with pytest.raises(psycopg.Error, match="Cannot restore version 2") as failure:
            t.run("COMMIT", other)
    assert all(name in str(failure.value) for name in old)
    assert (t.ids(), t.log()[-1]) == ([], "5.json")


def test_a_restore_removes_no_row_of_an_append_only_table(t):
    t.create(properties={"delta.appendOnly": "true"})
    t.insert(1, 2)
    t.run("OPTIMIZE t")
    with pytest.raises(psycopg.Error, match="appendOnly"):
        t.run("RESTORE t TO VERSION AS OF 1")
    assert t.ids() == [1, 2]


@pytest.mark.parametrize("structs", ["false", "true"])
def test_a_checkpoint_stands_for_the_commits_before_it(t, structs):
    first = CommitProperties(app_transactions=[Transaction("loader", 7)])
    rows = pa.table({"id": [0], "part": ["a/b"], "at": [datetime(2024, 1, 1, 0, 0, 0, 500, UTC)]})
    write_deltalake(t.path, rows, partition_by=["part"], commit_properties=first)
    t.run(
        "ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', "
        f"'delta.checkpoint.writeStatsAsStruct' = '{structs}', "
        "'delta.deletedFileRetentionDuration' = '30 DAYS')"
    )
    t.run("INSERT INTO t (id, part) VALUES (1, NULL), (2, NULL), (3, 'x')")
    t.run("DELETE FROM t WHERE id IN (1, 3)")
    age(t.path, 10)
    t.insert(*range(4, 11))
    files = 'SELECT * FROM "t$files" ORDER BY path'
    before = t.run(files)
    assert t.log()[-2:] == ["10.checkpoint.parquet", "10.json"]
    for commit in commits(t.path)[:10]:
        commit.unlink()
    t.run("CALL system.flush_metadata_cache()")

    ids = [0, 2, *range(4, 11)]
    assert (t.ids(), t.run(files)) == (ids, before)
    assert_peers_read(t.path, [(id_,) for id_ in ids], "id")
    assert_peers_read(t.path, [(0, "a/b")], "id, part", "WHERE id < 2")
    assert DeltaTable(t.path).transaction_version("loader") == 7
    checkpoint = t.checkpoint(10)
    kinds = Counter(kind for action in checkpoint for kind in action if action[kind])
    assert kinds == {"add": 9, "remove": 2, "protocol": 1, "metaData": 1, "txn": 1}
    hint = json.loads((t.path / "_delta_log/_last_checkpoint").read_text())
    assert (hint["version"], hint["size"]) == (10, len(checkpoint))


def test_a_large_tables_checkpoint_is_finished_before_the_server_ends(own_server):
    with own_server() as t:
        properties = {"delta.checkpointInterval": "2", "padding": "x" * 300_000}
        t.create(properties=properties)
        t.insert(1, 2)
    assert "2.checkpoint.parquet" in t.log()
    assert_peers_read(t.path, [(1,), (2,)])


def test_a_failed_checkpoint_does_not_fail_its_commit(t):
    t.create(properties={"delta.checkpointInterval": "2"})
    t.insert(1)
    (t.path / "_delta_log/_last_checkpoint").mkdir()
    t.insert(2, 3)
    assert t.ids() == [1, 2, 3]


@pytest.mark.parametrize(
    ("properties", "first_kept"),
    [
        ({}, 3),
        ({"delta.logRetentionDuration": "interval 0 seconds"}, 9),
        ({"delta.logRetentionDuration": "60 DAYS"}, 0),
        ({"delta.enableExpiredLogCleanup": "false"}, 0),
    ],
)
def test_the_log_keeps_each_version_of_its_period(t, properties, first_kept):
    t.create(properties={"delta.checkpointInterval": "3", **properties})
    t.insert(*range(1, 6))
    age(t.path, 40)
    t.insert(*range(6, 10))
    assert commits(t.path)[0].name == f"{first_kept:020}.json"
    assert t.log()[0] == (f"{first_kept}.checkpoint.parquet" if first_kept else "0.json")
    for version in range(first_kept, 10):
        assert t.ids(f"FOR VERSION AS OF {version}") == list(range(1, version + 1))
    assert_peers_read(t.path, [(id_,) for id_ in range(1, 10)])


def test_a_writer_that_outlasts_the_log_does_not_commit_into_its_past(t):
    short = {"delta.checkpointInterval": "2", "delta.logRetentionDuration": "interval 0 seconds"}
    t.create(properties=short)
    with connect(t.server) as other:
        t.run("BEGIN", other)
        t.run("INSERT INTO t VALUES 100", other)
        t.insert(1, 2, 3, 4)
        try:
            t.run("COMMIT", other)
            acknowledged = [100]
        except psycopg.errors.SerializationFailure:
            acknowledged = []
    assert t.ids() == [1, 2, 3, 4, *acknowledged]


def test_a_table_with_an_unknown_writer_feature_is_left_alone(t):
    t.create()
    t.insert(1, 2)
    t.write("sidecar.bin")
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["fromTheFuture"]}
    (t.path / f"_delta_log/{3:020}.json").write_text(json.dumps({"protocol": protocol}))
    before = data_files(t.path), t.log()
    for sql in ["OPTIMIZE t", "VACUUM t RETAIN 0 HOURS", "RESTORE t TO VERSION AS OF 1"]:
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="fromTheFuture"):
            t.run(sql)
    assert (data_files(t.path), t.log()) == before


def test_a_table_on_minio_is_maintained(serve, tmp_path):
    with object_stores.minio(tmp_path / "minio") as store:
        conf = write_catalog(tmp_path, store.properties(store.endpoint, store.secret))
        arguments = [f"--conf={conf}", f"--allow-location={store.roots[0]}", *OPTIONS]
        with serve(*arguments) as server, connect(server) as connection:
            t = Table(server, connection, tmp_path)
            t.run('CREATE SCHEMA IF NOT EXISTS "default"')
            t.run(
                f"CREATE TABLE t (id bigint, part varchar) WITH (location = '{store.roots[0]}/t', "
                "partitioned_by = ARRAY['part'], deletion_vectors_enabled = true, "
                "checkpoint_interval = 5)"
            )
            for ids in ["(1, 'a/b%'), (2, 'a/b%')", "(3, 'a/b%'), (4, NULL), (5, NULL)"]:
                t.run(f"INSERT INTO t VALUES {ids}")
            t.run("DELETE FROM t WHERE id IN (1, 4)")
            t.run("OPTIMIZE t WHERE part IS NOT NULL")
            t.run("RESTORE t TO VERSION AS OF 3")
            t.run("OPTIMIZE t WHERE part IS NOT NULL ZORDER BY (id)")
            t.run("ANALYZE t")
            t.run("VACUUM t RETAIN 0 HOURS")
            assert t.run("SHOW STATS FOR t")[0][:3] == ("id", None, 3)
        object_stores.download(store, t.name, t.path)
    for commit in commits(t.path)[:5]:
        commit.unlink()
    assert sorted(name.rsplit(".")[-1] for name in data_files(t.path)) == ["bin", *["parquet"] * 2]
    assert_peers_read(t.path, [(2, "a/b%"), (3, "a/b%"), (5, None)])
