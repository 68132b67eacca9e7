"""What the ports let in, their limits, and what they say of the server."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
from launched import (
    TrinoError,
    basic,
    flight_rows,
    flight_stream,
    launch,
    postgres_message,
    postgres_startup,
    read_to_end,
    request,
    trino_rows,
    wait_until,
)

ENDLESS_WORK = "SELECT max(value % 7) FROM generate_series(1, 1000000000000000)"
ENDLESS_ROWS = "SELECT value, lpad('', 200, 'x') FROM generate_series(1, 1000000000000000)"


def seated(server, protocol):
    return server.metrics()[f'sandbar_connections{{protocol="{protocol}"}}']


def submit(server, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return server.http("POST", "/v1/statement", {"X-Trino-User": "ada", **headers}, "SELECT 1")


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1"])
def test_only_loopback_is_served_without_logins(refusal, host):
    assert "without logins" in refusal(f"--host={host}")


def test_a_page_on_another_origin_runs_nothing(start):
    with start("--set=http-server.allowed-hosts=lake.test") as server:
        port = server.ports["http"]
        rebound = f"evil.test:{port}"
        for headers in [
            {"Origin": "http://evil.test"},
            {"Origin": "null"},
            {"Origin": f"http://127.0.0.1:{port - 1}"},
            {"Origin": f"https://127.0.0.1:{port}"},
            {"Sec_Fetch_Site": "cross-site"},
            {"Sec_Fetch_Site": "same-site"},
            {"Host": rebound},
            {"Host": rebound, "Origin": f"http://{rebound}", "Sec_Fetch_Site": "same-origin"},
            {"Host": rebound, "X_Forwarded_Host": "localhost"},
            {"Host": f"localhost.{rebound}"},
            {"Host": f"127.0.0.1.{rebound}"},
            {"Host": f"{rebound}@localhost"},
            {"Host": ""},
        ]:
            reply = submit(server, **headers)
            assert reply.status in (400, 403), headers
            assert "Access-Control-Allow-Origin" not in reply.headers
        assert server.http("POST", "/ui/login", {"Origin": "http://evil.test"}, "{}").status == 403
        assert server.http("GET", "/metrics", {"Host": rebound}).status == 403
        history = "SELECT count(*) FROM system.runtime.queries WHERE query = 'SELECT 1'"
        assert server.trino(history) == [(0,)]

        for host in [f"LocalHost:{port}", f"[::1]:{port}", "127.0.0.1", "lake.test:8000"]:
            assert submit(server, Host=host, Origin=f"http://{host}").status == 200, host


def test_a_proxys_headers_are_believed_only_when_told(start, password_file):
    headers = {
        "Authorization": basic("ada", "pencil"),
        "X_Forwarded_Proto": "https",
        "X_Forwarded_Host": "lake.test",
        "X_Forwarded_For": "198.51.100.1, 192.0.2.7",
    }
    with start(password_file) as server:
        assert json.loads(submit(server, **headers).text)["infoUri"].startswith("http://127.0.0.1")
    with start(password_file, "--set=http-server.process-forwarded=true") as server:
        reply = submit(server, **headers, Host="backend.test", Origin="https://lake.test")
        assert json.loads(reply.text)["infoUri"].startswith("https://lake.test/")
        assert submit(server, **{**headers, "Authorization": basic("ada", "x")}).status == 401
        assert "address=192.0.2.7" in server.log.read_text()


def test_a_full_server_refuses_logins_but_takes_cancellations(start):
    with start("--set=server.max-connections=2") as server, ExitStack() as stack:
        strangers = [stack.enter_context(server.socket("postgres")) for _ in range(260)]
        assert read_to_end(strangers[0]) == b""
        first, second = (stack.enter_context(server.postgres()) for _ in range(2))
        with pytest.raises(psycopg.OperationalError, match="TOO_MANY_CONNECTIONS"):
            server.postgres()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(first.execute, ENDLESS_WORK)
            wait_until(lambda: first.cancel() or running.done())
            assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
        second.close()
        wait_until(lambda: seated(server, "postgres") == 1)
        server.postgres().close()

        for _ in range(2):
            assert flight_rows(stack.enter_context(server.flight()), "SELECT 1") == [(1,)]
        with server.flight() as third, pytest.raises(Exception, match="TOO_MANY_CONNECTIONS"):
            flight_rows(third, "SELECT 1")

        for _ in range(2):
            connection = stack.enter_context(closing(server.http_connection()))
            assert trino_rows(connection, "SELECT 1") == [(1,)]
        with pytest.raises(TrinoError, match="503 TOO_MANY_CONNECTIONS"):
            server.trino("SELECT 1")
        assert server.http("GET", "/readyz").status == 200
        page = request(connection, "POST", "/v1/statement", {"X-Trino-User": "a"}, ENDLESS_WORK)
        assert server.http("DELETE", json.loads(page.text)["nextUri"]).status in (200, 204)


def test_a_connection_must_log_in_in_time(start, tmp_path):
    with start(f"--secure={tmp_path / 'secure'}", "--set=server.login-timeout=300ms") as server:
        openings = [(port, sent) for port in server.ports for sent in [b"", b"\x16\x03\x01"]]
        openings += [("postgres", postgres_startup("admin")), ("http", b"GET / HTTP/1.1\r\n")]
        openings += [("flight", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")]
        with ExitStack() as stack:
            connections = [stack.enter_context(server.socket(port)) for port, _ in openings]
            for connection, (_, sent) in zip(connections, openings, strict=True):
                connection.sendall(sent)
            for connection in connections:
                read_to_end(connection)


def test_idle_connections_are_closed_and_working_ones_are_not(start):
    with start("--set=server.idle-timeout=1s") as server, ExitStack() as stack:
        working = stack.enter_context(server.flight())
        stream = flight_stream(working, ENDLESS_WORK)
        idle = stack.enter_context(server.postgres())
        assert flight_rows(stack.enter_context(server.flight()), "SELECT 1") == [(1,)]
        kept_alive = stack.enter_context(closing(server.http_connection()))
        trino_rows(kept_alive, "SELECT 1")
        not_reading = stack.enter_context(server.socket("postgres"))
        query = postgres_message(b"Q", ENDLESS_ROWS.encode() + b"\0")
        not_reading.sendall(postgres_startup("ada") + query)
        not_reading.recv(1)

        assert read_to_end(kept_alive.sock) == b""
        wait_until(lambda: (seated(server, "postgres"), seated(server, "flight")) == (0, 1))
        wait_until(lambda: server.metrics()["sandbar_statements_running"] == 1)
        with pytest.raises(psycopg.Error, match=r"IDLE_TIMEOUT|closed the connection"):
            idle.execute("SELECT 1")
        stream.cancel()


def test_logins_and_cancellation_answer_while_the_cores_are_busy(start, password_file):
    login = {"Authorization": basic("ada", "pencil")}
    with start(password_file) as server, ThreadPoolExecutor(6) as pool, ExitStack() as stack:
        connections = [stack.enter_context(server.postgres("ada", "pencil")) for _ in range(6)]
        running = [pool.submit(connection.execute, ENDLESS_WORK) for connection in connections]
        try:
            wait_until(lambda: server.metrics(login)["sandbar_statements_running"] == 6)
            server.postgres("ada", "pencil").close()
            with server.flight() as client:
                assert client.authenticate_basic_token("ada", "pencil")
        finally:
            for connection in connections:
                connection.cancel()
        assert all(isinstance(it.exception(), psycopg.errors.QueryCanceled) for it in running)


def test_the_log_is_json_and_the_metrics_count(start):
    sql = 'SELECT 1 AS "{""level"": ""forged""}\\"'
    with start("--set=log.format=json", "--set=coordinator=true") as server:
        with server.postgres() as connection:
            connection.execute(sql)
            with pytest.raises(psycopg.errors.DivisionByZero):
                connection.execute("SELECT 1 / 0")
            wait_until(lambda: server.metrics()["sandbar_statement_duration_seconds_count"] == 2)
            metrics, text = server.metrics(), server.http("GET", "/metrics").text
        assert metrics['sandbar_statements_total{outcome="finished"}'] == 1
        assert metrics['sandbar_statements_total{outcome="user_error"}'] == 1
        assert metrics['sandbar_statement_duration_seconds_bucket{le="+Inf"}'] == 2
        assert metrics['sandbar_connections{protocol="postgres"}'] == 1
        assert metrics["process_resident_memory_bytes"] > 1 << 20
        assert metrics["process_open_fds"] > 3
        names = re.findall(r"^# TYPE (\S+)", text, re.MULTILINE)
        assert len(names) == len(set(names))
        docs = Path(__file__).parents[3] / "docs"
        manual = (docs / "monitoring.md").read_text()
        manual += re.sub(
            "`(?=[a-z])", "`sandbar_maintenance_", (docs / "self-maintenance.md").read_text()
        )
        assert [name for name in names if f"`{name}" not in manual] == []
    lines = server.log.read_text().splitlines()
    events = [json.loads(line) for line in lines if not line.startswith("sandbar ready:")]
    assert all({"timestamp", "level", "logger", "message"} <= set(event) for event in events)
    assert any("coordinator" in event["message"] for event in events)
    assert any(sql in event.values() for event in events)


def test_readiness_ends_with_the_start_of_a_drain(start):
    with start("--set=shutdown.grace-period=1h") as server, server.flight() as client:
        stream = flight_stream(client, ENDLESS_WORK)
        server.process.terminate()
        wait_until(lambda: server.http("GET", "/readyz").status == 503)
        assert server.http("GET", "/healthz").status == 200
        assert server.http("GET", "/v1/info/state").text == '"SHUTTING_DOWN"'
        stream.cancel()
        assert server.process.wait() == 0


@pytest.mark.parametrize("given", [None, "chosen by me"])
def test_the_images_command_starts_safely(binary, user, tmp_path, given):
    """With the container's folders in a temporary one, and on loopback."""
    dockerfile = (Path(__file__).parents[3] / "Dockerfile").read_text()
    command = json.loads(re.search(r"^CMD (.*)", dockerfile, re.MULTILINE)[1])
    assert command[:3] == ["serve", "--warehouse", "/warehouse"]
    local = {"0.0.0.0": "127.0.0.1"}
    arguments = [re.sub("^/", f"{tmp_path}/", local.get(it, it)) for it in command[3:]]
    secure = Path(arguments[arguments.index("--secure") + 1])
    options = {"certificate": secure / "certificate.pem"}
    options["environment"] = {"SANDBAR_ADMIN_PASSWORD": given or ""}
    with launch(binary, tmp_path, *arguments, **options) as server:
        password = given or (secure / "admin-password").read_text().strip()
        assert password not in server.log.read_text()
        assert not secure.stat().st_mode & 0o077
        server.postgres("admin", password).close()
        with pytest.raises(TrinoError, match="401"):
            server.trino("SELECT 1")
        user("add", "bob", f"--secure={secure}", password="pencil")
        user("remove", "admin", f"--secure={secure}")
    certificate = options["certificate"].read_text()
    with launch(binary, tmp_path, *arguments, **options) as server:
        assert options["certificate"].read_text() == certificate
        with server.flight() as client:
            assert client.authenticate_basic_token("bob", "pencil")
        with pytest.raises(psycopg.OperationalError, match="Wrong user name"):
            server.postgres("admin", password)
