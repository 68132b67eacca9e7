"""Prints the differences, worst first, each with enough to reproduce it, and then a tally."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tests.differential.answers import Answer, Failure
from tests.differential.generator import Case, Shape, Table
from tests.differential.verdicts import Verdict, differing_rows

WIDTH = 400


@dataclass(frozen=True)
class Finding:
    case: Case
    source: str
    trino: Answer
    sandbar: Answer
    verdict: Verdict


def report(findings: Sequence[Finding], table: Table, shows_all: bool) -> Iterator[str]:
    """Unless `shows_all`, only failures, and of each template only the shortest."""
    for verdict in Verdict:
        if verdict is Verdict.SAME or not (shows_all or verdict.is_failure):
            continue
        found = sorted(
            (it for it in findings if it.verdict is verdict),
            key=lambda it: (it.case.family, it.case.template, len(it.case.sql)),
        )
        seen = set()
        for finding in found:
            key = finding.case if shows_all else finding.case.template
            if key not in seen:
                seen.add(key)
                yield from (line[:WIDTH] for line in _describe(finding, table))
    counts = Counter(finding.verdict for finding in findings)
    yield from (f"{counts[verdict]:6} {verdict.name:12}{verdict.value}" for verdict in Verdict)


def _describe(finding: Finding, table: Table) -> Iterator[str]:
    case, trino, sandbar = finding.case, finding.trino, finding.sandbar
    sql = case.template if re.search(r"\$[tu]\b", case.template) else case.sql
    notes = [case.family, finding.source, *([case.zone] if case.zone != "UTC" else [])]
    yield f"{finding.verdict.name} ({', '.join(notes)}) {sql}"
    lines = []
    for place, want, got in differing_rows(case, trino, sandbar):
        inputs = [
            f"{name} = {table.literals(name)[place]}"
            for name in case.columns
            if case.shape is Shape.COLUMN
        ]
        where = f"for {', '.join(inputs)}: " if inputs else ""
        lines.append(f"    {where}Trino {want}, Sandbar {got}")
    yield from list(dict.fromkeys(lines))[:3] or [
        f"    Trino   {_summary(trino)}",
        f"    Sandbar {_summary(sandbar)}",
    ]


def _summary(answer: Answer) -> str:
    if isinstance(answer, Failure):
        return f"{answer.name}: {' '.join(answer.message.split())}"
    return f"{', '.join(answer.types)}: {answer.rows[:2]}"
