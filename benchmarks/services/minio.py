"""MinIO, an S3 server, with one empty bucket."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from benchmarks.services.process import free_port, http_get, run_service
from benchmarks.workload import S3Access
from benchmarks.workspace import Workspace

BUCKET = "warehouse"


def install_minio(workspace: Workspace) -> Path:
    """The `minio` on PATH, or else conda-forge's."""
    found = shutil.which("minio")
    return Path(found) if found else workspace.conda("minio", "minio-server") / "bin/minio"


@contextmanager
def run_minio(program: Path, folder: Path) -> Iterator[S3Access]:
    port = free_port()
    s3 = S3Access(f"http://127.0.0.1:{port}", "us-east-1", "sandbar", secrets.token_hex(16))
    (folder / "objects" / BUCKET).mkdir(parents=True)
    environment = {
        "MINIO_ROOT_USER": s3.access_key,
        "MINIO_ROOT_PASSWORD": s3.secret_key,
        "MINIO_SITE_REGION": s3.region,
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_UPDATE": "off",
    }
    options = [f"--address=127.0.0.1:{port}", f"--certs-dir={folder / 'certs'}"]
    command: list[str | Path] = [program, "server", *options, folder / "objects"]
    with run_service(command, folder / "minio.log", environment) as service:
        service.wait_for(lambda: http_get(port, "/minio/health/cluster") is not None)
        yield s3


def s3_filesystem(s3: S3Access) -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=s3.endpoint,
        region=s3.region,
        access_key=s3.access_key,
        secret_key=s3.secret_key,
    )


def upload(folder: Path, store: fs.FileSystem, prefix: str) -> None:
    """Copies the files that the store lacks. pyarrow's own copy adds marker objects for folders."""
    for path in sorted(folder.rglob("*")):
        key = f"{prefix}/{path.relative_to(folder)}"
        if path.is_file() and not store.get_file_info(key).is_file:
            with store.open_output_stream(key, compression=None) as stream:
                stream.write(path.read_bytes())
