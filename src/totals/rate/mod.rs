//! How much WAL was written at each time.
//!
//! Only commits, aborts, restore points and checkpoints have a timestamp, so WAL is assumed to be
//! written at an even rate between two timestamps.

mod mix;

use std::collections::BTreeMap;

pub use mix::Layer;
use mix::Mix;

use crate::catalog::Names;
use crate::error::Result;
use crate::format::record::Record;
use crate::read::fold::Fold;
use crate::read::time::tick::Tick;
use crate::types::{Lsn, Timestamp};

/// The limit on the samples kept, which bounds memory. One sample is kept for each cell (a
/// fixed-width range of LSNs or times), and past this limit the cells' width is doubled.
const MOST_SAMPLES: usize = 1 << 14;
/// The base-2 logarithms of the initial distances between samples: 32 kB of WAL for samples by LSN,
/// and about a millisecond for samples by time.
const POSITION_SHIFT: u32 = 15;
const TIME_SHIFT: u32 = 10;

/// The cumulative length of the records so far, and of their full-page images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Add, derive_more::AddAssign)]
struct Sums {
    bytes: u64,
    image_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sample {
    /// Where the sample was taken: an LSN for the samples in `WalRate::by_position`, or a timestamp
    /// in microseconds for those in `WalRate::by_time`.
    at: i64,
    sums: Sums,
}

/// Samples of the cumulative WAL size, thinned to the first sample in each cell, which is a range
/// of `2^shift` LSNs or microseconds. Cells are aligned to absolute LSNs or times, so the samples
/// kept do not depend on how the WAL is split among worker threads.
#[derive(Clone, Debug)]
struct Samples {
    shift: u32,
    cells: BTreeMap<i64, Sample>,
    last_cell: Option<i64>,
}

impl Samples {
    fn new(shift: u32) -> Self {
        Self { shift, cells: BTreeMap::new(), last_cell: None }
    }

    #[inline(always)]
    fn offer(&mut self, sample: Sample) {
        if self.last_cell != Some(sample.at >> self.shift) {
            self.add(sample);
        }
    }

    #[inline(never)]
    fn add(&mut self, sample: Sample) {
        self.last_cell = Some(sample.at >> self.shift);
        self.keep_first(sample);
        while self.cells.len() > MOST_SAMPLES {
            self.coarsen(self.shift + 1);
        }
    }

    fn keep_first(&mut self, sample: Sample) {
        let kept = self.cells.entry(sample.at >> self.shift).or_insert(sample);
        if sample.sums.bytes < kept.sums.bytes {
            *kept = sample;
        }
    }

    fn coarsen(&mut self, shift: u32) {
        (self.shift, self.last_cell) = (shift, None);
        for sample in std::mem::take(&mut self.cells).into_values() {
            self.keep_first(sample);
        }
    }

    fn append(&mut self, later: Self, before: Sums) {
        if later.shift > self.shift {
            self.coarsen(later.shift);
        }
        for Sample { at, sums } in later.cells.into_values() {
            self.add(Sample { at, sums: before + sums });
        }
    }
}

/// A [`Fold`] that samples how much WAL there was at each time, in bounded memory.
///
/// ```
/// use walstat::rate::WalRate;
/// use walstat::{Scan, WalSet};
///
/// let mut rate = WalRate::new();
/// Scan::new().run(&WalSet::open("testdata/pg18")?, &mut rate)?;
/// let series = rate.series(20);
/// assert!(series.began().is_some() && series.bars().iter().any(|bar| bar.image_bytes() > 0.0));
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct WalRate {
    sums: Sums,
    by_position: Samples,
    by_time: Samples,
    mix: Mix,
    /// Each checkpoint's redo point, and its start time rounded up to the end of the second.
    checkpoints: Vec<(Lsn, Timestamp)>,
}

impl Default for WalRate {
    fn default() -> Self {
        Self {
            sums: Sums::default(),
            by_position: Samples::new(POSITION_SHIFT),
            by_time: Samples::new(TIME_SHIFT),
            mix: Mix::default(),
            checkpoints: Vec::new(),
        }
    }
}

impl WalRate {
    /// Creates a fold with no samples.
    pub fn new() -> Self {
        Self::default()
    }

    /// Divides the WAL read so far into `bars` chart bars of equal width. The horizontal axis is
    /// time if most of the WAL lies between its first and last timestamp, and otherwise it is bytes
    /// of WAL.
    pub fn series(&self, bars: usize) -> Series {
        let sums = self.by_position.cells.values().map(|sample| sample.sums);
        let sums = [Sums::default()].into_iter().chain(sums).chain([self.sums]);
        let images_by_bytes: Vec<_> =
            sums.map(|sums| (sums.bytes as f64, sums.image_bytes as f64)).collect();
        let (began, bytes_by_place) = match self.clock() {
            Some((began, bytes_by_second)) => (Some(began), bytes_by_second),
            None => (None, [0.0, self.sums.bytes.max(1) as f64].map(|bytes| (bytes, bytes)).into()),
        };
        let width = bytes_by_place.last().map_or(1.0, |(place, _)| *place);
        let bar = |index: usize| {
            let [from, to] = [index, index + 1]
                .map(|edge| interpolate(&bytes_by_place, width * edge as f64 / bars as f64));
            Bar {
                bytes_before: from,
                bytes: to - from,
                image_bytes: interpolate(&images_by_bytes, to)
                    - interpolate(&images_by_bytes, from),
            }
        };
        let places_by_bytes: Vec<_> =
            bytes_by_place.iter().map(|&(place, bytes)| (bytes, place)).collect();

        let ends = places_by_bytes.first().zip(places_by_bytes.last());
        let is_on_axis =
            |bytes: &f64| ends.is_some_and(|(first, last)| (first.0..=last.0).contains(bytes));
        let checkpoints = self
            .checkpoint_starts()
            .map(|start| start.sums.bytes as f64)
            .filter(is_on_axis)
            .map(|bytes| interpolate(&places_by_bytes, bytes));
        Series {
            began,
            width,
            bars: (0..bars).map(bar).collect(),
            checkpoints: checkpoints.collect(),
        }
    }

    /// Splits the bars of `series` by table, for a stacked chart. Returns one layer for each of the
    /// `most` tables that write the most WAL, largest first. A record counts for the table of its
    /// first block reference.
    pub fn by_table(&self, series: &Series, names: &Names, most: usize) -> Vec<Layer> {
        let bars = Vec::from_iter(
            series.bars.iter().map(|bar| bar.bytes_before..bar.bytes_before + bar.bytes),
        );
        self.mix.layers(&bars, names, most)
    }

    /// For each checkpoint that started within the WAL, its start time and the cumulative bytes at
    /// its redo point.
    fn checkpoint_starts(&self) -> impl Iterator<Item = Sample> {
        let samples = self.by_position.cells.values();
        let bytes_by_lsn = Vec::from_iter(samples.map(|it| (it.at as f64, it.sums.bytes as f64)));
        self.checkpoints.iter().filter_map(move |&(Lsn(redo), time)| {
            let bytes = interpolate(&bytes_by_lsn, redo as f64) as u64;
            let start = Sample { at: time.0, sums: Sums { bytes, image_bytes: 0 } };
            (bytes_by_lsn.first()?.0 <= redo as f64).then_some(start)
        })
    }

    /// Returns the first timestamp, and points of (seconds since then, cumulative bytes). `None`
    /// unless more than half of the bytes lie between the first and the last timestamp.
    fn clock(&self) -> Option<(Timestamp, Vec<(f64, f64)>)> {
        let mut ticks: Vec<Sample> = self.by_time.cells.values().copied().collect();
        ticks.sort_by_key(|tick| tick.sums.bytes);
        // A checkpoint's start time is known only to the second, so use it only if it is earlier
        // than the next exact timestamp, or over a second later than the last exact timestamp.
        let adds_information = |start: &Sample| {
            let next = ticks.get(ticks.partition_point(|tick| tick.sums.bytes < start.sums.bytes));
            next.is_some_and(|next| start.at < next.at)
                || ticks.last().is_none_or(|last| last.at.saturating_add(1_000_000) < start.at)
        };
        ticks.extend(Vec::from_iter(self.checkpoint_starts().filter(adds_information)));
        ticks.sort_by_key(|tick| (tick.sums.bytes, tick.at));
        // Drop the samples whose time does not advance: concurrent commits reach the WAL a little
        // out of order, and a clock can be set back.
        ticks.dedup_by(|later, earlier| later.at <= earlier.at);
        let (first, last) = (*ticks.first()?, *ticks.last()?);
        let point =
            |tick: Sample| (tick.at.saturating_sub(first.at) as f64 / 1e6, tick.sums.bytes as f64);
        (last.sums.bytes - first.sums.bytes > self.sums.bytes / 2)
            .then(|| (Timestamp(first.at), ticks.into_iter().map(point).collect()))
    }
}

/// Interpolates linearly between `points`, which are sorted by x, to find y at x = `at`.
fn interpolate(points: &[(f64, f64)], at: f64) -> f64 {
    let after = points.partition_point(|(x, _)| *x <= at);
    match (after.checked_sub(1).map(|before| points[before]), points.get(after)) {
        (Some((x0, y0)), Some(&(x1, y1))) => y0 + (y1 - y0) * (at - x0) / (x1 - x0),
        (Some((_, y)), None) | (None, Some(&(_, y))) => y,
        (None, None) => 0.0,
    }
}

impl Fold for WalRate {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let bytes = record.total_len().into();
        self.sums += Sums { bytes, image_bytes: record.fpi_len().into() };
        self.mix.add(record.lsn(), record.blocks().next().map(|block| block.relation()), bytes);
        self.pass_over(record)
    }

    #[inline]
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        self.by_position.offer(Sample { at: record.lsn().0 as i64, sums: self.sums });
        match Tick::of(record) {
            Some(Tick::TransactionEnd(time) | Tick::ServerEvent(time)) => {
                self.by_time.offer(Sample { at: time.0, sums: self.sums })
            }
            Some(Tick::Checkpoint { redo, time }) => self.checkpoints.push((redo, time)),
            Some(Tick::Mark) | None => {}
        }
        Ok(())
    }

    fn fork(&self) -> Self {
        Self::new()
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.by_position.append(later.by_position, self.sums);
        self.by_time.append(later.by_time, self.sums);
        self.mix.append(later.mix);
        self.checkpoints.extend(later.checkpoints);
        self.sums += later.sums;
        Ok(())
    }
}

/// The data for a bar chart of the WAL rate, with bars of equal width. The horizontal axis starts
/// at 0. It counts seconds if [`began`](Self::began) is `Some`, and otherwise bytes of records.
#[derive(Clone, Debug, PartialEq, getset::CopyGetters)]
pub struct Series {
    /// The time at which the axis starts, or `None` if the axis counts bytes.
    #[getset(get_copy = "pub")]
    began: Option<Timestamp>,
    /// The length of the axis, in seconds or bytes.
    #[getset(get_copy = "pub")]
    width: f64,
    bars: Vec<Bar>,
    checkpoints: Vec<f64>,
}

impl Series {
    /// The bars, in order.
    pub fn bars(&self) -> &[Bar] {
        &self.bars
    }

    /// The position on the axis of each checkpoint's start, after which full-page images spike. A
    /// checkpoint that does not finish within the WAL is left out.
    pub fn checkpoint_starts(&self) -> &[f64] {
        &self.checkpoints
    }
}

/// The WAL in one bar of a [`Series`]. Its byte counts are interpolated between samples.
#[derive(Clone, Copy, Debug, PartialEq, getset::CopyGetters)]
pub struct Bar {
    bytes_before: f64,
    /// The total length of the bar's records in bytes, including full-page images.
    #[getset(get_copy = "pub")]
    bytes: f64,
    /// The total length of the bar's full-page images, in bytes.
    #[getset(get_copy = "pub")]
    image_bytes: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(at: i64, bytes: u64, image_bytes: u64) -> Sample {
        Sample { at, sums: Sums { bytes, image_bytes } }
    }

    #[test]
    fn rates_and_checkpoints_land_at_their_times() {
        let mut rate = WalRate {
            sums: sample(0, 5000, 1000).sums,
            checkpoints: vec![(Lsn(1 << 20), Timestamp(15_000_000))],
            ..WalRate::new()
        };
        rate.by_position.offer(sample(0, 1000, 0));
        rate.by_position.offer(sample(2 << 20, 5000, 1000));
        for (seconds, bytes) in [(0, 0), (10, 1000), (9, 1001), (20, 5000)] {
            rate.by_time.offer(sample(seconds * 1_000_000, bytes, 0));
        }
        let series = rate.series(20);
        assert_eq!((series.width, &series.checkpoints[..]), (20.0, &[15.0][..]));
        assert_eq!(
            [0, 19].map(|index| (series.bars[index].bytes, series.bars[index].image_bytes)),
            [(100.0, 0.0), (400.0, 100.0)]
        );
    }

    #[test]
    fn thinning_keeps_the_same_samples_wherever_chunks_are_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut whole, mut joined, mut fork) = (Samples::new(0), Samples::new(0), Samples::new(0));
        for bytes in 1..5 * MOST_SAMPLES as u64 {
            let next = sample(bytes as i64 + random.i64(-50..50), bytes, 0);
            whole.offer(next);
            fork.offer(next);
            if random.u16(..30_000) == 0 {
                joined.append(std::mem::replace(&mut fork, Samples::new(0)), Sums::default());
            }
        }
        joined.append(fork, Sums::default());
        assert!(whole.shift > 1 && (joined.shift, &joined.cells) == (whole.shift, &whole.cells));
    }
}
