"""JSON messages from Kafka to a table, beside a consumer on confluent-kafka and delta-rs.

The topic is filled first. Each run is a new process that lands all of it in a new table, which is
partitioned by a day that comes from a transform. Both write Snappy. DuckDB checks each table.
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from benchmarks.engines.duckdb import load_extension
from benchmarks.machine import describe_machine
from benchmarks.options import Options
from benchmarks.report import markdown_table, publish_report
from benchmarks.services.kafka import MockCluster
from benchmarks.sql import quote_text
from benchmarks.suites import ingest_delta_rs as peer
from benchmarks.workspace import CHECKOUT, SetupError, progress

TOPIC = "clicks"
MESSAGES = 3_000_000
# The broker keeps 5 MB of a partition.
PARTITION_MESSAGES = 75_000
ROWS = """
    SELECT id, TIMESTAMP '2024-03-01' + to_milliseconds(id * 83) AS ts,
        (hash(id) % 1000000)::bigint AS user_id,
        ['view', 'click', 'cart', 'buy'][1 + (hash(id, 1) % 4)::int] AS event,
        '/products/' || hash(id, 2) % 5000 AS page,
        ['US', 'DE', 'IN', 'BR', 'JP'][1 + (hash(id, 3) % 5)::int] AS country,
        (hash(id, 4) % 10000) / 100 AS amount
    FROM range({start}, {end}) AS ids(id)
"""
SUMMARY = (
    "count(*), sum(hash(id, epoch_us(ts), user_id, event, page, country, amount, day)::hugeint)"
)


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float


def run(options: Options) -> int:
    """Returns the exit status, which is 1 if a table has the wrong rows."""
    partitions = math.ceil(MESSAGES * options.scale / PARTITION_MESSAGES)
    count = partitions * PARTITION_MESSAGES
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    load_extension(database, "delta")
    rows = f"(SELECT *, ts::date AS day FROM ({ROWS.format(start=0, end=count)}))"
    expected = database.execute(f"SELECT {SUMMARY} FROM {rows}").fetchone()
    with MockCluster() as broker:
        progress(f"Sending {count:,} messages")
        size = _fill(broker, database, partitions)
        engines: dict[str, Callable[[Path], Run]] = {
            "sandbar": lambda table: _run_sandbar(broker, table, options),
            "confluent-kafka and delta-rs": lambda table: _run_peer(broker, table, partitions),
        }
        runs: dict[str, list[Run]] = {engine: [] for engine in engines}
        for engine in list(engines) * options.repeats:
            progress(f"Ingesting with {engine}")
            with tempfile.TemporaryDirectory() as scratch:
                DeltaTable.create(scratch, peer.TABLE, partition_by=["day"])
                runs[engine].append(engines[engine](Path(scratch)))
                table = f"delta_scan({quote_text(Path(scratch))})"
                if database.execute(f"SELECT {SUMMARY} FROM {table}").fetchone() != expected:
                    progress(f"{engine} has left the wrong rows")
                    return 1
    publish_report(_report(runs, count, size), options.output)
    return 0


def _fill(broker: MockCluster, database: duckdb.DuckDBPyConnection, partitions: int) -> int:
    """Returns the size of the messages."""
    broker.create_topic(TOPIC, partitions)
    size = 0
    for partition in range(partitions):
        start = partition * PARTITION_MESSAGES
        rows = ROWS.format(start=start, end=start + PARTITION_MESSAGES)
        rows = f"SELECT * REPLACE (strftime(ts, '%Y-%m-%dT%H:%M:%S.%gZ') AS ts) FROM ({rows})"
        found = database.execute(f"SELECT encode(to_json(row)) FROM ({rows}) AS row").fetchall()
        broker.send(TOPIC, (message for (message,) in found), partition)
        size += sum(len(message) for (message,) in found)
    return size


def _run_sandbar(broker: MockCluster, table: Path, options: Options) -> Run:
    settings = ["delta.compression-codec=SNAPPY", *options.settings]
    command = [
        *(str(options.binary), "ingest", TOPIC, str(table), "--ends_at_latest_offsets"),
        *(f"--kafka={broker.address}", f"--app_id={peer.APP_ID}"),
        f"--max_messages_per_batch={peer.BATCH_MESSAGES}",
        f"--min_bytes_per_file={peer.COMMIT_BYTES}",
        "--transform=day: substr(ts, `0`, `10`)",
        *(f"--kafka_setting={key}={value}" for key, value in peer.KAFKA_SETTINGS.items()),
        *(f"--set={setting}" for setting in settings),
    ]
    return _run_program(command)[0]


def _run_peer(broker: MockCluster, table: Path, partitions: int) -> Run:
    arguments = [broker.address, TOPIC, str(table), str(partitions)]
    whole, output = _run_program([sys.executable, "-m", peer.__name__, *arguments])
    return Run(float(output), whole.cpu_seconds)


def _run_program(command: list[str]) -> tuple[Run, str]:
    before, started = os.times(), time.perf_counter()
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    seconds, after = time.perf_counter() - started, os.times()
    if done.returncode:
        raise SetupError(f"{command[0]} failed:\n{done.stderr}")
    user = after.children_user - before.children_user
    return Run(seconds, user + after.children_system - before.children_system), done.stdout


def _report(runs: dict[str, list[Run]], count: int, size: int) -> str:
    lines = [["Consumer", "Messages a second", "Seconds", "CPU seconds"]]
    times = []
    for engine, own in runs.items():
        times.append(seconds := statistics.median(run.seconds for run in own))
        cpu = statistics.median(run.cpu_seconds for run in own)
        lines.append([engine, f"{count / seconds:,.0f}", f"{seconds:.2f}", f"{cpu:.2f}"])
    table = markdown_table(lines)
    return (
        f"### Ingest of {count:,} JSON messages of {size / count:.0f} bytes\n\n{table}\n\n"
        f"Sandbar is {times[1] / times[0]:.1f} times as fast. On {describe_machine()}, with the "
        f"broker on the same cores. The medians of {len(runs['sandbar'])} runs.\n"
    )
