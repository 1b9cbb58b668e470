//! The second pass over the WAL, which simulates settings that alter when checkpoints start.

use std::sync::Arc;
use std::time::Duration;

use super::WhatIf;
use super::change::Scenario;
use super::checkpoints::{Cause, Clock};
use super::forecast::{Amounts, Spacing};
use super::notes::{MOST_TRIALS, WHOLE};
use super::pages::{Pages, Trial};
use super::schedule::{Limits, Moment, Schedule};
use super::survey::Survey;
use super::touches::{FileFactors, PassInputs, Touches};
use crate::error::{Error, ErrorKind, Result};
use crate::predict::savings::WITH_PAGE_HEADERS;
use crate::read::deferred::Deferred;
use crate::replay::Cost;
use crate::totals::tables::TableStats;
use crate::types::Relation;

impl WhatIf<'_> {
    /// Simulates each scenario's checkpoints. Returns, for each: the WAL that moving them adds to
    /// the first pass's prediction (negative if it saves WAL), their spacing, and their redo points
    /// as LSNs of the real WAL. The `f64` beside a scenario is the factor by which its changes to
    /// how rows are written scale the WAL's size.
    pub(super) fn move_checkpoints(
        &self,
        survey: &Survey,
        scenarios: &[(&Scenario, f64)],
    ) -> Result<Vec<(Amounts, Spacing, Vec<u64>)>> {
        debug_assert!(scenarios.len() <= MOST_TRIALS);
        let Some(range) = survey.outcome.range().filter(|_| !scenarios.is_empty()) else {
            return Ok(Vec::new());
        };
        if self.wal.is_stream() {
            let message = "moving checkpoints takes two passes, and so needs files or a directory, not a pipe";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (start, clock) = (range.start.0, Arc::new(survey.checkpoints.clock()));
        let present = self.configured_limits().or(survey.reached.limits);
        let origin = self.origin(survey, &clock, start);
        let trial = |&(scenario, scale): &(&Scenario, f64)| {
            let limits = self.limits(scenario.max_wal_size, scenario.timeout).or(present);
            let schedule = Schedule::new(limits, self.wal.format.segment_len(), origin);
            let sizings = survey.files.iter().map(|&(file, _)| survey.image_sizing(scenario, file));
            Trial::new(schedule, sizings.collect(), scale)
        };
        let trials = scenarios.iter().map(trial).collect();
        let pages = Pages::new(trials, start, Arc::clone(&clock), &survey.checkpoints.all);

        let factors = |number, file, stats| {
            let factor = |(scenario, _): &(&Scenario, _)| factor_of(survey, scenario, file, stats);
            let factors = std::array::from_fn(|trial| scenarios.get(trial).map_or(0, factor));
            FileFactors { number, factors }
        };
        let files = (0..).zip(&survey.files);
        let inputs = PassInputs {
            start,
            files: files
                .map(|(at, &(file, stats))| (file, factors(at, Some(file), stats)))
                .collect(),
            without_blocks: factors(0, None, survey.without_blocks),
            logs_hints: survey.checkpoints.logs_hints,
        };
        let mut touches = Touches::new(Arc::new(inputs), Deferred::new(pages));
        let outcome = self.scan.range(range.clone()).run(self.wal, &mut touches)?;
        if outcome.records() != survey.outcome.records() {
            let message = "some of the WAL was removed between two passes over it; copy it, or use the archive";
            return Err(Error::new(ErrorKind::Gap, message));
        }

        let seconds = clock.at(range.end.0) - clock.at(start);
        let trials =
            touches.pages.state().into_iter().flat_map(|pages| &pages.trials).zip(scenarios);
        Ok(Vec::from_iter(trials.map(|(trial, (scenario, scale))| {
            let shift = shift_of(survey, scenario, trial);
            let rate = (survey.predict(scenario) + shift)[Cost::Byte] * scale / seconds;
            let spacing = self.spacing(survey, scenario, &trial.schedule, rate);
            (shift, spacing, trial.redo_points.clone())
        })))
    }

    fn limits(&self, max_wal_size: Option<u64>, timeout: Option<Duration>) -> Limits {
        Limits {
            segments: max_wal_size.map(|bytes| self.segments_in_a_cycle(bytes)),
            seconds: timeout.map(|timeout| timeout.as_secs_f64()),
        }
    }

    /// The checkpoint limits from the server's own settings, as far as those are known.
    pub(super) fn configured_limits(&self) -> Limits {
        let settings = self.names.settings();
        self.limits(settings.max_wal_size(), settings.checkpoint_timeout())
    }

    /// The number of segments after which this `max_wal_size` triggers a checkpoint
    /// (`CalculateCheckpointSegments`).
    fn segments_in_a_cycle(&self, max_wal_size: u64) -> u64 {
        let segments = max_wal_size / self.wal.format.segment_len();
        ((segments as f64 / (1.0 + self.completion_target)) as u64).max(1)
    }

    /// A `max_wal_size`, in bytes, that triggers a checkpoint every `segments` segments: the
    /// server's own value if it does so, and otherwise the smallest such value.
    pub(super) fn max_wal_size_for(&self, segments: u64) -> u64 {
        let fewest = (segments as f64 * (1.0 + self.completion_target)).ceil() as u64;
        let configured = self.names.settings().max_wal_size();
        let fitting = configured.filter(|&bytes| self.segments_in_a_cycle(bytes) == segments);
        fitting.unwrap_or(fewest.saturating_mul(self.wal.format.segment_len()))
    }

    /// Estimates the redo point and start time of the checkpoint cycle in which the range begins.
    fn origin(&self, survey: &Survey, clock: &Clock, start: u64) -> Moment {
        let mut origin = Moment { lsn: start as f64, seconds: clock.at(start) };
        let (first, seen) = (survey.checkpoints.all.first(), survey.reached.limits);
        let under_way = first.filter(|first| first.redo < start);
        match under_way.or(survey.checkpoints.previous.as_ref()).or(first) {
            Some(first) if first.redo < start => {
                origin = Moment { lsn: first.redo as f64, seconds: first.seconds }
            }
            // The first checkpoint's cycle began before the range, at an unknown point. Go back one
            // cycle from that checkpoint, but only if exactly one of `max_wal_size` and
            // `checkpoint_timeout` was seen to trigger checkpoints, so that the cycle's length is
            // known.
            Some(first) => match (seen.segments, seen.seconds) {
                (Some(segments), None) => {
                    let len = segments * self.wal.format.segment_len();
                    origin.lsn = origin.lsn.min(first.redo.saturating_sub(len) as f64);
                }
                (None, Some(timeout)) => {
                    origin.seconds = origin.seconds.min(first.seconds - timeout)
                }
                _ => {}
            },
            None => {}
        }
        origin
    }

    fn spacing(
        &self,
        survey: &Survey,
        scenario: &Scenario,
        schedule: &Schedule,
        bytes_per_second: f64,
    ) -> Spacing {
        let (Limits { segments, seconds }, real) = (schedule.limits, &survey.checkpoints.all);
        let by_size = segments.map(|segments| (segments * self.wal.format.segment_len()) as f64);
        let at_this_rate = |timeout: f64| {
            Some(bytes_per_second * timeout).filter(|bytes| bytes.is_finite() && schedule.count < 2)
        };
        let by_time =
            seconds.map(|timeout| schedule.longest.lsn.max(at_this_rate(timeout).unwrap_or(0.0)));
        let cycle = by_size.into_iter().chain(by_time).fold(f64::INFINITY, f64::min);
        let range = survey.outcome.range().unwrap_or_default();
        let (redos, ends) = (real.iter().map(|it| it.redo), real.iter().map(|it| it.end));
        let replayed = [range.start.0].into_iter().chain(redos).zip(ends.chain([range.end.0]));
        let within = || real.iter().filter(|it| it.redo >= range.start.0);
        let count = |cause| within().filter(|it| it.cause == cause).count() as u64;
        let configured = self.configured_limits();
        Spacing {
            requested_checkpoints: count(Cause::Requested),
            unexplained_checkpoints: count(Cause::Unknown),
            has_settings: configured.segments.is_some() && configured.seconds.is_some(),
            observed_checkpoints: within().count() as u64,
            predicted_checkpoints: schedule.count,
            max_wal_size: scenario
                .max_wal_size
                .or(segments.map(|segments| self.max_wal_size_for(segments))),
            timeout: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            longest_cycle: Duration::try_from_secs_f64(schedule.longest.seconds)
                .unwrap_or_default(),
            observed_recovery_bytes: replayed
                .map(|(redo, end)| end.saturating_sub(redo))
                .max()
                .unwrap_or(0),
            // Until a checkpoint finishes, recovery starts at the previous checkpoint's redo point.
            longest_recovery_bytes: (cycle * (1.0 + self.completion_target)) as u64,
        }
    }
}

/// The factor, in 16.16 fixed point, by which a scenario scales the lengths of a relation's
/// records. It is 0 for a dropped or unlogged relation. Batching's saving is spread evenly over the
/// records.
fn factor_of(
    survey: &Survey,
    scenario: &Scenario,
    file: Option<Relation>,
    stats: TableStats,
) -> u32 {
    if file.is_some_and(|file| scenario.without_wal.ever_contains(file)) {
        return 0;
    }
    let bytes = (stats.totals.record_bytes() + stats.padding).max(1) as f64 * WITH_PAGE_HEADERS;
    ((1.0 + survey.batching(scenario, file)[Cost::Byte] / bytes) * f64::from(WHOLE)) as u32
}

fn shift_of(survey: &Survey, scenario: &Scenario, Trial { shift, .. }: &Trial) -> Amounts {
    let mut amounts = Amounts::default();
    (amounts.records, amounts.fpi_bytes) = (shift.records as f64, shift.image_bytes);
    amounts[Cost::Byte] = (shift.image_bytes + shift.other_bytes) * WITH_PAGE_HEADERS;
    amounts[Cost::OtherRecord] = shift.records as f64;
    (amounts[Cost::Image], amounts[Cost::DirtyPage]) = (shift.images as f64, shift.images as f64);
    if let Some(cost) = survey.decompression(scenario) {
        amounts[cost] = shift.compressed_images as f64;
    }
    amounts
}
