//! Follows the catalogs through one pass over the WAL, and turns their history into names.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::history::{Death, History};
use super::input::change::{Action, CatalogFiles, Change, may_matter, read_changes};
use super::input::row::Followed;
use super::input::snapshot::Snapshot;
use super::list::NameList;
use super::names::Names;
use super::resolve::resolve;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::WalFormat;
use crate::format::record::Record;
use crate::read::deferred::Deferred;
use crate::read::fold::Fold;
use crate::read::outcome::Outcome;
use crate::types::{Lsn, Oid, Relation};

/// The `Fold` (consumer of a scan's records) that collects catalog changes for
/// [`Catalog`](super::Catalog). It is private, because the names are right only if it is given the
/// right range of WAL, in as many passes as it needs.
#[derive(Clone, Debug)]
pub(crate) struct CatalogFold {
    pub(super) sources: Arc<Sources>,
    pub(super) files: Arc<CatalogFiles>,
    history: Deferred<History>,
    /// The LSN range that the fold has been given, or is about to be given.
    pub(super) read: Range<u64>,
    /// The LSN up to which a data directory's own `pg_wal` was read past the end of `read`, or 0.
    pub(super) read_in_directory: u64,
    /// The relation files that `history` has already been told that the WAL writes to, so that it is
    /// told only once. `last_written` is the file of the latest record, which saves most lookups in
    /// this set.
    written_files: HashSet<Relation>,
    last_written: Relation,
}

/// The sources of names that are known before any WAL is read. The copies of `CatalogFold` that
/// `Fold::fork` makes for worker threads all share them.
#[derive(Clone, Debug)]
pub(super) struct Sources {
    pub(super) format: WalFormat,
    pub(super) snapshot: Option<Arc<Snapshot>>,
    pub(super) list: Option<Arc<NameList>>,
    pub(super) warnings: Vec<Error>,
}

impl CatalogFold {
    pub(super) fn starting_at(
        format: WalFormat,
        snapshot: Option<Snapshot>,
        mut warnings: Vec<Error>,
        start: u64,
    ) -> Self {
        warnings.extend(snapshot.iter().flat_map(|snapshot| snapshot.warnings.clone()));
        let files =
            Arc::new(snapshot.as_ref().map(|snapshot| snapshot.files.clone()).unwrap_or_default());
        let sources =
            Arc::new(Sources { format, snapshot: snapshot.map(Arc::new), list: None, warnings });
        Self {
            history: Deferred::new(History::new(sources.snapshot.clone(), start)),
            sources,
            files,
            read: start..start,
            read_in_directory: 0,
            written_files: HashSet::default(),
            last_written: Relation::default(),
        }
    }

    /// Adds a warning that [`Names::warnings`] will return.
    pub(crate) fn warn(&mut self, warning: Error) {
        Arc::make_mut(&mut self.sources).warnings.push(warning);
    }

    /// Forgets all the WAL read so far, and expects WAL from `start` on.
    pub(crate) fn restart_at(&mut self, start: Lsn) {
        self.history = Deferred::new(History::new(self.sources.snapshot.clone(), start.0));
        (self.read, self.read_in_directory) = (start.0..start.0, 0);
        (self.written_files, self.last_written) = Default::default();
    }

    /// Returns the relation names from `start` on, for a caller that follows live WAL. It works on
    /// a copy, so that `self` can take more records. `outcome` covers all the WAL read so far.
    pub(crate) fn names_so_far(&mut self, start: Lsn, outcome: &Outcome) -> Names {
        self.note_end(outcome);
        let mut copy = self.clone();
        copy.finish();
        self.files = Arc::clone(&copy.files);
        copy.into_names(start.0..u64::MAX, false)
    }

    /// A number that grows whenever the names may have changed.
    pub(crate) fn changes(&self) -> u64 {
        self.history.state().map_or(0, |history| history.changes)
    }

    pub(super) fn note_end(&mut self, outcome: &Outcome) {
        self.read.end = outcome.range().map_or(self.read.start, |range| range.end.0);
    }

    /// The LSN at which the WAL that was read ends, including a data directory's own `pg_wal`.
    fn read_end(&self) -> u64 {
        self.read.end.max(self.read_in_directory)
    }

    #[cold]
    fn note_written(&mut self, file: Relation, record: &Record<'_>) {
        let action = Action::WriteFile(file);
        self.history.emit(Change { lsn: record.lsn().0, xid: record.header_xid(), action });
    }

    /// Completes the history. Returns whether a catalog turned out to be in a file whose records
    /// were skipped, in which case another pass is needed.
    pub(super) fn finish(&mut self) -> bool {
        let end = self.read_end();
        let Some(history) = self.history.state_mut() else { return false };
        history.finish(end);
        let known = self.files.rewritten.len();
        for (file, catalog) in history.catalog_files() {
            Arc::make_mut(&mut self.files).add(file, catalog);
        }
        self.files.rewritten.len() > known
    }

    /// Turns the history of catalog rows into the relation names for the LSNs in `range`.
    /// `has_read_wal` means that the WAL was scanned, so that missing WAL deserves a warning.
    pub(super) fn into_names(mut self, range: Range<u64>, has_read_wal: bool) -> Names {
        let has_missed_pages = self.finish();
        let (sources, Some(history)) = (&*self.sources, self.history.state()) else {
            return Names::default();
        };
        // End the range where the WAL that was read ends, so that a later rename, which the data
        // directory may show, does not apply to it.
        let range =
            range.start..if has_read_wal { range.end.min(self.read.end) } else { range.end };
        let mut warnings = sources.warnings.clone();
        if has_missed_pages && has_read_wal {
            let message = "a catalog was rewritten, and its new pages were missed because this WAL can be read only once; some tables may have no name";
            warnings.push(Error::new(ErrorKind::BadCatalog, message));
        }
        let (mut is_complete, mut missing) = (false, None);
        if let Some(snapshot) = sources.snapshot.as_ref().filter(|it| !it.is_cut_at_fork) {
            let read = Some(self.read.start..self.read_end()).filter(|_| has_read_wal);
            missing = missing_wal(snapshot, history, read, &range);
            warnings.extend(snapshot_warnings(snapshot, history, missing.clone()));
            let has_gap = history.gaps.iter().any(|gap| gap.end > snapshot.redo.0.min(range.start));
            is_complete = self.files.is_for_advice
                && snapshot.has_catalogs_for_advice
                && has_read_wal
                && warnings.is_empty()
                && !has_gap;
        }
        let unseen = history.unseen_ddl.iter().find(|lsn| range.contains(lsn));
        let event_warning = unseen
            .filter(|_| sources.snapshot.as_ref().is_none_or(|it| it.is_cut_at_fork))
            .map(|&lsn| unseen_ddl_warning(Lsn(lsn)));
        let of_server = sources.list.as_ref().and_then(|list| list.settings.as_ref());
        let (snapshot, list) = (sources.snapshot.as_deref(), sources.list.as_deref());
        Names {
            system_id: snapshot.map(|it| it.control.system_id).or(sources.format.system_id()),
            has_source: snapshot.is_some() || list.is_some(),
            settings: of_server.or(snapshot.map(|it| &it.settings)).cloned().unwrap_or_default(),
            warnings,
            lacks_wal: missing.is_some(),
            event_warning,
            ..resolve(history, sources.format.dialect, list, range, self.read_end(), is_complete)
        }
    }
}

fn unseen_ddl_warning(commit: Lsn) -> Error {
    let message = format!(
        "the commit at {commit} changes files or columns, but no matching change to pg_class or pg_attribute was found, perhaps because that catalog was rewritten or changed before this WAL starts; some events are missing without a data directory or a base backup"
    );
    Error::new(ErrorKind::BadCatalog, message)
}

/// The LSNs of the WAL that could not be read, but is needed to connect the directory's catalogs
/// (`snapshot`) with `range`. `read` is the range of WAL that was read, if any.
fn missing_wal(
    snapshot: &Snapshot,
    history: &History,
    read: Option<Range<u64>>,
    range: &Range<u64>,
) -> Option<Range<u64>> {
    let redo = snapshot.redo.0;
    let lies_between = |gap: &&Range<u64>| {
        (redo < gap.end && gap.start < range.start)
            || (range.end <= gap.start && gap.start < snapshot.latest_lsn().0)
    };
    match read {
        Some(read) if redo < read.start => Some(redo..read.start),
        Some(read) if read.end < redo => Some(read.end..redo),
        _ => history.gaps.iter().find(lies_between).cloned(),
    }
}

/// Warnings that say why the names from a data directory or a backup may be missing or out of date.
fn snapshot_warnings(
    snapshot: &Snapshot,
    history: &History,
    missing: Option<Range<u64>>,
) -> Vec<Error> {
    let mut messages = Vec::new();
    for (database, catalog) in missing_catalogs(snapshot, history) {
        let whose =
            if database == Oid(0) { String::new() } else { format!(" of the database {database}") };
        messages.push(format!(
            "{}{whose} is missing or has no readable rows, so some tables may have no name",
            catalog.name()
        ));
    }
    if let Some(Range { start, end }) = missing {
        let (redo, start, end) = (snapshot.redo, Lsn(start), Lsn(end));
        messages.push(format!(
            "these catalogs are as of {redo}, and the WAL from {start} to {end} is not here or cannot be read; a table that changed in between may have no name, or the name that it has in those catalogs"
        ));
    }
    let warning = |message| Error::new(ErrorKind::BadCatalog, message).in_file(&snapshot.path);
    messages.into_iter().map(warning).collect()
}

/// For each database of the directory, the first essential catalog of which no row was read. The
/// result is sorted by database OID.
fn missing_catalogs(snapshot: &Snapshot, history: &History) -> Vec<(Oid, Followed)> {
    let with_oid = history.versions.iter().filter(|it| it.row.oid().is_some());
    let found: HashSet<_> = with_oid.map(|it| (it.database, it.catalog)).collect();
    let listed = history.versions.iter().filter(|it| {
        it.catalog == Followed::Database && it.was_current() && it.seen < snapshot.redo.0
    });
    let listed = listed.filter(|it| it.death == Death::Alive).filter_map(|it| it.row.oid());
    let databases = std::collections::BTreeSet::from_iter(
        snapshot.mappings.iter().map(|(_, file)| file.database).chain(listed),
    );
    let mut missing =
        Vec::from_iter(Some((Oid(0), Followed::Database)).filter(|it| !found.contains(it)));
    for database in databases.into_iter().filter(|&database| database != Oid(0)) {
        let catalogs = [Followed::Class, Followed::Namespace, Followed::Index]
            .map(|catalog| (database, catalog));
        missing.extend(catalogs.into_iter().find(|it| !found.contains(it)));
    }
    missing
}

impl Fold for CatalogFold {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(file) = record.blocks().next().map(|block| block.relation())
            && std::mem::replace(&mut self.last_written, file) != file
            && self.written_files.insert(file)
        {
            self.note_written(file, record);
        }
        if may_matter(record, &self.files) {
            // A parse error is ignored: the analyses that read the same records decide whether a
            // malformed record counts as damage.
            let _ = read_changes(record, &self.files, |change| self.history.emit(change));
        }
        Ok(())
    }

    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        self.record(record)
    }

    fn fork(&self) -> Self {
        Self {
            sources: Arc::clone(&self.sources),
            files: Arc::clone(&self.files),
            history: Deferred::fork(),
            read: 0..0,
            read_in_directory: 0,
            written_files: HashSet::default(),
            last_written: Relation::default(),
        }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.history.append(later.history)
    }

    fn gap(&mut self, skipped: Range<Lsn>) {
        if let Some(history) = self.history.state_mut() {
            history.gap(skipped.start.0, skipped.end.0);
        }
    }
}

#[cfg(all(test, feature = "compression"))]
mod tests {
    use super::*;
    use crate::catalog::Catalog;
    use crate::source::set::WalSet;

    #[test]
    fn the_names_are_the_same_wherever_the_wal_is_divided_among_forks() {
        let wal = WalSet::open("testdata/pg18").unwrap();
        let names = |mut stretch_len: Box<dyn FnMut() -> usize>| {
            let (mut fold, mut reader) = (Catalog::new(&wal).0, wal.reader(..));
            let (mut fork, mut left) = (fold.fork(), stretch_len());
            while let Some(record) = reader.next_record().unwrap() {
                fork.record(&record).unwrap();
                left -= 1;
                if left == 0 {
                    let next = fold.fork();
                    fold.append(std::mem::replace(&mut fork, next)).unwrap();
                    left = stretch_len();
                }
            }
            fold.append(fork).unwrap();
            let names = fold.into_names(0..u64::MAX, false);
            format!("{:?} {:?}", names.to_list(), names.ddl())
        };
        let whole = names(Box::new(|| usize::MAX));
        for seed in 0..4 {
            let mut random = fastrand::Rng::with_seed(seed);
            assert!(names(Box::new(move || random.usize(1..200))) == whole, "seed {seed}");
        }
    }
}
