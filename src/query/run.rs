//! Opens a query's WAL, and opens it again if a server removes segments during the read.

use super::analysis::Analysis;
use super::answer::Answer;
use super::range::Requested;
use super::replay::Replay;
use super::session::Session;
use super::settings::Query;
use crate::error::Result;
use crate::predict::whatif::{Advice, Change, Forecast};
use crate::replay::Model;
use crate::types::Lsn;
use crate::verify::{Verdict, Verify};

/// The most attempts at a read, if a server keeps removing segments before they are read.
const ATTEMPTS: usize = 10;

impl Query {
    /// Runs an analysis over the range's records. Damaged WAL is not an error: check the answer's
    /// outcome.
    ///
    /// # Errors
    /// If the WAL cannot be opened, or as for [`Session::run`].
    pub fn run<A: Analysis + Clone>(&self, analysis: A) -> Result<Answer<A>> {
        self.read(|session| session.run(analysis.clone()))
    }

    /// Finds the changes that would make the WAL smaller. Each comes with the SQL that applies it,
    /// if that SQL is harmless to run.
    ///
    /// # Errors
    /// If the WAL cannot be opened, or as for [`Session::advise`].
    pub fn advise(&self, model: &Model) -> Result<Answer<Advice>> {
        self.read(|session| session.advise(model))
    }

    /// Predicts the WAL with all these changes together.
    ///
    /// # Errors
    /// As for [`advise`](Self::advise) and [`WhatIf::predict`](crate::whatif::WhatIf::predict).
    pub fn predict(&self, changes: &[Change], model: &Model) -> Result<Answer<Forecast>> {
        let changes_a_relation = changes.iter().any(|it| {
            matches!(it, Change::DropIndex(_) | Change::Unlogged(_) | Change::Fillfactor(..))
        });
        self.read(|session| session.what_if(model, changes_a_relation, |it| it.predict(changes)))
    }

    /// Estimates how long recovery would take. In a data directory, a range with no start begins at
    /// the redo point. `fetch_time` is what `restore_command` takes for one segment.
    ///
    /// # Errors
    /// If the range ends before the redo point, or as for [`run`](Self::run).
    pub fn replay(
        &self,
        model: &Model,
        fetch_time: Option<std::time::Duration>,
    ) -> Result<Answer<Replay>> {
        self.read(|session| session.replay(model, fetch_time))
    }

    /// Checks that the query's [`backup`](Self::backup) restores with the WAL. With no backup and
    /// no range, it checks every backup that it finds under the paths. If there are none, it checks
    /// that the WAL is whole.
    ///
    /// # Errors
    /// If the WAL or the query's backup cannot be opened, or as for [`Verify::run`].
    pub fn verify(&self, verify: &Verify) -> Result<Answer<Verdict>> {
        retry_if_wal_removed(|| self.verify_once(verify))
    }

    /// Calls `read` with a [`Session`], for running several analyses on the same WAL. If the answer
    /// shows that a server removed segments before they were read, `read` is called again with a
    /// new session.
    ///
    /// # Errors
    /// If the WAL cannot be opened, or if `read` fails.
    pub fn read<T>(
        &self,
        mut read: impl FnMut(&mut Session<'_>) -> Result<Answer<T>>,
    ) -> Result<Answer<T>> {
        retry_if_wal_removed(|| read(&mut self.open()?))
    }

    /// Opens the WAL once, for an analysis that cannot start again, such as one that prints as it
    /// reads.
    ///
    /// # Errors
    /// As for [`OpenOptions::open`](crate::OpenOptions::open), or if the range is reversed.
    pub fn open(&self) -> Result<Session<'_>> {
        if self.backups.is_empty() {
            return Session::new(self, self.open_wal(&self.open_options())?, self.range, false);
        }
        let (wal, backup) = self.open_with_backup()?;
        if let Some(flaw) = backup.flaws.first().filter(|_| backup.start_lsn() == Lsn(0)) {
            return Err(flaw.clone());
        }
        let from_backup = Requested { start: Some(backup.start_lsn()), ..self.range };
        let mut session = Session::new(self, wal, from_backup, true)?;
        session.range.warnings.extend(backup.flaws.iter().cloned());
        session.backup = Some(backup);
        Ok(session)
    }
}

fn retry_if_wal_removed<T>(mut read: impl FnMut() -> Result<Answer<T>>) -> Result<Answer<T>> {
    for _ in 1..ATTEMPTS {
        let answer = read()?;
        if !answer.outcome.was_wal_removed() {
            return Ok(answer);
        }
    }
    read()
}
