//! The result of `walstat replay`.

use serde::Serialize;
use walstat::query::{Answer, Replay};
use walstat::replay::{Cost, KeepingUp};

use super::coverage::{Coverage, Period};
use super::relation::{RelationView, names_hint};
use crate::args::Assumptions;
use crate::output::Cell::{self, Bytes, Count, Rate, Seconds, Share};
use crate::output::{Measured, Metrics, Part, Table, View};

#[derive(Serialize, Debug)]
pub struct ReplayView {
    #[serde(flatten)]
    coverage: Coverage,
    from_last_checkpoint: bool,
    backup: Option<String>,
    /// Whether the range runs from the last checkpoint's redo point to the end of the WAL.
    #[serde(skip)]
    pub is_crash_recovery: bool,
    records: u64,
    wal_bytes: u64,
    seconds: f64,
    low_seconds: f64,
    high_seconds: f64,
    bytes_per_second: f64,
    restart_to_ready_seconds: f64,
    standby_catch_up_seconds: f64,
    /// Whether a hot standby would keep up with this WAL. `None` if the commits span less than a
    /// second, or if `--table` was given.
    standby: Option<StandbyView>,
    /// The segments that `restore_command` would fetch, and how long that takes. `None` for a
    /// server's own `pg_wal`, which needs no fetching, unless `--fetch-time` was given.
    fetching: Option<Fetching>,
    breakdown: Vec<CostRow>,
    tables: Vec<TableTime>,
    #[serde(flatten)]
    assumptions: Assumptions,
    #[serde(skip)]
    period: Period,
    /// The `--top` entries of `tables` that take longest to replay, for the text output. A relation
    /// that had several relfilenodes gets one entry.
    #[serde(skip)]
    shown: Vec<TableTime>,
    #[serde(skip)]
    hint: Option<Part>,
}

#[derive(Serialize, Debug)]
pub struct StandbyView {
    worst_lag_seconds: f64,
    busy_share: f64,
    peak_bytes_per_second: f64,
}

impl From<KeepingUp> for StandbyView {
    fn from(it: KeepingUp) -> Self {
        Self {
            worst_lag_seconds: it.worst_lag_seconds(),
            busy_share: it.busy_share(),
            peak_bytes_per_second: it.peak_bytes_per_second(),
        }
    }
}

impl StandbyView {
    fn words(&self) -> String {
        let (busy, lag) = (Share(self.busy_share), Seconds(self.worst_lag_seconds));
        let verdict = match self.busy_share {
            1.0.. => format!(
                "would not keep up: replay would need {busy} of the elapsed time, and it would fall {lag} behind"
            ),
            _ if self.worst_lag_seconds < 1.0 => format!(
                "would keep up: it would be busy {busy} of the time, and lag under a second"
            ),
            _ => format!("would be busy {busy} of the time, and lag {lag} at worst"),
        };
        format!(
            "walstat estimates that a hot standby with its pages cached {verdict}. Its network link has to carry {} at the peak. WAL between two commits is assumed to be written evenly.",
            Rate(self.peak_bytes_per_second)
        )
    }
}

#[derive(Serialize, Debug)]
struct Fetching {
    segments: u64,
    /// The time to fetch all the segments, which the replay estimates then include. `None` without
    /// `--fetch-time`.
    seconds: Option<f64>,
}

impl Fetching {
    fn words(&self) -> String {
        let segments = Count(self.segments);
        match self.seconds {
            Some(seconds) => format!(
                "These times include {} for fetching {segments} segments.",
                Seconds(seconds)
            ),
            None => format!(
                "These times leave out fetching. A restore runs restore_command for each of {segments} segments, and waits for it: time one call, and pass the result as --fetch-time."
            ),
        }
    }
}

#[derive(Serialize, Debug)]
struct CostRow {
    name: &'static str,
    count: u64,
    seconds: f64,
    #[serde(skip)]
    label: &'static str,
}

#[derive(Serialize, Debug)]
struct TableTime {
    #[serde(flatten)]
    relation: RelationView,
    seconds: f64,
}

impl ReplayView {
    pub fn new<T>(
        replay: &Replay,
        read: &Answer<T>,
        assumptions: &Assumptions,
        top: usize,
    ) -> Self {
        let names = read.names();
        let (stats, by_file) = (replay.stats(), replay.by_file());
        let mut breakdown = Vec::from_iter(replay.breakdown().iter().map(|time| CostRow {
            name: time.cost().as_str(),
            count: time.count(),
            seconds: time.seconds(),
            label: label(time.cost()),
        }));
        if let Some((count, seconds)) = replay.fetched_segments().zip(replay.fetch_seconds()) {
            let place = breakdown.partition_point(|row| row.seconds > seconds);
            let row = CostRow { name: "fetch", count, seconds, label: "Segments fetched" };
            breakdown.insert(place, row);
        }
        let table_time = |(relation, seconds)| TableTime {
            relation: RelationView::of(relation, names),
            seconds,
        };
        let files = by_file.iter().filter_map(|&(relation, seconds)| Some((relation?, seconds)));
        let merged = names.merge(files).into_iter().map(|(file, seconds)| (Some(file), seconds));
        let rest = by_file.iter().copied().filter(|(relation, _)| relation.is_none());
        let mut by_name = Vec::from_iter(merged.chain(rest));
        by_name.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let shown = Vec::from_iter(by_name.into_iter().take(top).map(table_time));
        Self {
            coverage: Coverage::of(read.outcome()),
            from_last_checkpoint: replay.starts_at_redo_point(),
            backup: replay.backup().map(String::from),
            is_crash_recovery: false,
            records: stats.records(),
            wal_bytes: stats.wal_bytes(),
            seconds: replay.seconds(),
            low_seconds: *replay.bounds().start(),
            high_seconds: *replay.bounds().end(),
            bytes_per_second: stats.wal_bytes() as f64 / replay.seconds(),
            restart_to_ready_seconds: replay.restart_to_ready_seconds(),
            standby_catch_up_seconds: replay.standby_catch_up_seconds(),
            standby: replay.keeping_up().map(Into::into),
            fetching: replay
                .fetched_segments()
                .map(|segments| Fetching { segments, seconds: replay.fetch_seconds() }),
            breakdown,
            tables: by_file.iter().copied().map(table_time).collect(),
            assumptions: assumptions.clone(),
            period: stats.commit_times().into(),
            hint: names_hint(names, shown.iter().map(|row| &row.relation)),
            shown,
        }
    }

    /// A paragraph with the estimated times, a table of redo time by kind of work, and a table of
    /// redo time by relation.
    pub fn findings(&self) -> [Part; 3] {
        let headline = format!(
            "Estimated redo time: {} ({} to {}) for {} of WAL, at {}. Restart to ready, with the \
             end-of-recovery checkpoint: {}. Standby catch-up, streaming this WAL: {}.",
            Seconds(self.seconds),
            Seconds(self.low_seconds),
            Seconds(self.high_seconds),
            Bytes(self.wal_bytes),
            Rate(self.bytes_per_second),
            Seconds(self.restart_to_ready_seconds),
            Seconds(self.standby_catch_up_seconds),
        );
        let costs = Table::of(&self.breakdown)
            .column("Where the time goes", |it| Cell::text(it.label))
            .column("Count", |it| Count(it.count))
            .column("Time", |it| Seconds(it.seconds))
            .column("Share", |it| Share(it.seconds / self.seconds));
        let all: f64 = self.tables.iter().map(|table| table.seconds).sum();
        let tables = Table::of(&self.shown)
            .column("Relation", |it| it.relation.cell())
            .column("Time", |it| Seconds(it.seconds))
            .column("Share", |it| Share(it.seconds / all));
        [headline.into(), costs.done().into(), tables.done().into()]
    }
}

impl View for ReplayView {
    fn parts(&self) -> Vec<Part> {
        let mut coverage = self.coverage.with_period(&self.period);
        if self.is_crash_recovery {
            coverage += " If the server crashed now, it would replay this WAL: everything since the last checkpoint's redo point.";
        }
        if let Some(backup) = &self.backup {
            coverage += &format!(" The restore starts from the backup {backup}.");
        }
        let mut parts = vec![coverage.into()];
        let [headline, costs, tables] = self.findings();
        parts.push(headline);
        parts.extend(self.fetching.as_ref().map(|it| it.words().into()));
        parts.extend(self.standby.as_ref().map(|it| it.words().into()));
        parts.extend([costs, tables]);
        parts.extend(self.hint.clone());
        parts.push(self.assumptions.words.clone().into());
        parts
    }

    fn csv(&self) -> Table {
        let totals = [
            ("seconds", self.seconds),
            ("low_seconds", self.low_seconds),
            ("high_seconds", self.high_seconds),
            ("restart_to_ready_seconds", self.restart_to_ready_seconds),
            ("standby_catch_up_seconds", self.standby_catch_up_seconds),
        ];
        let totals =
            totals.map(|(name, seconds)| [Cell::text(name), Cell::Empty, Seconds(seconds)]);
        let costs = self
            .breakdown
            .iter()
            .map(|row| [Cell::text(row.name), Count(row.count), Seconds(row.seconds)]);
        Table::new(["name", "count", "seconds"], totals.into_iter().chain(costs))
    }

    fn csv_note(&self) -> Option<&str> {
        Some(&self.assumptions.words)
    }
}

impl Measured for ReplayView {
    fn metrics(&self) -> Metrics {
        let mut metrics = self.coverage.metrics("replay", self.records, &self.period);
        metrics.count("wal_bytes", "WAL that would be replayed.", self.wal_bytes);
        let help = "1 if the estimates use a profile that you measured.";
        metrics.count("calibrated", help, self.assumptions.calibrated.into());
        metrics.number("seconds", "The estimated time of redo.", self.seconds);
        let help = "The low bound of the estimated redo time.";
        metrics.number("low_seconds", help, self.low_seconds);
        let help = "The high bound of the estimated redo time.";
        metrics.number("high_seconds", help, self.high_seconds);
        let help = "The estimated restart time, including the end-of-recovery checkpoint.";
        metrics.number("restart_to_ready_seconds", help, self.restart_to_ready_seconds);
        let help = "The estimated time for a streaming standby to replay this WAL.";
        metrics.number("standby_catch_up_seconds", help, self.standby_catch_up_seconds);
        if let Some(standby) = &self.standby {
            let help = "A standby's estimated worst lag.";
            metrics.number("standby_worst_lag_seconds", help, standby.worst_lag_seconds);
            let help = "The estimated share of time that a standby spends replaying.";
            metrics.number("standby_busy_ratio", help, standby.busy_share);
            let help = "The peak WAL rate that a standby's network link has to carry.";
            metrics.number("standby_peak_bytes_per_second", help, standby.peak_bytes_per_second);
        }
        metrics
    }
}

fn label(cost: Cost) -> &'static str {
    match cost {
        Cost::HeapInsert => "Heap insert records",
        Cost::HeapChange => "Update, delete and lock records",
        Cost::Index => "Index records",
        Cost::IndexRebuild => "Index page splits and rewrites",
        Cost::Vacuum => "Prune and vacuum records",
        Cost::Commit => "Commits and aborts",
        Cost::OtherRecord => "Other records",
        Cost::Row => "Rows inserted",
        Cost::Byte => "Bytes of WAL",
        Cost::NewPage => "New pages",
        Cost::Image => "Images restored",
        Cost::Pglz => "Images decompressed (pglz)",
        Cost::Lz4 => "Images decompressed (lz4)",
        Cost::Zstd => "Images decompressed (zstd)",
        Cost::Create => "Files created",
        Cost::Drop => "Relations dropped",
        Cost::Truncate => "Files shortened",
        Cost::BufferScan => "Buffers searched for drops",
        Cost::Read => "Pages read",
        Cost::Write => "Dirty pages written",
        other => other.as_str(),
    }
}
