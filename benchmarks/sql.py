"""Quoting, which is the same in every engine here."""


def quote_text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def register_table(schema: str, table: str, location: str) -> str:
    """The statement that adds an existing table to catalog `delta`, in Sandbar or Trino."""
    arguments = ", ".join(map(quote_text, (schema, table, location)))
    return f"CALL delta.system.register_table({arguments})"
