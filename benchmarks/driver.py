"""Runs a suite: each workload on each engine in turn, then the report."""

import datetime as dt
import importlib
import json
import os
import subprocess
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.answers import right_answers
from benchmarks.chart import draw_chart
from benchmarks.engines import ENGINES, Engine
from benchmarks.machine import describe_machine
from benchmarks.options import Options
from benchmarks.report import publish_report, write_report
from benchmarks.results import WorkloadResult
from benchmarks.runner import measure
from benchmarks.workload import Suite, Workload
from benchmarks.workspace import CHECKOUT, SetupError, progress, require_program


def run_suite(options: Options) -> int:
    """Returns the exit status, which is 1 if Sandbar failed a query or answered it wrongly."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    module = importlib.import_module(f"benchmarks.suites.{options.suite.replace('-', '_')}")
    if hasattr(module, "run"):
        return int(module.run(replace(options, binary=options.binary or _build_release())))
    with module.prepare(options) as suite:
        engines = _choose_engines(suite, options)
        chosen = [_find_workload(suite, name) for name in options.workloads] or suite.workloads
        workloads = [workload.with_only(options.queries) for workload in chosen]
        if options.binary is None and any(engine.is_sandbar for engine in engines):
            options = replace(options, binary=_build_release())
        results = [_run_workload(workload, engines, options) for workload in workloads]
    _publish(results, options)
    return any(
        query.problem
        for result in results
        for name, engine in result.engines.items()
        if ENGINES[name].is_sandbar
        for query in engine.queries.values()
    )


def _choose_engines(suite: Suite, options: Options) -> list[Engine]:
    chosen = options.engines or [ENGINES[name] for name in suite.engines]
    engines = list(dict.fromkeys([*chosen, *options.extra_engines]))
    for engine in engines:
        for workload in suite.workloads:
            if workload.s3 and not engine.reads_s3:
                raise SetupError(f"{engine.name} is not set up to read from S3")
            if workload.needs_delta_log and not engine.reads_delta_log:
                raise SetupError(f"{engine.name} reads bare Parquet, so not {workload.name}")
            if workload.clients > 1 and not engine.takes_clients:
                raise SetupError(f"{engine.name} is not set up for several clients")
    return engines


def _find_workload(suite: Suite, ending: str) -> Workload:
    for workload in suite.workloads:
        if workload.name.endswith(ending):
            return workload
    names = ", ".join(workload.name for workload in suite.workloads)
    raise SetupError(f"no workload's name ends in {ending}; there are {names}")


def _build_release() -> Path:
    build = ["build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    output = subprocess.check_output([require_program("cargo"), *build], cwd=CHECKOUT, text=True)
    programs = (json.loads(line).get("executable") for line in output.splitlines())
    return next(Path(path) for path in programs if path and Path(path).name == "sandbar")


def _run_workload(workload: Workload, engines: list[Engine], options: Options) -> WorkloadResult:
    answers = right_answers(workload)
    result = WorkloadResult(workload.name, [query.name for query in workload.queries], {})
    for engine in engines:
        progress(f"Running {workload.name} on {engine.name}")
        _read_into_page_cache(workload.folder)
        result.engines[engine.name] = measure(engine, workload, answers, options)
    return result


def _read_into_page_cache(folder: Path) -> None:
    """Otherwise an engine's first run would depend on which engine ran before it."""
    buffer = bytearray(1 << 20)
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                while file.readinto(buffer) == len(buffer):
                    pass


def _publish(results: list[WorkloadResult], options: Options) -> None:
    now = dt.datetime.now(dt.UTC)
    folder = (
        options.output or options.workspace.root / f"results/{now:%Y%m%d-%H%M%S}-{options.suite}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    machine = describe_machine()
    record = {
        "time": now.isoformat(timespec="seconds"),
        "machine": machine,
        "settings": options.settings,
        "workloads": [asdict(result) for result in results],
    }
    (folder / "results.json").write_text(json.dumps(record, indent=2) + "\n")
    for result in results:
        (folder / f"{result.name}.svg").write_text(draw_chart(result, machine))
    publish_report(write_report(results, machine, options.repeats), folder)
    progress(f"The report, results.json and charts are in {folder}")
