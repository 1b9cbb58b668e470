//! GiST index records.

use super::sink::{Sink, Value};
use crate::rmgr::gist::Gist;

pub(super) fn describe(view: Gist, out: &mut impl Sink) {
    match view {
        Gist::PageUpdate(view) => {
            out.field("deleted_count", view.deleted_count);
            out.field("inserted_count", view.inserted_count);
        }
        Gist::Delete(view) => {
            out.put("delete: snapshotConflictHorizon ", "conflict_horizon", view.conflict_horizon);
            out.put(", nitems: ", "deleted_count", view.entries);
            out.is_catalog(", isCatalogRel ", view.is_catalog);
        }
        Gist::PageReuse(view) => {
            out.put("rel ", "relation", view.relation);
            out.put("; blk ", "block", view.block);
            out.put(
                "; snapshotConflictHorizon ",
                "conflict_horizon",
                Value::FullXid(view.conflict_full_xid),
            );
            out.is_catalog(", isCatalogRel ", view.is_catalog);
        }
        Gist::PageSplit(view) => {
            out.put("page_split: splits to ", "page_count", view.page_count);
            out.say(" pages");
            out.field("is_leaf", view.is_leaf);
        }
        Gist::PageDelete(view) => {
            out.put("deleteXid ", "delete_xid", Value::FullXid(view.delete_full_xid));
            out.put("; downlink ", "downlink_offset", view.downlink_offset);
        }
    }
}
