"""Admission, time limits, system.runtime and the audit log."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from launched import wait_until

from benchmarks.machine import cpu_seconds

NUMBERS = "unnest(sequence(1, 10000))"
THREE_WAYS = f"{NUMBERS} a(x), {NUMBERS} b(y), {NUMBERS} c(z)"
ENDLESS = f"SELECT count(*) FROM {THREE_WAYS} WHERE x + y + z < 0"
MANY_ROWS = f"SELECT x, y FROM {NUMBERS} a(x), {NUMBERS} b(y)"


@pytest.fixture(scope="module")
def narrow(serve, tmp_path_factory):
    """One statement runs, and one may wait."""
    limits = ["query.max-concurrent-queries=1", "query.max-queued-queries=1"]
    # So that a test which fails does not wait for an endless query.
    limits.append("query.max-run-time=15s")
    warehouse = f"--warehouse={tmp_path_factory.mktemp('warehouse')}"
    with serve(warehouse, *(f"--set={limit}" for limit in limits)) as server:
        yield server


def connect(server, **options):
    return psycopg.connect(server.postgres_uri, autocommit=True, **options)


def run(server, sql):
    with connect(server) as client:
        return client.execute(sql).fetchall()


def wait_for(server, text, state):
    """The id of the statement, once it is in that state."""
    find = "SELECT query_id FROM system.runtime.queries WHERE query = %s AND state = %s"
    with connect(server) as client:
        for _ in range(3000):
            if found := client.execute(find, [text, state]).fetchone():
                return found[0]
            time.sleep(0.01)
    raise AssertionError(f"never {state}: {text}")


def kill(server, query_id):
    server.query(f"CALL system.runtime.kill_query(query_id => '{query_id}', message => 'Enough')")


def test_a_full_queue_refuses_statements_and_can_be_seen_and_cleared(narrow):
    with ThreadPoolExecutor() as threads, connect(narrow) as client:
        running = threads.submit(run, narrow, ENDLESS)
        running_id = wait_for(narrow, ENDLESS, "RUNNING")
        killed_in_queue = threads.submit(run, narrow, "SELECT 1")
        queued_id = wait_for(narrow, "SELECT 1", "QUEUED")
        with pytest.raises(psycopg.errors.InsufficientResources, match="QUERY_QUEUE_FULL"):
            client.execute("SELECT 2")
        client.execute("SET TIME ZONE 'UTC'")

        kill(narrow, queued_id)
        with pytest.raises(psycopg.errors.QueryCanceled, match="ADMINISTRATIVELY_KILLED"):
            killed_in_queue.result()
        queued = threads.submit(run, narrow, "SELECT 3")
        wait_for(narrow, "SELECT 3", "QUEUED")
        kill(narrow, running_id)
        with pytest.raises(psycopg.errors.QueryCanceled, match="Message: Enough"):
            running.result()
        assert queued.result() == [(3,)]

        ends = (
            "SELECT state, error_type, error_code FROM system.runtime.queries WHERE query_id = %s"
        )
        assert client.execute(ends, [running_id]).fetchall() == [
            ("FAILED", "USER_ERROR", "ADMINISTRATIVELY_KILLED")
        ]
        for query_id, message in [(running_id, "is not running"), ("none", "not found")]:
            with pytest.raises(psycopg.Error, match=f"Target query {message}"):
                client.execute("CALL system.runtime.kill_query(%s, NULL)", [query_id])


def test_idle_cursors_hold_up_nobody_and_go_on(narrow):
    with connect(narrow) as client, client.transaction():
        cursors = [client.cursor(name) for name in "abc"]
        for cursor in cursors:
            cursor.execute(MANY_ROWS)
            assert len(cursor.fetchmany(10)) == 10
        assert client.execute("SELECT 1").fetchall() == run(narrow, "SELECT 1") == [(1,)]
        for cursor in cursors:
            assert len(cursor.fetchmany(50_000)) == 50_000
            cursor.close()


@pytest.mark.parametrize(
    "setting",
    [
        "statement_timeout = 200",
        "SESSION query_max_run_time = '200ms'",
        "SESSION query_max_execution_time = '0.2s'",
    ],
)
def test_a_session_limits_its_time(narrow, setting):
    with connect(narrow) as client:
        client.execute(f"SET {setting}")
        for sql in [ENDLESS, f"CREATE TABLE never AS SELECT ({ENDLESS}) AS n"]:
            with pytest.raises(psycopg.errors.QueryCanceled, match=r"EXCEEDED_TIME_LIMIT.*200ms"):
                client.execute(sql)
    assert run(narrow, "SHOW TABLES") == []


def test_a_canceled_nested_loop_that_matches_nothing_frees_its_thread(narrow):
    for number in range(os.cpu_count() + 1):
        sql = f"{ENDLESS} - {number}"
        with ThreadPoolExecutor() as threads:
            running = threads.submit(run, narrow, sql)
            query_id, before = wait_for(narrow, sql, "RUNNING"), cpu_seconds(narrow.pid)
            wait_until(lambda before=before: cpu_seconds(narrow.pid) > before + 0.5)
            kill(narrow, query_id)
            with pytest.raises(psycopg.errors.QueryCanceled, match="Message: Enough"):
                running.result()


def test_statement_timeout_leaves_out_the_time_that_a_cursor_is_idle(narrow):
    with connect(narrow) as client, client.transaction(), client.cursor("c") as cursor:
        client.execute("SET statement_timeout = '2s'")
        cursor.execute(MANY_ROWS)
        cursor.fetchone()
        time.sleep(2.2)
        assert len(cursor.fetchmany(50_000)) == 50_000


def test_a_session_cannot_raise_the_servers_limit(serve, tmp_path):
    limit = "--set=query.max-execution-time=300ms"
    with serve(f"--warehouse={tmp_path}", limit) as server, connect(server) as client:
        client.execute("SET SESSION query_max_execution_time = '1h'")
        with pytest.raises(psycopg.errors.QueryCanceled, match="300ms"):
            client.execute(ENDLESS)


def test_the_runtime_tables_have_trinos_columns(narrow):
    with connect(narrow, application_name="tests") as client:
        client.execute("SELECT * FROM (VALUES 1, 2, 3)")
        with pytest.raises(psycopg.errors.SyntaxError):
            client.execute("SELEC 1")
    newest = "SELECT * FROM system.runtime.queries WHERE source = 'tests' ORDER BY query_id"
    table = narrow.query(newest)
    assert table.column_names[:15] == [
        *["query_id", "state", "user", "source", "query", "resource_group_id"],
        *["queued_time_ms", "analysis_time_ms", "planning_time_ms"],
        *["created", "started", "last_heartbeat", "end", "error_type", "error_code"],
    ]
    finished, refused = table.to_pylist()
    assert re.fullmatch(r"\d{8}_\d{6}_\d{5}_\w{5}", finished["query_id"])
    assert (finished["state"], finished["user"], finished["output_rows"]) == (
        "FINISHED",
        "sandbar",
        3,
    )
    assert finished["created"] <= finished["started"] <= finished["end"]
    assert (refused["query"], refused["error_code"]) == ("SELEC 1", "SYNTAX_ERROR")
    nodes = run(narrow, "SELECT http_uri, coordinator, state FROM system.runtime.nodes")
    assert nodes == [(narrow.http_uri, True, "active")]


def test_each_statement_leaves_one_audit_line_without_its_strings(serve, tmp_path):
    with serve(f"--warehouse={tmp_path}") as server:
        log = Path(f"/proc/{server.pid}/fd/2").resolve()
        run(server, "SELECT 'hunter2' AS audited /* hunter2 */")
        with pytest.raises(psycopg.Error, match="hunter2"):
            run(server, "SELECT CAST('hunter2' AS integer) AS audited")
    assert "hunter2" not in log.read_text()
    finished, failed = [line for line in log.read_text().splitlines() if "audited" in line]
    assert all(word in finished for word in ["sandbar", "postgres", "FINISHED", "SELECT '?' AS"])
    assert "INVALID_CAST_ARGUMENT" in failed
