"""A table in the test server's warehouse, and the log actions to write one as Spark would."""

import json
import uuid
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

from benchmarks.engines import arrow_rows
from benchmarks.services.sandbar import Sandbar


@dataclass(frozen=True)
class Table:
    server: Sandbar
    path: Path

    @property
    def name(self):
        return self.path.name

    def append(self, columns, **options):
        """One commit by Python deltalake."""
        write_deltalake(self.path, pa.table(columns), mode="append", **options)

    def select(self, columns, clauses=""):
        """The rows, read twice: with the cache on, once to fill it and once from it."""
        sql = f"SELECT {columns} FROM {self.name} {clauses}"
        first, second = (list(arrow_rows(self.server.query(sql))) for _ in range(2))
        assert first == second, f"a repeat of `{sql}` gave other rows"
        return first

    def write_file(self, name, columns, partition_values=None, stats=None, **parquet_options):
        """Writes a Parquet file, and returns the action that adds it."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = pa.table(columns)
        pq.write_table(rows, path, store_schema=False, **parquet_options)
        add = {
            "path": quote(name, safe="/="),
            "partitionValues": partition_values or {},
            "size": path.stat().st_size,
            "modificationTime": 0,
            "dataChange": True,
            "stats": json.dumps({"numRecords": rows.num_rows, **(stats or {})}),
        }
        return {"add": add}


def field(name, delta_type, metadata=None):
    return {"name": name, "type": delta_type, "nullable": True, "metadata": metadata or {}}


def create_table(*fields, partition_columns=(), configuration=None, versions=(1, 2)):
    """The actions that a table's first commit starts with."""
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": partition_columns,
        "configuration": configuration or {},
        "createdTime": 0,
    }
    protocol = {"minReaderVersion": versions[0], "minWriterVersion": versions[1]}
    return [{"protocol": protocol}, {"metaData": metadata}]
