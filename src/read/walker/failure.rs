//! What the walker does when a check fails or bytes are missing: it opens a doubt, hunts for
//! readable WAL, and settles the doubt by what it finds.

use super::doubt::{Doubt, Verdict, Weight};
use super::hunt::{Lead, hunt};
use super::{Walker, piece_of};
use crate::error::{Error, ErrorKind};
use crate::format::fault::Fault;
use crate::format::page::{PAGE, align8, page_start};
use crate::read::framer::{Framed, Piece, Stop};
use crate::read::outcome::End;
use crate::source::chunk::Chunk;
use crate::types::Lsn;

impl Walker<'_> {
    /// Advances at the start of a chunk, or after a failure.
    #[cold]
    pub(super) fn advance_with_care(&mut self, chunk: &Chunk) -> Result<Option<Framed>, Stop> {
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

    /// Deals with having no bytes at the position. Returns whether the chunk is finished with.
    #[cold]
    pub(super) fn is_through(&mut self, chunk: &Chunk) -> bool {
        let position = self.position();
        if self.doubt.is_none() && position >= self.plan.end && self.framer.unfinished().is_none() {
            self.stop(End::Range);
        } else if chunk.is_past_the_end() && self.doubt.is_some() {
            self.conclude();
        } else if chunk.start == chunk.end && !chunk.is_past_the_end() {
            self.outcome.warnings.extend(chunk.flaw.clone());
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

    #[cold]
    pub(super) fn fault(&mut self, Stop { fault, lsn }: Stop, chunk: &Chunk) {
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
}
