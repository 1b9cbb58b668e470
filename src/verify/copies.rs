//! Compares the copies of each segment that exists more than once.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fetch::Archive;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::{PAGE, WalFormat};
use crate::read::framer::{Framer, Piece};
use crate::source::chunks::chunk::{Chunk, Input};
use crate::source::chunks::jobs::Jobs;
use crate::source::inventory::File;
use crate::source::set::{Contents, Segment, WalSet};
use crate::store::buffer::Buffer;
use crate::store::file::Home;
use crate::store::io::IoMode;
use crate::store::name::SegmentName;
use crate::types::{Lsn, Timeline};

/// Returns an error for each copy of a segment within the range that differs from that segment's
/// first copy.
pub(super) fn differences(
    wal: &WalSet,
    archive: &Archive<'_>,
    range: &Range<u64>,
) -> Result<Vec<Error>> {
    let mut copies = BTreeMap::<SegmentName, Vec<&File>>::new();
    for file in wal.own_files().filter(|file| file.holds_wal() && file.overlaps(range)) {
        copies.entry(file.segment.unwrap_or_default()).or_default().push(file);
    }
    // Round N compares each segment's first copy with its Nth other copy, in WAL order, so that a
    // round reads through a tar archive only once.
    let mut rounds = BTreeMap::<(Timeline, usize), Vec<[&File; 2]>>::new();
    for (name, mut files) in copies {
        files.sort_by_key(|file| file.left_out.is_some());
        for (round, other) in files.iter().enumerate().skip(1) {
            rounds.entry((name.timeline, round)).or_default().push([files[0], other]);
        }
    }
    let mut differences = Vec::new();
    for pairs in rounds.into_values() {
        let copies_on = |side: usize| Vec::from_iter(pairs.iter().map(|pair| pair[side]));
        let sets = [0, 1].map(|side| set_of(&copies_on(side), wal.format, wal.mode));
        let mut jobs = [Jobs::new(&sets[0], 0)?.by_segment(), Jobs::new(&sets[1], 0)?.by_segment()];
        for files in pairs {
            let inputs = [0, 1]
                .map(|side| jobs[side].next(Buffer::default()).map(|job| job.load(&sets[side])));
            if let [Some(Input::Pages(first)), Some(Input::Pages(other))] = &inputs {
                differences.extend(compare(&wal.format, archive, files, [first, other])?);
            }
        }
    }
    Ok(differences)
}

/// Builds a `WalSet` of exactly these files, which must be of one timeline and in WAL order.
pub(super) fn set_of(files: &[&File], format: WalFormat, mode: IoMode) -> WalSet {
    let segment = |file: &&File| {
        let Range { start, end } = file.span.clone()?;
        Some(Segment { start, end, file: file.stored.clone() })
    };
    WalSet::new(format, Contents::Files(files.iter().filter_map(segment).collect()), mode)
}

fn compare(
    format: &WalFormat,
    archive: &Archive<'_>,
    files: [&File; 2],
    chunks: [&Chunk; 2],
) -> Result<Option<Error>> {
    let flaws = chunks.map(|chunk| chunk.flaw.as_ref().map(|flaw| flaw.error()));
    if let Some(fault) = flaws.into_iter().flatten().find(|error| error.is_machine_fault()) {
        return Err(fault.clone());
    }
    // A copy may be incomplete if it was taken before the segment was full, or if no restore would
    // fetch it.
    let must_be_whole = |side: usize| {
        let stored = &files[side].stored;
        stored.home == Home::Archive
            && !stored.name.is_partial
            && archive.miss(files[side]).is_none()
    };
    let differs = |side: usize, at: u64, how: &str| {
        let message =
            format!("this copy of the segment {how} {}", files[1 - side].path().display());
        Some(Error::new(ErrorKind::CopiesDiffer, message).at(at).in_file(files[side].path()))
    };
    if let (Some(flaw), true) = (flaws[1], must_be_whole(1)) {
        return Ok(Some(flaw.clone().at(chunks[1].start)));
    }
    if chunks[0].bytes() == chunks[1].bytes() {
        return Ok(None);
    }
    let ends = chunks.map(|chunk| end_of_valid_wal(format, chunk));
    let shorter = usize::from(ends[1] < ends[0]);
    Ok(match first_difference(format, chunks, ends[shorter]) {
        Some(lsn) => differs(1, lsn.0, "holds other records than"),
        None if ends[0] != ends[1] && must_be_whole(shorter) => {
            differs(shorter, ends[shorter], "holds fewer valid records than")
        }
        None => None,
    })
}

/// The end LSN of the last valid record in a segment. It is the segment's end instead if nothing is
/// invalid and the last record continues in the next segment, or no record ends in this one.
fn end_of_valid_wal(format: &WalFormat, chunk: &Chunk) -> u64 {
    let mut framer = Framer::new(*format);
    let piece = Piece { bytes: chunk.bytes(), start: chunk.start };
    framer.seek_page(chunk.start);
    let mut end = chunk.start;
    loop {
        match framer.advance(piece) {
            Ok(Some(framed)) => end = framer.record(framed, piece).unaligned_end(),
            Ok(None) if framer.unfinished().is_some() || end == chunk.start => {
                return chunk.start + piece.bytes.len() as u64;
            }
            Ok(None) | Err(_) => return end,
        }
    }
}

/// The first LSN before `end` at which two copies differ. Page headers are skipped, since their
/// flag bits differ between a primary and a standby.
fn first_difference(format: &WalFormat, chunks: [&Chunk; 2], end: u64) -> Option<Lsn> {
    let start = chunks[0].start;
    (start..end).step_by(PAGE as usize).find_map(|page| {
        let body = page + format.header_len(page) as u64..end.min(page + PAGE);
        let [a, b] = chunks.map(|chunk| {
            chunk.bytes().get((body.start - start) as usize..(body.end - start) as usize)
        });
        let offset = a?.iter().zip(b?).position(|(a, b)| a != b)?;
        Some(Lsn(body.start + offset as u64))
    })
}
