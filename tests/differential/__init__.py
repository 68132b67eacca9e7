"""Generates SQL, asks a real Trino and Sandbar, and reports where their answers differ.

`values` and `templates/` say what to generate, `generator` makes the cases, `engines` asks them,
and `verdicts` judges each pair of answers. docs/development.md says how to run it.
"""
