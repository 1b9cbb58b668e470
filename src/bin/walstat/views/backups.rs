//! The verdict on each backup, as `walstat verify` shows it.

use std::collections::BTreeMap;

use serde::Serialize;
use walstat::verify::BackupVerdict;
use walstat::{Lsn, Timeline};

use super::coverage::Finding;
use crate::output::{Cell, Metrics, Part, Table, TargetTime};

#[derive(Serialize, Debug)]
pub struct BackupView {
    pub label: String,
    kind: &'static str,
    parent: Option<String>,
    tool: &'static str,
    path: String,
    finished: bool,
    pub restorable: Option<bool>,
    pub earliest_time: Option<TargetTime>,
    pub latest_time: Option<TargetTime>,
    start_lsn: Option<Lsn>,
    latest_lsn: Option<Lsn>,
    latest_timeline: Option<Timeline>,
    needs: Needs,
    pub problems: Vec<Finding>,
    #[serde(skip)]
    lacks_manifest: bool,
}

#[derive(Serialize, Debug)]
struct Needs {
    settings: BTreeMap<&'static str, u32>,
    directories: Vec<String>,
}

impl BackupView {
    pub fn of(verdict: &BackupVerdict) -> Self {
        let (listed, restorable) = (verdict.listed(), verdict.restorable_until());
        let times = restorable.and_then(|it| it.target_times());
        Self {
            label: listed.label().to_owned(),
            kind: listed.kind().as_str(),
            parent: listed.parent(),
            tool: listed.tool().as_str(),
            path: listed.path().display().to_string(),
            finished: listed.is_finished(),
            restorable: verdict.is_restorable(),
            earliest_time: times.as_ref().and_then(|times| TargetTime::of(*times.start())),
            latest_time: times.and_then(|times| TargetTime::of(*times.end())),
            start_lsn: verdict.backup().map(|it| it.start_lsn()).filter(|lsn| lsn.get() > 0),
            latest_lsn: restorable.map(|it| it.lsn()),
            latest_timeline: restorable.map(|it| it.timeline()),
            needs: Needs {
                settings: verdict.needs().settings().collect(),
                directories: verdict
                    .needs()
                    .directories()
                    .map(|it| it.display().to_string())
                    .collect(),
            },
            problems: verdict.problems().iter().map(Finding::from).collect(),
            lacks_manifest: verdict.backup().is_some_and(|it| it.lacks_manifest()),
        }
    }

    /// Whether the backup tool, such as pgBackRest, lists this backup as finished although it
    /// cannot be restored.
    pub fn fails(&self) -> bool {
        self.finished && self.restorable == Some(false)
    }

    fn state(&self) -> &'static str {
        match self.restorable {
            Some(true) => "yes",
            Some(false) if self.finished => "NO",
            Some(false) => "unfinished",
            None => "can't tell",
        }
    }
}

pub fn table(backups: &[BackupView]) -> Table {
    Table::of(backups)
        .column("Backup", |it| Cell::text(&it.label))
        .minor("Kind", |it| Cell::text(it.kind))
        .column("Restores", |it| Cell::text(it.state()))
        .column("Earliest target time", |it| Cell::optional(it.earliest_time))
        .column("Latest target time", |it| Cell::optional(it.latest_time))
        .done()
}

/// Says what a restore of any of these backups needs, and what was not checked.
pub fn needs(backups: &[BackupView]) -> Vec<Part> {
    let restorable = Vec::from_iter(backups.iter().filter(|it| it.restorable == Some(true)));
    if restorable.is_empty() {
        return Vec::new();
    }
    let mut least = BTreeMap::new();
    for (name, value) in restorable.iter().flat_map(|backup| &backup.needs.settings) {
        least
            .entry(name)
            .and_modify(|known: &mut u32| *known = (*known).max(*value))
            .or_insert(*value);
    }
    let mut sentences = Vec::new();
    if !least.is_empty() {
        let settings =
            Vec::from_iter(least.iter().map(|(name, value)| format!("{name} = {value}")));
        sentences.push(format!("The restoring server needs at least {}.", settings.join(", ")));
    }
    if restorable.iter().any(|backup| backup.needs.settings.is_empty()) {
        sentences.push(
            "Where a backup's pg_control was not read, the settings that it needs are unknown."
                .to_owned(),
        );
    }
    let directories = std::collections::BTreeSet::from_iter(
        restorable.iter().flat_map(|it| &it.needs.directories).cloned(),
    );
    if !directories.is_empty() {
        let directories = Vec::from_iter(directories).join(", ");
        sentences.push(format!("For tablespaces that are newer than the backup, it needs these empty directories: {directories}."));
    }
    let files = match restorable.iter().filter(|it| it.lacks_manifest).count() {
        0 => "walstat checks data files against the manifest by name and size",
        count if count == restorable.len() => "With no manifest, missing data files go unnoticed",
        _ => "Data files are checked by name and size only in the backups that have a manifest",
    };
    sentences.push(format!("{files}; their contents are not checksummed."));
    vec![sentences.join(" ").into()]
}

pub fn add_metrics(backups: &[BackupView], metrics: &mut Metrics) {
    let count = |is_counted: fn(&BackupView) -> bool| {
        backups.iter().filter(|it| is_counted(it)).count() as u64
    };
    let help = "Backups that restore to some point.";
    metrics.count("backups_restorable", help, count(|it| it.restorable == Some(true)));
    let help = "Backups that are listed as finished, but cannot be restored.";
    metrics.count("backups_failing", help, count(BackupView::fails));
    let help = "Backups of which walstat can't tell whether they restore.";
    metrics.count("backups_unknown", help, count(|it| it.restorable.is_none()));
    let help = "The earliest recovery_target_time that works with at least one backup.";
    metrics.time(
        "earliest_target_timestamp_seconds",
        help,
        backups.iter().filter_map(|it| Some(it.earliest_time?.0)).min(),
    );
    let help = "The latest recovery_target_time that works with at least one backup.";
    metrics.time(
        "latest_target_timestamp_seconds",
        help,
        backups.iter().filter_map(|it| Some(it.latest_time?.0)).max(),
    );
}
