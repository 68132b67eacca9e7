"""The clusters that answers are compared on, and the proof that their workers took part."""

from contextlib import contextmanager

PARTITIONED_JOINS = "join-max-broadcast-table-size=0B"
# The number of workers, and the settings of every node.
CLUSTERS = {
    "three-workers": (3, []),
    "partitioned-joins": (3, [PARTITIONED_JOINS]),
    # Each worker then reads a join's tiny table itself.
    "tiny-tables-whole": (3, ["cluster.min-scan-size=16kB"]),
    "one-worker": (1, []),
    "two-workers-no-rules": (2, ["optimizer.disabled-rules=all"]),
    "four-workers-one-task": (4, ["task.concurrency=1", "cache.max-size=0B", PARTITIONED_JOINS]),
}


def start_cluster(serve, name, *arguments):
    workers, settings = CLUSTERS[name]
    return serve(*arguments, *(f"--set={setting}" for setting in settings), workers=workers)


@contextmanager
def on_workers(server):
    """A statement in this block must be distributed."""
    before = server.distributed_queries()
    yield
    assert server.distributed_queries() > before, "it ran on the coordinator alone"
