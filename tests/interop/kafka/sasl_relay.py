"""TLS and SASL in front of the mock cluster, which has neither."""

import base64
import hashlib
import hmac
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress

from benchmarks.services.kafka import BROKER_ID

SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE = 17, 18, 36
USER, PASSWORD = "ingest", "s3cret=+x"
AUTHENTICATION_FAILED = 58


def read_frame(reader):
    size = reader.read(4)
    if not size:
        raise ConnectionResetError
    return reader.read(int.from_bytes(size))


def sized(data, width=4):
    return len(data).to_bytes(width) + data


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as self.client,
            socket.create_connection(self.server.broker) as self.broker,
        ):
            self.requests, self.responses = self.client.makefile("rb"), self.broker.makefile("rb")
            if self.log_in():
                while True:
                    self.client.sendall(sized(self.forward(read_frame(self.requests))))

    def forward(self, request):
        self.broker.sendall(sized(request))
        return read_frame(self.responses)

    def receive(self):
        """The body of the next request of SASL's. Those for the broker's versions are answered."""
        while True:
            request = read_frame(self.requests)
            key, version, self.correlation, name = struct.unpack_from(">hh4sh", request)
            if key != API_VERSIONS:
                return request[10 + name :]
            response = self.forward(request)
            if version < 3:
                count = int.from_bytes(response[6:10]) + 2
                ours = struct.pack(">i6h", count, SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 0)
                response = response[:6] + ours + response[10:]
            self.client.sendall(sized(response))

    def reply(self, token=b"", error=0):
        body = error.to_bytes(2) + sized(b"Wrong password" if error else b"", 2) + sized(token)
        self.client.sendall(sized(self.correlation + body))

    def log_in(self):
        mechanism = self.receive()[2:].decode()
        self.client.sendall(sized(self.correlation + bytes(6)))
        first = self.receive()[4:]
        if mechanism == "PLAIN":
            is_right, last = first == f"\0{USER}\0{PASSWORD}".encode(), b""
        else:
            is_right, last = self.scram(first, f"sha{mechanism[-3:]}")
        self.reply(last, 0 if is_right else AUTHENTICATION_FAILED)
        return is_right

    def scram(self, first, digest):
        """RFC 5802"""
        bare, salt = first[3:], b"salt"
        challenge = b"r=%bx,s=%b,i=4096" % (bare.split(b",r=")[1], base64.b64encode(salt))
        self.reply(challenge)
        answer, proof = self.receive()[4:].split(b",p=")
        said = b",".join([bare, challenge, answer])
        salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, 4096)
        key = hmac.digest(salted, b"Client Key", digest)
        signature = hmac.digest(hashlib.new(digest, key).digest(), said, digest)
        is_right = base64.b64decode(proof) == bytes(map(int.__xor__, key, signature))
        ours = hmac.digest(hmac.digest(salted, b"Server Key", digest), said, digest)
        return is_right, b"v=" + base64.b64encode(ours)


@contextmanager
def run_relay(broker, folder):
    """Gives its address and certificate. The broker names it as its own address meanwhile."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=relay"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    host, port = broker.address.split(":")
    with socketserver.ThreadingTCPServer((host, 0), Connection) as server:
        server.daemon_threads, server.broker = True, (host, int(port))
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        broker.control("broker_set_host_port", BROKER_ID, host.encode(), server.server_address[1])
        try:
            yield f"{host}:{server.server_address[1]}", certificate
        finally:
            server.shutdown()
