"""The command line."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import ENGINES, Engine
from benchmarks.workspace import Workspace

# A suite is the module of that name in `suites`, with underscores for hyphens.
SUITES = {
    "tpch": "the 22 TPC-H queries on local Delta tables",
    "tpch-deletion-vectors": "the same, plain and with a deletion vector on every file",
    "tpch-s3": "the same, on local disk and on MinIO",
    "tpch-variants": "the same, with other parameters, table orders, keys, partitions and NULLs",
    "tpch-clients": "the same, from one client and from eight at once",
    "cluster": "the same, on one node and on 1, 2 and 4 workers: CPU, balance and bytes sent",
    "clickstream": "20 analysts' queries on 50 million web events",
    "tpcds": "the 99 TPC-DS queries on local Delta tables",
    "writes": "CTAS, DELETE, UPDATE, MERGE and compaction of lineitem, beside delta-rs",
    "ingest": "JSON messages from Kafka to a table, beside confluent-kafka and delta-rs",
    "functions": "30 everyday functions on 10 million rows",
    "big-log": "small queries on a table of 100,000 files in 1,000 commits",
    "round-trip": "SELECT 1 and a small aggregate, beside a local PostgreSQL",
    "fetch": "all of lineitem over each protocol, beside PostgreSQL and Trino",
}


@dataclass(frozen=True)
class Options:
    suite: str
    scale: float
    binary: Path | None
    engines: list[Engine]
    extra_engines: list[Engine]
    workloads: list[str]
    queries: list[str]
    repeats: int
    settings: list[str]
    workspace: Workspace
    output: Path | None


def parse_options() -> Options:
    suites = (f"  {name:23}{about}" for name, about in SUITES.items())
    engines = (f"  {name:23}{engine.about}" for name, engine in ENGINES.items())
    parser = argparse.ArgumentParser(
        prog="python3 -m benchmarks",
        description="Times Sandbar beside other engines and checks every answer.",
        epilog="\n".join(["suites:", *suites, "", "engines:", *engines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    work = os.environ.get("SANDBAR_BENCH_DIR") or Path.home() / ".cache/sandbar-bench"
    add = parser.add_argument
    add("suite", nargs="?", choices=SUITES, default="tpch", metavar="SUITE", help="default: tpch")
    add("--scale", type=float, default=1, help="the data's scale factor (default: 1)")
    add("--binary", type=_path, help="the sandbar binary (default: build it for release)")
    add("--engines", type=_engines, default=[], metavar="A,B", help="instead of the suite's own")
    add("--also", type=_engines, default=[], metavar="A,B", help="engines to run as well")
    add(
        "--workloads",
        type=_names,
        default=[],
        metavar="A,B",
        help="such as string-keys or workers-2",
    )
    add("--queries", type=_query_names, default=[], metavar="A,B", help="such as 1,6 or count")
    add("--repeats", type=int, default=3, metavar="N", help="runs after the first (default: 3)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for Sandbar")
    add(
        "--work-dir",
        type=_path,
        default=str(work),
        metavar="DIR",
        help="keeps environments, data and results "
        "(default: $SANDBAR_BENCH_DIR, else ~/.cache/sandbar-bench)",
    )
    add("--output", type=_path, metavar="DIR", help="for the report, JSON and charts")
    given = parser.parse_args()
    if given.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not given.scale > 0:
        parser.error("--scale must be above 0")
    if given.binary and not (given.binary.is_file() and os.access(given.binary, os.X_OK)):
        parser.error(f"--binary: {given.binary} is not a program")
    return Options(
        suite=given.suite,
        scale=given.scale,
        binary=given.binary,
        engines=given.engines,
        extra_engines=given.also,
        workloads=given.workloads,
        queries=given.queries,
        repeats=given.repeats,
        settings=given.set,
        workspace=Workspace(given.work_dir),
        output=given.output,
    )


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _engines(text: str) -> list[Engine]:
    try:
        return [ENGINES[name.strip()] for name in text.split(",")]
    except KeyError as name:
        raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(ENGINES)}") from None


def _names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def _query_names(text: str) -> list[str]:
    return [f"q{int(name)}" if name.isdecimal() else name for name in _names(text)]
