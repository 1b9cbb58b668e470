//! The result of `walstat whatif`.

use serde::Serialize;
use walstat::query;
use walstat::whatif::{Advice, Forecast, Volume};

use super::change::{catches, options, recovery_seconds, title, why_no_sql};
use super::coverage::Coverage;
use crate::args::{Assumptions, Size};
use crate::output::Cell::{self, Bytes, Count, Seconds};
use crate::output::{Part, Table, View, percent_change, ratio};

const NO_ADVICE: &str =
    "None of the changes that walstat tries would save half a percent of this WAL.";

/// The `whatif` options whose predictions need the tables' column definitions from the catalogs.
const NEED_DEFINITIONS: [&str; 5] = [
    "--skip-no-op-updates",
    "--fillfactor",
    "--ordered-keys",
    "--split-column",
    "--replica-identity-default",
];

#[derive(Serialize, Debug)]
pub struct WhatIfView {
    #[serde(flatten)]
    coverage: Coverage,
    observed: VolumeView,
    #[serde(flatten)]
    answer: Answer,
    #[serde(flatten)]
    assumptions: Assumptions,
    #[serde(skip)]
    has_names: bool,
}

#[derive(Serialize, Debug)]
#[serde(untagged)]
enum Answer {
    Named(Box<ForecastView>),
    Advice {
        advice: Vec<ForecastView>,
        together: Option<Box<ForecastView>>,
        all_together: Option<Box<ForecastView>>,
        untried: Vec<&'static str>,
    },
}

#[derive(Serialize, Clone, Copy, Debug)]
struct VolumeView {
    records: u64,
    wal_bytes: u64,
    fpi_bytes: u64,
    replay_seconds: f64,
    #[serde(flatten)]
    range: Option<Range>,
}

/// The low and high bounds on the WAL bytes that the server would really write after a change.
#[derive(Serialize, Clone, Copy, Debug)]
struct Range {
    low_wal_bytes: u64,
    high_wal_bytes: u64,
}

impl From<Volume> for VolumeView {
    fn from(volume: Volume) -> Self {
        Self {
            records: volume.records(),
            wal_bytes: volume.wal_bytes(),
            fpi_bytes: volume.fpi_bytes(),
            replay_seconds: volume.replay_seconds(),
            range: None,
        }
    }
}

#[derive(Serialize, Debug)]
struct ForecastView {
    change: String,
    predicted: VolumeView,
    /// Whether the saving is only a lower bound.
    at_least: bool,
    gain: Gain,
    sql: Vec<String>,
    /// For each proposed change whose SQL statement is left out of `sql`, a sentence that says why.
    no_sql: Vec<String>,
    catches: Vec<String>,
    sample: Option<Sample>,
    checkpoints: Option<Checkpoints>,
    /// The server's approximate `max_wal_size` in bytes, if that limit triggers its checkpoints and
    /// this prediction leaves the checkpoints where they were.
    reached_max_wal_size: Option<u64>,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    is_about_rows: bool,
}

/// Improvement factors: each is the observed value divided by the predicted value.
#[derive(Serialize, Debug)]
struct Gain {
    records: f64,
    wal_bytes: f64,
    fpi_bytes: f64,
    replay_seconds: f64,
}

#[derive(Serialize, Clone, Copy, Debug)]
struct Sample {
    compressed_images: u64,
    images: u64,
}

#[derive(Serialize, Debug)]
struct Checkpoints {
    observed: u64,
    predicted: u64,
    requested: u64,
    unexplained: u64,
    observed_recovery_bytes: u64,
    observed_recovery_seconds: f64,
    longest_recovery_bytes: u64,
    longest_recovery_seconds: f64,
}

impl ForecastView {
    fn new(forecast: &Forecast) -> Self {
        let (before, after) = (forecast.observed(), forecast.predicted());
        let checkpoints = forecast.spacing().map(|spacing| {
            let [observed_recovery_seconds, longest_recovery_seconds] =
                recovery_seconds(forecast, &spacing);
            Checkpoints {
                observed: spacing.observed_checkpoints(),
                predicted: spacing.predicted_checkpoints(),
                requested: spacing.requested_checkpoints(),
                unexplained: spacing.unexplained_checkpoints(),
                observed_recovery_bytes: spacing.observed_recovery_bytes(),
                observed_recovery_seconds,
                longest_recovery_bytes: spacing.longest_recovery_bytes(),
                longest_recovery_seconds,
            }
        });
        Self {
            change: options(forecast.changes()),
            predicted: VolumeView {
                range: Some(Range {
                    low_wal_bytes: *forecast.wal_bytes_range().start(),
                    high_wal_bytes: *forecast.wal_bytes_range().end(),
                }),
                ..after.into()
            },
            at_least: forecast.is_at_least(),
            gain: Gain {
                records: ratio(before.records(), after.records()),
                wal_bytes: ratio(before.wal_bytes(), after.wal_bytes()),
                fpi_bytes: ratio(before.fpi_bytes(), after.fpi_bytes()),
                replay_seconds: before.replay_seconds() / after.replay_seconds(),
            },
            sql: forecast.sql().to_vec(),
            no_sql: forecast.withheld().iter().map(why_no_sql).collect(),
            catches: catches(forecast),
            sample: forecast
                .sample()
                .map(|(compressed_images, images)| Sample { compressed_images, images }),
            checkpoints,
            reached_max_wal_size: forecast
                .reached_max_wal_size()
                .filter(|_| forecast.spacing().is_none()),
            title: title(forecast)
                + if forecast.is_at_least() { " (saves at least this)" } else { "" },
            is_about_rows: forecast.changes().iter().all(walstat::whatif::Change::is_about_rows),
        }
    }

    /// The SQL that makes the change, and the reason for each statement that is withheld.
    fn how(&self) -> impl Iterator<Item = Part> {
        let sql = (!self.sql.is_empty()).then(|| Part::Lines(self.sql.clone()));
        sql.into_iter().chain(self.no_sql.iter().map(|why| why.as_str().into()))
    }
}

impl WhatIfView {
    fn new<T>(
        read: &query::Answer<T>,
        observed: Volume,
        answer: Answer,
        assumptions: &Assumptions,
    ) -> Self {
        Self {
            coverage: Coverage::of(read.outcome()),
            observed: observed.into(),
            answer,
            assumptions: assumptions.clone(),
            has_names: read.names().has_source(),
        }
    }

    pub fn of_forecast(read: &query::Answer<Forecast>, assumptions: &Assumptions) -> Self {
        let answer = Answer::Named(ForecastView::new(read.value()).into());
        Self::new(read, read.value().observed(), answer, assumptions)
    }

    pub fn of_advice(read: &query::Answer<Advice>, assumptions: &Assumptions) -> Self {
        let advice = read.value();
        let answer = Answer::Advice {
            advice: advice.best_first().iter().map(ForecastView::new).collect(),
            together: advice.safe_together().map(ForecastView::new).map(Box::new),
            all_together: advice.all_together().map(ForecastView::new).map(Box::new),
            untried: NEED_DEFINITIONS.into_iter().filter(|_| advice.lacks_definitions()).collect(),
        };
        Self::new(read, advice.observed(), answer, assumptions)
    }

    fn forecasts(&self) -> Vec<&ForecastView> {
        match &self.answer {
            Answer::Named(forecast) => vec![forecast],
            Answer::Advice { advice, together, all_together, .. } => {
                advice.iter().chain(together.as_deref()).chain(all_together.as_deref()).collect()
            }
        }
    }

    fn named(&self, forecast: &ForecastView) -> Vec<Part> {
        let (before, after) = (self.observed, forecast.predicted);
        let row = |name, cell: fn(u64) -> Cell, of: fn(&VolumeView) -> u64| {
            let (before, after) = (of(&before), of(&after));
            [
                Cell::text(name),
                cell(before),
                cell(after),
                Cell::Change(percent_change(before as f64, after as f64)),
            ]
        };
        let (slow, fast) = (before.replay_seconds, after.replay_seconds);
        let rows = [
            row("WAL bytes", Bytes, |it| it.wal_bytes),
            row("In page images", Bytes, |it| it.fpi_bytes),
            row("WAL records", Count, |it| it.records),
            [
                Cell::text("Replay time (estimated)"),
                Seconds(slow),
                Seconds(fast),
                Cell::Change(percent_change(slow, fast)),
            ],
        ];
        let mut parts = vec![
            format!("Predicted: {}.", forecast.title).into(),
            Table::new(["Metric", "Observed", "Predicted", "Change"], rows).into(),
        ];
        if let Some(range) = after.range {
            let [low, high] = [range.low_wal_bytes, range.high_wal_bytes].map(Bytes);
            parts.push(format!("The real WAL would be from {low} to {high}.").into());
        }
        parts.extend(forecast.how());
        parts.extend(forecast.catches.iter().map(|catch| format!("Drawback: {catch}").into()));
        parts
    }

    fn line(&self, title: &str, forecast: &ForecastView) -> String {
        let change =
            percent_change(self.observed.wal_bytes as f64, forecast.predicted.wal_bytes as f64);
        format!("{title}: {} predicted", Cell::Change(change))
    }

    /// One summary line for each of the `most` best changes to how the application writes its rows,
    /// such as skipping no-op updates.
    pub fn wasted_writes(&self, most: usize) -> Vec<String> {
        let Answer::Advice { advice, .. } = &self.answer else { return Vec::new() };
        let about_rows = advice.iter().filter(|it| it.is_about_rows);
        about_rows.take(most).map(|it| self.line(&it.title, it)).collect()
    }

    /// One summary line for each of the `most` best changes that `wasted_writes` does not cover,
    /// such as server settings, and one for each combination of changes.
    pub fn best(&self, most: usize) -> Vec<String> {
        let Answer::Advice { advice, .. } = &self.answer else { return Vec::new() };
        let others = advice
            .iter()
            .filter(|it| !it.is_about_rows)
            .take(most)
            .map(|it| (it.title.as_str(), it));
        let lines =
            Vec::from_iter(others.chain(self.combined()).map(|(title, it)| self.line(title, it)));
        if advice.is_empty() { vec![NO_ADVICE.to_owned()] } else { lines }
    }

    /// The forecasts for several changes together, each with its title.
    fn combined(&self) -> Vec<(&'static str, &ForecastView)> {
        let Answer::Advice { together, all_together, .. } = &self.answer else { return Vec::new() };
        let titled = [
            ("The best safe changes together", together),
            ("With the application's changes too", all_together),
        ];
        titled
            .into_iter()
            .filter_map(|(title, forecast)| Some((title, forecast.as_deref()?)))
            .collect()
    }

    pub fn advice_parts(&self) -> Vec<Part> {
        let Answer::Advice { advice, .. } = &self.answer else { return Vec::new() };
        [self.ranking(advice)].into_iter().chain(self.details()).chain(self.notes()).collect()
    }

    /// The table of changes, best first, with the WAL predicted after each.
    fn ranking(&self, advice: &[ForecastView]) -> Part {
        if advice.is_empty() {
            return NO_ADVICE.into();
        }
        let percent = |bytes: u64| percent_change(self.observed.wal_bytes as f64, bytes as f64);
        let range = |it: Range| {
            let [low, high] = [it.low_wal_bytes, it.high_wal_bytes].map(percent);
            format!("{:+.0} to {:+.0}%", low.floor(), high.ceil())
        };
        let mut rows = vec![("No change (observed)".to_owned(), self.observed)];
        rows.extend(
            (1..).zip(advice).map(|(rank, it)| (format!("{rank}. {}", it.title), it.predicted)),
        );
        rows.extend(
            self.combined().into_iter().map(|(title, it)| (title.to_owned(), it.predicted)),
        );
        let table = Table::of(rows)
            .column("What would shrink the WAL", |(title, _)| Cell::text(title))
            .column("Predicted WAL", |(_, it)| Bytes(it.wal_bytes))
            .column("Change", |(_, it)| {
                it.range.map_or(Cell::Empty, |_| Cell::Change(percent(it.wal_bytes)))
            })
            .column("Range", |(_, it)| Cell::optional(it.range.map(range)))
            .minor("Replay (estimated)", |(_, it)| Seconds(it.replay_seconds));
        table.done().into()
    }

    /// Each change's drawbacks and SQL, and then a sentence that lists the changes which together
    /// save most without putting data at risk.
    fn details(&self) -> Vec<Part> {
        let Answer::Advice { advice, together, all_together, untried } = &self.answer else {
            return Vec::new();
        };
        let mut parts = Vec::new();
        for (rank, forecast) in (1..).zip(advice) {
            let catch =
                match advice[..rank - 1].iter().position(|it| it.catches == forecast.catches) {
                    Some(earlier) => {
                        format!("This has the same drawbacks as change {} above.", earlier + 1)
                    }
                    None => forecast.catches.join(" "),
                };
            parts.push(format!("{rank}. {}. {catch}", forecast.title).into());
            parts.extend(forecast.how());
        }
        if let Some(together) = together {
            let title = &together.title;
            let mut words =
                format!("The best safe changes, which put no data at risk, are: {title}.");
            if let Some(checkpoints) = &together.checkpoints {
                let seconds = Seconds(checkpoints.longest_recovery_seconds);
                words += &format!(" Crash recovery may then take an estimated {seconds}.");
            }
            parts.push(words.into());
        }
        parts.extend(all_together.iter().map(|it| {
            format!("With the application's changes too, they are: {}.", it.title).into()
        }));
        if !untried.is_empty() {
            parts.push(format!(
                "Some tables' column definitions are unknown, so these changes were not tried on those tables: {}. Add --catalog with the data directory or a base backup, and give all the WAL between that and this range.",
                untried.join(", ")
            ).into());
        }
        if !self.has_names {
            parts.push("Without the catalogs, walstat may miss a table that is emptied and reloaded, and may suggest dropping an index that is a primary key. Add --catalog or --dsn to check.".into());
        }
        parts
    }

    fn notes(&self) -> impl Iterator<Item = Part> {
        let feedback = self.forecasts().into_iter().find_map(|forecast| {
            let size = Size(forecast.reached_max_wal_size?);
            Some(format!(
                "Checkpoints are triggered by a max_wal_size of about {size}, so less WAL would mean fewer checkpoints and a further saving. \
                 This prediction does not move them. To include that saving, run walstat whatif with: {} --max-wal-size {size}",
                forecast.change
            ))
        });
        feedback.map(Part::from).into_iter().chain(self.sample_note())
    }

    fn sample_note(&self) -> Option<Part> {
        let Sample { compressed_images, images } =
            self.forecasts().iter().find_map(|forecast| forecast.sample)?;
        let (some, all) = (Count(compressed_images), Count(images));
        Some(format!("Compression was tried on a sample, {some} of {all} images. The same WAL always gives the same sample.").into())
    }
}

impl View for WhatIfView {
    fn parts(&self) -> Vec<Part> {
        let mut parts = vec![self.coverage.to_string().into()];
        match &self.answer {
            Answer::Named(forecast) => {
                parts.extend(self.named(forecast).into_iter().chain(self.notes()))
            }
            Answer::Advice { .. } => parts.extend(self.advice_parts()),
        }
        parts.push(self.assumptions.in_brief.clone().into());
        parts
    }

    /// One CSV row for each prediction, after a first row for the observed WAL, whose `change`
    /// column is empty.
    fn csv(&self) -> Table {
        let predicted = self.forecasts().into_iter().map(|it| (it.title.as_str(), it.predicted));
        let bound = |bytes: Option<u64>| bytes.map_or(Cell::Empty, Bytes);
        Table::of([("", self.observed)].into_iter().chain(predicted))
            .column("change", |(change, _)| Cell::text(change))
            .column("records", |(_, it)| Count(it.records))
            .column("wal_bytes", |(_, it)| Bytes(it.wal_bytes))
            .column("fpi_bytes", |(_, it)| Bytes(it.fpi_bytes))
            .column("replay_seconds", |(_, it)| Seconds(it.replay_seconds))
            .column("low_wal_bytes", |(_, it)| bound(it.range.map(|it| it.low_wal_bytes)))
            .column("high_wal_bytes", |(_, it)| bound(it.range.map(|it| it.high_wal_bytes)))
            .done()
    }

    fn csv_note(&self) -> Option<&str> {
        Some(&self.assumptions.words)
    }
}
