"""Seeded queries that mean the same in Trino and DuckDB, and have exactly one right answer.

A query is a tree of relations, each of which names its columns c0, c1 and so on.
"""

import itertools
from dataclasses import dataclass, field, replace

import pyarrow as pa
from random_tables import Domain

# The most pairs of rows that a join's keys may match.
MAX_PAIRS = 150_000
COUNTS = Domain("integer", [pa.int64()], [0, 1, 2, 3, 5, 20])
TRUTHS = Domain("boolean", [pa.bool_()], [False, True])
NUMBERS = ("integer", "decimal", "double")
# Values that have no literals here, so that they are only compared with each other and counted.
OPAQUE = ("binary", "wide")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
JOINS = ("JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
DIRECTIONS = ("", " DESC", " NULLS FIRST", " DESC NULLS FIRST")
FRAMES = (
    "",
    "",
    "ROWS UNBOUNDED PRECEDING",
    "ROWS 2 PRECEDING",
    "ROWS BETWEEN 1 PRECEDING AND 3 FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
)


@dataclass(frozen=True)
class Value:
    sql: str
    domain: Domain
    """Where literals to compare it with come from."""
    is_small: bool = False


@dataclass(frozen=True)
class Relation:
    sql: str
    """A table's name, or a query in parentheses."""
    columns: list[Value]
    rows: int
    """At most."""
    inputs: list["Relation"] = field(default_factory=list)
    is_ordered: bool = False


@dataclass(frozen=True)
class Scope:
    """A FROM clause."""

    sql: str
    values: list[Value]
    rows: int
    inputs: list[Relation]


def listed(values):
    return ", ".join(value.sql for value in values)


class Generator:
    """Makes one query. `peer` has the tables, and tells how large a join would be."""

    def __init__(self, rng, tables, peer):
        self.rng, self.tables, self.peer = rng, list(tables), peer
        self.named, self.aliases = [], itertools.count()

    def query(self):
        if self.chance(0.25):
            shared = self.relation(self.rng.randint(1, 2), is_root=True)
            self.named.append(f"shared AS {shared.sql}")
            self.tables += [replace(shared, sql="shared", inputs=[shared], is_ordered=False)] * 6
        return self.relation(self.rng.randint(1, 3), is_root=True)

    def text(self, relation):
        is_query = relation.sql.startswith("(")
        return self.prefix() + (relation.sql[1:-1] if is_query else f"SELECT * FROM {relation.sql}")

    def prefix(self):
        return f"WITH {', '.join(self.named)} " if self.named else ""

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, values, most):
        return self.rng.sample(values, self.rng.randint(1, min(most, len(values))))

    def relation(self, depth, is_root=False):
        if depth == 0 or (not is_root and self.chance(0.35)):
            return self.rng.choice(self.tables)
        makers = (self.select, self.group, self.subqueries, self.window, self.top, self.combine)
        [make] = self.rng.choices(makers, (4, 6, 4, 3, 2, 1))
        return make(self.source(depth - 1), depth - 1)

    def output(self, scope, values, rest="", inputs=(), distinct=""):
        items = ", ".join(f"{value.sql} AS c{place}" for place, value in enumerate(values))
        sql = f"(SELECT {distinct}{items} FROM {scope.sql}{rest})"
        columns = [replace(value, sql=f"c{place}") for place, value in enumerate(values)]
        return Relation(sql, columns, max(scope.rows, 1), [*scope.inputs, *inputs])

    # FROM and WHERE

    def scope(self, relation):
        alias = f"r{next(self.aliases)}"
        values = [replace(column, sql=f"{alias}.{column.sql}") for column in relation.columns]
        return Scope(f"{relation.sql} {alias}", values, relation.rows, [relation])

    def source(self, depth):
        """One to six relations. It ends in a WHERE clause, which more conditions may follow."""
        joined, filters = self.scope(self.relation(depth)), []
        tables, uses_commas = [joined.sql], self.chance(0.3)
        for _ in range(self.rng.choice((0, 0, 0, 1, 1, 1, 2, 2, 3, 5))):
            other = self.scope(self.relation(depth if self.chance(0.5) else 0))
            if not (match := self.match(joined, other)):
                continue
            condition, pairs = match
            if self.chance(0.3):
                condition += f" AND {self.residual(joined, other)}"
            kind = "JOIN" if uses_commas else self.rng.choice(JOINS)
            joined = Scope(
                f"{joined.sql} {kind} {other.sql} ON {condition}",
                joined.values + other.values,
                pairs + joined.rows + other.rows,
                joined.inputs + other.inputs,
            )
            tables.append(other.sql)
            filters += [condition] * uses_commas
        filters += [self.condition(joined.values) for _ in range(self.rng.choice((0, 0, 1, 1, 2)))]
        sql = ", ".join(self.rng.sample(tables, len(tables))) if uses_commas else joined.sql
        return replace(joined, sql=f"{sql} WHERE {' AND '.join(filters) or 'true'}")

    def alike(self, left, right):
        return [(a, b) for a in left for b in right if a.domain is b.domain]

    def match(self, left, right, null_safe=0.12):
        """A condition on one to three keys, and the most pairs that meet it, unless too many."""
        if not (candidates := self.alike(left.values, right.values)):
            return None
        keys = self.some(candidates, self.rng.choice((1, 1, 1, 2, 3)))
        equals = ["IS NOT DISTINCT FROM" if self.chance(null_safe) else "=" for _ in keys]
        pairs = left.rows * right.rows
        if pairs > MAX_PAIRS:
            a, b = (
                f"(SELECT count(*), {listed(values)} FROM {side.sql} GROUP BY ALL) "
                f"AS {name} (n, {', '.join(f'k{place}' for place in range(len(keys)))})"
                for name, side, values in zip(
                    "ab", (left, right), zip(*keys, strict=True), strict=True
                )
            )
            on = " AND ".join(f"a.k{n} {equal} b.k{n}" for n, equal in enumerate(equals))
            count = f"{self.prefix()}SELECT coalesce(sum(a.n * b.n), 0) FROM {a} JOIN {b} ON {on}"
            [(pairs,)] = self.peer.sql(count).fetchall()
        tests = (f"({a.sql} {equal} {b.sql})" for (a, b), equal in zip(keys, equals, strict=True))
        return (" AND ".join(tests), pairs) if pairs <= MAX_PAIRS else None

    def residual(self, left, right):
        if self.chance(0.5):
            a, b = self.rng.choice(self.alike(left.values, right.values))
            return f"{a.sql} {self.rng.choice(COMPARISONS)} {b.sql}"
        one, other = self.condition(left.values), self.condition(right.values)
        return self.rng.choice((one, other, f"({one} OR {other})"))

    # Expressions

    def condition(self, values):
        rng, value = self.rng, self.rng.choice(values)
        if self.chance(0.2):
            a, b, c = (self.condition(values) for _ in range(3))
            return rng.choice((f"({a} OR {b})", f"(NOT {a})", f"({a} AND {b} OR {a} AND {c})"))
        if value.domain.kind in OPAQUE or self.chance(0.12):
            return f"({value.sql} IS {rng.choice(('', 'NOT ', 'NOT '))}NULL)"
        a, b, c = (value.domain.literal(rng) for _ in range(3))
        _, other = rng.choice(self.alike([value], values))
        tests = [f"{rng.choice(COMPARISONS[1:])} {a}"] * 5 + [
            f"{rng.choice(COMPARISONS)} {other.sql}",
            f"{rng.choice(('', 'NOT '))}BETWEEN least({a}, {b}) AND greatest({a}, {b})",
            f"{rng.choice(('', 'NOT '))}IN ({a}, {b}, {c})",
            f"IS DISTINCT FROM {a}",
        ]
        if value.domain.kind == "text":
            tests += ["LIKE '%1%'", "NOT LIKE '%a_'", "LIKE '%1%2%'", "LIKE 'a%'", "LIKE '%1_%'"]
        return f"({value.sql} {rng.choice(tests)})"

    def expression(self, values):
        rng, value = self.rng, self.rng.choice(values)
        kind = value.domain.kind
        if kind in OPAQUE or self.chance(0.75):
            return value
        _, other = rng.choice(self.alike([value], values))
        branches = (f"WHEN {self.condition(values)} THEN {it.sql}" for it in (value, other))
        choice = f"CASE {' '.join(branches)} ELSE {value.domain.literal(rng)} END"
        forms = [
            Value(choice, value.domain, value.is_small and other.is_small),
            replace(value, sql=f"coalesce({value.sql}, {value.domain.literal(rng)})"),
            replace(value, sql=f"CASE WHEN {self.condition(values)} THEN {value.sql} END"),
            Value(self.condition(values), TRUTHS),
        ]
        if kind == "integer":
            forms += [Value(f"({value.sql} % 7)", COUNTS, is_small=True)] * 2
        if kind in NUMBERS and value.is_small:
            wide = f"CAST({value.sql} AS bigint)" if kind == "integer" else value.sql
            forms += [Value(f"({wide} + 1)", value.domain)]
        if kind == "text":
            forms += [Value(f"substr({value.sql}, 1, {rng.choice((1, 5, 12))})", value.domain)]
        return rng.choice(forms)

    def expressions(self, scope, most):
        made = (self.expression(scope.values) for _ in range(self.rng.randint(1, most)))
        return list({value.sql: value for value in made}.values())

    def aggregate(self, values, may_be_distinct=True):
        rng, value = self.rng, self.expression(values)
        kind, sql = value.domain.kind, value.sql
        distinct = "DISTINCT " if may_be_distinct and self.chance(0.25) else ""
        calls = [Value("count(*)", COUNTS), Value(f"count({distinct}{sql})", COUNTS)]
        if kind not in OPAQUE:
            calls += [replace(value, sql=f"{rng.choice(('min', 'max'))}({sql})")]
        if kind == "boolean":
            calls += [Value(f"{rng.choice(('bool_and', 'bool_or'))}({sql})", TRUTHS)]
        if kind == "double" and value.is_small:
            calls += [Value(f"sum({distinct}CAST({sql} AS double))", value.domain)] * 2
        elif kind in NUMBERS and value.is_small:
            calls += [Value(f"sum({distinct}{sql})", value.domain)] * 3
            if kind == "decimal":
                calls += [Value(f"sum({sql} * (1 - {sql}))", replace(value.domain, kind="wide"))]
        elif kind in ("integer", "decimal"):
            wide = f"sum({distinct}CAST({sql} AS decimal(38, 2)))"
            calls += [Value(wide, replace(value.domain, kind="wide"))] * 2
        call = rng.choice(calls)
        if self.chance(0.15):
            return replace(call, sql=f"{call.sql} FILTER (WHERE {self.condition(values)})")
        return call

    def order(self, values):
        return ", ".join(value.sql + self.rng.choice(DIRECTIONS) for value in values)

    # Relations

    def select(self, scope, _):
        distinct = "DISTINCT " if self.chance(0.2) else ""
        return self.output(scope, self.expressions(scope, 6), distinct=distinct)

    def group(self, scope, _):
        rng = self.rng
        calls = [self.aggregate(scope.values) for _ in range(rng.randint(1, 4))]
        if self.chance(0.2):
            return replace(self.output(scope, calls), rows=1)
        if self.chance(0.15):
            keys = self.some(scope.values, 3)
            sets = f"GROUPING SETS (({listed(keys)}), ({keys[-1].sql}), ())"
            by = rng.choice((f"ROLLUP ({listed(keys)})", f"CUBE ({listed(keys)})", sets))
            calls.append(Value(f"grouping({listed(keys)})", COUNTS))
            scope = replace(scope, rows=scope.rows * 2 ** len(keys) + 2)
        else:
            keys = self.expressions(scope, rng.choice((1, 1, 2, 3, 7)))
            by = ", ".join(str(place + 1) for place in range(len(keys)))
        having = f" HAVING {self.condition(calls)}" if self.chance(0.2) else ""
        return self.output(scope, keys + calls, f" GROUP BY {by}{having}")

    def subqueries(self, scope, depth):
        """In WHERE, alone or under OR, or among the outputs."""
        values, rest, inputs = self.some(scope.values, 4), "", []
        for _ in range(self.rng.choice((1, 1, 2))):
            inner = self.scope(self.relation(depth))
            inputs += inner.inputs
            found = self.subquery(scope, inner)
            test = found.sql if found.domain is TRUTHS else self.condition([found])
            if self.chance(0.25):
                values.append(found)
            elif self.chance(0.2):
                rest += f" AND ({test} OR {self.condition(scope.values)})"
            else:
                rest += f" AND {test}"
        return self.output(scope, values, rest, inputs)

    def subquery(self, outer, inner):
        rng, maybe_not = self.rng, self.rng.choice(("", "NOT "))
        filters = [self.condition(inner.values)] if self.chance(0.4) else []
        match = self.match(outer, inner, null_safe=0.05) if self.chance(0.65) else None
        if match:
            filters.append(match[0])
            if self.chance(0.35):
                filters.append(self.residual(outer, inner))
        rest = f"FROM {inner.sql} WHERE {' AND '.join(filters) or 'true'}"
        pairs, form = self.alike(outer.values, inner.values), rng.random()
        if not pairs or form < (0.5 if match else 0.1):
            return Value(f"({maybe_not}EXISTS (SELECT 1 {rest}))", TRUTHS)
        a, b = rng.choice(pairs)
        if form < 0.65 or a.domain.kind in OPAQUE:
            return Value(f"({a.sql} {maybe_not}IN (SELECT {b.sql} {rest}))", TRUTHS)
        if form < 0.85:
            extreme = f"(SELECT {rng.choice(('min', 'max'))}({b.sql}) {rest})"
            return Value(f"({a.sql} {rng.choice(COMPARISONS)} {extreme})", TRUTHS)
        call = self.aggregate(inner.values)
        return replace(call, sql=f"(SELECT {call.sql} {rest})")

    def window(self, scope, _):
        rng, values = self.rng, self.some(scope.values, 4)
        keys = self.some(values, 2) if self.chance(0.85) else []
        by = f"PARTITION BY {listed(keys)}" if keys else ""
        # Rows that tie in this order are the same, so it does not matter which comes first.
        total = f"{by} ORDER BY {self.order(rng.sample(values, len(values)))}"
        with_ties = f"{by} ORDER BY {self.order(self.some(values, 2))}"

        def call():
            value, folded = rng.choice(values), self.aggregate(values, may_be_distinct=False)
            default = "NULL" if value.domain.kind in OPAQUE else value.domain.literal(rng)
            shift = rng.choice(("", ", 2", f", 1, {default}"))
            frame = rng.choice(FRAMES)
            edge = rng.choice(("first_value", "last_value"))
            forms = [
                Value(f"row_number() OVER ({total})", COUNTS),
                Value(f"{rng.choice(('rank', 'dense_rank'))}() OVER ({with_ties})", COUNTS),
                Value(f"ntile(3) OVER ({total})", COUNTS),
                replace(
                    value, sql=f"{rng.choice(('lag', 'lead'))}({value.sql}{shift}) OVER ({total})"
                ),
                replace(value, sql=f"{edge}({value.sql}) OVER ({total} {frame})"),
                replace(folded, sql=f"{folded.sql} OVER ({rng.choice((by, with_ties))})"),
                replace(folded, sql=f"{folded.sql} OVER ({total} {frame})"),
            ]
            return rng.choices(forms, (4, 4, 1, 3, 1, 4, 2))[0]

        calls = [call() for _ in range(rng.choice((1, 1, 2, 3)))]
        windowed = self.output(scope, values + calls)
        if calls[-1].domain is not COUNTS or self.chance(0.4):
            return windowed
        outer = self.scope(windowed)
        first = rng.choice(("= 1", "<= 1", "< 3", "<= 10", "= 2", "< 1"))
        return self.output(outer, outer.values, f" WHERE {outer.values[-1].sql} {first}")

    def top(self, scope, _):
        values = self.expressions(scope, 4)
        places = [replace(value, sql=str(place + 1)) for place, value in enumerate(values)]
        limit = self.rng.choice((0, 1, 1, 5, 5, 40, 40, 1_000, 9_000))
        offset = " OFFSET 3" if self.chance(0.15) else ""
        top = self.output(scope, values, f" ORDER BY {self.order(places)}{offset} LIMIT {limit}")
        return replace(top, rows=min(top.rows, limit), is_ordered=True)

    def combine(self, scope, depth):
        other = self.source(depth)
        if not (pairs := self.alike(scope.values, other.values)):
            return self.select(scope, depth)
        ours, theirs = zip(*self.some(pairs, 3), strict=True)
        left, right = self.output(scope, ours), self.output(other, theirs)
        operator = self.rng.choice(("UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT"))
        columns = [
            replace(a, is_small=a.is_small and b.is_small)
            for a, b in zip(left.columns, right.columns, strict=True)
        ]
        sql = f"({left.sql} {operator} {right.sql})"
        return Relation(sql, columns, left.rows + right.rows, [left, right])
