"""Workers come and go, and the server keeps up."""

import http.client
import signal
from contextlib import closing

import psycopg
import pytest
from launched import request, wait_until
from node_checks import ROWS, TOTAL, states, take_part, wait_for_log, wait_for_state


def get(worker, path):
    with closing(http.client.HTTPConnection("127.0.0.1", worker.port)) as connection:
        return request(connection, "GET", path).status


def begin_reading(stack, server):
    """A query that has returned its first row, and waits for its client."""
    connection = stack.enter_context(closing(server.postgres()))
    connection.execute("BEGIN")
    connection.execute("DECLARE c CURSOR FOR SELECT n FROM numbers")
    return connection, connection.execute("FETCH 1 FROM c").fetchall()


def test_a_worker_under_several_names_counts_once(start_workers, start_server):
    one, two = workers = start_workers(2)
    server = start_server([f"localhost:{one.port}", one.address, f"localhost:{two.port}"])
    assert states(server) == {one.address: "active", two.address: "active"}
    assert take_part(server, workers) == workers
    assert one.metrics()["sandbar_tasks_total"] == two.metrics()["sandbar_tasks_total"]
    assert server.metrics()['sandbar_workers{state="active"}'] == 2


def test_a_server_runs_alone_until_its_worker_comes(start_workers, start_server):
    [worker] = start_workers(1)
    worker.kill()
    server = start_server([worker.address])
    assert states(server) == {worker.address: "inactive"}
    wait_for_log(server, f"Worker {worker.address} is gone")
    take_part(server, [])

    ids = set()
    for _ in range(2):
        worker.restart()
        wait_for_state(server, worker, "active")
        assert take_part(server, [worker]) == [worker]
        ids.update(server.trino("SELECT node_id FROM system.runtime.nodes WHERE NOT coordinator"))
        worker.kill()
        wait_for_state(server, worker, "inactive")
    assert len(ids) == 2


def test_a_frozen_worker_leaves_and_returns(start_workers, start_server):
    one, two = workers = start_workers(2)
    server = start_server([one.address, two.address], "cluster.timeout=3s")
    two.freeze()
    wait_for_state(server, two, "inactive")
    assert take_part(server, [one]) == [one]
    two.thaw()
    wait_for_state(server, two, "active")
    assert take_part(server, workers) == workers


def test_a_draining_worker_finishes_its_query_and_takes_no_other(
    start_workers, start_server, stack
):
    one, two = workers = start_workers(2, "shutdown.grace-period=1h")
    server = start_server([one.address, two.address])
    connection, rows = begin_reading(stack, server)
    assert get(two, "/readyz") == 200
    two.terminate()
    wait_until(lambda: get(two, "/readyz") == 503)
    # The server may not know yet.
    assert take_part(server, workers) == [one]
    wait_for_state(server, two, "shutting_down")
    assert get(two, "/healthz") == 200

    rows += connection.execute("FETCH ALL FROM c").fetchall()
    assert (len(rows), sum(n for (n,) in rows)) == (ROWS, TOTAL)
    assert two.process.wait() == 0


def test_a_drain_ends_with_its_grace_period(start_workers, start_server, stack):
    [worker] = start_workers(1, "shutdown.grace-period=0s")
    connection, _ = begin_reading(stack, start_server([worker.address]))
    worker.terminate()
    assert worker.process.wait() == 0
    with pytest.raises(psycopg.Error, match=f"REMOTE_HOST_GONE.*{worker.address}"):
        connection.execute("FETCH ALL FROM c")


def test_a_worker_lets_go_of_a_frozen_servers_query(start_workers, start_server, stack):
    [worker] = start_workers(1, "cluster.timeout=3s")
    server = start_server([worker.address])
    begin_reading(stack, server)
    assert worker.metrics()["sandbar_statements_running"] == 1
    server.process.send_signal(signal.SIGSTOP)
    stack.callback(server.process.send_signal, signal.SIGCONT)
    held = ["sandbar_statements_running", "sandbar_query_memory_bytes"]
    wait_until(lambda: not any(worker.metrics()[name] for name in held))


def test_a_sessions_memory_limit_holds_on_workers(start_workers, start_server):
    [worker] = start_workers(1)
    sql = "SELECT array_agg(lpad(cast(n AS varchar), 200, '0')) FROM numbers GROUP BY n % 7"
    with start_server([worker.address]).postgres() as connection:
        connection.execute("SET SESSION query_max_memory = '4MB'")
        connection.execute("SET SESSION spill_enabled = false")
        with pytest.raises(psycopg.Error, match=r"EXCEEDED_\w*MEMORY_LIMIT.*query_max_memory"):
            connection.execute(sql)
    assert worker.metrics()["sandbar_tasks_total"] > 0
    wait_until(lambda: worker.metrics()["sandbar_query_memory_bytes"] == 0)


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compression_sends_less(start_workers, start_server, compression):
    [worker] = start_workers(1)
    server = start_server([worker.address], f"cluster.compression={compression}")
    rows = server.trino("SELECT n / 1000 * 1000 FROM numbers WHERE n < 20000")
    assert sorted(rows) == [(n // 1000 * 1000,) for n in range(20000)]
    assert 0 < worker.metrics()["sandbar_sent_bytes_total"] < 8 * len(rows) / 2
