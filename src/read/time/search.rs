//! Finds the WAL position that corresponds to a time.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::tick::Tick;
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::Record;
use crate::read::fold::Fold;
use crate::read::scan::Scan;
use crate::source::set::{Segment, WalSet};
use crate::types::{Lsn, Timestamp};

/// A transaction reads the clock before it inserts its commit record, so commit times are slightly
/// out of order. A search continues until the times are `DISORDER_MICROS` past the target, or it
/// has read `DISORDER_BYTES` (at most `DISORDER_SEGMENTS` segments) past the first later time.
const DISORDER_MICROS: i64 = 60_000_000;
const DISORDER_BYTES: u64 = 32 << 20;
const DISORDER_SEGMENTS: u64 = 8;
/// If the times go back by more than this, the server's clock is taken to have been set back.
const SET_BACK_MICROS: i64 = 5_000_000;
/// Local WAL of up to this many bytes is searched from end to end instead of by bisection, which
/// finds every change of the clock.
const SEARCHED_IN_FULL: u64 = 128 << 20;

/// The position that divides the WAL into the records written by a target time and those written
/// after it. Every record is on exactly one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    lsn: Lsn,
    /// If the server's clock passed the target time, was set back, and passed it again: the LSN at
    /// which it first passed the time. Otherwise `None`.
    first_passed: Option<Lsn>,
    /// The first record after the cut that carries a time.
    next: Option<Lsn>,
    has_damage_before_next: bool,
    has_later_commit: bool,
}

impl Cut {
    /// A cut at `lsn`, after which nothing has been seen yet.
    fn at(lsn: Lsn, first_passed: Option<Lsn>) -> Self {
        Self {
            lsn,
            first_passed,
            next: None,
            has_damage_before_next: false,
            has_later_commit: false,
        }
    }

    /// A warning if the server's clock was set back, and so passed the time twice.
    pub(crate) fn set_back_warning(&self) -> Option<Error> {
        let message = format!(
            "the server's clock was set back, and so passed the time asked for both at {} and at {}; the range includes the WAL between them",
            self.first_passed?, self.lsn
        );
        Some(Error::new(ErrorKind::Clock, message))
    }

    /// A warning if the WAL has no timestamp later than the target time. A read that starts at this
    /// cut then shows nothing that is known to have happened after that time.
    pub(crate) fn early_end_warning(&self) -> Option<Error> {
        let message = "no commit or checkpoint in this WAL is later than the start asked for; the server was idle, or its later WAL is not here";
        self.next.is_none().then(|| Error::new(ErrorKind::Clock, message))
    }

    /// The LSN just after the last commit, abort or restore point at or before the time, or the
    /// start of the last checkpoint by that time if that is later. If there is no such record, it
    /// is the start of the WAL.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// The LSN at which to start reading the WAL written after the target time. It equals
    /// [`lsn`](Self::lsn), unless the server's clock was set back and passed that time twice, in
    /// which case it is the earlier crossing.
    pub fn start_lsn(&self) -> Lsn {
        self.first_passed.unwrap_or(self.lsn)
    }

    /// The LSN at which to stop reading the WAL written up to the target time. It equals
    /// [`lsn`](Self::lsn), unless damaged or missing WAL lies between that LSN and the next
    /// timestamp, and so may hold the true cut. It is then later, so that the read reports the
    /// problem.
    pub fn end_lsn(&self) -> Lsn {
        if self.has_damage_before_next { self.next.unwrap_or(Lsn(u64::MAX)) } else { self.lsn }
    }

    /// Whether a commit or an abort is later than the target time. If none is, recovery with that
    /// `recovery_target_time` fails, because the WAL ends before the target is reached.
    pub(crate) fn is_reached(&self) -> bool {
        self.has_later_commit
    }

    /// Whether any record after the cut carries a timestamp. If none does, the WAL may end before
    /// the target time.
    pub(crate) fn has_later_time(&self) -> bool {
        self.next.is_some()
    }
}

/// A WAL position with a known time: all WAL before `lsn` was written by `time`.
#[derive(Clone, Debug)]
pub(crate) struct Moment {
    pub(crate) lsn: Lsn,
    pub(crate) time: Timestamp,
    /// The LSN range of the record that carries the timestamp.
    record: Range<Lsn>,
    is_transaction_end: bool,
}

/// Which kinds of record a search takes timestamps from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clock {
    AnyRecord,
    /// Only commits and aborts count, as with `recovery_target_time`.
    TransactionEnds,
}

/// A fold that calls `visit` with each [`Moment`], or with `None` at damage, until `visit` returns
/// false.
struct Moments<V> {
    /// The callback. `None` in a fork (a worker thread's copy), which instead buffers each relevant
    /// record's LSN range and [`Tick`] in `noted`.
    visit: Option<V>,
    clock: Clock,
    noted: Vec<(Range<Lsn>, Tick)>,
    /// The LSNs at which a checkpoint may have started (see [`Tick::Mark`]), after the position of
    /// the last [`Moment`] that was reported.
    marks: Vec<Lsn>,
    is_done: bool,
}

impl<V: FnMut(Option<Moment>) -> bool> Moments<V> {
    fn new(visit: Option<V>, clock: Clock) -> Self {
        Self { visit, clock, noted: Vec::new(), marks: Vec::new(), is_done: false }
    }

    fn take(&mut self, record: Range<Lsn>, tick: Tick) {
        let is_transaction_end = matches!(tick, Tick::TransactionEnd(_));
        if self.clock == Clock::TransactionEnds && !is_transaction_end {
            return;
        }
        if self.visit.is_none() {
            return self.noted.push((record, tick));
        }
        let (lsn, time) = match tick {
            Tick::Mark => return self.marks.push(record.start),
            Tick::TransactionEnd(time) | Tick::ServerEvent(time) => (record.end, time),
            Tick::Checkpoint { redo, time } => {
                self.marks.push(record.start);
                // A checkpoint's time is that of its start, so attach it to the last candidate
                // start (`marks`) at or before its redo point. If a transaction ended while the
                // checkpoint ran, those candidates were discarded, and the time is not used.
                let Some(&mark) = self.marks.iter().rfind(|&&mark| mark <= redo) else { return };
                (mark, time)
            }
        };
        self.marks.retain(|&mark| mark > lsn);
        self.give(Some(Moment { lsn, time, record, is_transaction_end }));
    }

    fn give(&mut self, moment: Option<Moment>) {
        self.is_done = self.is_done || self.visit.as_mut().is_some_and(|visit| !visit(moment));
    }
}

impl<V: FnMut(Option<Moment>) -> bool + Send> Fold for Moments<V> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(tick) = Tick::of(record) {
            self.take(record.lsn()..record.end_lsn(), tick);
        }
        Ok(())
    }

    fn fork(&self) -> Self {
        Self::new(None, self.clock)
    }

    fn append(&mut self, later: Self) -> Result<()> {
        later.noted.into_iter().for_each(|(record, tick)| self.take(record, tick));
        Ok(())
    }

    fn gap(&mut self, _: Range<Lsn>) {
        self.give(None);
    }

    fn is_done(&self) -> bool {
        self.is_done
    }
}

/// A search for the WAL position that corresponds to the target `time`.
struct Search<'w> {
    wal: &'w WalSet,
    time: Timestamp,
    clock: Clock,
}

impl Search<'_> {
    fn cut(&self) -> Result<Cut> {
        let segments = self.wal.searchable_segments()?;
        let bytes = segments.len() as u64 * self.wal.format.segment_len();
        if bytes <= SEARCHED_IN_FULL && segments.iter().all(|it| it.file.container.is_on_disk()) {
            return self.cut_within(segments[0].start..u64::MAX);
        }
        let found = self.bisect(segments)?;
        let mut cuts = vec![self.cut_within(segments[found].start..segments[found].end)?];
        // A clock that was set back passes the target time more than once, and bisection finds only
        // one crossing. Use the files' modification times to look for the others.
        for index in self.by_file_times(segments).filter(|&it| it != found && it != found + 1) {
            if !self.starts_by_target_time(&segments[index + 1..])? {
                // The last commit before the target time is in this segment, or at the end of the
                // previous segment, so search both.
                let start = segments[index - 1].start;
                let cut = self.cut_within(start..segments[index].end)?;
                cuts.extend((cut.lsn > Lsn(start)).then_some(cut));
            }
        }
        cuts.sort_by_key(Cut::lsn);
        let (first, last) = (cuts[0], cuts[cuts.len() - 1]);
        Ok(Cut { first_passed: Some(first.start_lsn()).filter(|&lsn| lsn < last.lsn), ..last })
    }

    /// The index of a segment whose first time is at or before the target time, while the next
    /// segment's first time is later. It is 0 if every segment starts later.
    fn bisect(&self, segments: &[Segment]) -> Result<usize> {
        let (mut low, mut high) = (0, segments.len());
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.starts_by_target_time(&segments[middle..segments.len().min(high + 1)])? {
                low = middle;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// Whether the first time recorded in `segments` is at or before the target time.
    fn starts_by_target_time(&self, segments: &[Segment]) -> Result<bool> {
        let Some((first, last)) = segments.first().zip(segments.last()) else { return Ok(false) };
        let found = self.wal.first_moment_in(first.start..last.end, self.clock)?;
        Ok(found.is_some_and(|found| found.time <= self.time))
    }

    /// The indexes of the first and the last segment at which the files' modification times cross
    /// the target time. They differ if the server's clock was set back, which shows in file times
    /// too, unless another machine's clock set them.
    fn by_file_times(&self, segments: &[Segment]) -> impl Iterator<Item = usize> + use<> {
        let micros = u64::try_from(self.time.unix_micros()).unwrap_or(0);
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros));
        let is_later = |index: usize| segments[index].file.modified > time;
        let mut all = (1..segments.len()).filter(|&index| !is_later(index - 1) && is_later(index));
        [all.next(), all.next_back()].into_iter().flatten()
    }

    /// Finds the position of the target time by reading all of `range`, and then further until the
    /// timestamps are well past the target and a transaction has ended after it.
    fn cut_within(&self, range: Range<u64>) -> Result<Cut> {
        let disorder_bytes = DISORDER_BYTES.min(DISORDER_SEGMENTS * self.wal.format.segment_len());
        let (mut cut, mut latest) = (Cut::at(self.wal.start_lsn(), None), Timestamp(i64::MIN));
        let is_whole = self.wal.visit_moments(range.start..u64::MAX, self.clock, |moment| {
            let Some(Moment { lsn, time, record, is_transaction_end }) = moment else {
                cut.has_damage_before_next |= cut.next.is_none();
                return true;
            };
            if time <= self.time {
                let was_set_back =
                    latest > self.time && latest.0.saturating_sub(time.0) > SET_BACK_MICROS;
                cut = Cut::at(lsn, cut.first_passed.or(was_set_back.then_some(cut.lsn)));
                latest = time;
                return true;
            }
            latest = latest.max(time);
            cut.has_later_commit |= is_transaction_end;
            let next = *cut.next.get_or_insert(record.start);
            let is_near = time.0.saturating_sub(self.time.0) < DISORDER_MICROS
                && record.start.0 - next.0 < disorder_bytes;
            is_near || record.start.0 < range.end || !cut.has_later_commit
        })?;
        cut.has_damage_before_next |= !is_whole && cut.next.is_none();
        Ok(cut)
    }
}

impl WalSet {
    /// Finds where a time cuts the WAL, going by commits, aborts, restore points and checkpoints. A
    /// long archive is bisected, so about log2 of its number of segments are read.
    ///
    /// ```
    /// use walstat::{Scan, Stats, WalSet};
    ///
    /// let (wal, mut all) = (WalSet::open("testdata/pg18")?, Stats::new());
    /// Scan::new().run(&wal, &mut all)?;
    /// let cut = wal.cut_at(*all.commit_times().unwrap().start())?.lsn();
    /// let until = Scan::new().range(..cut).run(&wal, &mut ())?;
    /// let since = Scan::new().range(cut..).run(&wal, &mut ())?;
    /// assert_eq!(until.records() + since.records(), all.records());
    /// # Ok::<(), walstat::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the WAL is a stream, which can be read only once, or at a failure unrelated to the WAL's
    /// contents, such as a lack of memory or an unreachable object store.
    pub fn cut_at(&self, time: Timestamp) -> Result<Cut> {
        Search { wal: self, time, clock: Clock::AnyRecord }.cut()
    }

    /// Finds where a restore with this `recovery_target_time` stops. Like the server, it goes by
    /// commits and aborts alone, and stops where the clock first passes the time.
    ///
    /// # Errors
    /// As for [`cut_at`](Self::cut_at).
    pub(crate) fn recovery_target_at(&self, time: Timestamp) -> Result<Cut> {
        let cut = Search { wal: self, time, clock: Clock::TransactionEnds }.cut()?;
        let Some(lsn) = cut.first_passed else { return Ok(cut) };
        Ok(Cut { next: Some(lsn), has_later_commit: true, ..Cut::at(lsn, None) })
    }

    /// The LSN of the first commit or abort record that is later than `time`. Recovery with that
    /// `recovery_target_time` stops just before this record. `None` if there is no such record.
    pub(crate) fn restore_stop_at(&self, time: Timestamp) -> Result<Option<Lsn>> {
        let (cut, mut stop) = (self.recovery_target_at(time)?, None);
        // Commit times are slightly out of LSN order, so a commit that is later than `time` may lie
        // just before the cut. Start one segment earlier.
        let start = cut.lsn.0.saturating_sub(self.format.segment_len()).max(self.start_lsn().0);
        self.visit_moments(start..u64::MAX, Clock::TransactionEnds, |moment| {
            stop = moment.filter(|moment| moment.time > time).map(|moment| moment.record.start);
            stop.is_none()
        })?;
        Ok(stop)
    }

    /// The time of the first commit or abort in the WAL. `None` if there is none, or for a stream.
    ///
    /// # Errors
    /// At a failure unrelated to the WAL's contents, such as a lack of memory or of a connection.
    pub fn first_time(&self) -> Result<Option<Timestamp>> {
        let Ok([first, ..]) = self.searchable_segments() else { return Ok(None) };
        Ok(self.first_moment_in(first.start..u64::MAX, Clock::TransactionEnds)?.map(|it| it.time))
    }

    /// The last time recorded in the WAL, and the LSN that the WAL had reached by that time.
    ///
    /// # Errors
    /// As for [`cut_at`](Self::cut_at).
    pub fn last_time(&self) -> Result<Option<(Timestamp, Lsn)>> {
        let (segments, mut count, mut last) = (self.searchable_segments()?, 1, None);
        while last.is_none() && count < 2 * segments.len() {
            let start = segments[segments.len().saturating_sub(count)].start;
            self.visit_moments(start..u64::MAX, Clock::AnyRecord, |moment| {
                last = moment.or(last.take());
                true
            })?;
            count *= 2;
        }
        Ok(last.map(|moment| (moment.time, moment.lsn)))
    }

    /// The segments to search for a time: all but the oldest, if those are in an object store's
    /// cold storage. The list is never empty. Fails for a stream.
    fn searchable_segments(&self) -> Result<&[Segment]> {
        let segments = self.segments();
        if segments.is_empty() {
            let message = "finding a time needs files or a directory, not a pipe";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(&segments[segments.iter().position(|it| !it.file.is_cold()).unwrap_or(0)..])
    }

    fn first_moment_in(&self, range: Range<u64>, clock: Clock) -> Result<Option<Moment>> {
        let mut first = None;
        self.visit_moments(range, clock, |moment| {
            first = moment;
            first.is_none()
        })?;
        Ok(first)
    }

    /// Calls `visit` with each position in `range` whose time is known, or with `None` where
    /// damaged or missing WAL is skipped, until `visit` returns false. Returns true if the WAL that
    /// was read had no damage and no gap.
    pub(crate) fn visit_moments(
        &self,
        range: Range<u64>,
        clock: Clock,
        visit: impl FnMut(Option<Moment>) -> bool + Send,
    ) -> Result<bool> {
        Ok(Scan::search(range).run(self, &mut Moments::new(Some(visit), clock))?.is_complete())
    }
}
