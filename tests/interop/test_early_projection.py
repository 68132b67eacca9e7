"""A value is computed beneath a join only where that gives the same rows, which are DuckDB's."""

import random
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from benchmarks.engines import arrow_rows

ROWS = 3_000
JOINED = "sales JOIN tickets ON sale = ticket"


@pytest.fixture(scope="module")
def peer(warehouse):
    rng, peer = random.Random(0), duckdb.connect()

    def amounts():
        values = (rng.choice((None, *range(1, 30))) for _ in range(ROWS))
        return pa.array([value and Decimal(value) / 4 for value in values], pa.decimal128(9, 2))

    # Only the first sale has no ticket, and only it cannot be divided.
    sales = {"sale": range(ROWS), "price": amounts(), "rate": amounts(), "units": range(ROWS)}
    tickets = {"ticket": range(1, ROWS + 1), "till": [rng.randrange(5) for _ in range(ROWS)]}
    for name, columns in (("sales", sales), ("tickets", tickets)):
        write_deltalake(warehouse / name, pa.table(columns), mode="overwrite")
        peer.from_arrow(pa.table(columns)).create(name)
    return peer


@pytest.mark.parametrize(
    ("sql", "is_early"),
    [
        (f"SELECT till, price * rate FROM {JOINED}", True),
        (f"SELECT till, sum(price * rate), count(*) FROM {JOINED} GROUP BY till, ticket", True),
        (f"SELECT till, coalesce(price * rate, 1) + 1 FROM {JOINED} WHERE till <> units", True),
        ("SELECT till, price * rate FROM sales LEFT JOIN tickets ON sale = ticket", True),
        (f"SELECT till, price * rate, price FROM {JOINED}", False),
        (f"SELECT till, price * rate FROM {JOINED} AND price > till", False),
        (f"SELECT till, price * rate FROM {JOINED} WHERE till = 0", False),
        (f"SELECT till, price * rate + 100 % units FROM {JOINED}", False),
        ("SELECT coalesce(price * rate, 1) FROM sales RIGHT JOIN tickets ON sale = ticket", False),
        ("SELECT coalesce(price * rate, 1) FROM sales FULL JOIN tickets ON sale = ticket", False),
    ],
)
def test_values_beneath_joins(server, peer, sql, is_early):
    assert Counter(arrow_rows(server.query(sql))) == Counter(peer.sql(sql).fetchall())
    plan = "\n".join(server.query(f"EXPLAIN {sql}")[0].to_pylist())
    assert ("multiply(" in plan.partition("join_type=")[2]) == is_early, plan


def test_distinct_values_in_their_own_order(server, peer):
    sql = f"SELECT array_agg(DISTINCT price * rate ORDER BY price * rate) FROM {JOINED}"
    assert list(arrow_rows(server.query(sql))) == peer.sql(sql).fetchall()
