"""The results as Markdown tables, padded so that they also read well in a terminal."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import EngineResult, WorkloadResult, geometric_mean, total

MISSING = "n/a"
Times = list[float | None]


def write_report(results: list[WorkloadResult], machine: str, repeats: int) -> str:
    parts = [part for result in results for part in _workload_parts(result)]
    for variant in results[1:]:
        parts += [f"### {variant.name} against {results[0].name}", _against(variant, results[0])]
    parts.append(f"On {machine}. A repeat time is the median of {repeats}.")
    return "\n\n".join(parts) + "\n"


def publish_report(report: str, folder: Path | None) -> None:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.md").write_text(report)
    print(report, flush=True)


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    value = seconds * 1000
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _workload_parts(result: WorkloadResult) -> Iterator[str]:
    engines = result.engines
    yield f"### {result.name}"
    yield _summary(engines)
    baseline = f"In brackets: the time as a multiple of {next(iter(engines))}'s."
    note = f" {baseline}" if len(engines) > 1 else ""
    yield f"Repeat run, ms.{note}"
    yield _per_query(result.queries, {name: engine.repeats for name, engine in engines.items()})
    includes_open = all(engine.open_seconds is None for engine in engines.values())
    yield f"First run{' with opening the table' if includes_open else ''}, ms."
    yield _per_query(result.queries, {name: engine.firsts for name, engine in engines.items()})
    problems = [
        f"- {name}, {query}: {' '.join(outcome.problem.split())[:500]}"
        for name, engine in engines.items()
        for query, outcome in engine.queries.items()
        if outcome.problem
    ]
    if problems:
        yield "\n".join(problems)


def _summary(engines: dict[str, EngineResult]) -> str:
    header = ["Engine", "Version", "Right answers", "Open, ms", "First run, ms"]
    rows = [[*header, "Repeat run, ms", "Peak memory, MiB"]]
    for name, engine in engines.items():
        right = sum(not query.problem for query in engine.queries.values())
        times = (engine.open_seconds, total(engine.firsts), total(engine.repeats))
        memory = f"{engine.peak_memory_bytes / 2**20:,.0f}"
        answers = f"{right} of {len(engine.queries)}"
        rows.append([name, engine.version, answers, *map(milliseconds, times), memory])
    return markdown_table(rows)


def _per_query(queries: list[str], times: dict[str, Times]) -> str:
    labels = [*queries, "Total", "Geometric mean"]
    columns = [[*column, total(column), geometric_mean(column)] for column in times.values()]
    rows = [["Query", *times]]
    for label, baseline, *others in zip(labels, *columns, strict=True):
        rows.append([label, milliseconds(baseline), *(_relative(t, baseline) for t in others)])
    return markdown_table(rows)


def _against(variant: WorkloadResult, plain: WorkloadResult) -> str:
    rows = [["Engine", "First run, ms", "Repeat run, ms"]]
    for name, engine in variant.engines.items():
        first = _relative(total(engine.firsts), total(plain.engines[name].firsts))
        repeat = _relative(total(engine.repeats), total(plain.engines[name].repeats))
        rows.append([name, first, repeat])
    return markdown_table(rows)


def _relative(seconds: float | None, baseline: float | None) -> str:
    ratio = f" ({seconds / baseline:.2f}x)" if seconds and baseline else ""
    return milliseconds(seconds) + ratio


def markdown_table(rows: list[list[str]]) -> str:
    first, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    lines = [
        [label.ljust(first), *map(str.rjust, cells, widths)]
        for label, *cells in (rows[0], rule, *rows[1:])
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
