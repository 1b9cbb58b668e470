//! Divides WAL into intervals of time.
//!
//! Few records have a timestamp, so a record is counted in the interval of the next commit, abort,
//! restore point or checkpoint start. The boundaries are the LSNs that
//! [`WalSet::cut_at`](crate::WalSet::cut_at) returns.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use super::extent::share_of;
use super::stats::Totals;
use super::tables::Tables;
use crate::error::{Error, ErrorKind, Result};
use crate::format::kind::Kind;
use crate::format::page::align8;
use crate::format::record::Record;
use crate::limits;
use crate::read::fold::Fold;
use crate::read::time::tick::Tick;
use crate::types::{Lsn, Timestamp};

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;

/// The boundaries of the intervals. Interval 0 starts at `origin`, and each lasts `micros`
/// microseconds.
#[derive(Clone, derive_more::Debug)]
#[debug("{micros} microseconds each, from {origin:?}")]
struct Grid {
    micros: NonZeroU64,
    origin: Timestamp,
    /// Returns the local time zone's offset from UTC at a given time, in seconds.
    zone: Option<Arc<dyn Fn(Timestamp) -> i32 + Send + Sync>>,
}

impl Grid {
    /// Converts a UTC time to local time, both in microseconds. If the intervals last an hour or
    /// less, it returns the time unchanged, so that they keep their length across a daylight saving
    /// change and a repeated hour is shown twice.
    fn local(&self, time: i64) -> i64 {
        let zone = self.zone.as_ref().filter(|_| self.micros.get() > HOUR as u64);
        time.saturating_add(zone.map_or(0, |offset| i64::from(offset(Timestamp(time))) * SECOND))
    }

    /// The number of the interval that contains `time`. An interval includes its end but not its
    /// start, because `cut_at` puts a commit at exactly the cut's time before the cut.
    #[inline]
    fn number_of(&self, time: Timestamp) -> i64 {
        let since_origin =
            self.local(time.0.saturating_sub(1)).saturating_sub(self.local(self.origin.0));
        since_origin.div_euclid(self.micros.get() as i64)
    }

    /// The start of an interval: the first instant at which local time reaches the boundary, or
    /// jumps past it in a daylight saving change.
    fn start_of(&self, number: i64) -> Timestamp {
        let local = self
            .local(self.origin.0)
            .saturating_add(number.saturating_mul(self.micros.get() as i64));
        let with_offset_of =
            |near: i64| local.saturating_sub(self.local(near).saturating_sub(near));
        let candidates =
            [-24 * HOUR, 24 * HOUR].map(|away| with_offset_of(local.saturating_add(away)));
        let reached = candidates.into_iter().filter(|&time| self.local(time) >= local);
        Timestamp(reached.min().unwrap_or(candidates[0]))
    }
}

/// The totals of a run of consecutive records.
#[derive(Clone, Debug, Default)]
struct Stretch {
    /// The LSNs that the records cover, or `None` if there are no records.
    lsns: Option<Range<u64>>,
    /// Whether damaged or missing WAL was skipped just before the first record.
    follows_gap: bool,
    /// The bytes of WAL from the first record to the last, without gaps and the space that SWITCH
    /// records skip.
    space: u64,
    totals: Totals,
    /// The total length of the records that were filtered out.
    passed_bytes: u64,
    tables: Option<Box<Tables>>,
}

impl Stretch {
    /// The bytes between the end of these records and the next record, which begins at LSN `start`:
    /// a WAL page header, if any. Returns 0 if damaged or missing WAL lies between (`follows_gap`).
    fn space_before(&self, start: u64, follows_gap: bool) -> u64 {
        self.lsns.as_ref().filter(|_| !follows_gap).map_or(0, |lsns| start.saturating_sub(lsns.end))
    }

    fn extend(&mut self, lsns: Range<u64>, space: u64, follows_gap: bool) {
        self.space += self.space_before(lsns.start, follows_gap) + space;
        match &mut self.lsns {
            Some(own) => own.end = lsns.end,
            None => (self.lsns, self.follows_gap) = (Some(lsns), follows_gap),
        }
    }

    /// Adds the records of `later` to this stretch, and leaves `later` empty.
    fn take_from(&mut self, later: &mut Self) {
        let Some(lsns) = later.lsns.take() else { return };
        self.extend(lsns, std::mem::take(&mut later.space), later.follows_gap);
        self.totals += std::mem::take(&mut later.totals);
        self.passed_bytes += std::mem::take(&mut later.passed_bytes);
        if let Some(tables) = &mut later.tables {
            self.tables.get_or_insert_default().take_from(tables);
        }
    }
}

/// A [`Fold`] that totals WAL for each interval of time. The intervals add up exactly to the totals
/// of the whole range.
///
/// ```
/// use walstat::intervals::Intervals;
/// use walstat::{Scan, Stats, WalSet};
///
/// let mut folds = (Stats::new(), Intervals::new(std::time::Duration::from_millis(10)));
/// Scan::new().run(&WalSet::open("testdata/pg18")?, &mut folds)?;
/// let (stats, intervals) = (folds.0, folds.1.finish()?);
/// assert_eq!(intervals.iter().map(|it| it.wal_bytes()).sum::<u64>(), stats.wal_bytes());
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Intervals {
    grid: Grid,
    /// The number and totals of each interval that records have been assigned to, in ascending
    /// order.
    closed: Vec<(i64, Stretch)>,
    /// The marks since the last timestamp. A mark is the LSN of a record at which a checkpoint may
    /// have started: a RUNNING_XACTS, CHECKPOINT_REDO or checkpoint record. Each comes with the
    /// totals of the unassigned records just before it, which a later checkpoint record may assign
    /// to the interval in which that checkpoint started.
    marks: Vec<(Lsn, Stretch)>,
    /// The totals of the records since the last timestamp or the last entry of `marks`, whose
    /// interval is not known yet.
    open: Stretch,
    /// The redo point and interval number of a checkpoint that started before the first possible
    /// redo point in this worker's part of the WAL. `append` uses it to assign an interval to the
    /// records of the preceding part.
    early_checkpoint: Option<(Lsn, i64)>,
    is_after_gap: bool,
}

impl Intervals {
    /// Intervals of this length, at least a microsecond, counted from midnight UTC.
    pub fn new(length: std::time::Duration) -> Self {
        let micros = NonZeroU64::new(length.as_micros().min(i64::MAX as u128) as u64)
            .unwrap_or(NonZeroU64::MIN);
        Self::on(Grid { micros, origin: Timestamp(0), zone: None })
    }

    fn on(grid: Grid) -> Self {
        let (closed, marks, open) = Default::default();
        Self { grid, closed, marks, open, early_checkpoint: None, is_after_gap: false }
    }

    /// Aligns the intervals to this time, such as a local midnight, instead of midnight UTC.
    #[must_use]
    pub fn origin(mut self, origin: Timestamp) -> Self {
        self.grid.origin = origin;
        self
    }

    /// Keeps intervals of over an hour aligned to local time across daylight saving changes, so
    /// that every day starts at midnight. `offset` gives local time's offset from UTC at a given
    /// time, in seconds.
    #[must_use]
    pub fn zone(mut self, offset: impl Fn(Timestamp) -> i32 + Send + Sync + 'static) -> Self {
        self.grid.zone = Some(Arc::new(offset));
        self
    }

    /// Sets whether each interval has totals by relation too.
    #[must_use]
    pub fn by_table(mut self, is_by_table: bool) -> Self {
        self.open.tables = is_by_table.then(Box::default);
        self
    }

    pub(crate) fn is_by_table(&self) -> bool {
        self.open.tables.is_some()
    }

    /// Returns every interval from the first to the last, including empty intervals. Records after
    /// the last timestamp count in the last interval. WAL with no timestamp at all gives a single
    /// interval that has no start time.
    ///
    /// # Errors
    /// If there would be more than [`limits::INTERVALS`].
    pub fn finish(mut self) -> Result<Vec<Interval>> {
        let has_clock = !self.closed.is_empty();
        self.close(self.closed.last().map_or(0, |(number, _)| *number));
        let (first, last) = (self.closed[0].0, self.closed[self.closed.len() - 1].0);
        if first.abs_diff(last) >= limits::INTERVALS {
            return Err(too_many());
        }
        let mut before = Stretch::default();
        for (_, stretch) in &mut self.closed {
            if let Some(lsns) = &stretch.lsns {
                stretch.space += before.space_before(lsns.start, stretch.follows_gap);
            }
            before.lsns.clone_from(&stretch.lsns);
        }
        let sum = |of: fn(&Stretch) -> u64| {
            self.closed.iter().map(|(_, stretch)| of(stretch)).sum::<u64>()
        };
        let (space, passed, own) =
            (sum(|it| it.space), sum(|it| it.passed_bytes), sum(|it| it.totals.bytes));

        let (mut intervals, mut own_so_far, mut end) = (Vec::new(), 0, None);
        let mut closed =
            self.closed.into_iter().filter(|(_, stretch)| stretch.lsns.is_some()).peekable();
        for number in first..=last {
            let stretch = closed.next_if(|(next, _)| *next == number).unwrap_or_default().1;
            let Some(lsns) = stretch.lsns.or(end.map(|end| end..end)) else { continue };
            let share_of_first = |bytes| share_of(space, bytes, own + passed - bytes);
            let own_before = own_so_far;
            own_so_far += stretch.totals.bytes;

            intervals.push(Interval {
                start: has_clock.then(|| self.grid.start_of(number)),
                lsns: Lsn(lsns.start)..Lsn(lsns.end),
                totals: stretch.totals,
                wal_bytes: if passed == 0 {
                    stretch.space
                } else {
                    share_of_first(own_so_far) - share_of_first(own_before)
                },
                tables: stretch.tables,
            });
            end = Some(lsns.end);
        }
        Ok(intervals)
    }

    /// Assigns all records that have no interval yet to interval `number`.
    #[inline]
    fn close(&mut self, number: i64) {
        self.close_marks(self.marks.len(), number);
        if let Some((_, last)) = self.closed.last_mut() {
            last.take_from(&mut self.open);
        }
    }

    /// Assigns the records before a checkpoint's redo point to interval `number`, unless a
    /// transaction that ended during the checkpoint has already given them an interval.
    fn close_at_redo(&mut self, redo: Lsn, number: i64) {
        match self.marks.partition_point(|(mark, _)| *mark <= redo) {
            0 if self.closed.is_empty() => self.early_checkpoint = Some((redo, number)),
            0 => {}
            count => self.close_marks(count, number),
        }
    }

    fn mark(&mut self, lsn: Lsn) {
        let mut before = Stretch::default();
        before.take_from(&mut self.open);
        self.marks.push((lsn, before));
    }

    /// Assigns the records held by the first `count` entries of `marks` (the possible redo points)
    /// to interval `number`. Records already assigned to a later interval are moved to `number`
    /// too, so that interval numbers never decrease along the WAL.
    fn close_marks(&mut self, count: usize, number: i64) {
        let first = self.closed.partition_point(|(other, _)| *other < number);
        if first == self.closed.len() {
            self.closed.push((number, Stretch::default()));
        }
        let (kept, later) = self.closed.split_at_mut(first + 1);
        kept[first].0 = number;
        for (_, stretch) in later {
            kept[first].1.take_from(stretch);
        }
        for (_, mut stretch) in self.marks.drain(..count) {
            kept[first].1.take_from(&mut stretch);
        }
        self.closed.truncate(first + 1);
    }

    /// Adds a record to `open`, which holds the records that have no interval yet, and assigns
    /// intervals if the record has a timestamp. The `count` callback updates the totals of `open`.
    #[inline(always)]
    fn add(
        &mut self,
        record: &Record<'_>,
        count: impl FnOnce(&mut Stretch) -> Result<()>,
    ) -> Result<()> {
        let tick = Tick::of(record);
        if matches!(tick, Some(Tick::Mark | Tick::Checkpoint { .. })) {
            self.mark(record.lsn());
        }
        let counted = count(&mut self.open);
        let (start, end) = (record.lsn().0, record.end_lsn().0);
        let used = if record.kind() == Kind::Switch { align8(record.unaligned_end()) } else { end };
        self.open.extend(start..end, used - start, std::mem::take(&mut self.is_after_gap));
        match tick {
            Some(Tick::TransactionEnd(time) | Tick::ServerEvent(time)) => {
                self.close(self.grid.number_of(time))
            }
            Some(Tick::Checkpoint { redo, time }) => {
                self.close_at_redo(redo, self.grid.number_of(time))
            }
            Some(Tick::Mark) | None => return counted,
        }
        self.check_count().and(counted)
    }

    /// Adds `stretch`, the totals of the next records as a worker thread counted them, to `open`,
    /// which holds the records that have no interval yet.
    fn continue_with(&mut self, mut stretch: Stretch) {
        if stretch.lsns.is_some() {
            stretch.follows_gap |= std::mem::take(&mut self.is_after_gap);
            self.open.take_from(&mut stretch);
        }
    }

    fn check_count(&self) -> Result<()> {
        if self.closed.len() as u64 > limits::INTERVALS { Err(too_many()) } else { Ok(()) }
    }
}

fn too_many() -> Error {
    let limit = limits::INTERVALS;
    let message =
        format!("the WAL spans more intervals than the limit of {limit}; use longer intervals");
    Error::new(ErrorKind::Limit, message)
}

impl Fold for Intervals {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.add(record, |open| {
            open.totals += Totals {
                records: 1,
                bytes: record.total_len().into(),
                fpi_bytes: record.fpi_len().into(),
            };
            open.tables.as_mut().map_or(Ok(()), |tables| tables.record(record))
        })
    }

    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        self.add(record, |open| {
            open.passed_bytes += u64::from(record.total_len());
            Ok(())
        })
    }

    fn fork(&self) -> Self {
        Self::on(self.grid.clone()).by_table(self.is_by_table())
    }

    fn append(&mut self, later: Self) -> Result<()> {
        if let Some((redo, number)) = later.early_checkpoint {
            self.close_at_redo(redo, number);
        }
        for (number, stretch) in later.closed {
            self.continue_with(stretch);
            self.close(number);
        }
        for (lsn, stretch) in later.marks {
            self.continue_with(stretch);
            self.mark(lsn);
        }
        self.continue_with(later.open);
        self.check_count()
    }

    fn gap(&mut self, _: Range<Lsn>) {
        self.is_after_gap = true;
    }
}

/// The WAL of one interval.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct Interval {
    start: Option<Timestamp>,
    lsns: Range<Lsn>,
    /// The number and total length of the interval's records.
    #[getset(get_copy = "pub")]
    totals: Totals,
    /// The bytes of WAL that the interval takes, measured like
    /// [`Stats::wal_bytes`](crate::Stats::wal_bytes).
    #[getset(get_copy = "pub")]
    wal_bytes: u64,
    tables: Option<Box<Tables>>,
}

impl Interval {
    /// The start of the interval, or `None` if the WAL has no timestamp at all.
    pub fn start_time(&self) -> Option<Timestamp> {
        self.start
    }

    /// The LSNs from the start of the interval's first record to the end of its last.
    pub fn range(&self) -> Range<Lsn> {
        self.lsns.clone()
    }

    /// The interval's totals by relation. `None` unless [`Intervals::by_table`] was set and the
    /// interval has records.
    pub fn tables(&self) -> Option<&Tables> {
        self.tables.as_deref()
    }
}
