"""The command line. Exits with 1 if any difference is a failure."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks.engines import ENGINES
from benchmarks.services.sandbar import Sandbar, run_sandbar
from benchmarks.services.trino import run_trino
from benchmarks.workspace import Workspace, progress
from tests.differential import delta
from tests.differential.answers import Answer, Failure
from tests.differential.engines import RecordedTrino, Source, ask_sandbar, batches
from tests.differential.function_names import check_names
from tests.differential.generator import Case, Table, generate
from tests.differential.report import Finding, report
from tests.differential.verdicts import judge


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tests.differential")
    work = os.environ.get("SANDBAR_BENCH_DIR") or Path.home() / ".cache/sandbar-bench"
    add = parser.add_argument
    add("--binary", type=Path, required=True, help="the sandbar binary")
    add("--seed", type=int, default=1, help="default: 1")
    add("--only", default="", metavar="REGEX", help="cases whose family or template matches")
    add("--all", action="store_true", help="print every difference, harmless ones too")
    add("--trino-port", type=int, metavar="PORT", help="of a Trino that runs on loopback already")
    add("--work-dir", type=Path, default=work, metavar="DIR", help="as for the benchmarks")
    return parser.parse_args()


def compare(
    server: Sandbar, trino: Mapping[Case, Answer], table: Table, warehouse: Path
) -> Iterator[Finding]:
    stored = list(filter(delta.can_store, trino))
    delta.write_table(server, table, stored, warehouse)
    rounds: list[tuple[str, list[Case], Source]] = [
        ("constants", [case for case in trino if not case.columns], table.as_values),
        ("VALUES", [case for case in trino if case.columns], table.as_values),
        ("Delta", stored, delta.scan),
    ]
    for name, cases, source in rounds:
        progress(f"Asking Sandbar {len(cases)} cases on {name}")
        failing = [[case] for case in cases if isinstance(trino[case], Failure)]
        for batch in *failing, *batches(it for it in cases if not isinstance(trino[it], Failure)):
            for case, answer in ask_sandbar(server, batch, source).items():
                verdict = judge(case, table, trino[case], answer)
                yield Finding(case, name, trino[case], answer, verdict)


def main() -> int:
    given = parse_arguments()
    workspace, table = Workspace(given.work_dir.resolve()), Table(given.seed)
    cases = [
        case
        for case in generate(given.seed)
        if re.search(given.only, case.family) or re.search(given.only, case.template)
    ]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        scratch = Path(folder)

        @cache
        def trino_port() -> int:
            if given.trino_port:
                return int(given.trino_port)
            prefix = workspace.conda("trino", *ENGINES["trino"].conda_packages)
            return servers.enter_context(run_trino(prefix, scratch)).port

        progress(f"Asking Trino what is not recorded yet of {len(cases)} cases")
        trino = RecordedTrino(workspace.root / "differential/trino.jsonl", table, trino_port)
        expected = trino.answers(cases)

        warehouse = scratch / "warehouse"
        warehouse.mkdir()
        sandbar = run_sandbar(given.binary.resolve(), [f"--warehouse={warehouse}"], scratch)
        server = servers.enter_context(sandbar)
        findings = list(compare(server, expected, table, warehouse))
        print(*report(findings, table, given.all), sep="\n", flush=True)
        tally, problems = check_names(trino, server)
    print(*problems, tally, sep="\n")
    return bool(problems) or any(finding.verdict.is_failure for finding in findings)


sys.exit(main())
