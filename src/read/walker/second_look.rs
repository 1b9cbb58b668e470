//! Rereads WAL that failed a check before the failure is reported, because a running server may
//! have been writing there.

use std::io;

use super::Walker;
use crate::error::Error;
use crate::format::page::{PAGE, page_start};
use crate::read::framer::{Framer, Piece, Stop};
use crate::source::chunks::load::removed;
use crate::source::find::upload::happens_soon;
use crate::source::inventory::Reason;
use crate::source::set::{Segment, WalSet};
use crate::store::file::modified_at;

pub(super) enum SecondLook {
    /// The WAL fails in the same way, or could not be read again.
    Unchanged,
    /// The bytes have changed, so the failure was only the end of the WAL at that moment.
    Written,
    /// The file is gone, so the bytes read may have been written after it was recycled.
    Removed(Error),
}

/// Rereads the WAL from the last good record to the failed check `stop`, if its file may be
/// changing. `may_be_unfinished` means that no later page was valid, so the server may still be
/// writing there, and the file is polled briefly instead of being reread only once.
pub(super) fn second_look(walker: &Walker<'_>, stop: Stop, may_be_unfinished: bool) -> SecondLook {
    let (wal, mut look) = (walker.wal, SecondLook::Unchanged);
    let mut has_changed = || {
        look = read_again(walker, stop);
        !matches!(look, SecondLook::Unchanged)
    };
    match wal.segment_at(stop.lsn) {
        Some(segment) if wal.may_change_at(stop.lsn) && may_be_unfinished => {
            // At a segment's start, only the previous segment's modification time shows that the
            // server is writing.
            let segments = [segment].into_iter().chain(wal.segment_at(stop.lsn.saturating_sub(1)));
            let modified = segments.filter_map(|it| modified_at(&it.file.label)).max();
            happens_soon(modified, wal.patience, has_changed);
        }
        Some(_) if wal.may_change_at(stop.lsn) => _ = has_changed(),
        _ => {}
    }
    look
}

fn read_again(walker: &Walker<'_>, stop: Stop) -> SecondLook {
    let (wal, mut framer) = (walker.wal, Framer::new(walker.wal.format));
    match walker.last_good {
        Some(mark) => framer.resume(mark),
        None => framer.seek_page(walker.origin),
    }
    let mut plain_segment = None;
    loop {
        let page = page_start(framer.position());
        let Some(Segment { start, file, .. }) =
            wal.segment_at(page).filter(|it| it.file.is_seekable())
        else {
            return SecondLook::Unchanged;
        };
        let bytes = match file.read_at(page - start, PAGE, wal.mode) {
            Ok(bytes) if bytes.len() as u64 == PAGE => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return SecondLook::Removed(removed().at(*start));
            }
            _ => return SecondLook::Unchanged,
        };
        // A compressed file is only ever appended to, so bytes already read from it cannot change.
        if plain_segment.replace(start) != Some(start) && !file.is_plain(wal.mode) {
            return SecondLook::Unchanged;
        }
        match framer.advance(Piece { bytes: &bytes, start: page }) {
            Ok(None) => {}
            Err(again) if (again.fault, again.lsn) == (stop.fault, stop.lsn) => {
                return SecondLook::Unchanged;
            }
            Ok(Some(_)) | Err(_) => return SecondLook::Written,
        }
    }
}

/// Whether a running server has created the segment for this position since the files were listed.
pub(super) fn is_being_made(wal: &WalSet, position: u64) -> bool {
    let path = wal.file_at(position);
    let was_listed = wal
        .inventory
        .files
        .iter()
        .any(|file| file.path() == path && file.left_out != Some(Reason::Uploading));
    let Some(before) = wal.segment_near(position).filter(|before| before.end <= position) else {
        return false;
    };
    before.file.home.may_be_running()
        && !was_listed
        && happens_soon(modified_at(&before.file.label), wal.patience, || path.exists())
}

/// Whether the WAL at position `gap` is missing because the server is removing old segments. It is
/// if the listed segment that holds `gap`, or else the last listed segment before `gap`, no longer
/// exists or disappears within a short wait.
pub(super) fn is_being_removed(wal: &WalSet, gap: u64) -> bool {
    let Some(Segment { start, file, .. }) = wal.segment_near(gap) else { return false };
    let is_gone =
        || matches!(file.open(0, wal.mode), Err(error) if error.kind() == io::ErrorKind::NotFound);
    if !file.is_seekable() || *start > gap {
        return false;
    }
    let directory = file.label.parent().filter(|_| file.home.may_be_running());
    happens_soon(directory.and_then(modified_at), wal.patience, is_gone)
}
