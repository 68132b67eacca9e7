"""TPC-H as it is, then with other query texts, and on tables without its regularities."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from benchmarks.data import tpch_variants
from benchmarks.options import Options
from benchmarks.suites.tpch import tpch_workload
from benchmarks.workload import Query, Suite, Workload

TABLE_VARIANTS = {
    "sparse-keys": tpch_variants.write_sparse_keys,
    "string-keys": tpch_variants.write_string_keys,
    "partitioned": tpch_variants.write_partitioned,
    "nulls-and-skew": tpch_variants.write_nulls_and_skew,
}
# For each query, what replaces the validation parameters, within the specification's ranges.
PARAMETERS = {
    "q1": {"1998-09-02": "1998-08-15"},
    "q2": {"= 15": "= 38", "BRASS": "STEEL", "EUROPE": "ASIA"},
    "q3": {"BUILDING": "MACHINERY", "1995-03-15": "1995-03-27"},
    "q4": {"1993-07-01": "1996-02-01", "1993-10-01": "1996-05-01"},
    "q5": {"ASIA": "AFRICA", "1994": "1996", "1995": "1997"},
    "q6": {"1994": "1997", "1995": "1998", "0.05": "0.02", "0.07": "0.04", "24": "25"},
    "q7": {"FRANCE": "JAPAN", "GERMANY": "PERU"},
    "q8": {"BRAZIL": "INDIA", "AMERICA": "ASIA", "ECONOMY ANODIZED STEEL": "SMALL PLATED TIN"},
    "q9": {"green": "orchid"},
    "q10": {"1993-10-01": "1994-06-01", "1994-01-01": "1994-09-01"},
    "q11": {"GERMANY": "KENYA"},
    "q12": {"'MAIL', 'SHIP'": "'TRUCK', 'FOB'", "1994": "1996", "1995": "1997"},
    "q13": {"special": "pending", "requests": "deposits"},
    "q14": {"1995-09-01": "1997-03-01", "1995-10-01": "1997-04-01"},
    "q15": {"1996-01-01": "1993-05-01", "1996-04-01": "1993-08-01"},
    "q16": {
        "#45": "#21",
        "MEDIUM POLISHED": "LARGE BRUSHED",
        "49, 14, 23, 45, 19, 3, 36, 9": "7, 41, 28, 12, 50, 33, 2, 20",
    },
    "q17": {"#23": "#52", "MED BOX": "JUMBO CAN"},
    "q18": {"300": "313"},
    "q19": {
        "#12": "#41",
        "#23": "#15",
        "#34": "#53",
        ">= 1\n": ">= 6\n",
        "1 + 10": "6 + 10",
        ">= 10": ">= 17",
        "10 + 10": "17 + 10",
        ">= 20": ">= 28",
        "20 + 10": "28 + 10",
    },
    "q20": {"forest": "ivory", "1994": "1996", "1995": "1997", "CANADA": "EGYPT"},
    "q21": {"SAUDI ARABIA": "ROMANIA"},
    "q22": {"'13', '31', '23', '29', '30', '18', '17'": "'10', '27', '34', '15', '22', '19', '25'"},
}
TABLE_LIST = re.compile(r"(?<=FROM\n)(?: +\w+(?: \w+)?,\n)+ +\w+(?: \w+)?(?=\n)")
COMPARED_AVERAGE = re.compile(r"avg\((l_quantity|c_acctbal)\)(?=\s+FROM)")


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    plain = tpch_workload(options.workspace, options.scale)
    workloads = [
        plain,
        _variant(plain, "other-parameters", _with_other_parameters),
        _variant(plain, "other-order", _with_tables_reversed),
    ]
    for name, write in TABLE_VARIANTS.items():
        variant = _variant(plain, name, lambda query: query.sql)
        folder = options.workspace.data(variant.name, partial(write, plain.folder))
        workloads.append(replace(variant, folder=folder))
    yield Suite(workloads, ["sandbar", "duckdb-parquet"])


def _variant(plain: Workload, name: str, text: Callable[[Query], str]) -> Workload:
    def rewritten(query: Query) -> Query:
        sql = text(query)
        # Trino's average of decimals keeps their scale, which can change what a filter keeps.
        duckdb_sql = COMPARED_AVERAGE.sub(r"round(CAST(\g<0> AS decimal(30, 10)), 2)", sql)
        return replace(query, sql=sql, duckdb_sql=duckdb_sql)

    return replace(plain, name=f"{plain.name}-{name}", queries=tuple(map(rewritten, plain.queries)))


def _with_other_parameters(query: Query) -> str:
    values = PARAMETERS[query.name]
    return re.sub("|".join(map(re.escape, values)), lambda old: values[old[0]], query.sql)


def _with_tables_reversed(query: Query) -> str:
    return TABLE_LIST.sub(lambda tables: ",\n".join(reversed(tables[0].split(",\n"))), query.sql)
