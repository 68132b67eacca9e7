"""What other engines read from a table on local disk, and a plain client of our own server."""

import json
import os
from collections import Counter

import duckdb
import psycopg
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from benchmarks.engines import arrow_rows
from benchmarks.engines.duckdb import load_extension

DAY_MILLIS = 24 * 60 * 60 * 1000
TIMES = [
    ("commitInfo", "timestamp"),
    ("commitInfo", "inCommitTimestamp"),
    ("remove", "deletionTimestamp"),
]


def read_with_deltalake(path, columns="*", clauses=""):
    query = QueryBuilder().register("t", DeltaTable(path))
    return Counter(arrow_rows(pa.table(query.execute(f"SELECT {columns} FROM t {clauses}"))))


def read_with_duckdb(path, columns="*", clauses=""):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        load_extension(database, "delta")
        sql = f"SELECT {columns} FROM delta_scan(?) {clauses}"
        return Counter(arrow_rows(database.execute(sql, [str(path)]).to_arrow_table()))


def assert_peers_read(path, expected, columns="*", clauses=""):
    assert read_with_deltalake(path, columns, clauses) == Counter(expected), "in deltalake"
    assert read_with_duckdb(path, columns, clauses) == Counter(expected), "in DuckDB"


def connect(server):
    """In autocommit mode, so that tests spell out their transactions."""
    return psycopg.connect(server.postgres_uri, autocommit=True, prepare_threshold=None)


def commits(path):
    return sorted((path / "_delta_log").glob("*.json"))


def actions(commit):
    return [json.loads(line) for line in commit.read_text().splitlines()]


def data_files(path):
    """All files outside the log, relative to the table."""
    files = (file.relative_to(path) for file in path.rglob("*") if file.is_file())
    return {str(file) for file in files if file.parts[0] not in ("_delta_log", ".trinoSchema")}


def age(path, days):
    """Moves a table's files and commits into the past, but not the tombstones of checkpoints."""
    for commit in commits(path):
        aged, written = actions(commit), commit.stat().st_mtime
        for action in aged:
            for kind, time in TIMES:
                if time in action.get(kind, {}):
                    action[kind][time] -= days * DAY_MILLIS
        commit.write_text("".join(json.dumps(action) + "\n" for action in aged))
        os.utime(commit, (written, written))
    for file in path.rglob("*"):
        written = file.stat().st_mtime - days * DAY_MILLIS / 1000
        os.utime(file, (written, written))
