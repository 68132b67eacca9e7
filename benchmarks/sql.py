"""Writing and reading SQL text, in ways that are the same for every engine here."""

import re


def quote_text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def register_table(schema: str, table: str, location: str) -> str:
    """The statement that adds an existing table to catalog `delta`, in Sandbar or Trino."""
    arguments = ", ".join(map(quote_text, (schema, table, location)))
    return f"CALL delta.system.register_table({arguments})"


def sort_keys(sql: str) -> tuple[str, ...]:
    """Of the outermost ORDER BY, without table names and directions."""
    while (flatter := re.sub(r"\([^()]*\)", "[]", sql)) != sql:
        sql = flatter
    _, _, keys = sql.lower().partition("order by")
    plain = re.sub(r"\w+\.|\b(asc|desc|nulls\s+(first|last)|limit\s+\d+)\b", "", keys)
    return tuple(key.strip() for key in plain.split(","))
