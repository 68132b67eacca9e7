"""A worker that dies or falls silent never changes an answer, hangs a statement or doubles a row.

A hang fails by pytest's time limit. `--worker-kills` sets how many workers are killed at random.
"""

import itertools
import os
import random
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatement, Error
from clusters import on_workers
from deltalake import DeltaTable, QueryBuilder
from launched import PATIENCE, wait_until
from peers import connect, read_with_deltalake

from benchmarks.engines import arrow_rows
from benchmarks.machine import cpu_seconds
from benchmarks.services.workers import Worker
from benchmarks.sql import quote_text

# The join and the groups both need rows from other workers.
JOINED = "SELECT a.id, b.kind FROM facts a JOIN facts b ON a.id = b.id * 7 % 120000"
GROUPED = f"SELECT kind, count(*), sum(id) FROM ({JOINED}) j GROUP BY kind"
# Far more than the buffers between the workers and a client can hold.
LARGE = "SELECT id, lpad(note, 4000, 'x') FROM facts"
ENDLESS = (
    "SELECT max((a.id + b.id + c.id) % 7) "
    "FROM facts a JOIN facts b USING (kind) JOIN facts c USING (kind)"
)
CLIENT_ERRORS = (Error, OSError, pa.ArrowException)
KINDS = ("grouped", "insert", "joined", "ctas")


@pytest.fixture
def folder(facts_folder, tmp_path):
    shutil.copytree(facts_folder / "facts", tmp_path / "facts")
    return tmp_path


@pytest.fixture
def cluster(serve, folder):
    with serve(f"--warehouse={folder}", "--set=cluster.timeout=5s", workers=3) as server:
        yield server


@pytest.fixture(scope="module")
def expected(facts_folder):
    def by_deltalake(query):
        reader = QueryBuilder().register("facts", DeltaTable(facts_folder / "facts"))
        return Counter(arrow_rows(pa.table(reader.execute(query))))

    return {query: by_deltalake(query) for query in (JOINED, GROUPED)}


@pytest.fixture
def prepare(cluster, folder, expected):
    """Gives a statement of some kind, and a check of the rows that it gives and leaves."""
    names = (f"t{number}" for number in itertools.count())

    def prepare(kind):
        if query := {"grouped": GROUPED, "joined": JOINED}.get(kind):
            return query, lambda cursor: Counter(cursor) == expected[query]
        name = next(names)
        location = f"WITH (location = {quote_text(folder / name)})"

        def has_each_row_once(cursor):
            found = read_with_deltalake(folder / name)
            return found == expected[JOINED] and cursor.rowcount == found.total()

        if kind == "ctas":
            return f"CREATE TABLE {name} {location} AS {JOINED}", has_each_row_once
        run(cluster, f"CREATE TABLE {name} (id bigint, kind bigint) {location}")
        return f"INSERT INTO {name} {JOINED}", has_each_row_once

    return prepare


@pytest.fixture
def background():
    threads = ThreadPoolExecutor()
    yield threads.submit
    # A statement that hangs ends with its server.
    threads.shutdown(wait=False)


def run(server, sql):
    with connect(server) as connection:
        return connection.execute(sql)


def wait_for_all_workers(server):
    sql = "SELECT count(*) FROM system.runtime.nodes WHERE state = 'active' AND NOT coordinator"
    wait_until(lambda: run(server, sql).fetchone() == (len(server.workers),))


def wait_until_nothing_is_held(workers):
    gauges = ("sandbar_statements_running", "sandbar_query_memory_bytes", "sandbar_spill_bytes")
    wait_until(lambda: not any(worker.metrics()[name] for worker in workers for name in gauges))


def retries(server):
    return server.metrics()["sandbar_query_retries_total"]


@pytest.mark.timeout(3600)
def test_workers_killed_at_random_moments(cluster, prepare, background, pytestconfig):
    rng, outcomes, durations = random.Random(1), Counter(), {}
    for kind in KINDS:
        (sql, _), start = prepare(kind), time.monotonic()
        with on_workers(cluster):
            run(cluster, sql)
        durations[kind] = time.monotonic() - start

    for kind in itertools.islice(itertools.cycle(KINDS), pytestconfig.getoption("worker_kills")):
        (sql, is_right), victim, before = (
            prepare(kind),
            rng.choice(cluster.workers),
            retries(cluster),
        )
        running = background(run, cluster, sql)
        time.sleep(rng.uniform(0, durations[kind]))
        victim.kill()
        if error := running.exception(PATIENCE):
            # The others give no row before their workers have ended.
            assert kind == "joined", error
            assert str(error).startswith("REMOTE_HOST_GONE"), error
            assert victim.address in str(error)
            outcomes[kind, "failed clearly"] += 1
        else:
            assert is_right(running.result()), sql
            outcomes[kind, "retried" if retries(cluster) > before else "undisturbed"] += 1
        victim.restart()
        wait_for_all_workers(cluster)
    print(*sorted(outcomes.items()), sep="\n")
    wait_until_nothing_is_held(cluster.workers)


@pytest.mark.parametrize("kind", ["grouped", "insert"])
def test_a_statement_is_retried_without_a_frozen_worker(cluster, prepare, background, kind):
    (sql, is_right), victim = prepare(kind), cluster.workers[1]
    victim.freeze()
    assert is_right(background(run, cluster, sql).result(PATIENCE))
    assert retries(cluster) > 0

    # What it does with the old work, once it wakes, changes nothing.
    victim.thaw()
    wait_for_all_workers(cluster)
    (sql, is_right), tasks = prepare(kind), victim.metrics()["sandbar_tasks_total"]
    assert is_right(run(cluster, sql))
    assert victim.metrics()["sandbar_tasks_total"] > tasks
    wait_until_nothing_is_held(cluster.workers)


@pytest.mark.parametrize("fault", [Worker.kill, Worker.freeze])
def test_a_result_that_has_begun_fails_and_is_never_short(cluster, fault):
    victim = cluster.workers[0]
    with AdbcStatement(cluster.connection) as statement:
        statement.set_sql_query(LARGE)
        with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
            reader.read_next_batch()
            fault(victim)
            with pytest.raises(CLIENT_ERRORS, match=f"REMOTE_HOST_GONE.*{victim.address}"):
                reader.read_all()
    assert retries(cluster) == 0
    wait_until_nothing_is_held(cluster.workers[1:])


def test_a_statement_outlives_all_workers(cluster, prepare):
    for worker in cluster.workers:
        worker.kill()
    sql, is_right = prepare("grouped")
    assert is_right(run(cluster, sql))


@pytest.mark.parametrize("end", ["cancel", "kill the server"])
def test_workers_stop_when_nobody_wants_their_rows(cluster, background, end):
    def is_busy():
        pids = [worker.process.pid for worker in cluster.workers]
        before = sum(map(cpu_seconds, pids))
        time.sleep(0.5)
        return sum(map(cpu_seconds, pids)) - before > 0.05

    with closing(connect(cluster)) as connection:
        running = background(connection.execute, ENDLESS)
        wait_until(lambda: all(cpu_seconds(worker.process.pid) > 1 for worker in cluster.workers))
        if end == "cancel":
            connection.cancel()
        else:
            os.kill(cluster.pid, signal.SIGKILL)
        assert isinstance(running.exception(PATIENCE), psycopg.OperationalError)
    wait_until(lambda: not is_busy())
    wait_until_nothing_is_held(cluster.workers)
