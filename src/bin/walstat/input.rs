//! Turns the options into a library query, runs it with a progress bar, and prints its warnings and
//! problems.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use walstat::query::{Analysis, Answer, Progress};
use walstat::{End, Error, Lsn, Outcome, Problem, Query, Remedy, Timestamp};

use crate::args::{Input, Reading, shown, time};
use crate::output::{Time, tell};
use crate::views::coverage::Finding;

/// The delay before the progress bar appears. A shorter scan ends before anyone could read it.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

impl Reading {
    pub fn query(&self, paths: &[PathBuf]) -> Query {
        Query::new(paths)
            .options(|mut options| {
                if let Some(timeline) = self.timeline {
                    options = options.timeline(timeline);
                }
                if let Some(system_id) = self.cluster {
                    options = options.cluster(system_id);
                }
                options.io(self.io.into()).catch_sigbus(true)
            })
            .start(self.start)
            .end(self.end)
            .since(self.since)
            .until(self.until)
            .last(self.last)
            .threads(self.threads.unwrap_or(0).into())
            .keep_going(self.keep_going)
    }

    /// Prints an error's warnings, and adds hints to the error: which user to run as, or how
    /// `--since` and `--until` were understood, in the local zone.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        tell_findings(error.warnings(), &[]);
        if error.io_error().is_some_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied) {
            return anyhow!("{error}; run walstat as the owner, usually postgres");
        }
        let Some(Remedy::OtherTimes(first)) = error.remedy() else { return error.into() };
        let shown = |words: &str, time: Option<Timestamp>| {
            Some(format!("{words} {}", Time::of(time?)?.to_the_microsecond()))
        };
        let bounds = [shown("since", self.since), shown("until", self.until)];
        let hint = shown("its first transaction ends at", first).unwrap_or_else(|| {
            "a time with no date is today's, and one with no zone is local".to_owned()
        });
        anyhow!("{error} ({}); {hint}", Vec::from_iter(bounds.into_iter().flatten()).join(" and "))
    }

    /// Runs a query with a progress bar, which indicatif draws only on a terminal.
    pub fn with_progress<T>(
        &self,
        query: Query,
        run: impl FnOnce(&Query) -> walstat::Result<T>,
    ) -> Result<T> {
        let template = "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left";
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
        let spinner = ProgressStyle::with_template("{spinner} {decimal_bytes}")?;
        let (shown, began) = (bar.clone(), Instant::now());
        let result = run(&query.progress(move |Progress { bytes, total_bytes, .. }| {
            if began.elapsed() > PROGRESS_AFTER {
                match total_bytes {
                    Some(total) => shown.set_length(total),
                    None => shown.set_style(spinner.clone()),
                }
                shown.set_position(bytes);
            }
        }));
        bar.finish_and_clear();
        result.map_err(|error| self.explain(error))
    }
}

impl Input {
    pub fn query(&self) -> Query {
        self.reading.query(&self.paths)
    }

    /// Runs a query with a progress bar, and prints its warnings and problems.
    pub fn ask<T>(
        &self,
        query: Query,
        run: impl FnOnce(&Query) -> walstat::Result<Answer<T>>,
    ) -> Result<Answer<T>> {
        let answer = self.reading.with_progress(query, run)?;
        tell_outcome(answer.outcome());
        Ok(answer)
    }

    /// Runs an analysis as [`ask`](Self::ask) does. It also prints a note for each `--table` that
    /// has no records, to explain why its figures are zero.
    pub fn run<A: Analysis + Clone>(&self, query: Query, analysis: A) -> Result<Answer<A>> {
        self.ask(query, |query| query.run(analysis)).inspect(tell_idle_tables)
    }

    /// Parses the argument that names the WAL from before or after a change: `PATH` or
    /// `PATH@START..END`. Each bound is an LSN or a time, or is left out.
    pub fn side(text: &Path, reading: &Reading) -> Result<Self> {
        let mut reading = reading.clone();
        let parts = text.to_str().filter(|_| !text.exists()).and_then(|text| text.rsplit_once('@'));
        let parts = parts.and_then(|(path, range)| Some((path, range.split_once("..")?)));
        let Some((path, (start, end))) = parts else {
            return Ok(Self { paths: vec![text.to_owned()], reading });
        };
        let shown = shown(path.as_ref()).display().to_string();
        ensure!(reading.last.is_none(), "{shown} has a range of its own, so --last cannot apply");
        let bound = |part: &str, otherwise| match (part.parse::<Lsn>(), time(part)) {
            _ if part.is_empty() => Ok(otherwise),
            (Ok(lsn), _) => Ok((Some(lsn), None)),
            (_, Ok(time)) => Ok((None, Some(time))),
            (Err(not_an_lsn), Err(not_a_time)) => {
                bail!("the range of {shown}: {not_an_lsn}, or a time; {not_a_time}")
            }
        };
        (reading.start, reading.since) = bound(start, (reading.start, reading.since))?;
        (reading.end, reading.until) = bound(end, (reading.end, reading.until))?;
        Ok(Self { paths: vec![path.into()], reading })
    }
}

pub fn tell_outcome(outcome: &Outcome) {
    tell_findings(outcome.warnings(), outcome.problems());
    if outcome.end() == End::Damage {
        tell(
            "note",
            "--keep-going reads on past damage and gaps, and `walstat verify` lists them all",
        );
    }
}

pub fn tell_findings(warnings: &[Error], problems: &[Problem]) {
    for warning in warnings {
        tell("warning", Finding::from(warning));
    }
    for problem in problems {
        tell("error", Finding::from(problem));
    }
}

/// Prints a note for each `--table` that has no records, to explain why its figures are zero.
pub fn tell_idle_tables<T>(answer: &Answer<T>) {
    for table in answer.idle_tables() {
        tell("note", format_args!("{table} has no records in this range"));
    }
}
