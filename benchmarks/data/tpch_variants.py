"""TPC-H's tables rewritten without the regularities that an engine could lean on."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from deltalake import DeltaTable, write_deltalake

from benchmarks.data.tpch import TABLES
from benchmarks.engines.duckdb import open_database

# Given a table's name and columns, the query that gives its new rows.
Rewrite = Callable[[str, list[str]], str]

PARTITION_COLUMNS = {
    "lineitem": "l_shipmonth",
    "orders": "o_ordermonth",
    "customer": "c_mktsegment",
    "part": "p_brand",
    "supplier": "s_nationkey",
}
MONTHS = {"lineitem": "l_shipdate", "orders": "o_orderdate"}
# Foreign keys, measures and what queries filter by.
NULLABLE = re.compile(
    "l_(partkey|suppkey|quantity|extendedprice|discount|tax|returnflag|.*date|shipmode)"
    "|o_(custkey|orderdate|orderpriority|comment)|c_(nationkey|acctbal|mktsegment)"
    "|s_(nationkey|comment)|p_(brand|size|container)|ps_(availqty|supplycost)"
)
NULLS_ONE_IN = 20
# Half of the rows take their foreign key from the other table's row of a rank drawn by Zipf's law.
SKEWED = """(
    SELECT own.* REPLACE ({keys})
    FROM (
        SELECT *, if(hash(position, 'half') % 2 = 0, NULL, floor(pow(
            (SELECT count(*) FROM {other}), hash(hash(position), 'rank') / pow(2, 64)
        ))::BIGINT) AS rank
        FROM {table}
    ) AS own
    LEFT JOIN (SELECT *, row_number() OVER (ORDER BY hash(position)) AS rank FROM {other})
        USING (rank)
)"""
SKEWED_KEYS = {
    "lineitem": ("partsupp", {"l_partkey": "ps_partkey", "l_suppkey": "ps_suppkey"}),
    "orders": ("customer", {"o_custkey": "c_custkey"}),
}


def write_sparse_keys(plain: Path, folder: Path) -> None:
    """Rows in random order, with keys spread over all 64 bits."""
    _rewrite(plain, folder, _shuffled("(hash({0}::BIGINT)::HUGEINT - (1::HUGEINT << 63))::BIGINT"))


def write_string_keys(plain: Path, folder: Path) -> None:
    """Rows in random order, with keys of 16 hexadecimal digits."""
    _rewrite(plain, folder, _shuffled("lpad(hex(hash({0}::BIGINT + 1)), 16, '0')"))


def write_partitioned(plain: Path, folder: Path) -> None:
    """The two large tables by month, and three others by a column that queries filter or join."""

    def with_month(table: str, columns: list[str]) -> str:
        if table in MONTHS:
            month = f"date_trunc('month', {MONTHS[table]})::DATE AS {PARTITION_COLUMNS[table]}"
            columns = [*columns, month]
        order = f"{PARTITION_COLUMNS.get(table, 'position')}, position"
        return f"SELECT {', '.join(columns)} FROM {table} ORDER BY {order}"

    _rewrite(plain, folder, with_month, PARTITION_COLUMNS)


def write_nulls_and_skew(plain: Path, folder: Path) -> None:
    """NULLs in foreign keys, measures and filtered columns, and a few very common foreign keys."""

    def spoiled(table: str, columns: list[str]) -> str:
        source = table
        if table in SKEWED_KEYS:
            other, pairs = SKEWED_KEYS[table]
            keys = ", ".join(f"coalesce({new}, {old}) AS {old}" for old, new in pairs.items())
            source = SKEWED.format(table=table, other=other, keys=keys)
        values = (
            f"if(hash(position || '{name}') % {NULLS_ONE_IN} = 0, NULL, {name}) AS {name}"
            if NULLABLE.fullmatch(name)
            else name
            for name in columns
        )
        return f"SELECT {', '.join(values)} FROM {source} ORDER BY position"

    _rewrite(plain, folder, spoiled)


def _shuffled(key: str) -> Rewrite:
    def rewrite(table: str, columns: list[str]) -> str:
        values = (
            f"{key.format(name)} AS {name}" if name.endswith("key") else name for name in columns
        )
        return f"SELECT {', '.join(values)} FROM {table} ORDER BY hash(position, 'shuffle')"

    return rewrite


def _rewrite(
    plain: Path, folder: Path, rewrite: Rewrite, partition_columns: Mapping[str, str] = {}
) -> None:
    folder.mkdir(exist_ok=True)
    with open_database(folder) as database:
        columns = {}
        for table in TABLES:
            rows = database.read_parquet(sorted(DeltaTable(plain / table).file_uris()))
            columns[table] = rows.columns
            rows.project("*, row_number() OVER () AS position").create_view(table)
        for table in TABLES:
            batches = database.execute(rewrite(table, columns[table])).to_arrow_reader()
            write_deltalake(folder / table, batches, partition_by=partition_columns.get(table))
