//! B-tree index records.

use super::sink::{Sink, Value};
use crate::rmgr::btree::{Btree, Cleanup, Removal};

pub(super) fn describe(view: Btree<'_>, out: &mut impl Sink) {
    match view {
        Btree::Insert { offset } => out.put("off: ", "offset", offset),
        Btree::Split(view) => {
            out.put("level: ", "level", view.level);
            out.put(", firstrightoff: ", "first_right_offset", view.first_right_offset);
            out.put(", newitemoff: ", "new_item_offset", view.new_item_offset);
            out.put(", postingoff: ", "posting_offset", view.posting_offset);
        }
        Btree::Dedup { interval_count } => {
            out.put("nintervals: ", "interval_count", interval_count)
        }
        Btree::Vacuum(view) => removal("ndeleted: ", &view, None, out),
        Btree::Delete { conflict_horizon, is_catalog, removal: view } => {
            out.put("snapshotConflictHorizon: ", "conflict_horizon", conflict_horizon);
            removal(", ndeleted: ", &view, is_catalog, out);
        }
        Btree::MarkPageHalfDead(view) => {
            out.put("topparent: ", "top_parent", view.top_parent);
            out.put(", leaf: ", "leaf", view.leaf);
            out.put(", left: ", "left", view.left);
            out.put(", right: ", "right", view.right);
        }
        Btree::UnlinkPage(view) => {
            out.put("left: ", "left", view.left);
            out.put(", right: ", "right", view.right);
            if let Some(level) = view.level {
                out.put(", level: ", "level", level);
            }
            out.put(", safexid: ", "safe_xid", Value::FullXid(view.safe_full_xid));
            out.put(", leafleft: ", "leaf_left", view.leaf_left);
            out.put(", leafright: ", "leaf_right", view.leaf_right);
            out.put(", leaftopparent: ", "top_parent", view.top_parent);
        }
        Btree::NewRoot(view) => out.put("level: ", "level", view.level),
        Btree::ReusePage(view) => {
            out.put("rel: ", "relation", view.relation);
            out.put(
                ", snapshotConflictHorizon: ",
                "conflict_horizon",
                Value::FullXid(view.conflict_full_xid),
            );
            out.is_catalog(", isCatalogRel: ", view.is_catalog);
        }
        Btree::MetaCleanup(Cleanup::DeletedPages(count)) => {
            out.put("last_cleanup_num_delpages: ", "deleted_pages", count)
        }
        Btree::MetaCleanup(Cleanup::OldestXid(xid)) => {
            out.put("oldest_btpo_xact: ", "oldest_xid", xid)
        }
    }
}

fn removal(words: &str, view: &Removal<'_>, is_catalog: Option<bool>, out: &mut impl Sink) {
    out.put(words, "deleted_count", view.deleted_count);
    out.put(", nupdated: ", "updated_count", view.updated_count);
    out.is_catalog(", isCatalogRel: ", is_catalog);
    let Some((deleted, updates)) = &view.items else { return };
    out.numbers(", deleted: ", "deleted", deleted.iter());
    out.array(", updated: ", "updated", updates, |out, update| {
        out.object("", |out| {
            out.put("{ off: ", "offset", update.offset);
            out.put(", nptids: ", "entry_count", update.removed_entries.len());
            out.numbers(", ptids: ", "entries", update.removed_entries.iter());
            out.say(" }");
        });
    });
}
