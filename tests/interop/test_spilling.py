"""Queries give the same rows in a few megabytes as in plenty, or else fail alone."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from deltalake import write_deltalake

ROWS = 60_000
SEED = int(os.environ.get("SANDBAR_SEEDS", "0").split("-")[0])


def table(seed, rows):
    """Half of `hot` is one value, and a twentieth of the other keys are NULL."""
    rng = random.Random(seed)

    def keys(make):
        return [None if rng.random() < 0.05 else make(rng.randrange(ROWS)) for _ in range(rows)]

    return pa.table(
        {
            "id": rng.sample(range(rows), rows),
            "k": keys(lambda n: n * 1_000_003),
            "hot": [7 if rng.random() < 0.5 else rng.randrange(ROWS) for _ in range(rows)],
            "real": keys(lambda n: [0.0, -0.0, float("nan")][n % 3] if n < 30 else n / 7),
            "word": keys(lambda n: f"{n:0{n % 40}}"),
            "note": [f"{rng.getrandbits(128):x}" for _ in range(rows)],
        }
    )


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    for offset, name in enumerate("ab"):
        rows = table(2 * SEED + offset, ROWS)
        for half in (rows[: ROWS // 2], rows[ROWS // 2 :]):
            write_deltalake(folder / name, half, mode="append")
    return folder


@pytest.fixture(scope="module")
def spill_path(tmp_path_factory):
    return tmp_path_factory.mktemp("spill")


@pytest.fixture(scope="module")
def client(serve, lake, spill_path):
    settings = ["--set=task.concurrency=2", f"--set=spiller-spill-path={spill_path}"]
    with serve(f"--warehouse={lake}", *settings) as server, connect(server) as client:
        yield client
        client.execute("SELECT 1")
        handles = Path(f"/proc/{server.pid}/fd").iterdir()
        assert not [it for it in handles if str(spill_path) in str(it.resolve())]


def connect(server):
    return psycopg.connect(server.postgres_uri, autocommit=True, prepare_threshold=None)


def within(client, memory, sql):
    """The rows, and the bytes that went to disk for them."""
    client.execute(f"SET SESSION query_max_memory = '{memory}'")
    cursor = client.execute(sql)
    rows = cursor.fetchall() if cursor.description else cursor.rowcount
    client.execute("RESET SESSION query_max_memory")
    last = (
        "SELECT spilled_bytes FROM system.runtime.queries WHERE query = %s ORDER BY query_id DESC"
    )
    return rows, client.execute(last, [sql]).fetchone()[0]


def digest(sql, columns="x, y"):
    return f"SELECT count(*), checksum(ROW({columns})) FROM ({sql}) t({columns})"


PAIRS = "SELECT a.note, b.note FROM a {} JOIN b ON {}"
MATCH = "EXISTS (SELECT * FROM b WHERE {})"
QUERIES = {
    "inner": digest(PAIRS.format("INNER", "a.k = b.k")),
    "left": digest(PAIRS.format("LEFT", "a.word = b.word AND a.id < b.id")),
    "full": digest(PAIRS.format("FULL", "a.k + 1 = b.k + 1")),
    "full, skewed left": digest(PAIRS.format("FULL", "a.hot = b.id AND a.note < b.note")),
    "full, skewed right": digest(PAIRS.format("FULL", "a.id = b.hot AND a.note < b.note")),
    "floats": digest(PAIRS.format("INNER", "a.real = b.real")),
    "semi": digest(
        f"SELECT id, note FROM a WHERE {MATCH.format('a.id = b.hot AND a.note < b.note')}"
    ),
    "anti": digest(f"SELECT id, note FROM a WHERE NOT {MATCH.format('a.word = b.word')}"),
    "mark": digest(f"SELECT id, {MATCH.format('a.word = b.word AND a.note < b.note')} FROM a"),
    "not in": digest("SELECT id, k FROM a WHERE word NOT IN (SELECT coalesce(word, note) FROM b)"),
    "not in, with a null": digest("SELECT id, k FROM a WHERE word NOT IN (SELECT word FROM b)"),
    "arrays": digest("SELECT ARRAY[word], 1 FROM a INTERSECT SELECT ARRAY[word], 1 FROM b"),
    "order": "SELECT a.id, b.note FROM a JOIN b ON a.id = b.id ORDER BY a.note",
    "order, other side": "SELECT a.note, b.id FROM a JOIN b ON a.id = b.id ORDER BY b.note",
    "windows around a join": digest(
        "SELECT b.note, sum(n) OVER (PARTITION BY t.hot % 1000) FROM b JOIN "
        "(SELECT *, rank() OVER (PARTITION BY hot % 1000 ORDER BY id) n FROM a WHERE hot <> 7) t "
        "ON t.id = b.id"
    ),
    "groups": digest("SELECT note, max(word) FROM a GROUP BY 1"),
    "sort": "SELECT note, word FROM a ORDER BY note",
    "long limit": "SELECT note, word FROM (TABLE a UNION ALL TABLE a) ORDER BY 1, 2 LIMIT 70000",
    "rank": digest("SELECT note, rank() OVER (PARTITION BY hot ORDER BY id) FROM a"),
    "whole partitions": digest("SELECT note, max(word) OVER (PARTITION BY id % 500) FROM a"),
    "shared": digest(
        "WITH g AS (SELECT note, min(id) n, max(word) w FROM a GROUP BY 1) "
        "SELECT g.w || g.note, h.w || h.note FROM g JOIN g h ON g.n = h.n + 1"
    ),
}


@pytest.mark.parametrize("name", QUERIES)
def test_spilling_changes_no_rows(client, name):
    expected, spilled = within(client, "1GB", QUERIES[name])
    assert spilled == 0
    rows, spilled = within(client, "4MB", QUERIES[name])
    assert rows == expected
    assert spilled > 0


def test_a_merge_spills(client):
    client.execute("CREATE TABLE merged AS SELECT * FROM a")
    merge = "MERGE INTO merged t USING b ON t.id = b.id WHEN MATCHED THEN UPDATE SET note = b.note"
    count, spilled = within(client, "6MB", merge)
    assert count == ROWS
    assert spilled > 0
    notes = [
        client.execute(digest(f"SELECT id, note FROM {it}")).fetchall() for it in ("merged", "b")
    ]
    assert notes[0] == notes[1]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT cardinality(array_agg(note || word)) FROM a",
        "SELECT max(x) FROM (SELECT max(note) OVER () || note || word AS x FROM a)",
        "SELECT max(x) FROM (SELECT max(note) OVER (PARTITION BY hot) || word AS x FROM a)",
    ],
)
def test_what_cannot_spill_fails_with_advice(client, sql):
    advice = r"EXCEEDED_LOCAL_MEMORY_LIMIT.*2.0 MB that query_max_memory allows.*fewer columns"
    with pytest.raises(psycopg.errors.OutOfMemory, match=advice):
        within(client, "2MB", sql)


def test_spilling_can_be_turned_off(client):
    client.execute("SET SESSION spill_enabled = false")
    with pytest.raises(psycopg.errors.OutOfMemory, match="spilling to disk is turned off"):
        within(client, "2MB", QUERIES["inner"])
    client.execute("RESET ALL")


def test_a_query_that_is_too_big_fails_alone(serve, lake):
    limits = ["query.max-memory=48MB", "query-max-spill-per-node=8MB", "task.concurrency=2"]
    endless = "FROM a, unnest(sequence(1, 10000)) t(n)"
    too_big = {
        f"SELECT cardinality(array_agg(note || word)) {endless}": "EXCEEDED_LOCAL_MEMORY_LIMIT",
        f"SELECT note, n {endless} ORDER BY 1, 2": "EXCEEDED_SPILL_LIMIT.*query-max-spill-per-node",
    }
    small = "SELECT count(*) FROM a JOIN b ON a.id = b.id WHERE a.id < 1000"
    with (
        serve(f"--warehouse={lake}", *(f"--set={limit}" for limit in limits)) as server,
        connect(server) as client,
        ThreadPoolExecutor() as threads,
    ):
        for sql, error in too_big.items():
            big = threads.submit(server.query, sql)
            while not big.done():
                assert client.execute(small).fetchall() == [(1000,)]
            with pytest.raises(Exception, match=error):
                big.result()


def test_cores_that_spill_to_one_another_at_once_do_not_deadlock(client):
    sql = "SELECT count(n) FROM (SELECT count(note) OVER (PARTITION BY id ORDER BY k) n FROM a)"
    client.execute("SET statement_timeout = '60s'")
    for _ in range(3):
        assert within(client, "4MB", sql)[0] == [(ROWS,)]
