"""psycopg 3, which uses the extended protocol, binary values and transactions unasked."""

import datetime as dt
from decimal import Decimal

import psycopg
import pytest
from psycopg.pq import TransactionStatus

ROW = {
    "id": 2**40,
    "flag": True,
    "ratio": 0.1,
    "price": Decimal("-12345678901234567890123456789012.345"),
    "name": "Grüße, 'world' \\ %s",
    "data": b"\x00\xff",
    "day": dt.date(2024, 2, 29),
    "moment": dt.datetime(2024, 1, 12, 9, 30, 47, 405423, dt.UTC),
    "wall_clock": dt.datetime(1969, 12, 31, 23, 59, 59, 1),
    "tags": ["a,b", None, ""],
}


@pytest.fixture
def connection(server):
    with psycopg.connect(server.postgres_uri) as connection:
        yield connection


@pytest.fixture
def two_rows(table):
    """ROW, and a row of NULLs."""
    table.append({name: [value, None] for name, value in ROW.items()})
    return table.name


@pytest.mark.parametrize("binary_format", [False, True], ids=["text", "binary"])
def test_values_arrive_as_their_python_types(connection, two_rows, binary_format):
    cursor = connection.execute(f"SELECT * FROM {two_rows} ORDER BY id", binary=binary_format)
    assert [column.name for column in cursor.description] == list(ROW)
    assert cursor.fetchall() == [tuple(ROW.values()), (None,) * len(ROW)]


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text", "binary"])
def test_parameters_match_stored_values(connection, two_rows, placeholder):
    for name in ROW.keys() - {"tags"}:
        sql = f"SELECT id FROM {two_rows} WHERE {name} = {placeholder}"
        assert connection.execute(sql, [ROW[name]]).fetchall() == [(ROW["id"],)], name
        assert connection.execute(sql, [None]).fetchall() == [], name


def test_a_prepared_statement_sees_later_commits(connection, table):
    connection.autocommit = True
    sql = f"SELECT count(*) FROM {table.name} WHERE id >= %s"
    for commits in range(1, 4):
        table.append({"id": [commits]})
        assert connection.execute(sql, [1], prepare=True).fetchone() == (commits,)


def test_an_error_has_its_sqlstate_and_a_rollback_recovers(connection):
    assert connection.execute("SELECT 1", prepare=True).fetchone() == (1,)
    assert connection.info.transaction_status == TransactionStatus.INTRANS
    with pytest.raises(psycopg.errors.UndefinedTable, match="TABLE_NOT_FOUND"):
        connection.execute("SELECT * FROM no_such_table")
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        connection.execute("SELECT 2")
    connection.rollback()
    assert connection.info.transaction_status == TransactionStatus.IDLE
    assert connection.execute("SELECT 1", prepare=True).fetchone() == (1,)


def test_a_result_of_many_batches_streams_in_order(connection, table):
    table.append({"id": range(30_000)})
    rows = connection.cursor().stream(f"SELECT id FROM {table.name} ORDER BY id DESC")
    assert [id_ for (id_,) in rows] == list(reversed(range(30_000)))


def test_pipelined_statements_each_get_their_result(connection):
    with connection.pipeline():
        cursors = [connection.execute("SELECT %s + 1", [number]) for number in range(10)]
    assert [cursor.fetchone() for cursor in cursors] == [(number + 1,) for number in range(10)]


def test_the_database_name_is_the_catalog(server):
    with pytest.raises(psycopg.OperationalError, match=r"CATALOG_NOT_FOUND.*nowhere"):
        psycopg.connect(server.postgres_uri, dbname="nowhere")
