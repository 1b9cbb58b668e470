//! Measures this machine's replay speed: runs workloads in scratch clusters, crashes the clusters,
//! and fits a profile to their recovery times.

use std::path::Path;

use crate::replay::{BufferCache, Cost, Phase, Profile, Work};
use crate::{PgVersion, Scan, Stats, WalFormat, WalSet};
use anyhow::{Result, ensure};

use super::fit::{self, Sample};
use super::{Calibration, Recovery, workloads};
use crate::lab::{Crash, Lab, Measured, Workload, median};

/// The disk space that the scratch clusters need, in bytes: a fixed part, and a part that is
/// multiplied by `--scale`.
const DISK_BYTES: (f64, f64) = (1.5e9, 3.5e9);
/// The smallest relative error that an estimate's low and high bounds allow for. The error on the
/// calibration's own workloads understates the error on other WAL.
const LEAST_MARGIN: f64 = 0.25;
/// The floor for measured times, because the server's log has a resolution of one millisecond.
const SHORTEST_SECONDS: f64 = 0.001;

const RESTART_COSTS: [Cost; 4] = [Cost::Startup, Cost::DirtyPage, Cost::Write, Cost::Create];
const STANDBY_COSTS: [Cost; 8] = [
    Cost::Startup,
    Cost::Byte,
    Cost::HeapInsert,
    Cost::Index,
    Cost::Commit,
    Cost::Create,
    Cost::Drop,
    Cost::Write,
];

/// Measures this machine and fits a profile. `on_step` is called with the name of the next workload
/// and the total number of steps.
pub fn calibrate(
    bin: &Path,
    directory: &Path,
    repeats: u8,
    scale: f64,
    mut on_step: impl FnMut(&str, u64),
) -> Result<Calibration> {
    let lab = Lab::new(bin, directory, (DISK_BYTES.0 + DISK_BYTES.1 * scale) as u64)?;
    WalFormat::new(PgVersion::new(lab.major()), 16 << 20)?;
    let methods = lab
        .cluster("probe", 1, "")?
        .sql("SELECT enumvals FROM pg_settings WHERE name = 'wal_compression'")?;
    let compressions: Vec<_> = ["on", "lz4", "zstd"]
        .into_iter()
        .filter(|name| *name == "on" || methods.contains(name))
        .collect();
    let workloads = workloads::all(&compressions, scale);

    let steps = workloads.len() as u64 * (1 + u64::from(repeats));
    let measured = lab.measure(&workloads, repeats, scale, work_of, |name| on_step(name, steps))?;

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (os, arch, version, today) =
        (std::env::consts::OS, std::env::consts::ARCH, lab.version(), super::today());
    let source = format!(
        "from recoveries of PostgreSQL {version} on {arch} {os} with {cores} cores, measured on {today}"
    );
    Ok(fitted(&measured, source))
}

fn work_of(workload: &Workload, crash: &Crash<'_>) -> Result<Work> {
    let mut folds = (Stats::new(), BufferCache::new(workload.shared_buffers_mib << 20));
    let outcome = Scan::new()
        .range(crash.range.clone())
        .run(&WalSet::open(crash.after.data())?, &mut folds)?;
    ensure!(
        outcome.is_complete(),
        "the scratch cluster's WAL is damaged: {:?}",
        outcome.problems()
    );
    let (stats, cache) = folds;
    Ok(cache.apply(stats.work()))
}

fn fitted(measured: &[Measured<Work>], source: String) -> Calibration {
    let redo_of = |trial: &Measured<Work>| trial.best.redo.max(SHORTEST_SECONDS);
    let fit = |costs: &[Cost],
               whole: &dyn Fn(&Measured<Work>) -> f64,
               known: &dyn Fn(&Measured<Work>) -> f64| {
        let sample = |trial: &Measured<Work>| Sample {
            work: trial.wal,
            seconds: whole(trial) - known(trial),
            relative_to: whole(trial),
        };
        fit::prices(&measured.iter().map(sample).collect::<Vec<_>>(), costs)
    };
    let was_seen = |cost: &Cost| measured.iter().any(|trial| trial.wal[*cost] > 0);
    let redo_costs: Vec<_> = Cost::ALL
        .iter()
        .copied()
        .filter(|cost| was_seen(cost) && *cost != Cost::DirtyPage)
        .collect();
    let redo = fit(&redo_costs, &redo_of, &|_| 0.0);
    let restart = fit(&RESTART_COSTS, &|trial| trial.best.restart, &redo_of);
    let standby = fit(&STANDBY_COSTS, &|trial| trial.best_catch_up.max(SHORTEST_SECONDS), &redo_of);

    let default = Profile::default();
    let speed =
        median(measured.iter().map(|trial| redo_of(trial) / default.redo_seconds(&trial.wal)));
    let price = |phase, cost| {
        let prices = match phase {
            Phase::Restart => &restart,
            Phase::Standby => &standby,
            // No workload did this kind of redo work, as when the server lacks a compression
            // method. Use the default profile's time for it, scaled to this machine's speed.
            _ if !was_seen(&cost) => return default.price(phase, cost) * speed,
            _ => &redo,
        };
        prices.iter().find(|(priced, _)| *priced == cost).map_or(0.0, |(_, price)| *price)
    };
    let profile = super::profile(source, 1.0..=1.0, price);
    let recoveries = measured.iter().map(|trial| Recovery {
        name: trial.workload.name.clone(),
        measured_seconds: redo_of(trial),
        predicted_seconds: profile.redo_seconds(&trial.wal),
    });
    let mut calibration =
        Calibration { recoveries: recoveries.collect(), profile, scale_factor: None };

    // The profile is fitted to each workload's fastest recovery, so the high bound is also
    // multiplied by `spread`: the median ratio of a workload's slowest recovery to its fastest.
    let margin = calibration.worst_error().max(LEAST_MARGIN);
    let spread = median(
        measured
            .iter()
            .map(|trial| trial.redo_times.iter().fold(0.0, |a, &b| b.max(a)) / redo_of(trial)),
    );
    let bounds =
        super::rounded(1.0 / (1.0 + margin))..=super::rounded((1.0 + margin) * spread.max(1.0));
    calibration.profile = calibration.profile.with_bound_factors(bounds);
    calibration
}
