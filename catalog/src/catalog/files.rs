//! Finds the files that a path, a folder or a pattern names, within the allowed locations.

use std::sync::Arc;

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore, ObjectStoreExt};
use sandbar_common::{Result, bail, error};

use super::Catalog;
use super::folders::Folder;
use crate::metastore::LOG_FOLDER;
use crate::storage::{Trust, storage_error};

const MAX_FILES: usize = 100_000;
const ANY_FOLDERS: &str = "**";

/// A file that belongs to no table.
#[derive(Debug)]
pub struct InputFile {
    pub store: Arc<dyn ObjectStore>,
    pub meta: ObjectMeta,
    pub location: String,
    /// The folders between the file and the part of the path that was written out.
    pub folders: Vec<String>,
}

impl Catalog {
    /// In order of name, and at least one. In `path`, `*` stands for any part of a name and `**` for
    /// any folders. A folder stands for all the files below it, but for hidden and empty ones.
    pub async fn find_files(&self, path: &str) -> Result<Vec<InputFile>> {
        let (written, patterns) = match path.find('*') {
            Some(star) => path.split_at(path[..star].rfind('/').map_or(0, |slash| slash + 1)),
            None => (path, ""),
        };
        let written = if written.is_empty() { "." } else { written };
        let root = self.folder(&self.storage.admit(written)?, Trust::Confined)?;
        let mut search = Search {
            root: &root,
            files: Vec::new(),
        };
        let key = root.location.key();
        if patterns.is_empty() && !key.is_root() && !written.ends_with('/') {
            match root.store.head(key).await {
                Ok(file) if file.size > 0 => search.add(file)?,
                Ok(_) | Err(StoreError::NotFound { .. }) => {}
                Err(error) => return Err(storage_error(error)),
            }
        }
        if search.files.is_empty() {
            let patterns = Vec::from_iter(patterns.split('/').filter(|it| !it.is_empty()));
            search.descend(&patterns).await?;
        }
        let mut files = search.files;
        if files.is_empty() {
            let separator = if patterns.is_empty() { "" } else { "/" };
            bail!(
                NotFound,
                "There is no file with content at {}{separator}{patterns}",
                root.location
            );
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }
}

struct Search<'a> {
    root: &'a Folder,
    files: Vec<InputFile>,
}

impl Search<'_> {
    /// Lists one level at a time, so that `*.csv` does not walk all that lies below.
    async fn descend(&mut self, patterns: &[&str]) -> Result<()> {
        let mut folders = vec![self.root.location.key().clone()];
        let levels = patterns.iter().position(|it| *it == ANY_FOLDERS);
        let (levels, rest) = patterns.split_at(levels.unwrap_or(patterns.len()));
        for (depth, level) in levels.iter().enumerate() {
            let pattern = compile(&[*level])?;
            let is_wanted = |key: &Path| {
                let name = key.filename().unwrap_or_default();
                pattern.matches(name) && (is_hidden(level) || !is_hidden(name))
            };
            for folder in std::mem::take(&mut folders) {
                let listing = self.root.store.list_with_delimiter(Some(&folder)).await;
                let listing = listing.map_err(storage_error)?;
                let mut subfolders = listing.common_prefixes;
                if subfolders
                    .iter()
                    .any(|it| it.filename() == Some(LOG_FOLDER))
                {
                    return self.refuse_table(folder);
                }
                subfolders.retain(|key| is_wanted(key));
                folders.extend(subfolders);
                for file in listing.objects {
                    if depth + 1 == patterns.len() && file.size > 0 && is_wanted(&file.location) {
                        self.add(file)?;
                    }
                }
            }
        }
        let pattern = (rest.len() > 1).then(|| compile(rest)).transpose()?;
        for folder in folders {
            self.add_all_below(folder, pattern.as_ref()).await?;
        }
        Ok(())
    }

    async fn add_all_below(&mut self, folder: Path, pattern: Option<&Pattern>) -> Result<()> {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let mut files = self.root.store.list(Some(&folder));
        while let Some(file) = files.try_next().await.map_err(storage_error)? {
            let names = names_below(&folder, &file.location);
            if let Some(depth) = names.iter().position(|name| name == LOG_FOLDER) {
                let table = format!("{folder}/{}", names[..depth].join("/"));
                return self.refuse_table(Path::parse(table).unwrap_or(folder));
            }
            let path = names.join("/");
            let is_wanted = pattern.is_none_or(|pattern| pattern.matches_with(&path, options));
            if is_wanted && file.size > 0 && !names.iter().any(|name| is_hidden(name)) {
                self.add(file)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, meta: ObjectMeta) -> Result<()> {
        let root = &self.root.location;
        if self.files.len() == MAX_FILES {
            bail!(
                NotSupported,
                "A path can name {MAX_FILES} files, and {root} has more. Read it in parts"
            );
        }
        let mut folders = names_below(root.key(), &meta.location);
        folders.pop();
        self.files.push(InputFile {
            store: Arc::clone(&self.root.store),
            location: root.with_key(meta.location.clone()).to_string(),
            meta,
            folders,
        });
        Ok(())
    }

    fn refuse_table(&self, folder: Path) -> Result<()> {
        bail!(
            NotSupported,
            "{} is a Delta table, whose files also hold rows that were deleted. Read it as a \
             table, after system.register_table if it has no name",
            self.root.location.with_key(folder)
        )
    }
}

fn names_below(folder: &Path, key: &Path) -> Vec<String> {
    let parts = key.prefix_match(folder).into_iter().flatten();
    parts.map(|part| part.as_ref().to_owned()).collect()
}

/// Such as Spark's `_SUCCESS` and checksums, and not a partition's folder.
fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Every character but `*` stands for itself, as brackets do in the names that people give files.
fn compile(levels: &[&str]) -> Result<Pattern> {
    let escape = |level: &&str| match *level {
        ANY_FOLDERS => ANY_FOLDERS.to_owned(),
        _ => Vec::from_iter(level.split('*').map(Pattern::escape)).join("*"),
    };
    Pattern::new(&Vec::from_iter(levels.iter().map(escape)).join("/")).map_err(|_| {
        error!(
            InvalidFunctionArgument,
            "In a path, ** must stand alone between slashes"
        )
    })
}
