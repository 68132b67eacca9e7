"""A table that is mostly log: a commit a day, each adding a partition of small files."""

import datetime as dt
import json
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from benchmarks.data.delta_log import Action, read_commit, write_commit

COMMITS = 1_000
FILES_PER_COMMIT = 100
ROWS_PER_FILE = 100
FIRST_DAY = dt.date(2022, 1, 1)
# What delta-rs uses for a table without `delta.checkpointInterval`.
CHECKPOINT_INTERVAL = 100


def day_of(version: int) -> dt.date:
    return FIRST_DAY + dt.timedelta(days=version)


def write_big_log(table: Path) -> None:
    schema = pa.schema({"id": pa.int64(), "amount": pa.int64(), "day": pa.date32()})
    DeltaTable.create(table, schema, partition_by=["day"])
    creation = [action for action in read_commit(table, 0) if "commitInfo" not in action]
    for version in range(COMMITS):
        first_file = version * FILES_PER_COMMIT
        numbers = range(first_file, first_file + FILES_PER_COMMIT)
        adds = [_write_file(table, day_of(version), number) for number in numbers]
        info = {"commitInfo": {"timestamp": time.time_ns() // 10**6, "operation": "WRITE"}}
        write_commit(table, version, [info, *(creation if version == 0 else []), *adds])
        if (version + 1) % CHECKPOINT_INTERVAL == 0:
            DeltaTable(table).create_checkpoint()


def _write_file(table: Path, day: dt.date, number: int) -> Action:
    ids = pa.arange(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
    rows = pa.table({"id": ids, "amount": pc.bit_wise_and(pc.multiply(ids, 7919), 1023)})
    name = f"day={day}/part-{number:06}.snappy.parquet"
    (table / name).parent.mkdir(exist_ok=True)
    pq.write_table(rows, table / name, store_schema=False)
    bounds = {column: pc.min_max(rows[column]).as_py() for column in rows.column_names}
    stats = {
        "numRecords": rows.num_rows,
        "minValues": {column: bound["min"] for column, bound in bounds.items()},
        "maxValues": {column: bound["max"] for column, bound in bounds.items()},
        "nullCount": dict.fromkeys(bounds, 0),
    }
    status = (table / name).stat()
    return {
        "add": {
            "path": name,
            "partitionValues": {"day": str(day)},
            "size": status.st_size,
            "modificationTime": status.st_mtime_ns // 10**6,
            "dataChange": True,
            "stats": json.dumps(stats, separators=(",", ":")),
        }
    }
