//! WAL that is opened once, so that several analyses can share the LSN range and the relation
//! names.

use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::analysis::{Analysis, Context, Needs};
use super::answer::Answer;
use super::backups::{AUTO, for_names, word_in};
use super::idle::IdleTables;
use super::range::{Requested, ResolvedRange};
use super::settings::{Progress, Query};
use crate::activity::events::Event;
use crate::backup::{Backup, DataFiles, ListedBackup, Repository};
use crate::catalog::{Catalog, Names, Only};
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::predict::whatif::{Advice, WhatIf};
use crate::read::outcome::{End, Outcome};
use crate::read::scan::Scan;
use crate::read::time::timetable::Timetable;
use crate::redo::Base;
use crate::replay::Model;
use crate::source::set::WalSet;
use crate::types::Lsn;
use crate::verify::StartingPoints;

/// The WAL of a [`Query`], opened, with its range in LSNs. The names are read once, when first
/// needed.
#[derive(Debug)]
pub struct Session<'q> {
    pub(super) query: &'q Query,
    pub(super) wal: WalSet,
    pub(super) range: ResolvedRange,
    /// The backup whose restore the query is about.
    pub(super) backup: Option<Backup>,
    /// The scan of the range, or `None` if the requested shard is empty.
    plan: Option<Scan<'static>>,
    context: Option<Context>,
    /// Whether the context has the records' times, and not only the names.
    has_times: bool,
}

impl<'q> Session<'q> {
    pub(super) fn new(
        query: &'q Query,
        wal: WalSet,
        wanted: Requested,
        is_restore: bool,
    ) -> Result<Self> {
        let range = wanted.locate(&wal, is_restore)?;
        let mut session =
            Self { query, wal, range, backup: None, plan: None, context: None, has_times: false };
        session.plan = match query.shard {
            Some((number, count)) => session.whole_range().shard(&session.wal, number, count)?,
            None => Some(session.whole_range()),
        };
        Ok(session)
    }

    pub(super) fn whole_range(&self) -> Scan<'static> {
        let bounds = [self.range.start, self.range.end];
        let [start, end] = bounds.map(|lsn| lsn.map_or(Bound::Unbounded, Bound::Included));
        Scan::new()
            .threads(self.query.threads)
            .keep_going(self.query.keep_going)
            .range((start, end))
    }

    /// The WAL that was opened.
    pub fn wal(&self) -> &WalSet {
        &self.wal
    }

    /// Restricts later analyses to this range, so that names are not searched for outside it.
    pub fn narrow(&mut self, range: Range<Lsn>) {
        self.plan = self.plan.map(|plan| plan.range(range));
    }

    /// Gives `read` the scan of the range, which reports its progress.
    pub(super) fn with_scan<T>(&self, read: impl FnOnce(Scan<'_>) -> Result<T>) -> Result<T> {
        let scan = self.plan.unwrap_or_else(|| self.whole_range());
        let start = scan.plan.start.max(self.wal.start_lsn().0);
        let total_bytes =
            self.wal.end_lsn().map(|end| end.0.min(scan.plan.end).saturating_sub(start));
        let progress = &self.query.progress;
        read(scan.progress(&|reached| {
            progress(Progress { bytes: reached.0.saturating_sub(start), total_bytes })
        }))
    }

    /// For each event, finds the backup from which to restore to the event's recovery target, among
    /// the backups under the query's paths. It reads the WAL from each such backup up to the
    /// targets.
    ///
    /// # Errors
    /// If this machine or an object store fails.
    pub fn starting_points(&self, events: &[Event]) -> Result<StartingPoints> {
        let targets = events.iter().map(Event::recovery_target_lsn).collect();
        let scan = Scan::new().threads(self.query.threads);
        StartingPoints::find(&self.query.repository()?, &self.wal, scan, targets)
    }

    /// Opens the files from which to read the system catalogs, and returns them with their path.
    /// They are the data directory or backup given to `Query::catalog`, or else the server, backup
    /// or data directory that came with the WAL.
    ///
    /// The outer error is fatal. The inner error is about files that the user did not ask for, so
    /// the caller may go on without them. `needs_pages` says that the caller needs relation pages,
    /// not only names, so a repository's backup is opened even if the query has a list of names.
    pub(super) fn catalog_files(
        &self,
        needs_pages: bool,
    ) -> Result<Result<Option<(DataFiles, PathBuf)>>> {
        let (query, wal) = (self.query, &self.wal);
        let start = self.range.start.unwrap_or_default();
        let of_backup = |repository: &Repository, listed: &ListedBackup| {
            Ok(Some((repository.files(listed)?, listed.path().to_owned())))
        };
        let of_path = |path: &Path| Ok(Some((DataFiles::open(path)?, path.to_owned())));
        if let Some(word) = query.catalog.as_deref().and_then(word_in) {
            let repository = query.repository_for(word)?;
            let best = (word == AUTO).then(|| for_names(&repository, wal, start)).flatten();
            let named = || query.named(&repository, word, wal.format.system_id());
            return of_backup(&repository, best.map_or_else(named, Ok)?).map(Ok);
        } else if let Some(path) = &query.catalog {
            return of_path(path).map(Ok);
        } else if let Some(server) = &wal.server {
            let (files, label) = (DataFiles::of_server(server), &server.server.label);
            if files.is_none() && needs_pages {
                let message = "the role may not read the server's files with pg_ls_dir and pg_read_binary_file";
                return Ok(Err(Error::new(ErrorKind::BadCatalog, message)
                    .in_file(label)
                    .with_remedy(Remedy::Definitions)));
            }
            return Ok(Ok(files.map(|files| (files, label.clone()))));
        } else if (needs_pages || query.list.is_none())
            && !wal.is_stream()
            && wal.data_directory.is_none()
        {
            let repository = query.repository()?;
            if let Some(listed) = for_names(&repository, wal, start) {
                return Ok(of_backup(&repository, listed));
            }
        }
        Ok(wal.data_directory_path().and_then(|path| path.map_or(Ok(None), of_path)))
    }

    /// Opens the data directory or backup whose catalogs give the tables' column definitions.
    /// `None` if there is none. The outer error is fatal, as when the files that the user named
    /// cannot be found. The inner error says why the files that were found cannot be used.
    pub(super) fn base(&self) -> Result<Result<Option<Base>>> {
        let open = |(files, path): (_, PathBuf)| Base::open(files, &path, &self.wal);
        Ok(self.catalog_files(true)?.and_then(|files| files.map(open).transpose()))
    }

    pub(super) fn catalog(&self, is_for_advice: bool) -> Result<Catalog> {
        let wal = &self.wal;
        let on_disk = self.catalog_files(false)?.and_then(|files| match files {
            Some((files, path)) => Catalog::of_files(wal, &files, &path, is_for_advice),
            None => Ok(Catalog::of(wal, Ok(None), is_for_advice)),
        });
        let mut catalog =
            on_disk.unwrap_or_else(|error| Catalog::after_failure(wal, error, is_for_advice));
        let list = self.query.list.clone();
        #[cfg(feature = "names")]
        let list = list.or_else(|| {
            let asked = crate::catalog::NameList::from_server(&wal.server.as_ref()?.server.dsn);
            match &asked {
                Ok(list) => list.warnings().iter().for_each(|it| catalog.0.warn(it.clone())),
                Err(error) => {
                    let message = format_args!("the server gives no names: {error}");
                    catalog.0.warn(Error::new(ErrorKind::BadNames, message));
                }
            }
            asked.ok().map(Arc::new)
        });
        match list.map(|list| catalog.list(list)) {
            Some(Err(foreign)) if self.query.skips_foreign_list => {
                let message = format_args!("{foreign}, so those names are not used for this WAL");
                catalog.0.warn(Error::new(ErrorKind::BadNames, message));
            }
            listed => listed.unwrap_or(Ok(()))?,
        }
        Ok(catalog)
    }

    /// Builds an analysis's context, looking up the query's selected tables in `names`. Fails if a
    /// table is not known.
    pub(super) fn context_of(&self, names: Names, times: Timetable) -> Result<Context> {
        let tables = names.find_tables(&self.query.tables);
        let tables = tables.map_err(|error| error.with_warnings(names.warnings().to_vec()))?;
        Ok(Context { names: Arc::new(names), times: Arc::new(times), tables })
    }

    /// Reads the relation names in a separate pass over the WAL, unless they have been read
    /// already. `is_for_advice` also reads the extra catalog data that predictions need.
    pub(super) fn read_names(&mut self, needs: Needs, is_for_advice: bool) -> Result<()> {
        let wants_times = needs >= Needs::NamesAndTimesFirst && !self.wal.is_stream();
        if self.context.is_none() || (wants_times && !self.has_times) {
            self.has_times = wants_times;
            let (catalog, mut times) = (self.catalog(is_for_advice)?, Timetable::new());
            let names = self.with_scan(|scan| {
                if !wants_times {
                    return catalog.run(&self.wal, scan);
                }
                let (outcome, names) = catalog.run_with(&self.wal, scan, &mut times)?;
                times.look_ahead(&self.wal, &outcome)?;
                Ok(names)
            })?;
            self.context = Some(self.context_of(names, times)?);
        }
        Ok(())
    }

    /// Runs an analysis over the range's records.
    ///
    /// # Errors
    /// If the range has no record, a selected table is not known, or as for [`Scan::run`].
    pub fn run<A: Analysis>(&mut self, mut analysis: A) -> Result<Answer<A>> {
        let needs = analysis.needs();
        if self.plan.is_none() {
            return Ok(self.answer(analysis, Outcome::empty(self.wal.format), Context::default()));
        }
        // A stream can be read only once, so its names are collected during the scan, unless the
        // analysis needs times too or tables are selected.
        let is_first = needs >= Needs::NamesFirst && !self.wal.is_stream();
        if is_first || needs == Needs::NamesAndTimesFirst || !self.query.tables.is_empty() {
            self.read_names(needs, false)?;
        }
        let (mut context, mut idle_tables) = (self.context.clone().unwrap_or_default(), Vec::new());
        if self.context.is_some() {
            analysis.prepare(&context);
        }
        let mut outcome = if context.tables.is_some() {
            let idle = IdleTables::among(&self.query.tables, &context.names);
            let mut folds = (Only::new(context.tables.clone(), analysis), idle);
            let outcome = self.with_scan(|scan| scan.run(&self.wal, &mut folds))?;
            idle_tables = folds.1.after(&outcome);
            analysis = folds.0.into_inner();
            outcome
        } else if self.context.is_some() || needs == Needs::Records {
            self.with_scan(|scan| scan.run(&self.wal, &mut analysis))?
        } else {
            let catalog = self.catalog(false)?;
            let (outcome, names) =
                self.with_scan(|scan| catalog.run_with(&self.wal, scan, &mut analysis))?;
            context.names = Arc::new(names);
            outcome
        };
        self.ensure_records(&outcome)?;
        outcome.warnings.extend(analysis.warnings(&context.names));
        Ok(Answer { idle_tables, ..self.answer(analysis, outcome, context) })
    }

    pub(super) fn ensure_records(&self, outcome: &Outcome) -> Result<()> {
        // A shard, one of several parts of the range, may have no records. But if the first shard
        // reaches the end of the WAL without finding any, the whole range is empty, which is an
        // error.
        let may_be_empty = self.query.shard.is_some_and(|(number, count)| {
            number.get() > 1 || (count.get() > 1 && outcome.end() == End::Range)
        });
        let wanted = Requested { start: self.range.start, end: self.range.end, ..self.query.range };
        if may_be_empty || self.query.is_of_recording {
            Ok(())
        } else {
            wanted.ensure_records(&self.wal, outcome)
        }
    }

    pub(super) fn answer<T>(&self, value: T, mut outcome: Outcome, context: Context) -> Answer<T> {
        let Context { names, tables, .. } = context;
        // If WAL needed for the relation names was missing and the server has checkpointed since,
        // it has probably removed that WAL meanwhile. The flag makes `Query::read` try again.
        outcome.was_wal_removed |=
            names.lacks_wal && self.wal.data_directory.as_ref().is_some_and(|it| it.has_moved_on());
        // A gap in a running server's WAL means that it removed a segment after the segments were
        // listed. Another attempt lists them again, and starts at a later segment.
        outcome.was_wal_removed |= self.wal.server.is_some()
            && outcome.problems.first().is_some_and(|it| it.error.kind() == ErrorKind::Gap);
        outcome.warnings.extend(self.range.warnings.iter().chain(names.warnings()).cloned());
        Answer { value, outcome, names, tables, idle_tables: Vec::new(), window: self.range.window }
    }

    /// Finds the changes that would make the WAL smaller. Call it before [`run`](Self::run), since
    /// it needs more of the catalogs than the analyses do.
    ///
    /// # Errors
    /// If the query is restricted to some tables, or as for [`WhatIf::advise`].
    pub fn advise(&mut self, model: &Model) -> Result<Answer<Advice>> {
        self.what_if(model, true, |what_if| what_if.advise())
    }

    pub(super) fn what_if<T>(
        &mut self,
        model: &Model,
        is_for_advice: bool,
        ask: impl FnOnce(WhatIf<'_>) -> Result<(Outcome, T)>,
    ) -> Result<Answer<T>> {
        if !self.query.tables.is_empty() {
            let message = "a prediction cannot be restricted to some tables, since checkpoints depend on all the WAL";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.read_names(Needs::NamesFirst, is_for_advice)?;
        let context = self.context.clone().unwrap_or_default();
        let base = || self.base()?;
        let asked = self.with_scan(|scan| {
            let mut what_if = WhatIf::new(&self.wal, scan, &context.names).model(model.clone());
            what_if.base = &base;
            if let Some(target) = self.query.completion_target {
                what_if = what_if.completion_target(target);
            }
            ask(what_if)
        });
        let (outcome, value) =
            asked.map_err(|error| error.with_warnings(context.names.warnings().to_vec()))?;
        self.ensure_records(&outcome)?;
        Ok(self.answer(value, outcome, context))
    }
}
