"""The process in which one engine is timed, run by the Python of that engine's environment.

It reads a pickled Job from the file named on its command line, and appends a pickled event to
`events` in the job's scratch folder after each step, so a crash loses only what was still to come.
"""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.engines import Connection, Job
from benchmarks.events import Event, Failed, Opened, Ran, as_text
from benchmarks.machine import peak_memory_bytes

Execute = Callable[[str], Any]


class Run(NamedTuple):
    seconds: float
    result: Any
    """Or the exception that came instead."""


def run_job(job: Job) -> Iterator[Event]:
    module, function = job.engine.connect.split(".")
    connect = getattr(importlib.import_module(f"benchmarks.engines.{module}"), function)
    with connect(job) as connection:
        start = time.perf_counter()
        for table, location in job.workload.locations.items():
            connection.open_table(table, location)
        yield Opened(connection.version, time.perf_counter() - start)
        texts = {query.name: query.text(job.engine.is_duckdb) for query in job.workload.queries}
        clients = [connection.execute]
        while connection.another_client and len(clients) < job.workload.clients:
            clients.append(connection.another_client())
        # Whole passes, so that a repeat is fast only if the whole workload stays cached.
        for _ in range(1 + job.repeats):
            if len(clients) > 1:
                yield from run_together(connection, clients, texts)
            else:
                for name, sql in texts.items():
                    yield outcome(connection, name, [run_query(connection.execute, sql)])


def run_together(
    connection: Connection[Any], clients: list[Execute], texts: dict[str, str]
) -> Iterator[Event]:
    """The queries' times are scaled to add up to the time of the pass, divided by the clients."""

    def run_client(number: int) -> dict[str, Run]:
        names, first = list(texts), number * len(texts) // len(clients)
        order = names[first:] + names[:first]
        return {name: run_query(clients[number], texts[name]) for name in order}

    start = time.perf_counter()
    with ThreadPoolExecutor(len(clients)) as threads:
        passes = list(threads.map(run_client, range(len(clients))))
    elapsed = time.perf_counter() - start
    waited = sum(run.seconds for runs in passes for run in runs.values())
    for name in texts:
        yield outcome(connection, name, [runs[name] for runs in passes], elapsed / waited)


def run_query(execute: Execute, sql: str) -> Run:
    start = time.perf_counter()
    try:
        result = execute(sql)
    except Exception as error:  # Each client has its own kinds; any is this query's outcome.
        result = error
    return Run(time.perf_counter() - start, result)


def outcome(connection: Connection[Any], name: str, runs: list[Run], scale: float = 1) -> Event:
    for run in runs:
        if isinstance(run.result, Exception):
            return Failed(name, f"{type(run.result).__name__}: {run.result}")
    seconds = scale * sum(run.seconds for run in runs) / len(runs)
    peak = peak_memory_bytes(connection.server_pid or os.getpid())
    return Ran(name, seconds, [as_text(connection.rows(run.result)) for run in runs], peak)


def main() -> None:
    job: Job = pickle.loads(Path(sys.argv[1]).read_bytes())
    with (job.scratch / "events").open("wb") as events:
        for event in run_job(job):
            pickle.dump(event, events)
            events.flush()


if __name__ == "__main__":
    main()
