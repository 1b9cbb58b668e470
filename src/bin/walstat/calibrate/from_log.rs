//! Scales a profile so that it predicts a recovery that really happened.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use walstat::Stats;
use walstat::replay::Profile;

use crate::args::Input;
use crate::lab::recovery_log::last_redo;
use crate::model::Model;
use crate::output::Cell::Seconds;

/// A time must be this many of the log's units, for an error of a tenth at most.
const FEWEST_TICKS: f64 = 10.0;
/// The last record may start after a page header.
const LONGEST_PAGE_HEADER: u64 = 40;

pub struct Scaled {
    pub profile: Profile,
    pub measured: f64,
    pub predicted: f64,
}

pub fn calibrate(log: &Path, mut input: Input, mut model: Model) -> Result<Scaled> {
    let in_log = || log.display().to_string();
    let file =
        encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(log).with_context(in_log)?);
    // Logs quote users' data in any encoding, and only the ASCII matters here.
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    let redo = last_redo(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
        .with_context(in_log)?;
    ensure!(
        redo.seconds >= FEWEST_TICKS * redo.resolution,
        "the recovery took {}, too short for a log that counts in steps of {}; use a longer one, or --pg-bin",
        Seconds(redo.seconds),
        Seconds(redo.resolution)
    );

    (input.reading.start, input.reading.end) = (Some(redo.start), Some(redo.last));
    let needs =
        || format!("the WAL must be that of the recovery, from {} to {}", redo.start, redo.last);
    let (stats, outcome) =
        model.watch(Stats::new(), |folds| input.scan(folds)).with_context(needs)?;
    let covers = |range: std::ops::Range<walstat::Lsn>| {
        range.start == redo.start
            && redo.last.get().saturating_sub(range.end.get()) <= LONGEST_PAGE_HEADER
    };
    ensure!(outcome.is_complete() && outcome.range().is_some_and(covers), needs());

    let (base, predicted) = (&model.profile, model.seconds(stats.work()));
    ensure!(predicted > 0.0, "the profile `{}` has no price for any of this WAL", base.name());
    let factor = redo.seconds / predicted;
    let source = format!(
        "the profile `{}` times {factor:.3}, to match a logged recovery of PostgreSQL {} from {} to {}, scaled on {}",
        base.name(),
        outcome.format().version(),
        redo.start,
        redo.last,
        super::today()
    );
    let profile = super::profile(source, base.bound_factors(), |phase, cost| {
        base.price(phase, cost) * factor
    });
    Ok(Scaled { profile, measured: redo.seconds, predicted })
}
