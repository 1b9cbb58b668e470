//! Transaction records, and the cache invalidations that others carry too (`xact.h`, `sinval.h`).

use byteorder::{ByteOrder, LE};
use nom::Parser;
use nom::bytes::complete::take;

use super::Described;
use super::sink::{Sink, Value};
use crate::format::ops::Op;
use crate::format::parse::{self, RELATION_LEN, le_u8};
use crate::format::record::Record;
use crate::rmgr::xact::{Completion, INVALIDATION_LEN, Prepare, Xact};
use crate::types::{Fork, Lsn, Oid, Relation, Timestamp};

const WANTS_FEEDBACK: u32 = 1 << 29;
const INVALIDATES_INIT_FILE: u32 = 1 << 30;
const FORCES_SYNC: u32 = 1 << 31;

pub(super) fn describe(record: &Record<'_>, out: &mut impl Sink) -> Described {
    match Xact::parse(record).map_err(|_| nom::Err::Error(()))? {
        Some(Xact::Commit(end) | Xact::Abort(end)) => completion(record, &end, out),
        Some(Xact::Prepare(view)) => prepare(record, &view, out),
        Some(Xact::Assignment(assignment)) => {
            out.put("xtop ", "top_xid", assignment.top_xid());
            out.xids(": subxacts: ", "subxids", assignment.subxids());
        }
        None if record.op() == Op::XactInvalidations => {
            invalidations(parse::counted_array(record.main_data(), INVALIDATION_LEN)?.1, None, out);
        }
        None => {}
    }
    Ok(())
}

fn completion(record: &Record<'_>, end: &Completion<'_>, out: &mut impl Sink) {
    if end.was_prepared() {
        out.put("", "prepared_xid", end.xid());
        out.say(": ");
    }
    out.put("", "time", end.time());
    files(record, "; rels: ", "dropped_relations", end.dropped_relations(), out);
    out.xids("; subxacts: ", "subxids", end.subxids());
    let remote = end.origin_lsn().zip(end.origin_time());
    if record.op() == Op::Abort {
        origin(record, remote, out);
    }
    dropped_stats(record, "; dropped stats: ", "dropped_stats", end.dropped_stats, out);
    if record.op() == Op::Commit {
        let init_file =
            (end.xinfo & INVALIDATES_INIT_FILE != 0).then(|| end.place.unwrap_or_default());
        invalidations(end.invalidations, init_file, out);
        out.put(
            "",
            "apply_feedback",
            Value::Bool(end.xinfo & WANTS_FEEDBACK != 0, ["", "; apply_feedback"]),
        );
        out.put("", "sync", Value::Bool(end.xinfo & FORCES_SYNC != 0, ["", "; sync"]));
        origin(record, remote, out);
    }
}

fn prepare(record: &Record<'_>, view: &Prepare<'_>, out: &mut impl Sink) {
    let relations = |bytes| parse::items(bytes, RELATION_LEN, parse::relation);
    out.put("gid ", "gid", Value::Text(view.gid()));
    out.put(": ", "time", view.time());
    files(record, "; rels(commit): ", "dropped_on_commit", relations(view.drop_on_commit), out);
    files(record, "; rels(abort): ", "dropped_on_abort", relations(view.drop_on_abort), out);
    dropped_stats(
        record,
        "; commit dropped stats: ",
        "stats_dropped_on_commit",
        view.stats_on_commit,
        out,
    );
    dropped_stats(
        record,
        "; abort dropped stats: ",
        "stats_dropped_on_abort",
        view.stats_on_abort,
        out,
    );
    out.xids("; subxacts: ", "subxids", view.subxids());
    invalidations(
        view.invalidations,
        view.invalidates_init_file.then(|| (view.database(), Oid(0))),
        out,
    );
    origin(record, record.origin().map(|_| view.remote), out);
}

fn files(
    record: &Record<'_>,
    words: &str,
    name: &'static str,
    relations: impl Iterator<Item = Relation>,
    out: &mut impl Sink,
) {
    out.spaced(words, name, relations, |out, relation| {
        out.put("", "", Value::Path(relation, Fork::MAIN, record.layout.dialect))
    });
}

fn dropped_stats(
    record: &Record<'_>,
    words: &str,
    name: &'static str,
    bytes: &[u8],
    out: &mut impl Sink,
) {
    out.spaced(
        words,
        name,
        bytes.chunks_exact(record.layout.dialect.dropped_stat_len.max(12)),
        |out, item| {
            out.object("", |out| {
                out.put("", "kind", LE::read_u32(item));
                out.put("/", "database", LE::read_u32(&item[4..]));
                out.put("/", "object", LE::read_uint(&item[8..], item.len() - 8));
            });
        },
    );
}

fn origin(record: &Record<'_>, remote: Option<(Lsn, Timestamp)>, out: &mut impl Sink) {
    if let Some((lsn, time)) = remote {
        out.put("; origin: node ", "origin", record.layout.origin);
        out.put(", lsn ", "origin_lsn", lsn);
        out.put(", at ", "origin_time", time);
    }
}

/// Invalidations with a header of their own: database, tablespace and the init file's flag.
pub(super) fn standalone_invalidations(input: &[u8], out: &mut impl Sink) -> Described {
    let (input, (place, init_file, _)) =
        ((parse::oid, parse::oid), le_u8, take(3_usize)).parse(input)?;
    invalidations(
        parse::counted_array(input, INVALIDATION_LEN)?.1,
        (init_file != 0).then_some(place),
        out,
    );
    Ok(())
}

fn invalidations(messages: &[u8], init_file: Option<(Oid, Oid)>, out: &mut impl Sink) {
    if let Some((database, tablespace)) = init_file.filter(|_| !messages.is_empty()) {
        out.put("; relcache init file inval dbid ", "init_file_database", database);
        out.put(" tsid ", "init_file_tablespace", tablespace);
    }
    out.spaced(
        "; inval msgs: ",
        "invalidations",
        messages.chunks_exact(INVALIDATION_LEN),
        |out, message| {
            let (database, object) = (LE::read_u32(&message[4..]), LE::read_u32(&message[8..]));
            let (kind, words, id) = match message[0] as i8 {
                0.. => ("catcache", " ", Some(message[0].into())),
                -1 => ("catalog", " ", Some(object)),
                -2 => ("relcache", " ", Some(object)),
                -3 => ("smgr", "", None),
                -4 => ("relmap", " db ", Some(database)),
                -5 => ("snapshot", " ", Some(object)),
                -6 => ("relsync", " ", Some(object)),
                _ => ("unrecognized", "", None),
            };
            out.object("", |out| {
                out.put("", "kind", Value::Word(&kind));
                id.into_iter().for_each(|id| out.put(words, "id", id));
            });
        },
    );
}
