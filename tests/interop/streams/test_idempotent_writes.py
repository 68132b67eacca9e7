"""Writes under an application id and version, on each protocol and beside Python deltalake."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import unquote

import psycopg
import pyarrow as pa
import pytest
import trino
from adbc_driver_flightsql import dbapi
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from launched import trino_page
from pyarrow import flight

from benchmarks.services.arrow_flight import command, field

HEADER = "adbc.flight.sql.rpc.call_header."
USED = "already used version"


@pytest.fixture
def job(lake):
    """`job(version)` is a new connection with that version set, and its notices in `notices`."""
    with ExitStack() as stack:

        def connect(version):
            connection = stack.enter_context(lake.postgres())
            connection.notices = notices = []
            connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
            connection.execute(f"SET SESSION txn_app_id = 'job'; SET txn_version = {version}")
            return connection

        yield connect


@pytest.fixture
def t(run, name):
    run(f"CREATE TABLE {name} AS SELECT * FROM (VALUES (BIGINT '1'), (2)) t (id)")
    return name


def ids(run, table):
    return [row[0] for row in run(f"SELECT id FROM {table} ORDER BY id")]


def copy(connection, t):
    with connection.cursor().copy(f"COPY {t} FROM STDIN") as rows:
        rows.write("7\n")
        rows.write("8\n")


def many(connection, t):
    connection.cursor().executemany(f"INSERT INTO {t} VALUES (%s)", [[7], [8], [9]])


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        ("INSERT INTO {t} VALUES (3)", [1, 2, 3]),
        ("UPDATE {t} SET id = id + 10", [11, 12]),
        ("DELETE FROM {t} WHERE id = (SELECT max(id) FROM {t})", [1]),
        ("DELETE FROM {t} WHERE id = 99", [1, 2]),
        ("MERGE INTO {t} USING (VALUES 1) ON true WHEN MATCHED THEN UPDATE SET id = id*2", [2, 4]),
        ("CREATE OR REPLACE TABLE {t} AS SELECT id + 1 AS id FROM {t}", [2, 3]),
        ("BEGIN; DELETE FROM {t} WHERE id = 1; INSERT INTO {t} VALUES (1), (5); COMMIT", [1, 2, 5]),
        (copy, [1, 2, 7, 8]),
        (many, [1, 2, 7, 8, 9]),
    ],
)  # fmt: skip
def test_a_write_is_one_commit_and_its_replay_none(job, run, location, t, write, expected):
    for version, is_replay in [(5, False), (5, True), (4, True)]:
        connection = job(version)
        write(connection, t) if callable(write) else connection.execute(write.format(t=t))
        assert any("as a replay" in it for it in connection.notices) == is_replay
        assert ids(run, t) == expected
        table = DeltaTable(location(t))
        assert (table.version(), table.transaction_version("job")) == (1, 5)
        with pytest.raises(psycopg.Error, match=USED):
            connection.execute(f"INSERT INTO {t} VALUES (100)")


def test_create_table_as_is_replayed_although_its_table_exists(job, run, name):
    sql = f"CREATE TABLE {name} AS SELECT 1 AS id"
    assert [job(1).execute(sql).rowcount for _ in range(2)] == [1, 0]
    with pytest.raises(psycopg.Error, match="TABLE_ALREADY_EXISTS"):
        job(2).execute(sql)
    assert ids(run, name) == [1]


def test_a_version_outlasts_a_failure_and_covers_no_second_table(job, run, t):
    connection = job(1)
    connection.execute(f"CREATE TABLE {t}_other (id bigint)")
    connection.execute("CREATE TEMPORARY TABLE staged AS SELECT 3 AS id")
    with pytest.raises(psycopg.errors.DivisionByZero):
        connection.execute(f"INSERT INTO {t} SELECT id / 0 FROM staged")
    connection.execute(f"BEGIN; INSERT INTO {t} VALUES (9); ROLLBACK")
    connection.execute(f"INSERT INTO {t} SELECT * FROM staged")
    with pytest.raises(psycopg.Error, match=USED):
        connection.execute(f"SET txn_version = 1; INSERT INTO {t}_other VALUES (1)")
    connection.execute(f"SET txn_version = 2; INSERT INTO {t} VALUES (4)")
    assert (ids(run, t), ids(run, f"{t}_other"), connection.notices) == ([1, 2, 3, 4], [], [])


@pytest.mark.parametrize("is_new", [False, True])
def test_the_loser_of_a_race_is_a_replay(job, run, t, is_new):
    table = f"{t}_new" if is_new else t
    sql = f"CREATE TABLE {table} AS SELECT 3 AS id" if is_new else f"INSERT INTO {t} VALUES (3)"
    loser, later = job(1), job(2)
    for connection in (loser, later):
        connection.execute(f"BEGIN; {sql}")
    job(1).execute(sql)
    loser.execute("COMMIT")
    assert "as a replay" in loser.notices[0]
    with pytest.raises(psycopg.Error, match=r"TRANSACTION_CONFLICT|TABLE_ALREADY_EXISTS"):
        later.execute("COMMIT")
    assert ids(run, table).count(3) == 1


def test_clients_that_all_send_every_batch_land_each_once(job, run, t):
    def send(connection):
        sql = "SET txn_version = {0}; INSERT INTO {1} VALUES ({0})"
        for version in range(3, 15):
            connection.execute(sql.format(version, t))
        return len(connection.notices)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(send, [job(0) for _ in range(4)])) == 3 * 12
    assert ids(run, t) == list(range(1, 15))


def test_versions_are_shared_with_deltalake_across_checkpoints(job, run, folder, name):
    properties = CommitProperties(app_transactions=[Transaction("job", 7)])
    write_deltalake(folder / name, pa.table({"id": [1]}), commit_properties=properties)
    DeltaTable(folder / name).create_checkpoint()
    assert job(7).execute(f"INSERT INTO {name} VALUES (2)").rowcount == 0
    assert job(8).execute(f"INSERT INTO {name} VALUES (2)").rowcount == 1
    for _ in range(9):
        run(f"INSERT INTO {name} VALUES (3)")
    log = folder / name / "_delta_log"
    assert (log / f"{10:020}.checkpoint.parquet").exists()
    for version in range(10):
        (log / f"{version:020}.json").unlink()
    assert DeltaTable(folder / name).transaction_version("job") == 8
    run("CALL system.flush_metadata_cache()")
    assert job(8).execute(f"INSERT INTO {name} VALUES (2)").rowcount == 0


def test_trino_warns_of_a_replay(lake, t):
    headers = {"X-Trino-User": "ann", "X-Trino-Session": "txn_app_id=job,txn_version=1"}
    for expected in ([], ["REPLAYED_WRITE"]):
        with closing(lake.http_connection()) as connection:
            sql = f"INSERT INTO {t} VALUES (3)"
            page = trino_page(connection, "POST", "/v1/statement", headers, sql)
            while "nextUri" in page:
                page = trino_page(connection, "GET", page["nextUri"], headers)
        assert [it["warningCode"]["name"] for it in page["warnings"]] == expected


def test_trinos_client_carries_the_used_version(lake, run, t):
    def connect():
        properties = {"txnAppId": "job, 1", "txnVersion": "1"}
        uri = f"http://127.0.0.1:{lake.ports['http']}"
        return closing(trino.dbapi.connect(uri, user="ann", session_properties=properties))

    for count in (1, 0):
        with connect() as connection:
            cursor = connection.cursor()
            assert cursor.execute(f"INSERT INTO {t} VALUES (3)").fetchall() == [[count]]
            with pytest.raises(trino.exceptions.TrinoUserError, match=USED):
                cursor.execute(f"INSERT INTO {t} VALUES (9)").fetchall()
            cursor.execute("SET SESSION txn_version = 2").fetchall()
            assert cursor.execute(f"INSERT INTO {t} VALUES (4)").fetchall() == [[count]]
    assert ids(run, t) == [1, 2, 3, 4]


def test_adbc_sets_a_version_for_one_cursor(lake, run, name):
    uri, rows = f"grpc://127.0.0.1:{lake.ports['flight']}", pa.table({"id": [1, 2]})
    for count in (2, 0):
        with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
            options = {HEADER + "txn_app_id": "job", HEADER + "txn_version": "1"}
            cursor.adbc_statement.set_options(**options)
            assert cursor.adbc_ingest(name, rows, mode="create_append") == count
            with pytest.raises(dbapi.Error, match=USED):
                cursor.adbc_ingest(name, rows, mode="append")
            cursor.adbc_statement.set_options(**{HEADER + "txn_version": "2"})
            cursor.execute(f"INSERT INTO {name} VALUES (3), (4)")
            [answer] = cursor.fetch_arrow_table().to_pylist()
            assert (answer["rows"], "notice" in answer) == (count, count == 0)
    assert ids(run, name) == [1, 2, 3, 4]


def test_ingest_options_report_a_replay_in_a_header(lake, run, t):
    notices = []

    class Headers(flight.ClientMiddleware):
        def received_headers(self, headers):
            notices.extend(headers.get("sandbar-notice", []))

    class Factory(flight.ClientMiddlewareFactory):
        def start_call(self, info):
            return Headers()

    def ingest(**options):
        # The table must exist, and is appended to.
        message = field(1, bytes([8, 2, 16, 2])) + field(2, t.encode())
        for key, value in options.items():
            # Field 1000 has a tag of two bytes.
            entry = field(1, key.encode()) + field(2, value.encode())
            message += bytes([0xC2, 0x3E, len(entry)]) + entry
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        uri, rows = f"grpc://127.0.0.1:{lake.ports['flight']}", pa.table({"id": [3]})
        with flight.connect(uri, middleware=[Factory()], generic_options=own_connection) as client:
            writer, _ = client.do_put(command("CommandStatementIngest", message), rows.schema)
            writer.write_table(rows)
            writer.close()

    for _ in range(2):
        ingest(txnAppId="jöb", txnVersion="1")
    assert ["application 'jöb' as a replay" in unquote(it) for it in notices] == [True]
    with pytest.raises(pa.ArrowException, match="'txn_verison' is not supported"):
        ingest(txn_app_id="job", txn_verison="1")
    assert ids(run, t) == [1, 2, 3]


def test_the_command_line_says_so_on_stderr(binary, folder, run, t):
    sql = f"SET txn_app_id = 'job'; SET txn_version = 1; INSERT INTO {t} VALUES (3)"
    arguments = [binary, "sql", f"--warehouse={folder}", "--format=csv", sql]
    ran = [subprocess.run(arguments, capture_output=True, text=True, check=True) for _ in range(2)]
    assert [(it.stdout, "as a replay" in it.stderr) for it in ran] == [("", False), ("", True)]
    assert ids(run, t) == [1, 2, 3]
