"""Times one engine on one workload in a process of its own, and checks every run's rows."""

import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.answers import Answer
from benchmarks.engines import Engine, Job
from benchmarks.events import Event, Failed, Opened, Ran
from benchmarks.options import Options
from benchmarks.results import EngineResult, QueryResult
from benchmarks.workload import Workload
from benchmarks.workspace import CHECKOUT

# One start is too noisy: in a virtual machine, memory that has lain idle is slow to touch.
STARTS = 7


def measure(
    engine: Engine, workload: Workload, answers: dict[str, Answer], options: Options
) -> EngineResult:
    python, prefix = engine.install(options.workspace)
    program = options.binary if engine.is_sandbar else prefix
    result = EngineResult({query.name: QueryResult() for query in workload.queries})
    batches = [workload.queries]
    if workload.process_per_query:
        batches = [(query,) for query in workload.queries for _ in range(STARTS)]
    first_runs: dict[str, list[float]] = {query.name: [] for query in workload.queries}
    for queries in batches:
        for query in queries:
            result.queries[query.name].seconds.clear()
        with tempfile.TemporaryDirectory(dir=options.workspace.root, prefix="scratch-") as scratch:
            part = replace(workload, queries=queries)
            job = Job(engine, part, options.repeats, program, options.settings, Path(scratch))
            status = _run_worker(python, job)
            for event in _read_events(job):
                _record(result, event, answers)
        for query in queries:
            outcome = result.queries[query.name]
            if len(outcome.seconds) <= options.repeats:
                outcome.seconds.clear()
                outcome.problem = outcome.problem or f"the engine ended with status {status}"
            elif workload.process_per_query:
                first_runs[query.name].append(outcome.seconds[0] + (result.open_seconds or 0))
                outcome.seconds[0] = statistics.median(first_runs[query.name])
    return replace(result, open_seconds=None) if workload.process_per_query else result


def _run_worker(python: Path, job: Job) -> int:
    (job.scratch / "job").write_bytes(pickle.dumps(job))
    (job.scratch / "events").touch()
    command: list[str | Path] = [python, "-m", "benchmarks.worker", job.scratch / "job"]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=sys.stderr) as worker:
        try:
            return worker.wait()
        finally:
            # After Ctrl-C, which the worker gets too, it needs time to stop its server.
            worker.wait()


def _read_events(job: Job) -> Iterator[Event]:
    with (job.scratch / "events").open("rb") as events:
        while events.peek():
            yield pickle.load(events)


def _record(result: EngineResult, event: Event, answers: dict[str, Answer]) -> None:
    match event:
        case Opened(version, seconds):
            result.version, result.open_seconds = version, seconds
        case Failed(name, error):
            result.queries[name].problem = result.queries[name].problem or error
        case Ran(name, seconds, given, peak_memory_bytes):
            query = result.queries[name]
            query.seconds.append(seconds)
            result.peak_memory_bytes = max(result.peak_memory_bytes, peak_memory_bytes)
            for rows in given:
                if not query.problem and (difference := answers[name].difference(rows)):
                    query.problem = f"wrong answer in run {len(query.seconds)}: {difference}"
