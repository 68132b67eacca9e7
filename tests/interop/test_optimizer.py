"""A property: no rule, operator, cache or number of tasks changes a query's rows.

Each seed makes tables and queries. $SANDBAR_SEEDS, such as `0-199` or `17`, chooses other seeds.
"""

import itertools
import os
import random
import re
from contextlib import ExitStack

import duckdb
import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatement, Error, NotSupportedError
from random_queries import Generator, Relation, Value
from random_tables import random_tables, write_table

FIRST_SEED, _, LAST_SEED = os.environ.get("SANDBAR_SEEDS", "0-1").partition("-")
QUERIES_PER_SEED = 25
SERVERS = (
    ("task.concurrency=2", "cache.max-size=256MB"),
    ("task.concurrency=1", "cache.max-size=0B"),
    ("task.concurrency=16", "cache.max-size=256MB"),
    ("task.concurrency=16", "cache.max-size=0B"),
)


@pytest.fixture(scope="module")
def servers(serve, warehouse):
    with ExitStack() as stack:
        yield {
            " ".join(settings): stack.enter_context(
                serve(f"--warehouse={warehouse}", *(f"--set={setting}" for setting in settings))
            )
            for settings in SERVERS
        }


@pytest.fixture(scope="module")
def rules(servers):
    """The server lists them when it is given a wrong one, so a new rule is tested at once."""
    with pytest.raises(Error) as refusal:
        next(iter(servers.values())).query("SET SESSION disabled_rules = 'unknown'")
    return re.search(r"a list from: (.*), or empty", str(refusal.value))[1].split(", ")


def load_tables(rng, warehouse, seed, peer):
    for number, (rows, domains) in enumerate(random_tables(rng)):
        name = f"random_{seed}_{number}"
        write_table(rng, warehouse / name, rows)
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


@pytest.mark.parametrize("seed", range(int(FIRST_SEED), int(LAST_SEED or FIRST_SEED) + 1))
def test_rows_equal_duckdbs_whatever_is_turned_off(servers, rules, warehouse, seed):
    rng, peer = random.Random(seed), duckdb.connect()
    # DuckDB's own runtime filters pass through a LIMIT, and change its rows.
    peer.sql("SET disabled_optimizers = 'join_filter_pushdown'")
    tables = list(load_tables(rng, warehouse, seed, peer))
    each_rule, each_server = itertools.cycle(rules), itertools.cycle(servers)

    def fault(generator, relation, runs):
        """Describes the smallest part of the query that goes wrong, if the whole does."""
        sql = generator.text(relation)
        check = (sql, peer.sql(sql).to_arrow_table(), relation.is_ordered)
        for name, disabled in runs:
            if problem := difference(servers[name], disabled, *check):
                for part in relation.inputs:
                    if smaller := fault(generator, part, [(name, disabled)]):
                        return smaller
                cures = [r for r in ("all", *rules) if not difference(servers[name], r, *check)]
                return f"{sql}\n  {problem}\n  {name}, off: '{disabled}'; right without: {cures}"
        return None

    faults, queries = [], supported_queries(seed, tables, peer, next(iter(servers.values())))
    for generator, query in itertools.islice(queries, QUERIES_PER_SEED):
        runs = [(name, "") for name in servers]
        runs += [(next(each_server), off) for off in ("all", next(each_rule), next(each_rule))]
        faults.append(fault(generator, query, runs))
    assert len(faults) == QUERIES_PER_SEED, "too many queries were refused"
    if any(faults):
        pytest.fail("\n\n".join(filter(None, faults)), pytrace=False)
