//! The results of the first pass over the WAL, and the predictions that need no second pass because
//! the checkpoints do not move.

use foldhash::HashMap;

use super::causes::Reached;
use super::change::Scenario;
use super::checkpoints::Checkpoints;
use super::forecast::Amounts;
use super::images::Images;
use crate::format::block::{Image, ImageCompression};
use crate::predict::savings::{Batching, Footprint, Prediction, Saving, WITH_PAGE_HEADERS};
use crate::read::outcome::Outcome;
use crate::replay::{Cost, Model};
use crate::totals::tables::TableStats;
use crate::types::Relation;

pub(super) struct Survey {
    pub(super) outcome: Outcome,
    pub(super) model: Model,
    pub(super) observed: Amounts,
    /// The totals of each relfilenode, most WAL bytes first.
    pub(super) files: Vec<(Relation, TableStats)>,
    pub(super) without_blocks: TableStats,
    pub(super) images: Images,
    pub(super) checkpoints: Checkpoints,
    pub(super) reached: Reached,
    pub(super) batched: Vec<(Batching, Batched)>,
}

/// The fraction of a page that is assumed to be in use when the WAL has no FPI to measure.
const USUAL_FILL: f64 = 0.85;

/// What is needed to estimate the stored length of one relfilenode's FPIs in one scenario.
#[derive(Clone, Copy, Debug)]
pub(super) struct ImageSizing {
    /// An FPI's stored length divided by its uncompressed length.
    pub(super) ratio: f64,
    /// The scenario leaves `wal_compression` alone, so a real FPI keeps its stored length.
    pub(super) keeps_compression: bool,
    pub(super) mean_len: f64,
    pub(super) is_compressed: bool,
}

/// How one kind of insert batching changes the WAL of each relfilenode, and of the records that
/// reference no block.
pub(super) struct Batched {
    files: HashMap<Relation, Saving>,
    without_blocks: Amounts,
}

fn change_of(saving: &Saving) -> Amounts {
    let amounts = |side: Footprint| Amounts::new(side.records(), 0, side.work());
    amounts(saving.predicted()) - amounts(saving.observed())
}

impl Batched {
    pub(super) fn new(prediction: &Prediction) -> Self {
        let of_files = prediction.tables().iter().map(|(_, saving)| change_of(saving));
        let without_blocks =
            of_files.fold(change_of(&prediction.total()), |rest, change| rest - change);
        Self { files: prediction.tables().iter().copied().collect(), without_blocks }
    }
}

const DECOMPRESSION: [(ImageCompression, Cost); 3] = [
    (ImageCompression::Pglz, Cost::Pglz),
    (ImageCompression::Lz4, Cost::Lz4),
    (ImageCompression::Zstd, Cost::Zstd),
];

impl Survey {
    /// The change that the scenario's batching makes to one relfilenode's WAL, or, if `file` is
    /// `None`, to the records that reference no block.
    pub(super) fn batching(&self, scenario: &Scenario, file: Option<Relation>) -> Amounts {
        let batched =
            self.batched.iter().find(|(batching, _)| Some(*batching) == scenario.batching);
        match (batched, file) {
            (Some((_, batched)), Some(file)) => {
                batched.files.get(&file).map(change_of).unwrap_or_default()
            }
            (Some((_, batched)), None) => batched.without_blocks,
            (None, _) => Amounts::default(),
        }
    }

    /// The kind of decompression that replaying a compressed FPI needs in this scenario.
    pub(super) fn decompression(&self, scenario: &Scenario) -> Option<Cost> {
        let usual =
            || DECOMPRESSION.into_iter().max_by_key(|(_, cost)| self.observed[*cost] as u64);
        let chosen = |method| DECOMPRESSION.into_iter().find(|(known, _)| Some(*known) == method);
        scenario.compression.map_or_else(usual, chosen).map(|(_, cost)| cost)
    }

    /// How large a relfilenode's FPIs would be in this scenario. `None` if it would write none: it
    /// is dropped or made unlogged, or `full_page_writes` was off somewhere in the range.
    pub(super) fn image_sizing(&self, scenario: &Scenario, file: Relation) -> Option<ImageSizing> {
        if scenario.without_wal.ever_contains(file) || self.checkpoints.lacks_full_page_writes {
            return None;
        }
        let own = self.images.of(file);
        let like = if own.observed.count > 0 { own } else { self.images.all };
        let sums =
            scenario.compression.map_or(like.observed, |method| self.images.under(&like, method));
        let stored = sums.stored_bytes as f64;
        Some(ImageSizing {
            ratio: if sums.raw_bytes > 0 { stored / sums.raw_bytes as f64 } else { 1.0 },
            keeps_compression: scenario.compression.is_none(),
            mean_len: if sums.count > 0 {
                stored / sums.count as f64
            } else {
                USUAL_FILL * Image::PAGE_SIZE as f64
            },
            is_compressed: 2 * sums.compressed > sums.count,
        })
    }

    /// Predicts the WAL in this scenario, assuming that checkpoints start where they were observed.
    pub(super) fn predict(&self, scenario: &Scenario) -> Amounts {
        let (mut all, mut compressed) = (self.observed + self.batching(scenario, None), 0);
        for &(file, stats) in &self.files {
            if scenario.without_wal.ever_contains(file) {
                let mut own =
                    Amounts::new(stats.totals.records, stats.totals.fpi_bytes, stats.work());
                own[Cost::Byte] *= WITH_PAGE_HEADERS;
                all = all - own;
                continue;
            }
            all = all + self.batching(scenario, Some(file));
            if let Some(method) = scenario.compression {
                let images = self.images.of(file);
                let (before, after) = (images.observed, self.images.under(&images, method));
                all[Cost::Byte] += (after.space as f64 - before.space as f64) * WITH_PAGE_HEADERS;
                all.fpi_bytes += after.stored_bytes as f64 - before.stored_bytes as f64;
                compressed += after.compressed;
            }
        }
        if scenario.compression.is_some() {
            let chosen = self.decompression(scenario);
            for (_, cost) in DECOMPRESSION {
                all[cost] = if Some(cost) == chosen { compressed as f64 } else { 0.0 };
            }
        }
        all
    }
}
