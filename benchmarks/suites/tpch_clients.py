"""TPC-H from one client, and from eight at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchmarks.options import Options
from benchmarks.suites.tpch import tpch_workload
from benchmarks.workload import Suite

CLIENTS = 8


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    alone = tpch_workload(options.workspace, options.scale)
    together = replace(alone, name=f"{alone.name}-{CLIENTS}-clients", clients=CLIENTS)
    yield Suite([alone, together], ["sandbar"])
