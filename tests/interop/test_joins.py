"""A property: join rewrites, and the filters that joins and top-N send to scans, keep answers."""

import random
from collections import Counter

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from benchmarks.engines import arrow_rows

# Both tables have the same column names, so a filter that is routed by name goes astray.
FILES = {"big": (6, 4_500), "small": (2, 25)}
COLUMNS = ("id", "k", "v", "s", "p")

RELATIONS = (
    "{t}",
    "{t}",
    "(SELECT * FROM {t} WHERE v % 3 = 0)",
    "(SELECT id, v AS k, k AS v, s, p FROM {t})",
    "(SELECT id, coalesce(k, 7) AS k, v, s, p FROM {t})",
    "(SELECT * FROM {t} ORDER BY v, id LIMIT 40)",
    "(SELECT min(id) AS id, k, count(*) AS v, max(s) AS s, min(p) AS p FROM {t} GROUP BY k)",
    "(SELECT id, k, row_number() OVER (PARTITION BY p ORDER BY id) AS v, s, p FROM {t})",
    "(SELECT id, k, v, s, p FROM {t} UNION ALL SELECT -id - 1, v, k, s, p FROM small)",
    "(SELECT x.id, y.k, x.k AS v, y.s, x.p FROM {t} x LEFT JOIN small y ON x.id = y.id + 9)",
)
QUERIES = (
    "SELECT count(*), sum(a.v), sum(b.id) FROM {a} a {join} {b} b ON a.{key} {equals} b.{key}",
    "SELECT count(*), sum(c.id) FROM {a} a {join} {b} b ON a.{key} = b.{key} "
    "JOIN small c ON c.k {equals} {side}.{other}",
    "SELECT count(*), sum(b.id) FROM {a} a {join} {b} b ON a.s {equals} b.s WHERE a.k = b.k",
    "SELECT count(*), sum(c.id) FROM {a} a JOIN {b} b ON a.k {equals} b.k "
    "JOIN small c ON c.p = a.p",
    "SELECT {side}.{order}, a.id, b.id FROM {a} a {join} {b} b ON a.{key} = b.{key} "
    "ORDER BY 1 {direction}, 2 NULLS LAST, 3 NULLS LAST LIMIT 5",
    "SELECT count(*), sum(id) FROM {a} a WHERE {key} {maybe_not} IN (SELECT {key} FROM {b} b)",
    "SELECT count(*), sum(id) FROM {a} a WHERE {maybe_not} EXISTS "
    "(SELECT 1 FROM {b} b WHERE a.{key} = b.{key} AND a.v <> b.v)",
    "SELECT count(*), sum(id) FROM {a} a WHERE {order} = (SELECT max({order}) FROM {b} b)",
    "SELECT count(*) FROM (SELECT {key} FROM {a} a {set_operator} SELECT {key} FROM {b} b) c",
    "SELECT count(*) FROM (SELECT k, p FROM {a} a {set_operator} SELECT k, p FROM {b} b) c",
    "SELECT {order}, id FROM {a} a ORDER BY 1 {direction}, 2 LIMIT 7",
    "SELECT min({order}), max(id + v) FROM {a} a",
)
CHOICES = {
    "join": ("JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"),
    "key": ("id", "k", "s"),
    "other": ("k", "v"),
    "order": COLUMNS,
    "side": ("a", "b"),
    "equals": ("=", "=", "IS NOT DISTINCT FROM"),
    "direction": ("ASC NULLS LAST", "DESC NULLS LAST", "ASC NULLS FIRST", "DESC NULLS FIRST"),
    "maybe_not": ("", "NOT"),
    "set_operator": ("INTERSECT", "EXCEPT"),
}


def random_file(rng, number, rows):
    """Each file has its own ranges, so that filters can skip some."""

    def column(value):
        return [None if rng.random() < 3 / rows else value() for _ in range(rows)]

    return pa.table(
        {
            "id": range(number * rows, (number + 1) * rows),
            "k": column(lambda: rng.randrange(number * 2_000, number * 2_000 + 3_000)),
            "v": column(lambda: rng.randrange(5_000)),
            "s": column(lambda: f"{number}-{rng.randrange(2_000)}"),
            "p": pa.array([number or None] * rows, pa.int64()),
        }
    )


@pytest.fixture(scope="module")
def peer(warehouse):
    rng, peer = random.Random(0), duckdb.connect()
    # DuckDB's own runtime filters pass through a LIMIT, and change its rows.
    peer.sql("SET disabled_optimizers = 'join_filter_pushdown'")
    for name, (count, rows) in FILES.items():
        files = pa.concat_tables(random_file(rng, number, rows) for number in range(count))
        write_deltalake(warehouse / name, files, mode="overwrite", partition_by=["p"])
        peer.from_arrow(files).create(name)
    return peer


def random_query(rng):
    tables = rng.sample(list(FILES), 2)
    a, b = (rng.choice(RELATIONS).format(t=table) for table in tables)
    choices = {name: rng.choice(options) for name, options in CHOICES.items()}
    return rng.choice(QUERIES).format(a=a, b=b, **choices)


@pytest.mark.parametrize("seed", range(6))
def test_answers_equal_duckdbs(server, peer, seed):
    rng, wrong = random.Random(seed), []
    for sql in (random_query(rng) for _ in range(25)):
        expected = peer.sql(sql).fetchall()
        rows = list(arrow_rows(server.query(sql)))
        if Counter(rows) != Counter(expected):
            wrong.append(f"{sql}\n  gave {rows}\n  not {expected}")
    assert not wrong, "\n".join(wrong)


def test_a_row_with_a_null_field_is_a_key_like_any_other(table):
    rows = [{"a": 1, "b": "x"}, {"a": None, "b": "x"}, {"a": 2, "b": None}, {"a": 3, "b": "y"}]
    table.append({"id": range(4), "r": rows})
    both = f"SELECT r FROM {table.name} WHERE id < 3 INTERSECT SELECT r FROM {table.name}"
    assert table.server.query(both).num_rows == 3
