//! Records of the SLRU logs: commit status (CLOG), commit timestamps and multixacts.

use super::sink::{Sink, Value};
use crate::rmgr::clog::Clog;
use crate::rmgr::commit_ts::CommitTs;
use crate::rmgr::multixact::{MultiXact, Truncate};

/// `pg_waldump`'s name for each `MultiXactStatus`.
const MEMBER_STATUSES: [&str; 6] = ["keysh", "sh", "fornokeyupd", "forupd", "nokeyupd", "upd"];

pub(super) fn describe_clog(view: Clog, out: &mut impl Sink) {
    match view {
        Clog::ZeroPage { page } => out.put("page ", "page", page),
        Clog::Truncate { page, oldest_xid, oldest_xid_database } => {
            out.put("page ", "page", page);
            out.put("; oldestXact ", "oldest_xid", oldest_xid);
            out.field("oldest_xid_database", oldest_xid_database);
        }
    }
}

pub(super) fn describe_commit_ts(view: CommitTs<'_>, out: &mut impl Sink) {
    match view {
        CommitTs::ZeroPage { page } => out.put("", "page", page),
        CommitTs::Truncate { page, oldest_xid } => {
            out.put("pageno ", "page", page);
            out.put(", oldestXid ", "oldest_xid", oldest_xid);
        }
        CommitTs::Set { time, origin, xid, subxids } => {
            out.put("set ", "time", time);
            out.put("/", "origin", origin);
            out.put(" for: ", "xid", xid);
            out.list("subxids", "", subxids.iter(), |out, subxid| out.put(", ", "", subxid));
        }
    }
}

pub(super) fn describe_multixact(view: MultiXact<'_>, out: &mut impl Sink) {
    match view {
        MultiXact::ZeroPage { page } => out.put("", "page", page),
        MultiXact::Create { multixact, offset, members } => {
            out.put("", "multixact", multixact);
            out.put(" offset ", "offset", offset);
            out.put(" nmembers ", "member_count", members.len());
            out.say(": ");
            out.objects("members", "", members.iter(), |out, member| {
                out.put("", "xid", member.xid);
                out.put(
                    " (",
                    "status",
                    Value::Word(MEMBER_STATUSES.get(member.status as usize).unwrap_or(&"unk")),
                );
                out.say(") ");
            });
        }
        MultiXact::Truncate(view) => truncate(&view, out),
    }
}

fn truncate(view: &Truncate, out: &mut impl Sink) {
    if let Some((first, first_offset)) = view.first_removed.zip(view.first_removed_offset) {
        out.put("offsets [", "first_removed", first);
        out.put(", ", "oldest_multixact", view.oldest_kept);
        out.put("), members [", "first_removed_offset", first_offset);
        out.put(", ", "oldest_offset", view.oldest_kept_offset);
        out.say(")");
    } else {
        out.put("oldestMulti ", "oldest_multixact", view.oldest_kept);
        out.put(", oldestOffset ", "oldest_offset", view.oldest_kept_offset);
    }
    out.field("oldest_multixact_database", view.oldest_database);
}
