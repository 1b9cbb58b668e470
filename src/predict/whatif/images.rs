//! Totals each relfilenode's full-page images, as stored and as each compression method would store
//! them.

use std::ops::AddAssign;
use std::sync::Arc;

use super::compress::{Compressor, Method, StoredImage, raw_len};
use crate::error::Result;
use crate::format::block::Image;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::fold::Fold;
use crate::totals::by_relation::ByRelation;
use crate::types::Relation;

/// A sampling weight of 1 in fixed point. Weights are integers so that sums do not depend on order.
const WHOLE: u64 = 256;

/// Totals over the full-page images of some records.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub(super) struct Sums {
    pub(super) count: u64,
    pub(super) compressed: u64,
    pub(super) raw_bytes: u64,
    pub(super) stored_bytes: u64,
    /// `stored_bytes` plus the other bytes that depend on compression: hole headers and record
    /// padding.
    pub(super) space: u64,
}

impl Sums {
    fn of(
        record: &Record<'_>,
        mut store: impl FnMut(&Image<'_>) -> Result<StoredImage>,
    ) -> Result<Self> {
        let (mut sums, mut len) = (Self::default(), u64::from(record.total_len()));
        for image in record.blocks().filter_map(|block| block.image()) {
            let stored = store(&image)?;
            len = len + u64::from(stored.with_header())
                - u64::from(StoredImage::of(&image).with_header());
            sums += Self {
                count: 1,
                compressed: stored.is_compressed.into(),
                raw_bytes: raw_len(&image).into(),
                stored_bytes: stored.len.into(),
                space: stored.with_header().into(),
            };
        }
        sums.space += len.wrapping_neg() % 8;
        Ok(sums)
    }

    fn scaled(self, times: u64, over: u64) -> Self {
        let scale = |sum: u64| {
            (u128::from(sum) * u128::from(times) + u128::from(over / 2))
                .checked_div(over.into())
                .unwrap_or(0) as u64
        };
        Self {
            count: scale(self.count),
            compressed: scale(self.compressed),
            raw_bytes: scale(self.raw_bytes),
            stored_bytes: scale(self.stored_bytes),
            space: scale(self.space),
        }
    }
}

/// The totals of some images under one compression method.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
struct Recompressed {
    /// The FPIs whose size with this compression method is known without sampling.
    exact: Sums,
    /// A sample of the remaining images, each weighted by the inverse of its chance of being
    /// picked.
    sample: Sums,
}

/// How many compression methods one pass can try.
const MOST_METHODS: usize = 2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FileImages {
    pub(super) observed: Sums,
    /// The bytes of `XLOG_FPI` records, which are logged by bulk writes such as index builds.
    pub(super) bulk_bytes: u64,
    methods: [Recompressed; MOST_METHODS],
}

impl AddAssign for FileImages {
    fn add_assign(&mut self, other: Self) {
        self.observed += other.observed;
        self.bulk_bytes += other.bulk_bytes;
        for (own, more) in self.methods.iter_mut().zip(other.methods) {
            *own += more;
        }
    }
}

pub(super) struct Images {
    methods: Arc<[Method]>,
    /// The sampling interval: about one record is picked for every `stride` bytes of records with
    /// FPIs.
    stride: u64,
    files: ByRelation<FileImages>,
    pub(super) all: FileImages,
    /// How many images were not recompressed, and are estimated from the sample instead.
    pub(super) passed_over: u64,
    compressor: Compressor,
}

impl Images {
    pub(super) fn new(methods: Arc<[Method]>, stride: u64) -> Self {
        debug_assert!(methods.len() <= MOST_METHODS && stride > 0);
        let (files, all, compressor) = Default::default();
        Self { methods, stride, files, all, passed_over: 0, compressor }
    }

    pub(super) fn of(&self, file: Relation) -> FileImages {
        self.files.get(file).copied().unwrap_or_default()
    }

    /// Estimates the totals of `images` if they were compressed with `method`. For a method that
    /// the scan did not try, returns the observed totals.
    pub(super) fn under(&self, images: &FileImages, method: Method) -> Sums {
        let Some(index) = self.methods.iter().position(|tried| *tried == method) else {
            return images.observed;
        };
        let Recompressed { mut exact, sample } = images.methods[index];
        let sample = if sample.raw_bytes > 0 { sample } else { self.all.methods[index].sample };
        let rest = images.observed.raw_bytes - exact.raw_bytes;
        if rest > 0 && sample.raw_bytes == 0 {
            return images.observed;
        }
        exact += sample.scaled(rest, sample.raw_bytes);
        Sums {
            count: images.observed.count,
            compressed: exact.compressed.min(images.observed.count),
            ..exact
        }
    }

    /// The record's sampling weight (the inverse of its chance of being picked, times `WHOLE`), or
    /// `None` if it is not picked. The choice is a hash of the LSN, so it is repeatable. A longer
    /// record matters more, and is more likely to be picked.
    fn weight(&self, record: &Record<'_>) -> Option<u64> {
        let mut hash = record.lsn().0;
        for _ in 0..2 {
            hash = (hash ^ hash >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        }
        let len = u64::from(record.total_len());
        ((hash >> 16) % self.stride < len).then(|| (self.stride * WHOLE / len).max(WHOLE))
    }

    #[inline(never)]
    fn add(&mut self, record: &Record<'_>) -> Result<()> {
        let mut images = FileImages {
            observed: Sums::of(record, |image| Ok(StoredImage::of(image)))?,
            bulk_bytes: if record.kind() == Kind::Images { record.total_len().into() } else { 0 },
            ..FileImages::default()
        };
        let (weight, mut is_passed_over) = (self.weight(record), false);
        for (sums, &method) in images.methods.iter_mut().zip(self.methods.iter()) {
            let mut recompress =
                || Sums::of(record, |image| self.compressor.recompress(image, method));
            let mut stored = record.blocks().filter_map(|block| block.image());
            if stored.all(|image| image.compression() == method) {
                sums.exact = images.observed;
            } else if method.is_none() || self.stride == 1 {
                sums.exact = recompress()?;
            } else if let Some(weight) = weight {
                sums.sample = recompress()?.scaled(weight, 1);
            } else {
                is_passed_over = true;
            }
        }
        self.passed_over += if is_passed_over { images.observed.count } else { 0 };
        self.all += images;
        if let Some(block) = record.blocks().next() {
            *self.files.entry(block.relation()) += images;
        }
        Ok(())
    }
}

impl Fold for Images {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if record.fpi_len() > 0 { self.add(record) } else { Ok(()) }
    }

    fn fork(&self) -> Self {
        Self::new(Arc::clone(&self.methods), self.stride)
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.files.append(later.files);
        self.all += later.all;
        self.passed_over += later.passed_over;
        Ok(())
    }
}
