//! The parts of `walstat stats --by table`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use walstat::{Relation, Rows, Tables, Totals};

use crate::names::Names;
use crate::output::Cell::{self, Bytes, Count, Share};
use crate::output::{Table, merged, ratio};

/// The largest relations, then the others as one row, then the total.
pub fn table(tables: &Tables, names: &Names, top: usize) -> Table {
    let tables = tables.largest_first();
    let sum = |from: usize| {
        let mut sums = (Totals::default(), Rows::default());
        for (_, table) in tables.iter().skip(from) {
            sums.0 += table.totals();
            sums.1 += table.rows();
        }
        sums
    };
    let shown = tables
        .iter()
        .take(top)
        .map(|(relation, table)| (names.label(*relation), (table.totals(), table.rows())));
    let others = (tables.len() > top).then(|| (format!("({} more)", tables.len() - top), sum(top)));
    let all = sum(0);
    let rows =
        shown.chain(others).chain([("Total".to_owned(), all)]).map(|(name, (totals, rows))| {
            [
                Cell::Text(name),
                Count(totals.records()),
                Bytes(totals.bytes()),
                Share(ratio(totals.bytes(), all.0.bytes())),
                Bytes(totals.fpi_bytes()),
                Count(rows.inserted()),
                Count(rows.updated()),
                Count(rows.deleted()),
            ]
        });
    Table::new(
        ["Relation", "Records", "Bytes", "Share", "In images", "Inserted", "Updated", "Deleted"],
        rows,
    )
}

/// Each table's own bytes and those of its indexes and TOAST, largest sum first.
pub fn families(tables: &Tables, names: &Names) -> Vec<(Relation, [u64; 2])> {
    let mut families = BTreeMap::<Relation, [u64; 2]>::new();
    for (relation, table) in tables.largest_first() {
        if let Some((relation, owner)) = relation.map(|relation| (relation, names.owner(relation)))
        {
            families.entry(owner).or_default()[usize::from(owner != relation)] +=
                table.totals().bytes();
        }
    }
    let mut families: Vec<_> = families.into_iter().collect();
    families.sort_by_key(|(_, [own, parts])| std::cmp::Reverse(own + parts));
    families
}

/// Which tables write the most. It is empty unless names tell what belongs to which.
pub fn families_table(tables: &Tables, names: &Names) -> Table {
    const SHOWN: usize = 5;
    let (families, all) = (
        families(tables, names),
        tables.largest_first().iter().map(|(_, table)| table.totals().bytes()).sum(),
    );
    let shown = if families.iter().any(|(_, [_, parts])| *parts > 0) { SHOWN } else { 0 };
    let rows = families.into_iter().take(shown).map(|(table, [own, parts])| {
        [
            Cell::Text(names.label(table)),
            Bytes(own),
            Bytes(parts),
            Bytes(own + parts),
            Share(ratio(own + parts, all)),
        ]
    });
    Table::new(["Tables that write most", "Own bytes", "Indexes and TOAST", "Total", "Share"], rows)
}

pub fn rows_json(rows: Rows) -> Value {
    json!({"rows_inserted": rows.inserted(), "rows_updated": rows.updated(), "rows_deleted": rows.deleted()})
}

pub fn json(tables: &Tables, names: &Names) -> Value {
    let rows = tables.largest_first().into_iter().map(|(relation, table)| {
        let totals = table.totals();
        let figures = json!({"records": totals.records(), "bytes": totals.bytes(), "fpi_bytes": totals.fpi_bytes()});
        merged(merged(names.json(relation), figures), rows_json(table.rows()))
    });
    rows.collect()
}

pub fn csv(tables: &Tables, names: &Names) -> Table {
    let columns = [
        "relation",
        "name",
        "table",
        "records",
        "bytes",
        "fpi_bytes",
        "rows_inserted",
        "rows_updated",
        "rows_deleted",
    ];
    Table::from_json(columns, &json(tables, names))
}
