"""Thirty everyday functions, each on 10 million rows and reduced to one by a cheap aggregate."""

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.data.functions import write_events
from benchmarks.options import Options
from benchmarks.workload import Query, Suite, Workload

ROWS = 10_000_000
# The name, Trino's SQL, and DuckDB's where it differs.
FUNCTIONS: tuple[tuple[str, str] | tuple[str, str, str], ...] = (
    ("coalesce", "sum(coalesce(discount, id))"),
    ("nullif", "sum(nullif(quantity, 7))"),
    ("if", "sum(if(amount > 0, quantity, 0))"),
    ("greatest", "sum(greatest(id, quantity))"),
    ("cast-to-bigint", "sum(CAST(digits AS bigint))"),
    ("cast-to-varchar", "max(CAST(quantity AS varchar))"),
    ("abs", "sum(abs(amount))"),
    ("round", "max(round(amount, 2))"),
    ("floor", "sum(floor(amount))"),
    ("length", "sum(length(name))"),
    ("lower", "max(lower(name))"),
    ("upper", "max(upper(name))"),
    ("trim", "max(trim(name))"),
    ("substr", "max(substr(name, 3, 8))"),
    ("concat", "max(concat(name, '-', digits))", "max(name || '-' || digits)"),
    ("replace", "max(replace(url, 'example', 'sample'))"),
    ("strpos", "sum(strpos(url, '.com'))"),
    ("split_part", "max(split_part(url, '/', 4))"),
    ("like", "count_if(url LIKE '%harbor%/1%')"),
    (
        "regexp_like",
        r"count_if(regexp_like(url, '/(cedar|grove)/\d+5$'))",
        r"count_if(regexp_matches(url, '/(cedar|grove)/\d+5$'))",
    ),
    ("regexp_extract", "max(regexp_extract(url, '//([^/]+)/', 1))"),
    (
        "regexp_replace",
        r"max(regexp_replace(name, '\d+', '#'))",
        r"max(regexp_replace(name, '\d+', '#', 'g'))",
    ),
    (
        "json_extract_scalar",
        "max(json_extract_scalar(payload, '$.user.name'))",
        "max(json_extract_string(payload, '$.user.name'))",
    ),
    ("year", "sum(year(day))"),
    ("date", "max(date(created))"),
    ("date_trunc", "max(date_trunc('month', created))"),
    (
        "date_add",
        "max(date_add('day', quantity, created))",
        "max(created + to_days(quantity))",
    ),
    # DuckDB's date_diff counts the midnights passed, and its date_sub whole days, as Trino does.
    (
        "date_diff",
        "sum(date_diff('day', created, updated))",
        "sum(date_sub('day', created, updated))",
    ),
    ("date_format", "max(date_format(created, '%Y-%m-%d'))", "max(strftime(created, '%Y-%m-%d'))"),
    (
        "date_parse",
        "max(date_parse(logged, '%Y-%m-%d %H:%i:%s'))",
        "max(strptime(logged, '%Y-%m-%d %H:%M:%S'))",
    ),
)


@contextmanager
def prepare(options: Options) -> Iterator[Suite]:
    name, rows = f"functions-sf{options.scale:g}", round(ROWS * options.scale)
    folder = options.workspace.data(name, lambda folder: write_events(folder, rows))
    queries = tuple(
        Query(function, f"SELECT {forms[0]} FROM events", (), f"SELECT {forms[-1]} FROM events")
        for function, *forms in FUNCTIONS
    )
    engines = ["sandbar", "sandbar-cache-off", "duckdb-parquet", "duckdb-memory"]
    yield Suite([Workload(name, folder, ("events",), queries)], engines)
