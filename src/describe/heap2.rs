//! Describes the Heap2 records other than multi-inserts and row locks, such as pruning and
//! freezing.

use super::sink::{Sink, Value};
use crate::rmgr::heap2::{Heap2, PageChanges};

const HORIZON: &str = "snapshotConflictHorizon: ";

pub(super) fn describe(view: Heap2<'_>, out: &mut impl Sink) {
    match view {
        Heap2::Prune(view) => {
            if let Some(xid) = view.conflict_horizon {
                out.put(HORIZON, "conflict_horizon", xid);
            }
            out.is_catalog(", isCatalogRel: ", view.is_catalog);
            visibility_flags(view.visibility_flags, out);
            if let Some(changes) = &view.changes {
                page_changes(changes, out);
            }
        }
        Heap2::Vacuum { unused_count, unused } => {
            out.put("nunused: ", "unused_count", unused_count);
            if let Some(unused) = unused {
                out.numbers(", unused: ", "unused", unused.iter());
            }
        }
        Heap2::CleanupInfo(view) => out.put(HORIZON, "conflict_horizon", view.conflict_horizon),
        Heap2::Visible(view) => {
            out.put(HORIZON, "conflict_horizon", view.conflict_horizon);
            out.put(", flags: ", "flags", Value::Hex(view.flags));
        }
        Heap2::NewCid(view) => {
            out.put("rel: ", "relation", view.relation);
            out.put(", tid: ", "block", view.row.block.number());
            out.put("/", "offset", view.row.offset);
            out.put(", cmin: ", "cmin", view.cmin);
            out.put(", cmax: ", "cmax", view.cmax);
            out.put(", combo: ", "combo_cid", view.combo_cid);
        }
        Heap2::Rewrite(view) => {
            out.field("mapped_xid", view.mapped_xid);
            out.field("database", view.database);
            out.field("table_oid", view.table_oid);
            out.field("mapping_count", view.mapping_count);
            out.field("start_lsn", view.start_lsn);
        }
    }
}

/// Writes the visibility map bits that a record sets, if any. Pruning and multi-insert records set
/// such bits only from version 19.
pub(super) fn visibility_flags(flags: u8, out: &mut impl Sink) {
    if flags != 0 {
        out.put(", vm_flags: ", "visibility_flags", Value::Hex(flags));
    }
}

fn page_changes(changes: &PageChanges<'_>, out: &mut impl Sink) {
    let PageChanges { freezes, redirected, dead, unused } = changes;
    out.put(", nplans: ", "plan_count", freezes.len());
    out.put(", nredirected: ", "redirected_count", redirected.len());
    out.put(", ndead: ", "dead_count", dead.len());
    out.put(", nunused: ", "unused_count", unused.len());
    if !freezes.is_empty() {
        out.array(", plans: ", "plans", freezes, |out, freeze| {
            out.object("", |out| {
                out.put("{ xmax: ", "xmax", freeze.xmax);
                out.put(", infomask: ", "infomask", freeze.infomask);
                out.put(", infomask2: ", "infomask2", freeze.infomask2);
                out.put(", ntuples: ", "rows", freeze.offsets.len());
                out.numbers(", offsets: ", "offsets", freeze.offsets.iter());
                out.say(" }");
            });
        });
    }
    if !redirected.is_empty() {
        out.array(", redirected: ", "redirected", redirected.iter(), |out, redirection| {
            out.object("", |out| {
                out.put("", "from", redirection.from);
                out.put("->", "to", redirection.to);
            });
        });
    }
    for (words, name, offsets) in [(", dead: ", "dead", dead), (", unused: ", "unused", unused)] {
        if !offsets.is_empty() {
            out.numbers(words, name, offsets.iter());
        }
    }
}
