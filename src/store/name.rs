//! What a file's name says about it.

use std::path::Path;

use crate::format::page;
use crate::types::{Lsn, Timeline};

/// The three fields of a segment's 24-digit name (`XLogFileName`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{:08X}{high:08X}{low:08X}", timeline.0)]
pub struct SegmentName {
    pub(crate) timeline: Timeline,
    high: u32,
    low: u32,
}

impl SegmentName {
    /// The name of the segment that holds an LSN. `None` if `segment_size` is not a power of two
    /// from 1 MiB to 1 GiB.
    pub fn containing(lsn: Lsn, timeline: Timeline, segment_size: u32) -> Option<Self> {
        page::is_segment_size(segment_size).then(|| Self::at(timeline, lsn.0, segment_size))
    }

    /// The segment that a file holds, going by its name with any backup tool's suffixes.
    pub fn of_file(path: impl AsRef<Path>) -> Option<Self> {
        let Role::Segment(name) = FileName::of(path.as_ref()).role else { return None };
        Some(name)
    }

    /// The segment's timeline.
    pub fn timeline(&self) -> Timeline {
        self.timeline
    }

    /// The segment's first LSN, or `None` if the name is impossible for this segment size.
    pub fn start_lsn(&self, segment_size: u32) -> Option<Lsn> {
        self.start(segment_size).map(Lsn)
    }

    pub(crate) fn at(timeline: Timeline, position: u64, segment_size: u32) -> Self {
        Self { timeline, high: (position >> 32) as u32, low: position as u32 / segment_size }
    }

    fn parse(digits: &str) -> Option<Self> {
        if !is_hex(digits, 24) {
            return None;
        }
        let field = |index: usize| u32::from_str_radix(&digits[index * 8..][..8], 16).ok();
        Some(Self { timeline: Timeline(field(0)?), high: field(1)?, low: field(2)? })
    }

    /// The segment's first position, or `None` if the name is impossible for this segment size.
    pub(crate) fn start(&self, segment_size: u32) -> Option<u64> {
        let low = self.low.checked_mul(segment_size)?;
        Some(u64::from(self.high) << 32 | u64::from(low))
            .filter(|&start| page::is_addressable(start))
    }

    /// A sort key that orders names by WAL position, whatever their timeline and segment size.
    pub(crate) fn number(&self) -> (u32, u32) {
        (self.high, self.low)
    }
}

/// The name of a timeline's history file, as PostgreSQL's `TLHistoryFileName` builds it.
pub(crate) fn history_name(timeline: Timeline) -> String {
    format!("{:08X}.history", timeline.0)
}

/// What kind of file a name denotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Segment(SegmentName),
    /// A segment's name with a suffix that no known tool adds, such as `.bak`.
    Lookalike(SegmentName),
    /// A segment under the temporary name that a tool uses while it copies the file.
    Upload(SegmentName),
    History(Timeline),
    /// A base backup's `backup_label`, or the `.backup` file that is archived for it.
    BackupLabel,
    ControlFile,
    /// A file that the server or a backup tool keeps beside WAL, such as `.done`. It holds no WAL.
    Bookkeeping,
    /// The name says nothing, so the contents must be read to identify the file.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileName {
    pub(crate) role: Role,
    /// The file is still being written, or was left unfinished.
    pub(crate) is_partial: bool,
    /// The name has a compression, encryption or checksum suffix and no `.partial`, so an archiver
    /// stored it as a finished segment.
    pub(crate) is_archived: bool,
    /// The name is in the letter case that PostgreSQL writes: upper-case digits, lower-case
    /// suffixes.
    pub(crate) has_servers_case: bool,
    /// The extension that says how the file is compressed.
    pub(crate) compression: Option<&'static str>,
}

const COMPRESSED_EXTENSIONS: [&str; 11] =
    ["gz", "lz4", "zst", "zstd", "bz2", "xz", "lzma", "br", "tgz", "snappy", "sz"];
pub(crate) const ENCRYPTED_EXTENSIONS: [&str; 6] = ["gpg", "pgp", "asc", "age", "enc", "aes"];
const UPLOAD_EXTENSIONS: [&str; 4] = ["tmp", "temp", "part", "filepart"];
const BOOKKEEPING_EXTENSIONS: [&str; 8] =
    ["done", "ready", "summary", "tmp", "json", "md5", "sha1", "sha256"];
/// Directories in which the server and backup tools keep files that are named like segments.
const BOOKKEEPING_DIRECTORIES: [&str; 6] =
    ["archive_status", "summaries", "lost+found", "walg_data", ".wal-g", "pbk_prefetch"];
const SHA1_DIGITS: usize = 40;

pub(crate) fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(crate) fn is_bookkeeping_directory(path: &Path) -> bool {
    BOOKKEEPING_DIRECTORIES.iter().any(|name| path.ends_with(name))
}

/// Whether a file is in a directory that holds no WAL: a bookkeeping directory, or a subdirectory
/// of `pg_wal`.
pub(crate) fn is_in_non_wal_directory(file: &Path) -> bool {
    file.ancestors().skip(1).any(is_bookkeeping_directory)
        || file.ancestors().skip(2).any(|it| it.ends_with("pg_wal"))
}

/// The directory that a restore would be pointed at to find this file. pgBackRest and Barman
/// spread one archive over subdirectories that are named for a segment's first 16 digits.
pub(crate) fn archive_directory(file: &Path) -> &Path {
    let directory = file.parent().unwrap_or(file);
    let name = directory.file_name().and_then(|name| name.to_str());
    match directory.parent() {
        Some(parent) if name.is_some_and(|name| is_hex(name, 16)) => parent,
        _ => directory,
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a suffix denotes compression, encryption or a SHA-1 checksum.
fn is_wrapping(suffix: &str) -> bool {
    COMPRESSED_EXTENSIONS.contains(&suffix)
        || ENCRYPTED_EXTENSIONS.contains(&suffix)
        || is_hex(suffix, SHA1_DIGITS)
}

impl FileName {
    pub(crate) fn of(path: &Path) -> Self {
        let name = lower_case_name(path);
        let mut parts = name.split(['.', '-']);
        let stem = parts.next().unwrap_or_default();
        let (wrappings, suffixes): (Vec<_>, Vec<_>) = parts.partition(|part| is_wrapping(part));
        let is_partial = suffixes.contains(&"partial");
        let servers_spelling = stem.to_ascii_uppercase() + &name[stem.len()..];
        Self {
            role: role(stem, &suffixes),
            is_partial,
            is_archived: !is_partial && !wrappings.is_empty(),
            has_servers_case: path.ends_with(servers_spelling),
            compression: COMPRESSED_EXTENSIONS.into_iter().find(|known| wrappings.contains(known)),
        }
    }
}

/// Classifies a file name. `suffixes` excludes those for compression, encryption and checksums.
fn role(stem: &str, suffixes: &[&str]) -> Role {
    match (SegmentName::parse(stem), suffixes) {
        (Some(name), [] | ["partial"]) => Role::Segment(name),
        (Some(_), [offset, "backup"]) if is_hex(offset, 8) => Role::BackupLabel,
        // A backup label with a further suffix, as while it is being copied, holds no WAL.
        (Some(_), [_, "backup", ..]) => Role::Bookkeeping,
        (Some(name), [.., last]) if UPLOAD_EXTENSIONS.contains(last) => Role::Upload(name),
        (_, [.., last]) if BOOKKEEPING_EXTENSIONS.contains(last) => Role::Bookkeeping,
        (Some(name), _) => Role::Lookalike(name),
        (None, ["history"]) if is_hex(stem, 8) => {
            u32::from_str_radix(stem, 16).map_or(Role::Unknown, |id| Role::History(Timeline(id)))
        }
        // rsync writes to `.NAME.XXXXXX`.
        (None, [name, ..]) if stem.is_empty() => {
            SegmentName::parse(name).map_or(Role::Unknown, Role::Upload)
        }
        (None, []) if stem == "backup_label" => Role::BackupLabel,
        (None, []) if stem == "pg_control" => Role::ControlFile,
        // With `WALG_USE_WAL_DELTA`, WAL-G keeps a list of the blocks that 16 segments change.
        (None, _) if stem.split_once("_delta").is_some_and(|(name, _)| is_hex(name, 24)) => {
            Role::Bookkeeping
        }
        (None, _) if matches!(stem, "xlogtemp" | "recoveryxlog") => Role::Bookkeeping,
        (None, _) => Role::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: &str = "00000002000000A1000000FE";
    const NAME: SegmentName = SegmentName { timeline: Timeline(2), high: 0xA1, low: 0xFE };

    fn of(name: &str) -> FileName {
        FileName::of(Path::new(&name.replace("SEG", SEGMENT)))
    }

    #[test]
    fn each_tools_segment_names_are_understood() {
        let sha = "-0123456789abcdef0123456789abcdef01234567";
        for (name, is_partial) in [
            ("SEG".to_owned(), false),
            ("SEG.snappy".to_owned(), false),
            ("SEG.zstd.aes".to_owned(), false),
            ("SEG.gz.partial".to_owned(), true),
            (format!("SEG{sha}.zst"), false),
            (format!("SEG.partial{sha}.bz2"), true),
        ] {
            let found = of(&name);
            assert_eq!((found.role, found.is_partial), (Role::Segment(NAME), is_partial), "{name}");
            assert!(found.has_servers_case, "{name}");
        }
        let lower = of(&SEGMENT.to_lowercase());
        assert_eq!((lower.role, lower.has_servers_case), (Role::Segment(NAME), false));
    }

    #[test]
    fn what_lies_beside_segments_is_told_from_them() {
        for (name, role) in [
            ("SEG.bak", Role::Lookalike(NAME)),
            ("SEG.backup", Role::Lookalike(NAME)),
            ("SEG.gz.part", Role::Upload(NAME)),
            ("SEG.gz.pgbackrest.tmp", Role::Upload(NAME)),
            (".SEG.Xy12zQ", Role::Upload(NAME)),
            ("0000000A.history.lz4", Role::History(Timeline(10))),
            ("SEG.00000028.backup.gz", Role::BackupLabel),
            ("SEG.00000028.backup.tmp", Role::Bookkeeping),
            ("SEG.done", Role::Bookkeeping),
            ("SEG_delta.lz4", Role::Bookkeeping),
            ("xlogtemp.123", Role::Bookkeeping),
            ("backup_label.old", Role::Unknown),
            ("caf\u{e9}-\u{e9}\u{e9}\u{e9}\u{e9}.wal", Role::Unknown),
        ] {
            assert_eq!(of(name).role, role, "{name}");
        }
    }
}
