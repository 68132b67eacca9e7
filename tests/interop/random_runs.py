"""Loads random tables, picks random queries on them, and compares a server's rows with others."""

import os
import random

import duckdb
import pyarrow as pa
from adbc_driver_manager import AdbcStatement, Error, NotSupportedError
from random_queries import Generator, Relation, Value
from random_tables import random_tables, write_table

QUERIES_PER_SEED = 25


def seeds(default):
    """$SANDBAR_SEEDS, such as `0-199` or `17`."""
    first, _, last = os.environ.get("SANDBAR_SEEDS", default).partition("-")
    return range(int(first), int(last or first) + 1)


def open_peer():
    peer = duckdb.connect()
    # DuckDB's own runtime filters pass through a LIMIT, and change its rows.
    peer.sql("SET disabled_optimizers = 'join_filter_pushdown'")
    return peer


def load_tables(rng, warehouse, seed, peer, most_files=4):
    for number, (rows, domains) in enumerate(random_tables(rng)):
        name = f"random_{seed}_{number}"
        write_table(rng, warehouse / name, rows, most_files)
        peer.from_arrow(rows).create(name)
        columns = [Value(f"c{n}", domain, domain.is_small) for n, domain in enumerate(domains)]
        # The first table has hardly any rows, and would leave too many results empty.
        yield from [Relation(name, columns, rows.num_rows)] * (3 if number else 1)


def supported_queries(seed, tables, peer, server):
    """Each engine refuses some correlated subqueries: Sandbar those on a window's values."""
    for number in range(2 * QUERIES_PER_SEED):
        generator = Generator(random.Random(f"{seed} {number}"), tables, peer)
        try:
            query = generator.query()
            peer.execute(f"EXPLAIN {generator.text(query)}")
        except duckdb.NotImplementedException:
            continue
        with AdbcStatement(server.connection) as statement:
            statement.set_sql_query(generator.text(query))
            try:
                statement.execute_schema()
            except NotSupportedError as error:
                if "may differ between two runs" in str(error):
                    continue
                raise
        yield generator, query


def difference(server, disabled, sql, expected, is_ordered):
    server.query(f"SET SESSION disabled_rules = '{disabled}'")
    try:
        actual = server.query(sql)
    except (Error, OSError, pa.ArrowException) as error:
        return f"failed: {error}"
    if actual.num_rows != expected.num_rows:
        return f"gave {actual.num_rows} rows, not {expected.num_rows}"
    expected = expected.cast(actual.schema)
    if not is_ordered:
        keys = [(name, "ascending") for name in actual.column_names]
        actual, expected = actual.sort_by(keys), expected.sort_by(keys)
    if actual.equals(expected):
        return None
    pairs = zip(actual.to_pylist(), expected.to_pylist(), strict=True)
    return next(f"gave {got}, not {wanted}" for got, wanted in pairs if got != wanted)
