//! Simulates a standby that receives the WAL at the rate at which it was written.

use super::profile::{Phase, Profile};
use super::work::{Cost, Work};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::page::align8;
use crate::format::record::Record;
use crate::read::deferred::{Deferred, Sequential};
use crate::read::fold::Fold;
use crate::read::time::tick::Tick;
use crate::rmgr::heap::Heap;
use crate::types::Timestamp;

fn second(time: Timestamp) -> i64 {
    time.0.div_euclid(1_000_000)
}

/// An estimate of how well a hot standby would keep up with the WAL as it was written.
#[derive(Clone, Copy, Debug, Default, PartialEq, getset::CopyGetters)]
pub struct KeepingUp {
    /// The largest backlog that the standby would have, in seconds of replay time.
    #[getset(get_copy = "pub")]
    worst_lag_seconds: f64,
    busy: f64,
    seconds: f64,
    /// The highest WAL rate over a second or more, which the replication link has to carry.
    #[getset(get_copy = "pub")]
    peak_bytes_per_second: f64,
}

impl KeepingUp {
    /// The standby's replay time divided by the time that the WAL took to write. Above 1, the
    /// standby never catches up.
    pub fn busy_share(&self) -> f64 {
        self.busy / self.seconds
    }
}

#[derive(Clone, Debug, Default)]
struct Standby {
    profile: Profile,
    /// The first WAL timestamp seen in the latest wall-clock second. `work` is the redo work of the
    /// records since that timestamp.
    last: Option<Timestamp>,
    work: Work,
    /// The bytes and seconds accumulated for the next measurement of the WAL rate.
    window: (u64, f64),
    lag: f64,
    result: KeepingUp,
}

impl Standby {
    fn advance(&mut self, time: Timestamp) {
        let (work, Some(last)) = (std::mem::take(&mut self.work), self.last.replace(time)) else {
            return;
        };
        let seconds = time.0.saturating_sub(last.0) as f64 / 1e6;
        let busy =
            self.profile.redo_seconds(&work) + self.profile.phase_seconds(Phase::Standby, &work);
        self.lag = (self.lag + busy - seconds).max(0.0);
        self.window = (self.window.0 + work[Cost::Byte], self.window.1 + seconds);
        let result = &mut self.result;
        (result.busy, result.seconds) = (result.busy + busy, result.seconds + seconds);
        result.worst_lag_seconds = result.worst_lag_seconds.max(self.lag);
        if self.window.1 >= 1.0 {
            let (bytes, seconds) = std::mem::take(&mut self.window);
            result.peak_bytes_per_second = result.peak_bytes_per_second.max(bytes as f64 / seconds);
        }
    }
}

impl Sequential for Standby {
    type Event = (Work, Option<Timestamp>);

    fn handle(&mut self, (work, time): Self::Event) {
        self.work += work;
        if let Some(time) =
            time.filter(|&time| self.last.is_none_or(|last| second(last) < second(time)))
        {
            self.advance(time);
        }
    }
}

/// A [`Fold`] that estimates whether a hot standby keeps up, if its pages stay cached.
///
/// Only commits, aborts, restore points and checkpoints have a time. Between two of them, WAL is
/// taken to be written evenly, so a burst in one transaction after a quiet spell looks gentler than
/// it was.
#[derive(Clone, Debug)]
pub struct Pace {
    standby: Deferred<Standby>,
    /// The work since the last event that was sent to `standby`.
    work: Work,
    noted_second: Option<i64>,
}

impl Pace {
    /// Simulates a standby whose replay costs are those of `profile`.
    pub fn new(profile: &Profile) -> Self {
        let standby = Standby { profile: profile.clone(), ..Standby::default() };
        Self { standby: Deferred::new(standby), work: Work::default(), noted_second: None }
    }

    /// The result up to the last second that has a timestamp, or `None` if that covers less than a
    /// second. Later WAL is left out, because the time that it took to write is not known.
    pub fn keeping_up(&self) -> Option<KeepingUp> {
        Some(self.standby.state()?.result).filter(|result| result.seconds >= 1.0)
    }
}

impl Fold for Pace {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.work[record.class().into()] += 1;
        self.work[Cost::Byte] += align8(record.total_len().into());
        self.work[Cost::Row] += u64::from(record.kind() == Kind::HeapInsert);
        if record.kind() == Kind::HeapMultiInsert
            && let Some(Heap::MultiInsert(insert)) = Heap::parse(record)?
        {
            self.work[Cost::Row] += u64::from(insert.rows());
        }
        if Work::has_extras(record) {
            record.blocks().for_each(|block| self.work.add_block(&block));
            self.work.add_files(record);
        }
        self.pass_over(record)
    }

    #[inline(always)]
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        if let Some(time) = Tick::of(record).and_then(Tick::time)
            && self.noted_second < Some(second(time))
        {
            self.noted_second = Some(second(time));
            self.standby.emit((std::mem::take(&mut self.work), Some(time)));
        }
        Ok(())
    }

    fn fork(&self) -> Self {
        Self { standby: Deferred::fork(), work: Work::default(), noted_second: None }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.standby.emit((std::mem::replace(&mut self.work, later.work), None));

        self.standby.append(later.standby)
    }
}
