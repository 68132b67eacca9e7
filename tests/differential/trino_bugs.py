"""Wrong answers of Trino 434's that Sandbar does not copy, each with what shows it to be wrong.

A pattern is matched against a case's SQL, in which each column stands replaced by its value in the
row that differs. So one excuses those values only, and the other rows are still compared. A whole
query is matched as it is written.
"""

import re

from tests.differential.generator import COLUMN, Case, Shape, Table

BUGS = {
    # Fixed by Trino's commit 0cc25cca9da, "Detect division overflow for MIN_VALUE / -1".
    "Dividing the smallest integer of a narrow type by -1 does not report the overflow": (
        r"(TINYINT '-128'|SMALLINT '-32768'|\(-2147483648\)) / (\w+ '-1'|\(-1\))"
    ),
    # Trino's tracker files such results as correctness bugs: trinodb/trino#3745 and #19828.
    "A filter's NOT IN with a zero keeps negative zero, unlike the same test in a projection": (
        r"WHERE k NOT IN \(.*(REAL|DOUBLE) '0'"
    ),
    "An exact zero does not join negative zero, though the two are equal": (
        r"(?<!real)(?<!double)_\d AS k .* (real|double)_\d AS k .* ON a\.k = b\.k$"
        r"|(real|double)_\d AS k .*(?<!real)(?<!double)_\d AS k .* ON a\.k = b\.k$"
    ),
    # The rest are still in the source of Trino 483, at the place that is named.
    # TypedKeyValueHeap.set marks a slot as NULL, and nothing clears the mark when it is reused.
    "max_by and min_by with a count lose values once they have dropped a NULL": (
        r"^m(ax|in)_by\(\w+, id, 2\)"
    ),
    # TimestampToTimeCast adds a signed remainder to seconds that it has rounded down. Trino's own
    # second(), and its cast of the same timestamp in UTC, agree with us.
    "Before 1970, a timestamp's fraction of a second takes a second off its time": (
        r"CAST\(TIMESTAMP '19[0-6]\d-[^']*\.\d+' AS time\("
    ),
    # Decimals.overflows tests abs(value), which is negative for this one. The result has 19 digits.
    "The smallest bigint passes as a decimal of fewer digits": (
        r"CAST\(BIGINT '-9223372036854775808' AS decimal"
    ),
    # Int128Math.pack lets a quotient into the sign bit, before the operator tests it for overflow.
    "A quotient of decimals that overflows wraps around": (
        r"(12345678901234567890\.|9{28})\d* AS decimal\(38,10\)\) / CAST\(-0\.0000000005"
    ),
}


def is_known_bug(case: Case, table: Table, row: int | None) -> bool:
    sql = case.sql
    if row is not None and case.shape is Shape.COLUMN:
        sql = COLUMN.sub(lambda column: table.literals(column[0])[row], sql)
    return any(re.search(pattern, sql) for pattern in BUGS.values())
