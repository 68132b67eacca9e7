"""TPC-H from tpchgen-cli, written to Delta by Python deltalake with its defaults."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")


def write_tpch(folder: Path, scale: float) -> None:
    """Writes each table to <folder>/<table>."""
    folder.mkdir(exist_ok=True)
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for table in TABLES:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            options = [f"--scale-factor={scale}", f"--tables={table}", f"--output-dir={scratch}"]
            subprocess.run(
                [generator, "parquet", "--quiet", "--field-ids=false", *options], check=True
            )
            with pq.ParquetFile(Path(scratch, f"{table}.parquet")) as file:
                batches = pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
                write_deltalake(folder / table, batches)
