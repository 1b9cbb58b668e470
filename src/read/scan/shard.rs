//! Cuts a scan into shards, for machines that share nothing but the WAL.

use std::num::NonZeroU32;

use super::Scan;
use crate::error::{Error, ErrorKind, Result};
use crate::format::record::Record;
use crate::read::fold::Fold;
use crate::source::set::WalSet;
use crate::types::Lsn;

/// A fold that finds the LSN of the first record.
struct First(Option<Lsn>);

impl Fold for First {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        self.0.get_or_insert(record.lsn());
        Ok(())
    }

    fn fork(&self) -> Self {
        Self(None)
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.0 = self.0.or(later.0);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.0.is_some()
    }
}

impl Scan<'_> {
    /// Splits this scan into `count` consecutive LSN ranges, or shards, and returns the scan of
    /// shard `number`, counting from 1. Every record is in exactly one shard. `None` if the shard
    /// would be empty, or if `number` is greater than `count`.
    ///
    /// The boundaries depend on where the range and the WAL start and end. If segments may be added
    /// or removed while the shards' processes open the WAL, set an explicit range that all of them
    /// have in full, so that they compute the same boundaries.
    ///
    /// ```
    /// use std::num::NonZeroU32;
    /// use walstat::{Scan, WalSet};
    ///
    /// let (wal, count) = (WalSet::open("testdata/single-insert")?, NonZeroU32::new(7).unwrap());
    /// let mut records = 0;
    /// for number in (1..=7).filter_map(NonZeroU32::new) {
    ///     if let Some(shard) = Scan::new().shard(&wal, number, count)? {
    ///         records += shard.run(&wal, &mut ())?.records();
    ///     }
    /// }
    /// assert_eq!(records, Scan::new().run(&wal, &mut ())?.records());
    /// # Ok::<(), walstat::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the WAL is a stream, or at a failure unrelated to the WAL's contents, such as a lack of
    /// memory or an unreachable object store.
    pub fn shard(
        mut self,
        wal: &WalSet,
        number: NonZeroU32,
        count: NonZeroU32,
    ) -> Result<Option<Self>> {
        let Some(last) = wal.end_lsn() else {
            let message = "shards need files or a directory, not a pipe";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let (start, end) = (self.plan.start.max(wal.start_lsn().0), self.plan.end);
        // Each boundary moves forward to the start of a record, so that no record spans two shards.
        let cut_after = |shards: u32| -> Result<Option<u64>> {
            if shards >= count.get() {
                return Ok(None);
            }
            let len = u128::from(end.min(last.0).saturating_sub(start));
            let position = start + (len * u128::from(shards) / u128::from(count.get())) as u64;
            let mut first = First(None);
            Scan::search(position..end).run(wal, &mut first)?;
            Ok(first.0.map(Lsn::get))
        };
        if number.get() > 1 {
            let Some(cut) = cut_after(number.get() - 1)? else { return Ok(None) };
            self.plan.start = cut;
        }
        if let Some(cut) = cut_after(number.get())? {
            (self.plan.end, self.plan.ends_at_a_record) = (cut, true);
        }
        Ok((self.plan.start < self.plan.end).then_some(self))
    }
}
