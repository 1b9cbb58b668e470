//! Lists changed rows, undoes transactions, and extracts tables.

use std::ops::ControlFlow;
use std::path::Path;

use super::analysis::Context;
use super::answer::Answer;
use super::backups::AUTO;
use super::range::{Requested, bad_range};
use super::session::Session;
use super::settings::Query;
use crate::activity::events::{Event, EventKind, Events};
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::read::scan::Scan;
use crate::redo::Base;
use crate::rows::{RowChange, RowFilter, RowSource, TableContents, UndoScript, Updates, extract};
use crate::totals::tables::Tables;
use crate::txn::{FoundCommit, find_commits};
use crate::types::{Lsn, Xid};

/// How to undo some committed transactions.
#[derive(Debug)]
pub enum Undo {
    /// An SQL script that reverses the transactions' changes to rows.
    Script(Box<UndoScript>),
    /// The transactions dropped or truncated tables, or dropped columns, which no SQL can reverse.
    /// [`Query::extract`] gives each table as it was at its event's recovery target.
    NeedsExtract(Vec<Event>),
}

fn unsupported(message: &str) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

impl Session<'_> {
    fn ensure_rereadable(&self) -> Result<()> {
        match self.query.keep_going {
            _ if self.wal.is_stream() => Err(unsupported(
                "rows take several passes over the WAL, so save the stream to a file first",
            )),
            true => Err(unsupported(
                "rows cannot be decoded while skipping damage, so a range has to start after any damaged WAL",
            ).with_remedy(Remedy::StopAtDamage)),
            false => Ok(()),
        }
    }

    /// Counts the updates and row locks of the query's tables, or of all, by their causes.
    ///
    /// # Errors
    /// If the WAL is a stream, the range has no record, or a table is not known.
    pub fn updates(&mut self) -> Result<Answer<Updates>> {
        self.ensure_rereadable()?;
        let mut tables = Tables::new();
        let mut outcome = self.with_scan(|scan| scan.run(&self.wal, &mut tables))?;
        self.ensure_records(&outcome)?;
        self.narrow(outcome.range().unwrap_or_default());
        let files = Vec::from_iter(
            tables
                .largest_first()
                .into_iter()
                .filter_map(|(file, stats)| Some((file?, stats.rows().updated() > 0))),
        );
        let updates = self.with_rows(|source| {
            outcome.warnings.extend(source.warnings.iter().cloned());
            let (replayed, updates) = source.updates(&self.query.tables, &files)?;
            outcome.was_wal_removed |= replayed.was_wal_removed;
            Ok(updates)
        })?;
        Ok(self.answer(updates, outcome, Context::default()))
    }

    /// Calls `read` with a `RowSource`, which decodes the row changes of the transactions that
    /// commit in the range.
    pub(super) fn with_rows<T>(&self, read: impl FnOnce(&RowSource<'_>) -> Result<T>) -> Result<T> {
        self.ensure_rereadable()?;
        self.with_scan(|scan| read(&RowSource::open(&self.wal, scan, self.base()?)?))
    }

    /// Finds the commit records of `xids`, and makes the session's range start at the first of
    /// them. With `ends_with_last` the range ends after the last of them, and otherwise at the end
    /// of the WAL.
    fn start_at_commits(&mut self, xids: &[Xid], ends_with_last: bool) -> Result<Vec<FoundCommit>> {
        self.ensure_rereadable()?;
        let commits = self.with_scan(|scan| find_commits(&self.wal, scan, xids))?;
        if let Some((first, last)) = commits.first().zip(commits.last()) {
            let end = if ends_with_last { last.lsns.end } else { Lsn(u64::MAX) };
            self.range.start = Some(first.lsns.start);
            self.narrow(first.lsns.start..end);
        }
        Ok(commits)
    }

    fn undo(&mut self, xids: &[Xid]) -> Result<Answer<Undo>> {
        const TASK: &str = "write SQL that undoes a transaction";
        self.wal.format.dialect.ensure_released(TASK)?;
        let commits = self.start_at_commits(xids, false)?;
        let base = self.base()?;
        base.iter().flatten().try_for_each(|base| base.control.ensure_released(TASK))?;
        let planned = self.with_scan(|scan| {
            RowSource::open(&self.wal, scan, base)?.undo(&commits, &self.query.tables)
        });
        let has_ddl = commits.iter().any(|commit| commit.has_ddl);
        let is_rewritten =
            planned.as_ref().is_ok_and(|(_, script)| !script.rewritten_tables().is_empty());
        let events = if has_ddl || is_rewritten {
            self.run(Events::new(u64::MAX))?.events()
        } else {
            Vec::new()
        };
        let (own, later): (Vec<_>, Vec<_>) = events
            .into_iter()
            .partition(|event| commits.iter().any(|it| it.lsns.start == event.lsn()));
        let changes_no_rows = planned.as_ref().is_ok_and(|(_, script)| script.changes() == 0);
        let loses_rows = |event: &Event| {
            event.kind().loses_rows() || (changes_no_rows && event.kind() == EventKind::Rewrite)
        };
        let lost = Vec::from_iter(own.into_iter().filter(loses_rows));
        if !lost.is_empty() {
            return Ok(self.answer(
                Undo::NeedsExtract(lost),
                crate::Outcome::empty(self.wal.format),
                Context::default(),
            ));
        }
        let (mut outcome, script) = planned?;
        let is_emptied = |event: &&Event| {
            event.kind() == EventKind::Truncate
                && event.database() == script.database()
                && event.name().is_some_and(|name| script.rewritten_tables().contains(name))
        };
        let refusal = |why: std::fmt::Arguments<'_>| Error::new(ErrorKind::BadTransaction, why);
        if let Some((name, xid)) =
            later.iter().filter(is_emptied).find_map(|event| event.name().zip(event.xid()))
        {
            return Err(refusal(format_args!(
                "{name} has been truncated since, by transaction {xid}; name the other tables to undo only their changes"
            )));
        } else if changes_no_rows {
            let tables = if self.query.tables.is_empty() { "" } else { " of those tables" };
            let error = refusal(format_args!(
                "there is nothing to undo: the WAL has no change by that transaction to a row{tables} that a script could take back, and DDL and unlogged tables are not undone"
            ));
            return Err(error.with_warnings(outcome.warnings));
        }
        outcome.warnings.extend(has_ddl.then(|| refusal(format_args!("the transaction also changed the catalogs, as DDL does; the script undoes only its changes to tables' rows"))));
        Ok(self.answer(Undo::Script(Box::new(script)), outcome, Context::default()))
    }
}

impl Query {
    /// Calls `visit` with each change to a row, in commit order, until `visit` returns `Break`. The
    /// changes are all those of the transactions that commit in the range, limited to the query's
    /// tables if it names any. See [`rows`](crate::rows) for an example.
    ///
    /// The WAL is read ahead of `visit`, so after a `Break` the outcome's range may go past the last
    /// change that was given. To carry on later, start from that change's [`RowChange::commit_lsn`].
    ///
    /// # Errors
    /// If the WAL is a stream or cannot be opened, if a table, a column or a transaction that is
    /// asked for is not there, or if `visit` fails.
    pub fn rows(
        &self,
        filter: &RowFilter,
        mut visit: impl FnMut(&RowChange<'_>) -> Result<ControlFlow<()>> + Send,
    ) -> Result<Answer<()>> {
        let mut session = self.open()?;
        if !filter.xids.is_empty() {
            session.start_at_commits(&filter.xids, true)?;
        }
        let outcome = session
            .with_rows(|source| source.filtered_changes(&self.tables, filter, &mut visit))?;
        session.ensure_records(&outcome)?;
        Ok(session.answer((), outcome, Context::default()))
    }

    /// Explains the WAL cost of each table's updates: which updates changed nothing, what kept
    /// updates from being HOT, and which TOAST values they rewrote. The result contains no column
    /// values.
    ///
    /// # Errors
    /// If the WAL cannot be opened, or as for [`Session::updates`].
    pub fn updates(&self) -> Result<Answer<Updates>> {
        self.read(|session| session.updates())
    }

    /// Plans how to undo the transactions `xids`, which must commit in the range. If the query
    /// names tables, only the changes to those tables are undone. All the later WAL is searched for
    /// changes to the same rows, wherever the range ends.
    ///
    /// # Errors
    /// As for [`rows`](Self::rows), if a value that is needed is unknown, or if there is nothing to
    /// undo.
    pub fn undo(&self, xids: &[Xid]) -> Result<Answer<Undo>> {
        self.read(|session| session.undo(xids))
    }

    /// The query with its range ending just before this transaction's commit.
    ///
    /// # Errors
    /// If the WAL cannot be opened, or the transaction does not commit in the range.
    pub fn before_commit_of(&self, xid: Xid) -> Result<Self> {
        let commits =
            Self { backups: Vec::new(), ..self.clone() }.open()?.start_at_commits(&[xid], true)?;
        Ok(Self {
            range: Requested {
                end: commits.first().map(|it| it.lsns.start),
                ..Requested::default()
            },
            ..self.clone()
        })
    }

    /// Calls `read` with the contents of the query's single table at the end of the range, as a
    /// point-in-time recovery would leave it. The pages come from the query's
    /// [`backup`](Self::backup), or else from the newest backup under the query's paths that ends
    /// by the end of the range. With no backup, the WAL has to include the creation of the table's
    /// files.
    ///
    /// # Errors
    /// If the table is not there, if any of the backup or the WAL that it needs is missing or
    /// damaged, or if `read` fails.
    pub fn extract<T>(
        &self,
        read: impl FnOnce(&mut TableContents<'_>) -> Result<T>,
    ) -> Result<Answer<T>> {
        let [table] = &self.tables[..] else {
            return Err(unsupported("exactly one table can be extracted at a time"));
        };
        let mut query = self.clone();
        if query.backups.is_empty() && !query.repository()?.backups().is_empty() {
            query.backups.push(AUTO.into());
        }
        let session = if query.backups.is_empty() {
            Session::new(&query, query.open_wal(&query.open_options())?, query.range, true)?
        } else {
            query.open()?
        };
        const TASK: &str = "extract a table";
        session.wal.format.dialect.ensure_released(TASK)?;
        session.ensure_rereadable()?;
        if self
            .range
            .until
            .map(|time| session.wal.restore_stop_at(time))
            .transpose()?
            .is_some_and(|stop| stop.is_none())
        {
            return Err(bad_range(
                "the WAL has no commit after that time, so later segments may be missing; with no target, the table is as of the end of the WAL",
            ));
        }
        let base = match &session.backup {
            Some(backup) => {
                backup.flaws.first().cloned().map_or(Ok(()), Err)?;
                Some(Base::open(backup.files()?, backup.listed().path(), &session.wal)?)
            }
            None => session.base()??,
        };
        base.iter().try_for_each(|base| base.control.ensure_released(TASK))?;
        let target = session.range.end.unwrap_or(Lsn(u64::MAX));
        let is_backup = |base: &Base| {
            base.is_at_rest
                && (session.backup.is_some()
                    || (session.wal.start_lsn()..target).contains(&base.origin.redo))
        };
        if let Some(Base { path, .. }) =
            base.as_ref().filter(|base| session.backup.is_some() && !is_backup(base))
        {
            return Err(running_server(path));
        }
        let bases = (
            base.as_ref().filter(|base| is_backup(base)),
            base.as_ref().filter(|base| base.origin.redo >= session.wal.start_lsn()),
        );
        let (outcome, value) = session
            .with_scan(|scan: Scan<'_>| extract((&session.wal, scan), bases, table, read))?;
        Ok(session.answer(value, outcome, Context::default()))
    }
}

fn running_server(path: &Path) -> Error {
    Error::new(ErrorKind::BadBackup, "this is a running or crashed server's directory, whose pages may be later than the target; give a base backup").in_file(path)
}
