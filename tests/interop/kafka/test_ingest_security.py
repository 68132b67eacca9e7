"""TLS and SASL, and that no secret reaches the log."""

import json
from dataclasses import replace

import pytest
from sasl_relay import PASSWORD, USER, run_relay

from benchmarks.services.kafka import MockCluster


@pytest.fixture
def secured(pipe):
    """The pipe on a broker behind the relay, the flags for that, and its certificate."""
    with MockCluster() as broker:
        pipe = replace(pipe, broker=broker)
        pipe.create()
        pipe.send_ids([1])
        with run_relay(broker, pipe.scratch) as (address, certificate):
            yield pipe, ["--kafka", address, "-K", "security.protocol=SASL_SSL"], certificate


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_login_from_a_file(secured, mechanism):
    pipe, flags, certificate = secured
    lines = ["\ufeff# Ours", "", f"sasl.mechanisms = {mechanism}", f"sasl.username={USER}"]
    lines += [f"sasl.password={PASSWORD}", f"ssl.ca.location={certificate}", "debug=all"]
    file = pipe.scratch / "kafka.properties"
    file.write_text("\r\n".join(lines))
    flags.append(f"--kafka_settings_file={file}")
    error = pipe.refusal(*flags, "-K", "sasl.password=mistaken")
    assert ("Wrong password" in error, "mistaken" in error) == (True, False)
    log = pipe.ingest(*flags, environment={"RUST_LOG": "sandbar=debug"})
    assert (pipe.ids(), "librdkafka" in log, PASSWORD in log) == ([1], True, False)


def test_a_login_from_the_environment_needs_a_trusted_certificate(secured):
    pipe, flags, certificate = secured
    flags += ["-K", "sasl.mechanism=PLAIN"]
    login = json.dumps({"username": USER, "password": PASSWORD})
    environment = {"KAFKA_DELTA_INGEST_SCRAM_JSON": login}
    assert "certificate verify failed" in pipe.refusal(*flags, environment=environment)
    environment["KAFKA_DELTA_INGEST_CA"] = certificate.read_text()
    pipe.ingest(*flags, environment=environment)
    assert pipe.ids() == [1]


@pytest.mark.parametrize(
    "setting",
    ["hunter2", "sasl.password hunter2=", "sasl.pasword=hunter2", "security.protocol=hunter2"],
)
def test_a_mistyped_setting_is_not_quoted(pipe, setting):
    assert "hunter2" not in pipe.refusal("-K", setting)
