//! Opens the WAL that the options name, scans it, and tells the user what was met.

use std::ops::Bound;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use walstat::{End, Fold, Lsn, OpenOptions, Outcome, Problem, Scan, WalSet};

use crate::args::{Input, Reading};
use crate::output::{problem_text, tell};

/// A shorter scan is over before a progress bar could be read.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

impl Reading {
    pub fn options(&self) -> OpenOptions {
        let options = OpenOptions::new().io(self.io.into());
        self.timeline.into_iter().fold(options, OpenOptions::timeline)
    }

    pub fn plan(&self) -> Result<Scan<'static>> {
        if let (Some(start), Some(end)) = (self.start, self.end) {
            ensure!(start <= end, "the start, {start}, is after the end, {end}");
        }
        let bound = |lsn: Option<Lsn>| lsn.map_or(Bound::Unbounded, Bound::Included);
        let scan =
            Scan::new().threads(self.threads.unwrap_or(0).into()).keep_going(self.keep_going);
        Ok(scan.range((bound(self.start), bound(self.end))))
    }

    /// Scans with a progress bar, which indicatif draws only on a terminal.
    pub fn scan_quietly(&self, wal: &WalSet, fold: &mut impl Fold) -> Result<Outcome> {
        let start = self.start.unwrap_or_default().max(wal.start_lsn()).get();
        let end = wal.end_lsn().map(|end| end.min(self.end.unwrap_or(end)).get());
        let (bar, template) = match end {
            Some(end) => (
                ProgressBar::new(end.saturating_sub(start)),
                "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
            ),
            None => (ProgressBar::no_length(), "{spinner} {decimal_bytes}"),
        };
        let (bar, began) =
            (bar.with_style(ProgressStyle::with_template(template)?), Instant::now());
        let show = |reached: Lsn| {
            if began.elapsed() > PROGRESS_AFTER {
                bar.set_position(reached.get().saturating_sub(start));
            }
        };
        let outcome = self.scan_with(wal, fold, &show);
        bar.finish_and_clear();
        outcome
    }

    /// Scans, and fails if there was nothing to read.
    pub fn scan_with(
        &self,
        wal: &WalSet,
        fold: &mut impl Fold,
        progress: &(dyn Fn(Lsn) + Sync),
    ) -> Result<Outcome> {
        let outcome = self.plan()?.progress(progress).run(wal, fold)?;
        if outcome.records() == 0 && outcome.is_complete() {
            let to = wal.end_lsn().map(|end| format!(" to {end}")).unwrap_or_default();
            match outcome.warnings().last().filter(|_| self.start.is_none() && self.end.is_none()) {
                Some(cause) => bail!("there is no whole record to read: {cause}"),
                None => bail!(
                    "no record lies in the range; the segments run from {}{to}",
                    wal.start_lsn()
                ),
            }
        }
        Ok(outcome)
    }

    pub fn scan(&self, wal: &WalSet, fold: &mut impl Fold) -> Result<Outcome> {
        self.scan_quietly(wal, fold).inspect(tell_outcome)
    }
}

pub fn tell_outcome(outcome: &Outcome) {
    outcome.warnings().iter().for_each(|warning| tell("warning", warning));
    tell_problems(outcome.problems());
    if outcome.end() == End::Damage {
        tell(
            "note",
            "--keep-going reads on past damage and gaps, and `walstat verify` lists them all",
        );
    }
}

pub fn tell_problems(problems: &[Problem]) {
    problems
        .iter()
        .for_each(|problem| tell("error", problem_text(problem.error(), problem.skipped())));
}

impl Input {
    pub fn open(&self) -> Result<WalSet> {
        if self.paths.iter().any(|path| path == Path::new("-")) {
            ensure!(self.paths.len() == 1, "standard input must be the only input");
            return Ok(self.reading.options().open_stream(std::io::stdin(), "standard input")?);
        }
        self.reading.options().open(&self.paths).map_err(|error| {
            match error.io_error().map(std::io::Error::kind) {
                Some(std::io::ErrorKind::PermissionDenied) => {
                    anyhow::anyhow!("{error}; run walstat as the owner, usually postgres")
                }
                _ => error.into(),
            }
        })
    }

    pub fn scan(&self, fold: &mut impl Fold) -> Result<Outcome> {
        self.reading.scan(&self.open()?, fold)
    }

    /// Reads `PATH` or `PATH@START..END`, where either LSN may be left out.
    pub fn side(text: &Path, reading: &Reading) -> Result<Self> {
        let mut side = Self { paths: vec![text.to_owned()], reading: reading.clone() };
        let parts = text.to_str().filter(|_| !text.exists()).and_then(|text| text.rsplit_once('@'));
        if let Some((path, (start, end))) =
            parts.and_then(|(path, range)| Some((path, range.split_once("..")?)))
        {
            let lsn = |part: &str| match part {
                "" => Ok(None),
                _ => part
                    .parse()
                    .map(Some)
                    .map_err(|error| anyhow::anyhow!("{}: {error}", text.display())),
            };
            side.paths = vec![path.into()];
            side.reading.start = lsn(start)?.or(reading.start);
            side.reading.end = lsn(end)?.or(reading.end);
        }
        Ok(side)
    }
}
