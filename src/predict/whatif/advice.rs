//! Picks the changes that are worth trying on some WAL.

use std::time::Duration;

use super::WhatIf;
use super::change::{Change, Scenario};
use super::compress::Method;
use super::forecast::{Advice, Forecast};
use super::row_candidates::RowCandidates;
use super::survey::Survey;
use super::writes::Simulations;
use crate::error::Result;
use crate::format::block::ImageCompression;
use crate::predict::savings::Batching;
use crate::read::outcome::Outcome;
use crate::replay::Cost;

/// The fraction of the WAL that a change must save to be advised.
const MIN_SAVED_SHARE: f64 = 0.005;

/// The advice tries checkpoints this many times as far apart as they are now.
const SPACING_FACTOR: u64 = 3;

/// `advise` recompresses a sample of up to about this many FPIs with each compression method.
const SAMPLE: u64 = 1500;

fn saving(forecast: &Forecast) -> f64 {
    forecast.observed.wal_bytes() as f64 - forecast.predicted.wal_bytes() as f64
}

/// Keeps the forecasts that save at least `least` bytes. A set of changes must show a gain from
/// being combined: it has to save `least` bytes more than any simulated subset plus the separate
/// savings of its remaining changes. `settings`, the checkpoint settings that are raised together,
/// is exempt and counts as one change.
fn worth_listing(all: Vec<Forecast>, settings: &[Change], least: f64) -> Vec<Forecast> {
    let alone = |change: &Change| {
        let single = all.iter().find(|it| it.changes == std::slice::from_ref(change));
        single.map_or(0.0, |it| saving(it).max(0.0))
    };
    let apart = |whole: &Forecast| {
        let parts = all.iter().filter(|it| {
            it.changes.len() < whole.changes.len()
                && it.changes.iter().all(|it| whole.changes.contains(it))
        });
        let with_the_rest_alone = |part: &Forecast| {
            let rest = whole.changes.iter().filter(|it| !part.changes.contains(it));
            saving(part) + rest.map(alone).sum::<f64>()
        };
        parts.map(with_the_rest_alone).fold(0.0, f64::max)
    };
    let needed = |it: &Forecast| if it.changes == settings { least } else { least + apart(it) };
    all.iter().filter(|it| saving(it) >= needed(it)).cloned().collect()
}

impl WhatIf<'_> {
    /// Tries the changes that apply to this WAL, and ranks them.
    ///
    /// # Errors
    /// As for [`predict`](Self::predict).
    pub fn advise(&self) -> Result<(Outcome, Advice)> {
        let methods = self.better_methods();
        let batchings = [Batching::Transactions, Batching::Across];
        let survey = self.survey(&methods, self.stride_for(SAMPLE), &batchings)?;
        let least = MIN_SAVED_SHARE * survey.observed[Cost::Byte];
        let saved = |change: &Change| {
            let scenario =
                Scenario::of(std::slice::from_ref(change), self.wal.format, self.names, &[]);
            scenario.map_or(0.0, |it| (survey.observed - survey.predict(&it))[Cost::Byte])
        };

        let compressions = Vec::from_iter(methods.into_iter().map(Change::WalCompression));
        let [batch, across] = batchings.map(Change::Batch);
        let best_compression = compressions.iter().max_by(|a, b| saved(a).total_cmp(&saved(b)));
        let mut safe = Vec::from_iter(
            best_compression.into_iter().chain([&batch]).filter(|it| saved(it) >= least).cloned(),
        );

        let has_updates =
            survey.files.iter().any(|(file, it)| !file.is_catalog() && it.rows.updated > 0);
        let may_have_random_keys = survey
            .files
            .iter()
            .any(|(_, it)| it.index_bytes > 0 && it.totals.fpi_bytes as f64 >= least);
        let is_wanted = |unit: &_| survey.may_waste_writes(unit, least as u64);
        let trace = (has_updates || may_have_random_keys || survey.checkpoints.is_logical)
            .then(|| self.trace(&survey, &is_wanted, survey.checkpoints.is_logical))
            .transpose()?
            .flatten();
        let superseded = trace.as_ref().map(|it| it.units.superseded_indexes()).unwrap_or_default();

        let mut singles = compressions;
        singles.extend(Some(across).filter(|across| saved(across) - saved(&batch) >= least));
        singles.push(batch);
        singles.extend(self.reloaded_tables(&survey).into_iter().map(Change::Unlogged));
        let indexes = self.costly_indexes(&survey, least as u64, &superseded);
        singles.extend(indexes.into_iter().map(Change::DropIndex));
        singles.retain(|it| saved(it) >= least);

        let RowCandidates { singles: of_rows, sets: mut pairs } = trace
            .as_ref()
            .map(|it| self.row_candidates(&survey, it, least as u64))
            .unwrap_or_default();
        singles.extend(Vec::from_iter(of_rows.into_iter().filter(|it| !singles.contains(it))));
        let further = self.further_checkpoints(&survey);
        let mut sets = Vec::from_iter(singles.into_iter().map(|change| vec![change]));
        sets.extend((!further.is_empty()).then(|| further.clone()));
        sets.append(&mut pairs);
        let mut simulations = Simulations::new(self.scan.thread_count());
        let mut forecasts = |sets: &[Vec<Change>]| {
            let scenarios = sets
                .iter()
                .map(|changes| Scenario::of(changes, self.wal.format, self.names, &superseded))
                .collect::<Result<Vec<_>>>()?;
            self.forecasts(&survey, trace.as_ref(), &scenarios, &mut simulations)
        };
        let mut each = worth_listing(forecasts(&sets)?, &further, least);

        if each.iter().any(|forecast| forecast.changes == further) {
            safe.splice(..0, further);
        }
        let mut everything = safe.clone();
        let frees_updates = |it: &&Forecast| !matches!(&it.changes[..], [drop @ Change::DropIndex(_)] if saving(it) < saved(drop) + least);
        for change in each
            .iter()
            .filter(frees_updates)
            .flat_map(|it| &it.changes)
            .filter(|it| it.is_about_rows())
        {
            everything.extend((!everything.contains(change)).then(|| change.clone()));
        }
        let has_safe = safe.len() > 1;
        let has_more =
            everything.len() > safe.len() && each.iter().all(|it| it.changes != everything);
        let mut combined = forecasts(&Vec::from_iter(
            [(has_safe, safe), (has_more, everything)]
                .into_iter()
                .filter_map(|(is_tried, set)| is_tried.then_some(set)),
        ))?;
        let (everything, together) = (combined.pop_if(|_| has_more), combined.pop());
        each.sort_by_key(|forecast| forecast.predicted.wal_bytes());
        let unknown_bytes = trace
            .as_ref()
            .map(|trace| trace.summaries.iter().map(|it| it.unknown.1).sum::<u64>() as f64);
        let lacks_definitions = has_updates && unknown_bytes.is_none_or(|bytes| bytes >= least);
        let observed = survey.observed.volume(&survey.model);
        Ok((survey.outcome, Advice { observed, each, together, everything, lacks_definitions }))
    }

    /// The compression methods that the server may support and that beat its current
    /// `wal_compression`.
    fn better_methods(&self) -> Vec<Method> {
        use ImageCompression::{Lz4, Pglz, Zstd};

        let settings = self.names.settings();
        let has_choice =
            self.wal.format.dialect.image.has_several_methods() && cfg!(feature = "compression");
        let mut methods = vec![Zstd, Lz4];
        methods.retain(|&it| has_choice && settings.is_built_with(it) != Some(false));
        if methods.is_empty() {
            methods.push(Pglz);
        }
        // `methods` is ordered best first, so keep only the ones before the current method.
        let is_current =
            |it: &ImageCompression| settings.wal_compression() == Some(&it.to_string());
        methods.into_iter().take_while(|it| !is_current(it)).map(Some).collect()
    }

    /// The settings that put checkpoints further apart. A setting is offered only if checkpoints in
    /// this WAL call for it, and the server's current value is still below the proposed one.
    fn further_checkpoints(&self, survey: &Survey) -> Vec<Change> {
        if self.wal.is_stream() {
            return Vec::new();
        }
        let (settings, reached) = (self.names.settings(), survey.reached);
        let timeout = reached.limits.seconds.map(|seconds| {
            Duration::from_secs((seconds as u64).saturating_mul(SPACING_FACTOR).min(86_400))
        });
        // A longer timeout is no use unless `max_wal_size` leaves room for it.
        let for_timeout =
            settings.max_wal_size().and(timeout).map(|_| reached.segments_in_a_timeout + 1);
        let segments = reached.limits.segments.max(for_timeout);
        let size = segments.map(|segments| self.max_wal_size_for(SPACING_FACTOR * segments));
        let timeout = timeout.filter(|&timeout| Some(timeout) > settings.checkpoint_timeout());
        let size = size.filter(|&size| Some(size) > settings.max_wal_size());
        let changes = [timeout.map(Change::CheckpointTimeout), size.map(Change::MaxWalSize)];
        changes.into_iter().flatten().collect()
    }
}
