//! Takes one framer through a set's chunks in order. It keeps to the range, and decides what each
//! failure means. Its result is the definition that a parallel scan has to equal.

use std::ops::{Bound, Range, RangeBounds};

use super::doubt::{Doubt, Verdict, Weight};
use super::framer::{Framed, Framer, Mark, Piece, Stop};
use super::hunt::{Lead, hunt};
use super::outcome::{End, Outcome, Problem};
use crate::error::{Error, ErrorKind, Result};
use crate::format::fault::Fault;
use crate::format::page::{ADDRESS_CEILING, PAGE, align8, page_start};
use crate::format::record::Record;
use crate::source::chunk::Chunk;
use crate::source::set::WalSet;
use crate::types::{Lsn, Timeline};

/// What to read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// Records count if they start here or later. 0 is wherever the WAL starts.
    pub(crate) start: u64,
    /// Records count if they end here or sooner.
    pub(crate) end: u64,
    pub(crate) after: Option<Mark>,
    pub(crate) keep_going: bool,
}

impl Plan {
    pub(crate) fn new(range: impl RangeBounds<Lsn>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(lsn) => lsn.0,
            Bound::Excluded(lsn) => lsn.0.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(lsn) | Bound::Excluded(lsn) => lsn.0,
            Bound::Unbounded => u64::MAX,
        };
        Self { start, end, after: None, keep_going: false }
    }
}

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

    /// Advances at the start of a chunk, or after a failure.
    #[cold]
    fn advance_with_care(&mut self, chunk: &Chunk) -> Result<Option<Framed>, Stop> {
        let (bytes, start) = std::mem::take(&mut self.rewound);
        let rewound = Piece { bytes: &bytes, start };
        let mut framed =
            self.advance_in(rewound).map(|framed| Some(self.framer.detach(framed?, rewound)));
        if !matches!(framed, Ok(None)) {
            self.rewound = (bytes, start);
        } else if self.doubt.as_ref().is_some_and(|doubt| doubt.is_out_of_bounds) {
            self.conclude();
        } else if self.position() == chunk.start
            && let Some(error) = chunk.wrong_file(&self.wal.format)
        {
            self.fail(
                Weight::Damage,
                error.at(chunk.start),
                chunk.start + self.wal.format.segment_len(),
                true,
            );
        } else {
            framed = self.advance_in(piece_of(chunk));
        }
        if let Ok(Some(framed)) = framed
            && let Some(doubt) = self.doubt.take()
        {
            self.resolve(doubt, self.record(framed, chunk).layout.prev);
        }
        framed
    }

    fn advance_in(&mut self, piece: Piece<'_>) -> Result<Option<Framed>, Stop> {
        if let (Some(position), Some(doubt)) = (&mut self.hunting, &mut self.doubt) {
            let floor = self.last_good.map_or(self.origin, |mark| mark.lsn);
            match hunt(&self.wal.format, piece, position, floor) {
                None => return Ok(None),
                Some(Lead::Record(lsn)) => self.framer.seek_record(lsn),
                Some(Lead::Page(page)) => {
                    doubt.valid_page_follows |= page > doubt.reached;
                    self.framer.seek_page(page);
                }
            }
            self.hunting = None;
        }
        self.framer.advance(piece)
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

    /// Deals with having no bytes at the position. Returns whether the chunk is finished with.
    #[cold]
    fn is_through(&mut self, chunk: &Chunk) -> bool {
        let position = self.position();
        if self.doubt.is_none() && position >= self.plan.end && self.framer.unfinished().is_none() {
            self.stop(End::Range);
        } else if chunk.is_past_the_end() && self.doubt.is_some() {
            self.conclude();
        } else if position < chunk.start {
            let message = match Lsn(chunk.start) {
                _ if chunk.is_past_the_end() => "there is no WAL this far".to_owned(),
                next if self.wal.has_file_at(position) => {
                    format!("the segment stops here; the next WAL is at {next}")
                }
                next => format!("the segment is missing; the next WAL is at {next}"),
            };
            self.fail(
                Weight::Blank,
                Error::new(ErrorKind::Gap, message).at(position),
                chunk.start,
                true,
            );
            return false;
        } else if let Some(flaw) = &chunk.flaw
            && (self.flaw_seen.replace(chunk.start) != Some(chunk.start) || position < chunk.end)
        {
            let flaw = flaw.clone().at(chunk.start + chunk.bytes().len() as u64);
            let lost_nothing = self.doubt.as_ref().map_or(position >= chunk.end, Doubt::is_blank);
            if lost_nothing && chunk.is_merely_short {
                self.outcome.warnings.push(flaw);
                self.hunting = self.hunting.map(|_| position.max(chunk.end));
            } else if lost_nothing && self.doubt.is_none() {
                self.report([flaw], None);
            } else {
                self.fail(Weight::Damage, flaw, position.max(chunk.end), true);
                return false;
            }
        } else if self.rewound.0.is_empty() && !piece_of(chunk).from(position).is_empty() {
            return false;
        }
        self.check_history();
        true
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

    #[cold]
    fn fault(&mut self, Stop { fault, lsn }: Stop, chunk: &Chunk) {
        let reached = self.framer.position();
        let at_page_header =
            matches!(fault, Fault::NoContinuation | Fault::ContinuationLength { .. })
                || lsn == reached && lsn == page_start(lsn);
        let next = match reached {
            _ if at_page_header => reached,
            // Each page that the record crossed has vouched for its length so far.
            _ if page_start(reached - 1) > lsn => align8(reached),
            _ => lsn + 8,
        };
        if self.doubt.is_some() {
            self.hunting = Some(next);
            return;
        }
        let is_first_page = lsn == self.wal.format.segment_start(lsn);
        let weight = match fault {
            Fault::ZeroPage | Fault::StalePage(_) | Fault::ZeroLength if chunk.is_archived => {
                Weight::Early
            }
            Fault::ZeroPage if !is_first_page => Weight::Early,
            Fault::ZeroPage | Fault::StalePage(_) | Fault::ZeroLength => Weight::Blank,
            Fault::TimelineFalls { .. } => Weight::Damage,
            _ if is_first_page => Weight::Damage,
            _ => Weight::Torn,
        };
        self.fail(weight, Error::from(fault).at(lsn), next, at_page_header);
        // A wrong length can happen to end where a later record does, and so satisfy one page.
        if fault == Fault::Crc && page_start(reached - 1) == page_start(lsn) + PAGE {
            self.rewind(lsn);
        }
    }

    /// Searches the first page's share of the record that was being gathered.
    fn rewind(&mut self, lsn: u64) {
        let on_first_page =
            self.framer.gathered().iter().take((page_start(lsn) + PAGE - lsn) as usize);
        self.rewound = (on_first_page.copied().collect(), lsn);
        self.hunting = Some(lsn + 8);
    }

    /// Opens or adds to the doubt, and goes on looking from `next`. `interrupts` says that the
    /// failure is not the fault of a record that is being gathered.
    #[cold]
    fn fail(&mut self, weight: Weight, error: Error, next: u64, interrupts: bool) {
        let reached = self.position();
        self.hunting = Some(next);
        let mut doubt = self.doubt.take().unwrap_or_else(|| {
            let unfinished = self.framer.unfinished().filter(|_| interrupts);
            if let Some(lsn) = unfinished.filter(|&lsn| reached <= page_start(lsn) + PAGE) {
                self.rewind(lsn);
            }
            let extent = if interrupts {
                reached
            } else {
                page_start(reached - 1).max(error.lsn().map_or(0, Lsn::get))
            };
            let bound = self.plan.end.min(self.wal.horizon.unwrap_or(u64::MAX));
            Doubt::new(reached, unfinished, extent >= bound)
        });
        let is_refusal = matches!(
            error.kind(),
            ErrorKind::ForeignCluster | ErrorKind::Encrypted | ErrorKind::Unsupported
        );
        if is_refusal && !doubt.is_out_of_bounds && !self.plan.keep_going {
            return self.refuse(error);
        }
        doubt.add(weight, error);
        self.doubt = Some(doubt);
    }

    /// Settles the doubt, now that a record has been framed that links back to `prev`.
    fn resolve(&mut self, doubt: Doubt, prev: u64) {
        let found = self.framer.mark().lsn;
        let nothing_was_due = match (self.plan.after, self.last_good) {
            (None, _) if prev < self.plan.start => true,
            (None, None) if self.plan.start == 0 => {
                // The first file holds only the end of a SWITCH, or a server has just removed it.
                (prev < self.origin && doubt.is_only(ErrorKind::BadRecord))
                    || (self.wal.horizon.is_some() && doubt.is_only(ErrorKind::Gap))
            }
            _ => false,
        };
        if !nothing_was_due {
            let from = self.last_good.map_or(self.origin, |mark| mark.next);
            self.gap = Some(Lsn(from)..Lsn(found));
            self.report(doubt.proven_by(found), self.gap.clone());
        }
    }

    /// Settles the doubt, now that no record can follow.
    fn conclude(&mut self) {
        let Some(doubt) = self.doubt.take() else { return };
        if doubt.is_out_of_bounds && doubt.reached >= self.plan.end {
            return self.stop(End::Range);
        }
        let is_live = self.wal.horizon.is_some();
        let Verdict { damage, warning } = doubt.verdict(is_live, self.outcome.last.is_some());
        let from = Lsn(self.last_good.map_or(self.origin, |mark| mark.next));
        if damage.is_empty() && self.plan.end != u64::MAX && !is_live {
            let message = format!("the WAL ends before {}, the end asked for", Lsn(self.plan.end));
            self.outcome.warnings.push(Error::new(ErrorKind::EarlyEnd, message).at(from.0));
        }
        self.outcome.warnings.extend(warning.map(|warning| self.located(warning)));
        self.report(damage, self.wal.end_lsn().map(|end| from..end));
        self.report(self.wal.flaws.clone(), None);
        self.stop(End::Wal);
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
