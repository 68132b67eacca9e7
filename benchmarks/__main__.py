"""Moves into the driver's virtual environment, making it if need be, and runs a suite."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.options import parse_options
from benchmarks.workspace import SetupError


def main() -> int:
    options = parse_options()
    python = options.workspace.python("driver")
    if Path(sys.prefix) != python.parent.parent:
        os.execv(python, [str(python), "-m", "benchmarks", *sys.argv[1:]])

    # Imported late, as it needs the environment's packages.
    from benchmarks.driver import run_suite

    return run_suite(options)


try:
    sys.exit(main())
except (SetupError, subprocess.CalledProcessError) as error:
    sys.exit(f"error: {error}")
