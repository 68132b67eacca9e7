"""Twenty questions that an analyst asks of 50 million web events."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.data.clickstream import write_clickstream
from benchmarks.options import Options
from benchmarks.sql import sort_keys
from benchmarks.workload import Query, Suite, Workload
from benchmarks.workspace import PACKAGE

ROWS = 50_000_000
# Trino's function, and the one that means the same in DuckDB.
DUCKDB_NAMES = {
    "json_extract_scalar": "json_extract_string",
    "date_diff": "date_sub",
}


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    name, rows = f"clickstream-sf{options.scale:g}", round(ROWS * options.scale)
    folder = options.workspace.data(name, lambda folder: write_clickstream(folder, rows))
    texts = (PACKAGE / "queries/clickstream.sql").read_text().split("\n-- name: ")[1:]
    queries = tuple(_query(*text.split("\n", 1)) for text in texts)
    yield Suite([Workload(name, folder, ("events",), queries)], ["sandbar", "duckdb-parquet"])


def _query(name: str, sql: str) -> Query:
    duckdb_sql = sql = sql.strip().removesuffix(";")
    for trino_name, duckdb_name in DUCKDB_NAMES.items():
        duckdb_sql = duckdb_sql.replace(f"{trino_name}(", f"{duckdb_name}(")
    return Query(name, sql, sort_keys(sql), duckdb_sql)
