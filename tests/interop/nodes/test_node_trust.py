"""Which nodes work together, and what travels between them."""

import re
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from launched import PATIENCE, read_to_end
from node_checks import states, take_part, wait_for_log
from pyarrow import flight

from benchmarks.services.workers import run_workers

LONG = "a secret that is long enough for any address"
CONF = Path(__file__).parents[3] / "conf"


class Relay:
    """Passes connections on to a worker, and keeps what its callers sent."""

    def __init__(self, stack, worker):
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address, self.sent = f"127.0.0.1:{self.listener.getsockname()[1]}", []
        threading.Thread(target=self.accept, args=[worker.port], daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while True:
                caller, worker = self.listener.accept()[0], connect(port)
                self.sent.append(bytearray())
                for ends in [(caller, worker, self.sent[-1]), (worker, caller, bytearray())]:
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    @staticmethod
    def copy(source, target, kept):
        with suppress(OSError), source:
            while chunk := source.recv(1 << 16):
                kept += chunk
                target.sendall(chunk)


def connect(port):
    return socket.create_connection(("127.0.0.1", port), PATIENCE)


def refusal(binary, *arguments):
    ended = subprocess.run([binary, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stdout) == (1, "")
    return ended.stderr


@pytest.mark.parametrize(
    ("workers", "servers", "reason"),
    [
        ("hunter2", "hunter3", "it does not have the same cluster.secret"),
        ("", "hunter3", "it does not have the same cluster.secret"),
        ("hunter2", "", "it asks for cluster.secret"),
    ],
)
def test_nodes_with_different_secrets_do_not_work_together(
    start_workers, start_server, workers, servers, reason
):
    [worker] = start_workers(1, f"cluster.secret={workers}")
    server = start_server([worker.address], f"cluster.secret={servers}")
    assert states(server) == {worker.address: "inactive"}
    assert take_part(server, [worker]) == []
    wait_for_log(server, f"Cannot use worker {worker.address}: {reason}")
    assert "hunter" not in server.log.read_text() + worker.log.read_text()


@pytest.mark.parametrize("secret", ["", LONG])
def test_a_secret_encrypts_what_goes_through_another_party(
    start_workers, start_server, stack, secret
):
    workers = start_workers(2, f"cluster.secret={secret}")
    relays = [Relay(stack, worker) for worker in workers]
    server = start_server([relay.address for relay in relays], f"cluster.secret={secret}")
    assert take_part(server, workers) == workers
    # One connection from the server, and one from the other worker.
    assert [len(relay.sent) for relay in relays] == [2, 2]
    recorded = bytes(relays[0].sent[0])
    assert (b"numbers" in recorded) == (not secret)
    assert LONG.encode() not in recorded

    if secret:
        tasks = workers[0].metrics()["sandbar_tasks_total"]
        with connect(workers[0].port) as again, suppress(ConnectionError):
            again.sendall(recorded)
            read_to_end(again)
        assert workers[0].metrics()["sandbar_tasks_total"] == tasks


@pytest.mark.parametrize(
    ("secret", "reason"),
    [(LONG, "asks for cluster.secret"), ("", r"its build is \d\S+, and the caller's is unknown")],
)
def test_another_grpc_client_is_turned_away(start_workers, secret, reason):
    [worker] = start_workers(1, f"cluster.secret={secret}")
    with (
        flight.connect(f"grpc://{worker.address}") as client,
        pytest.raises(pa.ArrowException, match=reason),
    ):
        client.list_actions()


@pytest.mark.parametrize("secret", ["", "too short"])
def test_beyond_loopback_both_ends_need_a_long_secret(binary, secret):
    secret = f"--set=cluster.secret={secret}"
    for role in [
        ["worker", "--host=0.0.0.0", "--port=0"],
        ["sql", "--set=cluster.workers=0.0.0.0:1", "SELECT 1"],
    ]:
        assert "cluster.secret of at least 32 characters" in refusal(binary, *role, secret)


@pytest.mark.parametrize(
    "guard",
    ["file.password-file=users.db", "access-control.name=read-only", "delta.security=READ_ONLY"],
)
def test_logins_and_rules_need_a_secret_on_loopback_too(binary, numbers, guard):
    options = [numbers, f"--set={guard}", "--set=cluster.workers=127.0.0.1:1"]
    for role in [["worker", "--port=0"], ["sql", "SELECT 1"]]:
        assert "a cluster needs cluster.secret" in refusal(binary, *role, *options)


@pytest.mark.parametrize("entry", ["worker", "worker:0", "http://worker:1", "::1:80", "a b:1"])
def test_a_malformed_worker_is_named(binary, entry):
    error = refusal(binary, "sql", f"--set=cluster.workers={entry}", "SELECT 1")
    assert f"cluster.workers: '{entry}' is not a host and port" in error


def test_the_examples_settings_start_a_worker(binary, numbers, tmp_path):
    kubernetes = tmp_path / "kubernetes"
    files = re.findall(
        r"(\w+\.properties): \|\n((?:    .*\n)+)", (CONF / "kubernetes.yaml").read_text()
    )
    (kubernetes / "catalog").mkdir(parents=True)
    for (name, text), folder in zip(files, [kubernetes, kubernetes / "catalog"], strict=True):
        (folder / name).write_text(text)
    here = [numbers, "--set=server.host=127.0.0.1", f"--set=spiller-spill-path={tmp_path}"]
    for conf in [CONF / "cluster", kubernetes]:
        secret = {"SANDBAR_CLUSTER_SECRET": LONG}
        with run_workers(binary, [f"--conf={conf}", *here], tmp_path, 1, secret) as [worker]:
            assert worker.metrics()["sandbar_tasks_total"] == 0
