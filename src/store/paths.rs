//! Says what is at a path, whether that is on a disk or in an object store.
//!
//! An object's path is its URL, such as `s3://BUCKET/KEY`, and a prefix stands for a directory.

use std::io;
use std::path::{Path, PathBuf};

#[cfg(feature = "object-store")]
use super::bucket::Bucket;
use super::file::{Home, StoredFile};
use crate::error::{Error, ErrorKind, Result};
use crate::limits;

const SCHEMES: [&str; 3] = ["s3", "gs", "az"];

pub(crate) enum Found {
    File(StoredFile),
    Directory,
    /// A pipe or a device.
    Other,
}

/// Splits a URL into its scheme and the text after `://`. `None` for a local path.
fn split_url(path: &Path) -> Option<(&str, &str)> {
    let is_scheme =
        |word: &str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    path.to_str()?.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// The error for an unusable URL. It shows only the scheme, because people put secrets in URLs.
fn refusal(scheme: &str, message: &str) -> Error {
    Error::new(ErrorKind::Unsupported, message).in_file(format!("{scheme}://...").as_ref())
}

/// Fails if `path` is a URL. Used for inputs that must be local files.
#[cfg(feature = "names")]
pub(crate) fn refuse_url(path: &Path) -> Result<()> {
    split_url(path)
        .map_or(Ok(()), |(scheme, _)| Err(refusal(scheme, "this has to be a local file")))
}

pub(crate) fn is_url(path: &Path) -> bool {
    split_url(path).is_some()
}

/// The bucket and the object key that a URL names. `None` for a local path.
fn locate(path: &Path) -> Result<Option<(Bucket, &str)>> {
    let Some((scheme, rest)) = split_url(path) else { return Ok(None) };
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    if !SCHEMES.contains(&scheme)
        || bucket.is_empty()
        || bucket.contains([':', '@'])
        || rest.contains('?')
    {
        let message = "expected s3://, gs:// or az:// and then BUCKET/PREFIX, with no credentials and no query; \
                       keys and endpoints go in environment variables";
        return Err(refusal(scheme, message));
    }
    Ok(Some((Bucket::open(scheme, bucket).map_err(|error| error.in_file(path))?, key)))
}

/// Tells whether a path is a file, a directory or something else. Fails if it does not exist.
pub(crate) fn find(path: &Path) -> Result<Found> {
    if let Some((bucket, key)) = locate(path)? {
        let object = bucket.find(key).map_err(|error| error.in_file(path))?;
        return Ok(object.map_or(Found::Directory, Found::File));
    }
    Ok(match path.metadata().map_err(|error| Error::io(path, error))? {
        metadata if metadata.is_dir() => Found::Directory,
        metadata if metadata.is_file() => {
            Found::File(StoredFile::file(path, &metadata, Home::Archive))
        }
        _ => Found::Other,
    })
}

/// The file at a path, if there is one.
pub(crate) fn file(path: &Path) -> Result<Option<StoredFile>> {
    if let Some((bucket, key)) = locate(path)? {
        return bucket.object(key).map_err(|error| error.in_file(path));
    }
    match path.metadata() {
        Ok(metadata) => Ok(Some(StoredFile::file(path, &metadata, Home::Archive))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io(path, error)),
    }
}

/// The file at a path. It is an error if there is none.
pub(crate) fn existing_file(path: &Path) -> Result<StoredFile> {
    if let Some((bucket, key)) = locate(path)? {
        return bucket.existing_object(key).map_err(|error| error.in_file(path));
    }
    file(path)?.ok_or_else(|| Error::io(path, io::ErrorKind::NotFound.into()))
}

pub(crate) fn is_directory(path: &Path) -> Result<bool> {
    match locate(path)? {
        Some((bucket, key)) => bucket.has_prefix(key).map_err(|error| error.in_file(path)),
        None => Ok(path.is_dir()),
    }
}

/// The paths of a directory's direct entries, each list in order of name.
#[derive(Debug, Default)]
pub(crate) struct Entries {
    /// Everything that is not a directory or a link to one.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) directories: Vec<PathBuf>,
}

impl Entries {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.files
            .iter()
            .chain(&self.directories)
            .any(|path| path.file_name() == Some(name.as_ref()))
    }
}

/// Lists a directory. The lists are empty if the path is not a directory.
pub(crate) fn list(directory: &Path) -> Result<Entries> {
    let on_disk = || -> io::Result<[Vec<PathBuf>; 2]> {
        let mut lists = [Vec::new(), Vec::new()];
        for entry in directory.read_dir()? {
            let entry = entry?;
            let (kind, path) = (entry.file_type()?, entry.path());
            lists[usize::from(kind.is_dir() || (kind.is_symlink() && path.is_dir()))].push(path);
        }
        Ok(lists)
    };
    let lists = match locate(directory)? {
        Some((bucket, key)) => bucket.entries(key),
        None if !directory.is_dir() => return Ok(Entries::default()),
        None => on_disk().map_err(Error::from),
    };
    let [files, directories] = lists.map_err(|error| error.in_file(directory))?.map(|mut paths| {
        paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        paths
    });
    Ok(Entries { files, directories })
}

/// The sorted paths of a directory's direct entries. Empty if the path is not a directory.
pub(crate) fn entries(directory: &Path) -> Result<Vec<PathBuf>> {
    let Entries { mut files, directories } = list(directory)?;
    files.extend(directories);
    files.sort();
    Ok(files)
}

/// The files below a directory that `wants` accepts. On a disk, links are followed, and only the
/// directories whose names `enters` accepts are searched. A missing directory has no files.
pub(crate) fn files_below(
    root: &Path,
    enters: &dyn Fn(&str) -> bool,
    wants: &dyn Fn(&Path) -> bool,
) -> Vec<Result<StoredFile>> {
    match objects_below(root) {
        Ok(None) => {}
        Ok(Some(objects)) => {
            let can_be_fetched =
                |object: StoredFile| object.head.clone().transpose().map(|_| object);
            return objects.into_iter().filter(|it| wants(&it.label)).map(can_be_fetched).collect();
        }
        Err(error) => return vec![Err(error)],
    }
    let is_searched = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !entry.file_type().is_dir()
            || enters(&entry.file_name().to_string_lossy())
    };
    let stored = |entry: walkdir::DirEntry| {
        let is_wanted = entry.file_type().is_file() && wants(entry.path());
        let metadata = is_wanted.then(|| entry.metadata()).transpose()?;
        Ok(metadata.map(|it| {
            StoredFile::listed(entry.path(), it.len(), it.modified().ok(), Home::Archive)
        }))
    };
    // Ignore missing files: a running server removes files, and the symlinks in a copied directory
    // may dangle.
    let failure = |error: walkdir::Error| {
        let path = error.path()?.to_owned();
        let cause = error.into_io_error().filter(|it| it.kind() != io::ErrorKind::NotFound)?;
        Some(Error::io(&path, cause))
    };
    let walk = walkdir::WalkDir::new(root).follow_links(true).max_depth(limits::DIRECTORY_DEPTH);
    let found = |entry: Result<_, walkdir::Error>| match entry.and_then(stored) {
        Ok(file) => file.map(Ok),
        Err(error) => failure(error).map(Err),
    };
    walk.into_iter().filter_entry(is_searched).filter_map(found).collect()
}

/// The absolute path without links, or the path as it is if it is a URL or does not exist.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The path of `name` in the directory that holds `path`, even if `path` ends in `.` or `..`.
pub(crate) fn beside(path: &Path, name: &str) -> PathBuf {
    if path.file_name().is_some() {
        directory_of(path).join(name)
    } else {
        path.join("..").join(name)
    }
}

/// Every object below a URL's prefix. `None` for a local path, which the caller must walk itself in
/// order to handle symlinks.
pub(crate) fn objects_below(prefix: &Path) -> Result<Option<Vec<StoredFile>>> {
    let list = |(bucket, key): (Bucket, &str)| {
        bucket.objects_below(key).map_err(|error| error.in_file(prefix))
    };
    locate(prefix)?.map(list).transpose()
}

/// The directory that holds a file.
pub(crate) fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."))
}

/// A placeholder for builds without the `object-store` feature, in which no bucket can be opened.
#[cfg(not(feature = "object-store"))]
enum Bucket {}

#[cfg(not(feature = "object-store"))]
impl Bucket {
    fn open(scheme: &str, _: &str) -> Result<Self> {
        let message = format!("reading {scheme}:// needs walstat's `object-store` feature");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    fn find(self, _: &str) -> Result<Option<StoredFile>> {
        match self {}
    }

    fn object(self, _: &str) -> Result<Option<StoredFile>> {
        match self {}
    }

    fn existing_object(self, _: &str) -> Result<StoredFile> {
        match self {}
    }

    fn has_prefix(self, _: &str) -> Result<bool> {
        match self {}
    }

    fn entries(self, _: &str) -> Result<[Vec<PathBuf>; 2]> {
        match self {}
    }

    fn objects_below(self, _: &str) -> Result<Vec<StoredFile>> {
        match self {}
    }
}
