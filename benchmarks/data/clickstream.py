"""A month of a web shop's events, in order of arrival.

A few users, pages and phrases are very common and most are rare. The events of a session are spread
among those of other sessions. Every value is a hash of the row's number, so the table is the same
each time.
"""

from pathlib import Path

from deltalake import write_deltalake

from benchmarks.engines.duckdb import open_database

MACROS = """
CREATE MACRO uniform(n, salt) AS (hash(n * 64 + salt) >> 11) / 9007199254740992e0;
-- From 0 to `size` - 1. The greater the power, the more often a low number comes.
CREATE MACRO skewed(n, salt, size, power) AS floor(size * pow(uniform(n, salt), power))::BIGINT;
-- From 1 to `size`, by Zipf's law.
CREATE MACRO zipf(n, salt, size) AS floor(pow(size, uniform(n, salt)))::BIGINT;
CREATE MACRO pick(choices, n, salt, power) AS choices[skewed(n, salt, len(choices), power) + 1];
CREATE MACRO word(n) AS string_split(
    'lamp chair kettle jacket boots camera tent blender guitar sofa helmet watch drill mirror '
    || 'pillow scooter teapot wallet router carpet bicycle speaker backpack café', ' '
)[n % 24 + 1];
"""
EVENTS = """
WITH sessions AS (
    -- A session has 6 events on average, some far more, within about a quarter of an hour.
    SELECT i, (i // 384 + skewed(i, 1, 48, 2)) * 64 + skewed(i, 2, 64, 2) AS session
    FROM range($rows) AS numbers (i)
), choices AS (
    SELECT i, session,
        skewed(session, 3, $rows // 10, 3) AS visitor,
        zipf(i, 4, $rows // 10) AS page,
        zipf(session, 5, $rows // 50) AS source,
        zipf(i, 6, $rows // 10) AS phrase,
        uniform(i, 7) AS kind
    FROM sessions
)
SELECT
    make_timestamp(
        (1740787200000 + (i * (2592000000e0 / $rows))::BIGINT + skewed(i, 8, 2000, 3)) * 1000
    ) AS event_time,
    (hash(visitor) >> 1)::BIGINT AS user_id,
    (hash(-session) >> 1)::BIGINT AS session_id,
    CASE WHEN kind < 0.62 THEN 'view' WHEN kind < 0.82 THEN 'click' WHEN kind < 0.92 THEN 'search'
        WHEN kind < 0.97 THEN 'add_to_cart' WHEN kind < 0.99 THEN 'checkout' ELSE 'purchase'
    END AS event_type,
    'https://shop.example/' || pick(['item', 'list', 'blog', 'deals', 'help'], page, 9, 2)
        || '/' || word(page) || '-' || page
        || if(uniform(i, 10) >= 0.08, '',
            '?utm_source=' || pick(['mail', 'ads', 'app'], session, 11, 2)) AS url,
    CASE WHEN uniform(session, 12) < 0.45 THEN
        'https://' || if(source % 3 = 0, 'www.', '') || word(source) || source % 5000 || '.example/'
        || source
    END AS referrer,
    CASE WHEN kind >= 0.82 AND kind < 0.92 THEN
        word(phrase) || ' ' || word(phrase // 24) || if(phrase < 576, '', ' ' || phrase // 576)
    END AS search_phrase,
    pick(string_split('US DE GB FR IN BR JP CA ES IT NL AU MX PL SE KR TR CH NO ZA', ' '),
        visitor, 13, 3) AS country,
    pick(['phone', 'desktop', 'tablet', 'tv'], visitor, 14, 3) AS device,
    'Mozilla/5.0 (' || pick(['Android 14', 'iPhone', 'Windows NT 10.0', 'X11'], visitor, 15, 2)
        || ') ' || pick(['Chrome', 'Safari', 'Firefox', 'Edge', 'Crawlerbot'], visitor, 16, 4)
        || '/' || 130 - skewed(visitor, 17, 40, 3) || '.0' AS user_agent,
    pick([200, 200, 200, 304, 404, 500], i, 18, 6)::SMALLINT AS status,
    (20 + skewed(i, 19, 8000, 5))::INTEGER AS load_ms,
    CASE WHEN kind >= 0.99 THEN ((199 + skewed(i, 20, 90000, 4)) * 0.01)::DECIMAL(10, 2) END
        AS revenue,
    '{"variant":"' || pick(['control', 'a', 'b'], visitor, 21, 1) || '","scroll":'
        || skewed(i, 22, 101, 2)
        || if(kind >= 0.92, ',"cart":{"items":' || 1 + skewed(i, 23, 9, 3) || ',"sku":"'
            || word(page) || '-' || page || '"}', '')
        || '}' AS properties
FROM choices
"""


def write_clickstream(folder: Path, rows: int) -> None:
    folder.mkdir(exist_ok=True)
    with open_database(folder) as database:
        database.execute(MACROS)
        batches = database.execute(EVENTS, {"rows": rows}).to_arrow_reader()
        write_deltalake(folder / "events", batches)
