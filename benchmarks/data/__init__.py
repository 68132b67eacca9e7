"""Makers of Delta tables, for the benchmarks and the interop tests."""
