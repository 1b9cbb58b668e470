//! XLOG records.

use super::sink::{Sink, TRUE_OR_FALSE, Value};
use crate::rmgr::xlog::{Checkpoint, WalLevel, Xlog};

const ON_OR_OFF: [&str; 2] = ["off", "on"];

pub(super) fn describe(view: Xlog<'_>, out: &mut impl Sink) {
    match view {
        Xlog::Checkpoint(view) => checkpoint(&view, out),
        Xlog::CheckpointRedo(view) => wal_level("wal_level ", Some(view.wal_level), out),
        Xlog::NextOid(oid) => out.put("", "next_oid", oid),
        Xlog::BackupEnd(start) => out.put("", "backup_start_lsn", start),
        Xlog::RestorePoint(point) => {
            out.put("", "name", Value::Text(point.name()));
            out.field("time", point.time());
        }
        Xlog::FullPageWrites(is_on) => {
            out.put("", "full_page_writes", Value::Bool(is_on, TRUE_OR_FALSE))
        }
        Xlog::LogicalDecoding(is_on) => {
            out.put("", "logical_decoding", Value::Bool(is_on, TRUE_OR_FALSE))
        }
        Xlog::ParameterChange(view) => {
            out.put("max_connections=", "max_connections", view.max_connections);
            out.put(" max_worker_processes=", "max_worker_processes", view.max_worker_processes);
            out.put(" max_wal_senders=", "max_wal_senders", view.max_wal_senders);
            out.put(
                " max_prepared_xacts=",
                "max_prepared_transactions",
                view.max_prepared_transactions,
            );
            out.put(
                " max_locks_per_xact=",
                "max_locks_per_transaction",
                view.max_locks_per_transaction,
            );
            wal_level(" wal_level=", Some(view.wal_level), out);
            out.put(" wal_log_hints=", "wal_log_hints", Value::Bool(view.wal_log_hints, ON_OR_OFF));
            out.put(
                " track_commit_timestamp=",
                "track_commit_timestamp",
                Value::Bool(view.track_commit_timestamp, ON_OR_OFF),
            );
        }
        Xlog::EndOfRecovery(view) => {
            out.put("tli ", "timeline", view.timeline());
            out.put("; prev tli ", "previous_timeline", view.previous_timeline());
            out.put("; time ", "time", view.time());
            wal_level("; wal_level ", view.wal_level(), out);
        }
        Xlog::OverwriteContrecord(view) => {
            out.put("lsn ", "overwritten_lsn", view.overwritten_lsn);
            out.put("; time ", "time", view.time);
        }
    }
}

fn wal_level(words: &str, level: Option<WalLevel>, out: &mut impl Sink) {
    if let Some(level) = level {
        out.put(words, "wal_level", Value::Word(&level));
    }
}

fn checkpoint(view: &Checkpoint, out: &mut impl Sink) {
    out.put("redo ", "redo_lsn", view.redo_lsn());
    out.put("; tli ", "timeline", view.timeline());
    out.put("; prev tli ", "previous_timeline", view.previous_timeline());
    out.put("; fpw ", "full_page_writes", Value::Bool(view.full_page_writes(), TRUE_OR_FALSE));
    wal_level("; wal_level ", view.wal_level(), out);
    if let Some(is_on) = view.logical_decoding {
        out.put("; logical decoding ", "logical_decoding", Value::Bool(is_on, TRUE_OR_FALSE));
    }
    out.put("; xid ", "next_xid", Value::FullXid(view.next_full_xid));
    out.put("; oid ", "next_oid", view.next_oid);
    out.put("; multi ", "next_multixact", view.next_multixact);
    out.put("; offset ", "next_multixact_offset", view.next_multixact_offset);
    out.put("; oldest xid ", "oldest_xid", view.oldest_xid);
    out.put(" in DB ", "oldest_xid_database", view.oldest_xid_database);
    out.put("; oldest multi ", "oldest_multixact", view.oldest_multixact);
    out.put(" in DB ", "oldest_multixact_database", view.oldest_multixact_database);
    out.put(
        "; oldest/newest commit timestamp xid: ",
        "oldest_commit_time_xid",
        view.oldest_commit_time_xid,
    );
    out.put("/", "newest_commit_time_xid", view.newest_commit_time_xid);
    out.put("; oldest running xid ", "oldest_running_xid", view.oldest_running_xid);
    out.put("; ", "is_shutdown", Value::Bool(view.is_shutdown(), ["online", "shutdown"]));
    out.field("time", view.time());
}
