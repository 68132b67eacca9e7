"""A Trino server, queried by its Python client."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trino import dbapi

from benchmarks.engines import Connection, Job
from benchmarks.services.trino import run_trino
from benchmarks.sql import register_table


@contextmanager
def connect(job: Job) -> Iterator[Connection[Any]]:
    assert job.program is not None
    with (
        run_trino(job.program, job.scratch) as server,
        dbapi.connect("127.0.0.1", server.port, "bench", catalog="delta", schema="bench") as client,
    ):

        def execute(sql: str) -> Any:
            return client.cursor().execute(sql).fetchall()

        def open_table(table: str, location: str) -> None:
            execute(register_table("bench", table, f"file://{location}"))

        execute("CREATE SCHEMA delta.bench")
        [[version]] = execute("SELECT version()")
        yield Connection(version, open_table, execute, list, server.pid)
