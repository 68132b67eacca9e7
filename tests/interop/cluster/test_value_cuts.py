"""Files that workers share are cut at values of a key. The expected rows are DuckDB's."""

import random

import duckdb
import pyarrow as pa
import pytest
from clusters import on_workers, start_cluster
from deltalake import write_deltalake

from benchmarks.engines import arrow_rows

LARGE, SMALL = 600_000, 20_000
KEY_TYPES = {"sorted": pa.int64(), "shuffled": pa.int32(), "dated": pa.date32()}
SUMS = "count(*), count(t.k), count(s.k), sum(t.n), sum(s.n)"
QUERIES = [
    "SELECT count(*), count(k), sum(n), min(k), max(k) FROM {t}",
    "SELECT count(*), sum(n) FROM {t} WHERE k IS NULL OR n % 1000 = 7",
    "SELECT c, count(*) FROM (SELECT k, count(*) AS c FROM {t} GROUP BY k) GROUP BY c ORDER BY c",
    *(
        f"SELECT {SUMS} FROM {{t}}_keys s {kind} JOIN {{t}} t ON s.k = t.k"
        for kind in ("INNER", "LEFT", "RIGHT", "FULL")
    ),
    "SELECT count(*) FROM {t}_keys s WHERE NOT EXISTS (SELECT 1 FROM {t} t WHERE t.k = s.k)",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cuts")


@pytest.fixture(scope="module")
def peer(folder):
    """Each table has a large file and a small one, whose keys do not overlap."""
    rng, peer = random.Random(0), duckdb.connect()
    for name, key_type in KEY_TYPES.items():

        def rows(keys, key_type=key_type):
            return pa.table({"k": pa.array(keys, key_type), "n": range(len(keys))})

        keys = [None if n % 1009 == 0 else n // 3 - 50_000 for n in range(LARGE + SMALL)]
        if name == "shuffled":
            keys[:LARGE] = rng.sample(keys[:LARGE], LARGE)
        table, some = rows(keys), rows([None, *range(-60_000, 170_000, 2)])
        for file in (table[:LARGE], table[LARGE:]):
            write_deltalake(folder / f"{name}_rows", file, mode="append")
        write_deltalake(folder / f"{name}_rows_keys", some)
        peer.from_arrow(table).create(f"{name}_rows")
        peer.from_arrow(some).create(f"{name}_rows_keys")
    return peer


@pytest.fixture(scope="module", params=["three-workers", "four-workers-one-task"])
def cluster(request, serve, folder, peer):
    with start_cluster(serve, request.param, f"--warehouse={folder}") as server:
        yield server


@pytest.mark.parametrize("name", KEY_TYPES)
@pytest.mark.parametrize("sql", QUERIES)
def test_each_row_is_read_once_and_meets_its_matches(cluster, peer, name, sql):
    sql = sql.format(t=f"{name}_rows")
    with on_workers(cluster):
        assert list(arrow_rows(cluster.query(sql))) == peer.sql(sql).fetchall()


@pytest.mark.parametrize("name", KEY_TYPES)
def test_no_worker_gets_the_keys_of_the_whole_file(cluster, name):
    sql = f"EXPLAIN SELECT {SUMS} FROM {name}_rows_keys s JOIN {name}_rows t ON s.k = t.k"
    plan = cluster.query(sql)[0][0].as_py()
    assert "_owner=" in plan
    assert "NetworkBroadcastExec" not in plan
