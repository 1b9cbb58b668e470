//! Predicts what a change to the server, the schema or the application would do to some WAL.
//!
//! ```
//! use walstat::catalog::Catalog;
//! use walstat::whatif::{Change, WhatIf};
//! use walstat::{Scan, WalSet};
//!
//! let wal = WalSet::open("testdata/pg18")?;
//! let names = Catalog::new(&wal).run(&wal, Scan::new())?;
//! let what_if = WhatIf::new(&wal, Scan::new(), &names);
//! let (_outcome, forecast) = what_if.predict(&[Change::WalCompression(None)])?;
//! assert!(forecast.predicted().fpi_bytes() > forecast.observed().fpi_bytes());
//! let (_outcome, advice) = what_if.advise()?;
//! assert!(advice.best_first()[0].predicted().wal_bytes() < advice.observed().wal_bytes());
//! # Ok::<(), walstat::Error>(())
//! ```

// The first pass over the WAL (the survey): totals for each relfilenode, a sample of the FPIs, and
// the real checkpoints.
mod causes;
mod change;
mod checkpoints;
mod compress;
mod edits;
mod forecast;
mod images;
mod survey;

// The second pass: follows each page under the simulated checkpoints.
mod notes;
mod pages;
mod schedule;
mod spacing;
mod touches;

// For changes to how rows are written: replays the WAL to learn each table's row operations, and
// simulates those operations with the change.
mod writes;

mod advice;
mod candidates;
mod combine;
mod row_candidates;
mod statements;
mod uncertainty;

pub use change::Change;
use change::Scenario;
use checkpoints::Checkpoints;
use compress::Method;
use forecast::Amounts;
pub use forecast::{Advice, Forecast, Spacing, Volume};
use images::Images;

pub use statements::Withheld;
use survey::{Batched, Survey};
use writes::Simulations;

use super::savings::{Batching, Savings};
use crate::catalog::Names;
use crate::error::Result;
use crate::read::outcome::Outcome;
use crate::read::scan::Scan;
use crate::redo::Base;
use crate::replay::{Model, Profile};
use crate::source::set::WalSet;

/// `predict` recompresses every FPI if the range has at most this many bytes of WAL.
const UNSAMPLED_BYTES: u64 = 256 << 20;

/// In a range longer than `UNSAMPLED_BYTES`, `predict` recompresses up to about this many FPIs.
const SAMPLE: u64 = 30_000;

/// How many bytes before a range are searched for the previous checkpoint. If the range is longer
/// than this, its own length is used.
const CHECKPOINT_LOOK_BACK: u64 = 256 << 20;

/// Opens the data directory or the backup that has the definitions of tables' columns.
pub(crate) type OpenBase<'a> = &'a (dyn Fn() -> Result<Option<Base>> + Sync);

/// Predicts how changes to settings, the schema or the application would alter some WAL. It reads
/// the WAL once, again if the changes move checkpoints, and twice more for changes to how rows are
/// written. Changes to how rows are written also need the tables' column definitions, which a
/// [`Query`](crate::Query) finds.
#[derive(Clone, derive_more::Debug)]
#[debug("WhatIf on {wal:?}, {scan:?}")]
pub struct WhatIf<'a> {
    wal: &'a WalSet,
    scan: Scan<'a>,
    names: &'a Names,
    model: Model,
    completion_target: f64,
    pub(crate) base: OpenBase<'a>,
}

impl<'a> WhatIf<'a> {
    /// Prepares to simulate changes on the range of `scan`. `names` must be for the same range, and
    /// may be empty. It also supplies the server's settings. SQL for an index or a table is given
    /// only with names from [`Catalog::for_advice`](crate::catalog::Catalog::for_advice).
    pub fn new(wal: &'a WalSet, scan: Scan<'a>, names: &'a Names) -> Self {
        let configured = names.settings().checkpoint_completion_target();
        let completion_target = configured.unwrap_or(wal.format.dialect.completion_target);
        let model = Model::new(Profile::default());
        Self { wal, scan, names, model, completion_target, base: &|| Ok(None) }
    }

    /// Sets how replay time is estimated. If the model simulates shared buffers, it does so for the
    /// real WAL only, so a prediction includes the real WAL's page reads and writes.
    #[must_use]
    pub fn model(self, model: Model) -> Self {
        Self { model, ..self }
    }

    /// Sets `checkpoint_completion_target`, from 0 to 1. Without this call, the server's setting is
    /// used if it is known, and otherwise PostgreSQL's default.
    #[must_use]
    pub fn completion_target(self, target: f64) -> Self {
        let completion_target = if target.is_nan() { 0.0 } else { target.clamp(0.0, 1.0) };
        Self { completion_target, ..self }
    }

    /// Predicts the WAL with all these changes applied together.
    ///
    /// # Errors
    /// If the server would refuse a setting, or a name is not known. If checkpoints move and the
    /// WAL is a stream. And as for [`Scan::run`].
    pub fn predict(&self, changes: &[Change]) -> Result<(Outcome, Forecast)> {
        let scenario = Scenario::of(changes, self.wal.format, self.names, &[])?;
        let stride = if self.range_len() <= UNSAMPLED_BYTES { 1 } else { self.stride_for(SAMPLE) };
        let survey =
            self.survey(scenario.compression.as_slice(), stride, scenario.batching.as_slice())?;
        let trace = self.trace_for(&survey, &scenario)?;
        // Only the trace has the indexes' definitions, which tell apart indexes of the same name.
        let superseded = trace.as_ref().map(|it| it.units.superseded_indexes()).unwrap_or_default();
        let scenario = Scenario::of(changes, self.wal.format, self.names, &superseded)?;
        let simulations = &mut Simulations::new(self.scan.thread_count());
        let forecast =
            self.forecasts(&survey, trace.as_ref(), &[scenario], simulations)?.swap_remove(0);
        Ok((survey.outcome, forecast))
    }

    /// The bytes of WAL in the range. For a stream this is not known, and is 0.
    fn range_len(&self) -> u64 {
        let (start, end) = (self.scan.plan.start, self.scan.plan.end);
        let segments = self.wal.segments().iter();
        segments.map(|it| it.end.min(end).saturating_sub(it.start.max(start))).sum()
    }

    /// The sampling interval, in bytes of WAL, that picks at most about `images` FPIs from the
    /// range. It is a power of two, so that a slightly longer range usually gives the same sample.
    fn stride_for(&self, images: u64) -> u64 {
        (self.range_len() / images).min(1 << 40).next_power_of_two()
    }

    /// Reads back from the scanned range to the last checkpoint that finished before it, whose redo
    /// point begins the checkpoint cycle in which the range starts. It may find no checkpoint.
    fn earlier_checkpoints(&self) -> Result<Checkpoints> {
        let most = self.range_len().max(CHECKPOINT_LOOK_BACK);
        let mut bytes = 1 << 20;
        while let Some(scan) = self.scan.before(self.wal, bytes) {
            let mut earlier = Checkpoints::default();
            scan.run(self.wal, &mut earlier)?;
            if !earlier.all.is_empty() || bytes >= most || scan.plan.start <= self.wal.start_lsn().0
            {
                return Ok(earlier);
            }
            bytes *= 4;
        }
        Ok(Checkpoints::default())
    }

    fn survey(&self, methods: &[Method], stride: u64, batchings: &[Batching]) -> Result<Survey> {
        let savings = |batching: &Batching| {
            let mut savings = Savings::new(*batching);
            savings.set_names(self.names, None);
            savings
        };
        // The first `Savings` always runs, because it also collects each relfilenode's totals.
        let first = savings(batchings.first().unwrap_or(&Batching::Existing));
        let second = batchings.get(1).map(savings);
        let images = Images::new(methods.into(), stride);
        let mut folds = (first, second, images, Checkpoints::default(), self.model.clone());
        let outcome = self.scan.run(self.wal, &mut folds)?;
        let (first, second, images, mut checkpoints, model) = folds;
        checkpoints.follow_on(self.earlier_checkpoints()?);
        let labels = &self.wal.inventory.backups;
        checkpoints.backup_starts.extend(labels.iter().map(|label| label.start.0));
        let since = self.names.settings().since.map_or(f64::INFINITY, |time| time.0 as f64 / 1e6);
        let reached =
            checkpoints.find_causes(self.configured_limits(), since, self.wal.format.segment_len());

        let predictions =
            Vec::from_iter([&first].into_iter().chain(&second).map(Savings::prediction));
        let total = predictions[0].total();
        let (real, files) = (total.observed(), first.tables.largest_first().into_iter());
        Ok(Survey {
            outcome,
            model,
            observed: Amounts::new(real.records(), total.fpi_bytes(), real.work()),
            files: files.filter_map(|(file, stats)| Some((file?, stats))).collect(),
            without_blocks: first.tables.without_blocks,
            images,
            checkpoints,
            reached,
            batched: batchings.iter().copied().zip(predictions.iter().map(Batched::new)).collect(),
        })
    }
}
