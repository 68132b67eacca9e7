"""What DDL writes reads back in deltalake and DuckDB, and it harms no other table."""

import datetime as dt
import json
import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote

import object_stores
import psycopg
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from peers import actions, assert_peers_read, commits, connect, read_with_deltalake
from pyarrow import fs

from benchmarks.services.minio import BUCKET
from benchmarks.services.process import delta_catalog_properties, write_properties


class Client:
    def __init__(self, connection, warehouse=None):
        self.connection, self.warehouse = connection, warehouse

    def run(self, *statements):
        for sql in statements:
            cursor = self.connection.execute(sql)
        return cursor.fetchall() if cursor.description else None

    def outcome(self, sql):
        """The name of the error, if there is one."""
        try:
            self.run(sql)
        except psycopg.DatabaseError as error:
            return str(error).split(":")[0]
        return None

    def fails(self, sql, pattern):
        with pytest.raises(psycopg.DatabaseError, match=pattern):
            self.run(sql)

    def path(self, table):
        detail = self.connection.execute(f"DESCRIBE DETAIL {table}")
        location = dict(zip((c.name for c in detail.description), detail.fetchone(), strict=True))
        return Path(unquote(location["location"].removeprefix("file://")))

    def tables(self, schema="default"):
        return [name for (name,) in self.run(f'SHOW TABLES FROM "{schema}"')]


@pytest.fixture
def sandbar(serve, tmp_path):
    warehouse = tmp_path / "warehouse"
    warehouse.mkdir()
    options = f"--warehouse={warehouse}", f"--allow-location={tmp_path / 'outside'}"
    with serve(*options) as server, connect(server) as connection:
        yield Client(connection, warehouse)


def files(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file())


def test_every_type_reads_back(sandbar):
    sandbar.run(
        "CREATE TABLE t AS SELECT true AS b, TINYINT '-8' AS i1, SMALLINT '16' AS i2, 32 AS i4,"
        " BIGINT '64' AS i8, REAL '0.5' AS r, 1.25e0 AS d, 12.340 AS n, 'é' AS s,"
        " CAST('ab' AS char(3)) AS c, X'00FF' AS bin, DATE '1900-01-01' AS day,"
        " TIMESTAMP '2024-03-10 02:30:00.123456' AS ntz, ARRAY[1, NULL] AS a,"
        " CAST(ROW(1, 'y') AS row(x integer, y varchar)) AS point"
    )
    path = sandbar.path("t")
    types = [json.loads(field.type.to_json()) for field in DeltaTable(path).schema().fields]
    assert types[:13] == [
        *("boolean", "byte", "short", "integer", "long", "float", "double", "decimal(5,3)"),
        *("string", "string", "binary", "date", "timestamp_ntz"),
    ]
    row = (
        *(True, -8, 16, 32, 64, 0.5, 1.25, Decimal("12.340"), "é", "ab ", b"\x00\xff"),
        *(dt.date(1900, 1, 1), dt.datetime(2024, 3, 10, 2, 30, 0, 123456), 1, None, "y"),
    )
    columns = "b, i1, i2, i4, i8, r, d, n, s, c, bin, day, ntz, a[1] a1, a[2] a2, point.y"
    assert_peers_read(path, [row], columns)


def test_sparks_timestamp_is_an_instant(sandbar, tmp_path):
    path = tmp_path / "outside/a b%"
    sandbar.run(
        f"CREATE TABLE t (id INT, ts TIMESTAMP) USING DELTA PARTITIONED BY (id) LOCATION '{path}'"
        " COMMENT 'events' TBLPROPERTIES ('delta.appendOnly' = 'true', team = 'web')",
        "SET TIME ZONE 'Asia/Tokyo'",
        "INSERT INTO t VALUES (1, TIMESTAMP '2024-01-01 09:00:00')",
    )
    table = DeltaTable(path)
    metadata = table.metadata()
    assert (metadata.description, metadata.partition_columns) == ("events", ["id"])
    assert metadata.configuration == {"delta.appendOnly": "true", "team": "web"}
    assert read_with_deltalake(path, "ts") == {(dt.datetime(2024, 1, 1, tzinfo=dt.UTC),): 1}


@pytest.mark.parametrize(
    ("definition", "versions"),
    [
        ("(x integer NOT NULL)", (1, 2)),
        ("(x integer CHECK (x > 0))", (1, 3)),
        ("(x integer) WITH (change_data_feed_enabled = true)", (1, 4)),
        ("(x integer, y integer GENERATED ALWAYS AS (x + 1))", (1, 4)),
        ("(x integer) WITH (column_mapping_mode = 'id')", (2, 5)),
        ("(x integer) WITH (deletion_vectors_enabled = true)", (3, 7)),
        ("(x integer, y timestamp)", (3, 7)),
    ],
)
def test_a_new_table_has_the_lowest_protocol_for_its_features(sandbar, definition, versions):
    sandbar.run(f"CREATE TABLE t {definition}", "INSERT INTO t (x) VALUES (1)")
    protocol = DeltaTable(sandbar.path("t")).protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == versions
    assert_peers_read(sandbar.path("t"), [(1,)], "x")


def test_each_alteration_reads_back(sandbar):
    sandbar.run("CREATE TABLE t AS SELECT 1 AS id, 'a' AS old, 'gone' AS other")
    path = sandbar.path("t")
    for statement, columns, row in [
        ("ADD COLUMN n double COMMENT 'added'", "id, old, other, n", (1, "a", "gone", None)),
        ("SET PROPERTIES column_mapping_mode = 'name'", "*", (1, "a", "gone", None)),
        ('RENAME COLUMN old TO "new name"', '"new name"', ("a",)),
        ("DROP COLUMN other", "*", (1, "a", None)),
        ("ADD COLUMN other varchar", "*", (1, "a", None, None)),
        ("ALTER COLUMN id SET NOT NULL", "id", (1,)),
        ("ADD CONSTRAINT positive CHECK (id > 0)", "id", (1,)),
        ("SET TBLPROPERTIES (team = 'web')", "id", (1,)),
    ]:
        sandbar.run(f"ALTER TABLE t {statement}")
        assert_peers_read(path, [row], columns)
    sandbar.run("COMMENT ON TABLE t IS 'noted'", "ALTER TABLE t RENAME TO u")
    table = DeltaTable(path)
    fields = {field.name: field for field in table.schema().fields}
    assert (fields["id"].nullable, fields["n"].metadata["comment"]) == (False, "added")
    assert (table.metadata().description, table.metadata().configuration["team"]) == (
        "noted",
        "web",
    )

    sandbar.run("CREATE OR REPLACE TABLE u AS SELECT 'replaced' AS word")
    assert_peers_read(path, [("replaced",)])


def test_another_writer_enforces_our_constraint(sandbar):
    sandbar.run("CREATE TABLE t (x bigint, CONSTRAINT small CHECK (x BETWEEN 1 AND 9))")
    write_deltalake(sandbar.path("t"), pa.table({"x": [9]}), mode="append")
    with pytest.raises(Exception, match=r"(?i)invalid data|constraint|violat"):
        write_deltalake(sandbar.path("t"), pa.table({"x": [10]}), mode="append")
    sandbar.run("ALTER TABLE t DROP CONSTRAINT small")
    write_deltalake(sandbar.path("t"), pa.table({"x": [10]}), mode="append")
    assert sandbar.run("SELECT sum(x) FROM t") == [(19,)]


def test_show_create_makes_the_same_table_and_view(sandbar):
    sandbar.run(
        """CREATE TABLE t (
            "the ""id"" " bigint DEFAULT 1 NOT NULL COMMENT 'it''s',
            word varchar DEFAULT 'a\\b''c' CHECK (word <> 'x\\'),
            next bigint GENERATED ALWAYS AS ("the ""id"" " + 1),
            "select" array(row("from" timestamp, "a b" timestamp with time zone)),
            day date
        ) COMMENT 'a table' WITH (
            partitioned_by = ARRAY['day'], column_mapping_mode = 'name', checkpoint_interval = 3,
            change_data_feed_enabled = true, extra_properties = MAP(ARRAY['Team'], ARRAY['w''eb'])
        )""",
        "CREATE VIEW v (a, b) COMMENT 'a view' SECURITY INVOKER AS SELECT word, \"select\" FROM t",
    )
    path = sandbar.path("t")

    def definition():
        [metadata] = [it["metaData"] for it in actions(commits(path)[0]) if "metaData" in it]
        fields = json.loads(metadata["schemaString"])["fields"]
        stored = [{k: v for k, v in f["metadata"].items() if "Mapping" not in k} for f in fields]
        return metadata["configuration"], stored

    before = definition()
    [(table,)], [(view,)] = sandbar.run("SHOW CREATE TABLE t"), sandbar.run("SHOW CREATE VIEW v")
    sandbar.run("DROP TABLE t", "DROP VIEW v", table, view)
    assert definition() == before
    assert sandbar.run("SHOW CREATE TABLE t") == [(table,)]
    assert sandbar.run("SHOW CREATE VIEW v") == [(view,)]


def test_a_new_table_needs_a_place_of_its_own(sandbar, tmp_path):
    outside = tmp_path / "outside"
    write_deltalake(outside / "unknown", pa.table({"x": [1]}))
    (outside / "papers").mkdir()
    (outside / "papers/notes.txt").write_text("mine")
    (outside / "link").symlink_to(outside / "unknown")
    sandbar.run(
        "CREATE SCHEMA empty",
        f"CREATE TABLE lost (x integer) WITH (location = '{outside}/deep/lost')",
        f"CREATE SCHEMA nested WITH (location = '{outside}/unknown/schema')",
    )
    for file in (outside / "deep/lost/_delta_log").iterdir():
        file.unlink()
    before = files(tmp_path)
    for location, cause in [
        (outside / "unknown", "already holds a table"),
        (outside / "papers", "already holds files"),
        (outside / "unknown/x=1", "inside the table"),
        (outside / "link/below", "inside the table"),
        (outside / "deep/lost", "overlaps that of table 'delta.default.lost'"),
        (outside / "deep", "overlaps that of table 'delta.default.lost'"),
        (sandbar.warehouse / "empty", "folder of a schema"),
        (tmp_path / "elsewhere", "PERMISSION_DENIED"),
        (outside / "../elsewhere", "PERMISSION_DENIED"),
    ]:
        sandbar.fails(f"CREATE TABLE t WITH (location = '{location}') AS SELECT 1 AS x", cause)
    sandbar.fails("CREATE TABLE nested.t AS SELECT 1 AS x", "inside the table")
    assert files(tmp_path) == before


def test_drop_deletes_only_what_is_the_tables_alone(sandbar, tmp_path):
    external = tmp_path / "outside/external"
    write_deltalake(sandbar.warehouse / "discovered", pa.table({"x": [1]}))
    names = ["alone", "renamed", "shared", "linked", "host"]
    sandbar.run(*(f"CREATE TABLE {name} AS SELECT 1 AS x" for name in names))
    sandbar.run(f"CREATE TABLE external WITH (location = '{external}') AS SELECT 1 AS x")
    paths = {name: sandbar.path(name) for name in [*names, "external", "discovered"]}
    write_deltalake(paths["host"] / "guest", pa.table({"x": [2]}))
    (tmp_path / "outside/link").symlink_to(paths["linked"])
    sandbar.run(
        f"CALL system.register_table('default', 'alias', '{paths['shared']}')",
        f"CALL system.register_table('default', 'link', '{tmp_path}/outside/link')",
        "ALTER TABLE renamed RENAME TO other",
        "ALTER TABLE other RENAME TO renamed",
    )
    sandbar.run(*(f"DROP TABLE {name}" for name in paths))
    assert [name for name, path in paths.items() if not path.exists()] == ["alone", "renamed"]
    assert sandbar.tables() == ["alias", "link"]
    assert sandbar.run("SELECT * FROM alias UNION ALL SELECT * FROM link") == [(1,), (1,)]


def test_drop_spares_a_table_of_another_catalog(serve, tmp_path):
    for name in "delta", "other":
        properties = delta_catalog_properties(tmp_path / name)
        properties["delta.allowed-locations"] = str(tmp_path)
        write_properties(tmp_path / f"conf/catalog/{name}.properties", properties)
    with serve(f"--conf={tmp_path / 'conf'}") as server, connect(server) as connection:
        client = Client(connection)
        client.run("CREATE SCHEMA s", "CREATE SCHEMA other.s", "CREATE TABLE s.t AS SELECT 1 AS x")
        client.run(f"CALL other.system.register_table('s', 't', '{client.path('s.t')}')")
        assert client.run("DROP SCHEMA s CASCADE", "SELECT * FROM other.s.t") == [(1,)]


def test_folders_named_after_their_tables(serve, tmp_path):
    options = f"--warehouse={tmp_path}", "--set=delta.unique-table-location=false"
    with serve(*options) as server, connect(server) as connection:
        client = Client(connection)
        client.run("CREATE TABLE t AS SELECT 1 AS x", "ALTER TABLE t RENAME TO u")
        assert (client.path("u"), client.tables()) == (tmp_path / "default/t", ["u"])
        client.fails("CREATE TABLE t (y integer)", "already holds a table")
        client.run("CREATE VIEW t AS SELECT 2 AS y", "DROP TABLE u")
        assert (client.run("TABLE t"), files(tmp_path / "default")) == ([(2,)], ["t/.trinoSchema"])


def test_a_write_to_a_dropped_table_does_not_reach_its_successor(serve, tmp_path):
    options = f"--warehouse={tmp_path}", "--set=delta.unique-table-location=false"
    with serve(*options) as server, connect(server) as first, connect(server) as second:
        writer, other = Client(first), Client(second)
        writer.run("CREATE TABLE t (x integer)", "BEGIN", "INSERT INTO t VALUES (1)")
        other.run("DROP TABLE t", "CREATE TABLE t AS SELECT 'new' AS word")
        assert writer.outcome("COMMIT") == "TRANSACTION_CONFLICT"
        assert other.run("TABLE t") == [("new",)]


def test_a_server_that_dies_amid_create_leaves_no_table(serve, tmp_path):
    endless = "CREATE TABLE t AS SELECT value, md5(to_utf8(CAST(value AS varchar))) AS hash"
    endless += " FROM generate_series(1, 1000000000000)"
    options = f"--warehouse={tmp_path}", "--set=delta.target-max-file-size=1MB"
    with (
        suppress(psycopg.OperationalError),
        serve(*options) as server,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(connect(server).execute, endless)
        while not running.done() and not list(tmp_path.rglob("*.parquet")):
            os.sched_yield()
        os.kill(server.pid, signal.SIGKILL)
        running.result()
    assert list(tmp_path.rglob("*.parquet"))
    with serve(*options) as server, connect(server) as connection:
        client = Client(connection)
        assert client.tables() == []
        # As if it had died between the first commit and the entry.
        client.run("CREATE TABLE t AS SELECT 1 AS x")
        (tmp_path / "default/t/.trinoSchema").unlink()
        assert client.tables() == []
        assert client.run("CREATE TABLE t AS SELECT 2 AS x", "TABLE t") == [(2,)]


@pytest.fixture(scope="module", params=["disk", "minio", "azurite"])
def rivals(request, serve, tmp_path_factory):
    """Clients of two servers on one warehouse, its URL, and a way to list its Parquet files."""
    folder = tmp_path_factory.mktemp(request.param)
    with ExitStack() as stack:
        root, system, prefix, options = str(folder), fs.LocalFileSystem(), str(folder), []
        if request.param != "disk":
            store = stack.enter_context(getattr(object_stores, request.param)(folder))
            root, system, prefix = f"{store.roots[0]}/w", store.files, f"{BUCKET}/w"
            properties = store.properties(store.endpoint, store.secret)
            options = [f"--set={key}={value}" for key, value in properties.items()]
        servers = [stack.enter_context(serve(f"--warehouse={root}", *options)) for _ in range(2)]
        clients = [Client(stack.enter_context(connect(server))) for server in servers * 2]

        def data_files(schema):
            found = system.get_file_info(fs.FileSelector(prefix, recursive=True))
            return [it.path for it in found if schema in it.path and it.extension == "parquet"]

        yield clients, root, data_files


def race(clients, statements):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(Client.outcome, clients, statements))


def new_schema(client):
    schema = f"s{uuid.uuid4().hex[:12]}"
    client.run(f"CREATE SCHEMA {schema}")
    return schema


def test_of_rival_creations_one_wins(rivals):
    clients, root, _ = rivals
    schema = new_schema(clients[0])
    same_name = [f"CREATE TABLE {schema}.t AS SELECT {n} AS x" for n in range(4)]
    outcomes = race(clients, same_name)
    assert sorted(map(str, outcomes)) == ["None", *["TABLE_ALREADY_EXISTS"] * 3]
    assert clients[1].run(f"TABLE {schema}.t") == [(outcomes.index(None),)]

    places = ["p", "p", "p/inner", "p/inner/most"]
    same_place = [
        f"CREATE TABLE {schema}.p{n} WITH (location = '{root}/_{schema}/far/{place}')"
        f" AS SELECT {n} AS x"
        for n, place in enumerate(places)
    ]
    outcomes = race(clients, same_place)
    winners = [n for n, outcome in enumerate(outcomes) if outcome is None]
    # Each may find another's unfinished files in its place, and step back.
    assert len(winners) <= 1
    assert clients[0].tables(schema) == [*(f"p{n}" for n in winners), "t"]
    for n in winners:
        assert clients[0].run(f"TABLE {schema}.p{n}") == [(n,)]


def test_of_rival_renames_and_drops_one_wins(rivals):
    clients, _, data_files = rivals
    for _ in range(3):
        schema = new_schema(clients[0])
        clients[0].run(f"CREATE TABLE {schema}.t AS SELECT 1 AS x")
        renames = [f"ALTER TABLE {schema}.t RENAME TO u{n}" for n in range(3)]
        outcomes = race(clients, [*renames, f"DROP TABLE {schema}.t"])
        assert sorted(map(str, outcomes)) == ["None", *["TABLE_NOT_FOUND"] * 3]
        survivors = [f"u{n}" for n in range(3) if outcomes[n] is None]
        assert clients[1].tables(schema) == survivors
        assert len(data_files(schema)) == len(survivors)
        for name in survivors:
            assert clients[1].run(f"TABLE {schema}.{name}") == [(1,)]
        clients[1].run(f"DROP SCHEMA {schema} CASCADE")
        assert data_files(schema) == []
