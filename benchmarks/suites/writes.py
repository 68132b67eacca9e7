"""CTAS, a 1% DELETE, UPDATE and MERGE, and compaction of TPC-H's lineitem, beside delta-rs.

Each run has a new process and a new copy of the table, so neither engine has anything cached. Both
write Snappy, which is delta-rs's default. DuckDB checks the table that each run leaves.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
from deltalake import write_deltalake

from benchmarks.engines.duckdb import load_extension
from benchmarks.machine import describe_machine, memory_bytes, peak_memory_bytes
from benchmarks.options import Options
from benchmarks.report import milliseconds, publish_report
from benchmarks.services.sandbar import run_sandbar
from benchmarks.sql import quote_text
from benchmarks.suites.tpch import tpch_workload
from benchmarks.suites.writes_delta_rs import MATCH, ONE_PERCENT, TARGET_FILE_BYTES
from benchmarks.workspace import CHECKOUT, SetupError, progress

SETTINGS = ["query.max-memory=2GB", "delta:delta.compression-codec=SNAPPY"]
SMALL_FILE_BYTES = 2 << 20
SUMMARY = "count(*), sum(l_quantity), sum(l_orderkey), sum(length(l_comment)), max(l_shipdate)"


@dataclass(frozen=True)
class Write:
    sql: str
    """For Sandbar. `writes_delta_rs` has the same for delta-rs."""
    outcome: str
    """The rows that table `result` must then have, as a query for DuckDB on the first ones."""
    table: str = "lineitem"
    """What is copied to `result` before the run."""
    may_use_vectors: bool = True


WRITES = {
    "ctas": Write("CREATE TABLE result AS SELECT * FROM lineitem", "lineitem", "", False),
    "delete": Write(
        f"DELETE FROM result WHERE {ONE_PERCENT}",
        f"(FROM lineitem WHERE NOT {ONE_PERCENT})",
    ),
    "update": Write(
        f"UPDATE result SET l_quantity = l_quantity + 1 WHERE {ONE_PERCENT}",
        f"(SELECT * REPLACE (l_quantity + ({ONE_PERCENT})::int AS l_quantity) FROM lineitem)",
    ),
    "merge": Write(
        f"MERGE INTO result t USING changes s ON {MATCH} "
        "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
        f"(SELECT t.* FROM lineitem t ANTI JOIN changes s ON {MATCH} UNION ALL FROM changes)",
    ),
    "compact": Write("ALTER TABLE result EXECUTE optimize", "lineitem", "small_files", False),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_memory_bytes: int


class RunError(Exception):
    """An engine failed, or left the wrong rows."""


def run(options: Options) -> int:
    """Returns the exit status, which is 1 if Sandbar failed a write or left the wrong rows."""
    if unknown := set(options.queries) - set(WRITES):
        raise SetupError(f"no write {min(unknown)}; there are {', '.join(WRITES)}")
    tpch = tpch_workload(options.workspace, options.scale)
    data = options.workspace.data(f"{tpch.name}-writes", lambda to: _make_data(tpch.folder, to))
    engines: dict[str, Callable[[str, Path], Run]] = {
        "sandbar": lambda name, folder: _run_sandbar(name, folder, options, False),
        "sandbar, deletion vectors": lambda name, folder: _run_sandbar(name, folder, options, True),
        "delta-rs": _run_delta_rs,
    }
    lines, has_failed = [["Write", *engines], ["---"] + ["---:"] * len(engines)], False
    for name in options.queries or WRITES:
        expected = _summary(data, WRITES[name].outcome)
        cells = [name]
        for engine, run_once in engines.items():
            if "vectors" in engine and not WRITES[name].may_use_vectors:
                cells.append("")
                continue
            progress(f"Running {name} on {engine}")
            try:
                runs = [_checked(name, data, run_once, expected) for _ in range(options.repeats)]
            except RunError as error:
                cells.append(str(error))
                has_failed |= engine != "delta-rs"
                continue
            seconds = statistics.median(run.seconds for run in runs)
            peak = max(run.peak_memory_bytes for run in runs)
            cells.append(f"{milliseconds(seconds)} ms, {peak / 2**20:,.0f} MiB")
        lines.append(cells)
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    report = (
        f"### Writes to {tpch.name} lineitem\n\n{table}\n\nOn {describe_machine()}. "
        f"The median time of {options.repeats} runs, and the process's peak memory.\n"
    )
    publish_report(report, options.output)
    return has_failed


def _make_data(tpch: Path, folder: Path) -> None:
    shutil.copytree(tpch / "lineitem", folder / "lineitem", copy_function=os.link)
    with _connect(folder) as database:
        # A tenth of the changes are new rows.
        changes = (
            "SELECT * REPLACE ((l_quantity + 1)::decimal(15, 2) AS l_quantity, "
            "(l_linenumber + 10 * (l_suppkey % 10 = 0)::int)::int AS l_linenumber) "
            f"FROM lineitem WHERE {ONE_PERCENT}"
        )
        write_deltalake(folder / "changes", database.execute(changes).to_arrow_table())
        rows = database.execute("FROM lineitem").to_arrow_reader()
        write_deltalake(folder / "small_files", rows, target_file_size=SMALL_FILE_BYTES)


def _connect(folder: Path) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    load_extension(database, "delta")
    for log in folder.glob("*/_delta_log"):
        table = log.parent
        database.execute(f"CREATE VIEW {table.name} AS FROM delta_scan({quote_text(table)})")
    return database


def _summary(folder: Path, rows: str) -> Any:
    with _connect(folder) as database:
        return database.execute(f"SELECT {SUMMARY} FROM {rows}").fetchone()


def _checked(name: str, data: Path, run_once: Callable[[str, Path], Run], expected: Any) -> Run:
    with tempfile.TemporaryDirectory(dir=data.parent, prefix="scratch-") as scratch:
        folder = Path(scratch)
        copies = {"lineitem": "lineitem", "changes": "changes", "result": WRITES[name].table}
        for copy, table in copies.items():
            if table:
                # The log is not linked, as a writer may change `_last_checkpoint` in place.
                log = shutil.ignore_patterns("_delta_log")
                shutil.copytree(data / table, folder / copy, copy_function=os.link, ignore=log)
                shutil.copytree(data / table / "_delta_log", folder / copy / "_delta_log")
        for file in (folder / ("result" if WRITES[name].table else "lineitem")).glob("*.parquet"):
            file.read_bytes()
        # What an earlier run left unsynced would be written during this one.
        os.sync()
        measured = run_once(name, folder)
        if (found := _summary(folder, "result")) != expected:
            raise RunError(f"wrong rows: {found}, not {expected}")
        return measured


def _run_sandbar(name: str, folder: Path, options: Options, uses_vectors: bool) -> Run:
    assert options.binary is not None
    size = f"delta:delta.target-max-file-size={TARGET_FILE_BYTES}B"
    settings = [f"--set={setting}" for setting in [*SETTINGS, size, *options.settings]]
    with run_sandbar(options.binary, [f"--warehouse={folder}", *settings], folder) as server:
        sql = WRITES[name].sql
        if name == "ctas":
            sql = sql.replace(" AS ", f" WITH (location = {quote_text(folder / 'result')}) AS ")
        try:
            if uses_vectors:
                server.query("ALTER TABLE result SET PROPERTIES deletion_vectors_enabled = true")
            start = time.perf_counter()
            server.query(sql)
        except Exception as error:  # The client has several kinds; any is this run's outcome.
            raise RunError(" ".join(str(error).split())[:200]) from error
        return Run(time.perf_counter() - start, peak_memory_bytes(server.pid))


def _run_delta_rs(name: str, folder: Path) -> Run:
    """It has no bound on its memory, so it is stopped at half of the machine's."""
    command = [sys.executable, "-m", "benchmarks.suites.writes_delta_rs", name, str(folder)]
    with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=0.5)
                break
            except subprocess.TimeoutExpired:
                pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                if pages * os.sysconf("SC_PAGE_SIZE") > memory_bytes() // 2:
                    process.kill()
                    raise RunError(f"stopped at {memory_bytes() / 2**31:.0f} GiB") from None
    if process.returncode:
        raise RunError(f"ended with status {process.returncode}")
    return Run(*json.loads(output))
