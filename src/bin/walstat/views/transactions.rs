//! The result of `walstat transactions`.

use serde::Serialize;
use walstat::catalog::Names;
use walstat::transactions::{Effort, Fate, Summary, Transaction};
use walstat::{Lsn, OriginId, Outcome, Xid};

use super::coverage::Coverage;
use super::relation::{RelationView, names_hint};
use super::tables::RowsView;
use crate::output::Cell::{self, Bytes, Count, Share};
use crate::output::{Part, Table, Time, View, heading_of_times, ratio};

const TABLES_IN_JSON: usize = 10;

#[derive(Serialize, Debug)]
pub struct TransactionsView {
    #[serde(flatten)]
    coverage: Coverage,
    totals: Totals,
    transactions: Vec<TransactionView>,
    #[serde(skip)]
    hint: Option<Part>,
}

#[derive(Serialize, Debug)]
struct Totals {
    committed: u64,
    aborted: u64,
    prepared: u64,
    open: u64,
    #[serde(flatten)]
    effort: EffortView,
}

#[derive(Serialize, Debug)]
struct EffortView {
    records: u64,
    bytes: u64,
    #[serde(flatten)]
    rows: RowsView,
    rows_rolled_back: u64,
    bytes_rolled_back: u64,
    #[serde(skip)]
    rows_changed: u64,
}

impl From<Effort> for EffortView {
    fn from(effort: Effort) -> Self {
        Self {
            records: effort.records(),
            bytes: effort.bytes(),
            rows: effort.rows().into(),
            rows_rolled_back: effort.rows_rolled_back(),
            bytes_rolled_back: effort.bytes_rolled_back(),
            rows_changed: effort.rows().total(),
        }
    }
}

#[derive(Serialize, Debug)]
struct TransactionView {
    xid: Xid,
    outcome: &'static str,
    time: Option<Time>,
    start_lsn: Lsn,
    end_lsn: Lsn,
    /// Where the commit record starts, or `None` if the transaction did not commit. A restore to
    /// this `recovery_target_lsn`, with `recovery_target_inclusive = off`, leaves the transaction
    /// out.
    commit_lsn: Option<Lsn>,
    may_predate_range: bool,
    subtransactions: u64,
    origin: Option<OriginId>,
    chief_table: Option<String>,
    tables: Vec<TableBytes>,
    dropped_relations: Vec<RelationView>,
    #[serde(flatten)]
    effort: EffortView,
    /// The text of the "Tables" column: the tables written to, and the files dropped.
    #[serde(skip)]
    subject: String,
}

#[derive(Serialize, Debug)]
struct TableBytes {
    #[serde(flatten)]
    relation: RelationView,
    bytes: u64,
}

/// Names the first table that these relfilenodes belong to and counts the other tables, as in
/// "orders and 2 more". `None` if there are no relfilenodes.
fn listed<'a>(files: impl Iterator<Item = &'a RelationView>) -> Option<String> {
    let mut tables = Vec::from_iter(files.map(|file| file.table.as_ref().unwrap_or(&file.label)));
    // All DDL writes to the system catalogs, so leave them out if there is a user table to show.
    if tables.iter().any(|table| !table.contains("pg_catalog.")) {
        tables.retain(|table| !table.contains("pg_catalog."));
    }
    let first = *tables.first()?;
    tables.sort_unstable();
    tables.dedup();
    let others = tables.len() - 1;
    Some(if others == 0 { first.clone() } else { format!("{first} and {others} more") })
}

impl TransactionView {
    fn new(transaction: &Transaction, names: &Names) -> Self {
        let view = |relation| RelationView::before(relation, transaction.last_lsn(), names);
        let table = |(relation, bytes)| TableBytes { relation: view(relation), bytes };
        let tables = Vec::from_iter(transaction.tables().into_iter().map(table));
        let dropped = Vec::from_iter(transaction.dropped_relations().iter().copied().map(view));
        let mut subject = Vec::from_iter(listed(tables.iter().map(|table| &table.relation)));
        if let Some(files) = listed(dropped.iter()) {
            subject.retain(|tables| !tables.contains("pg_catalog."));
            subject.push(format!("drops files of {files}"));
        }
        Self {
            xid: transaction.xid(),
            outcome: transaction.fate().as_str(),
            time: transaction.time().and_then(Time::of),
            start_lsn: transaction.range().start,
            end_lsn: transaction.range().end,
            commit_lsn: (transaction.fate() == Fate::Committed).then(|| transaction.last_lsn()),
            may_predate_range: transaction.may_predate_range(),
            subtransactions: transaction.subtransactions(),
            origin: transaction.origin(),
            chief_table: tables.first().map(|table| table.relation.label.clone()),
            tables: tables.into_iter().take(TABLES_IN_JSON).collect(),
            dropped_relations: dropped,
            effort: transaction.effort().into(),
            subject: subject.join("; "),
        }
    }
}

impl TransactionsView {
    pub fn new(outcome: &Outcome, summary: &Summary, names: &Names) -> Self {
        let transactions = Vec::from_iter(
            summary.largest().iter().map(|transaction| TransactionView::new(transaction, names)),
        );
        let shown = transactions.iter().flat_map(|it| {
            it.tables.iter().map(|table| &table.relation).chain(&it.dropped_relations)
        });
        Self {
            hint: names_hint(names, shown),
            coverage: Coverage::of(outcome),
            totals: Totals {
                committed: summary.count(Fate::Committed),
                aborted: summary.count(Fate::Aborted),
                prepared: summary.count(Fate::Prepared),
                open: summary.count(Fate::Open),
                effort: summary.effort().into(),
            },
            transactions,
        }
    }

    pub fn headline(&self) -> String {
        let Totals { committed, aborted, prepared, open, effort } = &self.totals;
        let mut counts = format!("{} committed", Count(*committed));
        for (count, word) in [(aborted, "aborted"), (prepared, "prepared"), (open, "open")] {
            if *count > 0 {
                counts += &format!(", {} {word}", Count(*count));
            }
        }
        if effort.bytes_rolled_back == 0 && effort.rows_rolled_back == 0 {
            return format!("Transactions: {counts}. Nothing was rolled back.");
        }
        format!(
            "Transactions: {counts}. Rolled back: {} of {} changed rows ({}), and {} of {} ({}).",
            Count(effort.rows_rolled_back),
            Count(effort.rows_changed),
            Share(ratio(effort.rows_rolled_back, effort.rows_changed)),
            Bytes(effort.bytes_rolled_back),
            Bytes(effort.bytes),
            Share(ratio(effort.bytes_rolled_back, effort.bytes)),
        )
    }

    pub fn notes(&self) -> Vec<Part> {
        let mut notes = Vec::new();
        if self.transactions.iter().any(|transaction| transaction.may_predate_range) {
            notes.push(
                "* This transaction may have begun before the WAL that was read, so its figures may be too low.".into(),
            );
        }
        if self.transactions.iter().any(|transaction| transaction.commit_lsn.is_some()) {
            notes.push("A restore with recovery_target_lsn at a transaction's commit, and recovery_target_inclusive = off, stops just before that transaction commits.".into());
        }
        if self.hint.is_some() {
            notes.push("A file with no name may be a table or a TOAST table, so TOAST chunks may count as rows.".into());
        }
        if self.totals.aborted > 0 {
            notes.push(
                "Below wal_level = logical, and in version 13, a savepoint that was rolled back may show as an aborted \
                 transaction of its own."
                    .into(),
            );
        }
        notes
    }

    pub fn table(&self) -> Table {
        let ended = heading_of_times("Ended", self.transactions.iter().filter_map(|it| it.time));
        let mark = |it: &TransactionView| if it.may_predate_range { "*" } else { "" };
        Table::of(&self.transactions)
            .column("Xid", |it| Cell::Text(format!("{}{}", it.xid, mark(it))))
            .minor(&ended, |it| Cell::optional(it.time.map(|time| time.clock(0))))
            .column("Bytes", |it| Bytes(it.effort.bytes))
            .minor("Rows", |it| Count(it.effort.rows_changed))
            .minor("Undone", |it| match it.effort.rows_rolled_back {
                0 => Cell::Empty,
                rows => Count(rows),
            })
            .column("Commit", |it| it.commit_lsn.map_or(Cell::text(it.outcome), Cell::text))
            .column("Tables", |it| Cell::text(&it.subject))
            .done()
    }
}

impl View for TransactionsView {
    fn parts(&self) -> Vec<Part> {
        let mut parts = vec![format!("{} {}", self.coverage, self.headline()).into()];
        parts.push(self.table().into());
        parts.extend(self.notes().into_iter().chain(self.hint.clone()));
        parts
    }

    fn csv(&self) -> Table {
        Table::of(&self.transactions)
            .column("xid", |it| Cell::text(it.xid))
            .column("outcome", |it| Cell::text(it.outcome))
            .column("time", |it| Cell::optional(it.time.map(Time::rfc_3339)))
            .column("start_lsn", |it| Cell::text(it.start_lsn))
            .column("end_lsn", |it| Cell::text(it.end_lsn))
            .column("may_predate_range", |it| Cell::text(it.may_predate_range))
            .column("subtransactions", |it| Count(it.subtransactions))
            .column("origin", |it| Cell::optional(it.origin))
            .column("records", |it| Count(it.effort.records))
            .column("bytes", |it| Bytes(it.effort.bytes))
            .column("rows_inserted", |it| Count(it.effort.rows.rows_inserted))
            .column("rows_updated", |it| Count(it.effort.rows.rows_updated))
            .column("rows_deleted", |it| Count(it.effort.rows.rows_deleted))
            .column("rows_rolled_back", |it| Count(it.effort.rows_rolled_back))
            .column("bytes_rolled_back", |it| Bytes(it.effort.bytes_rolled_back))
            .column("chief_table", |it| Cell::optional(it.chief_table.as_ref()))
            .column("commit_lsn", |it| Cell::optional(it.commit_lsn))
            .done()
    }
}
