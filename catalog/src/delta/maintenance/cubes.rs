//! Incremental clustering: which files to order next.
//!
//! The files of one sort make a cube. Cubes are noted in the files' tags as Spark notes them, so
//! each of us can carry on the other's work.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::bytes_of;
use super::optimize::{Files, is_sparse};
use crate::delta::files::{Cluster, DataFile};

const PROVIDER: &str = "liquid";
const CUBE: &str = "ZCUBE_ID";
const COLUMNS: &str = "ZCUBE_ZORDER_BY";

/// A table's clustering columns, as a JSON list of names.
pub(super) struct Cubes(String);

impl Cubes {
    pub(super) fn new(columns: &[String]) -> Self {
        Self(serde_json::Value::from(columns).to_string())
    }

    /// Every file that is ours to cluster.
    pub(super) fn all(mut files: Files) -> Files {
        files.retain(|file| {
            file.cluster
                .as_ref()
                .is_none_or(|it| it.provider == PROVIDER)
        });
        files
    }

    /// Whether the file is in some cube.
    pub(super) fn holds(file: &DataFile) -> bool {
        cube_of(file).is_some()
    }

    /// The unclustered files, and the cubes of the present columns.
    pub(super) fn sort_out(&self, files: Files) -> (Files, Vec<Files>) {
        let (mut loose, mut cubes) = (Files::new(), BTreeMap::<String, Files>::new());
        for file in Self::all(files) {
            match cube_of(&file) {
                None => loose.push(file),
                Some((cube, columns)) if columns.to_lowercase() == self.0.to_lowercase() => {
                    cubes.entry(cube.clone()).or_default().push(file);
                }
                Some(_) => {}
            }
        }
        (loose, cubes.into_values().collect())
    }

    /// The unclustered files, with the cubes that are smaller than those or than `least_bytes`, or
    /// that have lost many rows. A larger cube is left alone, so a row is rewritten only as often
    /// as the data around it doubles.
    pub(super) fn open(&self, files: Files, least_bytes: u64) -> Files {
        let (mut chosen, mut cubes) = self.sort_out(files);
        cubes.sort_by_key(|cube| bytes_of(cube));
        let (mut has_work, mut merged) = (!chosen.is_empty(), 0);
        for cube in cubes {
            let has_lost_rows = cube.iter().any(|file| is_sparse(file));
            if has_lost_rows || bytes_of(&cube) < least_bytes.max(bytes_of(&chosen)) {
                merged += 1;
                has_work |= has_lost_rows || merged > 1;
                chosen.extend(cube);
            }
        }
        if has_work { chosen } else { Files::new() }
    }

    /// Makes a cube of the files of one sort.
    pub(super) fn mark(&self, files: Files) -> Files {
        let tags = [
            (CUBE, Uuid::new_v4().to_string()),
            (COLUMNS, self.0.clone()),
        ];
        let cluster = Some(Arc::new(Cluster {
            provider: PROVIDER.to_owned(),
            tags: tags.map(|(name, value)| (name.to_owned(), value)).into(),
        }));
        let mark = |file: &Arc<DataFile>| {
            let cluster = cluster.clone();
            Arc::new(DataFile {
                cluster,
                ..file.duplicate()
            })
        };
        files.iter().map(mark).collect()
    }
}

/// The cube's id and columns.
fn cube_of(file: &DataFile) -> Option<(&String, &String)> {
    let tags = &file.cluster.as_ref()?.tags;
    tags.get(CUBE).zip(tags.get(COLUMNS))
}
