"""A property: no rule, operator, cache or number of tasks changes a query's rows.

Each seed makes tables and queries. $SANDBAR_SEEDS, such as `0-199` or `17`, chooses other seeds.
"""

import itertools
import random
import re
from contextlib import ExitStack

import pytest
from adbc_driver_manager import Error
from random_runs import (
    QUERIES_PER_SEED,
    difference,
    load_tables,
    open_peer,
    seeds,
    supported_queries,
)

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


@pytest.mark.parametrize("seed", seeds("0-1"))
def test_rows_equal_duckdbs_whatever_is_turned_off(servers, rules, warehouse, seed):
    rng, peer = random.Random(seed), open_peer()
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
