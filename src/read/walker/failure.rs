//! How the walker, the sequential WAL reader, handles invalid or missing WAL: it leaves
//! [`State::Reading`], searches for valid WAL, and then reports either damage or the end of WAL.

use super::pending::{Failure, Judgement, PendingFailure};
use super::resync::{Candidate, resync};
use super::second_look::{SecondLook, is_being_made, is_being_removed, second_look};
use super::severity::{Sign, Surroundings, severity};
use super::{Move, SavedBytes, State, Walker, piece_of};
use crate::error::{Error, ErrorKind};
use crate::format::fault::Fault;
use crate::format::page::{PAGE, align8, page_start};
use crate::read::framer::{Framed, Piece, Stop};
use crate::read::outcome::End;
use crate::source::chunks::chunk::{Chunk, Flaw, Input};
use crate::source::chunks::load::removed;
use crate::store::file::Home;
use crate::types::Lsn;

/// Which part is at fault when a check fails in the middle of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Culprit {
    /// The record's own header or contents.
    Record,
    /// The page or the file in which the record should continue.
    Continuation,
}

impl Walker<'_> {
    /// Advances the read by one step on the slow path, which is taken at the start of each chunk of
    /// WAL, and after a failure that is not yet classed as damage or as the end of WAL.
    #[cold]
    pub(super) fn slow_step(&mut self, input: &Input) -> Move {
        if let Some(saved) = self.saved.take() {
            let piece = Piece { bytes: &saved.bytes, start: saved.start };
            match self.advance_in(piece) {
                Ok(None) => {}
                Ok(Some(framed)) => {
                    let framed = self.framer.detach(framed, piece);
                    self.saved = Some(saved);
                    return self.on_record(framed, input);
                }
                Err(stop) => {
                    self.saved = Some(saved);
                    return self.on_framing_error(stop, input);
                }
            }
        }
        if self.state.pending().is_some_and(|pending| pending.is_past_range) {
            self.finish(End::Range);
            return Move::Again;
        }
        if let Input::Pages(chunk) = input
            && self.position() == chunk.start
            && let Some(error) = chunk.wrong_file(&self.wal.format)
        {
            // A running server may have recycled the file between our opening and our reading it.
            let is_recycled =
                self.wal.may_change_at(chunk.start) && is_being_removed(self.wal, chunk.start);
            let error = if is_recycled { removed() } else { error };
            let next = chunk.start + self.wal.format.segment_len();
            return self.record_file_failure(Sign::Impossible, error.at(chunk.start), next);
        }
        match self.advance_in(piece_of(input)) {
            Ok(Some(framed)) => self.on_record(framed, input),
            Ok(None) => self.on_no_bytes(input),
            Err(stop) => self.on_framing_error(stop, input),
        }
    }

    /// Decodes the next record in `piece`. While resyncing after a failed check, it first searches
    /// `piece` for a valid page header or a plausible record start to try.
    fn advance_in(&mut self, piece: Piece<'_>) -> Result<Option<Framed>, Stop> {
        match std::mem::replace(&mut self.state, State::Reading) {
            State::Resyncing { mut pending, mut position } => {
                let floor = self.last_good.map_or(self.origin, |mark| mark.lsn);
                match resync(&self.wal.format, piece, &mut position, floor) {
                    Some(Candidate::Record(lsn)) => self.framer.seek_record(lsn),
                    Some(Candidate::Page(page)) => {
                        pending.valid_page_follows |= page > pending.reached;
                        self.framer.seek_page(page);
                    }
                    None => {
                        self.state = State::Resyncing { pending, position };
                        return Ok(None);
                    }
                }
                self.state = State::Trying(pending);
            }
            state => self.state = state,
        }
        self.framer.advance(piece)
    }

    fn on_record(&mut self, framed: Framed, input: &Input) -> Move {
        debug_assert!(!matches!(self.state, State::Resyncing { .. } | State::Finished));
        if let Some(pending) = self.state.take_pending() {
            self.on_resynced(pending, self.record(framed, input).prev_lsn().0);
        }
        Move::Framed(framed)
    }

    /// Handles an input that has no bytes at the current position: the chunk is used up, a segment
    /// is missing, or the input has ended.
    #[cold]
    pub(super) fn on_no_bytes(&mut self, input: &Input) -> Move {
        let position = self.position();
        debug_assert!(piece_of(input).from(position).is_empty());
        let is_reading = matches!(self.state, State::Reading);
        if is_reading && position >= self.plan.end && self.framer.unfinished().is_none() {
            self.finish(End::Range);
            return Move::Again;
        }
        match input {
            Input::LeftOut(warning) => self.outcome.warnings.push(warning.clone()),
            Input::End if is_reading => {
                let error = Error::new(ErrorKind::Gap, "there is no WAL this far").at(position);
                return self.record_file_failure(Sign::NoMoreFiles, error, u64::MAX);
            }
            Input::End => self.on_end_of_input(),
            Input::Pages(chunk) if position < chunk.start => {
                let what = if self.wal.segment_at(position).is_some() {
                    "stops here"
                } else {
                    "is missing"
                };
                let message =
                    format!("the segment {what}; the next WAL is at {}", Lsn(chunk.start));
                let error = Error::new(ErrorKind::Gap, message).at(position);
                return self.record_file_failure(Sign::MissingFile, error, chunk.start);
            }
            Input::Pages(chunk) => {
                if let Some(step) = self.handle_flaw(chunk) {
                    return step;
                }
            }
        }
        self.check_history();
        Move::NeedsInput
    }

    /// Handles a chunk's file-level flaw (wrong size or unreadable), if any, once its bytes are
    /// used up. Returns `Some` if the flaw was recorded as a failure to be judged later. Returns
    /// `None` if there is no flaw, or it was reported at once, or had been handled before.
    fn handle_flaw(&mut self, chunk: &Chunk) -> Option<Move> {
        let (flaw, position) = (chunk.flaw.as_ref()?, self.position());
        match (self.last_flaw.replace((flaw.error().clone(), chunk.start)), &mut self.state) {
            // After going back to search an interrupted record's bytes (`self.saved`), the read
            // arrives again at this chunk's flaw, which it has already handled.
            (Some((_, start)), _) if start == chunk.start && position >= chunk.end => return None,
            // An unreadable file has the same flaw in each of its chunks, so report it only once.
            (Some((last, start)), State::Resyncing { position, .. })
                if start < chunk.start && last.is_same_as(flaw.error()) =>
            {
                *position = chunk.end.max(*position);
                return None;
            }
            _ => {}
        }
        let last_byte = (chunk.start + chunk.bytes().len() as u64).min(chunk.end - 1);
        let error = flaw.error().clone().at(last_byte);
        let lost_nothing =
            self.state.pending().map_or(position >= chunk.end, PendingFailure::is_blank);
        match (flaw, &mut self.state) {
            (Flaw::WrongSize(_), state) if lost_nothing => {
                if let State::Resyncing { position, .. } = state {
                    *position = chunk.end.max(*position);
                }
                self.outcome.warnings.push(error);
            }
            (Flaw::Unreadable(_), State::Reading) if lost_nothing && !error.is_machine_fault() => {
                self.report([error], None)
            }
            _ => {
                let next = position.max(chunk.end);
                return Some(self.record_file_failure(Sign::Impossible, error, next));
            }
        }
        None
    }

    #[cold]
    pub(super) fn on_framing_error(&mut self, stop: Stop, input: &Input) -> Move {
        let (Stop { fault, lsn }, reached) = (stop, self.framer.position());
        if let Input::Pages(chunk) = input
            && let Some(error) = chunk.was_cut()
        {
            let error = error.at(lsn.max(chunk.start));
            return self.record_failure(Sign::Impossible, error, chunk.end, Culprit::Record);
        }
        let is_at_page_header =
            matches!(fault, Fault::NoContinuation | Fault::ContinuationLength { .. })
                || (lsn == reached && lsn == page_start(lsn));
        let (culprit, next) = if is_at_page_header {
            (Culprit::Continuation, reached)
        } else if page_start(reached - 1) > lsn {
            // The `xlp_rem_len` of each page that the record crossed confirmed its length, so the
            // search can resume after the bytes already read.
            (Culprit::Record, align8(reached))
        } else {
            (Culprit::Record, lsn + 8)
        };
        if let Some(pending) = self.state.take_pending() {
            // The position that was being tried after an earlier failure holds no valid record.
            // Keep searching from `next`, and record no new failure.
            self.state = State::Resyncing { pending, position: next };
            return Move::Again;
        }
        let home = self.wal.segment_near(lsn).map(|segment| segment.file.home);
        let surroundings = Surroundings {
            format: &self.wal.format,
            piece: piece_of(input),
            last_good: self.last_good.map(|mark| mark.lsn),
            is_standby: matches!(home, Some(Home::Server { is_standby: true, .. })),
        };
        self.record_failure(surroundings.sign(stop), Error::from(fault).at(lsn), next, culprit);
        if let State::Resyncing { pending, .. } = &mut self.state {
            pending.stop = Some(stop);
        }
        // A record with a corrupt `xl_tot_len` can happen to end where a later record ends, and so
        // match the next page's `xlp_rem_len`. Valid records may then lie inside the bytes that
        // were taken for this record, so search those bytes too.
        if fault == Fault::Crc && page_start(reached - 1) == page_start(lsn) + PAGE {
            self.search_gathered_record(lsn);
        }
        Move::Again
    }

    /// Makes the search for valid WAL go back into the failed record at `lsn`, using the framer's
    /// copy of the part on its first page. If its `xl_tot_len` was corrupt, valid records lie
    /// there.
    fn search_gathered_record(&mut self, lsn: u64) {
        let State::Resyncing { position, .. } = &mut self.state else { return };
        let gathered = self.framer.gathered();
        let on_first_page = gathered.len().min((page_start(lsn) + PAGE - lsn) as usize);
        self.saved = Some(SavedBytes { bytes: gathered[..on_first_page].to_vec(), start: lsn });
        *position = lsn + 8;
    }

    /// Records that the file in which the WAL should continue is missing or unusable.
    fn record_file_failure(&mut self, sign: Sign, error: Error, next: u64) -> Move {
        self.record_failure(sign, error, next, Culprit::Continuation)
    }

    /// Records a failure without reporting it yet, because what follows decides whether it is
    /// damage or the end of WAL. The search for valid WAL then goes on from position `next`.
    #[cold]
    fn record_failure(&mut self, sign: Sign, error: Error, next: u64, culprit: Culprit) -> Move {
        let reached = self.position();
        let at = error.lsn().map_or(reached, Lsn::get);
        let refusal = self.is_refusal(&error).then(|| error.clone());
        let failure = Failure { sign, severity: severity(sign, self.wal.status_at(at)), error };
        let mut interrupted = None;
        let pending = match self.state.take_pending() {
            Some(mut pending) => {
                pending.add(failure);
                pending
            }
            None => {
                interrupted = self.framer.unfinished().filter(|_| culprit == Culprit::Continuation);
                let extent = match culprit {
                    _ if self.plan.ends_at_a_record => interrupted.unwrap_or(at),
                    Culprit::Continuation => reached,
                    Culprit::Record => page_start(reached.saturating_sub(1)).max(at),
                };
                let is_past_range = extent >= self.plan.end;
                Box::new(PendingFailure::new(failure, reached, interrupted, is_past_range))
            }
        };
        let refusal = refusal.filter(|_| !pending.is_past_range);
        self.state = State::Resyncing { pending, position: next };
        if let Some(error) = refusal {
            self.abort(error);
        } else if let Some(lsn) = interrupted.filter(|&lsn| reached <= page_start(lsn) + PAGE) {
            self.search_gathered_record(lsn);
        }
        Move::Again
    }

    /// Whether an error aborts the read instead of being reported as damage. That holds for a
    /// failure unrelated to the WAL, such as a lack of memory or a lost connection, and, depending
    /// on `self.plan`, for a file that is encrypted, unsupported or another cluster's.
    pub(super) fn is_refusal(&self, error: &Error) -> bool {
        let is_not_ours = matches!(
            error.kind(),
            ErrorKind::ForeignCluster | ErrorKind::Encrypted | ErrorKind::Unsupported
        );
        let is_skipped = self.plan.skips_cold_objects && error.is_cold_object();
        (error.is_machine_fault() && !is_skipped)
            || (is_not_ours && self.plan.refuses_foreign_files && !self.plan.keep_going)
    }

    /// Whether the first failure was only the point at which a running server was still writing.
    fn was_being_written(&self, pending: &mut PendingFailure) -> bool {
        let Some(stop) = pending.stop else {
            return pending.is_only(ErrorKind::Gap) && is_being_made(self.wal, pending.first_lsn());
        };
        match second_look(self, stop, !pending.valid_page_follows) {
            SecondLook::Written => return true,
            SecondLook::Removed(cause) => pending.blame(cause),
            SecondLook::Unchanged => {}
        }
        false
    }

    /// Decides what to report for the earlier failures in `pending`, now that a valid record has
    /// been found after them. `prev` is that record's `xl_prev`.
    fn on_resynced(&mut self, mut pending: Box<PendingFailure>, prev: u64) {
        let found = self.framer.mark().lsn;
        if self.plan.after.is_none() && prev < self.plan.start {
            return;
        }
        if self.was_being_written(&mut pending) {
            return self.finish_at_end_of_wal(&pending);
        }
        if self.last_good.is_none() && self.plan.start == 0 {
            let holds_only_the_end_of_a_switch =
                prev < self.origin && pending.is_only(ErrorKind::BadRecord);
            let has_just_been_removed =
                self.wal.may_change_at(self.origin) && pending.is_only(ErrorKind::Gap);
            if holds_only_the_end_of_a_switch || has_just_been_removed {
                return;
            }
        }
        self.skipped = Some(self.after_last_good()..Lsn(found));
        self.report(pending.proven_by(found), self.skipped.clone());
    }

    /// Decides whether the failures since the last good record are the end of WAL or damage, now
    /// that the input has ended with no valid record after them.
    fn on_end_of_input(&mut self) {
        let Some(mut pending) = self.state.take_pending() else { return };
        debug_assert!(!pending.is_past_range);
        let has_records = self.outcome.last.is_some();
        let is_natural = matches!(pending.judge(has_records), Judgement::NaturalEnd);
        if !is_natural && !self.was_being_written(&mut pending) {
            match pending.judge(has_records) {
                Judgement::NaturalEnd => {}
                Judgement::Warning(warning) => self.outcome.warnings.push(self.located(warning)),
                Judgement::Damage(damage) => {
                    let skipped = self.wal.end_lsn().map(|end| self.after_last_good()..end);
                    self.report(damage, skipped);
                    self.report(self.wal.flaws.clone(), None);
                    return self.finish(End::Wal);
                }
            }
        }
        self.finish_at_end_of_wal(&pending);
    }

    fn finish_at_end_of_wal(&mut self, pending: &PendingFailure) {
        let (reached, end) = (pending.reached, self.plan.end);
        self.outcome.tail = Some(pending.first_lsn());
        // The server's insert LSN can point just past the header of a page that it has not written
        // yet, so allow for that header.
        let header = self.wal.format.header_len_before(reached);
        if end != u64::MAX && reached + (header as u64) < end {
            let message = format!("the WAL ends before {}, the end asked for", Lsn(end));
            let shortfall = Error::new(ErrorKind::EarlyEnd, message).at(self.after_last_good().0);
            self.outcome.warnings.push(shortfall.clone());
            self.outcome.shortfall = Some(shortfall);
        }
        self.report(self.wal.flaws.clone(), None);
        self.finish(End::Wal);
    }

    fn after_last_good(&self) -> Lsn {
        Lsn(self.last_good.map_or(self.origin, |mark| mark.next))
    }
}
