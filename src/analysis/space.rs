//! Measures the space that records take in the log.

use crate::format::ops::Op;
use crate::format::page::align8;
use crate::format::record::Record;

/// The distance that consecutive records cover, less what SWITCH records skip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Space {
    /// The unbroken run of records so far; empty at first and after a gap.
    start: u64,
    end: u64,
    /// The space of earlier runs.
    closed: u64,
    skipped: u64,
}

impl Space {
    #[inline(always)]
    pub(crate) fn add(&mut self, record: &Record<'_>) {
        if self.end == 0 {
            self.start = record.layout.lsn;
        }
        self.end = record.layout.next;
        if record.op() == Op::Switch {
            self.skipped += record.layout.next - align8(record.layout.end);
        }
    }

    pub(crate) fn append(&mut self, later: Self) {
        if self.end == 0 {
            self.start = later.start;
        }
        self.end = self.end.max(later.end);
        self.closed += later.closed;
        self.skipped += later.skipped;
    }

    pub(crate) fn gap(&mut self) {
        self.closed += self.end.saturating_sub(self.start);
        (self.start, self.end) = (0, 0);
    }

    pub(crate) fn bytes(&self) -> u64 {
        (self.closed + self.end.saturating_sub(self.start)).saturating_sub(self.skipped)
    }
}
