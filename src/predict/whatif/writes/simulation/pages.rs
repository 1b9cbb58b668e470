//! Follows the simulated pages: which changes need an FPI, and when a heap page is pruned.

use super::{Page, Simulation};
use crate::predict::whatif::writes::space::Space;
use crate::predict::whatif::writes::upkeep::Upkeep;
use crate::rows::writes::{Facts, Form, Role, Step};
use crate::types::Xid;

/// The bytes of a prune record: (its fixed part, the bytes added for each tuple that it removes).
const PRUNE_RECORD: (f64, f64) = (56.0, 3.0);

impl Simulation<'_> {
    /// Returns the simulated state of the page that a real record references, creating it on first
    /// sight. It is called whether the simulation keeps or omits that record.
    pub(super) fn see(&mut self, step: &Step) -> &mut Page {
        // If the real record has no FPI and no checkpoint has started in the range yet, the page
        // already had its FPI for this checkpoint cycle before the range began.
        let is_first_cycle = self.trace.redo_points.first().is_none_or(|&redo| self.now.0 < redo);
        let changed_at = if step.image == 0 && is_first_cycle { self.redo_points[0] } else { 0 };
        let page = self
            .pages
            .entry((step.file, step.page))
            .or_insert_with(|| Page { changed_at, ..Page::default() });
        if step.form == Form::StartsPage {
            *page = Page {
                is_new: true,
                space: page.space.take().map(|_| Box::default()),
                ..Page::default()
            };
        }
        page
    }

    /// The upkeep of the index that a block reference is to, unless that is a B-tree or no index.
    fn upkeep_of(&mut self, step: &Step) -> Option<&mut Upkeep> {
        let is_other_index =
            step.role == Role::Index && !self.trace.entries.contains_key(&step.file);
        is_other_index.then(|| self.upkeep.entry(step.file).or_default())
    }

    pub(super) fn leave_out(&mut self, step: &Step) {
        self.upkeep_of(step).into_iter().for_each(|it| it.count_entry(false));
        let page = self.see(step);
        (page.lacks_last_change, page.lacks_all_changes) = (true, !page.has_changes);
    }

    /// Marks a page as changed now. If that is its first change since the redo point, counts an FPI
    /// and returns true. `len` is the FPI's uncompressed length in bytes; with `None`, it is taken
    /// from the page's simulated contents, or else from the relfilenode's mean.
    fn touch(&mut self, (file, number): (u32, u32), len: Option<f64>) -> bool {
        let (page, (lsn, redo)) = (self.pages.entry((file, number)).or_default(), self.now);
        let needs_image = page.changed_at < redo && !page.is_new;
        if page.changed_at < redo {
            page.further = None;
        }
        (page.changed_at, page.is_new) = (page.changed_at.max(lsn), false);
        if needs_image {
            let spent = self.spent.entry(file).or_default();
            match len.or(page.space.as_ref().map(|space| space.used().into())) {
                Some(len) => {
                    spent.sized_images = (spent.sized_images.0 + 1.0, spent.sized_images.1 + len)
                }
                None => spent.usual_images += 1.0,
            }
        }
        needs_image
    }

    /// Like `touch`, for a change that a row operation causes: also notes that the page now has
    /// work for hint bits and vacuum. Returns whether the change needs an FPI.
    pub(super) fn change(&mut self, key: (u32, u32), len: Option<f64>) -> bool {
        let needs_image = self.touch(key, len);
        let page = self.pages.entry(key).or_default();
        (page.has_changes, page.lacks_last_change, page.lacks_all_changes) = (true, false, false);
        needs_image
    }

    /// Marks the heap page of an existing row as changed, and returns whether that needs an FPI. A
    /// lower fillfactor would spread the real page's rows over several pages, so each further row
    /// changed in the same checkpoint cycle adds a fraction of an FPI: the shrinking chance that it
    /// is the first change to another of those pages.
    pub(super) fn change_row(&mut self, key: (u32, u32)) -> bool {
        let needs_image = self.change(key, None);
        let (page, apart) = (self.pages.entry(key).or_default(), (1.0 - self.share).max(0.0));
        if apart > 0.0 {
            let further =
                f64::from(page.further.replace(page.further.unwrap_or(1.0) * apart).unwrap_or(0.0));
            let len = page.space.as_ref().map_or(8192.0 * self.fillfactor, |space| space.used());
            let sized = &mut self.spent.entry(key.0).or_default().sized_images;
            *sized = (sized.0 + further, sized.1 + further * f64::from(len));
        }
        needs_image
    }

    /// Counts a real record's block reference in the simulated WAL, deciding anew whether it has an
    /// FPI. `is_for_a_row` is false for maintenance such as vacuum and hint bits, whose records are
    /// omitted if the changes that caused them were omitted.
    pub(super) fn keep(&mut self, step: &Step, is_for_a_row: bool) {
        if let Some(upkeep) = self.upkeep_of(step) {
            if is_for_a_row {
                upkeep.count_entry(true);
            } else if !upkeep.keeps_next() {
                return;
            }
        }
        let (page, key) = (self.see(step), (step.file, step.page));
        let is_kept = match step.form {
            Form::Hint => (is_for_a_row || !page.lacks_last_change) && self.touch(key, None),
            _ if !is_for_a_row && page.lacks_all_changes => false,
            Form::Mention => true,
            Form::Always => {
                page.changed_at = 0;
                self.change(key, None)
            }
            _ => {
                _ = if is_for_a_row { self.change(key, None) } else { self.touch(key, None) };
                true
            }
        };
        if is_kept && step.bytes > 0 {
            self.add_record(step.file, step.bytes.into());
        }
    }

    pub(super) fn space(&mut self, key: (u32, u32)) -> &mut Space {
        let page = self.pages.entry(key).or_default();
        page.space.get_or_insert_with(|| {
            Box::new(if page.is_new { Space::default() } else { Space::filled_to(self.fillfactor) })
        })
    }

    /// Prunes a simulated heap page, if it has dead tuples to remove. With `only_if_asked`, does so
    /// only if the page is full enough for `heap_page_prune_opt` to prune it.
    pub(super) fn prune(&mut self, key: (u32, u32), facts: &Facts, only_if_asked: bool) {
        let fillfactor = self.fillfactor;
        let horizon = Some(Xid(facts.horizon)).filter(|xid| xid.0 != 0);
        let space = self.space(key);
        if (!only_if_asked || space.asks_for_pruning(fillfactor))
            && let Some(tuples) = space.prune(horizon)
        {
            self.touch(key, None);
            self.add_record(key.0, PRUNE_RECORD.0 + PRUNE_RECORD.1 * f64::from(tuples));
        }
    }
}
