//! Describes Standby, ReplicationOrigin and LogicalMessage records.

use super::sink::{Sink, Value};
use super::xact::standalone_invalidations;
use crate::rmgr::message::Message;
use crate::rmgr::origin::Origin;
use crate::rmgr::standby::Standby;

pub(super) fn describe_standby(view: Standby<'_>, out: &mut impl Sink) {
    match view {
        Standby::Locks(locks) => out.objects("locks", "", locks.iter(), |out, lock| {
            out.put("xid ", "xid", lock.xid);
            out.put(" db ", "database", lock.database);
            out.put(" rel ", "table_oid", lock.table_oid);
            out.say(" ");
        }),
        Standby::RunningXacts(view) => {
            out.put("nextXid ", "next_xid", view.next_xid());
            out.put(" latestCompletedXid ", "latest_completed_xid", view.latest_completed_xid());
            out.put(" oldestRunningXid ", "oldest_running_xid", view.oldest_running_xid());
            out.xids(&format!("; {} xacts: ", view.xids().count()), "xids", view.xids());
            out.flag("; subxid overflowed", "subxids_overflowed", view.has_more_subxids());
            out.xids(
                &format!("; {} subxacts: ", view.subxids().count()),
                "subxids",
                view.subxids(),
            );
        }
        Standby::Invalidations(view) => standalone_invalidations(&view, out),
    }
}

pub(super) fn describe_origin(view: Origin, out: &mut impl Sink) {
    match view {
        Origin::Set(view) => {
            out.put("set ", "origin", view.origin);
            out.put("; lsn ", "origin_lsn", view.remote_lsn);
            out.put("; force: ", "force", Value::Bool(view.force, ["0", "1"]));
        }
        Origin::Drop(origin) => out.put("drop ", "origin", origin),
    }
}

pub(super) fn describe_message(message: Message<'_>, out: &mut impl Sink) {
    out.put(
        "",
        "transactional",
        Value::Bool(message.is_transactional(), ["non-transactional", "transactional"]),
    );
    out.put(", prefix \"", "prefix", Value::Text(message.prefix()));
    out.put("\"; payload (", "payload_bytes", message.payload().len());
    out.put(" bytes): ", "payload_hex", Value::Bytes(message.payload()));
}
