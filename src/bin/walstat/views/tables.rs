//! The part of a result that totals WAL by table, and by relfilenode.

use serde::Serialize;
use walstat::catalog::Names;
use walstat::rollup::{Rollup, TableTotal};
use walstat::{Rows, TableStats};

use super::relation::{RelationView, how_to_name};
use crate::output::Cell::{self, Bytes, Count, Share};
use crate::output::{Metrics, Part, Table, ratio};

/// How many of a table's parts (heap, indexes, TOAST, partitions) are listed beneath it.
const PARTS_SHOWN: usize = 4;

#[derive(Serialize, Debug)]
pub struct TablesView {
    /// One row for each relfilenode.
    tables: Vec<FileRow>,
    #[serde(flatten)]
    pub totals: TableTotals,
    #[serde(skip)]
    top: usize,
    #[serde(skip)]
    pub how_to_name: &'static str,
}

/// WAL totals by table. The bytes of the tables, of the relfilenodes with no known table and of the
/// records with no block reference add up to the bytes of all the records.
#[derive(Serialize, Debug, Default)]
pub struct TableTotals {
    pub table_totals: Vec<TableRow>,
    pub unnamed_bytes: u64,
    pub no_relation_bytes: u64,
}

#[derive(Serialize, Debug)]
struct FileRow {
    #[serde(flatten)]
    relation: RelationView,
    #[serde(flatten)]
    figures: Figures,
    /// Whether this file belongs to no known table, and so is listed as a row of its own.
    #[serde(skip)]
    stands_alone: bool,
}

#[derive(Serialize, Debug)]
pub struct TableRow {
    pub name: String,
    pub database: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<PartRow>,
    #[serde(skip)]
    pub label: String,
}

#[derive(Serialize, Debug)]
struct PartRow {
    name: Option<String>,
    kind: Option<String>,
    files: u64,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, Clone, Copy, Debug, Default, derive_more::Add, derive_more::Sum)]
pub struct Figures {
    pub records: u64,
    pub bytes: u64,
    pub fpi_bytes: u64,
    #[serde(flatten)]
    pub rows: RowsView,
    rows_hot_updated: u64,
}

impl From<TableStats> for Figures {
    fn from(stats: TableStats) -> Self {
        let totals = stats.totals();
        Self {
            records: totals.records(),
            bytes: totals.bytes(),
            fpi_bytes: totals.fpi_bytes(),
            rows: stats.rows().into(),
            rows_hot_updated: stats.hot_updates(),
        }
    }
}

#[derive(Serialize, Clone, Copy, Debug, Default, derive_more::Add, derive_more::Sum)]
pub struct RowsView {
    pub rows_inserted: u64,
    pub rows_updated: u64,
    pub rows_deleted: u64,
}

impl From<Rows> for RowsView {
    fn from(rows: Rows) -> Self {
        Self {
            rows_inserted: rows.inserted(),
            rows_updated: rows.updated(),
            rows_deleted: rows.deleted(),
        }
    }
}

impl TableTotals {
    pub fn new(rollup: &Rollup<'_>, has_parts: bool) -> Self {
        let row = |table: &TableTotal<'_>| {
            let parts = table.parts().iter().filter(|_| has_parts).map(|part| PartRow {
                name: part.name().map(|name| name.name().to_owned()),
                kind: part.name().and_then(|name| name.kind().map(String::from)),
                files: part.files(),
                figures: part.stats().into(),
            });
            TableRow {
                name: table.name().name().to_owned(),
                database: table.name().database().map(String::from),
                figures: table.stats().into(),
                parts: parts.collect(),
                label: table.name().short_label(),
            }
        };
        Self {
            table_totals: rollup.tables().iter().map(row).collect(),
            unnamed_bytes: rollup.unnamed().totals().bytes(),
            no_relation_bytes: rollup.without_blocks().totals().bytes(),
        }
    }
}

impl PartRow {
    fn label(&self, table: &str) -> String {
        let name = self.name.as_deref().unwrap_or("no name");
        let what = match self.kind.as_deref() {
            _ if name == table => "heap".to_owned(),
            Some("index") if name.starts_with("pg_toast.") => "TOAST index".to_owned(),
            Some("toast") => "TOAST".to_owned(),
            Some("table") | None => name.to_owned(),
            Some(kind) => {
                format!("{kind} {}", name.rsplit_once('.').map_or(name, |(_, bare)| bare))
            }
        };
        if self.files > 1 {
            format!("- {what}, {} files", Count(self.files))
        } else {
            format!("- {what}")
        }
    }
}

impl TablesView {
    pub fn new(rollup: &Rollup<'_>, names: &Names, top: usize) -> Self {
        let mut tables = Vec::from_iter(rollup.files().iter().map(|file| FileRow {
            relation: RelationView::new(Some(file.relation()), file.name()),
            figures: file.stats().into(),
            stands_alone: !file.has_table(),
        }));
        let rest = Figures::from(rollup.without_blocks());
        if rest.records > 0 {
            let place = tables.partition_point(|file| file.figures.bytes > rest.bytes);
            let relation = RelationView::new(None, None);
            tables.insert(place, FileRow { relation, figures: rest, stands_alone: true });
        }
        Self {
            tables,
            totals: TableTotals::new(rollup, true),
            top,
            how_to_name: how_to_name(names),
        }
    }

    fn bytes(&self) -> u64 {
        self.tables.iter().map(|file| file.figures.bytes).sum()
    }

    /// Lists the tables, and the files that belong to no table, largest first. Each entry has a
    /// label, its figures, and for a table its `TableRow`.
    fn ranking(&self) -> Vec<(&str, Figures, Option<&TableRow>)> {
        let mut all = Vec::new();
        for table in &self.totals.table_totals {
            all.push((table.label.as_str(), table.figures, Some(table)));
        }
        for file in self.tables.iter().filter(|file| file.stands_alone) {
            all.push((file.relation.label.as_str(), file.figures, None));
        }
        all.sort_by_key(|(_, figures, _)| std::cmp::Reverse(figures.bytes));
        all
    }

    /// The label and WAL bytes of each table, and of each relfilenode with no known table, most
    /// bytes first.
    pub fn busiest(&self) -> impl Iterator<Item = (&str, u64)> {
        let no_relation = RelationView::new(None, None).label;
        self.ranking()
            .into_iter()
            .map(|(label, figures, _)| (label, figures.bytes))
            .filter(move |(label, _)| *label != no_relation)
    }

    fn unnamed_note(&self) -> Option<Part> {
        let bytes = Some(self.totals.unnamed_bytes).filter(|&bytes| bytes > 0)?;
        let (share, how) = (Share(ratio(bytes, self.bytes())), self.how_to_name);
        Some(format!("{} ({share}) of the WAL belongs to files with no name, which are shown as tablespace/database/relfilenode. {how}", Bytes(bytes)).into())
    }

    pub fn parts(&self) -> Vec<Part> {
        [self.table().into()].into_iter().chain(self.unnamed_note()).collect()
    }

    /// Builds the output table: a row for each of the `top` tables with the most WAL, with its
    /// heap, indexes, TOAST and partitions beneath it, then one row for all other tables, then the
    /// total.
    fn table(&self) -> Table {
        let (ranking, all) = (self.ranking(), self.bytes());
        let mut rows = Vec::<(String, Figures)>::new();
        let (shown, others) = ranking.split_at(self.top.min(ranking.len()));
        for &(label, figures, whole) in shown {
            rows.push((label.to_owned(), figures));
            // List a table's heap, indexes, TOAST and partitions separately only if the table has
            // at least 1% of the WAL, and that WAL is not all in a single relfilenode of its heap.
            let is_worth_parts = |whole: &&TableRow| {
                figures.bytes >= all / 100
                    && !matches!(&whole.parts[..], [only] if only.files == 1 && only.name.as_ref() == Some(&whole.name))
            };
            let Some(TableRow { name, parts, .. }) = whole.filter(is_worth_parts) else { continue };
            let count = if parts.len() > PARTS_SHOWN + 1 { PARTS_SHOWN } else { parts.len() };
            let (parts, more) = parts.split_at(count);
            rows.extend(parts.iter().map(|part| (part.label(name), part.figures)));
            if !more.is_empty() {
                let label = format!("- {} more parts", Count(more.len() as u64));
                rows.push((label, more.iter().map(|part| part.figures).sum()));
            }
        }
        let sum = |ranked: &[(_, Figures, _)]| ranked.iter().map(|(_, figures, _)| *figures).sum();
        if !others.is_empty() {
            rows.push((format!("({} more)", others.len()), sum(others)));
        }
        rows.push(("Total".to_owned(), sum(&ranking)));
        Table::of(rows)
            .column("Tables that write most", |(label, _)| Cell::text(label))
            .column("Bytes", |(_, it)| Bytes(it.bytes))
            .column("Share", |(_, it)| Share(ratio(it.bytes, all)))
            .minor("In images", |(_, it)| Bytes(it.fpi_bytes))
            .minor("Inserted", |(_, it)| Count(it.rows.rows_inserted))
            .minor("Updated", |(_, it)| Count(it.rows.rows_updated))
            .minor("HOT", |(_, it)| match it.rows.rows_updated {
                0 => Cell::Empty,
                updated => Share(ratio(it.rows_hot_updated, updated)),
            })
            .minor("Deleted", |(_, it)| Count(it.rows.rows_deleted))
            .done()
    }

    /// Adds Prometheus series for the `top` tables with the most WAL, and totals for the rest. The
    /// series are labelled by table name and never by relfilenode, which TRUNCATE changes.
    pub fn add_metrics(&self, metrics: &mut Metrics) {
        let TableTotals { table_totals, unnamed_bytes, no_relation_bytes } = &self.totals;
        let (largest, others) = table_totals.split_at(self.top.min(table_totals.len()));
        for TableRow { name, database, figures, .. } in largest {
            let Figures { bytes, fpi_bytes, rows, .. } = *figures;
            let database = database.as_deref().unwrap_or_default();
            let labels = &["database", "table"];
            let help = "WAL bytes of a table with its indexes, TOAST and partitions.";
            metrics.labelled("table_bytes", help, labels, [database, name], bytes as f64);
            let help = "Bytes of a table's full-page images.";
            metrics.labelled("table_fpi_bytes", help, labels, [database, name], fpi_bytes as f64);
            let labels = &["database", "table", "change"];
            let help = "Rows changed in a table.";
            let counts = [rows.rows_inserted, rows.rows_updated, rows.rows_deleted];
            for (kind, count) in ["insert", "update", "delete"].into_iter().zip(counts) {
                metrics.labelled("table_rows", help, labels, [database, name, kind], count as f64);
            }
        }
        let others = others.iter().map(|table| table.figures.bytes).sum();
        let help = "WAL bytes of the tables beyond --top, which have no series of their own.";
        metrics.count("other_tables_bytes", help, others);
        metrics.count(
            "unnamed_bytes",
            "WAL bytes of the relations whose names are unknown.",
            *unnamed_bytes,
        );
        let help = "Bytes of records with no block, such as commits.";
        metrics.count("no_relation_bytes", help, *no_relation_bytes);
    }

    pub fn csv(&self) -> Table {
        Table::of(&self.tables)
            .column("relation", |it| Cell::optional(it.relation.relation))
            .column("name", |it| Cell::optional(it.relation.name.as_ref()))
            .column("table", |it| Cell::optional(it.relation.table.as_ref()))
            .column("records", |it| Count(it.figures.records))
            .column("bytes", |it| Bytes(it.figures.bytes))
            .column("fpi_bytes", |it| Bytes(it.figures.fpi_bytes))
            .column("rows_inserted", |it| Count(it.figures.rows.rows_inserted))
            .column("rows_updated", |it| Count(it.figures.rows.rows_updated))
            .column("rows_deleted", |it| Count(it.figures.rows.rows_deleted))
            .column("rows_hot_updated", |it| Count(it.figures.rows_hot_updated))
            .column("database", |it| Cell::optional(it.relation.database.as_ref()))
            .done()
    }
}
