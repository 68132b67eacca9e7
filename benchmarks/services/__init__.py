"""Servers that the benchmarks and the interop tests start on loopback, and stop again."""
