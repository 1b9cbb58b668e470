//! SP-GiST index records.

use super::sink::Sink;
use crate::rmgr::spgist::{Parent, SpGist};

pub(super) fn describe(view: SpGist, out: &mut impl Sink) {
    match view {
        SpGist::AddLeaf(view) => {
            out.put("off: ", "offset", view.offset);
            out.put(", headoff: ", "head_offset", view.head_offset);
            parent(view.parent, out);
            out.flag(" (newpage)", "is_new_page", view.is_new_page);
            out.flag(" (nulls)", "stores_nulls", view.stores_nulls);
        }
        SpGist::MoveLeafs(view) => {
            out.put("nmoves: ", "moved_count", view.moved_count);
            parent(view.parent, out);
            out.flag(" (newpage)", "is_new_page", view.is_new_page);
            out.flag(" (replacedead)", "replaces_dead", view.replaces_dead);
            out.flag(" (nulls)", "stores_nulls", view.stores_nulls);
        }
        SpGist::AddNode(view) => {
            out.put("off: ", "offset", view.offset);
            out.put(", newoff: ", "new_offset", view.new_offset);
            out.put(", parentBlk: ", "parent_block_id", view.parent_block_id);
            parent(view.parent, out);
            out.flag(" (newpage)", "is_new_page", view.is_new_page);
        }
        SpGist::SplitTuple(view) => {
            out.put("prefixoff: ", "prefix_offset", view.prefix_offset);
            out.put(", postfixoff: ", "postfix_offset", view.postfix_offset);
            out.flag(" (newpage)", "is_new_page", view.is_new_page);
            out.flag(" (same)", "is_same_page", view.is_same_page);
        }
        SpGist::PickSplit(view) => {
            out.put("ndelete: ", "deleted_count", view.deleted_count);
            out.put(", ninsert: ", "inserted_count", view.inserted_count);
            out.put(", inneroff: ", "inner_offset", view.inner_offset);
            parent(view.parent, out);
            out.flag(" (innerIsParent)", "inner_is_parent", view.inner_is_parent);
            out.flag(" (nulls)", "stores_nulls", view.stores_nulls);
            out.flag(" (isRootSplit)", "is_root_split", view.is_root_split);
        }
        SpGist::VacuumLeaf(view) => {
            out.put("ndead: ", "dead_count", view.dead_count);
            out.put(", nplaceholder: ", "placeholder_count", view.placeholder_count);
            out.put(", nmove: ", "moved_count", view.moved_count);
            out.put(", nchain: ", "chain_count", view.chain_count);
        }
        SpGist::VacuumRoot { deleted_count } => {
            out.put("ndelete: ", "deleted_count", deleted_count)
        }
        SpGist::VacuumRedirect(view) => {
            out.put("ntoplaceholder: ", "placeholder_count", view.placeholder_count);
            out.put(", firstplaceholder: ", "first_placeholder", view.first_placeholder);
            out.put(", snapshotConflictHorizon: ", "conflict_horizon", view.conflict_horizon);
            out.is_catalog(", isCatalogRel: ", view.is_catalog);
        }
    }
}

fn parent(parent: Parent, out: &mut impl Sink) {
    out.put(", parentoff: ", "parent_offset", parent.offset);
    out.put(", nodeI: ", "parent_node", parent.node);
}
