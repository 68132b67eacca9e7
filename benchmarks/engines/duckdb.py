"""DuckDB in the worker's process, three ways."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import duckdb

from benchmarks.data.delta_log import replay
from benchmarks.engines import Connection, Job, arrow_rows
from benchmarks.sql import quote_text
from benchmarks.workload import S3Access


def open_database(scratch: Path) -> duckdb.DuckDBPyConnection:
    spill = str(scratch / "duckdb-spill")
    return duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": spill})


def attach_delta(database: duckdb.DuckDBPyConnection, locations: dict[str, str]) -> None:
    _load_extension(database, "delta")
    for table, location in locations.items():
        database.execute(f"ATTACH {quote_text(location)} AS {table} (TYPE delta, PIN_SNAPSHOT)")


@contextmanager
def on_delta(job: Job) -> Iterator[Connection[Any]]:
    with open_database(job.scratch) as database:
        if job.workload.s3:
            _use_s3(database, job.workload.s3)
        attach_delta(database, job.workload.locations)
        yield _connection(database.execute)


@contextmanager
def on_parquet(job: Job) -> Iterator[Connection[Any]]:
    with open_database(job.scratch) as database:
        _create_from_files(database, job, "VIEW")
        yield _connection(database.sql)


@contextmanager
def in_memory(job: Job) -> Iterator[Connection[Any]]:
    with open_database(job.scratch) as database:
        _create_from_files(database, job, "TABLE")
        yield _connection(database.sql)


def _connection(run: Callable[[str], Any]) -> Connection[Any]:
    """`run` is the quicker way to Arrow: 1.5's `sql` binds twice, and 2.0's `execute` copies."""
    return Connection(duckdb.__version__, lambda sql: run(sql).to_arrow_table(), arrow_rows)


def _create_from_files(database: duckdb.DuckDBPyConnection, job: Job, kind: str) -> None:
    for table in job.workload.tables:
        folder = job.workload.folder / table
        _, files = replay(folder)
        paths = ", ".join(sorted(quote_text(folder / unquote(file["path"])) for file in files))
        database.execute(f"CREATE {kind} {table} AS FROM read_parquet([{paths}])")


def _load_extension(database: duckdb.DuckDBPyConnection, name: str) -> None:
    """From its PyPI package, so that a run downloads nothing."""
    folder = resources.files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
    database.execute(f"LOAD {quote_text(folder / f'{name}.duckdb_extension')}")


def _use_s3(database: duckdb.DuckDBPyConnection, s3: S3Access) -> None:
    _load_extension(database, "httpfs")
    database.execute(
        "CREATE SECRET (TYPE s3, URL_STYLE 'path', USE_SSL false, "
        f"ENDPOINT {quote_text(urlsplit(s3.endpoint).netloc)}, REGION {quote_text(s3.region)}, "
        f"KEY_ID {quote_text(s3.access_key)}, SECRET {quote_text(s3.secret_key)})"
    )
