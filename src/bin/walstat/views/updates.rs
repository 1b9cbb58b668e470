//! The result of `walstat updates`.

use serde::Serialize;
use walstat::rows::{LockCause, TableUpdates, Updates};
use walstat::{Outcome, Relation};

use super::coverage::Coverage;
use crate::output::Cell::{self, Bytes, Count, Share};
use crate::output::{Part, Table, View, ratio};

#[derive(Serialize, Debug)]
pub struct UpdatesView {
    #[serde(flatten)]
    coverage: Coverage,
    tables: Vec<TableView>,
    #[serde(skip)]
    top: usize,
}

/// One table's update statistics. `no_op` counts the updates that changed no value, and `no_room`
/// and `blocked` those that were not HOT because the page was full or an indexed column changed.
/// These need the updated rows' column values, so they are `None` (null in JSON) if those are unknown
/// for every update.
#[derive(Serialize, Debug)]
struct TableView {
    name: Option<String>,
    database: Option<String>,
    relation: Relation,
    updates: u64,
    bytes: u64,
    hot: u64,
    hot_bytes: u64,
    no_op: Option<u64>,
    no_op_bytes: Option<u64>,
    no_room: Option<u64>,
    no_room_bytes: Option<u64>,
    blocked: Option<u64>,
    blocked_bytes: Option<u64>,
    unexplained: u64,
    unexplained_bytes: u64,
    unknown: u64,
    rolled_back: u64,
    rolled_back_hot: u64,
    rolled_back_bytes: u64,
    blocked_by: Vec<IndexView>,
    columns: Vec<ColumnView>,
    locks: Vec<LockView>,
    /// The table's name for display, prefixed with its database if the result covers several
    /// databases. If the name is unknown, it is tablespace/database/relfilenode.
    #[serde(skip)]
    label: String,
}

#[derive(Serialize, Debug)]
struct IndexView {
    index: String,
    updates: u64,
    bytes: u64,
    alone: u64,
    columns: Vec<IndexColumn>,
}

#[derive(Serialize, Debug)]
struct IndexColumn {
    name: String,
    updates: u64,
}

#[derive(Serialize, Debug)]
struct ColumnView {
    name: String,
    changed: u64,
    bytes: u64,
    toast_rewrites: u64,
    toast_bytes: u64,
    changed_share: Option<f64>,
}

#[derive(Serialize, Debug)]
struct LockView {
    cause: &'static str,
    locks: u64,
    bytes: u64,
    #[serde(skip)]
    words: &'static str,
}

fn words_for(cause: LockCause) -> &'static str {
    match cause {
        LockCause::ForeignKey => "A foreign key's check, or FOR KEY SHARE",
        LockCause::Share => "FOR SHARE",
        LockCause::BeforeChange => "Before a change: FOR UPDATE, an upsert or a trigger",
        LockCause::ForUpdate => "FOR UPDATE, with no change",
        LockCause::UpsertOnly => "An upsert or a trigger that only locks, or FOR NO KEY UPDATE",
        other => other.as_str(),
    }
}

impl TableView {
    fn new(table: &TableUpdates, is_ambiguous: bool) -> Self {
        let known = |number: u64| {
            (table.unknown == 0 || table.unknown < table.updates.count).then_some(number)
        };
        let name = Vec::from_iter(
            table
                .database
                .as_deref()
                .filter(|_| is_ambiguous)
                .into_iter()
                .chain(table.name.as_deref()),
        )
        .join(".");
        let index = |it: &walstat::rows::BlockingIndex| IndexView {
            index: it.name.clone(),
            updates: it.updates.count,
            bytes: it.updates.bytes,
            alone: it.alone,
            columns: it
                .columns
                .iter()
                .cloned()
                .map(|(name, updates)| IndexColumn { name, updates })
                .collect(),
        };
        let column = |it: &walstat::rows::ColumnUpdates| ColumnView {
            name: it.name.clone(),
            changed: it.changed.count,
            bytes: it.changed.bytes,
            toast_rewrites: it.toast.count,
            toast_bytes: it.toast.bytes,
            changed_share: it.changed_share,
        };
        Self {
            name: table.name.clone(),
            database: table.database.clone(),
            relation: table.relation,
            updates: table.updates.count,
            bytes: table.updates.bytes,
            hot: table.hot.count,
            hot_bytes: table.hot.bytes,
            no_op: known(table.no_op.count),
            no_op_bytes: known(table.no_op.bytes),
            no_room: known(table.no_room.count),
            no_room_bytes: known(table.no_room.bytes),
            blocked: known(table.blocked.count),
            blocked_bytes: known(table.blocked.bytes),
            unexplained: table.unexplained.count,
            unexplained_bytes: table.unexplained.bytes,
            unknown: table.unknown,
            rolled_back: table.rolled_back.count,
            rolled_back_hot: table.rolled_back_hot,
            rolled_back_bytes: table.rolled_back.bytes,
            blocked_by: table.blocked_by.iter().map(index).collect(),
            columns: table.columns.iter().filter(|_| known(0).is_some()).map(column).collect(),
            locks: table
                .locks
                .iter()
                .map(|&(cause, it)| LockView {
                    cause: cause.as_str(),
                    locks: it.count,
                    bytes: it.bytes,
                    words: words_for(cause),
                })
                .collect(),
            label: if table.name.is_some() { name } else { table.relation.to_string() },
        }
    }

    /// Builds three output tables for this database table: its updates by kind (no-op, HOT, or why
    /// not HOT), its changed columns, and its row locks.
    fn parts(&self) -> Vec<Part> {
        let blocked = self.blocked_by.iter().map(|it| {
            let columns =
                Vec::from_iter(it.columns.iter().map(|column| column.name.as_str())).join(", ");
            (format!("Not HOT: {} indexes {columns}", it.index), Some(it.updates), Some(it.bytes))
        });
        let first = [
            ("All".to_owned(), Some(self.updates), Some(self.bytes)),
            ("Changed no value".to_owned(), self.no_op, self.no_op_bytes),
            ("HOT".to_owned(), Some(self.hot), Some(self.hot_bytes)),
        ];
        let last = [
            ("Not HOT: no room on the page".to_owned(), self.no_room, self.no_room_bytes),
            (
                "Not HOT: cause unknown".to_owned(),
                Some(self.unexplained),
                Some(self.unexplained_bytes),
            ),
            (
                "Rolled back (not in All)".to_owned(),
                Some(self.rolled_back),
                Some(self.rolled_back_bytes),
            ),
        ];
        let causes = first.into_iter().chain(blocked).chain(last);
        let causes = causes.filter_map(|(words, count, bytes)| Some((words, count?, bytes?)));
        let causes = Table::of(causes.filter(|(_, count, _)| *count > 0))
            .column(&self.label, |(words, ..)| Cell::text(words))
            .column("Updates", |(_, count, _)| Count(*count))
            .column("Share", |(_, count, _)| Share(ratio(*count, self.updates)))
            .column("WAL", |(.., bytes)| Bytes(*bytes));
        let columns =
            Table::of(self.columns.iter().filter(|it| it.changed + it.toast_rewrites > 0))
                .column("Column", |it| Cell::text(&it.name))
                .column("Changed", |it| Count(it.changed))
                .minor("Share", |it| Share(ratio(it.changed, self.updates)))
                .column("TOAST WAL", |it| {
                    if it.toast_rewrites > 0 { Bytes(it.toast_bytes) } else { Cell::Empty }
                })
                .column("New in each value (estimated)", |it| {
                    it.changed_share.map_or(Cell::Empty, Share)
                });
        let locks = Table::of(&self.locks)
            .column(&format!("Row locks on {}", self.label), |it| Cell::text(it.words))
            .column("Locks", |it| Count(it.locks))
            .column("WAL", |it| Bytes(it.bytes));
        vec![causes.done().into(), columns.done().into(), locks.done().into()]
    }
}

impl UpdatesView {
    pub fn new(outcome: &Outcome, updates: &Updates, top: usize) -> Self {
        let has_several =
            updates.tables().iter().any(|it| it.database != updates.tables()[0].database);
        Self {
            coverage: Coverage::of(outcome),
            tables: updates.tables().iter().map(|it| TableView::new(it, has_several)).collect(),
            top,
        }
    }
}

impl View for UpdatesView {
    fn parts(&self) -> Vec<Part> {
        let mut parts = vec![self.coverage.to_string().into()];
        if self.tables.is_empty() {
            parts.push("No row was updated or locked.".into());
            return parts;
        }
        parts.extend(self.tables.iter().take(self.top).flat_map(TableView::parts));
        parts.extend((self.tables.len() > self.top).then(|| {
            format!(
                "{} more tables have updates or locks; --top shows more.",
                self.tables.len() - self.top
            )
            .into()
        }));
        if let unknown @ 1.. = self.tables.iter().map(|it| it.unknown).sum() {
            parts.push(format!("{} updates have unknown rows or columns, so they count only as HOT or not. Add --catalog, with the data directory or a base backup, and the WAL since the checkpoint before the range.", Count(unknown)).into());
        }
        parts.push("An update's WAL includes its index and TOAST records, and their page images. It counts under each index whose column it changed. `walstat whatif` predicts what a change would save.".into());
        parts
    }

    fn csv(&self) -> Table {
        Table::of(&self.tables)
            .column("name", |it| Cell::optional(it.name.as_ref()))
            .column("database", |it| Cell::optional(it.database.as_ref()))
            .column("relation", |it| Cell::text(it.relation))
            .column("updates", |it| Count(it.updates))
            .column("bytes", |it| Bytes(it.bytes))
            .column("hot", |it| Count(it.hot))
            .column("no_op", |it| it.no_op.map_or(Cell::Empty, Count))
            .column("no_room", |it| it.no_room.map_or(Cell::Empty, Count))
            .column("blocked", |it| it.blocked.map_or(Cell::Empty, Count))
            .column("unexplained", |it| Count(it.unexplained))
            .column("unknown", |it| Count(it.unknown))
            .done()
    }
}
