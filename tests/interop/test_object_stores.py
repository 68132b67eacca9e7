"""Tables on S3 and Azure, configured as in Trino, and the requests that reading them costs."""

import base64
import re
import shutil
import uuid
from contextlib import contextmanager

import object_stores
import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from counting_proxy import counting_proxy
from deltalake import DeltaTable, write_deltalake

from benchmarks.data.deletion_vectors import delete_rows
from benchmarks.engines import arrow_rows
from benchmarks.services.minio import BUCKET, upload
from benchmarks.services.sandbar import write_catalog
from benchmarks.sql import register_table

# Each is a partition of one file with 100 ids. Most need escaping in a key, and again in a URL.
PARTS = ["plain", "a b", "a/b", "100%", "a+b"]
TOTAL = "SELECT count(*), sum(id) FROM t"


class Remote:
    """A table that is written on local disk and copied to a store, and servers that read it."""

    def __init__(self, store, proxy, serve, folder):
        self.store, self.proxy, self._serve, self._folder = store, proxy, serve, folder
        self.local = folder / "table"
        self.key = f"lake/{uuid.uuid4().hex}"

    def append(self, ids):
        rows = pa.table({"id": ids, "part": [PARTS[id_ // 100 % len(PARTS)] for id_ in ids]})
        write_deltalake(self.local, rows, mode="append", partition_by=["part"])

    def publish(self):
        upload(self.local, self.store.files, f"{BUCKET}/{self.key}")

    @contextmanager
    def serve(self, *options, root=None, secret=None):
        """A new server, with the table as `t`, that reaches the store through the proxy."""
        properties = self.store.properties(self.proxy.endpoint, secret or self.store.secret)
        conf = write_catalog(self._folder / uuid.uuid4().hex, properties)
        allowed = f"--allow-location={self.store.roots[0]}/lake"
        with self._serve(f"--conf={conf}", allowed, *options) as server:
            server.query('CREATE SCHEMA IF NOT EXISTS "default"')
            location = f"{root or self.store.roots[0]}/{self.key}"
            server.query(register_table("default", "t", location))
            yield server

    def data_files_read(self):
        """The data and deletion vector files that were asked for since the last look."""
        return {r.split(self.key)[1] for r in self.proxy.take_requests() if "_delta_log" not in r}


@pytest.fixture(scope="module", params=["minio", "azurite"])
def store(request, tmp_path_factory):
    with getattr(object_stores, request.param)(tmp_path_factory.mktemp(request.param)) as store:
        yield store


@pytest.fixture
def remote(store, serve, tmp_path):
    with counting_proxy(store.endpoint) as proxy:
        remote = Remote(store, proxy, serve, tmp_path)
        remote.append(range(500))
        remote.publish()
        yield remote


def rows(server, sql):
    return list(arrow_rows(server.query(sql)))


def total_of(ids):
    return [(len(ids), sum(ids))]


def test_each_spelling_of_a_location_is_read(remote):
    for root in remote.store.roots:
        with remote.serve(root=root) as server:
            by_part = rows(server, "SELECT part, min(id) FROM t GROUP BY part ORDER BY 2")
            assert by_part == [(part, 100 * index) for index, part in enumerate(PARTS)], root


def test_checkpoints_deletion_vectors_and_old_versions_are_read(remote, cache_option):
    delete_rows(remote.local, lambda _: [0])
    DeltaTable(remote.local).create_checkpoint()
    remote.publish()
    with remote.serve(cache_option) as server:
        for _ in range(2):
            assert rows(server, TOTAL) == total_of([id_ for id_ in range(500) if id_ % 100])
            assert rows(server, f"{TOTAL} FOR VERSION AS OF 0") == total_of(range(500))


def test_a_repeat_query_costs_only_the_check_for_a_new_version(remote):
    delete_rows(remote.local, lambda _: [0])
    remote.publish()
    with remote.serve() as server:
        first = rows(server, TOTAL)
        assert len(remote.data_files_read()) == 2 * len(PARTS)
        assert rows(server, TOTAL) == first
        [check] = remote.proxy.take_requests()
        assert "_delta_log" in check


def test_a_new_commit_costs_only_its_own_files(remote):
    with remote.serve() as server:
        assert rows(server, TOTAL) == total_of(range(500))
        old_files = remote.data_files_read()
        remote.append([500])
        remote.publish()
        assert rows(server, TOTAL) == total_of(range(501))
        [new_file] = remote.data_files_read()
        assert new_file not in old_files


@pytest.mark.parametrize(
    ("sql", "answer", "files"),
    [
        (f"{TOTAL} WHERE part = 'a/b'", total_of(range(200, 300)), 1),
        (f"{TOTAL} WHERE id BETWEEN 150 AND 249", total_of(range(150, 250)), 2),
        (f"{TOTAL} WHERE id > 1000", [(0, None)], 0),
        ("SELECT count(*) FROM t", [(500,)], 0),
    ],
    ids=["partition", "statistics", "no-match", "count-from-log"],
)
def test_skipped_files_are_never_requested(remote, sql, answer, files):
    with remote.serve() as server:
        assert rows(server, sql) == answer
        assert len(remote.data_files_read()) == files


def test_a_table_rebuilt_under_its_prefix_is_seen(remote):
    with remote.serve() as server:
        assert rows(server, TOTAL) == total_of(range(500))
        shutil.rmtree(remote.local)
        remote.store.files.delete_dir_contents(f"{BUCKET}/{remote.key}")
        remote.append(range(500, 1000))
        remote.publish()
        assert rows(server, TOTAL) == total_of(range(500, 1000))


def test_the_disk_cache_spares_the_store_even_after_a_restart(remote, tmp_path):
    (tmp_path / "cache").mkdir()
    options = [
        "--set=cache.max-size=0B",
        "--set=fs.cache.enabled=true",
        f"--set=fs.cache.directories={tmp_path / 'cache'}",
        "--set=fs.cache.max-sizes=256MB",
    ]
    for first_reads in (len(PARTS), 0):
        with remote.serve(*options) as server:
            for files in (first_reads, 0):
                assert rows(server, TOTAL) == total_of(range(500))
                assert len(remote.data_files_read()) == files


def test_a_missing_data_file_is_named(remote):
    [file] = remote.local.glob("part=plain/*.parquet")
    remote.store.files.delete_file(f"{BUCKET}/{remote.key}/part=plain/{file.name}")
    with remote.serve() as server, pytest.raises((Error, OSError), match=re.escape(file.name)):
        server.query(TOTAL)


def test_a_wrong_key_is_reported_without_the_key(remote):
    wrong = base64.b64encode(b"not the key of this store").decode()
    with pytest.raises(Error, match=r"403|Forbidden") as refusal, remote.serve(secret=wrong):
        pass
    assert wrong not in str(refusal.value)


def test_a_location_beside_the_allowed_prefix_is_refused_unread(remote):
    with remote.serve() as server:
        remote.proxy.take_requests()
        for key in ("lakeside/t", "lake/../elsewhere"):
            with pytest.raises(Error, match="PERMISSION_DENIED"):
                server.query(register_table("default", "other", f"{remote.store.roots[0]}/{key}"))
        assert remote.proxy.take_requests() == []
