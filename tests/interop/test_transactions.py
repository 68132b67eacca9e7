"""Writes through real clients: transactions, row counts, parameters and cancellation."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from peers import assert_peers_read, commits, connect, data_files

ENDLESS = (
    "SELECT a + b + c FROM UNNEST(sequence(1, 10000)) x(a) "
    "CROSS JOIN UNNEST(sequence(a, a + 9999)) y(b) CROSS JOIN UNNEST(sequence(b, b + 99)) z(c)"
)


@pytest.fixture
def t(table):
    table.append({"id": [1, 2]})
    return table


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_drivers_transaction_is_one_commit(server, t):
    with psycopg.connect(server.postgres_uri) as connection:
        cursor = connection.cursor()
        cursor.executemany(f"INSERT INTO {t.name} VALUES (%s)", [(n,) for n in range(3, 103)])
        assert cursor.rowcount == 100
        assert cursor.execute(f"DELETE FROM {t.name} WHERE id %% %s = 0", [2]).rowcount == 51
        assert cursor.execute(f"SELECT count(*) FROM {t.name}").fetchone() == (51,)
        assert t.select("count(*)") == [(2,)]
    assert len(commits(t.path)) == 2
    assert_peers_read(t.path, [(n,) for n in range(1, 103, 2)])


@pytest.mark.parametrize("end", ["rollback", "close"])
def test_an_abandoned_transaction_leaves_nothing(server, t, end):
    files = data_files(t.path)
    connection = psycopg.connect(server.postgres_uri)
    connection.execute(f"INSERT INTO {t.name} SELECT x FROM UNNEST(sequence(1, 10000)) u(x)")
    connection.execute(f"UPDATE {t.name} SET id = -id")
    assert connection.execute(f"SELECT max(id) FROM {t.name}").fetchone() == (-1,)
    getattr(connection, end)()
    wait_until(lambda: data_files(t.path) == files)
    assert len(commits(t.path)) == 1
    connection.close()


def test_to_drop_create_and_fill_is_one_replace(server, t):
    """The statements of pandas' `to_sql(if_exists='replace')`."""
    with psycopg.connect(server.postgres_uri) as connection:
        connection.execute(f"DROP TABLE {t.name}")
        connection.execute(f'CREATE TABLE {t.name} ("Name" TEXT, score FLOAT(53))')
        rows = [("a", 1.5), ("b", None)]
        connection.cursor().executemany(f"INSERT INTO {t.name} VALUES (%s, %s)", rows)
        assert t.select("*", "ORDER BY 1") == [(1,), (2,)]
    assert len(commits(t.path)) == 2
    assert_peers_read(t.path, rows)


def test_a_read_only_connection_cannot_write(server, t):
    with psycopg.connect(server.postgres_uri) as connection:
        connection.read_only = True
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            connection.execute(f"DELETE FROM {t.name}")
    assert len(commits(t.path)) == 1


def test_a_commit_over_another_engines_change_fails(server, t):
    with psycopg.connect(server.postgres_uri) as connection:
        connection.execute(f"UPDATE {t.name} SET id = id + 10")
        t.append({"id": [3]})
        with pytest.raises(psycopg.errors.SerializationFailure):
            connection.commit()
        assert connection.execute(f"SELECT sum(id) FROM {t.name}").fetchone() == (6,)


def test_a_canceled_write_leaves_nothing(server, t):
    files = data_files(t.path)
    with connect(server) as connection, ThreadPoolExecutor() as pool:
        connection.execute("SET SESSION delta.target_max_file_size = '1kB'")
        running = pool.submit(connection.execute, f"INSERT INTO {t.name} {ENDLESS}")
        try:
            wait_until(lambda: data_files(t.path) != files or running.done())
        finally:
            connection.cancel_safe()
        with pytest.raises(psycopg.errors.QueryCanceled):
            running.result()
    wait_until(lambda: data_files(t.path) == files)
    assert len(commits(t.path)) == 1


@pytest.fixture
def flight(server):
    connection = dbapi.connect(server.flight_uri, autocommit=True)
    with connection, connection.cursor() as cursor:
        yield cursor


def test_flight_counts_rows_in_both_calls_and_preparing_does_not_act(flight, t):
    flight.adbc_prepare(f"DELETE FROM {t.name}")
    flight.execute(f"UPDATE {t.name} SET id = id + ? WHERE id > 1", [10])
    assert flight.fetchall() == [(1,)]
    flight.executemany(f"DELETE FROM {t.name} WHERE id = ?", [(1,), (5,), (1,)])
    assert flight.rowcount == 1
    assert t.select("id") == [(12,)]
    assert len(commits(t.path)) == 3


def test_flights_rows_of_parameters_are_one_commit_or_none(flight, t):
    insert = f"INSERT INTO {t.name} VALUES (100 / ?)"
    with pytest.raises(dbapi.Error, match="DIVISION_BY_ZERO"):
        flight.executemany(insert, [(1,), (0,)])
    flight.executemany(insert, pa.table({"n": range(1, 10_001)}))
    assert flight.rowcount == 10_000
    assert len(commits(t.path)) == 2
    assert t.select("count(*), sum(id)") == [(10_002, 3 + sum(100 // n for n in range(1, 101)))]


def test_flight_reports_that_a_failed_transaction_did_not_commit(flight, t):
    flight.execute("BEGIN")
    flight.execute(f"DELETE FROM {t.name}")
    with pytest.raises(dbapi.Error, match="DIVISION_BY_ZERO"):
        flight.execute(f"INSERT INTO {t.name} VALUES (1 / 0)")
    with pytest.raises(dbapi.Error, match="rolled back"):
        flight.execute("COMMIT")
    assert len(commits(t.path)) == 1


def test_the_shell_counts_rows_and_reports_a_missing_commit(binary, tmp_path):
    script = "CREATE TABLE t AS SELECT 1 AS id; INSERT INTO t VALUES 2, 3; BEGIN; DELETE FROM t"
    command = [binary, "sql", f"--warehouse={tmp_path}", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == ["SELECT 1", "INSERT 0 2", "BEGIN", "DELETE 3"]
    assert done.returncode == 1
    assert "without COMMIT" in done.stderr
