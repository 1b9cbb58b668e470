//! One reorder buffer with one memory limit.
//!
//! After each change, while the buffer is at or over its limit, one whole transaction is evicted.
//! With streaming, the largest top-level transaction that has no partial change is streamed.
//! Otherwise the largest transaction or subtransaction, by its own bytes, is spilled to disk.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::change::{Changes, Role};
use super::summary::{Culprit, Simulation};
use crate::totals::bytes_by_relation::BytesByRelation;
use crate::totals::largest::Largest;
use crate::txn::by_xid::{ByXid, sorted};
use crate::types::Xid;

const CULPRITS: usize = 100;

/// What the reorder buffer holds for one top-level xid or subxid, not counting its subtransactions.
#[derive(Clone, Debug, Default)]
struct XidChanges {
    bytes: u64,
    tables: BytesByRelation,
    is_on_disk: bool,
    was_on_disk: bool,
    /// Whether this xid has grown since it was last pushed onto the heap of spill candidates.
    has_grown: bool,
}

/// A top-level transaction and its subtransactions.
#[derive(Clone, Debug, Default)]
struct TransactionTree {
    own: XidChanges,
    subs: ByXid<XidChanges>,
    /// The subxids that may have changes in memory.
    holding: Vec<Xid>,
    /// The xids, including the top-level one, that may have changes spilled to disk.
    on_disk: Vec<Xid>,
    bytes: u64,
    is_in_mid_change: bool,
    has_rows: bool,
    is_streamed: bool,
    /// Whether this transaction has changed since it was last pushed onto the heap of stream
    /// candidates.
    has_changed: bool,
    spill_bytes: u64,
    stream_bytes: u64,
    evicted_tables: BytesByRelation,
}

impl TransactionTree {
    fn part(&mut self, top: Xid, xid: Xid) -> Option<&mut XidChanges> {
        if xid == top { Some(&mut self.own) } else { self.subs.get_mut(&xid) }
    }

    fn note_change(&mut self, top: Xid, changed: &mut Vec<Xid>) {
        if !std::mem::replace(&mut self.has_changed, true) {
            changed.push(top);
        }
    }

    fn can_stream(&self) -> bool {
        self.has_rows && !self.is_in_mid_change
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Buffer {
    pub(super) streaming: bool,
    bytes: u64,
    pub(super) peak: u64,
    trees: ByXid<TransactionTree>,
    /// Spill candidates, as (bytes in memory, xid, top-level xid), largest first. An entry is
    /// stale, and is skipped, once the xid's current size differs from the entry's.
    candidates: BinaryHeap<(u64, Xid, Xid)>,
    grown: Vec<(Xid, Xid)>,
    /// Stream candidates, as (bytes, top-level xid). The lowest xid wins a tie.
    stream_candidates: BinaryHeap<(u64, Reverse<Xid>)>,
    changed: Vec<Xid>,
    /// The total length of the candidate heaps and lists beyond which stale entries are removed.
    tidy_at: usize,
    result: Simulation,
    spilled_tables: BytesByRelation,
    streamed_tables: BytesByRelation,
    culprits: Largest<Culprit>,
}

impl Buffer {
    pub(super) fn new(work_mem: u64) -> Self {
        let result = Simulation { work_mem, ..Simulation::default() };
        Self { result, culprits: Largest::new(CULPRITS), ..Self::default() }
    }

    pub(super) fn open(&self) -> usize {
        self.trees.len()
    }

    /// Adds the changes of `changes.xid`, whose top-level xid is `top`. Then commits `top` if
    /// `changes.then_commits` is set.
    #[inline]
    pub(super) fn add(&mut self, top: Xid, changes: &Changes) {
        let with_all = self.bytes + u64::from(changes.size) * u64::from(changes.count);
        // Fast path: a whole transaction that fits in memory affects only the peak.
        let fits = with_all < self.result.work_mem;
        if changes.then_commits && fits && !self.trees.contains_key(&top) {
            self.peak = self.peak.max(with_all);
            return;
        }
        let mut left = u64::from(changes.count);
        while left > 0 {
            left -= self.add_some(top, changes, left);
        }
        if changes.then_commits {
            self.commit(top);
        }
    }

    /// Adds up to `most` of the changes, stopping when an eviction is due. Returns how many it
    /// added.
    fn add_some(&mut self, top: Xid, changes: &Changes, most: u64) -> u64 {
        let (tree, xid, size) =
            (self.trees.entry(top).or_default(), changes.xid, u64::from(changes.size));
        let part = if xid == top { &mut tree.own } else { tree.subs.entry(xid).or_default() };
        let may_stream_at_once = self.streaming && part.is_on_disk;
        let count = if may_stream_at_once {
            1
        } else {
            (self.result.work_mem - self.bytes).div_ceil(size).min(most)
        };
        if part.bytes == 0 && xid != top {
            tree.holding.push(xid);
        }
        if !std::mem::replace(&mut part.has_grown, true) {
            self.grown.push((xid, top));
        }
        if let Some(table) = changes.table {
            part.tables.add(table, count * size);
        }
        part.bytes += count * size;
        tree.bytes += count * size;
        self.bytes += count * size;
        self.peak = self.peak.max(self.bytes);
        tree.has_rows |= changes.is_streamable;
        match changes.role {
            Role::StartsPartialChange => tree.is_in_mid_change = true,
            Role::EndsPartialChange => tree.is_in_mid_change = false,
            Role::Plain | Role::Internal => {}
        }
        if self.streaming {
            tree.note_change(top, &mut self.changed);
        }
        // A transaction that was spilled during a partial change is streamed as soon as the change
        // is complete.
        if may_stream_at_once && tree.can_stream() {
            self.stream(top);
        }
        while self.bytes >= self.result.work_mem && self.evict() {}
        if self.listed() > self.tidy_at {
            self.tidy();
        }
        count
    }

    fn size_of(&mut self, xid: Xid, top: Xid) -> u64 {
        self.trees.get_mut(&top).and_then(|tree| tree.part(top, xid)).map_or(0, |part| part.bytes)
    }

    fn listed(&self) -> usize {
        self.grown.len() + self.candidates.len() + self.changed.len() + self.stream_candidates.len()
    }

    fn is_streamable(&self, (bytes, Reverse(top)): (u64, Reverse<Xid>)) -> bool {
        bytes > 0
            && self.trees.get(&top).is_some_and(|tree| tree.bytes == bytes && tree.can_stream())
    }

    fn gather_candidates(&mut self) {
        for top in self.changed.drain(..) {
            if let Some(tree) = self.trees.get_mut(&top) {
                tree.has_changed = false;
                self.stream_candidates.push((tree.bytes, Reverse(top)));
            }
        }
        for (xid, top) in self.grown.drain(..) {
            if let Some(part) = self.trees.get_mut(&top).and_then(|tree| tree.part(top, xid)) {
                part.has_grown = false;
                self.candidates.push((part.bytes, xid, top));
            }
        }
    }

    fn tidy(&mut self) {
        self.gather_candidates();
        let mut candidates = std::mem::take(&mut self.candidates).into_sorted_vec();
        candidates.dedup();
        candidates.retain(|&(bytes, xid, top)| bytes > 0 && bytes == self.size_of(xid, top));
        self.candidates = candidates.into();
        let mut candidates = std::mem::take(&mut self.stream_candidates).into_sorted_vec();
        candidates.dedup();
        candidates.retain(|&candidate| self.is_streamable(candidate));
        self.stream_candidates = candidates.into();
        self.tidy_at = 2 * self.listed() + 256;
    }

    fn evict(&mut self) -> bool {
        self.gather_candidates();
        while let Some(candidate @ (_, Reverse(top))) = self.stream_candidates.pop() {
            if self.is_streamable(candidate) {
                self.stream(top);
                return true;
            }
        }
        while let Some((bytes, xid, top)) = self.candidates.pop() {
            if bytes > 0 && bytes == self.size_of(xid, top) {
                self.spill(xid, top);
                return true;
            }
        }
        false
    }

    /// Spills `xid` to disk. Spilling a top-level transaction also spills its subtransactions.
    fn spill(&mut self, xid: Xid, top: Xid) {
        let Some(tree) = self.trees.get_mut(&top) else { return };
        if self.streaming {
            tree.note_change(top, &mut self.changed);
        }
        let subs = if xid == top { std::mem::take(&mut tree.holding) } else { Vec::new() };
        for xid in subs.into_iter().chain([xid]) {
            let part = if xid == top { Some(&mut tree.own) } else { tree.subs.get_mut(&xid) };
            let Some(part) = part else { continue };
            let bytes = std::mem::take(&mut part.bytes);
            self.result.spills.transactions += u64::from(bytes > 0 && !part.was_on_disk);
            self.result.spills.count += u64::from(bytes > 0);
            self.result.spills.bytes += bytes;
            self.spilled_tables.add_all(&part.tables);
            tree.evicted_tables.add_all(&part.tables);
            part.tables.clear();
            if !part.is_on_disk {
                tree.on_disk.push(xid);
            }
            (part.is_on_disk, part.was_on_disk) = (true, true);
            (tree.bytes, tree.spill_bytes, self.bytes) =
                (tree.bytes - bytes, tree.spill_bytes + bytes, self.bytes - bytes);
        }
    }

    /// Spills the remaining changes of every xid that is partly on disk, as the server does before
    /// it reads a transaction's changes back in order.
    fn spill_the_rest(&mut self, top: Xid) {
        let Some(tree) = self.trees.get_mut(&top) else { return };
        let on_disk = if tree.own.is_on_disk { vec![top] } else { tree.on_disk.clone() };
        on_disk.into_iter().for_each(|xid| self.spill(xid, top));
    }

    fn stream(&mut self, top: Xid) {
        let Some(tree) = self.trees.get_mut(&top) else { return };
        self.result.streams.transactions +=
            u64::from(!std::mem::replace(&mut tree.is_streamed, true));
        self.result.streams.count += 1;
        self.result.streams.bytes += tree.bytes;
        tree.stream_bytes += tree.bytes;
        tree.holding.sort_unstable();
        tree.holding.dedup();
        let subs = tree.holding.iter().filter_map(|xid| tree.subs.get(xid));
        for part in subs.chain([&tree.own]) {
            self.streamed_tables.add_all(&part.tables);
            tree.evicted_tables.add_all(&part.tables);
        }
        self.spill_the_rest(top);
        let Some(tree) = self.trees.get_mut(&top) else { return };
        for xid in [std::mem::take(&mut tree.holding), std::mem::take(&mut tree.on_disk), vec![top]]
            .concat()
        {
            if let Some(part) = tree.part(top, xid) {
                (part.bytes, part.is_on_disk) = (0, false);
                part.tables.clear();
            }
        }
        self.bytes -= std::mem::take(&mut tree.bytes);
    }

    /// Moves the changes of `subxid`, which until now looked like a top-level transaction, under
    /// its real top-level transaction (`ReorderBufferAssignChild`).
    pub(super) fn adopt(&mut self, subxid: Xid, top: Xid) {
        let Some(mut child) = self.trees.swap_remove(&subxid) else { return };
        let tree = self.trees.entry(top).or_default();
        tree.bytes += child.bytes;
        tree.spill_bytes += child.spill_bytes;
        tree.evicted_tables.add_all(&child.evicted_tables);
        tree.holding.push(subxid);
        tree.on_disk.extend(child.own.is_on_disk.then_some(subxid));
        // The subxid's entries among the spill candidates name it as top-level, so they are now
        // stale.
        child.own.has_grown = true;
        self.grown.push((subxid, top));
        tree.subs.insert(subxid, child.own);
    }

    pub(super) fn commit(&mut self, top: Xid) {
        match self.trees.get(&top) {
            Some(tree) if tree.is_streamed => self.stream(top),
            Some(tree) if !tree.on_disk.is_empty() => self.spill_the_rest(top),
            _ => {}
        }
        self.discard(top, top);
    }

    /// Frees a subtransaction, or, if `xid == top`, the transaction and all its subtransactions.
    pub(super) fn discard(&mut self, xid: Xid, top: Xid) {
        if xid != top {
            let Some(tree) = self.trees.get_mut(&top) else { return };
            let bytes = tree.subs.swap_remove(&xid).map_or(0, |part| part.bytes);
            (tree.bytes, self.bytes) = (tree.bytes - bytes, self.bytes - bytes);
            if self.streaming {
                tree.note_change(top, &mut self.changed);
            }
        } else if let Some(tree) = self.trees.swap_remove(&top) {
            self.bytes -= tree.bytes;
            let TransactionTree { spill_bytes, stream_bytes, evicted_tables, .. } = tree;
            if spill_bytes + stream_bytes > 0 {
                self.culprits.offer(spill_bytes + stream_bytes, || {
                    let chief_table =
                        evicted_tables.largest_first().first().map(|(table, _)| *table);
                    Culprit { xid, spill_bytes, stream_bytes, chief_table }
                });
            }
        }
    }

    pub(super) fn discard_all(&mut self, is_over: impl Fn(Xid) -> bool) {
        sorted(self.trees.keys().copied().filter(|&top| is_over(top)))
            .into_iter()
            .for_each(|top| self.discard(top, top));
    }

    pub(super) fn into_simulation(mut self) -> Simulation {
        self.discard_all(|_| true);
        Simulation {
            culprits: self.culprits.into_sorted(),
            spilled_tables: self.spilled_tables.largest_first(),
            streamed_tables: self.streamed_tables.largest_first(),
            ..self.result
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `count` changes of 100 bytes each.
    fn changes(xid: u32, count: u32, role: Role) -> Changes {
        Changes {
            xid: Xid(xid),
            database: crate::types::Oid(5),
            table: None,
            role,
            is_streamable: true,
            size: 100,
            count,
            then_commits: false,
        }
    }

    fn add(buffer: &mut Buffer, xid: u32, count: u32) {
        buffer.add(Xid(xid), &changes(xid, count, Role::Plain));
    }

    #[test]
    fn the_largest_transaction_is_spilled_at_the_limit_and_its_rest_at_commit() {
        let mut buffer = Buffer::new(1000);
        add(&mut buffer, 1, 6);
        add(&mut buffer, 2, 4);
        assert_eq!((buffer.result.spills.bytes, buffer.bytes), (600, 400));
        add(&mut buffer, 1, 2);
        [1, 2].into_iter().for_each(|xid| buffer.commit(Xid(xid)));
        let spills = buffer.result.spills;
        assert_eq!((spills.transactions, spills.count, spills.bytes, buffer.bytes), (1, 2, 800, 0));
    }

    #[test]
    fn a_subtransaction_that_is_linked_late_is_freed_with_its_top() {
        let mut buffer = Buffer::new(1000);
        for top in [10, 20, 30] {
            add(&mut buffer, top + 1, 6);
            buffer.adopt(Xid(top + 1), Xid(top));
            buffer.commit(Xid(top));
        }
        assert_eq!((buffer.result.spills.count, buffer.peak, buffer.open()), (0, 600, 0));
    }

    #[test]
    fn a_transaction_in_the_middle_of_a_toasted_row_is_spilled_and_not_streamed() {
        for (role, streamed, spilled) in
            [(Role::Plain, 1000, 0), (Role::StartsPartialChange, 0, 1000)]
        {
            let mut buffer = Buffer { streaming: true, ..Buffer::new(1000) };
            buffer.add(Xid(1), &changes(1, 10, role));
            assert_eq!(
                (buffer.result.streams.bytes, buffer.result.spills.bytes),
                (streamed, spilled)
            );
        }
    }
}
