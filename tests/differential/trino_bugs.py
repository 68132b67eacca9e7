"""Wrong answers of Trino 434's that Sandbar does not copy.

A pattern is matched against a case's SQL, in which each column stands replaced by its value in the
row that differs. So one excuses those values only, and the other rows are still compared. A whole
query is matched as it is written.
"""

import re

from tests.differential.generator import COLUMN, Case, Shape, Table

BUGS = {
    "max_by and min_by with a count lose values once they have dropped a NULL": (
        r"^m(ax|in)_by\(\w+, id, 2\)"
    ),
    "Before 1970, a timestamp's fraction of a second takes a second off its time": (
        r"CAST\(TIMESTAMP '19[0-6]\d-[^']*\.\d+' AS time\("
    ),
    "The smallest bigint passes as a decimal of fewer digits": (
        r"CAST\(BIGINT '-9223372036854775808' AS decimal"
    ),
    "A quotient of decimals that overflows wraps around": (
        r"(12345678901234567890\.|9{28})\d* AS decimal\(38,10\)\) / CAST\(-0\.0000000005"
    ),
    "Dividing the smallest integer of a narrow type by -1 does not report the overflow": (
        r"(TINYINT '-128'|SMALLINT '-32768'|\(-2147483648\)) / (\w+ '-1'|\(-1\))"
    ),
    "A filter's NOT IN with a zero keeps negative zero, unlike the same test in a projection": (
        r"WHERE k NOT IN \(.*(REAL|DOUBLE) '0'"
    ),
    "NaN is IN a subquery that holds NaN in a projection, though not in a filter": (
        r"^SELECT id, (real|double)_\d IN \(SELECT"
    ),
    "inverse_beta_cdf stops its search at nine digits": r"inverse_beta_cdf\(\d, \d, DOUBLE '0\.\d",
    "A precision in a format cuts a character in half": r"format\('%\.2s', 'a😀",
}


def is_known_bug(case: Case, table: Table, row: int | None) -> bool:
    sql = case.sql
    if row is not None and case.shape is Shape.COLUMN:
        sql = COLUMN.sub(lambda column: table.literals(column[0])[row], sql)
    return any(re.search(pattern, sql) for pattern in BUGS.values())
