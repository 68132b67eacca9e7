"""Each name in Trino's SHOW FUNCTIONS must be implemented, or refused and listed in the manual."""

import re
from collections.abc import Iterator

from benchmarks.services.sandbar import Sandbar
from benchmarks.workspace import CHECKOUT
from tests.differential.answers import Failure, Rows
from tests.differential.engines import RecordedTrino, ask_sandbar
from tests.differential.generator import Case, Shape

SHOW_FUNCTIONS = Case("names", "", Shape.QUERY, "SHOW FUNCTIONS", "UTC")


def check_names(trino: RecordedTrino, server: Sandbar) -> tuple[str, list[str]]:
    """A tally, and the problems."""
    listing = trino.answers([SHOW_FUNCTIONS])[SHOW_FUNCTIONS]
    assert isinstance(listing, Rows), listing
    names = {row[0].lower() for row in listing.rows}
    absent = names - set(server.query(SHOW_FUNCTIONS.sql).column(0).to_pylist())
    tally = f"Of Trino's {len(names)} function names, {len(names - absent)} are implemented."
    return tally, list(_unexplained(server, absent))


def _unexplained(server: Sandbar, names: set[str]) -> Iterator[str]:
    _, _, refusals = (CHECKOUT / "docs/functions.md").read_text().partition("\n## Refused\n")
    documented = {name.lower() for name in re.findall(r"`(\w+)`", refusals)}
    for name in sorted(names):
        call = Case("names", "", Shape.CONSTANT, f"{name}(NULL)", "UTC")
        answer = ask_sandbar(server, [call], lambda _: "")[call]
        if not (isinstance(answer, Failure) and answer.name == "NOT_SUPPORTED"):
            yield f"{name} is neither in SHOW FUNCTIONS nor refused by name"
        elif name not in documented:
            yield f"{name} is refused, but not listed in docs/functions.md"
