"""The server goes on while nothing reads its log."""

import re
import subprocess

import psycopg
from launched import FREE_PORTS, PATIENCE

# Their audit lines hold several times what a pipe does.
STATEMENTS = 150
PADDING = "x" * 1500


def test_a_full_pipe_holds_up_no_statement_and_loses_no_line(binary, tmp_path):
    command = [binary, "serve", f"--warehouse={tmp_path}", *FREE_PORTS]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        try:
            port = re.search(r"postgres=\S+:(\d+)", server.stdout.readline())[1]
            with psycopg.connect(host="127.0.0.1", port=port, autocommit=True) as connection:
                for number in range(STATEMENTS):
                    answer = connection.execute(f"SELECT {number} AS {PADDING}").fetchall()
                    assert answer == [(number,)]
            server.terminate()
            _, log = server.communicate(timeout=PATIENCE)
        finally:
            server.kill()
    assert log.count(PADDING) == STATEMENTS
    assert log.rstrip().endswith("Stopped")
