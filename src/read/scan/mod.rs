//! The parallel scan.
//!
//! The WAL is cut into chunks, which are runs of pages from one file. Each worker thread analyses
//! the complete records in one chunk, knowing nothing of earlier chunks. One sequential reader, the
//! walker, then goes through the chunks in order. When the walker reaches the record that a worker
//! began with, the two must agree from there on, so the walker adopts the worker's result and skips
//! those records. The walker itself reads everything else: records that cross chunks, and all
//! damaged WAL. The result therefore equals that of one sequential pass, whatever the number of
//! threads.

pub(crate) mod pipeline;
mod shard;
mod worker;

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, RangeBounds};
use std::sync::Mutex;

use super::fold::{Fold, ScanStart};
use super::outcome::{End, Outcome};
use super::plan::Plan;
use super::walker::Walker;
use crate::error::{Error, Result};
use crate::source::chunks::chunk::Input;
use crate::source::chunks::jobs::Jobs;
use crate::source::set::WalSet;
use crate::sync::lock;
use crate::types::Lsn;

use pipeline::Limits;
use worker::{Part, Stretch, work};

/// The cap on the default number of threads. Beyond it, memory bandwidth limits the speed, and more
/// threads only use more memory.
const DEFAULT_THREADS_AT_MOST: usize = 16;
/// How many chunks may be in progress, in addition to one for each thread.
const CHUNKS_AHEAD: usize = 2;
/// Replaces `CHUNKS_AHEAD` while the finished chunks hold little memory, so that workers can run
/// ahead of a stalled worker.
const LIGHT_CHUNKS_AHEAD: usize = 16;
/// The memory limit for chunks in progress, in bytes. Fewer are read ahead if they would exceed it.
const READ_AHEAD_BYTES: u64 = 2 << 30;

/// Worker threads pause while their results that wait to be merged buffer more bytes of output than
/// this in total.
const HELD_OUTPUT_BYTES: usize = 48 << 20;

/// Runs a [`Fold`] over WAL on several threads. Any number of threads gives the same result.
///
/// ```
/// use walstat::{Scan, Stats, WalSet};
///
/// let wal = WalSet::open("testdata/single-insert")?;
/// let mut stats = Stats::new();
/// let outcome = Scan::new().threads(2).run(&wal, &mut stats)?;
/// assert!(outcome.is_complete());
/// assert_eq!(stats.records(), outcome.records());
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Scan of {plan:?} on {threads} threads")]
pub struct Scan<'p> {
    pub(crate) plan: Plan,
    earlier: Option<&'p Outcome>,
    pub(crate) threads: usize,
    progress: Option<&'p (dyn Fn(Lsn) + Sync)>,
}

impl Default for Scan<'_> {
    fn default() -> Self {
        Self { plan: Plan::new(..), earlier: None, threads: 0, progress: None }
    }
}

impl<'p> Scan<'p> {
    /// A scan of all the WAL, which stops at damage.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of threads. 0, the default, is one for each processor, up to 16.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    pub(crate) fn thread_count(&self) -> usize {
        let processors = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        if self.threads == 0 { processors().min(DEFAULT_THREADS_AT_MOST) } else { self.threads }
    }

    /// Takes only the records that start and end within a range.
    #[must_use]
    pub fn range(self, range: impl RangeBounds<Lsn>) -> Self {
        let Plan { start, end, .. } = Plan::new(range);
        Self { plan: Plan { start, end, ends_at_a_record: false, ..self.plan }, ..self }
    }

    /// Carries on after the last record of an earlier read, as when following a running server. The
    /// new outcome covers both the earlier read and this scan.
    #[must_use]
    pub fn after(self, earlier: &'p Outcome) -> Self {
        Self { plan: Plan { after: earlier.last, ..self.plan }, earlier: Some(earlier), ..self }
    }

    /// If true, the scan skips damaged or missing WAL, resumes at the next readable record, and
    /// lists every such problem in the outcome. By default it stops at the first problem.
    #[must_use]
    pub fn keep_going(self, keep_going: bool) -> Self {
        Self { plan: Plan { keep_going, ..self.plan }, ..self }
    }

    /// A scan of up to `bytes` bytes of WAL before this scan's range, which skips damage. `None` if
    /// no WAL precedes the range, or for a stream, which can be read only once.
    pub(crate) fn before(self, wal: &WalSet, bytes: u64) -> Option<Self> {
        let start = Lsn(self.plan.start);
        let from = Lsn(start.0.saturating_sub(bytes)).max(wal.start_lsn());
        (from < start && !wal.is_stream()).then(|| self.context(from..start))
    }

    /// A scan of `range` that only gathers context for this scan, such as relation names. It skips
    /// damage, gaps and objects in cold storage.
    pub(crate) fn context(self, range: std::ops::Range<Lsn>) -> Self {
        let plan = Plan { keep_going: true, skips_cold_objects: true, ..Plan::new(range) };
        Self { plan, earlier: None, ..self }
    }

    /// A single-threaded scan for an analysis that stops as soon as it finds what it looks for. The
    /// scan skips damage, and does not prefetch.
    pub(crate) fn search(range: std::ops::Range<u64>) -> Self {
        let scan = Self::new().threads(1).context(Lsn(range.start)..Lsn(range.end));
        Self { plan: Plan { is_a_search: true, ..scan.plan }, ..scan }
    }

    /// Makes the scan stop at the first unusable file, as archive recovery does. A file that is
    /// encrypted or another cluster's is then reported as damage, and not returned as an error.
    pub(crate) fn stop_as_a_restore(self) -> Self {
        Self { plan: Plan { keep_going: false, refuses_foreign_files: false, ..self.plan }, ..self }
    }

    /// Calls `progress`, from any thread, with the position reached, about once a segment.
    #[must_use]
    pub fn progress(self, progress: &'p (dyn Fn(Lsn) + Sync)) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Gives every record to `fold`.
    ///
    /// Damaged or missing WAL does not make this return `Err`: `fold` then holds the records that
    /// were read, and the outcome's [`problems`](Outcome::problems) say what could not be read.
    ///
    /// # Errors
    /// If the fold fails, or if a segment is another cluster's or encrypted. With
    /// [`keep_going`](Self::keep_going), such segments are listed as problems instead.
    pub fn run<F: Fold>(&self, wal: &WalSet, fold: &mut F) -> Result<Outcome> {
        let (outcome, failure) = self.run_until_failure(wal, fold)?;
        failure.map_or(Ok(outcome), Err)
    }

    /// Runs the scan. If it fails part-way, the error is returned with an outcome that covers the
    /// records given to `fold`. `Err` means that the scan could not start.
    pub(super) fn run_until_failure<F: Fold>(
        &self,
        wal: &WalSet,
        fold: &mut F,
    ) -> Result<(Outcome, Option<Error>)> {
        if let Some(earlier) = self.earlier.filter(|earlier| earlier.format != wal.format) {
            return Err(earlier.format.foreign(&wal.format));
        }
        if self.earlier.is_none() {
            let bounds = (Lsn(self.plan.start), Lsn(self.plan.end));
            fold.begin(ScanStart { bounds, threads: self.threads, ..ScanStart::new(wal) })?;
        }
        let mut walker = Walker::new(wal, self.plan);
        let mut jobs =
            Jobs::new(wal, walker.position())?.expecting_to_reach(self.plan.expected_end());
        let threads = self.thread_count();
        let most_jobs = (READ_AHEAD_BYTES / jobs.largest_chunk()) as usize;
        let limits = Limits {
            threads,
            jobs: threads.saturating_add(CHUNKS_AHEAD).min(most_jobs),
            light_jobs: threads.saturating_add(LIGHT_CHUNKS_AHEAD).min(most_jobs),
            bytes: HELD_OUTPUT_BYTES,
        };
        let (buffers, pattern) = (Mutex::new(Vec::new()), Mutex::new(fold.fork()));
        let spare = |buffer| lock(&buffers).push(buffer);
        let plan = Plan {
            start: self.plan.start.max(self.plan.after.map_or(0, |mark| mark.next)),
            ..self.plan
        };
        // Whether the sequential reader (`walker`) merged the previous run of records from the
        // current chunk's worker. Only then can it merge that worker's next run.
        let mut is_in_step = false;
        pipeline::run(
            limits,
            || {
                let buffer = lock(&buffers).pop().unwrap_or_default();
                jobs.next(buffer)
            },
            |job, give| {
                let fork = || lock(&pattern).fork();
                work(wal, &plan, job, &fork, &mut |part, bytes| give(part, bytes), spare)
            },
            |part| {
                // `Part::Tail` is usually a small copy of a chunk's last pages, so its buffer is
                // too small to be worth reusing for another chunk.
                let is_tail = matches!(part, Part::Tail(..));
                let last = match part {
                    Part::First(head, stretch) => {
                        is_in_step = join(&mut walker, fold, &head, Some(stretch));
                        None
                    }
                    Part::Next(stretch) if is_in_step => {
                        adopt(&mut walker, fold, stretch);
                        None
                    }
                    Part::Next(_) => None,
                    Part::Tail(tail, job) if !is_in_step => {
                        drop(tail);
                        Some(job.load(wal))
                    }
                    Part::Unloaded(job) => Some(job.load(wal)),
                    Part::Tail(input, _) | Part::Whole(input) => Some(input),
                };
                if let Some(input) = last {
                    is_in_step = join(&mut walker, fold, &input, None);
                    if let Some((progress, chunk)) = self.progress.zip(input.chunk()) {
                        progress(Lsn(chunk.end));
                    }
                    if !is_tail {
                        spare(input.into_buffer());
                    }
                }
                if walker.is_finished() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            },
        );
        join(&mut walker, fold, &Input::End, None);
        let (mut outcome, failure) = walker.progress();
        if let Some(earlier) = self.earlier {
            outcome = outcome.preceded_by(earlier);
        }
        Ok((outcome, failure))
    }
}

/// Gives `fold` the records of `input` one by one, until `walker` reaches the first record of
/// `stretch`, a run of records that a worker has already analysed. It then merges the worker's
/// result into `fold` and skips the run. Returns whether that merge happened.
fn join<F: Fold>(
    walker: &mut Walker<'_>,
    fold: &mut F,
    input: &Input,
    mut stretch: Option<Stretch<F>>,
) -> bool {
    while let Some(framed) = walker.next(input) {
        if let Some(skipped) = walker.skipped.take() {
            fold.gap(skipped);
        }
        let record = walker.record(framed, input);
        if let Some(stretch) = stretch.take_if(|stretch| stretch.first == record.lsn().0) {
            // The walker has already counted the stretch's first record.
            adopt(walker, fold, Stretch { records: stretch.records - 1, ..stretch });
            return true;
        } else if let Err(error) = fold.record(&record) {
            walker.on_fold_error(error);
        }
        if fold.is_done() {
            walker.finish(End::Fold);
        }
    }
    false
}

fn adopt<F: Fold>(walker: &mut Walker<'_>, fold: &mut F, stretch: Stretch<F>) {
    walker.adopt(stretch.records, stretch.last);
    fold.append(stretch.fold).unwrap_or_else(|error| walker.abort(error));
    if fold.is_done() {
        walker.finish(End::Fold);
    }
}
