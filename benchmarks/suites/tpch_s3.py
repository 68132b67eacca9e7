"""TPC-H on local disk, and on a MinIO server that shares the machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.options import Options
from benchmarks.services.minio import BUCKET, install_minio, run_minio, s3_filesystem, upload
from benchmarks.suites.tpch import tpch_workload
from benchmarks.workload import Suite


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    local = tpch_workload(options.workspace, options.scale)
    with (
        tempfile.TemporaryDirectory(dir=options.workspace.root, prefix="scratch-") as scratch,
        run_minio(install_minio(options.workspace), Path(scratch)) as s3,
    ):
        for table in local.tables:
            upload(local.folder / table, s3_filesystem(s3), f"{BUCKET}/{table}")
        remote = replace(local, name=f"{local.name}-s3", s3=s3, s3_prefix=f"s3://{BUCKET}")
        yield Suite([local, remote], ["sandbar", "sandbar-cache-off", "duckdb-delta"])
