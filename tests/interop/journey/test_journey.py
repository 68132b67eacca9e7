"""Pastes docs/journey.md into a shell, block by block, and checks the outputs that it shows."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.services.process import free_port

PAGE = Path(__file__).parents[3] / "docs/journey.md"
STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
END = "-- end of the block --"


def on_free_ports(page):
    postgres, flight = free_port(), free_port()
    serve = f"sandbar serve --pg-port {postgres} --flight-port {flight} --http-port 0"
    for usual, ours in (("5433", postgres), ("32010", flight), ("sandbar serve", serve)):
        assert page.count(usual) == 1
        page = page.replace(usual, str(ours))
    return page


def lines(text):
    return [line.rstrip() for line in text.rstrip().splitlines()]


def test_the_journey_goes_as_its_page_says(binary, tmp_path):
    page = on_free_ports(PAGE.read_text())
    steps = STEP.findall(page)
    assert sum(2 + 2 * bool(shown) for _, shown in steps) == page.count("```")
    (tmp_path / "sandbar").symlink_to(binary)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {"PATH": path, "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    log = tmp_path / "stderr.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            ["bash", "--norc"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            text=True,
            start_new_session=True,
        ) as shell,
    ):
        try:
            for commands, shown in steps:
                print(f'{commands}echo "{END} $?"', file=shell.stdin, flush=True)
                printed = ""
                while not (line := shell.stdout.readline()).startswith(END):
                    assert line, log.read_text()
                    printed += line
                outcome = lines(printed), line.split()[-1]
                assert outcome == (lines(shown), "0"), commands + log.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
