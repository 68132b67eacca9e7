"""Statements of the kind that Trino's users write, with Trino's answers, and a checker.

They are not part of this repository, so pytest collects this folder only when it is named.
$SANDBAR_DIALECT is the folder that holds check.py and cases.jsonl.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

DIALECT = Path(os.environ["SANDBAR_DIALECT"])


def test_the_checker_passes_every_case_but_match_recognize(serve, warehouse):
    cases = DIALECT / "cases.jsonl"
    with serve(f"--warehouse={warehouse}") as server:
        command = [sys.executable, DIALECT / "check.py", f"--flight={server.flight_uri}", cases]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(done.stdout)
    statements = [json.loads(line)["sql"] for line in cases.read_bytes().splitlines()]
    waiting = sum("MATCH_RECOGNIZE" in sql for sql in statements)
    refusals = re.findall(r"got: .*NOT_SUPPORTED: .*MATCH_RECOGNIZE", done.stdout)
    assert len(refusals) == waiting
    assert done.stdout.splitlines()[-1] == f"{len(statements) - waiting} passed, {waiting} failed"
