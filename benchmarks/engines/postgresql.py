"""PostgreSQL over loopback, with a copy of each table: the yardstick for a round trip."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from deltalake import DeltaTable

from benchmarks.engines import Connection, Job, arrow_rows
from benchmarks.services.postgresql import run_postgresql

TYPES = {"int64": "bigint", "string": "text", "date32[day]": "date"}


@contextmanager
def connect(job: Job) -> Iterator[Connection[Any]]:
    with (
        run_postgresql(job.scratch) as (uri, pid),
        psycopg.connect(uri, autocommit=True, prepare_threshold=None) as client,
    ):

        def load(table: str, location: str) -> None:
            rows = DeltaTable(location).to_pyarrow_table()
            columns = ", ".join(f"{field.name} {TYPES[str(field.type)]}" for field in rows.schema)
            client.execute(f"CREATE TABLE {table} ({columns})")
            with client.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in arrow_rows(rows):
                    copy.write_row(row)
            client.execute(f"VACUUM ANALYZE {table}")

        version = str(client.info.parameter_status("server_version")).split()[0]
        yield Connection(version, load, lambda sql: client.execute(sql).fetchall(), list, pid)
