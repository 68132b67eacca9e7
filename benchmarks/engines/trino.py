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

        execute("CREATE SCHEMA delta.bench")
        for table, location in job.workload.locations.items():
            execute(register_table("bench", table, f"file://{location}"))
        [[version]] = execute("SELECT version()")
        yield Connection(version, execute, list, server.pid)
