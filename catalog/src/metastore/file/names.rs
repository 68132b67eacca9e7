//! Names as folders, escaped as Hive and Trino do it.

use percent_encoding::percent_decode_str;
use sandbar_common::{Result, bail};
use uuid::Uuid;

use crate::metastore::warehouse::LOG_FOLDER;

/// Trino's limit.
const MOST_CHARACTERS: usize = 128;
/// A file system's 255, less what a schema's file adds to its name.
const MOST_BYTES: usize = 240;

/// Ends the name of a folder that we made for a table's files.
const MANAGED_SUFFIX: &str = ".sandbar";
const MOST_STEM_BYTES: usize = 200;

/// The folder's name, or why there can be none.
pub(crate) fn folder_name(name: &str) -> Result<String> {
    // These would be taken for `..`, for the metastore's own files, or for a table's log.
    if name.is_empty() || name.starts_with('.') || name == LOG_FOLDER {
        bail!(
            InvalidArguments,
            "Invalid name '{name}': it is empty, starts with a dot or is reserved"
        );
    }
    let mut folder = String::with_capacity(name.len());
    for c in name.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(c) {
            folder.push_str(&format!("%{:02X}", u32::from(c)));
        } else {
            folder.push(c);
        }
    }
    if name.chars().count() > MOST_CHARACTERS || folder.len() > MOST_BYTES {
        bail!(
            NotSupported,
            "A name may have {MOST_CHARACTERS} characters, and {MOST_BYTES} bytes once escaped"
        );
    }
    Ok(folder)
}

/// The folder for the files of a managed table whose entry is in `folder`.
pub(crate) fn managed_folder(folder: &str, id: Uuid) -> String {
    let stem = &folder[..folder.floor_char_boundary(MOST_STEM_BYTES)];
    format!("{stem}-{}{MANAGED_SUFFIX}", id.simple())
}

pub(in crate::metastore) fn is_managed_folder(folder: &str) -> bool {
    let unique = folder.strip_suffix(MANAGED_SUFFIX);
    unique.and_then(without_uuid).is_some()
}

/// What comes before `-<32 hexadecimal digits>`.
pub(in crate::metastore) fn without_uuid(folder: &str) -> Option<&str> {
    let (stem, suffix) = folder.rsplit_once('-')?;
    let is_uuid = suffix.len() == 32 && suffix.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_uuid.then_some(stem)
}

/// The name that has this folder, if any does.
pub(in crate::metastore) fn name_of(folder: &str) -> Option<String> {
    let name = percent_decode_str(folder)
        .decode_utf8()
        .ok()?
        .to_lowercase();
    (folder_name(&name).ok()? == folder).then_some(name)
}
