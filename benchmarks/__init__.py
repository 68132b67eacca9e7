"""Times Sandbar beside other engines and checks every answer. See docs/performance.md.

In one run, `driver` asks one of the `suites` for its workloads, whose tables come from `data`.
`runner` starts a `worker` process for each of the `engines` in turn, and holds its rows against
DuckDB's with `answers`. `report` and `chart` show the outcome.
"""
