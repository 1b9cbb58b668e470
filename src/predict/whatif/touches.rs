//! The part of the checkpoint simulation that runs on worker threads. For each step (32 KiB of the
//! real WAL), it records which pages change and how many bytes each scenario would write.

use std::sync::Arc;

use foldhash::HashMap;

use super::compress::raw_len;
use super::notes::{ImageLens, MOST_TRIALS, PageEvent, PageId, Reason, Resize, Touch, step_at};
use super::pages::Pages;
use crate::error::Result;
use crate::format::block::Block;
use crate::format::kind::Kind;
use crate::format::page::align8;
use crate::format::record::Record;
use crate::read::deferred::Deferred;
use crate::read::fold::Fold;
use crate::rmgr::heap::Heap;
use crate::types::{Fork, Relation};

/// The number of slots in the cache of pages already changed in the current step of the WAL. Only a
/// page's first change in a step can need an FPI, so later ones need no `Touch` event.
const RECENT: usize = 256;

/// A relfilenode's position in `Survey::files`, and how each scenario scales its WAL.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FileFactors {
    pub(super) number: u32,
    /// The factor by which each scenario scales this file's record lengths, in 16.16 fixed point.
    pub(super) factors: [u32; MOST_TRIALS],
}

/// The read-only inputs that all workers of the second pass share.
#[derive(Debug)]
pub(super) struct PassInputs {
    pub(super) start: u64,
    pub(super) files: HashMap<Relation, FileFactors>,
    pub(super) without_blocks: FileFactors,
    pub(super) logs_hints: bool,
}

pub(super) struct Touches {
    inputs: Arc<PassInputs>,
    pub(super) pages: Deferred<Pages>,
    step: u32,
    grown: [u64; MOST_TRIALS],
    last_file: Option<(Relation, FileFactors)>,
    recent: Box<[Option<(u32, PageId)>; RECENT]>,
}

impl Touches {
    pub(super) fn new(inputs: Arc<PassInputs>, pages: Deferred<Pages>) -> Self {
        Self {
            inputs,
            pages,
            step: 0,
            grown: [0; MOST_TRIALS],
            last_file: None,
            recent: Box::new([None; RECENT]),
        }
    }

    fn note_growth(&mut self) {
        self.pages.emit(PageEvent::Grown(Box::new(std::mem::take(&mut self.grown))));
    }

    #[inline(always)]
    fn file(&mut self, relation: Relation) -> Option<FileFactors> {
        if self.last_file.is_none_or(|(last, _)| last != relation) {
            self.last_file = self.inputs.files.get(&relation).map(|file| (relation, *file));
        }
        self.last_file.map(|(_, file)| file)
    }

    #[inline(never)]
    fn note(&mut self, record: &Record<'_>, block: &Block<'_>, page: PageId) -> Result<bool> {
        let image = block.image();
        let reason = match record.kind() {
            // Setting the heap page's all-visible flag is a hint, which needs no FPI unless hints
            // are logged.
            Kind::HeapVisible
                if page.fork == Fork::MAIN && image.is_none() && !self.inputs.logs_hints =>
            {
                return Ok(false);
            }
            _ if block.will_init() => Reason::StartsPage,
            Kind::ImageForHint => {
                Reason::Hint { headers: (record.total_len() - record.fpi_len()) as u16 }
            }
            Kind::Images | Kind::GinSplit | Kind::GinVacuumPage | Kind::HashSplitPage => {
                Reason::Always
            }
            _ if image.is_some_and(|image| !image.is_applied()) => Reason::Always,
            _ => Reason::Change {
                keeps_data: match Heap::parse(record)? {
                    Some(Heap::Insert(insert)) => insert.flags().is_logical(),
                    Some(Heap::MultiInsert(insert)) => insert.flags().is_logical(),
                    Some(Heap::Update(update)) => update.is_logical(),
                    _ => false,
                },
            },
        };
        self.pages.emit(PageEvent::Touch(Touch {
            page,
            shape: u32::from_le_bytes([record.rmgr().0, record.opcode(), block.id(), 0]),
            data_len: block.data_len(),
            padding: (record.total_len().wrapping_neg() % 8) as u8,
            image: image.map(|it| ImageLens { raw: raw_len(&it), stored: block.image_len() }),
            reason,
            resize: Resize::of(record, block),
        }));
        Ok(true)
    }
}

impl Fold for Touches {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let step = step_at(record.lsn().0, self.inputs.start);
        if step != self.step {
            self.note_growth();
            self.pages.emit(PageEvent::Step(step));
            self.step = step;
        }
        let mut owner = None;
        for block in record.blocks() {
            let Some(file) = self.file(block.relation()) else { continue };
            owner.get_or_insert(file);
            let page = PageId { file: file.number, fork: block.fork(), number: block.number() };
            let slot = page.number.wrapping_add(file.number.wrapping_mul(37)) as usize % RECENT;
            let is_repeat =
                self.recent[slot] == Some((step, page)) && !record.has_image_or_new_page();
            match Resize::of(record, &block) {
                Resize::Same if is_repeat => {}
                Resize::By(more) if is_repeat => match self.pages.last_noted() {
                    Some(PageEvent::Filled(last, bytes)) if *last == page => {
                        *bytes = bytes.saturating_add(more)
                    }
                    _ => self.pages.emit(PageEvent::Filled(page, more)),
                },
                _ if self.note(record, &block, page)? => self.recent[slot] = Some((step, page)),
                _ => {}
            }
        }
        let len = match record.kind() {
            // The rest of the segment that a WAL switch skips counts towards max_wal_size.
            Kind::Switch => record.end_lsn().0 - record.lsn().0,
            _ => align8(record.total_len().into()) - u64::from(record.fpi_len()),
        };
        let factors = owner.unwrap_or(self.inputs.without_blocks).factors;
        for (grown, factor) in self.grown.iter_mut().zip(factors) {
            *grown = grown.saturating_add(len * u64::from(factor));
        }
        Ok(())
    }

    fn fork(&self) -> Self {
        Self::new(Arc::clone(&self.inputs), Deferred::fork())
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.note_growth();
        (self.step, self.grown) = (later.step, later.grown);
        self.pages.append(later.pages)
    }
}
