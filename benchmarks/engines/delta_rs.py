"""delta-rs in the worker's process. Each table stays at the snapshot that it was opened with."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from benchmarks.engines import Connection, Job, arrow_rows


@contextmanager
def connect(job: Job) -> Iterator[Connection[Any]]:
    session = QueryBuilder()
    yield Connection(
        version("deltalake"),
        lambda table, location: session.register(table, DeltaTable(location)),
        lambda sql: session.execute(sql).read_all(),
        lambda result: arrow_rows(pa.table(result)),
    )
