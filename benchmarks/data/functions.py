"""A table of web events, with a column for each kind of argument that common functions take.

Every value is a hash of the row's number, so the table is the same each time.
"""

from pathlib import Path

from deltalake import write_deltalake

from benchmarks.engines.duckdb import open_database

WORDS = "amber birch cedar delta ember fjord grove harbor island juniper kestrel lagoon meadow"
# Of every 1,000 names, one is not ASCII: a kernel cannot count on a whole batch being so.
EVENTS = f"""
WITH source AS (
    SELECT i, hash(i, 1) >> 1 AS a, hash(i, 2) >> 1 AS b, hash(i, 3) >> 1 AS c,
        string_split('{WORDS}', ' ') AS words
    FROM range($rows) AS numbers (i)
), parts AS (
    SELECT i, a::BIGINT AS a, b::BIGINT AS b, c::BIGINT AS c,
        words[(a % 13)::INT + 1] AS first, words[(b % 13)::INT + 1] AS second
    FROM source
)
SELECT
    i AS id,
    (a % 100000)::INTEGER AS quantity,
    CASE WHEN b % 10 > 2 THEN b % 1000 END AS discount,
    (b % 20000000 - 10000000) / 997e0 AS amount,
    DATE '2015-01-01' + (a % 3650)::INTEGER AS day,
    make_timestamp(1420070400000000 + b % 315360000000 * 1000) AS created,
    make_timestamp(1735689600000000 + c % 31536000000 * 1000) AS updated,
    ' ' || upper(first[1]) || first[2:] || ' ' || if(c % 1000 = 0, 'Müller', second)
        || ' ' || c % 100000 || ' ' AS name,
    'https://' || first || '.example.com/' || second || '/' || c % 1000000 AS url,
    (c % 10000000)::VARCHAR AS digits,
    strftime(make_timestamp(1420070400000000 + c % 315360000 * 1000000), '%Y-%m-%d %H:%M:%S')
        AS logged,
    '{{"id":' || a % 1000000 || ',"user":{{"name":"' || first || '","age":' || b % 90 || '}}}}'
        AS payload
FROM parts
"""


def write_events(folder: Path, rows: int) -> None:
    folder.mkdir(exist_ok=True)
    with open_database(folder) as database:
        batches = database.execute(EVENTS, {"rows": rows}).to_arrow_reader()
        write_deltalake(folder / "events", batches)
