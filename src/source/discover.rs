//! Finds the files that may hold WAL under the paths given.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::codec;
use super::io::IoMode;
use super::name::{FileName, Role, SegmentName, lower_case_name};
use super::stored::Stored;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::{PageHeader, WalFormat};
use crate::limits;
use crate::types::Timeline;

const NOT_WAL: [&str; 3] = ["archive_status", "summaries", "lost+found"];

#[derive(Debug, Default)]
pub(crate) struct Discovered {
    pub(crate) segments: Vec<(SegmentName, Stored)>,
    pub(crate) histories: Vec<(Timeline, Stored)>,
    pub(crate) data_directory: Option<PathBuf>,
    /// A server is running on one of the directories.
    pub(crate) is_live: bool,
    /// Damaged archives and unreadable directories, which may have hidden segments.
    pub(crate) flaws: Vec<Error>,
    pub(crate) warnings: Vec<Error>,
    /// The best reason for which a file of unknown name was passed over.
    pub(crate) refusal: Option<Error>,
    pub(crate) mode: IoMode,
}

impl Discovered {
    pub(crate) fn add_path(&mut self, path: &Path) -> Result<()> {
        let metadata = path.metadata().map_err(|error| Error::io(path, error))?;
        let directory = if metadata.is_dir() { path } else { path.parent().unwrap_or(path) };
        let is_running = |directory: &Path| directory.join("postmaster.pid").exists();
        self.is_live |= is_running(directory)
            || (directory.join("archive_status").is_dir()
                && (is_running(&directory.join(".."))
                    || directory.parent().is_some_and(is_running)));
        if !metadata.is_dir() {
            return match self.add_by_name(Stored::file(path, metadata.len())) {
                Some(unknown) => self.add_by_contents(unknown),
                None => Ok(()),
            };
        }
        let pg_wal = path.join("pg_wal");
        if !pg_wal.is_dir() {
            return self.add_directory(path);
        }
        if path.join("global/pg_control").exists() {
            self.data_directory = Some(path.to_owned());
        }
        self.add_directory(&pg_wal)
    }

    fn add_directory(&mut self, root: &Path) -> Result<()> {
        // Entering each directory once ends link loops, and mazes of links too.
        let mut entered = HashSet::new();
        let walk =
            WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(
                |entry| {
                    let is_bookkeeping = NOT_WAL.iter().any(|name| entry.file_name() == *name);
                    !entry.file_type().is_dir()
                        || (!is_bookkeeping && entered.insert(entry.path().canonicalize().ok()))
                },
            );
        let (known_before, mut unknown) = (self.segments.len(), Vec::new());
        for entry in walk {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((_, entry)) if entry.depth() > limits::DIRECTORY_DEPTH => {
                    let message = format!(
                        "directories nest more than {} deep; give the directory that holds the WAL",
                        limits::DIRECTORY_DEPTH
                    );
                    return Err(Error::new(ErrorKind::Limit, message).in_file(root));
                }
                Ok((metadata, entry)) if metadata.is_file() => {
                    let file = self.add_by_name(Stored::file(entry.path(), metadata.len()));
                    unknown.extend(file.map(|file| (entry.depth(), file)));
                }
                Ok(_) => {}
                Err(error) => {
                    let (path, is_root) =
                        (error.path().unwrap_or(root).to_owned(), error.depth() == 0);
                    match error.into_io_error() {
                        Some(error) if is_root => return Err(Error::io(&path, error)),
                        Some(error) if may_hide_wal(&path, &error) => {
                            self.flaws.push(Error::io(&path, error))
                        }
                        // A link loop, a stray link, or a file that went away while it was listed.
                        _ => {}
                    }
                }
            }
        }
        self.add_unknown(unknown, self.segments.len() > known_before);
        Ok(())
    }

    /// Looks into files of unknown name, but not into the base backups that lie beside WAL.
    fn add_unknown(&mut self, mut unknown: Vec<(usize, Stored)>, has_named_segments: bool) {
        let is_wal_tar = |file: &Stored| lower_case_name(&file.label).starts_with("pg_wal.tar");
        let is_tar = |file: &Stored| {
            [".tar", ".tgz"].iter().any(|suffix| lower_case_name(&file.label).contains(suffix))
        };
        if has_named_segments {
            unknown.retain(|(depth, _)| *depth == 1);
            for (_, tar) in unknown.extract_if(.., |(_, file)| is_tar(file)) {
                let message =
                    "the tar archive lies beside segments, so it is left out; name it to read it";
                self.warnings.push(Error::new(ErrorKind::NotWal, message).in_file(&tar.label));
            }
        } else if unknown.iter().any(|(_, file)| is_wal_tar(file)) {
            unknown.retain(|(_, file)| is_wal_tar(file));
        }
        for (_, file) in unknown {
            let was_tar = is_tar(&file);
            if let Err(error) = self.add_by_contents(file)
                && error.kind() != ErrorKind::NotWal
            {
                self.flaws.extend(was_tar.then(|| error.clone()));
                self.refusal.get_or_insert(error);
            }
        }
    }

    /// Gives the file back if its name says nothing.
    fn add_by_name(&mut self, file: Stored) -> Option<Stored> {
        match file.name.role {
            Role::Segment(name) => self.segments.push((name, file)),
            Role::History(timeline) => self.histories.push((timeline, file)),
            Role::Bookkeeping => {}
            Role::Unknown => return Some(file),
        }
        None
    }

    /// Places a renamed segment by its header, or opens a tar archive.
    pub(crate) fn add_by_contents(&mut self, file: Stored) -> Result<()> {
        let head = file.head(self.mode)?;
        if codec::is_tar(&head) && file.offset.is_none() {
            return self.add_archive(&file);
        }
        let (name, format) = name_in_header(&head).map_err(|error| error.in_file(&file.label))?;
        let size = format.segment_len();
        if file.len <= size || file.offset.is_some() || file.name.is_archived {
            self.segments.push((name, file));
            return Ok(());
        }
        // Several segments, joined with `cat`.
        for offset in (0..file.len).step_by(size as usize) {
            let part =
                Stored { offset: Some(offset), len: size.min(file.len - offset), ..file.clone() };
            self.add_by_contents(part)?;
        }
        Ok(())
    }

    #[cfg(feature = "compression")]
    fn add_archive(&mut self, archive: &Stored) -> Result<()> {
        let (members, flaw) = super::archive::list(archive, self.mode)?;
        if members.is_empty() {
            let empty = || {
                Error::new(ErrorKind::NotWal, "the tar archive holds no WAL")
                    .in_file(&archive.label)
            };
            return Err(flaw.unwrap_or_else(empty));
        }
        self.flaws.extend(flaw);
        for member in members {
            if let Some(unknown) = self.add_by_name(member) {
                self.add_by_contents(unknown)?;
            }
        }
        Ok(())
    }

    #[cfg(not(feature = "compression"))]
    fn add_archive(&mut self, archive: &Stored) -> Result<()> {
        let message = "reading a tar archive needs walstat's `compression` feature";
        Err(Error::new(ErrorKind::Unsupported, message).in_file(&archive.label))
    }
}

/// Whether an entry that cannot be read is a locked directory, or a segment's broken link.
fn may_hide_wal(path: &Path, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
        || (path.is_symlink() && matches!(FileName::of(path).role, Role::Segment(_)))
}

/// The name that a segment's own header gives it.
pub(crate) fn name_in_header(head: &[u8]) -> Result<(SegmentName, WalFormat)> {
    let (format, start) = WalFormat::from_segment(head)?;
    let timeline = PageHeader::parse(head).map_or(0, |header| header.timeline);
    Ok((SegmentName::at(Timeline(timeline), start.0, &format), format))
}
