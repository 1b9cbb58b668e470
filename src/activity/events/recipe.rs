//! What a restore needs besides its target: which timeline to follow, and whether it will find the
//! segment that holds the target.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::source::set::{Segment, WalSet};
use crate::store::file::Home;
use crate::types::{Lsn, Timeline};

/// Whether `restore_command` will find a segment in the archive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Archived {
    /// The segment is archived, or nothing in the files that were read suggests otherwise.
    #[default]
    Yes,
    /// The segment with this file name exists only as a `.partial` file.
    AsPartial(String),
    /// The segment of this name is in a server's `pg_wal`, and is not marked as archived.
    NotYet(String),
}

/// What a restore through this WAL needs besides its target: the timeline to follow, and which
/// segments are not archived.
#[derive(Clone, Debug, Default)]
pub struct Recovery {
    timeline: Option<Timeline>,
    lacks_history: bool,
    archive: Option<PathBuf>,
    /// The LSN range and status of each segment that is not archived under its plain name.
    missing: Vec<(Range<u64>, Archived)>,
}

fn status_of(wal: &WalSet, segment: &Segment) -> Archived {
    let (file, name) = (&segment.file, wal.segment_name_at(segment.start).to_string());
    let is_done =
        || file.label.with_file_name("archive_status").join(format!("{name}.done")).exists();
    match file.home {
        _ if file.name.is_partial => Archived::AsPartial(name),
        Home::Server { is_standby: false, .. }
            if file.container.is_on_disk() && file.offset.is_none() && !is_done() =>
        {
            Archived::NotYet(name)
        }
        _ => Archived::Yes,
    }
}

/// The local directory that holds every archived segment uncompressed and under its own name.
fn plain_archive(wal: &WalSet) -> Option<PathBuf> {
    let archived = || {
        wal.segments().iter().filter(|it| it.file.home == Home::Archive && !it.file.name.is_partial)
    };
    let directory = archived().next()?.file.label.parent()?;
    let is_plain = |Segment { file, .. }: &Segment| {
        file.container.is_on_disk()
            && file.offset.is_none()
            && !file.name.is_archived
            && file.len == wal.format.segment_len()
            && file.label.parent() == Some(directory)
    };
    archived().all(is_plain).then(|| directory.canonicalize().ok()).flatten()
}

impl Recovery {
    /// Finds the timeline and the unarchived segments for a restore that replays this WAL.
    pub(super) fn through(wal: &WalSet) -> Self {
        let statuses = wal.segments().iter().map(|it| (it.start..it.end, status_of(wal, it)));
        let timeline = wal.history.newest_first().next().map(|(timeline, _)| timeline);
        Self {
            timeline,
            lacks_history: timeline > Some(Timeline(1)) && !wal.history.is_exact,
            archive: plain_archive(wal),
            missing: statuses.filter(|(_, status)| *status != Archived::Yes).collect(),
        }
    }

    /// The value for `recovery_target_timeline`: the newest timeline that is followed, even for a
    /// target before that timeline began. An old primary may never have archived its last segment,
    /// whose records then exist only in the new timeline's first segment. `None` if the WAL is read
    /// from a stream.
    pub fn timeline(&self) -> Option<Timeline> {
        self.timeline
    }

    /// Whether the history file of that [`timeline`](Self::timeline) is missing, as when archiving
    /// began after a failover. The server then refuses the timeline's number, and only a backup on
    /// that timeline can be restored, with `recovery_target_timeline = 'current'`.
    pub fn lacks_history(&self) -> bool {
        self.lacks_history
    }

    /// The archive directory, if a `restore_command` can fetch segments from it with plain `cp`: it
    /// is local, and has every archived segment uncompressed and under its own name.
    pub fn archive(&self) -> Option<&Path> {
        self.archive.as_deref()
    }

    /// Whether the segment that holds this position is in the archive.
    pub fn archived(&self, lsn: Lsn) -> Archived {
        let index = self.missing.partition_point(|(range, _)| range.end <= lsn.0);
        let found = self.missing.get(index).filter(|(range, _)| range.contains(&lsn.0));
        found.map(|(_, status)| status.clone()).unwrap_or_default()
    }
}
