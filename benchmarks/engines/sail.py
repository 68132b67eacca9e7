"""Sail's Spark Connect server and its client, both in the worker's process."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

from benchmarks.engines import Connection, Job, arrow_rows


@contextmanager
def connect(job: Job) -> Iterator[Connection[Any]]:
    server = SparkConnectServer("127.0.0.1", 0)
    server.start()
    try:
        host, port = server.listening_address
        with SparkSession.builder.remote(f"sc://{host}:{port}").create() as spark:
            for table, location in job.workload.locations.items():
                spark.read.format("delta").load(location).createOrReplaceTempView(table)
            yield Connection(version("pysail"), lambda sql: spark.sql(sql).toArrow(), arrow_rows)
    finally:
        server.stop()
