"""Reads and writes JSON commits directly, for tables that deltalake cannot make, or not quickly."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Action = dict[str, Any]


def commit_path(table: Path, version: int) -> Path:
    return table / "_delta_log" / f"{version:020}.json"


def latest_version(table: Path) -> int:
    return max(int(path.name[:20]) for path in table.glob("_delta_log/[0-9]*.json"))


def read_commit(table: Path, version: int) -> list[Action]:
    return [json.loads(line) for line in commit_path(table, version).read_text().splitlines()]


def write_commit(table: Path, version: int, actions: Iterable[Action]) -> None:
    path = commit_path(table, version)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(action, separators=(",", ":")) + "\n" for action in actions))


def replay(table: Path) -> tuple[Action, list[Action]]:
    """The current metadata and live files of a table that still has all its JSON commits."""
    metadata: Action = {}
    files: dict[str, Action] = {}
    for version in range(latest_version(table) + 1):
        actions = read_commit(table, version)
        # Removes come first: a commit may remove a file and add it again with a deletion vector.
        for action in actions:
            metadata = action.get("metaData", metadata)
            if "remove" in action:
                del files[action["remove"]["path"]]
        files |= {action["add"]["path"]: action["add"] for action in actions if "add" in action}
    return metadata, list(files.values())
