"""What a server says of its workers, and where a query ran."""

from launched import wait_until

ROWS, FILES = 200_000, 8
TOTAL = ROWS * (ROWS - 1) // 2


def states(server):
    """By address."""
    nodes = server.trino("SELECT http_uri, state FROM system.runtime.nodes WHERE NOT coordinator")
    assert len(dict(nodes)) == len(nodes)
    return {uri.removeprefix("http://"): state for uri, state in nodes}


def wait_for_state(server, worker, state):
    wait_until(lambda: states(server)[worker.address] == state)


def wait_for_log(node, text):
    wait_until(lambda: text in node.log.read_text())


def take_part(server, workers):
    """Checks the answer to a query with a shuffle, and gives the `workers` that worked on it."""
    before = [worker.metrics()["sandbar_tasks_total"] for worker in workers]
    sql = "SELECT sum(total) FROM (SELECT sum(n) AS total FROM numbers GROUP BY n % 1000)"
    assert server.trino(sql) == [(TOTAL,)]
    pairs = zip(workers, before, strict=True)
    return [worker for worker, tasks in pairs if worker.metrics()["sandbar_tasks_total"] > tasks]
