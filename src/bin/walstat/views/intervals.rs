//! The part of a result that totals WAL by time interval, for `--every`.

use std::time::Duration;

use serde::Serialize;
use walstat::catalog::Names;
use walstat::intervals::Interval;

use super::coverage::LsnRange;
use super::tables::{Figures, RowsView, TableRow, TableTotals};
use crate::output::Cell::{self, Bytes, Count, Share};
use crate::output::{Columns, Part, Table, Time, bar, heading_of_times, ratio};

/// The width of the longest bar, in characters.
const BAR: u8 = 20;

/// If more consecutive intervals than this have no records, they are collapsed into one line.
const EMPTY_SHOWN: usize = 3;

#[derive(Serialize, Debug)]
pub struct IntervalsView {
    intervals: Vec<IntervalView>,
    #[serde(skip)]
    length: Duration,
}

#[derive(Serialize, Debug)]
struct IntervalView {
    start_time: Option<Time>,
    #[serde(flatten)]
    range: LsnRange,
    records: u64,
    wal_bytes: u64,
    fpi_bytes: u64,
    bytes: u64,
    #[serde(flatten)]
    tables: Option<TableTotals>,
}

impl IntervalView {
    fn table_rows(&self) -> impl Iterator<Item = &TableRow> {
        self.tables.iter().flat_map(|tables| &tables.table_totals)
    }

    /// The table that wrote the most WAL in this interval, and its share of the interval's bytes.
    fn top_table(&self) -> Option<(&str, f64)> {
        let tables = self.tables.as_ref()?;
        let (label, bytes) = match tables.table_totals.first() {
            Some(top) if top.figures.bytes >= tables.unnamed_bytes => {
                (top.label.as_str(), top.figures.bytes)
            }
            _ => ("(no name)", tables.unnamed_bytes),
        };
        (bytes > 0).then_some((label, ratio(bytes, self.bytes)))
    }
}

impl IntervalsView {
    /// If `names` is given, each interval also gets its totals by table.
    pub fn new(intervals: &[Interval], length: Duration, names: Option<&Names>) -> Self {
        let view = |interval: &Interval| {
            let by_table = |names| match interval.tables() {
                Some(tables) => TableTotals::new(&tables.by_table(names), false),
                None => TableTotals::default(),
            };
            IntervalView {
                start_time: interval.start_time().and_then(Time::of),
                range: interval.range().into(),
                records: interval.totals().records(),
                wal_bytes: interval.wal_bytes(),
                fpi_bytes: interval.totals().fpi_bytes(),
                bytes: interval.totals().bytes(),
                tables: names.map(by_table),
            }
        };
        Self { intervals: intervals.iter().map(view).collect(), length }
    }

    fn is_by_table(&self) -> bool {
        self.intervals.first().is_some_and(|interval| interval.tables.is_some())
    }

    pub fn parts(&self) -> [Part; 2] {
        let most = self.intervals.iter().map(|interval| interval.wal_bytes).max().unwrap_or(0);
        let decimals = if self.length.subsec_nanos() == 0 { 0 } else { 3 };
        let start = |interval: &IntervalView| {
            Cell::optional(interval.start_time.map(|time| time.clock(decimals)))
        };
        let heading = heading_of_times(
            "From",
            self.intervals.iter().filter_map(|interval| interval.start_time),
        );
        let (top_table, last) =
            if self.is_by_table() { ("Top table", "Its share") } else { ("", "Records") };
        let mut table = Table::new([&heading, "WAL", "In images", "", top_table, last], []);
        for run in self.intervals.chunk_by(|one, next| one.records == 0 && next.records == 0) {
            if run.len() > EMPTY_SHOWN {
                let note = Cell::Text(format!("({} empty)", Count(run.len() as u64)));
                table.push([start(&run[0]), Bytes(0), Bytes(0), note, Cell::Empty, Cell::Empty]);
                continue;
            }
            for interval in run {
                let (top_table, last) = match interval.top_table() {
                    Some((label, share)) => (Cell::text(label), Share(share)),
                    None if self.is_by_table() => (Cell::Empty, Cell::Empty),
                    None => (Cell::Empty, Count(interval.records)),
                };
                table.push([
                    start(interval),
                    Bytes(interval.wal_bytes),
                    Bytes(interval.fpi_bytes),
                    bar(ratio(interval.wal_bytes, most), BAR),
                    top_table,
                    last,
                ]);
            }
        }
        [table.into(), "Few records have a timestamp, so each record is counted in the interval of the next commit, abort or checkpoint.".into()]
    }

    /// One row for each interval. With `--by table`, an interval has a row for each table, and a
    /// row with no name for the remaining WAL.
    pub fn csv(&self) -> Table {
        if !self.is_by_table() {
            return places(&self.intervals, |it| it)
                .column("records", |it| Count(it.records))
                .column("wal_bytes", |it| Bytes(it.wal_bytes))
                .column("fpi_bytes", |it| Bytes(it.fpi_bytes))
                .done();
        }
        let rows = self.intervals.iter().flat_map(|interval| {
            interval.table_rows().map(Some).chain([None]).map(move |table| (interval, table))
        });
        // Returns one figure of a CSV row: the table's own, or for the row with no table name, the
        // interval's total (`all`) minus the figures of all its named tables.
        let share = |row: &(&IntervalView, Option<&TableRow>), all: u64, of: fn(Figures) -> u64| {
            let rest = || all.saturating_sub(row.0.table_rows().map(|it| of(it.figures)).sum());
            row.1.map_or_else(rest, |it| of(it.figures))
        };
        let count = |table: Option<&TableRow>, of: fn(RowsView) -> u64| {
            table.map_or(Cell::Empty, |it| Count(of(it.figures.rows)))
        };
        places(rows, |(interval, _)| interval)
            .column("name", |(_, table)| Cell::optional(table.map(|it| &it.name)))
            .column("database", |(_, table)| {
                Cell::optional(table.and_then(|it| it.database.as_ref()))
            })
            .column("records", |row| Count(share(row, row.0.records, |it| it.records)))
            .column("bytes", |row| Bytes(share(row, row.0.bytes, |it| it.bytes)))
            .column("fpi_bytes", |row| Bytes(share(row, row.0.fpi_bytes, |it| it.fpi_bytes)))
            .column("rows_inserted", |(_, table)| count(*table, |it| it.rows_inserted))
            .column("rows_updated", |(_, table)| count(*table, |it| it.rows_updated))
            .column("rows_deleted", |(_, table)| count(*table, |it| it.rows_deleted))
            .done()
    }
}

/// Starts a CSV table with the columns that identify each row's interval: its start time and LSNs.
fn places<T>(rows: impl IntoIterator<Item = T>, interval: fn(&T) -> &IntervalView) -> Columns<T> {
    Table::of(rows)
        .column("start_time", |it| Cell::optional(interval(it).start_time.map(Time::rfc_3339)))
        .column("start_lsn", |it| Cell::text(interval(it).range.start_lsn))
        .column("end_lsn", |it| Cell::text(interval(it).range.end_lsn))
}
