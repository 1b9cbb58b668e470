//! Finds the files that look like WAL under the paths given, by name or by header.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use walkdir::WalkDir;

use super::header::Place;
#[cfg(feature = "compression")]
use crate::error::fail_at_machine_fault;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::{MIN_SEGMENT, starts_a_segment};
use crate::limits;
use crate::pgdata::directory::{DataDirectory, home_of};
use crate::source::inventory::{File, Reason};
use crate::store::codec;
use crate::store::file::{Home, StoredFile, is_within, modified_at};
use crate::store::io::IoMode;
use crate::store::name::{
    FileName, Role, SegmentName, is_bookkeeping_directory, is_in_non_wal_directory, lower_case_name,
};
use crate::store::paths;
use crate::store::paths::Found;

/// The coarsest resolution of file times to allow for. Some file systems round to two seconds.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);

/// The files found so far under the paths given, before any are chosen for reading.
#[derive(Debug, Default)]
pub(crate) struct Discovered {
    pub(crate) mode: IoMode,
    pub(crate) files: Vec<File>,
    pub(crate) data_directory: Option<DataDirectory>,
    /// Damaged archives and unreadable directories, which may have hidden segments.
    pub(crate) flaws: Vec<Error>,
    pub(crate) warnings: Vec<Error>,
    /// The first error, other than "not WAL", from inspecting a file whose name does not say what
    /// it is. It is reported if no WAL is found at all.
    pub(crate) refusal: Option<Error>,
    /// A directory changed while it was listed, so the list may lack a file that is there.
    pub(crate) was_changing: bool,
    /// The directories that are not searched, because they hold base backups.
    pub(crate) skipped: Arc<HashSet<PathBuf>>,
    /// The number of the input path that is being searched, counting from 1.
    root: usize,
    homes: HashMap<PathBuf, Home>,
}

impl Discovered {
    pub(crate) fn new(mode: IoMode) -> Self {
        Self { mode, ..Self::default() }
    }

    pub(crate) fn add_path(&mut self, path: &Path) -> Result<()> {
        self.root += 1;
        match paths::find(path)? {
            Found::Directory => {}
            Found::File(mut file) => {
                if file.container.is_on_disk() {
                    file.home = self.home_of(path.parent().unwrap_or(path));
                }
                return self.add_named(file);
            }
            Found::Other => {
                return Err(
                    Error::new(ErrorKind::NotWal, "not a file or a directory").in_file(path)
                );
            }
        }
        let pg_wal = path.join("pg_wal");
        if !paths::is_directory(&pg_wal)? {
            return self.add_directory(path);
        }
        self.data_directory = DataDirectory::read(path, self.mode).or(self.data_directory.take());
        self.add_directory(&pg_wal)
    }

    /// Adds a file that the user named explicitly. If its name does not say what it is, its
    /// contents must be WAL or a tar archive of WAL, or this fails.
    pub(crate) fn add_named(&mut self, stored: StoredFile) -> Result<()> {
        let first = self.files.len();
        match stored.name.role {
            Role::Unknown => self.add_by_contents(stored, u64::MAX)?,
            _ => self.add_by_name(stored),
        }
        for file in &mut self.files[first..] {
            file.was_named = true;
        }
        Ok(())
    }

    fn home_of(&mut self, directory: &Path) -> Home {
        if let Some(home) = self.homes.get(directory) {
            return *home;
        }
        let home = home_of(directory, self.mode);
        self.homes.insert(directory.to_owned(), home);
        home
    }

    fn add_directory(&mut self, root: &Path) -> Result<()> {
        let Some(objects) = paths::objects_below(root)? else { return self.walk_directory(root) };
        let (first, mut unknown) = (self.files.len(), Vec::new());
        let above = root.parent().unwrap_or(root);
        for object in objects {
            match object.name.role {
                _ if !self.skipped.is_empty()
                    && object.label.ancestors().any(|it| self.skipped.contains(it)) => {}
                _ if is_in_non_wal_directory(
                    object.label.strip_prefix(above).unwrap_or(&object.label),
                ) => {}
                // The `object_store` crate cannot fetch a key like this, such as `a//b`. That
                // matters only if the object is named like a segment.
                role if matches!(object.head, Some(Err(_))) => {
                    if let (Role::Segment(name), Err(cause)) = (role, object.head(self.mode)) {
                        self.add_unreadable(object, Some(name), cause);
                    }
                }
                // Some tools make an empty object for each directory.
                Role::Unknown if object.len == 0 => {}
                Role::Unknown => unknown.push(object),
                _ => self.add_by_name(object),
            }
        }
        self.add_unknown(unknown, root, first)
    }

    fn walk_directory(&mut self, root: &Path) -> Result<()> {
        let began = std::time::Instant::now();
        // Each directory is entered once, which stops symlink loops and repeated visits by other
        // links.
        let mut entered = HashSet::new();
        let mut walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        let (first, mut unknown) = (self.files.len(), Vec::new());
        while let Some(entry) = walk.next() {
            let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok(found) => found,
                Err(error) => {
                    self.note_unreadable(error, root)?;
                    continue;
                }
            };
            let path = entry.path();
            let home = match path.parent() {
                Some(parent) if entry.depth() > 0 => self.home_of(parent),
                _ => Home::Archive,
            };
            if entry.depth() > limits::DIRECTORY_DEPTH {
                let message = format!(
                    "directories nest more than {} deep; give the directory that holds the WAL",
                    limits::DIRECTORY_DEPTH
                );
                return Err(Error::new(ErrorKind::Limit, message).in_file(root));
            } else if metadata.is_dir() {
                // Skip subdirectories of `pg_wal`: they hold no WAL, only markers of backup tools
                // and the server.
                let resolved = paths::resolved(path);
                if home != Home::Archive
                    || is_bookkeeping_directory(path)
                    || self.skipped.contains(&resolved)
                    || !entered.insert(resolved)
                {
                    walk.skip_current_dir();
                }
            } else if metadata.is_file() {
                match StoredFile::listed(path, metadata.len(), metadata.modified().ok(), home) {
                    stored if stored.name.role == Role::Unknown => unknown.push(stored),
                    stored => self.add_by_name(stored),
                }
            }
        }
        let period = began.elapsed() + TIME_RESOLUTION;
        let was_changed = |directory: &PathBuf| {
            modified_at(directory).is_some_and(|time| is_within(time, period))
        };
        self.was_changing |= entered.iter().any(was_changed);
        self.add_unknown(unknown, root, first)
    }

    fn note_unreadable(&mut self, error: walkdir::Error, root: &Path) -> Result<()> {
        let (path, is_root) = (error.path().unwrap_or(root).to_owned(), error.depth() == 0);
        // An error with no I/O cause is a symlink loop, which hides no files.
        let Some(cause) = error.into_io_error() else { return Ok(()) };
        let may_hide_wal = if path.is_symlink() {
            matches!(FileName::of(&path).role, Role::Segment(_))
                || cause.kind() == io::ErrorKind::PermissionDenied
        } else {
            cause.kind() != io::ErrorKind::NotFound && !is_bookkeeping_directory(&path)
        };
        let error = Error::io(&path, cause);
        if is_root || error.is_machine_fault() {
            return Err(error);
        }
        if may_hide_wal {
            self.flaws.push(error);
        }
        Ok(())
    }

    /// Identifies by their contents the `unknown` files, whose names do not say what they are. If
    /// segments were found under `root`, tar archives are not opened, as they are probably base
    /// backups. `self.files[first..]` are the files under `root` that were recognised by name.
    fn add_unknown(
        &mut self,
        mut unknown: Vec<StoredFile>,
        root: &Path,
        first: usize,
    ) -> Result<()> {
        let segments = self.files[first..].iter().filter(|file| file.segment.is_some());
        let with_segments: HashSet<PathBuf> =
            segments.filter_map(|file| Some(file.stored.label.parent()?.to_owned())).collect();
        let is_wal_tar = |file: &StoredFile| lower_case_name(&file.label).starts_with("pg_wal.tar");
        if with_segments.is_empty() && unknown.iter().any(is_wal_tar) {
            unknown.retain(is_wal_tar);
        }
        let mut opened_objects = 0;
        for stored in unknown {
            let name = lower_case_name(&stored.label);
            let is_tar = name.contains(".tar") || name.contains(".tgz");
            let directory = stored.label.parent().unwrap_or(root);
            let is_near =
                with_segments.is_empty() || directory == root || with_segments.contains(directory);
            if is_tar && !with_segments.is_empty() {
                let file = self.add(stored, None, Some(Reason::UnopenedTar));
                file.may_matter = is_near;
                continue;
            }
            if !is_near && !could_be_whole_segments(&stored) {
                continue;
            }
            opened_objects += usize::from(paths::is_url(root));
            if opened_objects > limits::UNNAMED_OBJECTS {
                let message = format!(
                    "more than {} objects here have names that do not say whether they are WAL; give the prefix that holds the WAL",
                    limits::UNNAMED_OBJECTS
                );
                return Err(Error::new(ErrorKind::Limit, message).in_file(root));
            }
            // Ignore an object in cold storage unless it is named like a tar archive.
            if let Err(error) = self.add_by_contents(stored, 2)
                && (is_tar || !error.is_cold_object())
            {
                if error.is_machine_fault() || (is_tar && error.kind() == ErrorKind::Limit) {
                    return Err(error);
                } else if error.kind() != ErrorKind::NotWal {
                    self.flaws.extend(is_tar.then(|| error.clone()));
                    self.refusal.get_or_insert(error);
                }
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        stored: StoredFile,
        segment: Option<SegmentName>,
        left_out: Option<Reason>,
    ) -> &mut File {
        let index = self.files.len();
        self.files.push(File {
            stored,
            segment,
            span: None,
            cluster: None,
            left_out,
            cause: None,
            may_matter: false,
            root: self.root,
            was_named: false,
            is_joined: false,
        });
        &mut self.files[index]
    }

    fn add_unreadable(&mut self, stored: StoredFile, segment: Option<SegmentName>, cause: Error) {
        self.add(stored, segment, Some(Reason::Unreadable)).cause = Some(cause);
    }

    pub(crate) fn add_by_name(&mut self, stored: StoredFile) {
        match stored.name.role {
            Role::Segment(name) => _ = self.add(stored, Some(name), None),
            Role::Upload(name) => _ = self.add(stored, Some(name), Some(Reason::AbandonedUpload)),
            Role::Lookalike(name) => {
                let first = self.files.len();
                if let Err(cause) = self.add_by_contents(stored.clone(), u64::MAX)
                    && self.files.len() == first
                {
                    self.add_unreadable(stored, Some(name), cause);
                }
            }
            Role::History(_) | Role::BackupLabel | Role::ControlFile => {
                _ = self.add(stored, None, None)
            }
            Role::Bookkeeping | Role::Unknown => {}
        }
    }

    /// Identifies a renamed segment by its header, or lists a tar archive. If the first page header
    /// is bad, the first `pages` pages are searched for a valid one.
    fn add_by_contents(&mut self, stored: StoredFile, pages: u64) -> Result<()> {
        let head = stored.head(self.mode)?;
        if codec::is_tar(&head) && stored.offset.is_none() {
            return self.add_archive(&stored);
        }
        let later_pages = |error| Place::of_later_pages(&stored, pages, self.mode).ok_or(error);
        let place = match Place::of(&head).or_else(later_pages) {
            Ok(place) => place,
            Err(error) => {
                let error = error.in_file(&stored.label);
                // The header is a WAL header, but for an unsupported version or page size.
                if starts_a_segment(&head) {
                    self.add_unreadable(stored, None, error.clone());
                }
                return Err(error);
            }
        };
        // Prefer the name's timeline, because the first page may carry the parent timeline.
        let name = match stored.name.role {
            Role::Lookalike(name) if place.agrees_with(name) => name,
            _ => place.name(),
        };
        if stored.len > place.format.segment_len() && stored.is_plain(self.mode) {
            self.add_joined(&stored, place);
        } else {
            self.add(stored, Some(name), None);
        }
        Ok(())
    }

    /// Splits a file of segments that were concatenated with `cat` into one entry for each segment.
    fn add_joined(&mut self, whole: &StoredFile, mut place: Place) {
        let size = place.format.segment_len();
        for offset in (0..whole.len).step_by(size as usize) {
            let part = StoredFile {
                offset: Some(whole.offset.unwrap_or(0) + offset),
                len: size.min(whole.len - offset),
                ..whole.clone()
            };
            // A part with a bad header is assumed to follow the previous part. Reading it reports
            // the damage.
            place = Place::of_file(&part, self.mode).unwrap_or(place);
            self.add(part, Some(place.name()), None).is_joined = true;
            place.start = place.start.saturating_add(size);
        }
    }

    #[cfg(feature = "compression")]
    pub(crate) fn add_archive(&mut self, archive: &StoredFile) -> Result<()> {
        let (members, flaw) = crate::store::tar::list(archive, self.mode)?;
        if members.is_empty() {
            let empty = Error::new(ErrorKind::NotWal, "the tar archive holds no WAL");
            return Err(flaw.unwrap_or(empty.in_file(&archive.label)));
        }
        self.flaws.extend(flaw);
        for member in members {
            match member.name.role {
                // A member with an unusable WAL header is already in the inventory with its error,
                // so return only a failure unrelated to the file, such as a lost connection.
                Role::Unknown => fail_at_machine_fault(&self.add_by_contents(member, 0).err())?,
                _ => self.add_by_name(member),
            }
        }
        Ok(())
    }

    #[cfg(not(feature = "compression"))]
    pub(crate) fn add_archive(&mut self, archive: &StoredFile) -> Result<()> {
        let message = "reading a tar archive needs walstat's `compression` feature";
        Err(Error::new(ErrorKind::Unsupported, message).in_file(&archive.label))
    }
}

fn could_be_whole_segments(file: &StoredFile) -> bool {
    file.len > 0 && file.len.is_multiple_of(MIN_SEGMENT.into())
}
