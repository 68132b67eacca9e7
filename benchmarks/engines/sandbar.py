"""A Sandbar server with default settings, queried over loopback."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from benchmarks.engines import Connection, Job, arrow_rows
from benchmarks.services.sandbar import Sandbar, parse_csv, run_sandbar, write_catalog
from benchmarks.sql import register_table


@contextmanager
def over_flight(job: Job) -> Iterator[Connection[Any]]:
    with _serve(job) as (server, version):
        yield Connection(version, server.query, arrow_rows, server.pid)


@contextmanager
def without_cache(job: Job) -> Iterator[Connection[Any]]:
    with over_flight(replace(job, settings=[*job.settings, "cache.max-size=0B"])) as connection:
        yield connection


@contextmanager
def through_psql(job: Job) -> Iterator[Connection[str]]:
    with _serve(job) as (server, version):
        yield Connection(version, server.psql, parse_csv, server.pid)


@contextmanager
def _serve(job: Job) -> Iterator[tuple[Sandbar, str]]:
    assert job.program is not None
    workload = job.workload
    conf = write_catalog(job.scratch, workload.s3.catalog_properties() if workload.s3 else {})
    arguments = [f"--conf={conf}", f"--allow-location={workload.root}"]
    arguments += [f"--set={setting}" for setting in job.settings]
    version = subprocess.check_output([job.program, "--version"], text=True).split()[-1]
    with run_sandbar(job.program, arguments, job.scratch) as server:
        server.query('CREATE SCHEMA IF NOT EXISTS delta."default"')
        for table, location in workload.locations.items():
            server.query(register_table("default", table, location))
        yield server, version
