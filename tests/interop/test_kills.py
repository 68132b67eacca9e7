"""Servers that are killed amid writes and maintenance lose no commit, and show no partial one.

Each table has one writer, so after a kill it must be as that writer last knew it, or as the step
that was under way would have left it. `--kills` sets how many servers are killed.
"""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from model import COLUMNS, Step, Workload, create_table
from peers import assert_peers_read, connect

LONGEST_LIFE_SECONDS = 0.5
LAYOUTS = {
    "rewritten": {"partitioned": True, "vectors": False, "mapping": "none"},
    "vectors": {"partitioned": False, "vectors": True, "mapping": "name"},
    "short_log": {
        "partitioned": True,
        "vectors": True,
        "mapping": "none",
        "properties": {"delta.logRetentionDuration": "interval 0 seconds"},
    },
}


class Writer:
    def __init__(self, table):
        self.table = table
        self.workload = Workload(table, table, partitioned=LAYOUTS[table]["partitioned"])
        self.rows, self.version, self.pending = {}, 0, None
        self.earlier = (0, {})
        self.steps = Counter()

    def write_until_killed(self, connection, working):
        while True:
            self.pending = self.next_step()
            try:
                for statement in self.pending.statements:
                    connection.execute(statement)
            except psycopg.errors.InvalidParameterValue:
                # A vacuum or the log's retention has taken that version.
                if not self.pending.statements[0].startswith("RESTORE"):
                    raise
            else:
                self.earlier, self.rows = (self.version, self.rows), self.pending.rows
                self.steps["acknowledged"] += 1
            self.version, self.pending = self.latest_version(connection), None
            working.set()

    def next_step(self):
        if self.workload.random.random() < 0.1:
            version, rows = self.earlier
            return Step([f"RESTORE {self.table} TO VERSION AS OF {version}"], rows)
        return self.workload.next(self.rows)

    def recover(self, connection):
        found = Counter(connection.execute(f"SELECT {COLUMNS} FROM {self.table}"))
        version = self.latest_version(connection)
        if self.pending and version == self.version + 1:
            self.steps["landed in flight"] += 1
            self.rows, self.version = self.pending.rows, version
        assert (version, found) == (self.version, Counter(self.rows.values())), self.pending
        self.earlier, self.pending = (version, self.rows), None

    def latest_version(self, connection):
        sql = f'SELECT version FROM "{self.table}$history" LIMIT 1'
        return connection.execute(sql).fetchone()[0]


def vacuum_until_killed(connection, working):
    while True:
        for table in LAYOUTS:
            connection.execute(f"VACUUM {table} RETAIN 0 HOURS")
            working.set()


def until_killed(work, connection, working):
    try:
        work(connection, working)
    except psycopg.OperationalError as error:
        if error.sqlstate is not None:
            raise
    finally:
        working.set()
        connection.close()


@pytest.mark.timeout(3600)
def test_a_killed_server_loses_no_commit_and_shows_no_partial_one(serve, tmp_path, pytestconfig):
    arguments = [
        f"--warehouse={tmp_path}",
        "--set=delta.vacuum.min-retention=0s",
        "--set=delta.unique-table-location=false",
    ]
    with serve(*arguments) as server, connect(server) as connection:
        for table, layout in LAYOUTS.items():
            connection.execute(create_table(table, **layout))
    writers, lives = [Writer(table) for table in LAYOUTS], random.Random(1)
    jobs = [vacuum_until_killed, *(writer.write_until_killed for writer in writers)]

    for _ in range(pytestconfig.getoption("kills")):
        with ThreadPoolExecutor(len(jobs)) as threads, serve(*arguments) as server:
            with connect(server) as connection:
                for writer in writers:
                    writer.recover(connection)
            started = [(job, connect(server), threading.Event()) for job in jobs]
            running = [threads.submit(until_killed, *job) for job in started]
            # Every job gets somewhere in each life, however slow the machine is.
            for *_, working in started:
                working.wait()
            time.sleep(lives.uniform(0, LONGEST_LIFE_SECONDS))
            os.kill(server.pid, signal.SIGKILL)
            for job in running:
                job.result()

    with serve(*arguments) as server, connect(server) as connection:
        for writer in writers:
            writer.recover(connection)
            print(f"{writer.table}: version {writer.version}, {dict(writer.steps)}")
            assert writer.steps["acknowledged"] > 0
            [log] = tmp_path.rglob(f"{writer.table}/_delta_log")
            assert_peers_read(log.parent, writer.rows.values(), COLUMNS)
