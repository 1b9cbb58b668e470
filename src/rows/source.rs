//! Everything that rows are read from: the WAL, any base backup or data directory, and the tables'
//! definitions.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::catalogs::{Class, Definitions, ObjectKey, Reach, Survey};
use super::table::Table;
use super::toast::Toast;
use crate::error::{Error, ErrorKind, Remedy, Result, fail_at_machine_fault};
use crate::read::scan::Scan;
use crate::redo::Base;
use crate::source::set::WalSet;
use crate::txn::{LookBack, redo_point_before};
use crate::types::{Lsn, Oid, Relation, Xid};

/// pg_largeobject, the one catalog whose rows are users' data.
const LARGE_OBJECTS: Oid = Oid(2613);

/// What is needed to read the rows changed by the transactions that commit in a range: the WAL, the
/// tables' definitions over time, and any base backup that has the pages as they were before.
pub(crate) struct RowSource<'w> {
    pub(crate) wal: &'w WalSet,
    pub(crate) scan: Scan<'w>,
    pub(super) base: Option<Base>,
    pub(super) survey: Survey,
    pub(super) range: Range<Lsn>,
    /// Where pages have to be replayed from, so that every change of the range has its old row.
    pub(super) replay_start: Lsn,
    /// Set if the available WAL does not reach back to the start of every transaction in the range.
    /// Xids older than this xid may then have made changes that are not in it.
    pub(super) first_whole_xid: Option<Xid>,
    pub(crate) warnings: Vec<Error>,
}

pub(super) fn unknown_rows(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::UnknownRows, message)
}

/// Turns the error that makes a backup or data directory unusable into a warning. `base` is its
/// path.
fn unused_base(error: &Error, base: Option<&std::path::Path>) -> Error {
    let message = format!("{}, so no definitions or values are taken from there", error.message());
    let warning = Error::new(ErrorKind::BadCatalog, message).with_remedy(error.remedy());
    warning.in_file_if_any(base.or(error.path()))
}

impl<'w> RowSource<'w> {
    /// Finds where the transactions of a scan's range began, and reads the catalogs' history from
    /// there. If the backup or data directory in `base` cannot be used, it is left out with a
    /// warning.
    pub(crate) fn open(
        wal: &'w WalSet,
        scan: Scan<'w>,
        base: Result<Option<Base>>,
    ) -> Result<Self> {
        fail_at_machine_fault(base.as_ref().err())?;
        let range = Lsn(scan.plan.start)..Lsn(scan.plan.end);
        let mut warnings =
            Vec::from_iter(base.as_ref().err().map(|error| unused_base(error, None)));
        let LookBack { start, first_whole_xid } = LookBack::find(wal, scan)?;
        let mut replay_start = redo_point_before(wal, scan.range(start..range.end))?;
        let (mut base, mut survey) = (base.unwrap_or_default(), None);
        if let Some(it) = &base {
            // A backup from before the range has outdated catalogs, unless all the WAL since its
            // redo point is available to bring them up to date.
            let start = it.origin.redo.min(replay_start);
            let surveyed = if start < wal.start_lsn() {
                None
            } else {
                Some(Survey::run(wal, scan, Some(it), start..range.end, Reach::Base)?)
            };
            survey = surveyed
                .filter(|survey| survey.outcome.is_complete() || survey.span.end > replay_start);
            if survey.is_none() {
                let gap = Error::new(
                    ErrorKind::Gap,
                    format_args!(
                        "some WAL between its start, {start}, and {replay_start} is missing or damaged"
                    ),
                );
                warnings.push(unused_base(&gap, Some(&it.path)));
                base = None;
            }
        }
        let survey = survey.map_or_else(
            || Survey::run(wal, scan, None, replay_start..range.end, Reach::Span),
            Ok,
        )?;
        if survey.marks.lacks_full_page_writes {
            replay_start = survey.span.start;
        }
        warnings.extend(survey.damage.first().cloned());
        warnings.extend(survey.marks.minimal_level.map(|lsn| {
            let message = "this WAL was written with wal_level = minimal, at which the rows that a transaction puts into a table that it has created or truncated are not in the WAL";
            Error::new(ErrorKind::MinimalWalLevel, message).at(lsn.0)
        }));
        Ok(Self { wal, scan, base, survey, range, replay_start, first_whole_xid, warnings })
    }

    /// A warning if the backup or data directory has changes from after the end of the WAL.
    pub(super) fn lag_warning(&self) -> Option<Error> {
        let end = self.survey.span.end;
        let base = self.base.as_ref().filter(|base| {
            !self.definitions().has_whole_catalogs
                || (base.origin.redo > end && self.range.end > end)
        })?;
        let message = format_args!(
            "this is newer than the WAL, which ends at {end}, so what happened since is not seen; add the newer segments, such as the server's pg_wal, as another path"
        );
        Some(Error::new(ErrorKind::BadCatalog, message).in_file(&base.path))
    }

    pub(super) fn definitions(&self) -> &Definitions {
        &self.survey.definitions
    }

    /// The tables with these names, with their partitions and children. With no names, it is every
    /// table, and every file whose table is not known.
    pub(super) fn select(&self, names: &[String]) -> Result<Selected> {
        let (all, mut files, mut tables) =
            (self.definitions(), HashSet::default(), HashSet::<ObjectKey>::default());
        let (mut ends, mut whole) = (HashMap::default(), Vec::new());
        for typed in names {
            let called = all.tables_called(typed);
            // If a table was renamed and another table has the name in its last version, the
            // renamed table is selected only up to its rename. `is_last` is true of a table that
            // kept the name to the end, or until it was dropped.
            let is_last = |(key, lsns): &(&ObjectKey, &Range<Lsn>)| {
                all.versions_of(**key).all(|(other, _)| other.start < lsns.end)
            };
            let is_taken = called.iter().any(|it| is_last(&it));
            ends.extend(
                called
                    .iter()
                    .filter(|it| is_taken && !is_last(it))
                    .map(|(key, lsns)| (*key, lsns.end)),
            );
            whole.extend(called.iter().filter(|it| !is_taken || is_last(it)).map(|(key, _)| *key));
            let mut queue = Vec::from_iter(called.into_keys());
            match typed.parse() {
                Ok(file) => drop(files.insert(all.directories.normalized(file))),
                Err(_) if queue.is_empty() => {
                    return Err(no_such_table(typed, self.base.is_some())
                        .with_warnings(self.warnings.iter().cloned().chain(self.lag_warning())));
                }
                Err(_) => {}
            }
            while let Some(key) = queue.pop() {
                queue.extend(
                    tables.insert(key).then(|| all.children_ever(key)).into_iter().flatten(),
                );
            }
        }
        ends.retain(|key, _| !whole.contains(key));
        let (mut others, mut toast_files) = (all.mapped_files.clone(), HashSet::default());
        for (database, _, class) in all.classes() {
            let is_wanted = match names {
                [] => !class.oid.is_built_in() || class.oid == LARGE_OBJECTS,
                _ => {
                    tables.contains(&(database, class.oid))
                        || all.file_of(database, class).is_some_and(|file| files.contains(&file))
                }
            };
            if is_wanted && holds_rows(class) {
                files.extend(all.file_of(database, class));
                toast_files.extend(
                    all.versions_of((database, class.toast))
                        .filter_map(|(_, toast)| all.file_of(database, toast)),
                );
            } else {
                others.extend(all.file_of(database, class));
            }
        }
        Ok(Selected { files, others: names.is_empty().then_some(others), toast_files, ends })
    }

    /// Makes a reader for the values in these TOAST files. Each file is given with tablespace 0 for
    /// its database's default.
    pub(super) fn toast(&self, files: impl Iterator<Item = Relation>) -> Toast<'_> {
        // If the backup is newer than the start of the surveyed WAL, a TOAST value may have been
        // vacuumed out of it. The value is then in the FPI logged when it was deleted, which may
        // come after the range, so the WAL is searched to its end.
        let Range { start, end } = self.survey.span;
        let end = if self.base.as_ref().is_some_and(|base| base.origin.redo > start) {
            Lsn(u64::MAX)
        } else {
            end
        };
        Toast::new((self.wal, self.scan), start..end, self.base.as_ref(), self.definitions(), files)
    }
}

pub(super) fn no_such_table(typed: &str, has_base: bool) -> Error {
    if has_base {
        Error::new(ErrorKind::BadNames, format_args!("there is no table `{typed}` in the catalogs"))
    } else {
        Error::new(ErrorKind::BadNames, format_args!("the WAL alone defines no table `{typed}`"))
            .with_remedy(Remedy::Definitions)
    }
}

/// Whether a relation is a table or a materialized view.
fn holds_rows(class: &Class) -> bool {
    matches!(class.kind, b'r' | b'm')
}

/// The files whose pages are replayed, each with tablespace 0 for its database's default.
pub(super) struct Selected {
    files: HashSet<Relation>,
    /// `Some` if the user named no table. It holds the known files that are not wanted, and every
    /// file outside it is then replayed too, except for system catalogs and shared relations.
    others: Option<HashSet<Relation>>,
    pub(super) toast_files: HashSet<Relation>,
    /// The tables that lost the requested name to another table, each with the LSN of its rename.
    /// Only their changes before that LSN are selected.
    ends: HashMap<ObjectKey, Lsn>,
}

impl Selected {
    #[inline]
    pub(super) fn has_change(&self, table: &Table, lsn: Lsn) -> bool {
        self.ends.is_empty()
            || table.object().and_then(|key| self.ends.get(&key)).is_none_or(|&end| lsn < end)
    }
    #[inline]
    pub(super) fn contains(&self, file: Relation) -> bool {
        let is_unknown = |others: &HashSet<_>| {
            !file.is_catalog() && file.database != Oid(0) && !others.contains(&file)
        };
        self.files.contains(&file) || self.others.as_ref().is_some_and(is_unknown)
    }
}

/// Finds and caches the definition of the table that owns a file at an LSN. The LSNs of successive
/// lookups must never decrease.
pub(super) struct Tables<'d> {
    definitions: &'d Definitions,
    /// Every table definition that a lookup has returned, with its file as the WAL names it.
    pub(super) all: Vec<(Relation, Arc<Table>)>,
    /// For each file, the last result of `number_of`, and the LSN before which that result is
    /// valid.
    current: HashMap<Relation, (Option<u32>, Lsn)>,
}

impl<'d> Tables<'d> {
    pub(super) fn new(definitions: &'d Definitions) -> Self {
        Self { definitions, all: Vec::new(), current: HashMap::default() }
    }

    /// The index in `all` of the table that owns a file at `lsn`. `None` if the file is not that of
    /// a table or materialized view, or if it is the transient copy that a table rewrite is
    /// filling.
    #[inline]
    pub(super) fn number_of(&mut self, relation: Relation, lsn: Lsn) -> Option<u32> {
        match self.current.get(&relation) {
            Some(&(number, until)) if lsn < until => number,
            _ => self.look_up(relation, lsn),
        }
    }

    #[cold]
    fn look_up(&mut self, relation: Relation, lsn: Lsn) -> Option<u32> {
        let view = self.definitions.at(relation.database, lsn);
        let file = self.definitions.directories.normalized(relation);
        let table = match view.owner_of(file) {
            Some(class) => {
                (holds_rows(class) && class.rewrites.is_none()).then(|| Table::new(&view, class))
            }
            None => Some(Table::unknown(&view, Some(file))),
        };
        let number = table.is_some().then_some(self.all.len() as u32);
        self.all.extend(table.map(|table| (relation, Arc::new(table))));
        self.current.insert(relation, (number, view.until()));
        number
    }
}
