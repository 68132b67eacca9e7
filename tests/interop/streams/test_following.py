"""`follow_changes` over Flight SQL and in `sandbar sql`."""

import json
import shutil
import signal
import subprocess
from contextlib import ExitStack

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from deltalake import DeltaTable, write_deltalake
from launched import PATIENCE, TrinoError, flight_stream, launch, wait_until
from pyarrow import flight

FEED = "change_data_feed_enabled = true"
VECTORS = "deletion_vectors_enabled = true"


class Follower:
    def __init__(self, client, sql):
        self.reader = flight_stream(client, sql, flight.FlightCallOptions(timeout=PATIENCE))

    def commit(self):
        """The next commit's version, and its rows in order."""
        rows = []
        while True:
            for *values, version in map(dict.values, self.reader.read_chunk().data.to_pylist()):
                if version is not None:
                    assert set(values) == {None}
                    return version, sorted(rows)
                rows.append(tuple(values))

    def commits(self):
        """All that are left."""
        found = []
        try:
            while True:
                found.append(self.commit())
        except StopIteration:
            return found

    def fails(self, message):
        with pytest.raises(pa.ArrowException, match=message):
            self.commit()


@pytest.fixture
def follow(lake, name):
    """`follow(arguments)` follows the test's table."""
    with ExitStack() as stack:

        def start(arguments="", columns="id, _change_type", rest="", server=lake):
            call = f"follow_changes('{name}'{', ' * bool(arguments)}{arguments})"
            client = stack.enter_context(server.flight())
            follower = Follower(client, f"SELECT {columns} FROM {call} {rest}")
            stack.callback(follower.reader.cancel)
            return follower

        yield start


@pytest.fixture
def create(run, name):
    def with_rows(properties="checkpoint_interval = 10"):
        rows = "SELECT * FROM (VALUES (BIGINT '1'), (2), (3)) t (id)"
        run(f"CREATE TABLE {name} WITH ({properties}) AS {rows}")

    return with_rows


def inserts(*ids):
    return [(it, "insert") for it in ids]


def test_each_start_gives_its_commits_and_then_the_new_ones(create, follow, run, name):
    create()
    run(f"INSERT INTO {name} VALUES (4)")
    [(time,)] = run(f'SELECT cast(timestamp AS varchar) FROM "{name}$history" WHERE version = 1')
    past = {
        "": [(1, inserts(1, 2, 3, 4))],
        "starting_version => 0": [(0, inserts(1, 2, 3)), (1, inserts(4))],
        "starting_version => 2": [],
        "starting_version => 'latest'": [(1, [])],
        f"starting_timestamp => TIMESTAMP '{time}'": [(1, inserts(4))],
        "starting_timestamp => now()": [],
    }
    # The server's own commits do not wait for the interval.
    followers = [follow(f"{start}{', ' * bool(start)}poll_interval => '1h'") for start in past]
    for follower, commits in zip(followers, past.values(), strict=True):
        assert [follower.commit() for _ in commits] == commits
    run(f"INSERT INTO {name} VALUES (5)")
    assert [it.commit() for it in followers] == [(2, inserts(5))] * len(past)


def test_another_writers_commits_are_found_and_each_is_marked(follow, folder, name):
    write_deltalake(folder / name, pa.table({"id": [1], "p": ["a"]}), partition_by=["p"])
    follower = follow("poll_interval => '20ms'", "id * 10, _commit_version", "WHERE p = 'a'")
    assert follower.commit() == (0, [(10, 0)])
    for number, partition in [(2, "b"), (3, "a")]:
        write_deltalake(folder / name, pa.table({"id": [number], "p": [partition]}), mode="append")
    DeltaTable(folder / name).optimize.compact()
    assert [follower.commit() for _ in range(3)] == [(1, []), (2, [(30, 2)]), (3, [])]


UPDATED = [(2, "update_preimage"), (20, "update_postimage")]


@pytest.mark.parametrize(
    ("properties", "option", "expected"),
    [
        (FEED, None, [[(1, "delete")], UPDATED, [(3, "delete"), (20, "delete")]]),
        (f"{FEED}, {VECTORS}", None, [[(1, "delete")], UPDATED, [(3, "delete"), (20, "delete")]]),
        (FEED, "ignore_deletes", [[], UPDATED[1:], []]),
        (VECTORS, None, ["Version 1 deletes rows.*ignore_deletes"]),
        (VECTORS, "ignore_deletes", [[], "Version 2 updates.*ignore_changes"]),
        (VECTORS, "ignore_changes", [[], inserts(20), []]),
        ("deletion_vectors_enabled = false", "ignore_deletes", ["Version 1 .*ignore_changes"]),
        ("deletion_vectors_enabled = false", "ignore_changes", [inserts(2, 3), inserts(3, 20), []]),
    ],
)
def test_deletes_and_updates(create, follow, run, name, properties, option, expected):
    create(properties)
    run(f"DELETE FROM {name} WHERE id = 1; UPDATE {name} SET id = 20 WHERE id = 2")
    run(f"DELETE FROM {name}")
    follower = follow("starting_version => 1" + (f", {option} => true" if option else ""))
    for version, rows in enumerate(expected, 1):
        if isinstance(rows, str):
            follower.fails(rows)
        else:
            assert follower.commit() == (version, rows)


def test_a_snapshot_leaves_out_deleted_rows_and_a_range_ends(create, follow, run, name):
    create(VECTORS)
    run(f"DELETE FROM {name} WHERE id = 2")
    assert follow("ending_version => 1").commits() == [(1, inserts(1, 3))]
    assert follow("starting_version => 0, ending_version => 0").commits() == [(0, inserts(1, 2, 3))]
    assert follow("starting_version => 2, ending_version => 1").commits() == []


def test_new_columns_stop_only_those_who_would_miss_them(create, follow, run, name):
    create("column_mapping_mode = 'name'")
    listed, everything = follow("starting_version => 1"), follow("starting_version => 1", "*")
    run(f"ALTER TABLE {name} ADD COLUMN note varchar; INSERT INTO {name} VALUES (4, 'x')")
    everything.fails("to version 1: The query's columns have changed")
    resumed = follow("starting_version => 0, ending_version => 2", "id, coalesce(note, '')")
    assert resumed.commits() == [(0, [(1, ""), (2, ""), (3, "")]), (1, []), (2, [(4, "x")])]
    run(f"ALTER TABLE {name} RENAME COLUMN id TO key")
    assert [listed.commit() for _ in range(2)] == [(1, []), (2, inserts(4))]
    listed.fails("COLUMN_NOT_FOUND.*to version 3")


def test_a_table_that_is_gone_or_another_is_an_error(create, follow, run, folder, location, name):
    create()
    follower = follow("poll_interval => '20ms'")
    follower.commit()
    run(f"DROP TABLE {name}")
    follower.fails("TABLE_NOT_FOUND")

    create()
    follower = follow("poll_interval => '1s'")
    follower.commit()
    rebuilt = folder.parent / name
    for _ in range(3):
        write_deltalake(rebuilt, pa.table({"id": [9]}), mode="append")
    path = location(name)
    shutil.move(path, folder.parent / f"{name}_old")
    shutil.move(rebuilt, path)
    follower.fails("TABLE_NOT_FOUND")


def test_what_has_been_cleaned_up_is_an_error_and_no_gap(follow, folder, name):
    for number in range(3):
        write_deltalake(folder / name, pa.table({"id": [number]}), mode="overwrite")
    table = DeltaTable(folder / name)
    table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    follow("starting_version => 1, ignore_changes => true").fails("DELTA_LAKE_FILESYSTEM_ERROR")
    table.create_checkpoint()
    for version in range(2):
        (folder / name / "_delta_log" / f"{version:020}.json").unlink()
    follow("starting_version => 1").fails("log entries are missing for version 1")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM {f}) ORDER BY id", "with ORDER BY"),
        ("SELECT count(*) FROM {f})", "an aggregate"),
        ("SELECT DISTINCT id FROM {f})", "DISTINCT"),
        ("SELECT sum(id) OVER () FROM {f})", "a window function"),
        ("SELECT * FROM {f}) LIMIT 1", "LIMIT"),
        ("SELECT * FROM {f}) JOIN {t} USING (id)", "beside another table"),
        ("WITH c AS (SELECT id FROM {f})) SELECT * FROM c, c AS d", "a join"),
        ("INSERT INTO {t} SELECT id FROM {f})", "in a write"),
        ("CREATE VIEW v AS SELECT id FROM {f})", "a view"),
        ("SELECT * FROM {f}, starting_version => 2)", "from 0 to 1"),
        ("SELECT * FROM {f}, starting_version => 'soon')", "not a version"),
        ("SELECT * FROM {f}, starting_version => 0, starting_timestamp => now())", "not both"),
        ("SELECT * FROM {f}, starting_timestamp => TIMESTAMP '2999-01-01')", "in the future"),
        ("SELECT * FROM {f}, poll_interval => '0s')", "at least 10ms"),
        ("SELECT * FROM {f}, ignore_deletes => 1)", "true or false"),
    ],
)
def test_refusals(lake, create, name, sql, message):
    create()
    with lake.flight() as client, pytest.raises(pa.ArrowException, match=message):
        flight_stream(client, sql.format(f=f"follow_changes('{name}'", t=name))


def test_trino_and_transactions_are_refused(lake, create, name):
    create()
    sql = f"SELECT * FROM follow_changes('{name}')"
    with pytest.raises(TrinoError, match="needs Flight SQL"):
        lake.trino(sql)
    with lake.flight() as client:
        flight_stream(client, "BEGIN").read_all()
        with pytest.raises(pa.ArrowException, match="inside a transaction"):
            flight_stream(client, sql)


def test_adbc_gets_each_commit_as_it_comes(lake, create, run, name):
    create()
    uri = f"grpc://127.0.0.1:{lake.ports['flight']}"
    with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
        call = f"follow_changes('{name}', starting_version => ?, ending_version => 1)"
        cursor.execute(f"SELECT id FROM {call} WHERE id > ?", [0, 2])
        assert [cursor.fetchone() for _ in range(2)] == [(3, None), (None, 0)]
        run(f"INSERT INTO {name} VALUES (4)")
        assert cursor.fetchall() == [(4, None), (None, 1)]


def test_a_follower_that_leaves_or_is_killed_ends(create, follow, run, name):
    create()
    left, killed = follow(columns="1"), follow(columns="2")
    query = "SELECT query_id FROM system.runtime.queries WHERE state = 'RUNNING' AND query LIKE "
    query += f"'SELECT _ FROM follow_changes(''{name}%'"
    for follower in (left, killed):
        follower.commit()
    left.reader.cancel()
    wait_until(lambda: len(run(query)) == 1)
    run(f"CALL system.runtime.kill_query('{run(query)[0][0]}')")
    killed.fails("ADMINISTRATIVELY_KILLED")


def test_waiting_takes_no_slot_no_time_and_no_grace(binary, tmp_path, follow, name):
    limits = ["query.max-concurrent-queries=1", "query.max-run-time=3s", "shutdown.grace-period=1h"]
    with launch(binary, tmp_path, *(f"--set={it}" for it in limits)) as server:
        with server.postgres() as connection:
            connection.execute(f"CREATE TABLE {name} (id bigint)")
            followers = [follow("poll_interval => '1h'", server=server) for _ in range(3)]
            assert [it.commit() for it in followers] == [(0, [])] * 3
            # This one has the slot until its time is up, and the followers are older.
            with pytest.raises(Exception, match="EXCEEDED_TIME_LIMIT"), server.flight() as client:
                flight_stream(client, "SELECT max(value % 7) FROM range(1e15::bigint)").read_all()
            connection.execute(f"INSERT INTO {name} VALUES (1)")
            assert [it.commit() for it in followers] == [(1, inserts(1))] * 3
        server.process.terminate()
        for follower in followers:
            follower.fails("SERVER_SHUTTING_DOWN")
        assert server.process.wait(PATIENCE) == 0


def test_each_commit_is_read_under_the_rules_of_its_moment(binary, tmp_path, follow, name):
    everyone = [{"privileges": ["EXECUTE"]}]

    def guard(**rule):
        rules = [{"user": "ada", "privileges": ["OWNERSHIP", "INSERT", "UPDATE", "SELECT"]}, rule]
        (tmp_path / "new.json").write_text(json.dumps({"tables": rules, "functions": everyone}))
        (tmp_path / "new.json").replace(tmp_path / "rules.json")

    guard(privileges=["SELECT"], filter="id > 1", columns=[{"name": "pay", "mask": "0"}])
    keys = ["access-control.name=file", "security.refresh-period=0s"]
    keys.append(f"security.config-file={tmp_path / 'rules.json'}")
    with launch(binary, tmp_path, *(f"--set={it}" for it in keys)) as server:
        with server.postgres() as admin:
            admin.execute(f"CREATE TABLE {name} (id int, pay int) WITH ({FEED})")
            admin.execute(f"INSERT INTO {name} VALUES (1, 10), (2, 20)")
            arguments = "poll_interval => '20ms', ignore_deletes => true"
            follower = follow(arguments, "id, pay", server=server)
            assert follower.commit() == (1, [(2, 0)])
            guard(privileges=["SELECT"], filter="id < 2")
            admin.execute(f"UPDATE {name} SET pay = pay + 1")
            assert follower.commit() == (2, [(1, 11)])
        guard(privileges=["SELECT"], columns=[{"name": "pay", "allow": False}])
        with pytest.raises(pa.ArrowException, match="PERMISSION_DENIED"):
            follow(columns="id", rest="WHERE pay > 0", server=server)
        guard(privileges=[])
        follower.fails("PERMISSION_DENIED")


@pytest.mark.parametrize(
    ("style", "first", "second"),
    [
        ("csv", ["id,_end_of_commit", "3,", ",0"], ["4,", ",1"]),
        (
            "json",
            ['{"id":3,"_end_of_commit":null}', '{"id":null,"_end_of_commit":0}'],
            ['{"id":4,"_end_of_commit":null}', '{"id":null,"_end_of_commit":1}'],
        ),
        ("table", ["id|_end_of_commit", "+", "3|NULL", "NULL|0"], ["4|NULL", "NULL|1"]),
    ],
)
def test_the_command_line_prints_at_once(binary, folder, create, run, name, style, first, second):
    create()
    sql = f"SELECT id FROM follow_changes('{name}', poll_interval => '20ms') WHERE id > 2"
    arguments = [binary, "sql", f"--warehouse={folder}", f"--format={style}", sql]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(arguments, **pipes) as process:
        try:

            def read(lines):
                return [process.stdout.readline().replace(" ", "").strip("-\n") for _ in lines]

            assert read(first) == first
            run(f"INSERT INTO {name} VALUES (4)")
            assert read(second) == second
            process.stdout.close() if style == "csv" else process.send_signal(signal.SIGINT)
            assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
        finally:
            process.kill()
