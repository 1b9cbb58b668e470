//! Totals by table, over all its relfilenodes and those of its indexes, TOAST and partitions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::rows::Rows;
use super::tables::{TableStats, Tables};
use crate::catalog::{Name, Names, ObjectId};
use crate::types::Relation;

/// WAL totals grouped by table, from [`Tables::by_table`]. The totals of the tables, of the
/// relfilenodes with no known table and of the records with no block reference add up exactly to
/// the totals of the WAL that was read.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct Rollup<'n> {
    tables: Vec<TableTotal<'n>>,
    files: Vec<FileTotal<'n>>,
    /// The combined totals of the relfilenodes that belong to no known table.
    #[getset(get_copy = "pub")]
    unnamed: TableStats,
    /// The totals of the records that have no block reference, such as commits.
    #[getset(get_copy = "pub")]
    without_blocks: TableStats,
}

/// The totals of one relfilenode. A relfilenode that was reused has a separate total for each
/// relation that used it.
#[derive(Clone, Copy, Debug, getset::CopyGetters)]
pub struct FileTotal<'n> {
    /// The relfilenode, with its tablespace and database.
    #[getset(get_copy = "pub")]
    relation: Relation,
    id: Option<ObjectId>,
    /// The latest name that the relation had in the WAL that was read, if it is known.
    #[getset(get_copy = "pub")]
    name: Option<Name<'n>>,
    table: Option<Name<'n>>,
    /// The totals of the file's records.
    #[getset(get_copy = "pub")]
    stats: TableStats,
}

/// The totals of one table. Tables that had the same name one after another are counted together.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct TableTotal<'n> {
    /// The name that the table had at the end of the range. A dropped table has its last name.
    #[getset(get_copy = "pub")]
    name: Name<'n>,
    /// The totals of the table's heap, indexes, TOAST relations and partitions together. TOAST
    /// chunks are not counted as rows.
    #[getset(get_copy = "pub")]
    stats: TableStats,
    parts: Vec<PartTotal<'n>>,
}

/// The totals of one part of a table: its heap, or one of its indexes, TOAST relations or
/// partitions.
#[derive(Clone, Copy, Debug, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct PartTotal<'n> {
    /// The part's own name, if that is known.
    name: Option<Name<'n>>,
    /// How many of this part's relfilenodes have records.
    files: u64,
    /// The totals of all this part's relfilenodes.
    stats: TableStats,
}

/// One table's bytes in two ranges of WAL that are compared, from before and after a change.
#[derive(Clone, Debug, PartialEq, Eq, getset::CopyGetters)]
pub struct TableChange {
    label: String,
    /// The table's bytes in the earlier WAL.
    #[getset(get_copy = "pub")]
    before: u64,
    /// The table's bytes in the later WAL.
    #[getset(get_copy = "pub")]
    after: u64,
}

impl TableChange {
    /// The table's [`Name::short_label`].
    pub fn label(&self) -> &str {
        &self.label
    }
}

impl Tables {
    /// Groups the totals of the relfilenodes by the table that each belongs to.
    pub fn by_table<'n>(&self, names: &'n Names) -> Rollup<'n> {
        let mut files = Vec::from_iter(self.files().map(|&(relation, file)| {
            let (first, last) = file.lsns.unwrap_or_default();
            // If a database was recreated with the same OID, this relfilenode's first and last
            // records may belong to different relations. The relfilenode then gets no name.
            let id = names
                .object_id(relation, last)
                .filter(|&id| names.object_id(relation, first) == Some(id));
            let name = id.and(names.last(relation, last));
            let table = id.and(names.whole_table_at(relation, last));
            FileTotal { relation, id, name, table, stats: file.stats }
        }));
        // The entries are large, so sort by cached keys and group adjacent entries. A map for each
        // of 100,000 tables would take several times the memory.
        files.sort_by_cached_key(|file| (file.relation, file.id));
        files.dedup_by(|later, first| {
            let is_same = (later.relation, later.id) == (first.relation, first.id);
            if is_same {
                first.stats += later.stats;
            }
            is_same
        });

        let (mut named, mut unnamed) = (Vec::new(), TableStats::default());
        for file in &files {
            match file.table {
                Some(table) => named.push((table, file)),
                None => unnamed += file.stats,
            }
        }
        let part_key = |file: &FileTotal<'n>| file.name.map(|name| name.key());
        named.sort_by_key(|(table, file)| (table.key(), part_key(file)));
        let total = |of_table: &[(Name<'n>, &FileTotal<'n>)]| {
            let parts = of_table
                .chunk_by(|(_, one), (_, next)| part_key(one) == part_key(next))
                .map(|of_part| {
                    let mut stats = TableStats::default();
                    of_part.iter().for_each(|(_, file)| stats += file.stats);
                    PartTotal { name: of_part[0].1.name, files: of_part.len() as u64, stats }
                });
            TableTotal::new(of_table[0].0, parts.collect())
        };
        let mut tables = Vec::from_iter(
            named.chunk_by(|(one, _), (next, _)| one.key() == next.key()).map(total),
        );
        tables.sort_by_cached_key(|table| Reverse(table.stats.totals.bytes));
        files.sort_by_cached_key(|file| Reverse(file.stats.totals.bytes));
        Rollup { tables, files, unnamed, without_blocks: self.without_blocks }
    }
}

impl<'n> Rollup<'n> {
    /// The tables, most bytes first.
    pub fn tables(&self) -> &[TableTotal<'n>] {
        &self.tables
    }

    /// The tables whose bytes differ from their bytes in `before`, the largest change first. Tables
    /// are matched by name, so the two rollups may come from different clusters. For the ordering
    /// only, the earlier bytes are multiplied by `scale`, which allows for unequal durations.
    pub(crate) fn changes_from(&self, before: &Rollup<'_>, scale: f64) -> Vec<TableChange> {
        let mut tables = BTreeMap::<_, (String, [u64; 2])>::new();
        let has_databases =
            |side: &Rollup<'_>| side.tables.iter().any(|table| table.name.database().is_some());
        let knows_databases = has_databases(before) && has_databases(self);
        for (side, all) in [&before.tables, &self.tables].into_iter().enumerate() {
            for TableTotal { name, stats, .. } in all {
                let key = (name.name(), name.database().filter(|_| knows_databases));
                let (label, bytes) = tables.entry(key).or_default();
                *label = name.short_label();
                bytes[side] += stats.totals.bytes;
            }
        }
        let changed = tables.into_values().filter(|(_, [before, after])| before != after);
        let change = |(label, [before, after]): (_, [u64; 2])| TableChange { label, before, after };
        let mut changes = Vec::from_iter(changed.map(change));
        changes.sort_by_key(|change| {
            Reverse(((change.before as f64 * scale) as u64).abs_diff(change.after))
        });
        changes
    }

    /// The totals of every relfilenode, whether or not its name is known, most bytes first.
    pub fn files(&self) -> &[FileTotal<'n>] {
        &self.files
    }
}

impl<'n> FileTotal<'n> {
    /// Whether this relfilenode belongs to a known table, and so is counted in [`Rollup::tables`].
    pub fn has_table(&self) -> bool {
        self.table.is_some()
    }
}

impl<'n> TableTotal<'n> {
    fn new(name: Name<'n>, mut parts: Vec<PartTotal<'n>>) -> Self {
        parts.shrink_to_fit();
        parts.sort_by_key(|part| Reverse(part.stats.totals.bytes));
        let mut stats = TableStats::default();
        for part in &parts {
            let is_toast =
                part.name.is_some_and(|it| it.kind() == Some("toast") && it.key() != name.key());
            stats += TableStats {
                rows: if is_toast { Rows::default() } else { part.stats.rows },
                ..part.stats
            };
        }
        Self { name, stats, parts }
    }

    /// The table's heap, indexes, TOAST relations and partitions, most bytes first.
    pub fn parts(&self) -> &[PartTotal<'n>] {
        &self.parts
    }
}
