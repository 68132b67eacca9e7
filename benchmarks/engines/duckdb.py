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


@contextmanager
def on_delta(job: Job) -> Iterator[Connection[Any]]:
    with delta_connection(job.scratch, job.workload.s3) as connection:
        yield connection


@contextmanager
def on_parquet(job: Job) -> Iterator[Connection[Any]]:
    with open_database(job.scratch) as database:
        yield _parquet_connection(database, "VIEW")


@contextmanager
def in_memory(job: Job) -> Iterator[Connection[Any]]:
    with open_database(job.scratch) as database:
        yield _parquet_connection(database, "TABLE")


@contextmanager
def delta_connection(scratch: Path, s3: S3Access | None = None) -> Iterator[Connection[Any]]:
    with open_database(scratch) as database:
        load_extension(database, "delta")
        if s3:
            _use_s3(database, s3)

        def attach(table: str, location: str) -> None:
            database.execute(f"ATTACH {quote_text(location)} AS {table} (TYPE delta, PIN_SNAPSHOT)")

        yield _connection(attach, database.execute)


def _parquet_connection(database: duckdb.DuckDBPyConnection, kind: str) -> Connection[Any]:
    def create(table: str, location: str) -> None:
        _, files = replay(Path(location))
        paths = sorted(quote_text(f"{location}/{unquote(file['path'])}") for file in files)
        database.execute(f"CREATE {kind} {table} AS FROM read_parquet([{', '.join(paths)}])")

    return _connection(create, database.sql)


def _connection(
    open_table: Callable[[str, str], None], run: Callable[[str], Any]
) -> Connection[Any]:
    """`run` is the quicker way to Arrow: 1.5's `sql` binds twice, and 2.0's `execute` copies."""
    return Connection(
        duckdb.__version__, open_table, lambda sql: run(sql).to_arrow_table(), arrow_rows
    )


def open_database(scratch: Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": str(scratch / "duckdb-spill"),
            "integer_division": True,  # As in Trino.
        }
    )


def load_extension(database: duckdb.DuckDBPyConnection, name: str) -> None:
    """From its PyPI package, so that a run downloads nothing."""
    folder = resources.files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
    database.execute(f"LOAD {quote_text(folder / f'{name}.duckdb_extension')}")


def _use_s3(database: duckdb.DuckDBPyConnection, s3: S3Access) -> None:
    load_extension(database, "httpfs")
    database.execute(
        "CREATE SECRET (TYPE s3, URL_STYLE 'path', USE_SSL false, "
        f"ENDPOINT {quote_text(urlsplit(s3.endpoint).netloc)}, REGION {quote_text(s3.region)}, "
        f"KEY_ID {quote_text(s3.access_key)}, SECRET {quote_text(s3.secret_key)})"
    )
