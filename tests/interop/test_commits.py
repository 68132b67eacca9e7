"""Commits beside other writers, and on storage that fails: none is lost, doubled or partial."""

import http.client
import resource
import shlex
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import object_stores
import psycopg
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import CommitFailedError
from peers import assert_peers_read, commits, connect, data_files

from benchmarks.engines import arrow_rows
from benchmarks.services.minio import BUCKET
from benchmarks.services.sandbar import run_sandbar, write_catalog
from benchmarks.sql import register_table

COUNTER = -1


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with object_stores.minio(tmp_path_factory.mktemp("minio")) as store:
        yield store


@contextmanager
def serve_on(serve, folder, root, properties, *options):
    """A server with a metastore of its own, which may reach `root`."""
    conf = write_catalog(folder / uuid.uuid4().hex, properties)
    with serve(f"--conf={conf}", f"--allow-location={root}", *options) as server:
        server.query('CREATE SCHEMA IF NOT EXISTS "default"')
        yield server


def deltalake_options(properties):
    return {
        "endpoint": properties["s3.endpoint"],
        "region": properties["s3.region"],
        "access_key_id": properties["s3.aws-access-key"],
        "secret_access_key": properties["s3.aws-secret-key"],
        "allow_http": "true",
    }


def write_with_sandbar(server, writer, count):
    """Appends, and now and then adds one to a row that all share, which conflicts."""
    with connect(server) as connection:
        for number in range(count):
            if number % 5 != 4:
                connection.execute(f"INSERT INTO t VALUES ({writer}, {number})")
                continue
            while True:
                try:
                    update = f"UPDATE t SET number = number + 1 WHERE writer = {COUNTER}"
                    assert connection.execute(update).rowcount == 1
                    break
                except psycopg.errors.SerializationFailure:
                    pass


def write_with_deltalake(location, options, writer, count):
    number = 0
    while number < count:
        # Even its append conflicts with a commit that removes a file.
        with suppress(CommitFailedError):
            rows = pa.table({"writer": [writer], "number": [number]})
            write_deltalake(location, rows, mode="append", storage_options=options)
            number += 1


@pytest.mark.parametrize("storage", ["disk", "minio"])
def test_eight_writers_lose_and_double_no_row(storage, serve, tmp_path, request):
    each = request.config.getoption("--commits") // 8
    root, properties, options = tmp_path, {}, None
    if storage == "minio":
        store = request.getfixturevalue("minio")
        root, properties = store.roots[0], store.properties(store.endpoint, store.secret)
        options = deltalake_options(properties)
    location = f"{root}/{uuid.uuid4().hex}"
    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        servers = [stack.enter_context(serve_on(serve, tmp_path, root, properties)) for _ in "ab"]
        servers[0].query(
            f"CREATE TABLE t WITH (location = '{location}') AS "
            f"SELECT BIGINT '{COUNTER}' AS writer, BIGINT '0' AS number"
        )
        servers[1].query(register_table("default", "t", location))
        writers = [threads.submit(write_with_sandbar, servers[n % 2], n, each) for n in range(6)]
        writers += [
            threads.submit(write_with_deltalake, location, options, n, each) for n in (6, 7)
        ]
        for writer in writers:
            writer.result()

        expected = Counter(
            (writer, number)
            for writer in range(8)
            for number in range(each)
            if writer >= 6 or number % 5 != 4
        )
        expected[COUNTER, 6 * (each // 5)] = 1
        for server in servers:
            assert Counter(arrow_rows(server.query("SELECT * FROM t"))) == expected
    table = DeltaTable(location, storage_options=options)
    assert table.version() == 8 * each
    rows = QueryBuilder().register("t", table).execute("SELECT * FROM t")
    assert Counter(arrow_rows(pa.table(rows))) == expected


@pytest.mark.parametrize("vectors", ["true", "false"])
def test_a_disk_that_takes_no_more_loses_nothing(vectors, binary, tmp_path):
    """The kernel lets no file of the server grow beyond a limit, as if the disk were full there."""
    launcher, path = tmp_path / "launcher", tmp_path / "warehouse/t"
    launcher.write_text(f"#!/bin/sh\ntrap '' XFSZ\nexec {shlex.quote(str(binary))} \"$@\"\n")
    launcher.chmod(0o755)
    rows, failures = dict.fromkeys(range(1, 2001), 0), []
    with (
        run_sandbar(launcher, [f"--warehouse={path.parent}"], tmp_path) as server,
        connect(server) as connection,
    ):
        connection.execute(
            f"CREATE TABLE t WITH (location = '{path}', change_data_feed_enabled = true, "
            f"deletion_vectors_enabled = {vectors}, checkpoint_interval = 2) AS "
            "SELECT id, 0 AS v FROM UNNEST(sequence(1, 2000)) AS s(id)"
        )
        usual = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        limits = [0, 30, 600, 900, 1200, 1600, 2500, 5000, 9000, 1 << 20, 1 << 20]
        for id_, limit in enumerate(limits, start=1):
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (limit, usual[1]))
            try:
                connection.execute(f"UPDATE t SET v = v + 1 WHERE id = {id_}")
                rows[id_] += 1
            except psycopg.errors.IoError as error:
                failures.append(str(error))
            resource.prlimit(server.pid, resource.RLIMIT_FSIZE, usual)
            assert dict(connection.execute("SELECT * FROM t").fetchall()) == rows
        # A statement's files are deleted in the background.
        log = "".join(commit.read_text() for commit in commits(path))
        deadline = time.monotonic() + 60
        while any(file.endswith(".parquet") and file not in log for file in data_files(path)):
            assert time.monotonic() < deadline, "files of failed statements are left"
            time.sleep(0.05)
    assert 3 <= len(failures) <= len(limits) - 2
    assert all("File too large" in failure for failure in failures)
    assert_peers_read(path, list(rows.items()))
    assert DeltaTable(path).version() == len(limits) - len(failures)


class Meddler(BaseHTTPRequestHandler):
    """Passes requests on to a store on loopback, and does harm to those that commit."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers, proxy = dict(self.headers), self.server
        is_commit = self.command == "PUT" and self.path.endswith(".json")
        fault = proxy.faults.pop(0) if is_commit and proxy.faults else None
        if fault == "refuse":
            self.send_error(403)
            return
        if proxy.ignores_conditions and self.command == "PUT":
            # The condition is signed, so it is the file that has to go.
            proxy.remove(self.path)
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
        with closing(upstream):
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            reply = response.read()
        if fault == "fail afterwards":
            self.send_error(500)
        elif fault != "hang up afterwards":
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() not in ("connection", "keep-alive", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(minio):
    def remove(path):
        if minio.files.get_file_info(path[1:]).is_file:
            minio.files.delete_file(path[1:])

    with ThreadingHTTPServer(("127.0.0.1", 0), Meddler) as proxy:
        proxy.upstream_port = urlsplit(minio.endpoint).port
        proxy.faults, proxy.ignores_conditions, proxy.remove = [], False, remove
        proxy.properties = minio.properties(f"http://127.0.0.1:{proxy.server_port}", minio.secret)
        thread = threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.02})
        thread.start()
        yield proxy
        proxy.shutdown()
        thread.join()


def test_a_lost_reply_is_settled_by_the_log(proxy, serve, tmp_path):
    root = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    with serve_on(serve, tmp_path, root, proxy.properties) as server, connect(server) as client:
        proxy.faults = ["fail afterwards"]
        client.execute(f"CREATE TABLE t WITH (location = '{root}/t') AS SELECT 0 AS id")
        for id_, fault in enumerate(["fail afterwards", "hang up afterwards"], start=1):
            proxy.faults = [fault]
            client.execute(f"INSERT INTO t VALUES ({id_})")
            assert not proxy.faults
        proxy.faults = ["refuse"]
        with pytest.raises(psycopg.errors.IoError):
            client.execute("INSERT INTO t VALUES (3)")
        assert client.execute("SELECT id FROM t ORDER BY id").fetchall() == [(0,), (1,), (2,)]
        assert client.execute('SELECT max(version) FROM "t$history"').fetchall() == [(2,)]


def test_a_store_that_ignores_the_condition_is_refused(proxy, minio, serve, tmp_path):
    key = f"{BUCKET}/{uuid.uuid4().hex}"
    create = f"CREATE TABLE t WITH (location = 's3://{key}/t') AS SELECT 1 AS id"
    proxy.ignores_conditions = True
    with serve_on(serve, tmp_path, f"s3://{key}", proxy.properties) as server:
        with pytest.raises(Exception, match=r"delta\.enable-non-concurrent-writes"):
            server.query(create)
        assert not minio.files.get_file_info(f"{key}/t/_delta_log/{0:020}.json").is_file
    properties = {**proxy.properties, "delta.enable-non-concurrent-writes": "true"}
    with serve_on(serve, tmp_path, f"s3://{key}", properties) as server:
        server.query(create)
        server.query("INSERT INTO t VALUES (2)")
        assert list(arrow_rows(server.query("SELECT sum(id) FROM t"))) == [(3,)]


@pytest.mark.parametrize("name", ["minio", "azurite"])
def test_a_large_file_is_uploaded_in_parts(name, serve, tmp_path):
    (tmp_path / "store").mkdir()
    with getattr(object_stores, name)(tmp_path / "store") as store:
        properties = {
            **store.properties(store.endpoint, store.secret),
            "s3.streaming.part-size": "5MB",
            "delta.compression-codec": "NONE",
        }
        with serve_on(serve, tmp_path, store.roots[0], properties) as server:
            server.query(
                f"CREATE TABLE t WITH (location = '{store.roots[0]}/t') AS SELECT id, "
                "rpad(CAST(id AS varchar), 1200, '.') AS text FROM UNNEST(sequence(1, 10000)) s(id)"
            )
            server.query("DELETE FROM t WHERE id = 1")
        object_stores.download(store, "t", tmp_path / "copy")
    assert max(file.stat().st_size for file in (tmp_path / "copy").glob("*.parquet")) > 10 << 20
    assert_peers_read(tmp_path / "copy", [(9999, 1200)], "count(*), min(length(text))")
