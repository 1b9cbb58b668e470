//! The files that a restore would fetch, chosen as the server chooses them: by name alone.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::Path;

use crate::backup::{Backup, HomeFaults, ListedBackup, Tool, WalHome};
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::pgdata::timeline::TimelineHistory;
use crate::source::inventory::{Cluster, File, Inventory, Reason};
use crate::source::set::{Contents, Segment, WalSet};
use crate::store::file::{Home, StoredFile};
use crate::store::name::{Role, SegmentName, archive_directory, history_name};
use crate::types::Timeline;

/// Why a `restore_command` would not find a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    /// The file's name ends in `.partial`.
    Partial,
    /// The file is not named as the server would ask for it.
    Name,
    /// The file is not in the directory that holds most of the segments.
    Directory,
}

/// The directory that a file counts as being in. Before a restore, Barman moves the segments that
/// wait in a server's `incoming` and `streaming` to its `wals`.
fn directory_of(file: &File, is_barmans: bool) -> Cow<'_, Path> {
    let directory = archive_directory(file.path());
    if is_barmans && (directory.ends_with("incoming") || directory.ends_with("streaming")) {
        directory.with_file_name("wals").into()
    } else {
        directory.into()
    }
}

/// A model of `restore_command`: which of the files under the input paths it would find.
pub(crate) struct Archive<'w> {
    pub(super) wal: &'w WalSet,
    /// The files that `restore_command` finds. If several have the same name, the preferred copy
    /// comes last, so that it replaces the others in `by_name`.
    fetchable: OnceCell<Vec<&'w File>>,
    /// For each input path, by index, the directory under it that holds most of the cluster's
    /// segments.
    directories: HashMap<usize, Cow<'w, Path>>,
    /// The compression suffix that most segment names have.
    pub(crate) compression: Option<&'static str>,
    /// The faults in the records of the stanza or server that the restore goes through.
    pub(super) home: HomeFaults,
    takes_partial: bool,
    is_barmans: bool,
}

impl<'w> Archive<'w> {
    /// `backups` are those that may be restored from the archive.
    pub(crate) fn new<'b>(
        wal: &'w WalSet,
        takes_partial: bool,
        backups: impl IntoIterator<Item = &'b ListedBackup>,
    ) -> Self {
        let is_barmans = backups.into_iter().any(|backup| backup.tool() == Tool::Barman);
        let mut by_directory = BTreeMap::<(usize, Cow<'_, Path>), u64>::new();
        let mut by_compression = BTreeMap::<Option<&str>, u64>::new();
        for file in wal.own_files().filter(|file| file.holds_wal() && file.stored.offset.is_none())
        {
            // Archived files get a far greater weight, so that an archive is chosen over the
            // `pg_wal` directories of base backups under the same path.
            let weight = if file.stored.home == Home::Archive { 1 << 32 } else { 1 };
            *by_directory.entry((file.root, directory_of(file, is_barmans))).or_default() += weight;
            *by_compression.entry(file.stored.name.compression).or_default() += weight;
        }
        let mut by_directory: Vec<_> = by_directory.into_iter().collect();
        by_directory.sort_by_key(|(_, weight)| *weight);
        let commonest = by_compression.into_iter().max_by_key(|(_, weight)| *weight);
        Self {
            wal,
            fetchable: OnceCell::new(),
            directories: by_directory.into_iter().map(|(place, _)| place).collect(),
            compression: commonest.and_then(|(compression, _)| compression),
            home: HomeFaults::default(),
            takes_partial,
            is_barmans,
        }
    }

    /// Makes restores go through the tool of this stanza or server, which hands over only the files
    /// that its own records allow.
    pub(super) fn through(mut self, home: Option<&WalHome<'_>>) -> Result<Self> {
        if let Some(home) = home {
            self.home = home.faults(self.wal.inventory.files.iter().map(File::path))?;
        }
        Ok(self)
    }

    /// Whether a file is in the directory where `restore_command` is assumed to look, which is the
    /// directory with the most segments. A tar member always counts, since its archive is assumed
    /// to be unpacked there first.
    pub(crate) fn is_in_place(&self, file: &File) -> bool {
        let is_its_own = |directory| directory == &directory_of(file, self.is_barmans);
        file.stored.offset.is_some() || self.directories.get(&file.root).is_none_or(is_its_own)
    }

    /// Whether a file is in a Barman server's `incoming` or `streaming`.
    pub(super) fn awaits_barman(&self, file: &File) -> bool {
        directory_of(file, self.is_barmans) != archive_directory(file.path())
    }

    /// The directories where `restore_command` is assumed to look.
    pub(super) fn directories(&self) -> impl Iterator<Item = &Path> {
        self.directories.values().map(|directory| &**directory)
    }

    fn is_uncompressed(&self, file: &StoredFile) -> bool {
        let is_text = |bytes: Vec<u8>| {
            bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
        };
        match file.name.role {
            Role::History(_) => {
                file.is_seekable() && file.read_at(0, 16, self.wal.mode).is_ok_and(is_text)
            }
            _ => file.len == self.wal.format.segment_len() && file.is_plain(self.wal.mode),
        }
    }

    /// Why `restore_command` would not find this file, or `None` if it would.
    pub(crate) fn miss(&self, file: &File) -> Option<Miss> {
        let (stored, name) = (&file.stored, &file.stored.name);
        if !matches!(name.role, Role::Segment(_) | Role::History(_))
            || !name.has_servers_case
            || file.is_joined
            || (name.compression.is_some() && self.is_uncompressed(stored))
        {
            Some(Miss::Name)
        } else if name.is_partial && !self.takes_partial {
            Some(Miss::Partial)
        } else {
            (!self.is_in_place(file)).then_some(Miss::Directory)
        }
    }

    fn find_fetchable(&self) -> Vec<&'w File> {
        let is_there = |file: &&File| {
            use Reason::{OtherCluster, Unwritten, Uploading};
            !matches!(file.left_out, Some(Uploading | Unwritten | OtherCluster))
                && self.miss(file).is_none()
                && self.home.withholds(file.path()).is_none()
        };
        let mut archived: Vec<_> = self.wal.inventory.files.iter().filter(is_there).collect();
        archived.sort_by_key(|file| {
            let StoredFile { name, home, .. } = &file.stored;
            (!name.is_partial, *home == Home::Archive, name.compression == self.compression)
        });
        archived
    }

    /// The WAL in a backup's own `pg_wal` alone, which is all that crash recovery reads.
    pub(super) fn own_wal(&self, backup: &Backup) -> WalSet {
        let history = TimelineHistory::guessed(vec![(backup.origin.timeline, 0)]);
        let fetched = self.fetch(&by_name(plainly_named(backup)).1, &history, backup.origin.redo.0);
        WalSet { history, ..WalSet::new(self.wal.format, Contents::Files(fetched), self.wal.mode) }
    }

    /// Works out the timeline and the segments that a restore of this backup would read. Fails
    /// where the server would fail before it starts replay.
    pub(crate) fn restore(&self, backup: &Backup) -> Result<Restore> {
        // The server tries the archive first, and then its own `pg_wal`.
        let archived =
            self.fetchable.get_or_init(|| self.find_fetchable()).iter().map(|file| &file.stored);
        let (histories, segments) = by_name(plainly_named(backup).chain(archived));
        let origin = &backup.origin;
        // `findNewestTimeLine` stops at the first number that has no history file.
        let mut target = origin.newest_timeline;
        while let Some(next) =
            target.0.checked_add(1).map(Timeline).filter(|it| histories.contains_key(it))
        {
            target = next;
        }
        let target = self.wal.asked_timeline.unwrap_or(target);
        let mut warnings = Vec::new();
        let history = match histories.get(&target) {
            Some(file) => TimelineHistory::read_as_the_server(file, target, self.wal.mode)?,
            None => {
                if target != Timeline(1) {
                    let message = format!("{} is missing", history_name(target));
                    let error = Error::new(ErrorKind::Timeline, message);
                    if self.wal.asked_timeline.is_some() {
                        return Err(error);
                    }
                    warnings.push(error);
                }
                TimelineHistory::guessed(vec![(target, 0)])
            }
        };
        // As the server requires, the target timeline's history has to contain the backup's
        // checkpoint, and the last byte before its minimum recovery point.
        let min_recovery_point =
            origin.min_recovery_point.map(|(lsn, timeline)| (lsn, lsn.0 - 1, timeline));
        let points = [(origin.checkpoint, origin.checkpoint.0, origin.timeline)]
            .into_iter()
            .chain(min_recovery_point);
        let stray =
            points.clone().find(|&(_, position, timeline)| history.at(position) != timeline);
        if let Some((lsn, _, timeline)) =
            stray.or(points.last().filter(|_| !history.contains(origin.newest_timeline)))
        {
            let own = origin.newest_timeline;
            let message = format!(
                "a restore would follow timeline {target}, and the backup, on timeline {timeline} at {lsn}, is no ancestor of that timeline; \
                 set recovery_target_timeline = {own}"
            );
            let file = histories.get(&target).map_or(backup.listed().path(), |file| &file.label);
            return Err(Error::new(ErrorKind::Timeline, message)
                .in_file(file)
                .with_remedy(Remedy::Timeline(own)));
        }
        let fetched = self.fetch(&segments, &history, origin.redo.0);
        let flaws = self.wal.flaws.iter().filter(|flaw| flaw.kind() != ErrorKind::ForeignCluster);
        let wal = WalSet {
            // The server does not check that each page has the timeline that the history gives for
            // its LSN, so the scan must not either.
            history: history.clone().inexact(),
            takes_whole_files_only: true,
            patience: self.wal.patience,
            flaws: flaws.cloned().collect(),
            ..WalSet::new(self.wal.format, Contents::Files(fetched), self.wal.mode)
        };
        Ok(Restore { wal, history, target, warnings })
    }

    /// Chooses segments as `XLogFileReadAnyTLI` does: try the newest timeline that begins before
    /// the segment's end, then older timelines, but none older than the previous segment's.
    fn fetch(
        &self,
        files: &BTreeMap<SegmentName, &StoredFile>,
        history: &TimelineHistory,
        from: u64,
    ) -> Vec<Segment> {
        let format = &self.wal.format;
        let (mut fetched, mut start, mut oldest) =
            (Vec::new(), format.segment_start(from), Timeline(0));
        while let Some(end) = start.checked_add(format.segment_len()) {
            let candidates = history
                .newest_first()
                .filter(|&(timeline, begin)| begin < end && timeline >= oldest);
            let mut found = candidates.filter_map(|(timeline, _)| {
                let name = SegmentName::at(timeline, start, format.segment_size());
                Some((timeline, *files.get(&name)?))
            });
            let Some((timeline, file)) = found.next() else { break };
            fetched.push(Segment { start, end, file: file.clone() });
            (start, oldest) = (end, timeline);
        }
        fetched
    }
}

/// The files of a backup's own `pg_wal` that have the names that the server asks for.
fn plainly_named(backup: &Backup) -> impl Iterator<Item = &StoredFile> {
    backup.own_wal.iter().filter(|file| file.name.has_servers_case && !file.name.is_partial)
}

type ByName<'f, Name> = BTreeMap<Name, &'f StoredFile>;

/// Returns the history files by timeline, and the segments by name. Of two files with the same
/// name, the later in `files` is kept.
fn by_name<'f>(
    files: impl Iterator<Item = &'f StoredFile>,
) -> (ByName<'f, Timeline>, ByName<'f, SegmentName>) {
    let (mut histories, mut segments) = (BTreeMap::new(), BTreeMap::new());
    for file in files {
        match file.name.role {
            Role::History(timeline) => _ = histories.insert(timeline, file),
            Role::Segment(name) => _ = segments.insert(name, file),
            _ => {}
        }
    }
    (histories, segments)
}

pub(crate) struct Restore {
    /// The segments that would be fetched, up to the first that is not there.
    pub(crate) wal: WalSet,
    pub(crate) history: TimelineHistory,
    /// The timeline that the restore follows: the resolved value of `recovery_target_timeline`.
    pub(crate) target: Timeline,
    pub(crate) warnings: Vec<Error>,
}

impl Inventory {
    /// The index of the cluster that is read.
    pub(super) fn index_read(&self) -> usize {
        self.clusters.iter().position(|cluster| cluster.is_read).unwrap_or(0)
    }

    /// The cluster that is read. A stream has none.
    pub(super) fn cluster_read(&self) -> Option<&Cluster> {
        self.clusters.get(self.index_read())
    }
}

impl WalSet {
    /// An error at this position, in the segment file that has it.
    pub(super) fn error_at(&self, position: u64, kind: ErrorKind, message: impl Display) -> Error {
        Error::new(kind, message).at(position).in_file(&self.file_at(position))
    }

    /// The segment files of the cluster that is read.
    pub(crate) fn own_files(&self) -> impl Iterator<Item = &File> {
        let cluster = Some(self.inventory.index_read());
        self.inventory.files.iter().filter(move |file| file.cluster == cluster)
    }
}
