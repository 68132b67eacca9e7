"""A Sandbar server with default settings, queried over loopback."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import psycopg

from benchmarks.engines import Connection, Job, arrow_rows
from benchmarks.services.sandbar import Sandbar, parse_csv, run_sandbar, write_catalog
from benchmarks.sql import register_table


@contextmanager
def over_flight(job: Job) -> Iterator[Connection[Any]]:
    with _serve(job) as (_, connection):
        yield connection


@contextmanager
def without_cache(job: Job) -> Iterator[Connection[Any]]:
    with _serve(replace(job, settings=[*job.settings, "cache.max-size=0B"])) as (_, connection):
        yield connection


@contextmanager
def over_postgres(job: Job) -> Iterator[Connection[Any]]:
    with (
        _serve(job) as (server, connection),
        psycopg.connect(server.postgres_uri, autocommit=True, prepare_threshold=None) as client,
    ):
        yield replace(connection, execute=lambda sql: client.execute(sql).fetchall(), rows=list)


@contextmanager
def through_psql(job: Job) -> Iterator[Connection[Any]]:
    with _serve(job) as (server, connection):
        yield replace(connection, execute=server.psql, rows=parse_csv)


@contextmanager
def _serve(job: Job) -> Iterator[tuple[Sandbar, Connection[Any]]]:
    assert job.program is not None
    workload = job.workload
    conf = write_catalog(job.scratch, workload.s3.catalog_properties() if workload.s3 else {})
    arguments = [f"--conf={conf}", f"--allow-location={workload.root}"]
    arguments += [f"--set={setting}" for setting in job.settings]
    version = subprocess.check_output([job.program, "--version"], text=True).split()[-1]
    with run_sandbar(job.program, arguments, job.scratch) as server:

        def open_table(table: str, location: str) -> None:
            server.query(register_table("default", table, location))

        server.query('CREATE SCHEMA IF NOT EXISTS delta."default"')
        yield server, Connection(version, open_table, server.query, arrow_rows, server.pid)
