//! MinIO, an S3 server, on loopback with one bucket. `minio` must be on the path.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};

use deltalake::logstore::object_store::aws::{AmazonS3, AmazonS3Builder};
use deltalake::logstore::object_store::{self, ObjectStoreExt};
use tempfile::TempDir;

use crate::harness::{Process, eventually, files_under, http_get};

const BUCKET: &str = "warehouse";
const REGION: &str = "us-east-1";
const ACCESS_KEY: &str = "sandbar";

pub struct Minio {
    store: AmazonS3,
    address: SocketAddr,
    secret_key: String,
    // Fields are dropped in order: the process ends before its folder goes.
    _process: Process,
    _folder: TempDir,
}

impl Minio {
    pub async fn start() -> Self {
        let folder = TempDir::with_prefix("sandbar-minio-").unwrap();
        let objects = folder.path().join("objects");
        fs::create_dir_all(objects.join(BUCKET)).unwrap();
        // MinIO cannot bind port 0 and report the outcome.
        let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
        let (address, secret_key) = (free.unwrap(), uuid::Uuid::new_v4().to_string());
        let process = Process::spawn(
            Command::new("minio")
                .args(["server", &format!("--address={address}"), "--certs-dir"])
                .args([folder.path().join("certs"), objects])
                .envs([
                    ("MINIO_ROOT_USER", ACCESS_KEY),
                    ("MINIO_ROOT_PASSWORD", &secret_key),
                    ("MINIO_SITE_REGION", REGION),
                    ("MINIO_BROWSER", "off"),
                    ("MINIO_CALLHOME_ENABLE", "off"),
                    ("MINIO_UPDATE", "off"),
                ])
                .stdout(Stdio::null()),
        );
        eventually("MinIO to start", async || {
            http_get(address, "/minio/health/cluster")
        })
        .await;
        let store = AmazonS3Builder::new()
            .with_endpoint(format!("http://{address}"))
            .with_allow_http(true)
            .with_region(REGION)
            .with_bucket_name(BUCKET)
            .with_access_key_id(ACCESS_KEY)
            .with_secret_access_key(&secret_key);
        Self {
            store: store.build().unwrap(),
            address,
            secret_key,
            _process: process,
            _folder: folder,
        }
    }

    /// What lets Sandbar reach it.
    pub fn options(&self) -> [String; 4] {
        [
            format!("--set=s3.endpoint=http://{}", self.address),
            format!("--set=s3.region={REGION}"),
            format!("--set=s3.aws-access-key={ACCESS_KEY}"),
            format!("--set=s3.aws-secret-key={}", self.secret_key),
        ]
    }

    /// Copies a folder into the bucket, and gives the copy's URL.
    pub async fn upload(&self, folder: &Path, name: &str) -> String {
        for file in files_under(folder) {
            let key = format!("{name}/{}", file.strip_prefix(folder).unwrap().display());
            let key = object_store::path::Path::parse(key).unwrap();
            let contents = fs::read(file).unwrap();
            self.store.put(&key, contents.into()).await.unwrap();
        }
        format!("s3://{BUCKET}/{name}")
    }
}
