//! Says what keeps WAL in a data directory's `pg_wal`. Only files are read, since the server may be
//! down for lack of space.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::pgdata::control::ControlFile;
use crate::pgdata::settings::{ConfigFiles, Settings};
use crate::pgdata::slot::SlotState;
use crate::source::set::WalSet;
use crate::store::file::modified_at;
use crate::store::name::SegmentName;
use crate::store::paths;
use crate::types::Lsn;

/// The reasons for which a server keeps a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HolderKind {
    /// A replication slot's `restart_lsn` is in or before the segment.
    Slot,
    /// The segment has not been archived.
    Archiver,
    /// The WAL summarizer, of version 17 and later, has not read the segment.
    Summarizer,
    /// The segment is within `wal_keep_size` of the end of the WAL.
    WalKeepSize,
    /// The segment has WAL after the last checkpoint's redo point, which crash recovery needs.
    Checkpoint,
}

impl HolderKind {
    /// A stable name in snake case, such as `wal_keep_size`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Slot => "slot",
            Self::Archiver => "archiver",
            Self::Summarizer => "summarizer",
            Self::WalKeepSize => "wal_keep_size",
            Self::Checkpoint => "checkpoint",
        }
    }
}

/// Something that keeps the server from removing WAL. Several may hold the same WAL.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// Why the WAL is kept.
    pub kind: HolderKind,
    /// A slot's name, or the oldest segment that the archiver has not archived.
    pub name: Option<String>,
    /// The bytes of WAL that are held. For a slot they are counted from the `restart_lsn` in its
    /// state file, which may lag behind the running server's value.
    pub bytes: u64,
    /// How long the oldest unarchived segment has been waiting. `None` for other kinds of holder.
    pub age: Option<Duration>,
}

/// Finds what keeps WAL in a data directory's `pg_wal`, the largest first, with a warning for a
/// slot, an archiver or a summarizer that holds more than `max_wal_size`. `end` is the end of the
/// WAL. `None` for an archive, a backup, or a directory with a damaged `pg_control`.
pub(super) fn find(wal: &WalSet, end: Lsn) -> Option<(Vec<Holder>, Vec<Error>)> {
    let directory =
        wal.data_directory.as_ref().filter(|it| it.label.is_none() && !paths::is_url(&it.path))?;
    let data = &*directory.path;
    let control = directory.control.as_ref().ok().filter(|it| it.flaw.is_none())?;
    let settings = Settings::read(&ConfigFiles::Server(data));
    let (holders, warnings) = Default::default();
    let mut search = Search { wal, end, data, control, settings, holders, warnings };
    search.add(HolderKind::Checkpoint, None, search.back_to(control.redo));
    if let Some(bytes) = search.settings.wal_keep_size() {
        search.add(HolderKind::WalKeepSize, None, bytes.min(search.back_to(Lsn(0))));
    }
    for path in paths::list(&data.join("pg_replslot")).unwrap_or_default().directories {
        search.add_slot(&path);
    }
    search.add_archiver();
    search.add_summarizer();
    search.holders.sort_by_key(|holder| Reverse(holder.bytes));
    Some((search.holders, search.warnings))
}

struct Search<'a> {
    wal: &'a WalSet,
    end: Lsn,
    data: &'a Path,
    control: &'a ControlFile,
    settings: Settings,
    holders: Vec<Holder>,
    warnings: Vec<Error>,
}

impl Search<'_> {
    /// The bytes in `pg_wal` from `lsn` to the end of the WAL.
    fn back_to(&self, lsn: Lsn) -> u64 {
        self.end.0.saturating_sub(lsn.0.max(self.wal.start_lsn().0))
    }

    fn is_too_much(&self, bytes: u64) -> bool {
        self.settings.max_wal_size().is_some_and(|most| bytes > most)
    }

    /// Whether a holder of this many bytes was more than `max_wal_size` behind even when the last
    /// checkpoint started.
    fn was_far_behind(&self, bytes: u64) -> bool {
        self.is_too_much(bytes.saturating_sub(self.back_to(self.control.redo)))
    }

    fn add(&mut self, kind: HolderKind, name: Option<String>, bytes: u64) {
        self.holders.push(Holder { kind, name, bytes, age: None });
    }

    fn warn(&mut self, message: impl std::fmt::Display, path: &Path) {
        self.warnings.push(Error::new(ErrorKind::WalHeld, message).in_file(path));
    }

    /// Warns of `bytes` of WAL that have not been `done`, such as "archived".
    fn warn_of_backlog(&mut self, bytes: u64, done: &str, remedy: &str, path: &Path) {
        let backlog = format!("{} MB of WAL has not been {done}", bytes >> 20);
        self.warn(format_args!("{backlog}, more than max_wal_size. {remedy}"), path);
    }

    fn add_slot(&mut self, path: &Path) {
        // A slot that is being created or dropped has the suffix `.tmp`, which no slot's name can
        // have.
        let is_name = |name: &&str| {
            name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_')
        };
        let Some(name) = path.file_name().and_then(|it| it.to_str()).filter(is_name) else {
            return;
        };
        let state = paths::existing_file(&path.join("state")).and_then(|it| it.head(self.wal.mode));
        let Some(slot) = state.ok().and_then(|it| SlotState::parse(&it, self.wal.format.dialect))
        else {
            return self.warn(
                "the slot's state cannot be read, so how much WAL it holds is unknown",
                path,
            );
        };
        let bytes = slot.restart_lsn.map_or(0, |lsn| self.back_to(lsn));
        self.add(HolderKind::Slot, Some(name.to_owned()), bytes);
        // A slot's state file can be stale, since a running server may save it only at a
        // checkpoint, and only if the slot has moved. So the consumer is known to be behind only if
        // the server is shut down, the last checkpoint did not rewrite the file, or the slot was
        // already more than `max_wal_size` behind that checkpoint's redo point.
        let saved = modified_at(&path.join("state"))
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let had_not_moved =
            saved.zip(self.control.checkpoint_time).is_some_and(|(saved, checkpoint)| {
                (saved.as_micros() as i64) < checkpoint.unix_micros()
            });
        let is_behind = self.control.is_shut_down() || had_not_moved || self.was_far_behind(bytes);
        if !is_behind || !self.is_too_much(bytes) {
            return;
        }
        let remedy = if self.settings.wal_keep_size() >= Some(bytes) {
            "wal_keep_size holds that WAL too, so dropping the slot would free none now".to_owned()
        } else if slot.is_synced && self.control.is_standby() {
            "It is a copy of the primary's slot of that name, and cannot be dropped here. Check on the primary that the slot's consumer is running, and here that this standby still synchronizes the slot. Never delete files from pg_wal".to_owned()
        } else {
            let if_running = if slot.is_logical {
                ", or if that is running, look in pg_stat_activity and pg_prepared_xacts for a transaction that has been open for long"
            } else {
                ""
            };
            format!(
                "Start its consumer again{if_running}. If the consumer is gone for good, SELECT pg_drop_replication_slot('{name}') frees at the next checkpoint what nothing else holds, and the consumer then has to be set up anew. Never delete files from pg_wal"
            )
        };
        let megabytes = bytes >> 20;
        self.warn(
            format_args!(
                "the slot {name} holds {megabytes} MB of WAL, more than max_wal_size. {remedy}"
            ),
            path,
        );
    }

    fn add_archiver(&mut self) {
        let status = self.data.join("pg_wal/archive_status");
        let ready = Vec::from_iter(
            paths::list(&status).unwrap_or_default().files.into_iter().filter_map(|path| {
                let name = path
                    .file_name()?
                    .to_str()?
                    .strip_suffix(".ready")
                    .filter(|name| name.len() == 24)?;
                Some((SegmentName::of_file(name)?, path))
            }),
        );
        let Some(((oldest, path), (_, newest))) = ready.first().zip(ready.last()) else { return };
        // `archive_mode` changes only at a restart. A server that has marked a segment since it
        // started is archiving, whatever its configuration files say now.
        let started = modified_at(&self.data.join("postmaster.opts"));
        let has_marked = started.is_some() && modified_at(newest) > started;
        if self.settings.archives(self.control.is_standby()) == Some(false) && !has_marked {
            return;
        }
        let bytes = ready.len() as u64 * self.wal.format.segment_len();
        let age = modified_at(path).and_then(|time| time.elapsed().ok());
        let name = Some(oldest.to_string());
        self.holders.push(Holder { kind: HolderKind::Archiver, name, bytes, age });
        if self.is_too_much(bytes) {
            let remedy = "The server's log says why archiving fails or is slow; once that is mended, the server archives and removes the segments by itself. Never delete files from pg_wal, since no backup could be restored past them";
            self.warn_of_backlog(bytes, "archived", remedy, &status);
        }
    }

    fn add_summarizer(&mut self) {
        if !self.settings.summarizes_wal() {
            return;
        }
        // A summary's name is its timeline, its start LSN and its end LSN, in hexadecimal.
        let end_of = |path: &PathBuf| {
            let name = path.file_name()?.to_str()?.strip_suffix(".summary")?;
            u64::from_str_radix(name.get(24..)?, 16).ok()
        };
        let summaries = self.data.join("pg_wal/summaries");
        let files = paths::list(&summaries).unwrap_or_default().files;
        let bytes = self.back_to(Lsn(files.iter().filter_map(end_of).max().unwrap_or(0)));
        self.add(HolderKind::Summarizer, None, bytes);
        if self.was_far_behind(bytes) {
            let remedy = "The server's log says why the WAL summarizer fails. Turning summarize_wal off would free that WAL too, but the next backup would then have to be a full one. Never delete files from pg_wal";
            self.warn_of_backlog(bytes, "summarized", remedy, &summaries);
        }
    }
}
