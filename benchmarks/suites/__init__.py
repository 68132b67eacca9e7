"""A module for each suite.

Its `prepare(options)` is a context manager that makes the data, starts any store that it needs,
and gives a Suite. To add one, write that module and name it in `options.SUITES`. A suite
that times something other than queries has `run(options)` instead, which gives the exit status.
"""
