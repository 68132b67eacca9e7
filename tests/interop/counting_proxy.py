"""An HTTP proxy in front of one loopback server, which notes each read that passes."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class CountingProxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream_port = urlsplit(upstream).port
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.requests = []

    def take_requests(self):
        """`METHOD /decoded/path?query` for each request since the last call."""
        taken, self.requests = self.requests, []
        return taken


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        self.server.requests.append(f"{self.command} {unquote(self.path)}")
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        with closing(upstream):
            # Host is passed on as it came, as the request's signature covers it.
            upstream.request(self.command, self.path, headers=dict(self.headers))
            response = upstream.getresponse()
            body = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("connection", "keep-alive", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = forward


@contextmanager
def counting_proxy(upstream):
    with CountingProxy(upstream) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.02})
        thread.start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            thread.join()
