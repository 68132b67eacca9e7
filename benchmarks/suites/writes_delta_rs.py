"""One write of the `writes` suite with Python deltalake. Prints its seconds and peak memory."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from deltalake import DeltaTable, QueryBuilder, WriterProperties, write_deltalake

from benchmarks.machine import peak_memory_bytes

# The rows are scattered over every file and row group.
ONE_PERCENT = "l_partkey % 100 = 0"
MATCH = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
# delta-rs's default.
TARGET_FILE_BYTES = 100 << 20


def _rows(table: Path) -> Any:
    return QueryBuilder().register("t", DeltaTable(table)).execute("SELECT * FROM t")


def write(name: str, folder: Path) -> None:
    result = folder / "result"
    match name:
        case "ctas":
            write_deltalake(result, _rows(folder / "lineitem"))
        case "delete":
            DeltaTable(result).delete(ONE_PERCENT)
        case "update":
            DeltaTable(result).update({"l_quantity": "l_quantity + 1"}, predicate=ONE_PERCENT)
        case "merge":
            changes = _rows(folder / "changes").read_all()
            merge = DeltaTable(result).merge(changes, MATCH, source_alias="s", target_alias="t")
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
        case "compact":
            snappy = WriterProperties(compression="SNAPPY")
            DeltaTable(result).optimize.compact(writer_properties=snappy)


if __name__ == "__main__":
    start = time.perf_counter()
    write(sys.argv[1], Path(sys.argv[2]))
    print(json.dumps([time.perf_counter() - start, peak_memory_bytes(os.getpid())]))
