//! Takes one framer through a set's chunks in order. It keeps to the range, and counts what it
//! reads. Its result is the definition that a parallel scan has to equal.

mod doubt;
mod failure;
mod hunt;

use std::ops::Range;

use doubt::Doubt;

use super::framer::{Framed, Framer, Mark, Piece};
use super::outcome::{End, Outcome, Problem};
use super::plan::Plan;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::{ADDRESS_CEILING, page_start};
use crate::format::record::Record;
use crate::source::chunk::Chunk;
use crate::source::set::WalSet;
use crate::types::{Lsn, Timeline};

pub(crate) fn piece_of(chunk: &Chunk) -> Piece<'_> {
    Piece { bytes: chunk.bytes(), start: chunk.start }
}

pub(crate) struct Walker<'w> {
    wal: &'w WalSet,
    plan: Plan,
    framer: Framer,
    /// Where reading began.
    origin: u64,
    /// The last good record, in the range or before it.
    last_good: Option<Mark>,
    doubt: Option<Doubt>,
    /// While no framer position is trusted: how far the search for one has got.
    hunting: Option<u64>,
    /// The first page's share of an interrupted record, and its position. If the record's length
    /// was wrong, good records lie in it.
    rewound: (Vec<u8>, u64),
    /// The chunk whose flaw has been weighed.
    flaw_seen: Option<u64>,
    history_is_broken: bool,
    /// The WAL that was skipped just before the current record.
    pub(crate) gap: Option<Range<Lsn>>,
    outcome: Outcome,
    refusal: Option<Error>,
    is_done: bool,
}

impl<'w> Walker<'w> {
    pub(crate) fn new(wal: &'w WalSet, mut plan: Plan) -> Self {
        // Segment 0 is never written, so a start in it can only mean "from the beginning".
        if plan.start < wal.format.segment_len() {
            plan.start = 0;
        }
        let mut framer = Framer::new(wal.format);
        match plan.after {
            Some(mark) => framer.resume(mark),
            None if plan.start == 0 => framer.seek_page(wal.start_lsn().0),
            None => framer.seek_page(page_start(plan.start.min(ADDRESS_CEILING))),
        }
        let outcome = Outcome {
            format: wal.format,
            records: 0,
            first: None,
            last: plan.after,
            end: End::Wal,
            timelines: Vec::new(),
            problems: Vec::new(),
            warnings: wal.warnings.clone(),
        };
        Self {
            wal,
            plan,
            origin: framer.position(),
            is_done: false,
            framer,
            last_good: plan.after,
            doubt: None,
            hunting: None,
            rewound: (Vec::new(), 0),
            flaw_seen: None,
            history_is_broken: false,
            gap: None,
            outcome,
            refusal: None,
        }
    }

    pub(crate) fn position(&self) -> u64 {
        self.hunting.unwrap_or(self.framer.position())
    }

    pub(crate) fn is_done(&self) -> bool {
        self.is_done
    }

    pub(crate) fn stop(&mut self, end: End) {
        if !self.is_done {
            (self.is_done, self.outcome.end) = (true, end);
        }
    }

    /// The next record in the range, or `None` when the chunk is used up or the walk is done.
    /// Chunks come in order, and [`Chunk::past_the_end`] comes last.
    #[inline]
    pub(crate) fn next(&mut self, chunk: &Chunk) -> Option<Framed> {
        while !self.is_done {
            let position = self.position();
            let framed = match self.doubt {
                None if position > chunk.start => self.framer.advance(piece_of(chunk)),
                _ => self.advance_with_care(chunk),
            };
            match framed {
                Ok(Some(framed)) if self.admit(self.record(framed, chunk).layout.end) => {
                    return Some(framed);
                }
                Ok(Some(_)) => {}
                Ok(None) if self.is_done || self.is_through(chunk) => break,
                Ok(None) => {}
                Err(stop) => self.fault(stop, chunk),
            }
        }
        None
    }

    #[inline]
    pub(crate) fn record<'r>(&'r self, framed: Framed, chunk: &'r Chunk) -> Record<'r> {
        self.framer.record(framed, piece_of(chunk))
    }

    /// Whether the record just framed counts.
    #[inline]
    fn admit(&mut self, end: u64) -> bool {
        let mark = self.framer.mark();
        self.last_good = Some(mark);
        if end > self.plan.end {
            self.stop(End::Range);
        }
        if self.is_done || mark.lsn < self.plan.start {
            return false;
        }
        self.outcome.first.get_or_insert(mark.lsn);
        self.count(1, mark);
        true
    }

    #[inline]
    fn count(&mut self, records: u64, last: Mark) {
        self.outcome.records += records;
        if self.outcome.timelines.last() != Some(&Timeline(last.timeline)) && last.timeline != 0 {
            self.outcome.timelines.push(Timeline(last.timeline));
        }
        self.outcome.last = Some(last);
    }

    /// Skips records that a worker has read: `records` more after the current one, up to `last`.
    pub(crate) fn adopt(&mut self, records: u64, last: Mark) {
        self.count(records, last);
        self.last_good = Some(last);
        self.framer.resume(last);
    }

    /// Takes note that a fold could not use the current record.
    pub(crate) fn reject(&mut self, error: Error) {
        if error.kind() == ErrorKind::BadPayload {
            self.report([error.at(self.framer.mark().lsn)], None);
        } else {
            self.refuse(error);
        }
    }

    pub(crate) fn refuse(&mut self, error: Error) {
        self.refusal = Some(self.located(error));
        self.stop(End::Damage);
    }

    fn check_history(&mut self) {
        let (history, Some(mark)) = (&self.wal.history, self.outcome.last) else { return };
        // The page that holds a fork keeps the parent's timeline.
        let expected = history.at(page_start(mark.lsn).saturating_sub(1))..=history.at(mark.next);
        let found = Timeline(mark.timeline);
        if history.is_exact
            && found.0 != 0
            && !expected.contains(&found)
            && !self.history_is_broken
            && !self.is_done
        {
            self.history_is_broken = true;
            let message =
                format!("the WAL is on timeline {found}, but the history says {}", expected.end());
            self.report([Error::new(ErrorKind::Timeline, message).at(mark.lsn)], None);
        }
    }

    fn located(&self, error: Error) -> Error {
        match error.lsn() {
            Some(lsn) => error.in_file(&self.wal.file_at(lsn.0)),
            None => error,
        }
    }

    fn report(&mut self, damage: impl IntoIterator<Item = Error>, skipped: Option<Range<Lsn>>) {
        let mut skipped = skipped.filter(|_| self.plan.keep_going);
        for error in damage {
            if self.is_done {
                return;
            }
            self.outcome
                .problems
                .push(Problem { error: self.located(error), skipped: skipped.take() });
            if !self.plan.keep_going {
                self.stop(End::Damage);
            }
        }
    }

    /// What has been read so far, unless the input has been refused.
    pub(crate) fn outcome(&self) -> Result<Outcome> {
        let mut outcome = self.outcome.clone();
        if let Some(range) = outcome.range().filter(|_| self.wal.history.is_exact) {
            outcome.timelines = self.wal.history.within(range.start.0..range.end.0);
        }
        self.refusal.clone().map_or(Ok(outcome), Err)
    }
}
