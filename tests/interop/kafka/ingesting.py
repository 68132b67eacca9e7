"""A topic and a table of one name, and the ingesters between them."""

import json
import os
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from deltalake import DeltaTable

from benchmarks.engines import arrow_rows
from benchmarks.services.kafka import MockCluster
from benchmarks.services.process import run_service
from benchmarks.services.sandbar import Sandbar

APP = "kafka_delta_ingest"
# The mock takes a second less than the session's timeout to rebalance.
QUICK_GROUP = ("-K", "session.timeout.ms=2000", "-K", "heartbeat.interval.ms=200")
LETTER_COLUMNS = "base64_bytes varchar, json_string varchar, error varchar, timestamp timestamp(6)"


@dataclass(frozen=True)
class Pipe:
    binary: Path
    broker: MockCluster
    server: Sandbar
    warehouse: Path
    topic: str
    scratch: Path

    @property
    def table(self):
        return f"bronze.{self.topic}"

    @property
    def letters(self):
        return f"{self.table}_dead"

    def sql(self, sql):
        """`{t}` is the table, and `{dead}` that of its dead letters."""
        sql = sql.replace("{t}", self.table).replace("{dead}", self.letters)
        return [tuple(row) for row in arrow_rows(self.server.query(sql))]

    def folder(self, table=None):
        return self.warehouse / (table or self.table).replace(".", "/")

    def create(self, columns="id bigint", *properties, table=None):
        properties = ", ".join([f"location = '{self.folder(table)}'", *properties])
        self.sql(f"CREATE TABLE {table or self.table} ({columns}) WITH ({properties})")

    def create_letters(self):
        """Returns the flag that names their table."""
        self.create(LETTER_COLUMNS, table=self.letters)
        return f"--dlq_table_location={self.letters}"

    def send(self, *messages, **options):
        encoded = (json.dumps(it).encode() if isinstance(it, dict) else it for it in messages)
        self.broker.send(self.topic, encoded, **options)

    def send_ids(self, ids, **options):
        self.send(*({"id": it} for it in ids), **options)

    def ids(self):
        return [it for (it,) in self.sql("SELECT id FROM {t} ORDER BY id")]

    def offset(self, partition=0, app=APP):
        """As kafka-delta-ingest would read it."""
        return DeltaTable(self.folder()).transaction_version(f"{app}-{partition}")

    def command(self, *flags, table=None):
        place = [str(table)] if table else [self.table, f"--warehouse={self.warehouse}"]
        kafka = [] if "--kafka" in flags else ["--kafka", self.broker.address]
        return [self.binary, "ingest", self.topic, *place, *kafka, *flags]

    def ingest(self, *flags, table=None, environment=None, status=0):
        """Lands what the topic has, and returns the log."""
        done = subprocess.run(
            self.command("--ends_at_latest_offsets", *flags, table=table),
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done.stderr

    def refusal(self, *flags, **options):
        return self.ingest(*flags, status=1, **options)

    def running(self, *flags, group=None, latency=0):
        """`with pipe.running() as ingester`"""
        group = ["--consumer_group_id", group or self.topic, *QUICK_GROUP]
        command = self.command(*group, f"--allowed_latency={latency}", *flags)
        return run_service(command, self.scratch / f"ingest-{uuid.uuid4().hex[:6]}.log")


def wait_until(ingester, condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert ingester.process.poll() is None, ingester.log.read_text()
        assert time.monotonic() < deadline, ingester.log.read_text()
        time.sleep(0.05)
    return found


def wait_for_log(ingester, text):
    wait_until(ingester, lambda: text in ingester.log.read_text())
