//! `walstat savings`

use std::num::NonZeroU32;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};
use walstat::Relation;
use walstat::savings::{Batching, Footprint, Prediction, Saving, Savings};

use super::Status;
use crate::args::Input;
use crate::model::{Model, ModelOptions};
use crate::names::{NameSource, Names};
use crate::output::Cell::{self, Bytes, Count, Seconds, Share, Times};
use crate::output::{Output, Part, Report, Table, coverage_json, merged, period_text, ratio};

/// A share of the WAL or of the rows that is worth a sentence.
const NOTABLE: f64 = 0.1;
/// From here, a row is more than four times what batching saves on it.
const WIDE_ROW: f64 = 200.0;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// Which inserts are batched
    #[arg(long, value_enum, default_value = "runs")]
    batch: Batch,
    /// The most rows in one batch
    #[arg(long, value_name = "N", default_value_t = Savings::COPY_BATCH_ROWS)]
    batch_rows: NonZeroU32,
    /// Take the WAL for a publisher's, and predict its subscriber's
    #[arg(long)]
    subscriber: bool,
    /// How many tables are shown; JSON and CSV have them all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    names: NameSource,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    output: Output,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum Batch {
    /// Runs of single inserts into one table within one transaction become multi-inserts
    Runs,
    /// Only what is already a multi-insert stays batched
    Existing,
    /// Every multi-insert becomes single inserts, as on a subscriber today
    None,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let (mut model, names) = (self.model.load()?, self.names.load()?);
        let (batching, premise) = match self.batch {
            Batch::Runs => (
                Batching::Runs,
                format!(
                    "runs of single inserts were batched, up to {} rows at a time",
                    self.batch_rows
                ),
            ),
            Batch::Existing => (
                Batching::Existing,
                "only the multi-inserts that are there stayed batched".to_owned(),
            ),
            Batch::None => (Batching::None, "every multi-insert were single inserts".to_owned()),
        };
        let fold = |batching| {
            Savings::new(batching).batch_rows(self.batch_rows).subscriber(self.subscriber)
        };
        let folds = (fold(batching), self.subscriber.then(|| fold(Batching::None)));
        let (folds, outcome) = model.watch(folds, |folds| self.input.scan(folds))?;
        let prediction = folds.0.prediction();
        let (total, today) = (
            prediction.total(),
            folds.1.map(|unbatched| unbatched.prediction().total().predicted()),
        );

        let whose = if self.subscriber { "a subscriber's WAL" } else { "the WAL" };
        let mut parts: Vec<Part> = vec![
            format!(
                "{} Predicted: {whose} if {premise}.",
                period_text(&outcome, folds.0.commit_times())
            )
            .into(),
            totals_table("Observed", total.observed(), total.predicted(), &model).into(),
        ];
        let mut json = merged(coverage_json(&outcome), json(&prediction, &names, &model));
        if let Some(today) = today {
            parts.push(
                "A subscriber today writes every row as a single insert. Against that:"
                    .to_owned()
                    .into(),
            );
            parts.push(totals_table("Subscriber today", today, total.predicted(), &model).into());
            json["subscriber_today"] = footprint_json(None, today, &model);
            json["subscriber_gain"] = gain_json(None, today, total.predicted(), &model);
        }
        parts.extend(
            [tables_table(&prediction, &names, &model, self.top), runs_table(&total)]
                .map(Part::from),
        );
        let notes = limits(&total).into_iter().chain(names.hint()).chain([model.note()]);
        parts.extend(notes.map(Part::from));
        self.output.print(&Report { parts, csv: csv(&json), json })?;
        self.output.label_csv(&model.note());
        Ok((&outcome).into())
    }
}

pub fn totals_table(heading: &str, before: Footprint, after: Footprint, model: &Model) -> Table {
    let row = |name, cell: fn(u64) -> Cell, of: fn(&Footprint) -> u64| {
        [
            Cell::text(name),
            cell(of(&before)),
            cell(of(&after)),
            Times(ratio(of(&before), of(&after))),
        ]
    };
    let [slow, fast] = [before, after].map(|side| model.seconds(side.work()));
    let rows = [
        row("WAL bytes", Bytes, Footprint::wal_bytes),
        row("WAL records", Count, Footprint::records),
        row("Insert bytes", Bytes, Footprint::insert_bytes),
        row("Insert records", Count, Footprint::insert_records),
        [Cell::text("Replay time (estimated)"), Seconds(slow), Seconds(fast), Times(slow / fast)],
    ];
    Table::new(["Metric", heading, "Predicted", "Gain"], rows)
}

pub fn tables_table(prediction: &Prediction, names: &Names, model: &Model, top: usize) -> Table {
    let rows = prediction.tables().iter().take(top).map(|(relation, saving)| {
        let (before, after) = (saving.observed(), saving.predicted());
        [
            Cell::Text(names.label(*relation)),
            Count(saving.rows()),
            Bytes(before.wal_bytes()),
            Bytes(after.wal_bytes()),
            Times(ratio(before.wal_bytes(), after.wal_bytes())),
            Times(ratio(before.records(), after.records())),
            Times(
                model.seconds_of(Some(*relation), before.work())
                    / model.seconds_of(Some(*relation), after.work()),
            ),
        ]
    });
    Table::new(
        ["Table", "Rows", "Observed", "Predicted", "WAL gain", "Record gain", "Replay gain"],
        rows,
    )
}

fn runs_table(total: &Saving) -> Table {
    const BAR: f64 = 30.0;
    let all = total.run_lengths().map(|bucket| bucket.rows()).sum();
    let rows = total.run_lengths().filter(|bucket| bucket.runs() > 0).map(|bucket| {
        let (lengths, runs, rows) = (bucket.lengths(), bucket.runs(), bucket.rows());
        let lengths = match lengths.into_inner() {
            (1, _) => "1".to_owned(),
            (shortest, u64::MAX) => format!("{} or more", Count(shortest)),
            (shortest, longest) => format!("{} to {}", Count(shortest), Count(longest)),
        };
        let bar = "#".repeat((ratio(rows, all) * BAR).ceil() as usize);
        [Cell::Text(lengths), Count(runs), Count(rows), Share(ratio(rows, all)), Cell::Text(bar)]
    });
    Table::new(["Run of single inserts", "Runs", "Rows", "Share", ""], rows)
}

/// What limits the gain, in plain words.
pub fn limits(total: &Saving) -> Vec<String> {
    if total.rows() == 0 {
        return vec!["No rows were inserted, so there is nothing to batch.".to_owned()];
    }
    let observed = total.observed();
    let (of_wal, of_rows) =
        (|bytes| ratio(bytes, observed.wal_bytes()), |rows| ratio(rows, total.rows()));
    let in_runs: u64 = total.run_lengths().map(|bucket| bucket.rows()).sum();
    let alone = total.run_lengths().next().map_or(0, |bucket| bucket.rows());
    let width = ratio(total.row_bytes(), total.rows());
    let wide = format!(
        "the WAL is the data of wide rows, {width:.0} bytes each; batching saves only about 45 bytes a row"
    );
    let mut shares = [
        (
            of_rows(alone),
            "the rows come alone, as in one-row transactions, so there is nothing to batch them with",
        ),
        (
            of_rows(total.unbatchable_rows()),
            "the rows are TOAST chunks, catalog rows or ON CONFLICT inserts, which cannot be batched",
        ),
        (
            of_rows(total.rows().saturating_sub(in_runs + total.unbatchable_rows())),
            "the rows are in multi-inserts already",
        ),
        (if width >= WIDE_ROW { of_wal(total.row_bytes()) } else { 0.0 }, &wide),
        (
            of_wal(total.index_bytes()),
            "the WAL is index records, which stay one for each row and index",
        ),
        (of_wal(total.fpi_bytes()), "the WAL is full-page images, which batching does not remove"),
    ];
    shares.sort_by(|a, b| b.0.total_cmp(&a.0));
    let notable = shares.into_iter().filter(|(share, _)| *share >= NOTABLE);
    let mut limits: Vec<_> =
        notable.map(|(share, what)| format!("Limit: {} of {what}.", Share(share))).collect();
    if of_wal(observed.insert_bytes()) < 0.5 {
        limits.push(format!(
            "Limit: inserts are only {} of this WAL.",
            Share(of_wal(observed.insert_bytes()))
        ));
    }
    if limits.is_empty() {
        limits.push(format!("Only the rows' own data, {width:.0} bytes each, limits the gain."));
    }
    limits
}

fn footprint_json(relation: Option<Relation>, footprint: Footprint, model: &Model) -> Value {
    json!({
        "records": footprint.records(),
        "wal_bytes": footprint.wal_bytes(),
        "insert_records": footprint.insert_records(),
        "insert_bytes": footprint.insert_bytes(),
        "replay_seconds": model.seconds_of(relation, footprint.work()),
    })
}

fn gain_json(
    relation: Option<Relation>,
    before: Footprint,
    after: Footprint,
    model: &Model,
) -> Value {
    json!({
        "records": ratio(before.records(), after.records()),
        "wal_bytes": ratio(before.wal_bytes(), after.wal_bytes()),
        "replay_seconds": model.seconds_of(relation, before.work()) / model.seconds_of(relation, after.work()),
    })
}

fn json(prediction: &Prediction, names: &Names, model: &Model) -> Value {
    let saving_json = |relation, saving: &Saving| {
        json!({
            "rows": saving.rows(),
            "observed": footprint_json(relation, saving.observed(), model),
            "predicted": footprint_json(relation, saving.predicted(), model),
            "gain": gain_json(relation, saving.observed(), saving.predicted(), model),
        })
    };
    let total = prediction.total();
    let runs = total.run_lengths().map(|bucket| {
        let (lengths, runs, rows) = (bucket.lengths(), bucket.runs(), bucket.rows());
        let longest = Some(*lengths.end()).filter(|&longest| longest != u64::MAX);
        json!({"shortest": lengths.start(), "longest": longest, "runs": runs, "rows": rows})
    });
    let tables = prediction.tables().iter().map(|(relation, saving)| {
        merged(names.json(*relation), saving_json(Some(*relation), saving))
    });
    let details = json!({
        "tables": tables.collect::<Vec<_>>(),
        "run_lengths": runs.collect::<Vec<_>>(),
        "limits": limits(&total),
    });
    merged(merged(saving_json(None, &total), model.json()), details)
}

/// A row for each table and one for the total, with each side's figures in columns of their own.
fn csv(json: &Value) -> Table {
    let flat = |row: &Value| {
        let mut flat = row.clone();
        for side in ["observed", "predicted"] {
            for field in ["records", "wal_bytes", "replay_seconds"] {
                flat[format!("{side}_{field}")] = row[side][field].clone();
            }
        }
        flat
    };
    let total = json!({"relation": "total", "rows": json["rows"], "observed": json["observed"], "predicted": json["predicted"]});
    let columns = [
        "relation",
        "name",
        "rows",
        "observed_records",
        "predicted_records",
        "observed_wal_bytes",
        "predicted_wal_bytes",
        "observed_replay_seconds",
        "predicted_replay_seconds",
    ];
    Table::from_json(
        columns,
        &json["tables"].as_array().into_iter().flatten().chain([&total]).map(flat).collect(),
    )
}
