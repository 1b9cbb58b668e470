//! `walstat stats`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use walstat::intervals::Intervals;
use walstat::{Stats, Tables, Timestamp};

use super::Status;
use crate::args::{Input, ModelOptions, NameSource, duration};
use crate::follow::follow;
use crate::output::ticker::Ticker;
use crate::output::{MonitoredOutput, Time};
use crate::views::intervals::IntervalsView;
use crate::views::stats::{By, StatsView};
use crate::views::tables::TablesView;

/// Every time zone's UTC offset is a multiple of 15 minutes. So if the `--every` length divides 15
/// minutes, any day's midnight aligns the intervals, and the WAL's first day need not be looked up.
const QUARTER_HOUR: Duration = Duration::from_secs(15 * 60);

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// Group the WAL by record type, resource manager or table
    #[arg(long, value_enum, default_value = "type")]
    by: By,
    /// Also total the WAL for each time interval of this length, such as 1m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    every: Option<Duration>,

    /// How many tables --by table shows or exports as metrics; JSON and CSV have them all
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: usize,
    /// Wait for more WAL until Ctrl-C, printing running totals, and with --by table the tables that
    /// are writing now
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    names: NameSource,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    output: MonitoredOutput,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        ensure!(
            self.every.is_none() || self.output.format().is_some(),
            "--every cannot be used with --format prometheus, since Prometheus keeps the history itself; run walstat with --last at each interval instead"
        );
        let ((model, assumptions), naming) = (self.model.load()?, self.names.load()?);
        let is_by_table = self.by == By::Table;
        let intervals = self.every.map(|length| self.intervals(length)).transpose()?;
        let folds = (
            Stats::new(),
            is_by_table.then(Tables::new),
            intervals.map(|it| it.by_table(is_by_table)),
            model,
        );
        let query = naming.add_to(self.input.query());
        let is_plain = !is_by_table && self.every.is_none() && assumptions.shared_buffers.is_none();
        let answer = if self.follow {
            let mut ticker = Ticker::new(self.output.format());
            follow(&self.input.reading, query, folds, |(stats, tables, ..), pass| {
                let Some((outcome, names)) = pass else { return Ok(()) };
                ticker.tick(stats, outcome, || {
                    let Some(tables) = tables else { return HashMap::new() };
                    let view = TablesView::new(&tables.by_table(names), names, self.top);
                    view.busiest().map(|(label, bytes)| (label.to_owned(), bytes)).collect()
                })
            })?
        } else if is_plain && !self.names.picks_tables() {
            // Only `Stats` is needed, so run it alone: even the analyses in `folds` that are `None`
            // would slow the per-record loop.
            let answer = self.input.ask(query, |query| query.run(Stats::new()))?;
            answer.map(|stats| (stats, None, None, folds.3))
        } else {
            self.input.run(query, folds)?
        };
        let ((stats, tables, intervals, model), answer) = answer.take();
        let names = answer.names();
        let mut view = StatsView::new(answer.outcome(), &stats, &model, &assumptions);
        view.by = self.by;
        view.tables =
            tables.map(|tables| TablesView::new(&tables.by_table(names), names, self.top));
        if let Some((intervals, length)) = intervals.zip(self.every) {
            let names = is_by_table.then_some(names);
            view.intervals = Some(IntervalsView::new(&intervals.finish()?, length, names));
        }
        self.output.show(&view)?;
        Ok(answer.outcome().into())
    }

    /// Sets up `--every`. Intervals are aligned to local midnight on the day that the WAL starts.
    fn intervals(&self, length: Duration) -> Result<Intervals> {
        ensure!(length >= Duration::from_millis(1), "--every must be at least 1ms");
        let is_pipe = |path: &PathBuf| {
            path == Path::new("-") || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
        };
        let mut day = self.input.reading.since;
        if day.is_none()
            && !QUARTER_HOUR.as_nanos().is_multiple_of(length.as_nanos())
            && !self.input.paths.iter().any(is_pipe)
        {
            let query = self.input.query();
            let session = query.open().map_err(|error| self.input.reading.explain(error))?;
            day = session.wal().first_time()?;
        }
        let day = day.unwrap_or_else(|| {
            Timestamp::from_unix_micros(jiff::Timestamp::now().as_microsecond())
        });
        let midnight = Time::of(day).and_then(Time::midnight).unwrap_or_default();
        Ok(Intervals::new(length).origin(midnight).zone(Time::local_offsets()))
    }
}
