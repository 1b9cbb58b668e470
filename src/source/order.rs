//! Picks one file for each segment, along one timeline's history.

use std::collections::{BTreeMap, HashSet};

use super::discover::{Discovered, name_in_header};
use super::name::SegmentName;
use super::stored::Stored;
use super::timeline::History;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::WalFormat;
use crate::types::Timeline;

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) start: u64,
    /// The segment's end, or the fork if what follows that is on an abandoned timeline.
    pub(crate) end: u64,
    pub(crate) file: Stored,
}

/// The cluster's format, from the first file that has a sound header.
///
/// One file of each directory is compared with it. The rest are compared as they are read.
pub(crate) fn settle_format(found: &mut Discovered) -> Result<WalFormat> {
    found.segments.sort_by(|(a, a_file), (b, b_file)| (a, &a_file.label).cmp(&(b, &b_file.label)));
    let (mut format, mut first_error, mut checked) = (None::<WalFormat>, None, HashSet::new());
    for (_, file) in &found.segments {
        if checked.contains(&file.label.parent()) {
            continue;
        }
        match file.head(found.mode).and_then(|head| WalFormat::from_segment(&head)) {
            Ok((this, _)) => {
                let first = format.get_or_insert(this);
                if *first != this {
                    return Err(first.foreign(&this).in_file(&file.label));
                }
                checked.insert(file.label.parent());
            }
            Err(error) if error.kind() == ErrorKind::Encrypted && format.is_none() => {
                return Err(error);
            }
            Err(error) => drop(first_error.get_or_insert(error.in_file(&file.label))),
        }
    }
    format.ok_or_else(|| {
        let nothing = || Error::new(ErrorKind::NotWal, "no WAL segments found");
        first_error.or(found.refusal.take()).or(found.flaws.pop()).unwrap_or_else(nothing)
    })
}

/// The history of the timeline asked for, or else of the newest one that has a segment.
pub(crate) fn settle_history(
    found: &mut Discovered,
    format: &WalFormat,
    asked: Option<Timeline>,
) -> Result<History> {
    let mut first_segments = BTreeMap::new();
    for (name, _) in &found.segments {
        first_segments.entry(name.timeline).or_insert(name.start(format).unwrap_or(0));
    }
    let present = || first_segments.keys().map(Timeline::to_string).collect::<Vec<_>>().join(", ");
    let target = asked.or(first_segments.keys().next_back().copied()).unwrap_or(Timeline(1));
    let file = found.histories.iter().find(|(timeline, _)| *timeline == target);
    let parsed = file.map(|(_, file)| {
        let text = file.head(found.mode)?;
        History::parse(&text, target).map_err(|error| error.in_file(&file.label))
    });
    let starts: Vec<_> =
        first_segments.range(..=target).map(|(timeline, start)| (*timeline, *start)).collect();
    match parsed {
        Some(Ok(history)) => return Ok(history),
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
                "{:08X}.history is missing, so each of timelines {} is taken to follow the one before",
                target.0,
                present()
            );
            found.warnings.push(Error::new(ErrorKind::Timeline, message));
        }
        None => {}
    }
    Ok(History::guessed(starts))
}

pub(crate) fn settle_segments(
    found: &mut Discovered,
    format: &WalFormat,
    history: &History,
) -> Result<Vec<Segment>> {
    let mut copies = BTreeMap::<u64, Vec<(SegmentName, Segment)>>::new();
    for (name, file) in std::mem::take(&mut found.segments) {
        let Some(start) = name.start(format) else {
            let message = "no segment of this cluster can have this name, so the file is left out";
            found.warnings.push(Error::new(ErrorKind::NotWal, message).in_file(&file.label));
            continue;
        };
        // A timeline's first segment starts with a copy of its parent's, so it serves for both.
        let (span, end) = (history.span(name.timeline), start + format.segment_len());
        if span.start.max(start) < span.end.min(end) {
            copies
                .entry(start)
                .or_default()
                .push((name, Segment { start, end: end.min(span.end), file }));
        }
    }
    let mut segments = Vec::with_capacity(copies.len());
    for (start, mut copies) in copies {
        let mut ranks = Vec::new();
        for (index, (name, Segment { file, .. })) in
            copies.iter().enumerate().filter(|_| copies.len() > 1)
        {
            let header = file.head(found.mode).and_then(|head| name_in_header(&head)).ok();
            if let Some((_, other)) = header.filter(|(_, other)| other != format) {
                return Err(format.foreign(&other).in_file(&file.label));
            }
            let is_in_place = header.is_some_and(|(name, _)| name.start(format) == Some(start));
            let is_whole = file.name.is_archived || file.len == format.segment_len();
            ranks.push((
                is_in_place,
                name.timeline,
                !file.name.is_partial,
                is_whole,
                file.name.is_archived,
                index,
            ));
        }
        let best = ranks.into_iter().max().map_or(0, |(.., index)| index);
        segments.push(copies.swap_remove(best).1);
    }
    if segments.is_empty() {
        return Err(Error::new(
            ErrorKind::Timeline,
            "none of the segments is on the timeline's history",
        ));
    }
    Ok(segments)
}
