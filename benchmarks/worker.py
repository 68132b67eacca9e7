"""The process in which one engine is timed, run by the Python of that engine's environment.

It reads a pickled Job from the file named on its command line, and appends a pickled event to
`events` in the job's scratch folder after each step, so a crash loses only what was still to come.
"""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.engines import Connection, Job
from benchmarks.events import Event, Failed, Opened, Ran, as_text
from benchmarks.machine import peak_memory_bytes


def run_job(job: Job) -> Iterator[Event]:
    module, function = job.engine.connect.split(".")
    connect = getattr(importlib.import_module(f"benchmarks.engines.{module}"), function)
    with connect(job) as connection:
        start = time.perf_counter()
        for table, location in job.workload.locations.items():
            connection.open_table(table, location)
        yield Opened(connection.version, time.perf_counter() - start)
        # Whole passes, so that a repeat is fast only if the whole workload stays cached.
        for _ in range(1 + job.repeats):
            for query in job.workload.queries:
                yield run_query(connection, query.name, query.text(job.engine.is_duckdb))


def run_query(connection: Connection[Any], name: str, sql: str) -> Ran | Failed:
    start = time.perf_counter()
    try:
        result = connection.execute(sql)
    except Exception as error:  # Each client has its own kinds; any is this query's outcome.
        return Failed(name, f"{type(error).__name__}: {error}")
    seconds = time.perf_counter() - start
    peak = peak_memory_bytes(connection.server_pid or os.getpid())
    return Ran(name, seconds, as_text(connection.rows(result)), peak)


def main() -> None:
    job: Job = pickle.loads(Path(sys.argv[1]).read_bytes())
    with (job.scratch / "events").open("wb") as events:
        for event in run_job(job):
            pickle.dump(event, events)
            events.flush()


if __name__ == "__main__":
    main()
