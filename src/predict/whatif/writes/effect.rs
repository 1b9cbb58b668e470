//! Computes how a scenario changes the WAL, as the difference between simulating each table with
//! the scenario's changes and without them.

use super::simulation::Spent;
use super::simulations::{Simulations, Trial};
use super::trace::Trace;
use crate::error::Result;
use crate::predict::savings::WITH_PAGE_HEADERS;
use crate::predict::whatif::change::Scenario;
use crate::predict::whatif::edits::Edits;
use crate::predict::whatif::forecast::Amounts;
use crate::predict::whatif::survey::Survey;
use crate::replay::Cost;

/// The bytes that an FPI adds to its record besides the page itself: `XLogRecordBlockImageHeader`.
const IMAGE_OVERHEAD: f64 = 5.0;

/// The WAL that a scenario's changes to how rows are written would add. A saving is negative.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::predict::whatif) struct Effect {
    pub(in crate::predict::whatif) amounts: Amounts,
    /// The simulation's own error, in bytes: how far simulating the affected tables with no change
    /// is from their real WAL.
    pub(in crate::predict::whatif) misfit: f64,
    /// The WAL bytes of the affected tables' updates whose tuples or column definitions are
    /// unknown. It counts only tables whose changes depend on which columns an update changed.
    pub(in crate::predict::whatif) unknown_bytes: f64,
    /// The WAL bytes of the row locks before no-op updates that a `WHERE` clause would skip. The
    /// simulation keeps those locks, as is right for an upsert or `FOR UPDATE`. A lock that was taken
    /// for a `BEFORE UPDATE` trigger would go with its update, but the WAL does not tell it apart.
    pub(in crate::predict::whatif) doubtful_lock_bytes: f64,
}

/// Converts one relfilenode's simulated WAL to `Amounts`, with its FPIs compressed as the scenario
/// would store them. `number` is an index into `Survey::files`.
fn amounts_of(survey: &Survey, scenario: &Scenario, number: u32, spent: &Spent) -> Amounts {
    let (file, stats) = survey.files[number as usize];
    if scenario.without_wal.ever_contains(file) {
        return Amounts::default();
    }
    // The records are taken to be as costly to replay as the file's real ones.
    let mut amounts = Amounts::new(stats.totals.records, 0, stats.work())
        .times(spent.records / stats.totals.records.max(1) as f64);
    let sizing = survey.image_sizing(scenario, file);
    let images = sizing.map_or(0.0, |_| spent.usual_images + spent.sized_images.0);
    amounts.fpi_bytes =
        sizing.map_or(0.0, |it| spent.usual_images * it.mean_len + spent.sized_images.1 * it.ratio);
    amounts[Cost::Byte] =
        (spent.bytes + amounts.fpi_bytes + images * IMAGE_OVERHEAD) * WITH_PAGE_HEADERS;
    (amounts[Cost::Image], amounts[Cost::DirtyPage]) = (images, images);
    for cost in [Cost::Pglz, Cost::Lz4, Cost::Zstd] {
        amounts[cost] = if sizing.is_some_and(|it| it.is_compressed)
            && survey.decompression(scenario) == Some(cost)
        {
            images
        } else {
            0.0
        };
    }
    amounts
}

impl Trace {
    /// For the columns that a scenario splits, describes the updates that rewrote a whole TOAST
    /// value to change little of it: (their WAL bytes, the mean fraction of the value that was
    /// new). `None` if there are no such updates.
    pub(in crate::predict::whatif) fn small_rewrites(
        &self,
        scenario: &Scenario,
    ) -> Option<(u64, f64)> {
        let units = self
            .units
            .all
            .iter()
            .zip(&self.summaries)
            .filter(|(_, summary)| !summary.rewrites.is_empty());
        let all = units.flat_map(|(unit, summary)| {
            Edits::of(&scenario.edits, false, unit)
                .split
                .into_iter()
                .filter_map(|column| summary.rewrites.get(&column))
        });
        let (bytes, changed) = all
            .map(|it| (it.bytes as f64 * it.small_share(), it.changed_share()))
            .fold((0.0, 0.0), |sum, (bytes, share)| (sum.0 + bytes, sum.1 + bytes * share));
        (bytes > 0.0).then(|| (bytes as u64, changed / bytes))
    }

    /// The effect of each scenario, with checkpoints that start at `redo_points`.
    pub(in crate::predict::whatif) fn effects(
        &self,
        survey: &Survey,
        scenarios: &[&Scenario],
        redo_points: &[u64],
        simulations: &mut Simulations,
    ) -> Result<Vec<Effect>> {
        let start = survey.outcome.range().unwrap_or_default().start.0;
        let edited_by = |scenario: &&Scenario| {
            let units = self.units.all.iter().zip(&self.summaries).enumerate();
            let traced = units.filter(|(_, (_, summary))| summary.is_traced);
            let all = traced.map(|(number, (unit, _))| {
                (number, Edits::of(&scenario.edits, scenario.is_replica, unit))
            });
            Vec::from_iter(all.filter(|(_, edits)| !edits.is_empty()))
        };
        let plans = Vec::from_iter(scenarios.iter().map(edited_by));
        let wanted = plans.iter().flatten().flat_map(|it| [(it.0, Edits::default()), it.clone()]);
        let results = simulations.run(self, [&[start], redo_points].concat(), wanted)?;
        let total = |scenario: &Scenario, trial: &Trial| {
            let files = results[trial].iter();
            files.fold(Amounts::default(), |sum, (number, spent)| {
                sum + amounts_of(survey, scenario, *number, spent)
            })
        };
        Ok(Vec::from_iter(scenarios.iter().zip(plans).map(|(scenario, plan)| {
            let mut effect = Effect::default();
            for edited in plan {
                let (unchanged, summary) =
                    ((edited.0, Edits::default()), &self.summaries[edited.0]);
                let difference = total(scenario, &edited) - total(scenario, &unchanged);
                effect.amounts = effect.amounts + difference;
                if difference[Cost::Byte] != 0.0 {
                    let simulated = total(&Scenario::default(), &unchanged)[Cost::Byte];
                    effect.misfit += (simulated - summary.bytes as f64 * WITH_PAGE_HEADERS).abs();
                }
                if edited.1.skips_no_ops {
                    effect.doubtful_lock_bytes += summary.no_op_lock_bytes as f64;
                }
                if edited.1.needs_columns() {
                    effect.unknown_bytes += summary.unknown.1 as f64;
                }
            }
            if scenario.is_replica {
                effect.amounts.records -= self.logical.records as f64;
                effect.amounts[Cost::OtherRecord] -= self.logical.records as f64;
                effect.amounts[Cost::Byte] -= self.logical.bytes as f64 * WITH_PAGE_HEADERS;
            }
            effect
        })))
    }
}
