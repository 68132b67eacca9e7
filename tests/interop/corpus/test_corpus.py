"""The Delta conformance corpus: tables from other writers, with their rows, and a checker.

The corpus is not part of this repository, so pytest collects this folder only when it is named.
$SANDBAR_CORPUS is the folder that holds check.py, manifest.json and tables.tar.gz.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import object_stores
import pytest

from benchmarks.services.minio import BUCKET, upload
from benchmarks.services.sandbar import PsqlError
from benchmarks.sql import register_table

CORPUS = Path(os.environ["SANDBAR_CORPUS"])
CASES = json.loads((CORPUS / "manifest.json").read_text())["cases"]

# The checker takes any error for a refusal. These are the true causes, by case and version.
CAUSES = {
    ("deltalog_invalid_protocol_version", None): r"version\D* 99\b",
    # This checkpoint has two faults: no protocol, and metadata without a schema.
    ("deltalog_state_reconstruction_from_checkpoint_missing_protocol", None): (
        r"(no|missing) protocol|null.*schemaString"
    ),
    ("deltalog_state_reconstruction_without_metadata", None): r"(no|missing) (table )?metadata",
    ("deltalog_state_reconstruction_without_protocol", None): r"(no|missing) protocol",
    (
        "missing_checkpoint_part",
        None,
    ): r"checkpoint.*(part|incomplete)|(part|incomplete).*checkpoint",
    ("missing_deletion_vector_file", None): r"deletion_vector_61d16c75-[-0-9a-f]+\.bin",
    ("missing_middle_commit", None): r"(version|commit) 2\b|00000000000000000002\.json",
    ("no_delta_log_folder", None): r"_delta_log|no (Delta|transaction) log",
    ("unknown_reader_feature", None): r"feature.*blahabl",
    ("snapshot_vacuumed", 0): r"vacuum.*\b\d+ to 5\b",
    ("time_travel_start_start20_start40", 3): r"\b3\b.*\b0 to 2\b",
    ("v2_checkpoint_json_log_cleaned", 0): r"\b0\b.*\b4 to 4\b",
}
REFUSALS = [
    (case["name"], check.get("version"))
    for case in CASES
    for check in (case, *case["versions"])
    if check["expect"] == "error"
]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with tarfile.open(CORPUS / "tables.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def corpus_server(serve, tmp_path_factory, workdir, cache_option):
    warehouse = tmp_path_factory.mktemp("warehouse")
    with serve(f"--warehouse={warehouse}", f"--allow-location={workdir}", cache_option) as server:
        yield server


@pytest.mark.timeout(900)
def test_the_checker_passes_every_case(corpus_server, workdir, cache_option):
    options = [f"--flight={corpus_server.flight_uri}", f"--workdir={workdir}"]
    for _ in range(1 if cache_option.endswith("=0B") else 2):
        command = [sys.executable, CORPUS / "check.py", *options]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        findings = [line for line in done.stdout.splitlines() if not line.startswith("ok ")]
        print(*findings, sep="\n")
        assert (done.returncode, findings) == (0, [f"{len(CASES)} passed, 0 failed"])


@pytest.mark.timeout(900)
def test_every_case_passes_on_three_workers_over_minio(serve, workdir, tmp_path):
    checker = runpy.run_path(str(CORPUS / "check.py"))
    with object_stores.minio(tmp_path) as store:
        for case in CASES:
            upload(workdir / case["name"] / "table", store.files, f"{BUCKET}/corpus/{case['name']}")
        root = f"{store.roots[0]}/corpus"
        options = [*store.warehouse_options("warehouse"), f"--allow-location={root}"]
        with serve(*options, workers=3) as server:
            read = checker["flight_reader"](server.flight_uri)

            def read_copy(query):
                # The checker asks a table's path for nothing but its URL.
                path = SimpleNamespace(as_uri=lambda: f"{root}/{query.name}")
                return read(replace(query, path=path))

            failures = {
                case["name"]: failed
                for case in CASES
                if (failed := checker["check_case"](read_copy, case, workdir / case["name"]))
            }
            print(server.distributed_queries(), "statements ran on the workers")
            assert failures == {}
            with_rows = [case for case in CASES if case["expect"] == "rows" and case["row_count"]]
            assert server.distributed_queries() >= len(with_rows)


@pytest.mark.parametrize(("name", "version"), REFUSALS)
def test_a_refusal_names_its_cause(corpus_server, workdir, name, version):
    register = register_table("default", name, str(workdir / name / "table"))
    as_of = "" if version is None else f"FOR VERSION AS OF {version}"
    with pytest.raises(PsqlError) as refusal:
        corpus_server.psql(f"{register}; SELECT * FROM {name} {as_of}")
    # The case's own name, which is in the table's name and path, must not pass for the cause.
    message = str(refusal.value).replace(str(workdir), "").replace(name, "")
    assert re.search(CAUSES[name, version], message, re.IGNORECASE), message
    assert "GENERIC_INTERNAL_ERROR" not in message
