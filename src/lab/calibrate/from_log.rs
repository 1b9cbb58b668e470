//! Scales a profile so that it predicts a recovery that really happened.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Calibration, Recovery};
use crate::lab::recovery_log::{Redo, last_redo};
use crate::replay::Model;
use crate::{Outcome, Stats};

/// A recovery must last this many times the log's time resolution, to keep the error within 10%.
const FEWEST_TICKS: f64 = 10.0;
/// The size of a long WAL page header, in bytes. The scan stops before the last replayed record,
/// and a page header may lie in between, so the scan may end this far short of that record's LSN.
const LONGEST_PAGE_HEADER: u64 = 40;

/// Reads the last recovery from a server's log. Fails if it is a standby's recovery, or too short
/// for the log to time it accurately.
pub fn recovery_in(log: &Path) -> Result<Redo> {
    let in_log = || log.display().to_string();
    let file =
        encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(log).with_context(in_log)?);
    // Logs quote users' data in any encoding, and only the ASCII matters here.
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    let redo = last_redo(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
        .with_context(in_log)?;
    ensure!(
        !redo.is_of_standby,
        "{}: the last recovery in it is a standby's, whose time includes waiting for WAL; use a crash recovery's log, or --pg-bin",
        log.display()
    );
    ensure!(
        redo.seconds >= FEWEST_TICKS * redo.resolution,
        "the recovery took {:.3} s, too short for a log that counts in steps of {} s; use a longer one, or --pg-bin",
        redo.seconds,
        redo.resolution
    );
    Ok(redo)
}

/// The message that says which range of WAL the calibration needs.
pub fn needs(redo: &Redo) -> String {
    format!("the WAL must be that of the recovery, from {} to {}", redo.start, redo.last)
}

/// Scales the model's profile so that it predicts the logged redo time. `outcome` and `stats` must
/// come from a scan of the WAL from the recovery's start to its last record.
pub fn calibrate(
    redo: &Redo,
    outcome: &Outcome,
    stats: &Stats,
    model: &Model,
) -> Result<Calibration> {
    let covers = |range: std::ops::Range<crate::Lsn>| {
        range.start == redo.start
            && redo.last.get().saturating_sub(range.end.get()) <= LONGEST_PAGE_HEADER
    };
    ensure!(outcome.is_complete() && outcome.range().is_some_and(covers), needs(redo));

    let (base, predicted) = (model.profile(), model.seconds(stats.work()));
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
    let name = "from the log".to_owned();
    let recovery = Recovery { name, measured_seconds: redo.seconds, predicted_seconds: predicted };
    Ok(Calibration { profile, recoveries: vec![recovery], scale_factor: Some(factor) })
}
