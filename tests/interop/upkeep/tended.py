"""A server that looks after its tables in quick rounds, and tables for it to look after."""

import json
import re
from contextlib import contextmanager

import object_stores
import pyarrow as pa
from counting_proxy import counting_proxy
from deltalake import write_deltalake
from launched import wait_until
from peers import actions, commits, connect
from psycopg.rows import namedtuple_row

from benchmarks.services.minio import BUCKET, upload

OPTIMIZE = {"sandbar.autoOptimize": "true"}
VACUUM = {"sandbar.autoVacuum": "true"}
MAINTAINER = "sandbar_maintenance"
# More than lie between two searches, and than make a partition quiet.
SETTLING_ROUNDS = 14


class Tended:
    def __init__(self, server, connection):
        self.server, self.connection = server, connection

    def run(self, sql, parameters=None):
        cursor = self.connection.cursor(row_factory=namedtuple_row).execute(sql, parameters)
        return cursor.fetchall() if cursor.description else None

    def health(self, table):
        (row,) = self.run("SELECT * FROM system.table_health WHERE table_name = %s", [table])
        return row

    def metric(self, name):
        return self.server.metrics()[f"sandbar_maintenance_{name}"]

    def pass_rounds(self, count=SETTLING_ROUNDS):
        last = self.metric("rounds_total") + count
        wait_until(lambda: self.metric("rounds_total") > last)

    def obstacle(self, table):
        """Waits for one."""
        wait_until(lambda: self.health(table).maintenance_state == "BACKING_OFF")
        return self.health(table).maintenance_reason


@contextmanager
def tending(serve, warehouse, *options):
    settings = ["--set=maintenance.interval=100ms", "--set=delta.unique-table-location=false"]
    with (
        serve(f"--warehouse={warehouse}", *settings, *options) as server,
        connect(server) as connection,
    ):
        yield Tended(server, connection)


@contextmanager
def proxied(serve, lake, folder, *options):
    """Serves a copy of `lake` on S3, and gives a way to ask which commits were read of late."""
    with object_stores.minio(folder) as store, counting_proxy(store.endpoint) as proxy:
        upload(lake, store.files, f"{BUCKET}/lake")
        settings = store.properties(proxy.endpoint, store.secret).items()
        options = *options, *(f"--set={key}={value}" for key, value in settings)

        def log_reads():
            return [it for it in proxy.take_requests() if re.fullmatch(r"GET [^?]*\.json", it)]

        with tending(serve, f"{store.roots[0]}/lake", *options) as tended:
            yield tended, log_reads


def append_each(path, ids, properties=None):
    """A commit by Python deltalake for each id. One more sets `properties`."""
    for id_ in ids:
        write_deltalake(path, pa.table({"id": [id_]}), mode="append")
    if properties:
        redefine(path, "metaData", lambda it: it | {"configuration": properties})


def redefine(path, kind, change):
    """Commits the latest `metaData` or `protocol` action again, as `change` gives it."""
    log = commits(path)
    latest = [it[kind] for commit in log for it in actions(commit) if kind in it][-1]
    draft = path / "_delta_log" / ".draft"
    draft.write_text(json.dumps({kind: change(latest)}) + "\n")
    draft.rename(draft.with_name(f"{len(log):020}.json"))


def background_commits(path):
    """The actions of each, by kind."""
    found = []
    for commit in map(actions, commits(path)):
        kinds = {kind: [it[kind] for it in commit if kind in it] for kind in ("add", "remove")}
        info = next((it["commitInfo"] for it in commit if "commitInfo" in it), {})
        if info.get("userName") == MAINTAINER:
            found.append(kinds | {"info": info})
    return found
