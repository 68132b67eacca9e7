"""A warehouse with tables of many files, made by Python deltalake."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import write_deltalake

FACTS, FILES, KINDS = 120_000, 12, 500


def write_in_files(path, columns, files):
    rows = pa.table(columns)
    step = len(rows) // files
    for start in range(0, len(rows), step):
        write_deltalake(path, rows.slice(start, step), mode="append")


@pytest.fixture(scope="session")
def facts_folder(tmp_path_factory):
    """`facts` is in the order of `id` and `run`, whose runs straddle files. `kind` is skewed, has
    NULLs, and has values that `kinds` lacks, as `kinds` has some that no fact has."""
    folder, rng, ids = tmp_path_factory.mktemp("facts"), random.Random(1), range(FACTS)
    start = dt.datetime(2024, 3, 1, tzinfo=dt.UTC)
    facts = {
        "id": ids,
        "run": [n // 7 for n in ids],
        "kind": [None if n % 17 == 0 else int(KINDS * rng.random() ** 4) for n in ids],
        "amount": pa.array([Decimal(rng.randrange(10**6)) / 100 for _ in ids], pa.decimal128(9, 2)),
        "note": [None if n % 29 == 0 else f"note {rng.randrange(5_000)}" for n in ids],
        "at": [start + dt.timedelta(seconds=30 * n) for n in ids],
    }
    write_in_files(folder / "facts", facts, FILES)
    keys = [None, *range(3, KINDS + 102)]
    kinds = {"kind": keys, "parent": [key and key // 4 for key in keys]}
    write_in_files(folder / "kinds", {**kinds, "name": [f"kind {key}" for key in keys]}, 4)
    return folder
