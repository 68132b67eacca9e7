//! Warehouses on disk for the tests of storage, the metastore and the catalog.

use std::fs;
use std::path::PathBuf;

use sandbar_common::settings::{Settings, Sources};
use sandbar_common::{ErrorCode, Result};
use tempfile::TempDir;

const FIRST_COMMIT: &str = r#"{"protocol":{"minReaderVersion":1,"minWriterVersion":2}}
{"metaData":{"id":"t","format":{"provider":"parquet","options":{}},"schemaString":"{\"type\":\"struct\",\"fields\":[{\"name\":\"id\",\"type\":\"long\",\"nullable\":true,\"metadata\":{}}]}","partitionColumns":[],"configuration":{}}}
"#;

/// A temporary folder whose subfolder `data` is the warehouse.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let sandbox = Self(tempfile::tempdir_in(parent).unwrap());
        fs::create_dir(sandbox.path("data")).unwrap();
        sandbox
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn text(&self, path: &str) -> String {
        self.path(path).to_str().unwrap().to_owned()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes an empty Delta table.
    pub fn table(&self, path: &str) {
        self.write(&format!("{path}/_delta_log/{:020}.json", 0), FIRST_COMMIT);
    }

    pub fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(self.path(target), self.path(path)).unwrap();
    }

    /// The settings of `--warehouse data` with these `--set`s.
    pub fn settings(&self, overrides: &[(&str, &str)]) -> Settings {
        let sources = Sources {
            warehouse: Some(self.path("data")),
            overrides: overrides
                .iter()
                .map(|&(key, text)| (key.into(), text.into()))
                .collect(),
            ..Sources::default()
        };
        Settings::load(&sources).unwrap()
    }
}

/// The code of a failure, or `None` for a success.
pub fn code<T>(outcome: Result<T>) -> Option<ErrorCode> {
    outcome.err().map(|error| error.code())
}
