"""Sail's Spark Connect server and its client, both in the worker's process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any

from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

from benchmarks.engines import Connection, Job, arrow_rows


@contextmanager
def connect(job: Job) -> Iterator[Connection[Any]]:
    with ExitStack() as running:
        server = SparkConnectServer("127.0.0.1", 0)
        server.start()
        running.callback(server.stop)
        host, port = server.listening_address
        spark = SparkSession.builder.remote(f"sc://{host}:{port}").create()
        running.callback(spark.stop)

        def open_table(table: str, location: str) -> None:
            spark.read.format("delta").load(location).createOrReplaceTempView(table)

        yield Connection(
            version("pysail"), open_table, lambda sql: spark.sql(sql).toArrow(), arrow_rows
        )
