//! Reads WAL as it is written.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::fold::Fold;
use super::outcome::{End, Outcome, Problem};
use super::scan::Scan;
use crate::error::{Error, ErrorKind, Result};
use crate::server::ServerWal;
use crate::source::open::OpenOptions;
use crate::source::watch::Watch;
use crate::types::Lsn;

/// Follows growing WAL: each pass gives a fold the records written since the previous pass.
///
/// The files are listed again whenever any may have changed, so new, renamed and recycled segments
/// and new timelines need no special care. Unlike a replication slot, a follower does not stop the
/// server from removing WAL, so poll often.
///
/// ```
/// use walstat::{Follower, OpenOptions, Scan, Stats};
///
/// let mut follower = Follower::new(OpenOptions::new(), ["testdata/single-insert"], Scan::new())?;
/// let mut stats = Stats::new();
/// for _ in 0..2 {
///     let pass = follower.catch_up(&mut stats)?;
///     assert_eq!(pass.outcome().records(), stats.records());
/// }
/// # Ok::<(), walstat::Error>(())
/// ```
// `Debug` leaves out the paths, because a URL may contain a password.
#[derive(derive_more::Debug)]
#[debug("Follower after {so_far:?}")]
pub struct Follower<'p> {
    options: OpenOptions,
    paths: Vec<PathBuf>,
    scan: Scan<'p>,
    so_far: Option<Outcome>,
    /// The server that the last pass read WAL from, kept so that the next pass reuses its
    /// connection. `None` when following files.
    pub(crate) server: Option<ServerWal>,
    /// The watched files' sizes and times after the last pass, and that pass's LSN limit. The next
    /// pass is skipped if neither has changed.
    watch: Option<(Watch, Lsn)>,
    /// The problems and warnings already reported as new. The message is not part of the key,
    /// because it may contain a count of files that changes between passes.
    told: HashSet<(ErrorKind, Option<PathBuf>, Option<Lsn>)>,
}

/// The result of one [`Follower::catch_up`].
#[derive(Clone, Debug)]
pub struct Pass {
    outcome: Outcome,
    new_problems: Vec<Problem>,
    pub(crate) new_warnings: Vec<Error>,
}

impl<'p> Follower<'p> {
    /// Follows the WAL under these paths, with the range and the threads of `scan`.
    ///
    /// # Errors
    /// If a path is a pipe, which cannot be listed again.
    pub fn new(
        options: OpenOptions,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        scan: Scan<'p>,
    ) -> Result<Self> {
        let paths: Vec<PathBuf> = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        if let Some(pipe) = paths.iter().find(|path| crate::source::open::is_pipe(path)) {
            let message = "following needs files or a directory, not a pipe";
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(pipe));
        }
        Ok(Self {
            options: options.live(true),
            paths,
            scan,
            so_far: None,
            server: None,
            watch: None,
            told: HashSet::new(),
        })
    }

    /// Reads on to the current end of the WAL. Pass the same fold each time, and stop once the
    /// outcome's [`end`](Outcome::end) is anything other than [`End::Wal`].
    ///
    /// # Errors
    /// As for [`OpenOptions::open`] and [`Scan::run`]. The call may then be repeated, and resumes
    /// after the last record that the fold was given.
    pub fn catch_up(&mut self, fold: &mut impl Fold) -> Result<Pass> {
        self.catch_up_to(Lsn(u64::MAX), None, fold)
    }

    /// Like [`catch_up`](Self::catch_up), but reads no further than LSN `limit`, so that the caller
    /// can keep this follower from overtaking another follower of the same WAL.
    pub(crate) fn catch_up_to(
        &mut self,
        limit: Lsn,
        progress: Option<&(dyn Fn(Lsn) + Sync)>,
        fold: &mut impl Fold,
    ) -> Result<Pass> {
        if let Some((outcome, (watch, last_limit))) = self.so_far.as_ref().zip(self.watch.as_ref())
            && limit == *last_limit
            && watch.is_unchanged()
        {
            return Ok(Pass {
                outcome: outcome.clone(),
                new_problems: Vec::new(),
                new_warnings: Vec::new(),
            });
        }
        let began = SystemTime::now();
        let reached = self.so_far.as_ref().and_then(Outcome::range).unwrap_or_default().end;
        let wal = match &self.server {
            Some(server) => self.options.find_on_server(server.after(reached)?)?,
            None => self.options.open(&self.paths)?,
        };
        (self.server, self.options.rules) = (wal.server.clone(), Some(wal.format.dialect));
        let mut scan = progress.map_or(self.scan, |progress| self.scan.progress(progress));
        scan.plan.end = scan.plan.end.min(limit.0);
        let (mut outcome, failure) = match &self.so_far {
            Some(earlier) => scan.after(earlier).run_until_failure(&wal, fold)?,
            None => scan.run_until_failure(&wal, fold)?,
        };
        if let Some(failure) = failure {
            // The fold already has the records read before the failure, so save the outcome: a
            // retry must resume after them, or they would be counted twice.
            (self.so_far, self.watch) = (Some(outcome), None);
            return Err(failure);
        }
        if outcome.end == End::Range && scan.plan.end < self.scan.plan.end {
            outcome.end = End::Wal;
        }
        let mut is_new = |error: &Error| {
            self.told.insert((error.kind(), error.path().map(PathBuf::from), error.lsn()))
        };
        let new_problems =
            outcome.problems.iter().filter(|problem| is_new(&problem.error)).cloned().collect();
        // An early end is normal for WAL that is still being written, so do not warn of it.
        let warnings =
            outcome.warnings.iter().filter(|warning| warning.kind() != ErrorKind::EarlyEnd);
        let new_warnings = warnings.filter(|warning| is_new(warning)).cloned().collect();
        let position = outcome.range().map_or(scan.plan.start, |range| range.end.0);
        self.watch = Some((Watch::new(&wal, &self.paths, position, began), limit));
        self.so_far = Some(outcome.clone());
        Ok(Pass { outcome, new_problems, new_warnings })
    }
}

impl Pass {
    /// The cumulative outcome of this pass and all earlier passes.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The problems that no earlier pass had met.
    pub fn new_problems(&self) -> &[Problem] {
        &self.new_problems
    }

    /// The warnings that no earlier pass had met.
    pub fn new_warnings(&self) -> &[Error] {
        &self.new_warnings
    }
}
