"""Statements of the kind that Trino's users write, with Trino's answers, and a checker.

They are not part of this repository, so pytest collects this folder only when it is named.
$SANDBAR_DIALECT is the folder that holds check.py and cases.jsonl.
"""

import os
import subprocess
import sys
from pathlib import Path

DIALECT = Path(os.environ["SANDBAR_DIALECT"])


def test_the_checker_passes_every_case(serve, warehouse):
    cases = DIALECT / "cases.jsonl"
    with serve(f"--warehouse={warehouse}") as server:
        command = [sys.executable, DIALECT / "check.py", f"--flight={server.flight_uri}", cases]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout)
    count = len(cases.read_bytes().splitlines())
    assert done.stdout.splitlines()[-1] == f"{count} passed, 0 failed"
