-- The clickstream suite. Every ORDER BY before a LIMIT breaks all ties, so each has one answer.

-- name: users
SELECT count(DISTINCT user_id) AS users FROM events;

-- name: daily-users
SELECT date(event_time) AS day, count(DISTINCT user_id) AS users, count(*) AS events
FROM events
GROUP BY 1
ORDER BY day;

-- name: countries
SELECT country, count(DISTINCT user_id) AS users, count(DISTINCT session_id) AS sessions,
    sum(revenue) AS revenue
FROM events
GROUP BY country
ORDER BY users DESC, country;

-- name: funnel
SELECT device, count(*) AS sessions, count_if(searched) AS searched, count_if(added) AS added,
    count_if(added AND bought) AS bought
FROM (
    SELECT session_id, device, bool_or(event_type = 'search') AS searched,
        bool_or(event_type = 'add_to_cart') AS added, bool_or(event_type = 'purchase') AS bought
    FROM events
    GROUP BY session_id, device
) AS sessions
GROUP BY device
ORDER BY device;

-- name: top-pages
SELECT url, count(*) AS views, avg(load_ms) AS load_ms
FROM events
WHERE event_type = 'view'
GROUP BY url
ORDER BY views DESC, url
LIMIT 20;

-- name: top-searches
SELECT search_phrase, count(DISTINCT user_id) AS users
FROM events
WHERE search_phrase IS NOT NULL
GROUP BY search_phrase
ORDER BY users DESC, search_phrase
LIMIT 20;

-- name: top-users
SELECT user_id, count(*) AS events, sum(revenue) AS revenue, max(event_time) AS last_seen
FROM events
GROUP BY user_id
ORDER BY events DESC, user_id
LIMIT 20;

-- name: slowest-errors
SELECT load_ms, event_time, user_id, url, user_agent
FROM events
WHERE status >= 400
ORDER BY load_ms DESC, event_time, user_id, url
LIMIT 50;

-- name: campaign-pages
SELECT country, count(*) AS events, count(DISTINCT url) AS pages
FROM events
WHERE url LIKE '%/deals/%utm_source=mail%'
GROUP BY country
ORDER BY events DESC, country;

-- name: browsers
SELECT
    CASE WHEN user_agent LIKE '%Chrome/%' THEN 'Chrome' WHEN user_agent LIKE '%Safari/%' THEN 'Safari'
        ELSE 'other' END AS browser,
    count(*) AS events, avg(load_ms) AS load_ms
FROM events
WHERE lower(user_agent) NOT LIKE '%bot%' AND url NOT LIKE '%/help/%'
GROUP BY 1
ORDER BY browser;

-- name: referring-sites
SELECT regexp_extract(referrer, '^https?://(?:www\.)?([^/]+)', 1) AS site, count(*) AS events,
    sum(revenue) AS revenue
FROM events
WHERE referrer IS NOT NULL
GROUP BY 1
ORDER BY events DESC, site
LIMIT 20;

-- name: sections
SELECT split_part(url, '/', 4) AS section, count(*) AS events,
    count(*) FILTER (WHERE status = 404) AS missing
FROM events
GROUP BY 1
ORDER BY section;

-- name: experiment
SELECT json_extract_scalar(properties, '$.variant') AS variant, count(*) AS events,
    count_if(event_type = 'purchase') AS purchases, sum(revenue) AS revenue
FROM events
GROUP BY 1
ORDER BY variant;

-- name: carts
SELECT json_extract_scalar(properties, '$.cart.sku') AS sku,
    sum(CAST(json_extract_scalar(properties, '$.cart.items') AS integer)) AS items
FROM events
WHERE event_type = 'add_to_cart'
GROUP BY 1
ORDER BY items DESC, sku
LIMIT 20;

-- name: hourly-traffic
SELECT date_trunc('hour', event_time) AS hour, count(*) AS events, count_if(status >= 500) AS errors,
    avg(load_ms) AS load_ms
FROM events
GROUP BY 1
ORDER BY hour;

-- name: busiest-minutes
SELECT date_trunc('minute', event_time) AS minute, count(DISTINCT session_id) AS sessions
FROM events
WHERE event_time >= TIMESTAMP '2025-03-10 00:00:00' AND event_time < TIMESTAMP '2025-03-17 00:00:00'
GROUP BY 1
ORDER BY sessions DESC, minute
LIMIT 20;

-- name: visits
SELECT device, count_if(previous IS NULL OR date_diff('minute', previous, event_time) >= 30) AS visits
FROM (
    SELECT device, event_time,
        lag(event_time) OVER (PARTITION BY user_id ORDER BY event_time) AS previous
    FROM events
    WHERE event_time >= TIMESTAMP '2025-03-17 00:00:00'
) AS steps
GROUP BY device
ORDER BY device;

-- name: landing-pages
SELECT url, count(*) AS sessions
FROM (
    SELECT url, row_number() OVER (PARTITION BY session_id ORDER BY event_time, url) AS step
    FROM events
    WHERE event_time < TIMESTAMP '2025-03-08 00:00:00'
) AS steps
WHERE step = 1
GROUP BY url
ORDER BY sessions DESC, url
LIMIT 20;

-- name: best-customers
SELECT country, place, user_id, spent, country_total
FROM (
    SELECT country, user_id, sum(revenue) AS spent,
        rank() OVER (PARTITION BY country ORDER BY sum(revenue) DESC) AS place,
        sum(sum(revenue)) OVER (PARTITION BY country) AS country_total
    FROM events
    WHERE event_type = 'purchase'
    GROUP BY country, user_id
) AS customers
WHERE place <= 3
ORDER BY country, place, user_id;

-- name: running-revenue
SELECT day, device, revenue, sum(revenue) OVER (PARTITION BY device ORDER BY day) AS so_far,
    avg(events) OVER (PARTITION BY device ORDER BY day ROWS 6 PRECEDING) AS weekly_events
FROM (
    SELECT date(event_time) AS day, device, sum(revenue) AS revenue, count(*) AS events
    FROM events
    GROUP BY 1, 2
) AS days
ORDER BY day, device;
