//! Simulates an update: whether it is skipped or HOT, where the new version goes, and what it logs.

use super::{Page, Place, Simulation};
use crate::rows::writes::{Facts, Form, Role, Step};
use crate::types::Xid;

/// The bytes of a heap update record without its tuple data: the header, one block reference, and
/// `xl_heap_update`.
const UPDATE_RECORD: u32 = 60;
/// The bytes of a second block reference to the same relfilenode.
const SECOND_BLOCK: u32 = 8;
const LOCK_RECORD: f64 = 56.0;

impl Simulation<'_> {
    /// If splitting the column would avoid this update's rewrite of a TOAST value, returns the
    /// bytes that the update would log in the heap tuple instead. `None` if no rewrite is avoided.
    fn avoided_rewrite(&mut self, facts: &Facts) -> Option<u16> {
        let rewrites = self
            .summary
            .rewrites
            .get(&facts.rewritten)
            .filter(|_| self.edits.split.contains(&facts.rewritten))?;
        self.small_changes += rewrites.small_share();
        (self.small_changes >= 1.0)
            .then(|| self.small_changes -= 1.0)
            .map(|()| rewrites.changed_len())
    }

    /// The heap page for a new row version that does not fit on page `from`: the page that it
    /// really went to if the real update changed pages too, and otherwise a made-up page.
    fn destination(&mut self, facts: &Facts, from: u32) -> u32 {
        if facts.pages[0] != facts.pages[1] && facts.pages[1] != from {
            self.prune((facts.file, facts.pages[1]), facts, true);
            return facts.pages[1];
        }
        let (fillfactor, last) = (self.fillfactor, (facts.file, self.last_page));
        if self.last_page == from
            || !self.pages.contains_key(&last)
            || !self.space(last).fits(facts.lens[1].into(), fillfactor)
        {
            self.last_page += 1;
            self.pages
                .insert((facts.file, self.last_page), Page { is_new: true, ..Page::default() });
        }
        self.last_page
    }

    pub(super) fn update(&mut self, facts: &Facts, steps: &[Step]) {
        let (old, file) = (self.take_row(facts), facts.file);
        self.prune((file, old.page), facts, true);
        let is_skipped = facts.is_no_op && self.edits.skips_no_ops;
        let avoided = if is_skipped { None } else { self.avoided_rewrite(facts) };
        for step in steps {
            match step.role {
                Role::Toast if !is_skipped && avoided.is_none() => self.keep(step, true),
                Role::Heap if !is_skipped && step.page & Step::OTHER_FORK != 0 => {
                    self.keep(step, true)
                }
                // Omit the real heap record, since a simulated one is added below. `apply` has
                // already reset any page that it initializes, so `Form::Change` avoids a second
                // reset.
                Role::Heap => self.leave_out(&Step { form: Form::Change, ..*step }),
                Role::Toast => self.leave_out(step),
                _ => {}
            }
        }
        let [old_len, new_len] = facts
            .lens
            .map(|len| if len > 0 { f32::from(len) } else { self.summary.mean_tuple_len() as f32 });
        // Whether the new version stays on the old one's page. If its length is unknown, free space
        // cannot decide that, so follow what the real update did.
        let stays = if facts.lens[1] > 0 {
            self.space((file, old.page)).fits(new_len, 1.0)
        } else {
            facts.pages[0] == facts.pages[1]
        };
        let is_hot = stays && facts.blockers & !self.edits.dropped == 0;
        if is_skipped || (is_hot && !facts.is_hot) {
            steps
                .iter()
                .filter(|step| matches!(step.role, Role::Index | Role::IndexEntry))
                .for_each(|step| self.leave_out(step));
        } else {
            self.keep_index_steps(facts, steps, Some(old.rank));
        }
        if is_skipped {
            return self.put_row(facts, old);
        } else if facts.is_hot && !is_hot {
            self.invent_index_steps(facts);
        }
        let page = if stays { old.page } else { self.destination(facts, old.page) };
        self.space((file, old.page)).is_full |= !stays;
        self.space((file, old.page)).remove(Xid(facts.xid), old_len, old.is_heap_only, !is_hot);
        let is_locked_first = !stays || facts.has_toast;
        if is_locked_first {
            self.change_row((file, old.page));
            self.add_record(file, LOCK_RECORD);
        }
        self.space((file, page)).add(new_len, 1.0);
        let has_image = if is_locked_first {
            self.change((file, page), None)
        } else {
            self.change_row((file, page))
        };
        let is_logical = facts.is_logical && !self.edits.is_replica;
        let data_len = match facts.data_len {
            _ if has_image && !is_logical => 0,
            len if stays && !is_logical => len.saturating_sub(facts.shared_len),
            len => len,
        };
        let len = UPDATE_RECORD
            + if stays { 0 } else { SECOND_BLOCK }
            + u32::from(data_len)
            + u32::from(avoided.unwrap_or(0))
            + self.identity_len(facts);
        self.add_record(file, len.next_multiple_of(8).into());
        self.put_row(facts, Place { page, is_heap_only: is_hot, ..old });
    }
}
