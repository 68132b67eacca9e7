"""Seeded Delta tables of random schemas, whose columns share values so that joins find matches."""

import datetime as dt
import itertools
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
from deltalake import WriterProperties, write_deltalake

SQL_TYPES = {
    pa.int8(): "tinyint",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.decimal128(9, 2): "decimal(9, 2)",
    pa.decimal128(18, 2): "decimal(18, 2)",
    pa.decimal128(30, 2): "decimal(30, 2)",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp(6)",
    pa.float32(): "real",
    pa.float64(): "double",
    pa.bool_(): "boolean",
    pa.string(): "varchar",
    pa.binary(): "varbinary",
}
# A block keeps offsets from its minimum in 1, 2, 4 or 8 bytes.
EDGES = [2**bits + step for bits in (7, 8, 15, 16, 31, 32) for step in (-1, 0, 1)]
# A block has 8,192 rows.
SIZES = ((0, 1, 3), (20, 60), (300, 1_500), (8_191, 8_192, 8_193, 12_000), (25_000, 70_000))


@dataclass(frozen=True, eq=False)
class Domain:
    kind: str
    types: list
    values: list
    is_small: bool = False
    """Whether sums and products of the values are exact, and far from overflowing."""

    def literal(self, rng):
        value = rng.choice(self.values)
        if self.kind == "text":
            return f"'{value}'"
        if self.kind == "integer" and abs(value) < 2**63:
            return f"({value})"
        return f"CAST('{value}' AS {SQL_TYPES[self.types[-1]]})"


def integers(rng, count):
    shape = rng.choice(("dense", "dense", "stepped", "sparse", "edges", "extremes"))
    if shape == "dense":
        start = rng.choice((0, 1, -count // 2, -128, 127 - count, 2**31 - count, 2**63 - count))
        return range(start, start + count)
    if shape == "stepped":
        step = rng.choice((3, 32, 4_099, 2**20))
        return range(0, count * step, step)
    if shape == "sparse":
        return [rng.randrange(-(2**63), 2**63) for _ in range(count)]
    if shape == "edges":
        base, span = rng.choice((0, -1, -(2**31), -(2**63), 10**12)), rng.choice(EDGES)
        inside = (rng.randrange(span) for _ in range(count - 2))
        return [base + offset for offset in (0, span, *inside)]
    bounds = rng.choice([2**bits for bits in (7, 15, 31, 63)])
    return [-bounds, bounds - 1, 0, -1, *(rng.randrange(-bounds, bounds) for _ in range(count - 4))]


def texts(rng, count):
    # Up to 12 bytes fit in a string view, and its first four are compared first.
    prefix = rng.choice(("", "", "abcd", "é", "0123456789", "a prefix that all of them share/"))
    tail = rng.choice(("", "", " ", "-日本", "x" * 40))
    return ["", *(f"{prefix}{n:x}{tail * (n % 2)}" for n in range(count - 1))]


def random_domain(rng, kind, count):
    if kind == "integer":
        values = sorted(set(integers(rng, count)))
        bits = max(values[-1], -values[0] - 1).bit_length()
        widths = (pa.int8(), pa.int16(), pa.int32(), pa.int64())
        return Domain(kind, [t for t in widths if bits < t.bit_width], values, bits < 21)
    if kind == "decimal":
        digits, precision = rng.choice(((6, 9), (6, 18), (9, 9), (18, 18), (19, 30), (30, 30)))
        most = 10**digits - 1
        cents = {most, -most, *(rng.randint(-most, most) for _ in range(count))}
        values = [Decimal(f"{n}e-2") for n in sorted(cents)]
        return Domain(kind, [pa.decimal128(precision, 2)], values, digits == 6)
    if kind == "date":
        first = rng.choice((dt.date(1969, 12, 1), dt.date(2024, 2, 1)))
        return Domain(kind, [pa.date32()], [first + dt.timedelta(n) for n in range(count)])
    if kind == "timestamp":
        step = dt.timedelta(microseconds=rng.choice((1, 1_000, 3_600_000_001)))
        values = [dt.datetime(1969, 12, 31, 23, 59, 59) + step * n for n in range(count)]
        return Domain(kind, [pa.timestamp("us")], values)
    if kind == "double":
        values = sorted([-0.0, *(n / 4 for n in range(-count // 2, count // 2 + 1))])
        return Domain(kind, [pa.float32(), pa.float64()], values, is_small=True)
    if kind == "boolean":
        return Domain(kind, [pa.bool_()], [False, True])
    if kind == "binary":
        return Domain(kind, [pa.binary()], sorted(text.encode() for text in texts(rng, count)))
    return Domain(kind, [pa.string()], sorted(texts(rng, count)))


def random_column(rng, domain, rows):
    values = domain.values
    if rng.random() < 0.25:
        start = rng.randrange(len(values))
        values = values[start : start + rng.randint(1, len(values))]
    shape = rng.choice(("uniform", "skewed", "sorted", "runs", "unique"))
    if shape == "unique" and rows <= len(values):
        column = rng.sample(values, rows)
    elif shape == "skewed":
        column = [values[int(len(values) * rng.random() ** 6)] for _ in range(rows)]
    elif shape == "runs":
        runs = (itertools.repeat(rng.choice(values), rng.randint(1, 9)) for _ in range(rows))
        column = list(itertools.islice(itertools.chain.from_iterable(runs), rows))
    else:
        column = rng.choices(values, k=rows)
    if shape == "sorted":
        column.sort(reverse=rng.random() < 0.2)
    nulls = rng.choice((0, 0, 0, 2, rows // 20, rows // 20, rows * 2 // 3))
    for row in rng.sample(range(rows), min(nulls, rows)):
        column[row] = None
    if rng.random() < 0.1:
        column[: rows // 2] = [None] * (rows // 2)
    return pa.array(column, rng.choice(domain.types))


def write_table(rng, path, table, most_files=4):
    """In up to `most_files` files for each partition, of one or several row groups."""
    can_partition = [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if (pa.types.is_integer(column.type) or column.type == pa.date32())
        and len(column.unique()) <= 8
    ]
    partition_by = [rng.choice(can_partition)] if can_partition and rng.random() < 0.5 else None
    groups = WriterProperties(max_row_group_size=rng.choice((5_000, 20_000, 1_000_000)))
    step = -(-max(table.num_rows, 1) // rng.randint(most_files // 4, most_files))
    for start in range(0, max(table.num_rows, 1), step):
        rows = table.slice(start, step)
        write_deltalake(
            path, rows, mode="append", partition_by=partition_by, writer_properties=groups
        )


def random_tables(rng):
    """Gives each table's rows and its columns' domains. All name their columns c0, c1 and so on,
    so that a filter that is routed by name goes astray."""
    keys = [
        random_domain(rng, "integer", rng.choice((30_000, 80_000))),
        random_domain(rng, "integer", rng.choice((200, 256, 257, 3_000))),
        random_domain(rng, "text", rng.choice((40, 300, 20_000))),
    ]
    kinds = ("integer", "decimal") * 2 + (
        "date",
        "timestamp",
        "double",
        "boolean",
        "text",
        "binary",
    )
    others = [random_domain(rng, kind, rng.choice((2, 5, 7, 100, 5_000))) for kind in kinds]
    for sizes in (*SIZES, rng.choice(SIZES[1:4])):
        rows = rng.choice(sizes)
        domains = [*keys, rng.choice(keys), *rng.sample(others, rng.randint(2, 6))]
        rng.shuffle(domains)
        columns = [random_column(rng, domain, rows) for domain in domains]
        fields = [
            pa.field(f"c{place}", column.type, column.null_count > 0 or rng.random() < 0.7)
            for place, column in enumerate(columns)
        ]
        yield pa.table(columns, pa.schema(fields)), domains
