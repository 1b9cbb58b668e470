//! Searches for readable WAL after a failed check. Finding some shows that the failure was damage,
//! and not the end of WAL.

use super::severity::is_sound_record;
use crate::format::layout::{self, RECORD_HEADER};
use crate::format::page::{PAGE, WalFormat, page_start};
use crate::read::framer::Piece;

/// A WAL position at which valid WAL may resume after a failed check.
pub(super) enum Candidate {
    /// A page with a valid header whose `xlp_pageaddr` matches its position.
    Page(u64),
    /// What looks like the start of a record.
    Record(u64),
}

/// Searches `piece` from `position` for the next place where valid WAL may resume. It leaves
/// `position` at that place, or past the end of `piece` if it returns `None`.
///
/// `floor` is the LSN of the last good record, or where the read began. A record whose `xl_prev` is
/// before `floor` is old data in a recycled file, and is ignored.
pub(super) fn resync(
    format: &WalFormat,
    piece: Piece<'_>,
    position: &mut u64,
    floor: u64,
) -> Option<Candidate> {
    while !piece.from(*position).is_empty() {
        let page = page_start(*position);
        if *position == page {
            if format.check_page(piece.from(page), page, 0).is_ok() {
                return Some(Candidate::Page(page));
            }
            // Skip the rest of a recycled segment. Its first page has already been searched, in
            // case the WAL ends there.
            let page_before = page.wrapping_sub(PAGE);
            if format.is_recycled(piece.from(page_before), page_before) {
                *position = page.next_multiple_of(format.segment_len());
                continue;
            }
        }
        let from = (*position).max(page + format.header_len(page) as u64);
        let rest = piece.from(from);
        let rest = &rest[..rest.len().min((page + PAGE - from) as usize)];
        if let Some(lsn) = record_in_page(Piece { bytes: rest, start: from }, floor) {
            *position = lsn;
            return Some(Candidate::Record(lsn));
        }
        *position = page + PAGE;
    }
    None
}

/// The LSN of the first record that lies within the page and passes its CRC. Failing that, the LSN
/// of the first plausible record that runs on to the next page, whose CRC cannot be checked yet.
fn record_in_page(page: Piece<'_>, floor: u64) -> Option<u64> {
    let mut crossing = None;
    for lsn in (page.start..).step_by(8).take(page.bytes.len() / 8) {
        let rest = page.from(lsn);
        let len = layout::total_len(rest) as usize;
        let links_back = || rest.len() < 16 || (floor..lsn).contains(&layout::prev_link(rest));
        if len < RECORD_HEADER || !links_back() {
            continue;
        }
        if len > rest.len() {
            crossing = crossing.or(Some(lsn));
        } else if is_sound_record(rest, None) {
            return Some(lsn);
        }
    }
    crossing
}
