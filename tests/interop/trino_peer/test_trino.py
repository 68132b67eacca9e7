"""Trino 434 and Sandbar on one file metastore: each reads what the other writes.

Trino comes from conda-forge, unless $SANDBAR_TRINO names an environment that has it.
"""

import http.client
import json
import os
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from peers import connect

from benchmarks.engines import ENGINES
from benchmarks.services.process import write_properties
from benchmarks.services.trino import run_trino
from benchmarks.workspace import Workspace

pytestmark = pytest.mark.timeout(1800)
ROWS = "SELECT value AS id, value % 3 AS part, 'a' AS v FROM generate_series(1, 30)"


class TrinoError(Exception):
    pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trino")


@pytest.fixture(scope="module")
def trino(folder):
    prefix = os.environ.get("SANDBAR_TRINO")
    if not prefix:
        tools = Path(os.environ.get("SANDBAR_TOOLS_DIR", "/var/tmp/sandbar-tools"))
        prefix = Workspace(tools / "benchmarks").conda("trino", *ENGINES["trino"].conda_packages)
    headers = {"X-Trino-User": "peer", "X-Trino-Catalog": "delta", "X-Trino-Schema": "s"}

    def run(sql):
        rows = []
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request("POST", "/v1/statement", sql.encode(), headers)
            while True:
                page = json.load(connection.getresponse())
                if "error" in page:
                    raise TrinoError(f"{page['error']['errorName']}: {page['error']['message']}")
                rows += map(tuple, page.get("data", []))
                if "nextUri" not in page:
                    return rows
                connection.request("GET", urlsplit(page["nextUri"]).path, headers=headers)

    def wait_until_it_scans():
        """Trino takes statements some seconds before its node offers to read the catalog."""
        while True:
            try:
                run("CREATE TABLE IF NOT EXISTS ready AS SELECT 1 AS n")
                run("SELECT * FROM ready")
                return run("DROP TABLE ready")
            except TrinoError as error:
                if not str(error).startswith("NO_NODES_AVAILABLE"):
                    raise
                time.sleep(1)

    with run_trino(Path(prefix), folder) as server:
        # Sandbar then signs its files with Trino's version.
        run("CREATE SCHEMA s")
        wait_until_it_scans()
        yield run


@pytest.fixture(scope="module")
def sandbar(trino, serve, folder):
    """On Trino's own catalog file."""
    catalog = (folder / "etc/catalog/delta.properties").read_text().splitlines()
    properties = dict(line.split("=", 1) for line in catalog)
    properties["delta.vacuum.min-retention"] = "0s"
    write_properties(folder / "conf/catalog/delta.properties", properties)
    with serve(f"--conf={folder / 'conf'}") as server, connect(server) as connection:

        def run(sql):
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

        run("USE s")
        yield run


@pytest.fixture
def agree(trino, sandbar):
    def check(query):
        rows = sandbar(query)
        assert Counter(trino(query)) == Counter(rows), query
        return rows

    return check


@pytest.mark.parametrize(
    ("name", "properties"),
    [
        ("plain", "checkpoint_interval = 3"),
        ("feed", "partitioned_by = ARRAY['part'], change_data_feed_enabled = true"),
        ("mapped", "column_mapping_mode = 'name', partitioned_by = ARRAY['part']"),
        ("by_id", "column_mapping_mode = 'id', checkpoint_interval = 2"),
        ("vectors", "deletion_vectors_enabled = true, checkpoint_interval = 4"),
    ],
)
def test_trino_reads_what_each_statement_writes(trino, sandbar, agree, name, properties):
    for statement, count in [
        (f"CREATE TABLE @ WITH ({properties}) AS {ROWS}", 30),
        ("INSERT INTO @ VALUES (31, 1, 'b'), (32, NULL, NULL)", 32),
        ("UPDATE @ SET v = 'updated' WHERE id < 4", 32),
        ("DELETE FROM @ WHERE id IN (5, 6)", 30),
        (
            "MERGE INTO @ t USING (VALUES 7, 8, 40) s (id) ON t.id = s.id"
            " WHEN MATCHED AND s.id = 7 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'merged'"
            " WHEN NOT MATCHED THEN INSERT VALUES (s.id, 2, 'new')",
            30,
        ),
        ("ALTER TABLE @ ADD COLUMN n integer", 30),
        ("OPTIMIZE @", 30),
        ("DELETE FROM @ WHERE part = 0", 21),
        ("OPTIMIZE @ ZORDER BY (id)", 21),
        ("ANALYZE @", 21),
        ("RESTORE TABLE @ TO VERSION AS OF 1", 32),
        ("INSERT OVERWRITE @ SELECT * FROM @ WHERE id <= 10", 10),
        ("DELETE FROM @ WHERE id = 1", 9),
        ("REORG TABLE @ APPLY (PURGE)", 9),
        ("VACUUM @ RETAIN 0 HOURS", 9),
        ("TRUNCATE TABLE @", 0),
        (f"CREATE OR REPLACE TABLE @ WITH ({properties}) AS {ROWS}", 30),
    ]:
        sandbar(statement.replace("@", name))
        assert len(agree(f"SELECT * FROM {name}")) == count, statement
    agree(f"SELECT count(*), min(id) FROM {name} WHERE id > 12 AND part = 1")
    agree(f'SELECT version, operation FROM "{name}$history"')


def test_trino_reads_our_change_feed(sandbar, agree):
    sandbar(f"CREATE TABLE changed WITH (change_data_feed_enabled = true) AS {ROWS}")
    sandbar("UPDATE changed SET v = 'b' WHERE id = 1")
    sandbar("DELETE FROM changed WHERE id = 2")
    feed = "TABLE(system.table_changes('s', 'changed', 0))"
    assert len(agree(f"SELECT id, v, _change_type, _commit_version FROM {feed}")) == 3


def test_trino_reads_our_types_and_alterations(trino, sandbar, agree):
    sandbar(
        "CREATE TABLE typed COMMENT 'noted' WITH (column_mapping_mode = 'name',"
        " checkpoint_interval = 1) AS SELECT true AS b, TINYINT '1' AS i, REAL '0.5' AS r,"
        " 12345678901234567890.50 AS n, X'00FF' AS bin, DATE '1900-01-01' AS day,"
        " TIMESTAMP '2024-03-10 02:30:00.123456' AS ntz,"
        " TIMESTAMP '2024-01-01 10:00:00.125 UTC' AS tz,"
        " ARRAY[1, NULL] AS a, MAP(ARRAY['k'], ARRAY[2]) AS m,"
        " CAST(ROW(1, 'y') AS row(x integer, y varchar)) AS point, 'gone' AS other"
    )
    for alteration in "DROP COLUMN other", "RENAME COLUMN i TO j", "ADD CONSTRAINT c CHECK (j > 0)":
        sandbar(f"ALTER TABLE typed {alteration}")
    sandbar("COMMENT ON COLUMN typed.j IS 'renamed'")
    values = "b, j, r, CAST(n AS varchar), to_hex(bin), CAST(day AS varchar), CAST(ntz AS varchar)"
    assert agree(f"SELECT {values}, to_unixtime(tz), a[1], a[2], m['k'], point.y FROM typed")
    ours = [(name, comment) for name, _, _, comment in sandbar("DESCRIBE typed")]
    assert [(name, comment) for name, _, _, comment in trino("DESCRIBE typed")] == ours
    assert "COMMENT 'noted'" in trino("SHOW CREATE TABLE typed")[0][0]


def test_each_opens_the_others_tables_and_views(trino, sandbar, agree, folder):
    rows = (
        "SELECT 1 AS id, 'é' AS word, TIMESTAMP '2024-01-01 10:00:00.125 UTC' AS ts,"
        ' CAST(ROW(2.5) AS row("order" decimal(2, 1))) AS r'
    )
    for engine, schema in (trino, "theirs"), (sandbar, "ours"):
        engine(f"CREATE SCHEMA {schema}")
        engine(f"CREATE TABLE {schema}.t AS {rows}")
        engine(f"CREATE VIEW {schema}.v COMMENT 'seen' AS SELECT *, 'x' AS x FROM {schema}.t")
        engine(f"CREATE VIEW {schema}.w SECURITY INVOKER AS SELECT id + 1 AS n FROM {schema}.v")
        columns = 'id, word, to_unixtime(ts), CAST(r."order" AS varchar), x'
        assert agree(f"SELECT {columns} FROM {schema}.v") == [(1, "é", 1704103200.125, "2.5", "x")]
        assert agree(f"SELECT * FROM {schema}.w") == [(2,)]
        listed = "SELECT table_name, table_type FROM information_schema.tables"
        assert len(agree(f"{listed} WHERE table_schema = '{schema}'")) == 3

    for engine, schema in (sandbar, "theirs"), (trino, "ours"):
        engine(f"COMMENT ON VIEW {schema}.v IS 'changed'")
        engine(f"CREATE OR REPLACE VIEW {schema}.w AS SELECT id + 2 AS n FROM {schema}.v")
        # Trino's connector cannot rename a view.
        sandbar(f"ALTER VIEW {schema}.w RENAME TO {schema}.x")
        assert agree(f"SELECT * FROM {schema}.x") == [(3,)]
        for other in trino, sandbar:
            assert "COMMENT 'changed'" in other(f"SHOW CREATE VIEW {schema}.v")[0][0]

    sandbar("INSERT INTO theirs.t (id) VALUES (2)")
    sandbar("ALTER TABLE theirs.t RENAME TO u")
    sandbar("ALTER SCHEMA theirs RENAME TO moved")
    assert len(agree("SELECT id FROM moved.u")) == 2
    sandbar("DROP SCHEMA moved CASCADE")
    trino("DROP TABLE ours.t")
    for schema in "theirs", "ours":
        assert list((folder / "store" / schema).rglob("*.parquet")) == []
    assert agree("SHOW SCHEMAS") == [("information_schema",), ("ours",), ("s",)]


@pytest.mark.parametrize(("count", "tolerance"), [(30, 0), (20_000, 0.05)])
def test_each_reads_the_others_analysis(trino, sandbar, count, tolerance):
    def assert_distinct(table, expected):
        trino("CALL system.flush_metadata_cache()")
        for engine in trino, sandbar:
            distinct = {row[0]: row[2] for row in engine(f"SHOW STATS FOR {table}")}
            assert [distinct["id"], distinct["word"]] == pytest.approx(
                [expected] * 2, rel=tolerance
            )

    rows = f"SELECT value AS id, 'w' || CAST(value AS varchar) AS word FROM range({count})"
    for name, first, second in ("ours", sandbar, trino), ("theirs", trino, sandbar):
        table = f"analyzed_{name}_{count}"
        sandbar(f"CREATE TABLE {table} AS {rows}")
        first(f"ANALYZE {table}")
        assert_distinct(table, count)
        # A sketch that is merged with the other engine's must hash an old value as that did.
        sandbar(f"INSERT INTO {table} VALUES (0, 'w0'), (-1, 'new')")
        second(f"ANALYZE {table}")
        assert_distinct(table, count + 1)
