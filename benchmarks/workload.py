"""What an engine is asked to do. Workers import this, so it needs only the standard library."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.workspace import SetupError


@dataclass(frozen=True)
class S3Access:
    endpoint: str
    region: str
    access_key: str
    secret_key: str

    def catalog_properties(self) -> dict[str, str]:
        """Under Trino's names, which are Sandbar's too."""
        return {
            "fs.native-s3.enabled": "true",
            "s3.endpoint": self.endpoint,
            "s3.region": self.region,
            "s3.path-style-access": "true",
            "s3.aws-access-key": self.access_key,
            "s3.aws-secret-key": self.secret_key,
        }


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    order_by: tuple[str, ...] = ()
    """The sort keys. Order is checked as far as they are names or numbers of output columns, and
    rows that tie on those may come in any order."""
    duckdb_sql: str | None = None
    """The same question for DuckDB, where its functions or rules are not Trino's."""
    roundings: int = 1
    """How many times a rounded quotient counts in a result that DuckDB gives as a double."""

    def text(self, for_duckdb: bool) -> str:
        return (for_duckdb and self.duckdb_sql) or self.sql


@dataclass(frozen=True)
class Workload:
    name: str
    folder: Path
    """Holds a Delta table for each of `tables`. The right answers are always read from here."""
    tables: tuple[str, ...]
    queries: tuple[Query, ...]
    s3: S3Access | None = None
    s3_prefix: str | None = None
    """Where a copy of `folder` lies, for the engines to read instead."""
    needs_delta_log: bool = False
    """The Parquet files alone give other answers, or the log is what is being measured."""
    process_per_query: bool = False
    """Start each engine anew for each query, and count opening the tables in its first run."""
    clients: int = 1
    """How many run all the queries at once, each starting at another."""

    @property
    def root(self) -> str:
        return self.s3_prefix or str(self.folder)

    @property
    def locations(self) -> dict[str, str]:
        return {table: f"{self.root}/{table}" for table in self.tables}

    def with_only(self, names: list[str]) -> "Workload":
        """With the queries of these names, or with all if there is none."""
        known = {query.name: query for query in self.queries}
        if unknown := [name for name in names if name not in known]:
            raise SetupError(f"no query {unknown[0]}; there are {', '.join(known)}")
        return replace(self, queries=tuple(known[name] for name in dict.fromkeys(names or known)))


@dataclass(frozen=True)
class Suite:
    workloads: list[Workload]
    """Any after the first are variants of it, and are reported against it."""
    engines: list[str]
    """Run unless others are chosen. The first is the one that ratios refer to."""
