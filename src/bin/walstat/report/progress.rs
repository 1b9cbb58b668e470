//! How much WAL there was at each time. Only the ends of transactions have a clock.

use walstat::xact::Xact;
use walstat::{Fold, Record, Rmgr};

const BINS: usize = 80;
/// Past this many points, every other one is dropped.
const MOST_POINTS: usize = 1 << 14;
/// A point is made at least this often, so that long transactions show their images too.
const BYTES_BETWEEN: u64 = 1 << 15;
const MICROS_BETWEEN: i64 = 1000;

/// The record and image bytes so far.
#[derive(Clone, Copy, Debug, Default)]
struct Point {
    bytes: u64,
    image_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Progress {
    now: Point,
    points: Vec<Point>,
    /// Unix microseconds, never falling, and the bytes by then.
    clock: Vec<(i64, u64)>,
    checkpoints: Vec<u64>,
}

/// Bars of equal width, from 0 to `width`: seconds, or without a clock megabytes of WAL.
pub struct Series {
    pub began: Option<jiff::Timestamp>,
    pub width: f64,
    /// All the WAL and the images in it: megabytes a second, or without a clock percentages.
    pub bars: Vec<(f64, f64)>,
    pub checkpoints: Vec<f64>,
}

/// The line through points that rise in `x`, at `at`.
fn interpolate(points: &[(f64, f64)], at: f64) -> f64 {
    let after = points.partition_point(|(x, _)| *x <= at);
    match (after.checked_sub(1).map(|before| points[before]), points.get(after)) {
        (Some((x0, y0)), Some(&(x1, y1))) => y0 + (y1 - y0) * (at - x0) / (x1 - x0),
        (Some((_, y)), None) | (None, Some(&(_, y))) => y,
        (None, None) => 0.0,
    }
}

fn thin<T>(items: &mut Vec<T>) {
    if items.len() > MOST_POINTS {
        let mut index = 0;
        items.retain(|_| {
            index += 1;
            index % 2 == 1
        });
    }
}

impl Progress {
    fn tick(&mut self, micros: i64, bytes: u64) {
        // As the span grows the ticks get rarer, so that thinning does not wear away the start.
        let span = self.clock.first().map_or(0, |(first, _)| micros.saturating_sub(*first));
        let least = MICROS_BETWEEN.max(span / (MOST_POINTS as i64 / 16));
        if self.clock.last().is_none_or(|(last, _)| micros.saturating_sub(*last) >= least) {
            self.clock.push((micros, bytes));
            thin(&mut self.clock);
        }
    }

    fn mark(&mut self, point: Point) {
        let least = BYTES_BETWEEN.max(point.bytes / (MOST_POINTS as u64 / 16));
        if point.bytes - self.points.last().map_or(0, |last| last.bytes) >= least {
            self.points.push(point);
            thin(&mut self.points);
        }
    }

    pub fn series(&self) -> Series {
        let points =
            [Point::default()].into_iter().chain(self.points.iter().copied()).chain([self.now]);
        let images: Vec<_> =
            points.map(|point| (point.bytes as f64, point.image_bytes as f64)).collect();
        let timed = self
            .clock
            .first()
            .zip(self.clock.last())
            .filter(|(first, last)| last.1 - first.1 > self.now.bytes / 2);
        let began = timed.and_then(|(first, _)| jiff::Timestamp::from_microsecond(first.0).ok());
        let axis: Vec<_> = match began {
            Some(began) => self
                .clock
                .iter()
                .map(|&(micros, bytes)| {
                    (micros.saturating_sub(began.as_microsecond()) as f64 / 1e6, bytes as f64)
                })
                .collect(),
            None => [0.0, self.now.bytes.max(1) as f64].map(|bytes| (bytes / 1e6, bytes)).into(),
        };
        let width = axis.last().map_or(1.0, |(x, _)| *x);
        let bar = |bin: usize| {
            let [from, to] =
                [bin, bin + 1].map(|edge| interpolate(&axis, width * edge as f64 / BINS as f64));
            let scale =
                if began.is_some() { BINS as f64 / width / 1e6 } else { 100.0 / (to - from) };
            ((to - from) * scale, (interpolate(&images, to) - interpolate(&images, from)) * scale)
        };
        let by_bytes: Vec<_> = axis.iter().map(|&(x, bytes)| (bytes, x)).collect();
        let checkpoints =
            self.checkpoints.iter().map(|&bytes| interpolate(&by_bytes, bytes as f64)).collect();
        Series { began, width, bars: (0..BINS).map(bar).collect(), checkpoints }
    }
}

impl Fold for Progress {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> walstat::Result<()> {
        self.now.bytes += u64::from(record.total_len());
        self.now.image_bytes += u64::from(record.fpi_len());
        self.mark(self.now);
        if let Some(Xact::Commit(end) | Xact::Abort(end)) = Xact::parse(record)? {
            self.tick(end.time().unix_micros(), self.now.bytes);
        } else if record.rmgr() == Rmgr::XLOG
            && matches!(&*record.record_type().name(), "CHECKPOINT_ONLINE" | "CHECKPOINT_SHUTDOWN")
        {
            self.checkpoints.push(self.now.bytes);
        }
        Ok(())
    }

    fn fork(&self) -> Self {
        Self::default()
    }

    fn append(&mut self, later: Self) -> walstat::Result<()> {
        let base = self.now;
        let moved = |point: Point| Point {
            bytes: base.bytes + point.bytes,
            image_bytes: base.image_bytes + point.image_bytes,
        };
        later.points.into_iter().for_each(|point| self.mark(moved(point)));
        later.clock.into_iter().for_each(|(micros, bytes)| self.tick(micros, base.bytes + bytes));
        self.checkpoints.extend(later.checkpoints.into_iter().map(|bytes| base.bytes + bytes));
        self.now = moved(later.now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_and_checkpoints_land_at_their_times() {
        let now = Point { bytes: 50_000_000, image_bytes: 10_000_000 };
        let points = vec![Point { bytes: 10_000_000, image_bytes: 0 }];
        let clock = vec![(0, 0), (10_000_000, 10_000_000), (20_000_000, 50_000_000)];
        let series = Progress { now, points, clock, checkpoints: vec![30_000_000] }.series();
        assert_eq!((series.width, series.checkpoints), (20.0, vec![15.0]));
        assert_eq!([series.bars[0], series.bars[BINS - 1]], [(1.0, 0.0), (4.0, 1.0)]);
    }
}
