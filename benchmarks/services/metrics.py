"""The samples that a Sandbar server or worker has for Prometheus."""

from benchmarks.services.process import http_get
from benchmarks.workspace import SetupError


def read_metrics(port: int) -> dict[str, float]:
    text = http_get(port, "/metrics")
    if text is None:
        raise SetupError(f"port {port} gave no metrics")
    return parse_metrics(text.decode())


def parse_metrics(text: str) -> dict[str, float]:
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in samples}
