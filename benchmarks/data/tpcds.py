"""TPC-DS from DuckDB's tpcds extension, written to Delta by Python deltalake with its defaults."""

from pathlib import Path

from deltalake import write_deltalake

from benchmarks.engines.duckdb import load_extension, open_database


def write_tpcds(folder: Path, scale: float) -> None:
    """Writes each table to <folder>/<table>, and the text of query N to <folder>/qN.sql."""
    folder.mkdir(exist_ok=True)
    with open_database(folder) as database:
        load_extension(database, "tpcds")
        database.execute(f"CALL dsdgen(sf = {scale})")
        for (table,) in database.execute("SHOW TABLES").fetchall():
            write_deltalake(folder / table, database.execute(f"FROM {table}").to_arrow_reader())
        for number, text in database.execute("FROM tpcds_queries()").fetchall():
            (folder / f"q{number}.sql").write_text(text)
