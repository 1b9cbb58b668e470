//! Verifies the WAL alone, one backup, or every backup of a repository.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::analysis::Context;
use super::answer::Answer;
use super::range::Requested;
use super::session::Session;
use super::settings::Query;
use crate::backup::{Repository, State, WalHome};
use crate::error::{Error, ErrorKind, Result};
use crate::store::paths;
use crate::verify::{Candidate, Verdict, Verify};

impl Query {
    pub(super) fn verify_once(&self, verify: &Verify) -> Result<Answer<Verdict>> {
        let mut verify = verify.clone();
        if let Some(time) = self.range.until {
            verify = verify.target_time(time);
        }
        if !self.backups.is_empty() {
            // Pass on only the end LSN. The simulated restore finds the target time itself, and a
            // target before the backup's start should be a problem in the verdict, not an error
            // about a reversed range.
            let (wal, backup) = self.open_with_backup().map_err(|error| cannot_tell(error, &[]))?;
            let range = Requested { end: self.range.end, ..Requested::default() };
            let session = Session::new(self, wal, range, false)?;
            return session.verdict(|scan| verify.backup(backup).run(&session.wal, scan));
        }
        let repository =
            if self.range.is_unbounded() { self.repository()? } else { Repository::default() };
        if repository
            .backups()
            .iter()
            .any(|listed| listed.is_of_cluster(self.options.cluster.system_id))
        {
            return self.verify_repository(&verify, &repository);
        }
        let session = Session::new(self, self.open_wal(&self.open_options())?, self.range, true)?;
        let answer = session.verdict(|scan| verify.run(&session.wal, scan))?;
        if answer.value.passes() {
            session.ensure_records(answer.value.outcome())?;
        }
        Ok(answer)
    }

    fn verify_repository(
        &self,
        verify: &Verify,
        repository: &Repository,
    ) -> Result<Answer<Verdict>> {
        let (listed, opened) = (repository.backups(), repository.open_all());
        // A backup with no known system identifier is given that of the nearest backup in the same
        // directory, preferring earlier backups.
        let system_id = |index: usize| {
            let own =
                |index: usize| listed[index].system_id.or(opened[index].as_ref().ok()?.system_id());
            let neighbours = (0..=index).rev().chain(index..listed.len());
            neighbours
                .filter(|&other| listed[other].path.parent() == listed[index].path.parent())
                .find_map(own)
        };
        let mut clusters = indexmap::IndexMap::<_, Vec<_>>::new();
        for (index, (listed, opened)) in listed.iter().zip(&opened).enumerate() {
            let candidate = Candidate { listed, opened, is_newest: repository.is_newest(listed) };
            // Two stanzas or servers may have one system identifier, as a clone and its source do,
            // and each is restored from its own WAL.
            let home = WalHome::of(listed).map(|home| home.path);
            clusters.entry((system_id(index), home)).or_default().push(candidate);
        }
        let wanted = self.options.cluster.system_id;
        clusters.retain(|(system_id, _), _| {
            wanted.is_none() || system_id.is_none() || *system_id == wanted
        });
        let mut used = Vec::new();
        let mut whole: Option<Answer<Verdict>> = None;
        for ((system_id, _), candidates) in clusters {
            let wal = self
                .open_archive(repository, candidates[0].listed, system_id, None)
                .map_err(|error| cannot_tell(error, &candidates))?;
            let session = Session::new(self, wal, Requested::default(), false)?;
            let mut answer =
                session.verdict(|scan| verify.run_on(&candidates, &session.wal, scan))?;
            for newest in candidates.iter().filter(|it| it.is_newest && it.listed.is_finished()) {
                if newest.listed.is_of_former_cluster && wanted.is_none() {
                    let message = "the stanza has been upgraded since this, its newest backup, so the present cluster has no backup";
                    let error = Error::new(ErrorKind::BadBackup, message);
                    answer.value.add_problem(error.in_file(&newest.listed.path));
                }
            }
            used.extend(session.wal.segments().last().map(|it| paths::resolved(&it.file.label)));
            if let Some(earlier) = whole {
                answer.value.add_other_cluster(earlier.value);
            }
            whole = Some(answer);
        }
        let mut whole = whole.ok_or_else(|| {
            Error::new(ErrorKind::ForeignCluster, "there is no backup of that cluster")
        })?;
        if wanted.is_none() {
            whole.value.add_warnings(&self.wal_without_backups(repository, &used)?);
        }
        Ok(whole)
    }

    /// A warning for each stanza or server that has WAL but no backup. `used` has a segment of the
    /// WAL of each verdict, since a tool can be told to keep its backups elsewhere.
    fn wal_without_backups(&self, repository: &Repository, used: &[PathBuf]) -> Result<Vec<Error>> {
        let newest = repository.backups().iter().filter(|it| repository.is_newest(it));
        let (homes, mut without) =
            (Vec::from_iter(newest.filter_map(WalHome::of)), BTreeSet::new());
        for home in &homes {
            without.extend(home.neighbours(&self.paths)?);
        }
        without.retain(|path| {
            homes.iter().all(|home| home.path != *path)
                && !used.iter().any(|it| it.starts_with(path))
        });
        let warning = |path: PathBuf| {
            let message = "no backup goes with this WAL, so nothing can be restored from it";
            Error::new(ErrorKind::BadBackup, message).in_file(&path)
        };
        Ok(without.into_iter().map(warning).collect())
    }
}

/// Prefixes "can't tell whether a restore would work" to an error from opening a backup or the WAL,
/// if the cause is encryption, an unsupported format or an unreadable backup. Such an error does
/// not mean that the backups are broken.
fn cannot_tell(error: Error, candidates: &[Candidate<'_>]) -> Error {
    let is_unreadable =
        |candidate: &Candidate<'_>| matches!(candidate.listed.state, State::Unreadable(_));
    if !matches!(error.kind(), ErrorKind::Encrypted | ErrorKind::Unsupported)
        && !candidates.iter().any(is_unreadable)
    {
        return error;
    }
    let reworded = Error::new(
        error.kind(),
        format_args!("can't tell whether a restore would work: {}", error.message()),
    );
    reworded.in_file_if_any(error.path())
}

impl Session<'_> {
    fn verdict(
        &self,
        run: impl FnOnce(crate::read::scan::Scan<'_>) -> Result<Verdict>,
    ) -> Result<Answer<Verdict>> {
        let mut verdict = self.with_scan(run)?;
        verdict.add_warnings(&self.range.warnings);
        let outcome = verdict.outcome().clone();
        Ok(self.answer(verdict, outcome, Context::default()))
    }
}
