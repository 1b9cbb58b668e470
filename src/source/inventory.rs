//! What was found under the paths given: clusters, timelines, backups, and every file that looks
//! like WAL, either used or left out with a reason.
//!
//! ```
//! let wal = walstat::WalSet::open("testdata/single-insert")?;
//! let inventory = wal.inventory();
//! let timeline = &inventory.clusters()[0].timelines()[0];
//! assert_eq!((timeline.stretches().len(), timeline.gaps().count()), (1, 0));
//! assert!(inventory.files().iter().all(|file| file.left_out().is_none()));
//! # Ok::<(), walstat::Error>(())
//! ```

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::format::page::WalFormat;
pub use crate::pgdata::label::BackupLabel;
use crate::store::file::StoredFile;
use crate::store::name::{Role, SegmentName};
use crate::types::{Lsn, PgVersion, Timeline, Timestamp};

/// Everything that was found. It is built from file names and a few page headers, so it does not
/// show damage inside segments.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub(crate) clusters: Vec<Cluster>,
    pub(crate) files: Arc<[File]>,
    pub(crate) backups: Vec<BackupLabel>,
}

impl Inventory {
    /// The clusters whose WAL was found. An archive that spans `pg_upgrade` has two.
    pub fn clusters(&self) -> &[Cluster] {
        &self.clusters
    }

    /// Every file that looks like WAL by its name or its header, and every history file and
    /// backup label. A stream has none.
    pub fn files(&self) -> &[File] {
        &self.files
    }

    /// The base backups whose `backup_label` or `.backup` files were found, oldest first.
    pub fn backups(&self) -> &[BackupLabel] {
        &self.backups
    }
}

/// The WAL of one cluster. `Display` prints its system identifier and version.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct Cluster {
    /// The system identifier, or `None` if no segment has a valid first page.
    #[getset(get_copy = "pub")]
    pub(crate) system_id: Option<u64>,
    /// The size of a segment, in bytes.
    #[getset(get_copy = "pub")]
    pub(crate) segment_size: u32,
    pub(crate) format: Result<WalFormat>,
    /// The WAL positions from the start of its first segment to the end of its last, on any
    /// timeline.
    pub(crate) span: Range<u64>,
    /// Whether this is the cluster that is read.
    #[getset(get_copy = "pub")]
    pub(crate) is_read: bool,
    pub(crate) timelines: Vec<Branch>,
}

impl Cluster {
    pub(crate) fn new(
        system_id: Option<u64>,
        segment_size: u32,
        format: Result<WalFormat>,
    ) -> Self {
        let span = Range { start: u64::MAX, end: 0 };
        Self { system_id, segment_size, format, span, is_read: false, timelines: Vec::new() }
    }

    /// The PostgreSQL major version, or `None` if walstat does not support this cluster's WAL
    /// format.
    pub fn version(&self) -> Option<PgVersion> {
        self.format.as_ref().ok().map(WalFormat::version)
    }

    /// The timelines that have a segment or a history file, oldest first.
    pub fn timelines(&self) -> &[Branch] {
        &self.timelines
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.system_id {
            Some(id) => write!(f, "system id {id}")?,
            None => f.write_str("unknown system id")?,
        }
        match self.version() {
            Some(version) => write!(f, " (PostgreSQL {version})"),
            None => f.write_str(" (a version that walstat cannot read)"),
        }
    }
}

/// One timeline of a cluster: where it forks from its parent, and which of its WAL is here.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct Branch {
    /// The timeline's id.
    #[getset(get_copy = "pub")]
    pub(crate) timeline: Timeline,
    pub(crate) fork: Option<(Timeline, Lsn)>,
    /// Whether this is the timeline that is read, or one of that timeline's ancestors.
    #[getset(get_copy = "pub")]
    pub(crate) is_followed: bool,
    pub(crate) stretches: Vec<Stretch>,
}

impl Branch {
    /// The parent timeline, if a history file records it.
    pub fn parent(&self) -> Option<Timeline> {
        self.fork.map(|(parent, _)| parent)
    }

    /// The LSN at which this timeline forks from its parent, if a history file records it.
    pub fn fork_lsn(&self) -> Option<Lsn> {
        self.fork.map(|(_, lsn)| lsn)
    }

    /// The timeline's runs of consecutive segments, in order.
    pub fn stretches(&self) -> &[Stretch] {
        &self.stretches
    }

    /// The LSN ranges of the segments that are missing between this timeline's runs of consecutive
    /// segments.
    pub fn gaps(&self) -> impl Iterator<Item = Range<Lsn>> + '_ {
        self.stretches.windows(2).map(|pair| pair[0].range.end..pair[1].range.start)
    }
}

/// Segments of one timeline that follow one another without a gap.
#[derive(Clone, Debug, getset::CloneGetters)]
pub struct Stretch {
    /// From the start of the first segment to the end of the last.
    #[getset(get_clone = "pub")]
    pub(crate) range: Range<Lsn>,
    pub(crate) segments: u64,
    /// The times of the first and the last commit. Finding them requires reading WAL, so only the
    /// inventory of a [`Verdict`](crate::verify::Verdict) has them.
    #[getset(get_clone = "pub")]
    pub(crate) commit_times: Option<RangeInclusive<Timestamp>>,
}

impl Stretch {
    /// The number of segments.
    pub fn segments(&self) -> u64 {
        self.segments
    }
}

/// Why a file is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// Another copy of the segment is read.
    Duplicate,
    /// The segment is not in the history of the timeline that is followed.
    OtherTimeline,
    /// The segment was written by another cluster.
    OtherCluster,
    /// The segment is recycled or preallocated, and the server has not written to it yet.
    Unwritten,
    /// This segment, or an earlier one, is still being copied into the archive.
    Uploading,
    /// The file has a temporary name, and was left by a copy that did not finish.
    AbandonedUpload,
    /// The file's name or header looks like WAL, but the file cannot be read as WAL.
    Unreadable,
    /// The file is a tar archive in a directory tree that has segments, so it is probably a base
    /// backup.
    UnopenedTar,
    /// The file's name is impossible for this cluster's segment size.
    ImpossibleName,
}

impl Reason {
    /// A stable name in snake case, such as `other_timeline`.
    pub const fn as_str(self) -> &'static str {
        self.texts().0
    }

    const fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::Duplicate => ("duplicate", "another copy of the segment is read"),
            Self::OtherTimeline => ("other_timeline", "it is not on the timeline that is followed"),
            Self::OtherCluster => ("other_cluster", "it is of another cluster"),
            Self::Unwritten => {
                ("unwritten", "it is recycled or preallocated, and holds no WAL yet")
            }
            Self::Uploading => ("uploading", "an upload is in flight"),
            Self::AbandonedUpload => {
                ("abandoned_upload", "it is left over from an upload that did not finish")
            }
            Self::Unreadable => ("unreadable", "it looks like WAL, but cannot be read"),
            Self::UnopenedTar => {
                ("unopened_tar", "a tar archive beside segments is read only if given by path")
            }
            Self::ImpossibleName => {
                ("impossible_name", "no segment of this cluster can have this name")
            }
        }
    }
}

/// A file that looks like WAL, a history file or a backup label. Segments that were concatenated
/// with `cat` are listed as one `File` each.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct File {
    pub(crate) stored: StoredFile,
    /// The segment that the file holds, according to its name or else its header.
    pub(crate) segment: Option<SegmentName>,
    /// The range of WAL positions that the segment covers.
    pub(crate) span: Option<Range<u64>>,
    /// The index of the file's cluster in the inventory.
    pub(crate) cluster: Option<usize>,
    /// Why the file is not read, or `None` if it is used.
    #[getset(get_copy = "pub")]
    pub(crate) left_out: Option<Reason>,
    /// The error that made the file unreadable.
    pub(crate) cause: Option<Error>,
    /// Whether the file is left out although it may hold WAL that the user expects to be read. A
    /// read warns of such a file if the file overlaps the read's range.
    #[getset(get_copy = "pub")]
    pub(crate) may_matter: bool,
    /// The number of the input path under which the file was found, counting from 1.
    pub(crate) root: usize,
    /// The user named this file explicitly, or named the tar archive that contains it.
    pub(crate) was_named: bool,
    /// The segment is part of a file of segments that were concatenated with `cat`.
    pub(crate) is_joined: bool,
}

impl File {
    /// Marks the file as left out. If it already has a reason, that reason is kept.
    pub(crate) fn leave_out(&mut self, reason: Reason) {
        self.left_out.get_or_insert(reason);
    }

    /// Whether the file is a segment that has not been left out so far.
    pub(crate) fn is_readable_segment(&self) -> bool {
        self.segment.is_some() && self.left_out.is_none()
    }

    /// Whether the file is a usable copy of a segment, even if it is not the copy that is read.
    pub(crate) fn holds_wal(&self) -> bool {
        use Reason::{Duplicate, OtherCluster, OtherTimeline};
        self.span.is_some()
            && matches!(self.left_out, None | Some(Duplicate | OtherTimeline | OtherCluster))
    }

    /// Whether the file may hold WAL in `range`. True if the file's position is unknown.
    pub(crate) fn overlaps(&self, range: &Range<u64>) -> bool {
        self.span.as_ref().is_none_or(|span| span.start < range.end && range.start < span.end)
    }

    /// Whether the file's name marks it as unfinished, as `.partial` does.
    pub fn is_partial(&self) -> bool {
        self.stored.name.is_partial
    }

    /// The path. A member of a tar archive is named `ARCHIVE/MEMBER`.
    pub fn path(&self) -> &Path {
        &self.stored.label
    }

    /// The timeline of a segment or of a history file.
    pub fn timeline(&self) -> Option<Timeline> {
        match self.stored.name.role {
            Role::History(timeline) => Some(timeline),
            _ => self.segment.map(|name| name.timeline),
        }
    }

    /// The LSN range that a segment covers. The WAL written in it may end sooner.
    pub fn range(&self) -> Option<Range<Lsn>> {
        self.span.as_ref().map(|span| Lsn(span.start)..Lsn(span.end))
    }

    /// Why the file is left out, as a sentence for the user. Empty for a file that is used.
    pub fn explanation(&self) -> String {
        let reason = self.left_out.map_or("", |reason| reason.texts().1);
        match &self.cause {
            Some(cause) => format!("{reason}: {}", cause.message()),
            None => reason.to_owned(),
        }
    }
}
