"""A real `sandbar serve` on free ports, with clients for its protocols."""

import csv
import io
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import adbc_driver_flightsql
import pyarrow as pa
from adbc_driver_manager import AdbcConnection, AdbcStatement

from benchmarks.services.metrics import read_metrics
from benchmarks.services.process import delta_catalog_properties, run_service, write_properties
from benchmarks.services.workers import (
    DEFAULT_SETTINGS,
    DEFAULT_WORKERS,
    Worker,
    cluster_options,
    run_workers,
)

READY = re.compile(r"^sandbar ready: postgres=(\S+) flight=(\S+) http=(\S+)\n", re.MULTILINE)
PSQL_NULL = r"\N"


class PsqlError(Exception):
    """psql failed; the message is what it printed."""


@dataclass(frozen=True)
class Sandbar:
    pid: int
    postgres_uri: str
    flight_uri: str
    http_uri: str
    connection: AdbcConnection
    workers: list[Worker]

    def query(self, sql: str) -> pa.Table:
        with AdbcStatement(self.connection) as statement:
            return _execute(statement, sql)

    @contextmanager
    def flight_client(self) -> Iterator[Callable[[str], pa.Table]]:
        """Another connection. It keeps one statement, as ADBC takes a millisecond to free one."""
        with _connect(self.flight_uri) as connection, AdbcStatement(connection) as statement:
            yield partial(_execute, statement)

    def metrics(self) -> dict[str, float]:
        return read_metrics(int(self.http_uri.rpartition(":")[2]))

    def distributed_queries(self) -> int:
        """How many statements have had workers run a part of them."""
        return int(self.metrics()["sandbar_distributed_queries_total"])

    def psql(self, sql: str) -> str:
        """What real psql prints, for `parse_csv`."""
        options = ["--no-psqlrc", "--csv", "--tuples-only", f"--pset=null={PSQL_NULL}"]
        command = ["psql", *options, f"--command={sql}", self.postgres_uri]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
        if done.returncode != 0:
            raise PsqlError(done.stderr.strip())
        return done.stdout


def _execute(statement: AdbcStatement, sql: str) -> pa.Table:
    """Over Flight SQL. Unlike a DB-API cursor, this does not prepare the statement first."""
    statement.set_sql_query(sql)
    stream, _ = statement.execute_query()
    with pa.RecordBatchReader.from_stream(stream) as reader:
        return reader.read_all()


def parse_csv(output: str) -> list[list[str | None]]:
    rows = csv.reader(io.StringIO(output))
    return [[None if cell == PSQL_NULL else cell for cell in row] for row in rows]


def write_catalog(folder: Path, properties: Mapping[str, str]) -> Path:
    """Makes a folder for `--conf` with one catalog, `delta`, whose metastore is in `folder`."""
    catalog = {**delta_catalog_properties(folder / "metastore"), **properties}
    write_properties(folder / "conf/catalog/delta.properties", catalog)
    return folder / "conf"


@contextmanager
def _connect(uri: str) -> Iterator[AdbcConnection]:
    with adbc_driver_flightsql.connect(uri) as database, AdbcConnection(database) as connection:
        yield connection


@contextmanager
def run_sandbar(
    binary: Path, arguments: Sequence[str], log_folder: Path, workers: int = DEFAULT_WORKERS
) -> Iterator[Sandbar]:
    """With `workers`, the server of a cluster."""
    ports = [f"--{protocol}-port=0" for protocol in ("pg", "flight", "http")]
    arguments = [*DEFAULT_SETTINGS, *arguments]
    with run_workers(binary, arguments, log_folder, workers) as nodes:
        command: list[str | Path] = [binary, "serve", *ports, *cluster_options(nodes), *arguments]
        with run_service(command, log_folder / "sandbar.log") as service:
            ready = service.wait_for(lambda: READY.search(service.log.read_text()))
            postgres, flight = f"postgresql://sandbar@{ready[1]}/delta", f"grpc://{ready[2]}"
            with _connect(flight) as connection:
                pid, http = service.process.pid, f"http://{ready[3]}"
                yield Sandbar(pid, postgres, flight, http, connection, nodes)
