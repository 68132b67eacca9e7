"""A server with all that it prints at hand, and plain clients for its three protocols."""

import base64
import http.client
import json
import re
import socket
import ssl
import struct
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psycopg
from pyarrow import flight

from benchmarks.services.metrics import parse_metrics
from benchmarks.services.process import run_service
from benchmarks.services.workers import (
    DEFAULT_SETTINGS,
    DEFAULT_WORKERS,
    cluster_options,
    run_workers,
)

FREE_PORTS = [f"--{name}-port=0" for name in ("pg", "flight", "http", "https")]
# Only turns a hang into a failure.
PATIENCE = 120


class TrinoError(Exception):
    pass


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def field(number, content):
    """A field of a protobuf message that holds bytes."""
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def flight_command(name, content):
    kind = f"type.googleapis.com/arrow.flight.protocol.sql.{name}"
    return field(1, kind.encode()) + field(2, content)


def flight_stream(client, sql, options=None):
    command = flight_command("CommandStatementQuery", field(1, sql.encode()))
    info = client.get_flight_info(flight.FlightDescriptor.for_command(command), options)
    return client.do_get(info.endpoints[0].ticket, options)


def flight_rows(client, sql, options=None):
    table = flight_stream(client, sql, options).read_all()
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def postgres_message(kind, body):
    return kind + struct.pack(">I", len(body) + 4) + body


def postgres_startup(user):
    return postgres_message(b"", struct.pack(">I", 3 << 16) + f"user\0{user}\0\0".encode())


def read_to_end(connection):
    """All that the server sends until it closes the connection."""
    received = b""
    try:
        while chunk := connection.recv(1 << 16):
            received += chunk
    except ConnectionResetError:
        pass
    return received


class Server:
    """With `certificate` set, the clients use TLS and trust it alone."""

    def __init__(self, service, certificate, workers=()):
        ready = service.wait_for(lambda: re.search("sandbar ready:.*\n", service.log.read_text()))
        self.ports = {name: int(port) for name, port in re.findall(r"(\w+)=\S+:(\d+)", ready[0])}
        self.process, self.log, self.certificate = service.process, service.log, certificate
        self.workers = workers

    def socket(self, port):
        return socket.create_connection(("127.0.0.1", self.ports[port]), PATIENCE)

    def postgres(self, user="ada", password=None, **options):
        if self.certificate:
            options = {"sslmode": "verify-full", "sslrootcert": self.certificate, **options}
        address = {"host": "localhost", "hostaddr": "127.0.0.1", "port": self.ports["postgres"]}
        return psycopg.connect(**address, user=user, password=password, autocommit=True, **options)

    def flight(self):
        # gRPC would otherwise share one connection among all the clients of a process.
        options = {"generic_options": [("grpc.use_local_subchannel_pool", 1)]}
        if self.certificate:
            options["tls_root_certs"] = self.certificate.read_bytes()
        scheme = "grpc+tls" if self.certificate else "grpc"
        return flight.connect(f"{scheme}://127.0.0.1:{self.ports['flight']}", **options)

    def http_connection(self, source="127.0.0.1"):
        options = {"timeout": PATIENCE, "source_address": (source, 0)}
        if not self.certificate:
            return http.client.HTTPConnection("127.0.0.1", self.ports["http"], **options)
        trust = ssl.create_default_context(cafile=self.certificate)
        return http.client.HTTPSConnection(
            "127.0.0.1", self.ports["https"], context=trust, **options
        )

    def http(self, method, path, headers=None, body=None, source="127.0.0.1"):
        with closing(self.http_connection(source)) as connection:
            return request(connection, method, path, headers, body)

    def trino(self, sql, headers=None):
        with closing(self.http_connection()) as connection:
            return trino_rows(connection, sql, headers)

    def metrics(self, headers=None):
        return parse_metrics(self.http("GET", "/metrics", headers).text)

    def status(self, name):
        """A figure of the kernel's about the process, such as `VmRSS`, in bytes."""
        with open(f"/proc/{self.process.pid}/status") as status:
            return int(re.search(rf"{name}:\s*(\d+) kB", status.read())[1]) << 10


def request(connection, method, path, headers=None, body=None):
    connection.request(method, re.sub("^https?://[^/]*", "", path), body, headers or {})
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read().decode(errors="replace"))


def trino_page(connection, method, path, headers=None, body=None):
    headers = {"X-Trino-User": "ada"} if headers is None else headers
    reply = request(connection, method, path, headers, body)
    if reply.status != 200:
        raise TrinoError(f"{reply.status} {reply.text}")
    page = json.loads(reply.text)
    if error := page.get("error"):
        raise TrinoError(f"{error['errorName']}: {error['message']}")
    return page


def trino_rows(connection, sql, headers=None):
    page = trino_page(connection, "POST", "/v1/statement", headers, sql.encode())
    rows = page.get("data", [])
    while "nextUri" in page:
        page = trino_page(connection, "GET", page["nextUri"], headers)
        rows += page.get("data", [])
    return [tuple(row) for row in rows]


@contextmanager
def launch(
    binary,
    folder,
    *arguments,
    certificate=None,
    environment=None,
    mode="serve",
    workers=DEFAULT_WORKERS,
):
    """Serves `folder`/warehouse, unless told another. The test fails if the server dies."""
    (folder / "warehouse").mkdir(parents=True, exist_ok=True)
    options = ["--set=shutdown.grace-period=0s"]
    if not any(str(it).startswith("--warehouse=") for it in arguments):
        options.append(f"--warehouse={folder / 'warehouse'}")
    options += [*DEFAULT_SETTINGS, *arguments]
    with run_workers(binary, options, folder, workers, environment) as nodes:
        command = [binary, mode, *FREE_PORTS, *cluster_options(nodes), *options]
        with run_service(command, folder / "sandbar.log", environment) as service:
            yield Server(service, certificate, nodes)
            assert service.process.poll() in (None, 0), service.log.read_text()[-4000:]
