//! The framer: the state machine that splits WAL bytes into validated records ("frames" them), as
//! PostgreSQL's `XLogReader` does. It takes the bytes in slices of any size, called pieces.
//!
//! A valid record that lies within one piece and one segment is checked in place. Any other record
//! is copied into a buffer, which grows only with the bytes that have arrived.

mod drain;

use std::ops::Range;

use crate::format::crc::Crc;
use crate::format::fault::Fault;
use crate::format::kind::Kind;
use crate::format::layout::{self, Layout, RECORD_HEADER};
use crate::format::page::{
    LONG_HEADER, PAGE, PageHeader, SHORT_HEADER, WalFormat, align8, page_start,
};
use crate::format::record::Record;
use crate::format::span::PAGE_BODY;
use crate::limits;

/// A slice of WAL, and the WAL position of its first byte.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'p> {
    pub(crate) bytes: &'p [u8],
    pub(crate) start: u64,
}

impl<'p> Piece<'p> {
    /// The bytes from `position` on. Empty if the position is outside the piece.
    #[inline(always)]
    pub(crate) fn from(&self, position: u64) -> &'p [u8] {
        let offset = usize::try_from(position.wrapping_sub(self.start)).unwrap_or(usize::MAX);
        self.bytes.get(offset..).unwrap_or_default()
    }

    /// Touches a byte a little past WAL position `position`, so that the kernel maps that part of a
    /// memory-mapped file early. The processor drops a prefetch of memory that is not mapped yet.
    #[inline(always)]
    pub(crate) fn fault_in_after(&self, position: u64) {
        /// The bytes that Linux maps at each page fault (`fault_around_bytes`).
        const FAULT_AROUND: usize = 64 << 10;
        let offset = (position + 2 * PAGE).wrapping_sub(self.start) as usize;
        std::hint::black_box(self.bytes.get(offset / FAULT_AROUND * FAULT_AROUND).copied());
    }
}

/// A resume point: a record's LSN, the position after the record, and its page's timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) lsn: u64,
    pub(crate) next: u64,
    pub(crate) timeline: u32,
}

/// Where the bytes of the record just decoded are: still in the caller's slice of WAL (the piece),
/// or copied together in the framer's buffer.
#[derive(Clone, Copy)]
pub(crate) enum Framed {
    InPiece,
    InBuffer,
}

/// A record or page header that failed validation, at which the framer stopped.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stop {
    pub(crate) fault: Fault,
    /// The start LSN of the record or page that failed.
    pub(crate) lsn: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Looking for the first record that starts on or after a page.
    Seeking,
    /// At the start of a record, or of the page header before one.
    Between,
    /// The buffer holds the start of the record at `lsn`.
    Gathering { lsn: u64 },
}

pub(crate) struct Framer {
    pub(crate) format: WalFormat,
    crc: Crc,
    /// The WAL position of the next byte to read.
    position: u64,
    /// The end LSN of the current page, whose header has been checked. It is 0 while a record is
    /// being copied into `buffer` (`State::Gathering`), which turns off the in-place fast path.
    page_end: u64,
    state: State,
    /// The LSN of the previous record, which the next record's `xl_prev` must equal.
    prev: Option<u64>,
    buffer: Vec<u8>,
    /// The running CRC of the bytes in `buffer` after the record's header.
    buffer_crc: u32,
    /// The first bytes of a page header, kept when the input slice ended in the middle of it.
    split_header: Vec<u8>,
    layout: Layout,
}

impl Framer {
    pub(crate) fn new(format: WalFormat) -> Self {
        Self {
            format,
            crc: Crc::detect(),
            position: 0,
            page_end: 0,
            state: State::Seeking,
            prev: None,
            buffer: Vec::new(),
            buffer_crc: 0,
            split_header: Vec::new(),
            layout: Layout::new(format.dialect),
        }
    }

    /// Goes to the first record that starts on or after this page.
    pub(crate) fn seek_page(&mut self, page: u64) {
        self.seek_record(page);
        self.state = State::Seeking;
    }

    /// Goes to a position where a record starts, or the page header before one.
    pub(crate) fn seek_record(&mut self, lsn: u64) {
        (self.prev, self.layout.timeline) = (None, 0);
        self.split_header.clear();
        self.move_between(lsn);
    }

    pub(crate) fn resume(&mut self, mark: Mark) {
        self.seek_record(mark.next);
        (self.prev, self.layout.timeline) = (Some(mark.lsn), mark.timeline);
    }

    fn move_between(&mut self, position: u64) {
        self.state = State::Between;
        self.position = position;
        self.page_end = position.next_multiple_of(PAGE);
    }

    pub(crate) fn position(&self) -> u64 {
        self.position + self.split_header.len() as u64
    }

    /// The LSN of the record that is partly copied into the buffer, if there is one.
    pub(crate) fn unfinished(&self) -> Option<u64> {
        match self.state {
            State::Gathering { lsn } => Some(lsn),
            _ => None,
        }
    }

    /// Whether the next record's `xl_tot_len` is more than the bytes left in `piece`, the slice of
    /// WAL that the caller has loaded.
    pub(crate) fn runs_past(&self, piece: Piece<'_>) -> bool {
        let rest = piece.from(self.position);
        self.position < self.page_end
            && rest.len() >= RECORD_HEADER
            && layout::total_len(rest) as usize > rest.len()
    }

    /// The record, or the start of a record, that was last copied into the buffer.
    pub(crate) fn gathered(&self) -> &[u8] {
        &self.buffer
    }

    /// The point at which reading can resume after the record that was just decoded.
    #[inline(always)]
    pub(crate) fn mark(&self) -> Mark {
        Mark { lsn: self.layout.lsn, next: self.layout.next, timeline: self.layout.timeline }
    }

    #[inline(always)]
    pub(crate) fn record<'r>(&'r self, framed: Framed, piece: Piece<'r>) -> Record<'r> {
        let Layout { lsn, end, .. } = self.layout;
        let bytes = match framed {
            Framed::InPiece => piece.from(lsn).get(..(end - lsn) as usize).unwrap_or_default(),
            Framed::InBuffer => &self.buffer,
        };
        Record::new(bytes, &self.layout)
    }

    /// Copies the record just decoded into the framer's own buffer, so that the input slice `piece`
    /// can be released.
    pub(crate) fn detach(&mut self, framed: Framed, piece: Piece<'_>) -> Framed {
        if let Framed::InPiece = framed {
            self.buffer = self.record(framed, piece).as_bytes().to_vec();
            self.layout.scatter.set_whole();
        }
        Framed::InBuffer
    }

    /// Finds and validates the next record, and says where its bytes are. `None` means that `piece`
    /// is used up, and more input is needed.
    ///
    /// After an error, the caller must seek or resume before it uses the framer again.
    #[inline]
    pub(crate) fn advance(&mut self, piece: Piece<'_>) -> Result<Option<Framed>, Stop> {
        loop {
            self.layout.scatter.set_whole();
            let (lsn, rest) = (self.position, piece.from(self.position));
            if let Some(header) = rest.first_chunk::<RECORD_HEADER>()
                && let len = layout::total_len(header)
                && lsn + u64::from(len) <= self.page_end
                && let Some(body) = rest.get(RECORD_HEADER..len as usize)
            {
                return match self.accept(
                    header,
                    body,
                    self.crc.append(0, body),
                    lsn..lsn + u64::from(len),
                ) {
                    Ok(()) => Ok(Some(Framed::InPiece)),
                    Err(fault) => Err(Stop { fault, lsn }),
                };
            }
            if let Some(framed) = self.accept_across_pages(rest) {
                return Ok(Some(framed));
            }
            match self.step(piece)? {
                FramerStep::Moved => {}
                FramerStep::Gathered => return Ok(Some(Framed::InBuffer)),
                FramerStep::NeedsBytes => return Ok(None),
            }
        }
    }

    #[inline(always)]
    fn accept(
        &mut self,
        header: &[u8; RECORD_HEADER],
        body: &[u8],
        body_crc: u32,
        Range { start: lsn, end }: Range<u64>,
    ) -> Result<(), Fault> {
        layout::check_header(header, self.format.dialect, lsn, self.prev)?;
        if !self.crc.matches(header, body_crc) {
            return Err(Fault::Crc);
        }
        self.layout.decode(header, body)?;
        self.position = align8(end);
        if self.layout.kind == Kind::Switch {
            self.move_between(end.next_multiple_of(self.format.segment_len()));
        }
        (self.layout.lsn, self.layout.end, self.layout.next) = (lsn, end, self.position);
        self.prev = Some(lsn);
        Ok(())
    }

    /// Sets the current record's kind to `Unknown`, so that no analysis interprets its contents.
    pub(crate) fn forget_kind(&mut self) {
        (self.layout.kind, self.layout.class) = (Kind::Unknown, crate::format::ops::Class::Other);
    }

    /// Validates, without copying it, a record that starts at `rest` and continues on later pages.
    /// If there is no such record wholly within `rest`, or any check fails, it returns `None` with
    /// the position unchanged, and leaves the record to the slow path, [`step`](Self::step).
    #[inline(never)]
    pub(crate) fn accept_across_pages(&mut self, rest: &[u8]) -> Option<Framed> {
        let lsn = self.position;
        let (first, mut pages) = rest.split_at_checked(self.page_end.checked_sub(lsn)? as usize)?;
        let (header, head) = first.split_first_chunk::<RECORD_HEADER>()?;
        let len = layout::total_len(header);
        let mut left = (len as usize).checked_sub(first.len())?;
        if left == 0 || left > pages.len() || len > limits::RECORD_BYTES {
            return None;
        }
        let (mut crc, mut end, mut timeline) =
            (self.crc.append(0, head), self.page_end, self.layout.timeline);
        while left > 0 {
            let (page_header, page) = pages.split_first_chunk()?;
            timeline = self.format.continuation(page_header, end, timeline, left as u32)?;
            let body;
            (body, pages) = page.split_at_checked(left.min(PAGE_BODY))?;
            crc = self.crc.append(crc, body);
            (end, left) = (end + (SHORT_HEADER + body.len()) as u64, left - body.len());
        }
        self.accept(header, head, crc, lsn..end).ok()?;
        self.move_between(self.position);
        self.layout.timeline = timeline;
        self.layout.scatter.set_split(first.len());
        Some(Framed::InPiece)
    }

    /// The slow path: consumes one page header, or one part of a record.
    #[inline(never)]
    fn step(&mut self, piece: Piece<'_>) -> Result<FramerStep, Stop> {
        let rest = piece.from(self.position());
        if rest.is_empty() {
            return Ok(FramerStep::NeedsBytes);
        }
        if self.position == page_start(self.position) {
            return self.enter_page(rest);
        }
        let lsn = match self.state {
            State::Gathering { lsn } => lsn,
            _ => {
                self.buffer.clear();
                (self.state, self.page_end) = (State::Gathering { lsn: self.position }, 0);
                self.position
            }
        };
        let on_page = (page_start(self.position) + PAGE - self.position) as usize;
        self.gather(&rest[..rest.len().min(on_page)], lsn).map_err(|fault| Stop { fault, lsn })
    }

    fn gather(&mut self, rest: &[u8], lsn: u64) -> Result<FramerStep, Fault> {
        let had = self.buffer.len();
        let goal = if had < RECORD_HEADER {
            RECORD_HEADER
        } else {
            layout::total_len(&self.buffer) as usize
        };
        let taken = &rest[..rest.len().min(goal - had)];
        // Computing the CRC before the copy lets the wait for memory overlap with the computation.
        self.buffer_crc =
            if had < RECORD_HEADER { 0 } else { self.crc.append(self.buffer_crc, taken) };
        self.buffer.extend_from_slice(taken);
        self.position += taken.len() as u64;
        if self.buffer.len() < size_of::<u32>() {
            return Ok(FramerStep::Moved);
        }
        let len = layout::total_len(&self.buffer);
        if had < RECORD_HEADER {
            match len {
                0 if self.buffer.iter().all(|&byte| byte == 0) => return Err(Fault::ZeroLength),
                _ if len < RECORD_HEADER as u32 => return Err(Fault::ShortLength(len)),
                _ if len > limits::RECORD_BYTES => return Err(Fault::LongLength(len)),
                _ => {}
            }
            if let Some(header) = self.buffer.first_chunk() {
                layout::check_header(header, self.format.dialect, lsn, self.prev)?;
            }
        }
        if self.buffer.len() < len as usize {
            return Ok(FramerStep::Moved);
        }
        let (buffer, end) = (std::mem::take(&mut self.buffer), self.position);
        self.move_between(align8(end));
        let parts = buffer.split_first_chunk().ok_or(Fault::PartLengths);
        let accepted =
            parts.and_then(|(header, body)| self.accept(header, body, self.buffer_crc, lsn..end));
        self.buffer = buffer;
        accepted.map(|()| FramerStep::Gathered)
    }

    fn enter_page(&mut self, rest: &[u8]) -> Result<FramerStep, Stop> {
        let (page, len) = (self.position, self.format.header_len(self.position));
        let checked = match rest.get(..len) {
            Some(bytes) if self.split_header.is_empty() => {
                self.format.check_page(bytes, page, self.layout.timeline)
            }
            _ => {
                self.split_header.reserve(LONG_HEADER);
                self.split_header.extend(rest.iter().take(len - self.split_header.len()));
                if self.split_header.len() < len {
                    return Ok(FramerStep::NeedsBytes);
                }
                let checked =
                    self.format.check_page(&self.split_header, page, self.layout.timeline);
                self.split_header.clear();
                checked
            }
        };
        let header = checked.map_err(|fault| Stop { fault, lsn: page })?;
        self.join_page(&header, page + len as u64)?;
        self.layout.timeline = header.timeline;
        Ok(FramerStep::Moved)
    }

    /// Checks that a page's continuation flag and `xlp_rem_len` agree with how the previous page
    /// ended, and moves past the header. `body` is the position just after the header.
    fn join_page(&mut self, header: &PageHeader, body: u64) -> Result<(), Stop> {
        let page = page_start(body);
        match self.state {
            State::Gathering { lsn } if !header.overwrites(self.format.dialect) => {
                // Records are 8-aligned, so the length is always on a record's first page.
                let expected = layout::total_len(&self.buffer) - self.buffer.len() as u32;
                let fault = match header.remaining {
                    _ if !header.continues() => Fault::NoContinuation,
                    found if found != expected => Fault::ContinuationLength { found, expected },
                    _ => {
                        self.position = body;
                        return Ok(());
                    }
                };
                return Err(Stop { fault, lsn });
            }
            State::Seeking if header.continues() => match body + align8(header.remaining.into()) {
                first if first < page + PAGE => self.move_between(first),
                _ => self.position = page + PAGE,
            },
            _ if header.continues() => {
                return Err(Stop { fault: Fault::UnexpectedContinuation, lsn: page });
            }
            _ => self.move_between(body),
        }
        Ok(())
    }
}

/// The result of one step on the framer's slow path.
enum FramerStep {
    /// Some bytes were consumed, but no record is complete yet.
    Moved,
    /// A whole record is now in the buffer.
    Gathered,
    /// The piece has no more bytes.
    NeedsBytes,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::builder::{Builder, START, body};

    /// Feeds `bytes` to a framer in slices of `piece_len` bytes. Returns the LSNs of the records
    /// found, and the failed check that stopped the framer, if any.
    fn frame(bytes: &[u8], first_page: u64, piece_len: usize) -> (Vec<u64>, Option<Stop>) {
        let mut framer = Framer::new(WalFormat::from_segment(bytes).unwrap().0);
        framer.seek_page(first_page);
        let mut lsns = Vec::new();
        for (bytes, start) in bytes.chunks(piece_len).zip((START..).step_by(piece_len)) {
            loop {
                match framer.advance(Piece { bytes, start }) {
                    Ok(Some(_)) => lsns.push(framer.mark().lsn),
                    Ok(None) => break,
                    Err(stop) => return (lsns, Some(stop)),
                }
            }
        }
        (lsns, None)
    }

    /// WAL with a short record, a record that spans three pages, and another short record. Returns
    /// its bytes and the three LSNs.
    fn three_records() -> (Vec<u8>, Vec<u64>) {
        let mut wal = Builder::default();
        let lsns = [10, 20_000, 10].map(|len| wal.push(0, 0x20, 0, &body(None, &vec![7; len])));
        wal.pad(PAGE as usize);
        (wal.bytes, lsns.to_vec())
    }

    #[test]
    fn pieces_of_any_size_give_the_same_records_and_stop_at_the_zeros() {
        let (bytes, lsns) = three_records();
        for piece_len in [1, 7, 24, 4096, 8192, bytes.len()] {
            let (found, stop) = frame(&bytes, START, piece_len);
            assert_eq!(found, lsns, "{piece_len}");
            assert!(matches!(stop, Some(Stop { fault: Fault::ZeroLength, .. })), "{piece_len}");
        }
    }

    #[test]
    fn a_seek_passes_over_the_rest_of_a_record_that_began_earlier() {
        let (bytes, lsns) = three_records();
        assert_eq!(frame(&bytes, START + PAGE, 4096).0, lsns[2..]);
    }

    #[test]
    fn damage_on_a_later_page_is_reported_at_the_start_of_its_record() {
        let (sound, lsns) = three_records();
        // Corrupt the second page: first a byte of the long record's body (offset 100), and in a
        // second run the page header's `xlp_rem_len` (offset 16).
        for (offset, is_crc) in [(100, true), (16, false)] {
            let mut bytes = sound.clone();
            bytes[PAGE as usize + offset] ^= 1;
            let (found, stop) = frame(&bytes, START, bytes.len());
            let Stop { fault, lsn } = stop.unwrap();
            assert_eq!((&found[..], lsn), (&lsns[..1], lsns[1]));
            assert_eq!(matches!(fault, Fault::Crc), is_crc);
            assert_eq!(matches!(fault, Fault::ContinuationLength { .. }), !is_crc);
        }
    }
}
