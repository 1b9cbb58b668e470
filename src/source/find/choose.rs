//! Picks one file for each segment, along one timeline's history.

use std::collections::BTreeMap;

use super::discover::Discovered;
use super::header::Place;
use crate::error::{Error, ErrorKind, Result, fail_at_machine_fault};
use crate::format::fault::Fault;
use crate::format::page::{PAGE, WalFormat};
use crate::pgdata::timeline::TimelineHistory;
use crate::source::inventory::{File, Reason};
use crate::source::set::Segment;
use crate::store::file::Home;
use crate::store::io::IoMode;
use crate::store::name::{Role, archive_directory, history_name};
use crate::types::Timeline;

/// Marks as `Reason::Unwritten` the recycled and preallocated segments that come after the last
/// written segment of each timeline in a `pg_wal`.
pub(crate) fn mark_unwritten(files: &mut [File], format: &WalFormat, mode: IoMode) {
    let is_blank = |file: &File, start: u64| {
        let Ok(bytes) = file.stored.read_at(0, 2 * PAGE, mode) else { return false };
        let is_blank_page = |offset: u64| {
            let page = bytes.get(offset as usize..).unwrap_or_default();
            matches!(
                format.check_page(page, start + offset, 0),
                Err(Fault::ZeroPage | Fault::StalePage(_))
            )
        };
        is_blank_page(0) && is_blank_page(PAGE)
    };
    let is_same_run = |a: &File, b: &File| {
        a.timeline() == b.timeline() && a.stored.label.parent() == b.stored.label.parent()
    };
    for run in files.chunk_by_mut(is_same_run) {
        for file in run.iter_mut().rev().filter(|file| file.is_readable_segment()) {
            let may_be_blank = file.stored.home != Home::Archive && file.stored.is_seekable();
            match &file.span {
                Some(span) if may_be_blank && is_blank(file, span.start) => {
                    file.left_out = Some(Reason::Unwritten)
                }
                _ => break,
            }
        }
    }
}

/// Finds a timeline's history file for the cluster with index `cluster`. It prefers a file in the
/// same archive directory as that cluster's segments, and otherwise takes a file from a directory
/// that holds no segments at all.
pub(crate) fn history_file(files: &[File], cluster: usize, timeline: Timeline) -> Option<&File> {
    let mut candidates =
        files.iter().filter(|file| file.stored.name.role == Role::History(timeline));
    let lies_with = |history: &File, is_wanted: &dyn Fn(usize) -> bool| {
        let directory = archive_directory(&history.stored.label);
        files.iter().any(|file| {
            file.cluster.is_some_and(is_wanted)
                && archive_directory(&file.stored.label) == directory
        })
    };
    let beside = candidates.clone().find(|history| lies_with(history, &|other| other == cluster));
    beside.or_else(|| candidates.find(|history| !lies_with(history, &|_| true)))
}

/// The history of timeline `asked`, or by default of the newest timeline that has a segment.
/// Without a usable history file, it is guessed from where each timeline's segments start.
pub(crate) fn history(
    found: &mut Discovered,
    cluster: usize,
    asked: Option<Timeline>,
) -> Result<TimelineHistory> {
    let mut first_segments = BTreeMap::<Timeline, u64>::new();
    for file in found.files.iter().filter(|file| file.is_readable_segment()) {
        if let Some((timeline, span)) = file.timeline().zip(file.span.as_ref()) {
            let first = first_segments.entry(timeline).or_insert(span.start);
            *first = span.start.min(*first);
        }
    }
    let present = || first_segments.keys().map(Timeline::to_string).collect::<Vec<_>>().join(", ");
    let Some(target) = asked.or(first_segments.keys().next_back().copied()) else {
        return Err(Error::new(ErrorKind::NotWal, "no finished WAL segments found"));
    };
    let starts: Vec<_> =
        first_segments.range(..=target).map(|(timeline, start)| (*timeline, *start)).collect();
    let file = history_file(&found.files, cluster, target);
    let parsed = file.map(|file| {
        let history = TimelineHistory::read(&file.stored, target, found.mode)?;
        if !found.files.iter().any(|file| file.is_readable_segment() && is_on(file, &history)) {
            let message = "none of the segments is on a timeline in this history file";
            return Err(Error::new(ErrorKind::Timeline, message).in_file(&file.stored.label));
        }
        Ok(history)
    });
    match parsed {
        Some(Ok(history)) => return Ok(history),
        Some(Err(error)) if error.is_machine_fault() => return Err(error),
        _ if !first_segments.contains_key(&target) => {
            let message = format!(
                "there is no WAL of timeline {target}; the timelines here are {}",
                present()
            );
            return Err(Error::new(ErrorKind::Timeline, message));
        }
        Some(Err(error)) => found.warnings.push(error),
        None if starts.len() > 1 => {
            let message = format!(
                "{} is missing, so each of timelines {} is taken to follow the one before",
                history_name(target),
                present()
            );
            found.warnings.push(Error::new(ErrorKind::Timeline, message));
        }
        None => {}
    }
    Ok(TimelineHistory::guessed(starts))
}

/// Whether any of a file's WAL belongs to a history. A timeline's first segment starts with a copy
/// of the parent timeline's WAL, so that one file serves both timelines.
pub(crate) fn is_on(file: &File, history: &TimelineHistory) -> bool {
    let Some((timeline, span)) = file.timeline().zip(file.span.as_ref()) else { return false };
    let own = history.span(timeline);
    own.start.max(span.start) < own.end.min(span.end)
}

/// The rank of one copy of a segment. Of several copies, the highest-ranked is read. The fields are
/// compared in order, so the most important comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CopyRank {
    header_matches_name: bool,
    timeline: Option<Timeline>,
    is_finished: bool,
    is_whole: bool,
    is_outside_pg_wal: bool,
    has_segment_name: bool,
    is_archived: bool,
}

impl CopyRank {
    fn of(file: &File, format: &WalFormat, mode: IoMode) -> Result<Self> {
        let (stored, name) = (&file.stored, &file.stored.name);
        let place = Place::of_file(stored, mode);
        fail_at_machine_fault(place.as_ref().err().filter(|error| !error.is_cold_object()))?;
        let place = place.ok().filter(|place| place.format == *format);
        Ok(Self {
            header_matches_name: place
                .zip(file.segment)
                .is_some_and(|(place, name)| place.agrees_with(name)),
            timeline: file.timeline(),
            is_finished: !name.is_partial,
            is_whole: name.is_archived || stored.len == format.segment_len(),
            is_outside_pg_wal: stored.home == Home::Archive,
            has_segment_name: matches!(name.role, Role::Segment(_)),
            is_archived: name.is_archived,
        })
    }
}

/// Returns the segments to read, in order, and marks every other segment with why it is left out.
///
/// Recycled and preallocated segments are included, because a running server may have written to
/// them by the time they are read.
pub(crate) fn segments(
    files: &mut [File],
    format: &WalFormat,
    history: &TimelineHistory,
    mode: IoMode,
) -> Result<Vec<Segment>> {
    let mut copies = BTreeMap::<u64, Vec<&mut File>>::new();
    for file in files {
        let (Some(span), None | Some(Reason::Unwritten)) = (&file.span, file.left_out) else {
            continue;
        };
        if is_on(file, history) {
            copies.entry(span.start).or_default().push(file);
        } else {
            file.leave_out(Reason::OtherTimeline);
        }
    }
    let mut segments = Vec::with_capacity(copies.len());
    for (start, mut copies) in copies {
        if copies.len() > 1 {
            let all = copies.into_iter().map(|file| Ok((CopyRank::of(file, format, mode)?, file)));
            let mut ranked = all.collect::<Result<Vec<_>>>()?;
            ranked.sort_by(|(one, _), (other, _)| one.cmp(other));
            copies = ranked.into_iter().map(|(_, file)| file).collect();
        }
        let Some((best, others)) = copies.split_last_mut() else { continue };
        for other in others {
            // A promotion leaves the old timeline's last segment as `.partial`. It holds nothing
            // past the switch point, so it counts as a duplicate of the new timeline's first
            // segment.
            let is_copy = other.timeline() == best.timeline() || other.stored.name.is_partial;
            other.leave_out(if is_copy { Reason::Duplicate } else { Reason::OtherTimeline });
        }
        let own = history.span(best.timeline().unwrap_or_default());
        let end = own.end.min(start + format.segment_len());
        segments.push(Segment { start, end, file: best.stored.clone() });
    }
    Ok(segments)
}
