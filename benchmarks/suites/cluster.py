"""TPC-H on one node and on clusters that share this machine.

One machine cannot show scaling, so this measures what predicts it: the work that distribution
adds, how evenly the work is spread, and the bytes that nodes exchange.
"""

import json
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path

import pyarrow as pa

from benchmarks.answers import Answer, answer_of
from benchmarks.engines import arrow_rows
from benchmarks.events import as_text
from benchmarks.machine import cpu_seconds, describe_machine, memory_bytes
from benchmarks.options import Options
from benchmarks.report import publish_report
from benchmarks.services.sandbar import Sandbar, run_sandbar
from benchmarks.services.workers import cluster_options, run_workers
from benchmarks.suites.cluster_report import Cost, Costs, write_cluster_report
from benchmarks.suites.tpch import tpch_workload
from benchmarks.workload import Query, Workload
from benchmarks.workspace import SetupError, progress


@dataclass(frozen=True)
class Layout:
    workers: int
    pinned: bool = False
    """Whether each worker has one core and one task. The server is never pinned."""


# It runs beside each of the others, which are checked and measured against it.
ONE_NODE = "one-node"
LAYOUTS = {
    "workers-1": Layout(1),
    "workers-2": Layout(2),
    "workers-4": Layout(4),
    "pinned-1": Layout(1, pinned=True),
    "pinned-2": Layout(2, pinned=True),
}


class QueryError(Exception):
    """A query failed, or gave another answer than on one node."""


def run(options: Options) -> int:
    """Returns the exit status, which is 1 if a cluster failed a query or answered it wrongly."""
    if unknown := set(options.workloads) - set(LAYOUTS):
        raise SetupError(f"no layout {min(unknown)}; there are {', '.join(LAYOUTS)}")
    names = dict.fromkeys(options.workloads or LAYOUTS)
    if "pinned-2" in names and len(os.sched_getaffinity(0)) < 2:
        raise SetupError("pinned-2 needs two cores")
    workload = tpch_workload(options.workspace, options.scale).with_only(options.queries)
    answers: dict[str, Answer] = {}
    results: dict[str, Costs] = {}
    baselines: dict[str, Costs] = {}
    problems = []
    # A machine's speed drifts, so the layouts whose costs are compared take turns.
    pinned = [name for name in names if LAYOUTS[name].pinned]
    for together in filter(None, [*([name] for name in names if name not in pinned), pinned]):
        progress(f"Running {workload.name} on {' and '.join(together)}")
        try:
            measured = _measure([ONE_NODE, *together], workload, answers, options)
        except QueryError as error:
            problems.append(f"- {error}")
            continue
        results |= measured
        baselines |= dict.fromkeys(measured, measured[ONE_NODE])
    report = [write_cluster_report(results, baselines)] if results else []
    parts = [f"### {workload.name} on a cluster", *report, *problems]
    parts.append(
        f"On {describe_machine()}. After a first run of all queries, each query's figures are "
        f"those of its run with the median time of {options.repeats}.\n"
    )
    publish_report("\n\n".join(parts), options.output)
    if options.output:
        record = json.dumps(results, default=asdict, indent=2)
        (options.output / "results.json").write_text(record + "\n")
    return bool(problems)


def _measure(
    names: list[str], workload: Workload, answers: dict[str, Answer], options: Options
) -> dict[str, Costs]:
    runs: dict[str, dict[str, list[Cost]]] = {name: defaultdict(list) for name in names}
    with ExitStack() as stack:
        layouts = {name: LAYOUTS.get(name, Layout(0)) for name in names}
        servers = {it: stack.enter_context(_serve(layouts[it], workload, options)) for it in names}
        clients = {it: stack.enter_context(servers[it].flight_client()) for it in names}
        for _, query, name in product(range(1 + options.repeats), workload.queries, names):
            cost = _run_checked(name, servers[name], clients[name], answers, query)
            runs[name][query.name].append(cost)
    return {
        name: {query: statistics.median_low(repeats) for query, (_, *repeats) in costs.items()}
        for name, costs in runs.items()
    }


@contextmanager
def _serve(layout: Layout, workload: Workload, options: Options) -> Iterator[Sandbar]:
    assert options.binary is not None
    # All the workers together get the cache and the tasks that one node has by default.
    nodes = max(layout.workers, 1)
    tasks = 1 if layout.pinned else max(len(os.sched_getaffinity(0)) // nodes, 1)
    settings = [f"cache.max-size={memory_bytes() // 2 // nodes}B", f"task.concurrency={tasks}"]
    settings += options.settings
    arguments = [f"--warehouse={workload.folder}", *(f"--set={pair}" for pair in settings)]
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(dir=options.workspace.root, prefix="scratch-")
        logs = Path(stack.enter_context(scratch))
        workers = stack.enter_context(
            run_workers(options.binary, arguments, logs, layout.workers, pinned=layout.pinned)
        )
        arguments += cluster_options(workers, forced=False)
        server = stack.enter_context(run_sandbar(options.binary, arguments, logs, workers=0))
        yield replace(server, workers=workers)


def _run_checked(
    layout: str,
    server: Sandbar,
    execute: Callable[[str], pa.Table],
    answers: dict[str, Answer],
    query: Query,
) -> Cost:
    """The first answer that a query ever gets is the right one."""
    where = f"{layout}, {query.name}"
    before, start = _spent(server), time.perf_counter()
    try:
        table = execute(query.sql)
    except Exception as error:  # The client has several kinds; any is this run's outcome.
        raise QueryError(f"{where}: {' '.join(str(error).split())[:500]}") from error
    cost = _spent(server, time.perf_counter() - start) - before
    answer = answers.setdefault(query.name, answer_of(query, table))
    if problem := answer.difference(as_text(arrow_rows(table))):
        raise QueryError(f"{where}: {problem}")
    return cost


def _spent(server: Sandbar, seconds: float = 0) -> Cost:
    """Since the processes started."""
    nodes = [server.metrics(), *(worker.metrics() for worker in server.workers)]

    def total(name: str) -> float:
        return sum(metrics.get(f"sandbar_{name}_total", 0) for metrics in nodes)

    return Cost(
        seconds=seconds,
        server_cpu=cpu_seconds(server.pid),
        worker_cpus=tuple(cpu_seconds(worker.process.pid) for worker in server.workers),
        distributed=total("distributed_queries"),
        sent_bytes=total("sent_bytes"),
        cache_hits=total("cache_hits"),
        cache_misses=total("cache_misses"),
        cached_bytes=sum(metrics["sandbar_cache_bytes"] for metrics in nodes),
    )
