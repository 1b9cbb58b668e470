//! Lists and reads the files that a backup tool has stored.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use serde::de::DeserializeOwned;

use super::listed::unreadable;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::MANIFEST_BYTES;
use crate::store::codec::{self, Codec};
use crate::store::file::StoredFile;
use crate::store::io::{IoMode, Stream};
use crate::store::paths;
use crate::sync::lock;

/// Values that several backups need, such as the listing of their common parent. Each is worked out
/// once, even if threads ask for it together.
#[derive(Debug)]
pub(super) struct Cache<T>(Mutex<HashMap<PathBuf, CacheEntry<T>>>);

type CacheEntry<T> = Arc<OnceLock<Result<Arc<T>>>>;

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Cache<T> {
    pub(super) fn get(&self, path: &Path, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut entries = lock(&self.0);
        let entry = Arc::clone(entries.entry(path.to_owned()).or_default());
        drop(entries);
        entry.get_or_init(|| make().map(Arc::new)).clone()
    }
}

/// Files by their names below some directory, with `/` between the parts.
pub(super) type Files = foldhash::HashMap<String, StoredFile>;

/// A relative path as a manifest spells it.
pub(super) fn manifest_name(path: &Path) -> String {
    let name = path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    name.trim_start_matches("./").trim_start_matches('/').to_owned()
}

/// Every file below a directory. There are none if the directory is missing.
pub(super) fn files_in(directory: &Path) -> Result<Files> {
    let named = |file: StoredFile| {
        (manifest_name(file.label.strip_prefix(directory).unwrap_or(&file.label)), file)
    };
    paths::files_below(directory, &|_| true, &|_| true)
        .into_iter()
        .map(|it| it.map(named))
        .collect()
}

pub(super) fn open_at(file: &StoredFile, offset: u64) -> Result<Stream<'static>> {
    file.open(offset, IoMode::Read).map_err(|error| Error::io(&file.label, error))
}

/// The decompressed contents of a backup tool's metadata file, such as a manifest. `None` if there
/// is no such file.
pub(super) fn read_record(path: &Path) -> Result<Option<Vec<u8>>> {
    let Some(file) = paths::file(path)? else { return Ok(None) };
    let too_large = || {
        let message = format_args!("the file is over the limit of {MANIFEST_BYTES} bytes");
        Error::new(ErrorKind::Limit, message).in_file(path)
    };
    if file.len > MANIFEST_BYTES {
        return Err(too_large());
    }
    let (codec, input) = codec::unwrap(open_at(&file, 0)?, path)?;
    let mut bytes = Vec::with_capacity(file.len as usize);
    let read = input.take(MANIFEST_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| Codec::explain(codec, error, path))? as u64 > MANIFEST_BYTES {
        return Err(too_large());
    }
    Ok(Some(bytes))
}

/// Parses a backup tool's JSON metadata file. `None` if there is no such file.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |bytes: Vec<u8>| {
        serde_json::from_slice(&bytes).map_err(|error| {
            unreadable(path, format_args!("the file is damaged, or in an unknown format: {error}"))
        })
    };
    read_record(path)?.map(parse).transpose()
}

/// Reads up to `len` bytes.
pub(super) fn head(input: Stream<'_>, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}
