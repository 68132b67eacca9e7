"""MinIO and Azurite on loopback, behind one interface. Both programs must be on PATH."""

import base64
import secrets
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pyarrow import fs

from benchmarks.services.minio import BUCKET, run_minio, s3_filesystem
from benchmarks.services.process import free_port, run_service
from benchmarks.workspace import require_program

AZURE_ACCOUNT = "sandbar"


@dataclass(frozen=True)
class ObjectStore:
    endpoint: str
    files: fs.FileSystem
    """Its paths start with BUCKET, which is the container on Azure."""
    roots: list[str]
    """Each way to spell the bucket's URL."""
    secret: str
    properties: Callable[[str, str], dict[str, str]]
    """A Trino catalog's properties for this store, given an endpoint and a secret."""

    def warehouse_options(self, key):
        """Makes a server's warehouse what lies under `key` in the bucket."""
        properties = self.properties(self.endpoint, self.secret).items()
        return [f"--warehouse={self.roots[0]}/{key}", *(f"--set={k}={v}" for k, v in properties)]


@contextmanager
def minio(folder):
    with run_minio(require_program("minio"), folder) as s3:

        def properties(endpoint, secret):
            return replace(s3, endpoint=endpoint, secret_key=secret).catalog_properties()

        roots = [f"{scheme}://{BUCKET}" for scheme in ("s3", "s3a", "s3n")]
        yield ObjectStore(s3.endpoint, s3_filesystem(s3), roots, s3.secret_key, properties)


@contextmanager
def azurite(folder):
    port, key = free_port(), base64.b64encode(secrets.token_bytes(32)).decode()
    command = [
        require_program("azurite-blob"),
        *("--blobHost", "127.0.0.1", "--blobPort", str(port), "--location", folder),
        *("--silent", "--disableTelemetry", "--skipApiVersionCheck"),
    ]
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{key}"}
    with run_service(command, folder / "azurite.log", accounts) as service:
        service.wait_for(lambda: "successfully listens" in service.log.read_text())
        files = fs.AzureFileSystem(
            AZURE_ACCOUNT,
            account_key=key,
            blob_storage_authority=f"127.0.0.1:{port}",
            blob_storage_scheme="http",
            dfs_storage_authority=f"127.0.0.1:{port}",
            dfs_storage_scheme="http",
        )
        files.create_dir(BUCKET)
        host = f"{BUCKET}@{AZURE_ACCOUNT}.dfs.core.windows.net"
        roots = [f"abfss://{host}", f"abfs://{host}"]
        yield ObjectStore(f"http://127.0.0.1:{port}", files, roots, key, _azure_properties)


def download(store, key, folder):
    """Copies all that lies under `key` in the bucket."""
    prefix = f"{BUCKET}/{key}/"
    for file in store.files.get_file_info(fs.FileSelector(prefix, recursive=True)):
        if file.is_file:
            copy = folder / file.path.removeprefix(prefix)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with store.files.open_input_stream(file.path, compression=None) as stream:
                copy.write_bytes(stream.read())


def _azure_properties(endpoint, secret):
    return {
        "fs.native-azure.enabled": "true",
        "azure.auth-type": "ACCESS_KEY",
        "azure.access-key": secret,
        "azure.endpoint": endpoint,
    }
