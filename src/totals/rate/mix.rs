//! Tracks, in bounded memory, which relfilenodes the bytes in each part of the WAL belong to.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use crate::catalog::Names;
use crate::types::{Lsn, Relation};

/// The limit on the byte totals kept, which bounds memory. There is one total for each relfilenode
/// in each cell (a fixed-width range of LSNs), and past this limit the cells' width is doubled.
const MOST_SUMS: usize = 1 << 19;

/// The base-2 logarithm of the initial width of a cell (a range of LSNs): 32 kB of WAL.
const FIRST_SHIFT: u32 = 15;

/// The number of a cell (a fixed-width range of LSNs), and the relfilenode of a record's first
/// block.
type Key = (u64, Option<Relation>);

/// One layer of a stacked bar chart: one table's bytes in each bar of a [`Series`](super::Series).
#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    label: String,
    bytes: Vec<f64>,
}

impl Layer {
    /// The table's [`Name::short_label`](crate::catalog::Name::short_label), or
    /// `tablespace/database/relfilenode` if its name is unknown.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The table's bytes in each bar.
    pub fn bytes(&self) -> &[f64] {
        &self.bytes
    }
}

#[derive(Clone, Debug)]
pub(super) struct Mix {
    shift: u32,
    /// For each cell and relfilenode, the total length of the records and the LSN of the last
    /// record.
    sums: HashMap<Key, (u64, Lsn)>,
    /// The key, total length and last LSN of the latest consecutive records that share a key. They
    /// are added to `sums` only when the key changes, which saves a hash lookup for each record.
    run: (Key, (u64, Lsn)),
}

impl Default for Mix {
    fn default() -> Self {
        Self { shift: FIRST_SHIFT, sums: HashMap::default(), run: Default::default() }
    }
}

impl Mix {
    #[inline(always)]
    pub(super) fn add(&mut self, lsn: Lsn, file: Option<Relation>, bytes: u64) {
        if self.run.0 != (lsn.0 >> self.shift, file) {
            self.end_run();
            self.run.0 = (lsn.0 >> self.shift, file);
        }
        self.run.1 = (self.run.1.0 + bytes, lsn);
    }

    #[inline(never)]
    fn end_run(&mut self) {
        let ((_, file), sum) = std::mem::take(&mut self.run);
        self.insert(file, sum);
        self.keep_in_bounds();
    }

    fn insert(&mut self, file: Option<Relation>, (bytes, lsn): (u64, Lsn)) {
        if bytes > 0 {
            let sum = self.sums.entry((lsn.0 >> self.shift, file)).or_default();
            *sum = (sum.0 + bytes, sum.1.max(lsn));
        }
    }

    fn coarsen(&mut self, shift: u32) {
        self.shift = shift;
        std::mem::take(&mut self.sums)
            .into_iter()
            .for_each(|((_, file), sum)| self.insert(file, sum));
    }

    fn keep_in_bounds(&mut self) {
        while self.sums.len() > MOST_SUMS && self.shift < u64::BITS - 1 {
            self.coarsen(self.shift + 1);
        }
    }

    pub(super) fn append(&mut self, later: Self) {
        self.end_run();
        if later.shift > self.shift {
            self.coarsen(later.shift);
        }
        for ((_, file), sum) in later.sums.into_iter().chain([later.run]) {
            self.insert(file, sum);
        }
        self.keep_in_bounds();
    }

    /// Returns a chart layer for each of the `most` tables that write the most WAL. `bars` gives
    /// each chart bar's range of cumulative record bytes, in ascending order. Where a cell (a range
    /// of LSNs) overlaps several bars, each relfilenode's bytes are assumed to be spread evenly in
    /// it.
    pub(super) fn layers(&self, bars: &[Range<f64>], names: &Names, most: usize) -> Vec<Layer> {
        let mut whole = self.clone();
        whole.end_run();
        let mut sums = Vec::from_iter(whole.sums);
        sums.sort_unstable_by_key(|(key, _)| *key);

        let (mut tables, mut start) = (BTreeMap::<_, (_, BTreeMap<usize, f64>)>::new(), 0.0);
        for cell in sums.chunk_by(|(one, _), (next, _)| one.0 == next.0) {
            let len = cell.iter().map(|(_, (bytes, _))| bytes).sum::<u64>() as f64;
            let first = bars.partition_point(|bar| bar.end <= start);
            let overlapped =
                bars.iter().enumerate().skip(first).take_while(|(_, bar)| bar.start < start + len);
            let shares = Vec::from_iter(overlapped.map(|(index, bar)| {
                (index, (bar.end.min(start + len) - bar.start.max(start)) / len)
            }));
            for &((_, file), (bytes, lsn)) in cell {
                let Some(file) = file else { continue };
                let table = names.whole_table_at(file, lsn).ok_or(file);
                let (_, by_bar) =
                    tables.entry(table.map(|name| name.key())).or_insert((table, BTreeMap::new()));
                for &(index, share) in &shares {
                    *by_bar.entry(index).or_default() += share * bytes as f64;
                }
            }
            start += len;
        }

        let mut tables = Vec::from_iter(
            tables
                .into_values()
                .map(|(table, by_bar)| (by_bar.values().sum::<f64>(), table, by_bar)),
        );
        tables.sort_by(|(one, ..), (other, ..)| other.total_cmp(one));
        let largest = tables.into_iter().take(most).filter(|(bytes, ..)| *bytes > 0.0);
        Vec::from_iter(largest.map(|(_, table, by_bar)| Layer {
            label: table.map_or_else(|file| file.to_string(), |name| name.short_label()),
            bytes:
                (0..bars.len()).map(|index| by_bar.get(&index).copied().unwrap_or(0.0)).collect(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_lands_in_the_bars_in_which_it_was_written() {
        let (mut mix, mut fork) = (Mix::default(), Mix::default());
        mix.add(Lsn(0), "1/2/3".parse().ok(), 100);
        fork.add(Lsn(1 << 20), "1/2/4".parse().ok(), 300);
        fork.add(Lsn(1 << 20), None, 100);
        mix.append(fork);
        let layers = mix.layers(&[0.0..100.0, 100.0..300.0, 300.0..500.0], &Names::default(), 5);
        let found = Vec::from_iter(layers.iter().map(|layer| (layer.label(), layer.bytes())));
        assert_eq!(found, [("1/2/4", &[0.0, 150.0, 150.0][..]), ("1/2/3", &[100.0, 0.0, 0.0])]);
    }
}
