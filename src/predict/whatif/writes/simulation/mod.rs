//! Simulates one table's real row operations with some changes applied (a dropped index, another
//! fillfactor and so on), and adds up the WAL that they would write.
//!
//! The simulation keeps the LSN of each page's last change, to decide which records carry an FPI,
//! and each heap page's free space, to decide which updates are HOT. A row stays on its real page
//! unless a simulated update puts it elsewhere.

mod indexes;
mod pages;
mod update;

use foldhash::HashMap;

use super::space::Space;
use super::trace::{Summary, Trace};
use super::upkeep::Upkeep;
use crate::predict::whatif::edits::Edits;
use crate::rows::writes::{Action, Facts, Role, Step};
use crate::types::Xid;

/// The `Place::rank` (position in insertion order) of the first row inserted within the range. It
/// is high so that new rows come after all rows that already existed.
const FIRST_NEW_RANK: u64 = 1 << 34;
/// Pages that exist only in the simulation are numbered from here.
const SIMULATED_PAGES: u32 = 1 << 30;

/// The WAL that one relfilenode writes in a simulation.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spent {
    pub(super) records: f64,
    /// The bytes of the records, with padding and without FPIs.
    pub(super) bytes: f64,
    /// The number of FPIs whose length is not simulated. They get the relfilenode's mean FPI
    /// length.
    pub(super) usual_images: f64,
    /// The FPIs whose length is simulated: (their number, their total uncompressed bytes).
    pub(super) sized_images: (f64, f64),
}

#[derive(Default)]
struct Page {
    /// The LSN of the page's last change in the simulation.
    changed_at: u64,
    /// A lower fillfactor spreads this real page's rows over several pages. This is the chance that
    /// the next row changed is on one of those that has had no FPI since the redo point. `None`
    /// until a row of the page is changed in the current checkpoint cycle.
    further: Option<f32>,
    /// Whether the page is new and still empty, so that its first record needs no FPI.
    is_new: bool,
    /// Whether the simulation omits the page's latest real change, so that there are no hint bits
    /// to set and no `FPI_FOR_HINT` record.
    lacks_last_change: bool,
    /// Whether the page has had real changes and the simulation omits them all, so that a vacuum
    /// would find nothing to do on it.
    lacks_all_changes: bool,
    has_changes: bool,
    space: Option<Box<Space>>,
}

/// A row's location in the simulation, which may differ from its real one.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    page: u32,
    is_heap_only: bool,
    /// The row's position in insertion order, which is where its entry would lie in an index with
    /// ascending keys. It is 0 unless the simulation makes some index's keys ascending.
    rank: u64,
}

pub(super) struct Simulation<'t> {
    trace: &'t Trace,
    summary: &'t Summary,
    unit: usize,
    edits: Edits,
    /// `fillfactor` is the simulated fillfactor, from 0 to 1. `share` is the simulated fillfactor
    /// divided by the real one: how many rows a simulated page holds relative to a real page.
    fillfactor: f32,
    share: f32,
    /// LSNs: the start of the scanned range, and then each checkpoint's redo point within it.
    redo_points: &'t [u64],
    /// The LSN of the current operation, and the last redo point before it.
    now: (u64, u64),
    pages: HashMap<(u32, u32), Page>,
    /// The rows whose simulated page, heap-only status or rank differs from the real one, keyed by
    /// their real file number, block number and line pointer.
    rows: HashMap<(u32, u32, u16), Place>,
    /// The made-up heap page that currently receives new row versions which leave their page in the
    /// simulation but have no real page to go to.
    last_page: u32,
    inserted_rows: u64,
    /// For each relfilenode of an index whose keys are made ascending, the number of entries
    /// appended at its right end so far.
    appended: HashMap<u32, u64>,
    /// Picks which TOAST rewrites of a split column are avoided. Each rewrite adds the fraction of
    /// the column's rewrites that change little of the value, and whenever the sum reaches 1, that
    /// rewrite is omitted and 1 is subtracted.
    small_changes: f64,
    upkeep: HashMap<u32, Upkeep>,
    pub(super) spent: HashMap<u32, Spent>,
}

impl<'t> Simulation<'t> {
    pub(super) fn new(trace: &'t Trace, unit: usize, edits: Edits, redo_points: &'t [u64]) -> Self {
        let real = f32::from(trace.units.all[unit].fillfactor) / 100.0;
        let fillfactor = edits.fillfactor.map_or(real, |percent| f32::from(percent) / 100.0);
        let (now, pages, rows, inserted_rows, appended, small_changes, spent) = Default::default();
        let (summary, share, last_page) =
            (&trace.summaries[unit], fillfactor / real, SIMULATED_PAGES);
        Self {
            trace,
            summary,
            unit,
            edits,
            fillfactor,
            share,
            redo_points,
            now,
            pages,
            rows,
            last_page,
            inserted_rows,
            appended,
            small_changes,
            upkeep: HashMap::default(),
            spent,
        }
    }

    fn add_record(&mut self, file: u32, bytes: f64) {
        let spent = self.spent.entry(file).or_default();
        spent.records += 1.0;
        spent.bytes += bytes;
    }

    fn real_place(&self, facts: &Facts, version: usize, is_heap_only: bool) -> Place {
        let rows_in_page = 8192.0 / (self.summary.mean_tuple_len() + 4.0)
            * f64::from(self.fillfactor / self.share);
        let rank = (f64::from(facts.pages[version]) * rows_in_page
            + f64::from(facts.offsets[version]).min(rows_in_page)) as u64;
        Place {
            page: facts.pages[version],
            is_heap_only,
            rank: if self.edits.ordered == 0 { 0 } else { rank },
        }
    }

    fn take_row(&mut self, facts: &Facts) -> Place {
        let real = self.real_place(facts, 0, facts.was_heap_only);
        self.rows.remove(&(facts.file, facts.pages[0], facts.offsets[0])).unwrap_or(real)
    }

    fn put_row(&mut self, facts: &Facts, place: Place) {
        let key = (facts.file, facts.pages[1], facts.offsets[1]);
        if place == self.real_place(facts, 1, facts.is_hot) {
            self.rows.remove(&key);
        } else {
            self.rows.insert(key, place);
        }
    }

    /// The bytes of replica identity (the old row or its key) that the simulated record logs.
    fn identity_len(&self, facts: &Facts) -> u32 {
        match facts.identity_len {
            _ if self.edits.is_replica => 0,
            len if self.edits.has_default_identity => len.min(facts.key_len.into()),
            len => len,
        }
    }

    /// Counts an operation's real heap and TOAST records in the simulated WAL. The row's own heap
    /// record is applied to `page`, where the simulation has the row, in place of its real page.
    fn keep_table_steps(&mut self, facts: &Facts, steps: &[Step], page: u32) {
        for step in steps.iter().filter(|step| matches!(step.role, Role::Heap | Role::Toast)) {
            if step.role == Role::Toast || step.page != facts.pages[0] {
                self.keep(step, true);
                continue;
            } else if page != step.page {
                self.leave_out(step);
            }
            // `change_row` counts each call as a different row. An insert adds a new row, and a
            // lock stronger than `KEY SHARE` usually precedes a change to the same row, so those
            // use `change`.
            _ = if matches!(facts.action, Action::Delete | Action::LockKeyShare) {
                self.change_row((step.file, page))
            } else {
                self.change((step.file, page), None)
            };
            self.add_record(
                step.file,
                step.bytes.saturating_sub(facts.identity_len - self.identity_len(facts)).into(),
            );
        }
    }

    pub(super) fn apply(&mut self, facts: &Facts, steps: &[Step]) {
        self.now = (
            facts.lsn,
            self.redo_points
                [self.redo_points.partition_point(|&redo| redo <= facts.lsn).saturating_sub(1)],
        );
        if matches!(facts.action, Action::Other | Action::Vacuum) {
            if facts.action == Action::Vacuum
                && let Some(page) = self.pages.get_mut(&(facts.file, facts.pages[0]))
                && let Some(space) = &mut page.space
            {
                space.vacuum();
            }
            return steps.iter().for_each(|step| self.keep(step, false));
        }
        steps.iter().filter(|step| step.role == Role::Heap).for_each(|step| _ = self.see(step));
        for version in (0..2).filter(|&version| facts.fills[version].pointers > 0) {
            let page = self.pages.entry((facts.file, facts.pages[version])).or_default();
            page.space.get_or_insert_with(|| Box::new(Space::of(facts.fills[version], self.share)));
        }
        let key = (facts.file, facts.pages[0]);
        match facts.action {
            Action::IdleCommit if self.edits.skips_no_ops => {}
            Action::IdleCommit => {
                self.add_record(self.trace.units.all[self.unit].files[0], facts.data_len.into())
            }
            Action::Prune if self.pages.get(&key).is_some_and(|page| page.space.is_some()) => {
                self.prune(key, facts, false)
            }
            Action::Prune => steps.iter().for_each(|step| self.keep(step, false)),
            Action::Update => self.update(facts, steps),
            Action::Insert => {
                // Only updates depend on free space, or on where a row is.
                if self.summary.updates > 0 {
                    let share = self.share;
                    self.space(key)
                        .add(f32::from(facts.lens[1]) * share, f32::from(facts.rows) * share);
                    let rank = if self.edits.ordered == 0 {
                        0
                    } else {
                        FIRST_NEW_RANK + self.inserted_rows
                    };
                    self.put_row(facts, Place { page: key.1, is_heap_only: false, rank });
                }
                self.inserted_rows += u64::from(facts.rows);
                self.keep_table_steps(facts, steps, key.1);
                self.keep_index_steps(facts, steps, None);
            }
            Action::Delete => {
                let place = self.take_row(facts);
                if self.summary.updates > 0 {
                    self.prune((key.0, place.page), facts, true);
                    self.space((key.0, place.page)).remove(
                        Xid(facts.xid),
                        facts.lens[0].into(),
                        place.is_heap_only,
                        true,
                    );
                }
                self.keep_table_steps(facts, steps, place.page);
            }
            _ => self.keep_table_steps(
                facts,
                steps,
                self.rows.get(&(key.0, key.1, facts.offsets[0])).map_or(key.1, |place| place.page),
            ),
        }
    }
}
