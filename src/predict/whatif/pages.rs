//! Follows every page under simulated checkpoints, to find the FPIs that are added and removed.
//!
//! A page needs an FPI at its first change after a redo point. The simulation advances in steps of
//! WAL, and checkpoints start only between steps, so only a page's first change in a step matters.

use std::num::NonZeroU16;
use std::sync::Arc;

use foldhash::HashMap;

use super::checkpoints::{Cause, Checkpoint, Clock};
use super::compress::HOLE_HEADER;
use super::notes::{
    EARLIER, FIRST_STEP, IN_FIRST_CYCLE, PageEvent, PageId, Reason, Resize, STEP, Touch, WHOLE,
    step_at,
};
use super::schedule::{Moment, Schedule};
use super::survey::ImageSizing;
use crate::format::block::Image;
use crate::predict::savings::WITH_PAGE_HEADERS;
use crate::read::deferred::Sequential;

/// The bytes of `XLogRecordBlockImageHeader`.
const IMAGE_HEADER: f64 = 5.0;

/// The mean alignment padding in bytes, assumed for a record whose length is not known. Even a few
/// bytes per record add up, which shifts where `max_wal_size` triggers a checkpoint and so changes
/// many FPIs.
const MEAN_PADDING: f64 = 3.5;

/// The FPIs, records and bytes that moving the checkpoints adds. Any field may be negative.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shift {
    pub(super) images: i64,
    pub(super) compressed_images: i64,
    pub(super) records: i64,
    pub(super) image_bytes: f64,
    pub(super) other_bytes: f64,
}

/// The simulated checkpoints of one scenario (a set of changes), and the FPIs they add or remove.
#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub(super) schedule: Schedule,
    /// How to size each relfilenode's FPIs, in the order of `Survey::files`. `None` for one that
    /// writes no FPIs in this scenario.
    files: Vec<Option<ImageSizing>>,
    pub(super) shift: Shift,
    /// The number of the step (`STEP` bytes of real WAL) with the latest simulated redo point.
    redo: u32,
    /// The record bytes so far, without FPIs and `shift`. They are in 16.16 fixed point, so that
    /// the sum does not depend on the order of additions.
    grown: u64,
    kept_images: f64,
    /// The factor by which the scenario's changes to how rows are written scale the WAL's size, and
    /// so how soon `max_wal_size` is reached.
    scale: f64,
    /// The redo points of the simulated checkpoints, as LSNs of the real WAL.
    pub(super) redo_points: Vec<u64>,
}

impl Trial {
    pub(super) fn new(schedule: Schedule, files: Vec<Option<ImageSizing>>, scale: f64) -> Self {
        Self {
            schedule,
            files,
            shift: Shift::default(),
            redo: IN_FIRST_CYCLE,
            grown: 0,
            kept_images: 0.0,
            scale,
            redo_points: Vec::new(),
        }
    }

    fn bytes(&self) -> f64 {
        let records = self.grown as f64 / f64::from(WHOLE);
        (records + self.kept_images + self.shift.image_bytes + self.shift.other_bytes)
            * WITH_PAGE_HEADERS
            * self.scale
    }

    /// Counts an added or a removed FPI if this block reference needs one under the simulated
    /// checkpoints but had none, or the reverse. `is_forced` means that it has an FPI regardless of
    /// when checkpoints start. `data_len` is the bytes of block data and padding that the record has
    /// when it carries no FPI.
    fn touch(&mut self, touch: &Touch, page: Page, is_forced: bool, data_len: f64) {
        let Some(&Some(file)) = self.files.get(touch.page.file as usize) else { return };
        let has_image = touch.image.is_some();
        let (len, padding) = match (touch.image, page.raw_len) {
            (Some(real), _) if file.keeps_compression => (real.stored.into(), touch.padding.into()),
            (_, Some(raw)) => (f64::from(raw.get()) * file.ratio, MEAN_PADDING),
            (_, None) => (file.mean_len, MEAN_PADDING),
        };
        if has_image {
            self.kept_images += len + padding - f64::from(touch.padding);
        }
        let more = i64::from(is_forced || page.step < self.redo) - i64::from(has_image);
        let (shift, sign) = (&mut self.shift, more as f64);
        shift.images += more;
        shift.compressed_images += more * i64::from(file.is_compressed);
        shift.image_bytes += sign * len;
        shift.other_bytes += sign * if file.is_compressed { f64::from(HOLE_HEADER) } else { 0.0 };
        if let Reason::Hint { headers } = touch.reason {
            shift.records += more;
            shift.other_bytes += sign * (f64::from(headers) + padding);
        } else {
            shift.other_bytes += sign * (IMAGE_HEADER + padding - data_len);
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Page {
    /// The number of the step (`STEP` bytes of real WAL) in which the page was last changed.
    step: u32,
    /// The uncompressed length that an FPI of the page would have now, if known.
    raw_len: Option<NonZeroU16>,
}

impl Page {
    fn resize(&mut self, resize: Resize) {
        let len = match resize {
            Resize::Same => return,
            Resize::By(more) => self.raw_len.map_or(0, |len| len.get().saturating_add(more)),
            Resize::To(len) => len,
            Resize::Unknown => 0,
        };
        self.raw_len = NonZeroU16::new(len.min(Image::PAGE_SIZE as u16));
    }
}

#[derive(Clone, Debug)]
pub(super) struct Pages {
    pub(super) trials: Vec<Trial>,
    start: u64,
    clock: Arc<Clock>,
    /// The real checkpoints that have not been reached yet, in reverse order.
    checkpoints: Vec<Checkpoint>,
    real_redo: u32,
    /// The number of the step (`STEP` bytes of real WAL) in which the last real checkpoint
    /// finished. After it, another checkpoint may have started whose record is not in the WAL.
    last_finished: u32,
    step: u32,
    pages: HashMap<PageId, Page>,
    /// For each file and `Touch::shape`: the number of references without an FPI, and the total
    /// bytes of their data and padding.
    data_lens: HashMap<(u32, u32), (u64, u64)>,
}

impl Pages {
    pub(super) fn new(
        trials: Vec<Trial>,
        start: u64,
        clock: Arc<Clock>,
        checkpoints: &[Checkpoint],
    ) -> Self {
        let last_finished = checkpoints.last().map_or(FIRST_STEP, |last| step_at(last.end, start));
        let checkpoints = checkpoints.iter().rev().filter(|it| it.redo >= start).copied().collect();
        let (pages, data_lens) = Default::default();
        Self {
            trials,
            start,
            clock,
            checkpoints,
            real_redo: IN_FIRST_CYCLE,
            last_finished,
            step: EARLIER,
            pages,
            data_lens,
        }
    }

    fn enter(&mut self, step: u32) {
        self.step = step;
        let (lsn, mut is_forced) = (self.start + u64::from(step - FIRST_STEP) * STEP, false);
        while let Some(real) = self.checkpoints.pop_if(|next| next.redo < lsn + STEP) {
            self.real_redo = step;
            // A requested checkpoint happens under any settings. A real checkpoint at the very
            // start of the range is kept too, as the point that the simulated schedule counts from.
            is_forced |= real.cause == Cause::Requested || step == FIRST_STEP;
        }
        let seconds = self.clock.at(lsn);
        for trial in &mut self.trials {
            let now = Moment { lsn: self.start as f64 + trial.bytes(), seconds };
            if trial.schedule.reach(now, is_forced) {
                trial.redo = step;
                trial.redo_points.push(lsn);
            }
        }
    }

    fn touch(&mut self, touch: &Touch) {
        let has_image = touch.image.is_some();
        let before =
            if has_image || self.real_redo != IN_FIRST_CYCLE { EARLIER } else { IN_FIRST_CYCLE };
        let page = self.pages.entry(touch.page).or_insert(Page { step: before, raw_len: None });
        page.resize(touch.image.map_or(touch.resize, |image| Resize::To(image.raw)));
        if touch.reason == Reason::StartsPage && !has_image {
            page.step = self.step;
            return;
        }
        // If the first reference to a page after a real redo point has no FPI, the record does not
        // change the page, and so would need no FPI under the simulated checkpoints either.
        let is_exempt = page.step < self.real_redo
            && self.real_redo < self.step
            && self.real_redo != IN_FIRST_CYCLE;
        if !has_image && (is_exempt || page.step == self.step) {
            return;
        }
        let is_second_in_cycle = page.step > self.real_redo && self.step < self.last_finished;
        let is_forced = has_image
            && (is_second_in_cycle || matches!(touch.reason, Reason::Always | Reason::StartsPage));

        let (count, sum) = self.data_lens.entry((touch.page.file, touch.shape)).or_default();
        let data_len = match touch.reason {
            Reason::Change { keeps_data } if !has_image => {
                let len =
                    u64::from(touch.padding) + if keeps_data { 0 } else { touch.data_len.into() };
                (*count, *sum) = (*count + 1, *sum + len);
                len as f64
            }
            Reason::Change { keeps_data } if (keeps_data || touch.data_len == 0) && *count > 0 => {
                *sum as f64 / *count as f64
            }
            _ => MEAN_PADDING,
        };
        self.trials.iter_mut().for_each(|trial| trial.touch(touch, *page, is_forced, data_len));
        page.step = self.step;
    }
}

impl Sequential for Pages {
    type Event = PageEvent;

    #[inline]
    fn handle(&mut self, event: PageEvent) {
        match event {
            PageEvent::Step(step) if step > self.step => self.enter(step),
            PageEvent::Step(_) => {}
            PageEvent::Grown(bytes) => {
                for (trial, more) in self.trials.iter_mut().zip(*bytes) {
                    trial.grown = trial.grown.saturating_add(more);
                }
            }
            PageEvent::Touch(touch) => self.touch(&touch),
            PageEvent::Filled(page, bytes) => {
                self.pages.entry(page).and_modify(|page| page.resize(Resize::By(bytes)));
            }
        }
    }
}
