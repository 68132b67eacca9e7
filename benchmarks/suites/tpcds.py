"""The 99 TPC-DS queries on local Delta tables, in the text of DuckDB's tpcds extension."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.data.tpcds import write_tpcds
from benchmarks.options import Options
from benchmarks.sql import sort_keys
from benchmarks.workload import Query, Suite, Workload
from benchmarks.workspace import Workspace

# All that Trino rejects in that text: the queries, a pattern, and what replaces it.
ADJUSTMENTS = (
    # Text compared with a date.
    ((16, 32, 58, 83, 92, 94, 95), r"(?<!cast\()'\d{4}-\d\d-\d\d'", r"DATE \g<0>"),
    # A number added to a date.
    ((72,), r"d1\.d_date \+ 5", "d1.d_date + INTERVAL '5' DAY"),
    # grouping() in ORDER BY, of columns that are also in the output.
    ((70, 86), r"WHEN grouping\(\w+\)\+grouping\(\w+\) = 0", "WHEN lochierarchy = 0"),
)
# Q58 multiplies a rounded quotient by 100, and Q66 adds two.
ROUNDINGS = {58: 100, 66: 2}
PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
AVERAGE = re.compile(rf"\bavg\s*({PARENTHESES})(?:\s*OVER\s*{PARENTHESES})?", re.IGNORECASE)
MONEY = re.compile("amt|cash|cost|decimal|fee|paid|price|profit|return|revenue", re.IGNORECASE)


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    yield Suite([tpcds_workload(options.workspace, options.scale)], ["sandbar", "duckdb-parquet"])


def tpcds_workload(workspace: Workspace, scale: float) -> Workload:
    name = f"tpcds-sf{scale:g}"
    folder = workspace.data(name, lambda folder: write_tpcds(folder, scale))
    tables = tuple(sorted(log.parent.name for log in folder.glob("*/_delta_log")))
    queries = tuple(_query(n, (folder / f"q{n}.sql").read_text()) for n in range(1, 100))
    return Workload(name, folder, tables, queries)


def _query(number: int, sql: str) -> Query:
    for numbers, pattern, replacement in ADJUSTMENTS:
        if number in numbers:
            sql = re.sub(pattern, replacement, sql)
    sql = sql.strip().removesuffix(";")
    duckdb_sql = AVERAGE.sub(_round_to_cents, sql)
    return Query(f"q{number}", sql, sort_keys(sql), duckdb_sql, ROUNDINGS.get(number, 1))


def _round_to_cents(average: re.Match[str]) -> str:
    """Trino's average of decimals keeps their scale, which changes ranks and what filters keep."""
    if not MONEY.search(average[1]):
        return average[0]
    return f"round(CAST({average[0]} AS decimal(30, 10)), 2)"
