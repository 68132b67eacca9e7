"""What is easy to get wrong when a plan is cut into stages: each has one node's outcome."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pytest
from clusters import on_workers, start_cluster
from deltalake import write_deltalake
from peers import connect

from benchmarks.services.sandbar import write_catalog
from benchmarks.sql import quote_text, register_table

SUMS = "count(*), count(f.id), sum(f.id), count(k.name), sum(k.kind)"
CSV = "read_csv({csv}, types => 'kind bigint')"
ODD_KEYS = [
    "ARRAY[0e0, -0e0, nan(), -nan(), 1e0][id % 5 + 1]",
    "ROW(kind % 3, ARRAY[ARRAY[0e0, -0e0][id % 2 + 1]])",
]
QUERIES = [
    # A side that every worker holds must not give its unmatched rows once for each worker.
    *(
        f"SELECT {SUMS} FROM {left} {kind} JOIN {right} ON f.kind = k.kind AND id % 3 > parent % 2"
        for kind in ("INNER", "LEFT", "FULL")
        for left, right in [("facts f", "kinds k"), ("kinds k", "facts f")]
    ),
    f"SELECT {SUMS} FROM facts f JOIN kinds k ON f.kind IS NOT DISTINCT FROM k.kind",
    f"SELECT {SUMS} FROM kinds k FULL JOIN (SELECT id FROM facts WHERE id % 997 = 0) f "
    "ON id < kind",
    "SELECT count(*) FROM kinds k WHERE EXISTS (SELECT * FROM facts WHERE kind = k.kind)",
    "SELECT count(*) FROM kinds k WHERE NOT EXISTS (SELECT * FROM facts WHERE kind = k.kind)",
    "SELECT kind IN (SELECT kind FROM facts), count(*) FROM kinds GROUP BY 1",
    # Only one worker meets the NULL, or any row at all.
    "SELECT count(*) FROM kinds WHERE kind NOT IN (SELECT nullif(id + 300, 99999) FROM facts)",
    "SELECT count(*) FROM facts WHERE id NOT IN (SELECT kind FROM kinds)",
    "SELECT count(*) FROM facts WHERE kind NOT IN (SELECT id FROM facts WHERE id % 99999 = 7)",
    "SELECT count(*) FROM facts WHERE kind NOT IN (SELECT id FROM facts WHERE id % 7 = 9)",
    # A run of one key lies in two files.
    "SELECT n, count(*) FROM (SELECT run, count(*) AS n FROM facts GROUP BY run) GROUP BY n",
    "SELECT count(*), sum(a.id - b.id) FROM facts a JOIN facts b ON a.run = b.run AND a.id > b.id",
    "SELECT run, sum(amount) FROM facts GROUP BY run HAVING count(*) <> 7 OR sum(amount) > 60000",
    # Equal keys with other bits must meet on one worker.
    *(
        sql.format(key)
        for key in ODD_KEYS
        for sql in (
            "SELECT count(*) FROM (SELECT *, {0} AS k FROM facts) GROUP BY k",
            "SELECT DISTINCT count(*) OVER (PARTITION BY {0}) FROM facts",
            "WITH t AS (SELECT id, {0} AS k FROM facts WHERE id % 499 = 0) "
            "SELECT count(*), count(a.id), count(b.id) FROM t a FULL JOIN t b ON a.k = b.k",
        )
    ),
    # An empty input gives one row, and not one for each worker.
    "SELECT count(*), max(note) FROM facts WHERE id % 7 = 9",
    "SELECT kind, count(*) FROM facts WHERE id % 7 = 9 GROUP BY ROLLUP (kind)",
    "SELECT kind % 3, run % 2, count(*), avg(amount) FROM facts GROUP BY CUBE (kind % 3, run % 2)",
    "SELECT count(DISTINCT note), count(DISTINCT kind), sum(DISTINCT run) FROM facts",
    "SELECT kind, array_agg(id ORDER BY id DESC), min_by(note, id) FROM facts WHERE kind > 490 "
    "GROUP BY kind",
    "SELECT sum(n * id) FROM (SELECT id, row_number() OVER (ORDER BY amount, id) AS n FROM facts)",
    "SELECT kind, id FROM (SELECT *, rank() OVER (PARTITION BY kind ORDER BY amount) AS n "
    "FROM facts) WHERE n <= 2",
    "SELECT count(*) FROM (SELECT kind FROM facts INTERSECT ALL SELECT run FROM facts)",
    "SELECT count(*) FROM (SELECT kind FROM facts EXCEPT ALL SELECT kind FROM kinds)",
    "SELECT kind, count(*) FROM (SELECT kind FROM facts UNION ALL VALUES 1, -1) GROUP BY 1",
    "SELECT count(id + 1) FROM (SELECT * FROM facts LIMIT 70000)",
    "SELECT count(*) FROM (SELECT * FROM facts WHERE kind > 0 OFFSET 70000)",
    "SELECT id FROM facts ORDER BY amount DESC, id OFFSET 70000 LIMIT 5",
    "SELECT kind FROM facts ORDER BY kind DESC FETCH FIRST 3 ROWS WITH TIES",
    "SELECT count(*) FROM facts WHERE amount > (SELECT avg(amount) FROM facts)",
    "SELECT kind, (SELECT max(id) FROM facts WHERE kind = k.parent) FROM kinds k",
    "WITH t AS (SELECT kind, sum(amount) AS total FROM facts GROUP BY kind) "
    "SELECT a.kind, b.total FROM t a JOIN t b ON a.kind = b.kind + 1 "
    "WHERE a.total < (SELECT max(total) FROM t)",
    "WITH RECURSIVE up(kind) AS (SELECT max(kind) FROM facts UNION ALL "
    "SELECT parent FROM up JOIN kinds USING (kind)) SELECT kind, count(id) "
    "FROM up LEFT JOIN facts USING (kind) GROUP BY kind",
    "SELECT k, count(id) FROM (VALUES 1, 1, -1, NULL) v(k) LEFT JOIN facts ON kind = k GROUP BY k",
    "SELECT count(*), sum(n) FROM facts CROSS JOIN UNNEST(ARRAY[kind, run]) u(n)",
    "SELECT name, count(id) FROM chosen LEFT JOIN facts USING (kind) GROUP BY name",
    f"SELECT label, count(id) FROM facts RIGHT JOIN {CSV} USING (kind) GROUP BY label",
    'SELECT "$path", "$file_size", count(*) FROM facts GROUP BY 1, 2',
    "SELECT count(*), max(id) FROM facts FOR VERSION AS OF 4 WHERE kind > 0",
    # All workers have one start of the statement, and each its own random numbers.
    "SELECT count(DISTINCT if(id >= 0, now())), count(DISTINCT uuid()) FROM facts",
]
FAILURES = {
    "SELECT max(id + 9223372036854700000) FROM facts": "NUMERIC_VALUE_OUT_OF_RANGE",
    "SELECT max(CAST(id AS integer) * 20000) FROM facts": "NUMERIC_VALUE_OUT_OF_RANGE",
    "SELECT max(CAST(id AS smallint)) FROM facts": "NUMERIC_VALUE_OUT_OF_RANGE",
    # No worker's own sum overflows.
    "SELECT sum(id % 2 + 80000000000000) FROM facts": "NUMERIC_VALUE_OUT_OF_RANGE",
    "SELECT kind, sum(1 / (id - 99999)) FROM facts GROUP BY kind": "DIVISION_BY_ZERO",
    "SELECT count(*) FROM facts JOIN kinds ON CAST(note AS bigint) = parent": (
        "INVALID_CAST_ARGUMENT"
    ),
    "SELECT (SELECT id FROM facts WHERE id % 99999 = 7)": "SUBQUERY_MULTIPLE_ROWS",
}


def session(server):
    connection = connect(server)
    connection.execute("CREATE TEMPORARY TABLE chosen AS SELECT * FROM kinds WHERE kind % 50 = 0")
    return connection


def rows(connection, sql):
    return sorted(connection.execute(sql), key=repr)


@pytest.fixture(scope="module")
def one_node(serve, facts_folder):
    (facts_folder / "labels.csv").write_text("kind,label\n1,one\n1,uno\n-1,none\n,null\n")
    with serve(f"--warehouse={facts_folder}", workers=0) as server, session(server) as connection:
        yield connection


@pytest.fixture(scope="module", params=["three-workers", "partitioned-joins", "tiny-tables-whole"])
def cluster(request, serve, facts_folder):
    with (
        start_cluster(serve, request.param, f"--warehouse={facts_folder}") as server,
        session(server) as connection,
    ):
        yield server, connection


@pytest.mark.parametrize("sql", QUERIES)
def test_rows_equal_one_nodes(one_node, cluster, facts_folder, sql):
    server, connection = cluster
    sql = sql.format(csv=quote_text(facts_folder / "labels.csv"))
    with on_workers(server):
        assert rows(connection, sql) == rows(one_node, sql)


@pytest.mark.parametrize("kind", ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
def test_rows_go_to_the_workers_whose_files_have_their_keys(one_node, cluster, kind):
    """Some keys are NULL, some are in two files, and some are in none."""
    server, connection = cluster
    keys = "SELECT nullif(id * 2 - 99, 1) AS k, note FROM facts WHERE id % 10 = 0"
    sql = f"SELECT count(*), count(k), sum(id), max(s.note) FROM ({keys}) s {kind} facts ON k = run"
    [(plan,)] = connection.execute(f"EXPLAIN {sql}")
    assert "_owner=" in plan
    with on_workers(server):
        assert rows(connection, sql) == rows(one_node, sql)


@pytest.mark.parametrize("kind", ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
@pytest.mark.parametrize("key", ["k", "run"])
def test_groups_are_whole_after_a_join_at_their_keys_owners(one_node, cluster, kind, key):
    """Beneath the NULL keys lie values of every worker's."""
    server, connection = cluster
    keys = "SELECT nullif(run, id / 70 * 10) AS k, note FROM facts WHERE id % 5 = 0"
    groups = f"""SELECT {key} AS key, count(*) AS n, max(concat(s.note, facts.note)) AS note
        FROM ({keys}) s {kind} facts ON k = run GROUP BY 1"""
    kinds = "SELECT kind + 9 AS key FROM kinds"
    for sql in (groups, f"SELECT * FROM ({groups}) FULL JOIN ({kinds}) USING (key)"):
        with on_workers(server):
            assert rows(connection, sql) == rows(one_node, sql)


@pytest.mark.parametrize("test", ["EXISTS", "NOT EXISTS", "parent > 140 OR EXISTS"])
def test_keys_with_a_match_stand_for_the_rows_that_match(one_node, cluster, test, request):
    server, connection = cluster
    matches = "SELECT 1 FROM facts WHERE facts.kind = kinds.kind"
    sql = f"SELECT name FROM kinds WHERE coalesce(parent, 3) % 16 = 3 AND ({test} ({matches}))"
    [(plan,)] = connection.execute(f"EXPLAIN {sql}")
    may_send_keys = request.node.callspec.params["cluster"] != "partitioned-joins"
    assert plan.count("join_type=Left") == 1 + may_send_keys
    with on_workers(server):
        assert rows(connection, sql) == rows(one_node, sql)


@pytest.mark.parametrize("kind", ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
def test_build_rows_stay_where_they_are_if_all_can_read_the_probe_side(
    one_node, cluster, kind, request
):
    server, connection = cluster
    few = "SELECT id, kind FROM facts WHERE id % 1999 = 0"
    sql = f"SELECT {SUMS} FROM ({few}) f {kind} kinds k ON f.kind = k.kind"
    [(plan,)] = connection.execute(f"EXPLAIN {sql}")
    is_read_whole = request.node.callspec.params["cluster"] == "tiny-tables-whole"
    assert (plan.count("Stage:") == 1) == (is_read_whole and kind in ("JOIN", "LEFT JOIN")), plan
    with on_workers(server):
        assert rows(connection, sql) == rows(one_node, sql)


@pytest.mark.parametrize(("keys", "is_shuffled"), [("parent", False), ("parent, id", True)])
def test_the_server_merges_a_result_of_few_groups(one_node, cluster, keys, is_shuffled):
    server, connection = cluster
    sql = f"SELECT parent, max(id * 2) FROM facts JOIN kinds USING (kind) GROUP BY {keys}"
    [(plan,)] = connection.execute(f"EXPLAIN {sql}")
    assert (plan.index("Stage:") < plan.index("HashAggregateExec")) == is_shuffled, plan
    with on_workers(server):
        assert rows(connection, sql) == rows(one_node, sql)


@pytest.mark.parametrize("sql", FAILURES)
def test_an_error_keeps_its_name_and_state(one_node, cluster, sql):
    def state(connection):
        with pytest.raises(psycopg.Error, match=f"^{FAILURES[sql]}") as failure:
            connection.execute(sql)
        return failure.value.sqlstate

    server, connection = cluster
    with on_workers(server):
        assert state(connection) == state(one_node)


@pytest.mark.parametrize("zone", ["America/New_York", "+05:45"])
def test_workers_use_the_sessions_zone(one_node, cluster, zone):
    """The facts span New York's change to summer time."""
    sql = """SELECT CAST("at" AS date), count(*), sum(hour("at")), max(CAST("at" AS varchar)),
        min(to_unixtime(date_trunc('day', "at" + INTERVAL '1' DAY))),
        min(to_unixtime(CAST(CAST("at" AS date) AS timestamp))), max(from_unixtime(id))
        FROM facts WHERE "at" >= TIMESTAMP '2024-03-05 00:00:00' GROUP BY 1"""

    def in_zone(connection):
        connection.execute(f"SET TIME ZONE '{zone}'")
        try:
            return rows(connection, sql)
        finally:
            connection.execute("SET TIME ZONE LOCAL")

    server, connection = cluster
    with on_workers(server):
        assert in_zone(connection) == in_zone(one_node) != rows(one_node, sql)


def test_workers_keep_to_row_filters_and_masks(serve, facts_folder, tmp_path):
    mask = {"name": "note", "mask": "'masked ' || CAST(length(note) AS varchar)"}
    rule = {"user": "sandbar", "table": "facts", "filter": "id % 7919 > 3000", "columns": [mask]}
    rules = {"tables": [{**rule, "privileges": ["SELECT"]}, {"privileges": ["SELECT"]}]}
    conf = write_catalog(tmp_path, {})
    options = [f"--conf={conf}", f"--allow-location={facts_folder}"]
    allowed = "(SELECT id, kind, {mask} AS note FROM facts WHERE {filter})".format(**rule | mask)
    queries = [
        "SELECT note, count(*), sum(id) FROM {} GROUP BY note",
        "SELECT count(*) FROM {} WHERE note LIKE 'note%' OR id = 5",
        "SELECT name, max(note), count(*) FROM {} JOIN kinds USING (kind) GROUP BY name",
        # It fails on a hidden row, and on no other.
        "SELECT count(*) FROM {} WHERE 1 / CASE WHEN id % 7919 = 5 THEN 0 ELSE 1 END = 1",
    ]
    with serve(*options, workers=0) as server, connect(server) as connection:
        connection.execute('CREATE SCHEMA IF NOT EXISTS "default"')
        for table in ("facts", "kinds"):
            connection.execute(register_table("default", table, str(facts_folder / table)))
        expected = [rows(connection, sql.format(allowed)) for sql in queries[:-1]]
        expected.append(rows(connection, f"SELECT count(*) FROM {allowed}"))
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    options += ["--set=delta.security=FILE", f"--set=security.config-file={tmp_path}/rules.json"]

    with serve(*options, workers=3) as server, connect(server) as connection:
        for sql, wanted in zip(queries, expected, strict=True):
            with on_workers(server):
                assert rows(connection, sql.format("facts")) == wanted
        with pytest.raises(psycopg.Error, match="'masked") as failure:
            connection.execute("SELECT max(CAST(note AS integer)) FROM facts")
        assert not re.search(r"note \d", str(failure.value))
        for explain in ("EXPLAIN", "EXPLAIN ANALYZE"):
            plan = str(rows(connection, f"{explain} {queries[2].format('facts')}"))
            # Neither the rule, nor the size or the bounds of what it hides.
            assert not re.search(r"7919|masked|note \d|120000|120\.0 K", plan), plan


def test_a_statement_reads_one_snapshot_while_another_writer_commits(serve, tmp_path):
    """Each version has other ids, in files of its own, and all of its rows have its number."""

    def commit(version):
        ids = range(version, version + 600)
        columns = {"id": ids, "part": [n % 6 for n in ids], "version": [version] * len(ids)}
        write_deltalake(tmp_path / "t", pa.table(columns), mode="overwrite", partition_by=["part"])

    def commit_until(done):
        for version in itertools.takewhile(lambda _: not done.wait(0.02), itertools.count(1)):
            commit(version)

    sql = """SELECT a.version, b.version, count(*) FROM t a FULL JOIN t b USING (id)
        WHERE coalesce(a.version, b.version) >= (SELECT min(version) FROM t) GROUP BY 1, 2"""
    commit(0)
    done, seen = threading.Event(), set()
    with serve(f"--warehouse={tmp_path}", workers=3) as server, ThreadPoolExecutor() as threads:
        writer = threads.submit(commit_until, done)
        try:
            with connect(server) as connection, on_workers(server):
                while len(seen) < 10 and not writer.done():
                    [(version, other, count)] = connection.execute(sql)
                    assert (other, count) == (version, 600)
                    seen.add(version)
        finally:
            done.set()
        writer.result()
