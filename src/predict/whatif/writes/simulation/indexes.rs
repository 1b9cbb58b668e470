//! Simulates the index entries of a row operation.

use super::{FIRST_NEW_RANK, Page, SIMULATED_PAGES, Simulation};
use crate::rows::writes::{Facts, Form, Part, Role, Step};

/// Subtracting this many bytes from the length of a B-tree insert record gives the page space that
/// its index tuple takes, including the line pointer.
const ENTRY_OVERHEAD: f64 = 44.0;
/// The bytes that stay on the left page when a B-tree's rightmost leaf splits, at the default
/// fillfactor of 90.
const ORDERED_PAGE: f64 = 0.9 * 8152.0;
/// The WAL bytes of a rightmost leaf split: the tenth of the tuples that moves right, the record
/// headers, and the downlink inserted into the parent.
const ORDERED_SPLIT: f64 = 900.0;

impl Simulation<'_> {
    /// Adds an entry to an index that is simulated with ascending keys. With a `rank` (the row's
    /// position in insertion order), the entry goes beside the row's earlier entry, and the caller
    /// counts its record. With `None`, it is a new key and goes on the rightmost leaf.
    fn add_ordered_entry(&mut self, file: u32, rank: Option<u64>) {
        let record_len = self.trace.entries.get(&file).copied().unwrap_or_default().record_len();
        let in_page = (ORDERED_PAGE / (record_len - ENTRY_OVERHEAD).max(20.0)).floor().max(2.0);
        let appended = self.appended.entry(file).or_default();
        let position = rank.unwrap_or(FIRST_NEW_RANK + *appended);
        let key = (
            file,
            SIMULATED_PAGES + (position / in_page as u64 % u64::from(SIMULATED_PAGES)) as u32,
        );
        if rank.is_none() {
            *appended += 1;
            self.pages.entry(key).or_insert_with(|| Page { is_new: true, ..Page::default() });
            self.add_record(file, record_len + ORDERED_SPLIT / in_page);
        }
        self.change(key, Some(ORDERED_PAGE));
    }

    /// Counts a row operation's real index records in the simulated WAL, except those of dropped
    /// indexes. In an index simulated with ascending keys, the entry moves to another page: `rank`
    /// is an updated row's position in insertion order, used if the update leaves that index's key
    /// unchanged, and `None` for an insert.
    pub(super) fn keep_index_steps(&mut self, facts: &Facts, steps: &[Step], rank: Option<u64>) {
        for step in steps.iter().filter(|step| matches!(step.role, Role::Index | Role::IndexEntry))
        {
            let Some((_, Part::Index(bit))) = self.trace.units.owners[step.file as usize] else {
                continue;
            };
            let rank = rank.filter(|_| facts.blockers >> bit & 1 == 0);
            if self.edits.dropped >> bit & 1 == 1 {
                continue;
            } else if self.edits.ordered >> bit & 1 == 0 {
                self.keep(step, true);
                continue;
            }
            self.leave_out(step);
            // An entry for a new version of a row with an unchanged key causes the same page splits
            // and deletions whatever the key order, so its real records still count.
            if rank.is_some() && step.bytes > 0 && step.form != Form::Hint {
                self.add_record(step.file, step.bytes.into());
            }
            if step.role == Role::IndexEntry {
                self.add_ordered_entry(step.file, rank);
            }
        }
    }

    /// Adds an entry to each of the table's B-trees for an update that was really HOT but is not
    /// HOT in the simulation. The WAL has no such entries to copy, so each goes to an arbitrary
    /// page.
    pub(super) fn invent_index_steps(&mut self, facts: &Facts) {
        for &file in &self.trace.units.all[self.unit].files {
            if let Some(entries) = self.trace.entries.get(&file) {
                let page = (u64::from(facts.pages[0]) * 40_503 + u64::from(facts.offsets[0]))
                    % (u64::from(entries.last_page) + 1);
                self.change((file, page as u32), None);
                self.add_record(file, entries.record_len());
            }
        }
    }
}
