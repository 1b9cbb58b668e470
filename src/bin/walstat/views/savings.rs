//! The result of `walstat savings`.

use std::cmp::Reverse;
use std::num::NonZeroU32;

use serde::Serialize;
use walstat::Relation;
use walstat::query::Answer;
use walstat::replay::{Model, Work};
use walstat::savings::{Footprint, Limit, Saving, Savings};

use super::change::HOW_TO_BATCH;
use super::coverage::{Coverage, Period};
use super::relation::{RelationView, names_hint};
use crate::args::{Assumptions, Batch};
use crate::output::Cell::{self, Bytes, Count, Seconds, Share, Times};
use crate::output::{Part, Table, View, bar, ratio};

/// The width of the histogram's longest bar, in characters.
const BAR: u8 = 30;

#[derive(Serialize, Debug)]
pub struct SavingsView {
    #[serde(flatten)]
    coverage: Coverage,
    #[serde(flatten)]
    pub total: SavingView,
    #[serde(flatten)]
    assumptions: Assumptions,
    tables: Vec<TableSaving>,
    run_lengths: Vec<RunLengthsView>,
    limits: Vec<String>,
    #[serde(flatten)]
    subscriber: Option<Subscriber>,
    /// The simulated batching in words. It completes the sentence "The prediction is for the WAL if
    /// ...".
    #[serde(skip)]
    scenario: String,
    /// Advice on other `--batch` modes, and on how to get multi-inserts.
    #[serde(skip)]
    how: Vec<Part>,
    #[serde(skip)]
    period: Period,
    /// The `--top` entries of `tables` whose WAL would change most, for the text output. A relation
    /// that had several relfilenodes gets one entry.
    #[serde(skip)]
    shown: Vec<TableSaving>,
    #[serde(skip)]
    hint: Option<Part>,
}

#[derive(Serialize, Debug)]
pub struct SavingView {
    rows: u64,
    observed: FootprintView,
    predicted: FootprintView,
    pub gain: Gain,
}

#[derive(Serialize, Clone, Copy, Debug)]
struct FootprintView {
    records: u64,
    wal_bytes: u64,
    insert_records: u64,
    insert_bytes: u64,
    replay_seconds: f64,
}

/// Improvement factors: each is the value before divided by the value after.
#[derive(Serialize, Debug)]
pub struct Gain {
    records: f64,
    pub wal_bytes: f64,
    replay_seconds: f64,
}

#[derive(Serialize, Debug)]
struct TableSaving {
    #[serde(flatten)]
    relation: RelationView,
    #[serde(flatten)]
    saving: SavingView,
}

#[derive(Serialize, Debug)]
struct RunLengthsView {
    shortest: u64,
    longest: Option<u64>,
    runs: u64,
    rows: u64,
}

#[derive(Serialize, Debug)]
struct Subscriber {
    subscriber_today: FootprintView,
    subscriber_gain: Gain,
}

impl FootprintView {
    fn new(footprint: Footprint, seconds: &impl Fn(Work) -> f64) -> Self {
        Self {
            records: footprint.records(),
            wal_bytes: footprint.wal_bytes(),
            insert_records: footprint.insert_records(),
            insert_bytes: footprint.insert_bytes(),
            replay_seconds: seconds(footprint.work()),
        }
    }

    fn gain_to(&self, after: &Self) -> Gain {
        Gain {
            records: ratio(self.records, after.records),
            wal_bytes: ratio(self.wal_bytes, after.wal_bytes),
            replay_seconds: self.replay_seconds / after.replay_seconds,
        }
    }

    fn table_against(&self, heading: &str, after: &Self) -> Table {
        let row = |name, cell: fn(u64) -> Cell, before, after| {
            [Cell::text(name), cell(before), cell(after), Times(ratio(before, after))]
        };
        let (slow, fast) = (self.replay_seconds, after.replay_seconds);
        let rows = [
            row("WAL bytes", Bytes, self.wal_bytes, after.wal_bytes),
            row("WAL records", Count, self.records, after.records),
            row("Insert bytes", Bytes, self.insert_bytes, after.insert_bytes),
            row("Insert records", Count, self.insert_records, after.insert_records),
            [
                Cell::text("Replay time (estimated)"),
                Seconds(slow),
                Seconds(fast),
                Times(slow / fast),
            ],
        ];
        Table::new(["Metric", heading, "Predicted", "Gain"], rows)
    }
}

impl SavingView {
    fn new(saving: &Saving, seconds: impl Fn(Work) -> f64) -> Self {
        let [observed, predicted] =
            [saving.observed(), saving.predicted()].map(|side| FootprintView::new(side, &seconds));
        Self { rows: saving.rows(), observed, predicted, gain: observed.gain_to(&predicted) }
    }
}

/// The savings for each of a table's relfilenodes; never empty. They are held by reference, because
/// a `Saving` is too large to copy for each table.
struct Files<'a>(Vec<&'a Saving>);

impl std::ops::AddAssign for Files<'_> {
    fn add_assign(&mut self, more: Self) {
        self.0.extend(more.0);
    }
}

impl Files<'_> {
    fn sum(&self) -> Saving {
        let mut sum = *self.0[0];
        self.0[1..].iter().for_each(|&&more| sum += more);
        sum
    }
}

impl SavingsView {
    pub fn new<T>(
        read: &Answer<T>,
        savings: &Savings,
        model: &Model,
        assumptions: &Assumptions,
        top: usize,
    ) -> Self {
        let names = read.names();
        let prediction = savings.prediction();
        let total = prediction.total();
        let mut by_name = names.merge(
            prediction.tables().iter().map(|(relation, saving)| (*relation, Files(vec![saving]))),
        );
        by_name.sort_by_cached_key(|(_, files)| {
            let saving = files.sum();
            Reverse(saving.observed().wal_bytes().abs_diff(saving.predicted().wal_bytes()))
        });
        let row = |&(relation, saving): &(Relation, Saving)| TableSaving {
            relation: RelationView::of(relation, names),
            saving: SavingView::new(&saving, |work| model.seconds_of(relation, work)),
        };
        let shown = Vec::from_iter(
            by_name.iter().take(top).map(|(relation, files)| row(&(*relation, files.sum()))),
        );
        let run_lengths = total.run_lengths().map(|bucket| RunLengthsView {
            shortest: *bucket.lengths().start(),
            longest: Some(*bucket.lengths().end()).filter(|&longest| longest != u64::MAX),
            runs: bucket.runs(),
            rows: bucket.rows(),
        });
        Self {
            coverage: Coverage::of(read.outcome()),
            total: SavingView::new(&total, |work| model.seconds(work)),
            assumptions: assumptions.clone(),
            tables: prediction.tables().iter().map(row).collect(),
            run_lengths: run_lengths.collect(),
            limits: limits(&total),
            subscriber: None,
            scenario: String::new(),
            how: Vec::new(),
            period: savings.commit_times().into(),
            hint: names_hint(names, shown.iter().map(|row| &row.relation)),
            shown,
        }
    }

    pub fn describe(&mut self, batch: Batch, rows: NonZeroU32) {
        self.scenario = match batch {
            Batch::Runs => {
                format!("runs of single inserts were batched, up to {rows} rows at a time")
            }
            Batch::Transactions => format!(
                "each transaction batched its inserts into each table, up to {rows} rows at a time"
            ),
            Batch::Across => format!(
                "inserts were batched across small transactions, with a commit for each {rows} rows"
            ),
            Batch::Existing => "only the existing multi-inserts stayed batched".to_owned(),
            Batch::None => "every multi-insert were split into single inserts".to_owned(),
        };
        let has_lone_rows =
            self.run_lengths.first().is_some_and(|alone| alone.rows * 10 > self.total.rows);
        self.how.extend(match batch {
            Batch::Runs if has_lone_rows => Some("--batch transactions batches rows that go to several tables in turn, and --batch across also batches the rows of small transactions.".into()),
            Batch::Transactions if has_lone_rows => Some("--batch across gathers the rows of small transactions.".into()),
            _ => None,
        });
        self.how.extend((self.total.gain.records > 1.0).then(|| HOW_TO_BATCH.into()));
    }

    /// Adds a comparison with the WAL that a logical replication subscriber writes in current
    /// PostgreSQL, which applies each row as a single insert. `unbatched` predicts that WAL.
    pub fn add_subscriber(&mut self, unbatched: &Savings, model: &Model) {
        let today = FootprintView::new(unbatched.prediction().total().predicted(), &|work| {
            model.seconds(work)
        });
        self.subscriber = Some(Subscriber {
            subscriber_today: today,
            subscriber_gain: today.gain_to(&self.total.predicted),
        });
    }

    pub fn totals_table(&self) -> Table {
        self.total.observed.table_against("Observed", &self.total.predicted)
    }

    pub fn tables_table(&self) -> Table {
        Table::of(&self.shown)
            .column("Table", |it| it.relation.cell())
            .minor("Rows", |it| Count(it.saving.rows))
            .minor("Observed WAL", |it| Bytes(it.saving.observed.wal_bytes))
            .column("Predicted", |it| Bytes(it.saving.predicted.wal_bytes))
            .column("WAL gain", |it| Times(it.saving.gain.wal_bytes))
            .minor("Record gain", |it| Times(it.saving.gain.records))
            .column("Replay gain", |it| Times(it.saving.gain.replay_seconds))
            .done()
    }

    fn runs_table(&self) -> Table {
        let all = self.run_lengths.iter().map(|bucket| bucket.rows).sum();
        Table::of(self.run_lengths.iter().filter(|bucket| bucket.runs > 0))
            .column("Run of single inserts", |it| match (Count(it.shortest), it.longest) {
                _ if it.shortest == 1 => Cell::text(1),
                (shortest, None) => Cell::Text(format!("{shortest} or more")),
                (shortest, Some(longest)) => {
                    Cell::Text(format!("{shortest} to {}", Count(longest)))
                }
            })
            .column("Runs", |it| Count(it.runs))
            .column("Rows", |it| Count(it.rows))
            .column("Share", |it| Share(ratio(it.rows, all)))
            .column("", |it| bar(ratio(it.rows, all), BAR))
            .done()
    }

    pub fn limits(&self) -> impl Iterator<Item = Part> {
        // Each sentence in `limits` may start with "The gain is limited because". When they are
        // joined into one paragraph, "Also," replaces those words in all but the first sentence.
        let later = self.limits.iter().skip(1).map(|limit| limit.replace(LIMITED_BECAUSE, "Also,"));
        let words = Vec::from_iter(self.limits.first().cloned().into_iter().chain(later)).join(" ");
        [words.into()].into_iter().chain(self.how.clone())
    }
}

impl View for SavingsView {
    fn parts(&self) -> Vec<Part> {
        let whose = if self.subscriber.is_some() { "a subscriber's WAL" } else { "the WAL" };
        let scenario = format!(
            "{} The prediction is for {whose} if {}.",
            self.coverage.with_period(&self.period),
            self.scenario
        );
        let mut parts = vec![scenario.into(), self.totals_table().into()];
        if let Some(Subscriber { subscriber_today, .. }) = &self.subscriber {
            parts.push(
                "A subscriber today writes every row as a single insert. Compared with such a subscriber:".into(),
            );
            parts.push(
                subscriber_today.table_against("Subscriber today", &self.total.predicted).into(),
            );
        }
        parts.extend([self.tables_table().into(), self.runs_table().into()]);
        parts.extend(self.limits().chain(self.hint.clone()));
        parts.push(self.assumptions.in_brief.clone().into());
        parts
    }

    /// A row for each table, and one for the total.
    fn csv(&self) -> Table {
        let tables = self.tables.iter().map(|it| (Some(&it.relation), &it.saving));
        Table::of(tables.chain([(None, &self.total)]))
            .column("relation", |(of, _)| {
                of.map_or(Cell::text("total"), |it| Cell::optional(it.relation))
            })
            .column("name", |(of, _)| Cell::optional(of.and_then(|it| it.name.as_ref())))
            .column("rows", |(_, it)| Count(it.rows))
            .column("observed_records", |(_, it)| Count(it.observed.records))
            .column("predicted_records", |(_, it)| Count(it.predicted.records))
            .column("observed_wal_bytes", |(_, it)| Bytes(it.observed.wal_bytes))
            .column("predicted_wal_bytes", |(_, it)| Bytes(it.predicted.wal_bytes))
            .column("observed_replay_seconds", |(_, it)| Seconds(it.observed.replay_seconds))
            .column("predicted_replay_seconds", |(_, it)| Seconds(it.predicted.replay_seconds))
            .done()
    }

    fn csv_note(&self) -> Option<&str> {
        Some(&self.assumptions.words)
    }
}

const LIMITED_BECAUSE: &str = "The gain is limited because";

/// One sentence for each reason why batching the inserts would not save more WAL.
fn limits(total: &Saving) -> Vec<String> {
    let (limits, width) = (total.limits(), total.row_width());
    if total.rows() == 0 {
        return vec!["No rows were inserted, so there is nothing to batch.".to_owned()];
    } else if limits.is_empty() {
        return vec![format!("Only the rows' own data, {width:.0} bytes each, limits the gain.")];
    }
    let of = |share, what: &str| format!("{LIMITED_BECAUSE} {} of {what}.", Share(share));
    let words = |limit| match limit {
        Limit::LoneRows(share) => of(
            share,
            "the rows are inserted alone, as in one-row transactions, so this mode has nothing to batch them with",
        ),
        Limit::UnbatchableRows(share) => of(
            share,
            "the rows are TOAST chunks, catalog rows, ON CONFLICT inserts or a materialized view's, which cannot be batched",
        ),
        Limit::BatchedRows(share) => of(share, "the rows are in multi-inserts already"),
        Limit::WideRows(share) => of(
            share,
            &format!(
                "the WAL is the data of wide rows, {width:.0} bytes each; batching saves only about 45 bytes a row"
            ),
        ),
        Limit::IndexRecords(share) => of(
            share,
            "the WAL is index records, and batching still writes one for each row in each index",
        ),
        Limit::Images(share) => {
            of(share, "the WAL is full-page images, which batching does not remove")
        }
        Limit::FewInserts(share) => {
            format!("{LIMITED_BECAUSE} inserts are only {} of this WAL.", Share(share))
        }
        other => format!("{LIMITED_BECAUSE} {other:?}."),
    };
    limits.into_iter().map(words).collect()
}
