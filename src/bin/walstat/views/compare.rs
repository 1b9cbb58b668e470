//! The result of `walstat compare`.

use serde::Serialize;
use walstat::Stats;
use walstat::query::{self, Comparison, Side};
use walstat::replay::Estimate;

use super::stats::StatsView;
use super::tables::TablesView;
use crate::args::Assumptions;
use crate::output::Cell::{self, Bytes, Change, Count, Number, Rate, Seconds, Times};
use crate::output::{Part, SCHEMA, Table, View, percent_change, ratio};

const CHANGES_SHOWN: usize = 8;

/// Whether a comparison's changes and gains are computed from totals or from rates.
#[derive(clap::ValueEnum, Serialize, Clone, Copy, Debug, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Each side's totals, as for the same load run twice
    Total,
    /// Each side's totals divided by its duration, as for two time windows of a running application
    Rate,
}

#[derive(Serialize, Debug)]
pub struct CompareView<'a> {
    schema: u32,
    pub complete: bool,
    pub before: StatsView,
    pub after: StatsView,
    pub basis: Basis,
    gain: Changes,
    pub change_percent: Changes,
    /// The duration and WAL rate of the two compared ranges. `None` unless each lasts a second or
    /// more.
    rates: Option<Rates>,
    /// The `--max-increase` limit, and whether the WAL's growth exceeded it. `None` without that
    /// option.
    max_increase: Option<MaxIncrease>,
    #[serde(skip)]
    rows: [u64; 2],
    #[serde(skip)]
    comparison: Comparison<'a>,
}

#[derive(Serialize, Clone, Copy, Debug)]
struct Rates {
    before_seconds: f64,
    after_seconds: f64,
    before_bytes_per_second: f64,
    after_bytes_per_second: f64,
}

#[derive(Serialize, Clone, Copy, Debug)]
struct MaxIncrease {
    percent: f64,
    exceeded: bool,
}

/// One value for each compared metric: a gain (before divided by after), or a percentage change.
#[derive(Serialize, Debug)]
pub struct Changes {
    records: f64,
    pub wal_bytes: f64,
    replay_seconds: f64,
    restart_to_ready_seconds: f64,
    standby_catch_up_seconds: f64,
}

/// One metric in the comparison's table: its values before and after, its gain as a factor, and its
/// change as a percentage.
struct Row {
    name: &'static str,
    before: Cell,
    after: Cell,
    gain: f64,
    change: f64,
}

impl Row {
    fn new(name: &'static str, cell: fn(f64) -> Cell, [before, after]: [f64; 2]) -> Self {
        let (gain, change) = (before / after, percent_change(before, after));
        Self { name, before: cell(before), after: cell(after), gain, change }
    }

    fn of_counts(name: &'static str, cell: fn(u64) -> Cell, [before, after]: [u64; 2]) -> Self {
        let row = Self::new(name, Number, [before as f64, after as f64]);
        Self { before: cell(before), after: cell(after), ..row }
    }

    /// Blanks the change and the gain, for a row that is shown only as context, such as the total
    /// WAL in a comparison of rates.
    fn without_change(self) -> Self {
        Self { gain: f64::NAN, change: f64::NAN, ..self }
    }
}

impl<'a> CompareView<'a> {
    pub fn new(
        before: &'a Side,
        after: &'a Side,
        basis: Option<Basis>,
        assumptions: &Assumptions,
    ) -> Self {
        let wanted = basis.map(|basis| match basis {
            Basis::Total => query::Basis::Total,
            Basis::Rate => query::Basis::Rate,
        });
        let comparison = Comparison::new(before, after, wanted);
        let basis =
            if comparison.basis() == query::Basis::Rate { Basis::Rate } else { Basis::Total };
        let changes = |of: fn(query::Metric) -> f64| {
            let of_totals = |metric| if basis == Basis::Total { of(metric) } else { f64::NAN };
            let restart = comparison.time(Estimate::restart_to_ready_seconds);
            let catch_up = comparison.time(Estimate::standby_catch_up_seconds);
            Changes {
                records: of(comparison.count(Stats::records)),
                wal_bytes: of(comparison.wal_bytes()),
                replay_seconds: of(comparison.time(Estimate::redo_seconds)),
                restart_to_ready_seconds: of_totals(restart),
                standby_catch_up_seconds: of_totals(catch_up),
            }
        };
        let [before_view, after_view] = [before, after].map(|side| {
            let (stats, tables, model) = side.value();
            let mut view = StatsView::new(side.outcome(), stats, model, assumptions);
            view.tables = Some(TablesView::new(&tables.by_table(side.names()), side.names(), 0));
            view
        });
        Self {
            schema: SCHEMA,
            complete: comparison.is_complete(),
            basis,
            gain: changes(query::Metric::gain),
            change_percent: changes(|it| percent_change(it.before, it.after)),
            rates: comparison.seconds().map(|[before_seconds, after_seconds]| Rates {
                before_seconds,
                after_seconds,
                before_bytes_per_second: before_view.wal_bytes as f64 / before_seconds,
                after_bytes_per_second: after_view.wal_bytes as f64 / after_seconds,
            }),
            before: before_view,
            after: after_view,
            max_increase: None,
            rows: [before, after].map(|side| side.value().0.rows_inserted()),
            comparison,
        }
    }

    /// Builds a row from the counts before and after. If totals are compared, `total` formats them.
    /// If rates are compared, each is divided by its range's duration, and `rate` formats it.
    fn row(
        &self,
        name: &'static str,
        total: fn(u64) -> Cell,
        rate: fn(f64) -> Cell,
        counts: [u64; 2],
    ) -> Row {
        let metric = self.comparison.metric(counts.map(|count| count as f64));
        match self.basis {
            Basis::Total => Row::of_counts(name, total, counts),
            Basis::Rate => Row::new(name, rate, [metric.before, metric.after]),
        }
    }

    fn bytes(&self, name: &'static str, bytes: [u64; 2]) -> Row {
        self.row(name, Bytes, Rate, bytes)
    }

    fn count(&self, name: &'static str, counts: [u64; 2]) -> Row {
        self.row(name, Count, Number, counts)
    }

    fn wal_bytes(&self) -> [u64; 2] {
        [self.before.wal_bytes, self.after.wal_bytes]
    }

    /// Says in one sentence how the WAL rate changed. Call it only if `basis` is `Basis::Rate`.
    pub fn rate_sentence(&self) -> String {
        let Row { before, after, change, .. } = self.bytes("", self.wal_bytes());
        format!("The WAL rate went from {before} to {after} ({}).", Change(change))
    }

    pub fn limit_increase(&mut self, percent: Option<f64>) {
        let bytes = self.comparison.wal_bytes();
        self.max_increase = percent
            .map(|percent| MaxIncrease { percent, exceeded: bytes.grew_by_more_than(percent) });
    }

    /// The error message, if the WAL grew by more than `--max-increase` allows.
    pub fn excess(&self) -> Option<String> {
        let MaxIncrease { percent, .. } = self.max_increase.filter(|limit| limit.exceeded)?;
        let bytes = self.comparison.wal_bytes();
        let [before, after] = [bytes.before, bytes.after].map(|bytes| Count(bytes as u64));
        let unit = if self.basis == Basis::Rate { "bytes a second" } else { "bytes" };
        Some(format!(
            "WAL went from {before} to {after} {unit} ({:+.2}%), and --max-increase allows {percent:+}%",
            self.change_percent.wal_bytes
        ))
    }

    pub fn stops_short(&self) -> Option<&'static str> {
        self.comparison
            .stops_short()
            .then_some("the WAL of one side stops short of the requested end, so the comparison does not cover the requested ranges")
    }

    pub fn rows_warning(&self) -> Option<String> {
        let [before, after] = self.rows.map(Count);
        (self.basis == Basis::Total && self.rows[0] != self.rows[1])
            .then(|| format!("the two sides inserted different numbers of rows, {before} and {after}; unless a table became unlogged or logged, compare bytes a row"))
    }

    fn metrics(&self) -> Vec<Row> {
        let sides = [&self.before, &self.after];
        let records = sides.map(|side| side.totals.records);
        let times = |name, of: fn(&Estimate) -> f64| {
            let time = self.comparison.time(of);
            Row::new(name, Seconds, [time.before, time.after])
        };
        let generated = Row::of_counts("WAL generated", Bytes, self.wal_bytes());
        let bytes_a_row = [0, 1].map(|side| ratio(sides[side].wal_bytes, self.rows[side]));
        let bytes_a_row = Row::new("WAL bytes a row", Number, bytes_a_row);
        // A higher rate is better, so this gain is after divided by before.
        let replay_rate = Row {
            gain: self.after.replay_rate() / self.before.replay_rate(),
            ..Row::new("Replay rate (estimated)", Rate, sides.map(StatsView::replay_rate))
        };
        match self.comparison.seconds().filter(|_| self.basis == Basis::Rate) {
            None => vec![
                generated,
                self.count("WAL records", records),
                self.count("Rows inserted", self.rows),
                bytes_a_row,
                times("Replay time (estimated)", Estimate::redo_seconds),
                replay_rate,
                times("Restart to ready (estimated)", Estimate::restart_to_ready_seconds),
                times("Standby catch-up (estimated)", Estimate::standby_catch_up_seconds),
            ],
            Some(seconds) => vec![
                Row::new("Length", Seconds, seconds).without_change(),
                generated.without_change(),
                self.bytes("WAL rate", self.wal_bytes()),
                self.count("WAL records a second", records),
                Row { gain: f64::NAN, ..self.count("Rows inserted a second", self.rows) },
                bytes_a_row,
                times("Replay time a second (estimated)", Estimate::redo_seconds),
                replay_rate,
            ],
        }
    }

    /// A note that says whether totals or rates are compared, and how to switch. `None` if a
    /// duration is unknown, or if totals are compared and the two ranges last about equally long.
    fn basis_note(&self) -> Option<Part> {
        let seconds = self.comparison.seconds()?;
        let [before, after] = seconds.map(Seconds);
        let words = match self.basis {
            Basis::Rate => {
                "so all changes and gains compare their rates; --basis total compares totals"
            }
            Basis::Total if self.comparison.lengths_differ() => {
                "but the Change and Gain columns compare their totals; --basis rate compares rates"
            }
            Basis::Total => return None,
        };
        Some(format!("The two sides span {before} and {after}, {words}.").into())
    }

    fn tables_table(&self) -> Table {
        let tables = self.comparison.tables().into_iter().take(CHANGES_SHOWN);
        Table::of(tables.map(|it| (self.bytes("", [it.before(), it.after()]), it)))
            .column("Tables that changed most", |(_, table)| Cell::text(table.label()))
            .column("Before", |(bytes, _)| bytes.before.clone())
            .column("After", |(bytes, _)| bytes.after.clone())
            .column("Change", |(bytes, _)| Change(bytes.change))
            .done()
    }

    fn types_table(&self) -> Table {
        let rows = self.comparison.types().into_iter().take(CHANGES_SHOWN).map(|change| {
            let sides = [change.before(), change.after()];
            let records = self.count("", sides.map(|side| side.records()));
            (change, records, self.bytes("", sides.map(|side| side.bytes())))
        });
        let unit = if self.basis == Basis::Rate { "Records/s" } else { "Records" };
        Table::of(rows)
            .column("Types that changed most", |(change, ..)| Cell::text(change.name()))
            .minor(&format!("{unit} before"), |(_, records, _)| records.before.clone())
            .minor(&format!("{unit} after"), |(_, records, _)| records.after.clone())
            .column("Bytes before", |(.., bytes)| bytes.before.clone())
            .column("Bytes after", |(.., bytes)| bytes.after.clone())
            .minor("Change", |(.., bytes)| Change(bytes.change))
            .done()
    }

    pub fn tables(&self) -> Vec<Part> {
        let metrics = Table::of(self.metrics())
            .column("Metric", |it| Cell::text(it.name))
            .column("Before", |it| it.before.clone())
            .column("After", |it| it.after.clone())
            .column("Change", |it| Change(it.change))
            // A gain below 1x is confusing, so a loss is shown only as a percentage.
            .minor("Gain", |it| if it.gain >= 1.0 { Times(it.gain) } else { Cell::Empty });
        let mut parts = vec![metrics.done().into()];
        parts.extend(self.basis_note());
        parts.extend([self.tables_table().into(), self.types_table().into()]);
        parts
    }

    /// A note on the WAL of relfilenodes with no known name, which the comparison by table leaves
    /// out.
    fn unnamed_note(&self) -> Option<Part> {
        let tables = [self.before.tables.as_ref()?, self.after.tables.as_ref()?];
        let bytes = tables.map(|tables| tables.totals.unnamed_bytes);
        let ([before, after], how) = (bytes.map(Bytes), tables[1].how_to_name);
        let words = format!(
            "Files with no name account for {before} of WAL before and {after} after. {how}"
        );
        (bytes != [0, 0]).then(|| words.into())
    }
}

impl View for CompareView<'_> {
    fn parts(&self) -> Vec<Part> {
        let [before, after] =
            [&self.before, &self.after].map(|side| side.coverage.with_period(&side.period));
        let mut parts = vec![format!("Before: {before} After: {after}").into()];
        parts.extend(self.tables().into_iter().chain(self.unnamed_note()));
        parts.push(self.after.replay.assumptions.in_brief.clone().into());
        parts
    }

    fn csv(&self) -> Table {
        Table::of(self.metrics())
            .column("metric", |it| Cell::text(it.name))
            .column("before", |it| it.before.clone())
            .column("after", |it| it.after.clone())
            .column("gain", |it| Times(it.gain))
            .column("change_percent", |it| Change(it.change))
            .done()
    }

    fn csv_note(&self) -> Option<&str> {
        Some(&self.after.replay.assumptions.words)
    }
}
