"""Judges Sandbar's answer to a case against Trino's."""

import itertools
import math
import re
from collections import Counter
from decimal import Decimal
from enum import Enum
from typing import Any

from tests.differential.answers import Answer, Failure, Rows
from tests.differential.generator import Case, Table
from tests.differential.trino_bugs import is_known_bug

# Trino raises these before it reads a row, so no working query of a user's has them.
ANALYSIS_ERRORS = {"TYPE_MISMATCH", "FUNCTION_NOT_FOUND", "AMBIGUOUS_FUNCTION_CALL", "SYNTAX_ERROR"}
# These are Trino's own faults and limits, and say nothing about what is right. The only type
# that it cannot find is one that it derives itself: a char of over 65,536.
NO_ANSWER = {
    "GENERIC_INTERNAL_ERROR",
    "COMPILER_ERROR",
    "SERIALIZATION_ERROR",
    "NOT_SUPPORTED",
    "TYPE_NOT_FOUND",
}
FINER_THAN_MICROSECONDS = re.compile(r"(time(?:stamp)?)\((?:[7-9]|1[0-2])\)")
# Sums in another order and other mathematical libraries differ in their last digits.
TOLERANCE = {"double": 1e-12, "real": 1e-6}
# Both engines end their search this close to the answer, on either side of it.
INVERSE_ACCURACY = 1e-9


class Verdict(Enum):
    """From worst to best. A run fails on any before REFUSED."""

    SILENT = "answers differently, with no error"
    TYPE = "gives the same values in another type"
    FAILED = "fails where Trino answers"
    ERROR_NAME = "fails under another error name"
    REFUSED = "refuses by name what Trino answers"
    ACCEPTED = "accepts what Trino rejects, as docs/differences.md lists"
    CHOSEN = "differs by design: decimal division, microseconds"
    TRINO_FAULT = "Trino has an internal error, a limit or a known bug"
    SAME = "the same values and types, or the same error name"

    @property
    def is_failure(self) -> bool:
        return self in (Verdict.SILENT, Verdict.TYPE, Verdict.FAILED, Verdict.ERROR_NAME)


def judge(case: Case, table: Table, trino: Answer, sandbar: Answer) -> Verdict:
    verdict = _compare(case, trino, sandbar)
    if not verdict.is_failure:
        return verdict
    rows: list[int | None] = [place for place, _, _ in differing_rows(case, trino, sandbar)]
    is_excused = all(is_known_bug(case, table, row) for row in rows or [None])
    return Verdict.TRINO_FAULT if is_excused else verdict


def _compare(case: Case, trino: Answer, sandbar: Answer) -> Verdict:
    if isinstance(sandbar, Failure) and sandbar.name in ("", "GENERIC_INTERNAL_ERROR"):
        return Verdict.FAILED
    if isinstance(trino, Failure):
        if isinstance(sandbar, Failure) and sandbar.name == trino.name:
            return Verdict.SAME
        if trino.name in NO_ANSWER:
            return Verdict.TRINO_FAULT
        if _is_accepted(case, trino, sandbar):
            return Verdict.ACCEPTED
        if isinstance(sandbar, Failure):
            return Verdict.REFUSED if sandbar.name == "NOT_SUPPORTED" else Verdict.ERROR_NAME
        return Verdict.SILENT
    if isinstance(sandbar, Failure):
        return Verdict.REFUSED if sandbar.name == "NOT_SUPPORTED" else Verdict.FAILED
    return _judge_rows(case, trino, sandbar)


def _is_accepted(case: Case, trino: Failure, sandbar: Answer) -> bool:
    if isinstance(sandbar, Failure):
        # A cast that only Sandbar has, of a value that does not convert.
        is_cast = "Cannot cast" in trino.message and sandbar.name == "INVALID_CAST_ARGUMENT"
        return is_cast and trino.name == "TYPE_MISMATCH"
    # Sandbar compares decimals exactly, even where they do not fit their common type.
    is_comparison = re.search(r" (=|<>|<=?|>=?|IS (NOT )?DISTINCT FROM) ", case.template)
    is_too_wide = re.match(r"Cannot cast \w+.* to DECIMAL\(38,", trino.message)
    is_exact = is_comparison and is_too_wide and "CAST" not in case.template
    return trino.name in ANALYSIS_ERRORS or bool(is_exact)


def _judge_rows(case: Case, trino: Rows, sandbar: Rows) -> Verdict:
    types = [name.lower() for name in sandbar.types]
    if differing_rows(case, trino, sandbar):
        return Verdict.SILENT
    if types == trino.types:
        return Verdict.SAME
    if types == [FINER_THAN_MICROSECONDS.sub(r"\1(6)", name) for name in trino.types]:
        return Verdict.CHOSEN
    is_decimal = all(name.startswith("decimal") for name in (*types, *trino.types))
    return Verdict.CHOSEN if is_decimal and " / " in case.template else Verdict.TYPE


def differing_rows(case: Case, trino: Answer, sandbar: Answer) -> list[tuple[int, Any, Any]]:
    """Each with its place, and the row of each engine, or None where it has too few."""
    if isinstance(trino, Failure) or isinstance(sandbar, Failure):
        return []
    want, got = trino.rows, sandbar.rows
    if not case.is_ordered:
        want, got = _without(want, got), _without(got, want)
    tolerance = TOLERANCE["real" if "real" in " ".join(trino.types) else "double"]
    is_quotient = " / " in case.template and trino.types != sandbar.types
    # A statistic that should be zero is what is left when large terms cancel.
    near_zero = tolerance if case.family in ("aggregates", "windows") else 0
    if case.template.startswith("inverse_beta_cdf"):
        near_zero = 2 * INVERSE_ACCURACY

    def same(a: Any, b: Any) -> bool:
        match a, b:
            case list(), list():
                return len(a) == len(b) and all(map(same, a, b))
            case float(), float():
                return repr(a) == repr(b) or math.isclose(
                    a, b, rel_tol=tolerance, abs_tol=near_zero
                )
            case Decimal(), Decimal() if is_quotient:
                # The same quotient, rounded to two scales.
                return abs(a - b) <= (_last_digit(a) + _last_digit(b)) / 2
        return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)

    pairs = enumerate(itertools.zip_longest(want, got))
    return [(place, a, b) for place, (a, b) in pairs if not same(a, b)]


def _without(rows: list[list[Any]], others: list[list[Any]]) -> list[list[Any]]:
    """The rows that have no identical partner, sorted so that nearly equal ones pair up."""
    by_text = {repr(row): row for row in rows}
    left = Counter(map(repr, rows)) - Counter(map(repr, others))
    return [by_text[text] for text in sorted(left.elements())]


def _last_digit(number: Decimal) -> Decimal:
    return Decimal(1).scaleb(int(number.as_tuple().exponent))
