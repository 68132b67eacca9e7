"""Workers ask Unity for credentials of their own, and plans carry no secret."""

import object_stores
from peers import connect
from relay import Relay, running
from test_unity import Vendor, unity_at
from unity_server import TOKEN, UnityServer

from benchmarks.services.minio import BUCKET
from benchmarks.services.process import write_properties
from benchmarks.services.workers import cluster_options, run_workers


def test_a_worker_reads_and_writes_with_credentials_of_its_own(binary, serve, tmp_path):
    root, conf = f"s3://{BUCKET}/unity", f"--conf={tmp_path / 'conf'}"
    # With a secret, the relay would see nothing of the plans.
    in_clear = "--set=cluster.secret="
    with object_stores.minio(tmp_path / "minio") as store, running(UnityServer(root)) as unity:
        unity.vend = vendor = Vendor(store)
        own_keys = store.properties(store.endpoint, "not-the-secret")
        properties = unity_at(unity.port) | own_keys | {"delta.allowed-locations": root}
        catalog = {"connector.name": "delta_lake"} | properties
        write_properties(tmp_path / "conf/catalog/delta.properties", catalog)
        with (
            run_workers(binary, [conf, in_clear], tmp_path, 1) as [worker],
            running(Relay(worker.port)) as wire,
        ):
            worker.address = f"127.0.0.1:{wire.port}"
            with (
                serve(conf, *cluster_options([worker]), in_clear, workers=0) as server,
                connect(server) as connection,
            ):
                for statement in [
                    "CREATE SCHEMA s",
                    "CREATE TABLE s.source AS SELECT 1 AS n",
                    "CREATE TABLE s.managed AS SELECT n + 1 AS n FROM s.source",
                    f"CREATE TABLE s.e WITH (location = '{root}/e') AS SELECT n FROM s.managed",
                    "INSERT INTO s.managed SELECT n + 1 FROM s.e",
                ]:
                    connection.execute(statement)
                total = "SELECT sum(n) FROM s.managed"
                assert connection.execute(total).fetchall() == [(5,)]
                issued = len(vendor.issued)
                assert connection.execute(total).fetchall() == [(5,)]
                assert (len(vendor.issued), server.distributed_queries()) == (issued, 5)
    assert f"{root}/e".encode() in wire.sent
    for secret in [TOKEN, "not-the-secret", store.secret, *vendor.issued]:
        assert secret.encode() not in wire.sent
    assert unity.violations == []
