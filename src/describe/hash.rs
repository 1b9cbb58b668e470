//! Hash index records.

use super::sink::Sink;
use crate::rmgr::hash::Hash;

pub(super) fn describe(view: Hash, out: &mut impl Sink) {
    match view {
        Hash::InitMetaPage(view) => {
            out.put("num_tuples ", "entries", view.entries);
            out.put(", fillfactor ", "fill_factor", view.fill_factor);
            out.field("hash_function", view.hash_function);
        }
        Hash::InitBitmapPage { bitmap_size } => out.put("bmsize ", "bitmap_bytes", bitmap_size),
        Hash::Insert { offset } => out.put("off ", "offset", offset),
        Hash::AddOverflowPage(view) => {
            out.put("bmsize ", "bitmap_bytes", view.bitmap_size);
            out.put(", bmpage_found ", "bitmap_page_found", view.bitmap_page_found);
        }
        Hash::SplitAllocatePage(view) => {
            out.put("new_bucket ", "new_bucket", view.new_bucket);
            out.put(", meta_page_masks_updated ", "updates_masks", view.updates_masks());
            out.put(", issplitpoint_changed ", "updates_split_point", view.updates_split_point());
            out.field("old_bucket_flags", view.old_bucket_flags);
            out.field("new_bucket_flags", view.new_bucket_flags);
        }
        Hash::SplitComplete(view) => {
            out.put("old_bucket_flag ", "old_bucket_flags", view.old_bucket_flags);
            out.put(", new_bucket_flag ", "new_bucket_flags", view.new_bucket_flags);
        }
        Hash::MovePageContents(view) => {
            out.put("ntups ", "entries", view.entries);
            out.put(", is_primary ", "is_primary", view.writes_to_primary);
        }
        Hash::SqueezePage(view) => {
            out.put("prevblkno ", "previous_block", view.previous_block);
            out.put(", nextblkno ", "next_block", view.next_block);
            out.put(", ntups ", "entries", view.entries);
            out.put(", is_primary ", "is_primary", view.writes_to_primary);
            out.field("is_previous", view.writes_to_previous);
        }
        Hash::Delete(view) => {
            out.put("clear_dead_marking ", "clears_dead_marking", view.clears_dead_marking);
            out.put(", is_primary ", "is_primary", view.is_primary);
        }
        Hash::UpdateMetaPage { entries } => out.put("ntuples ", "entries", entries),
        Hash::VacuumOnePage(view) => {
            out.put("ntuples ", "entries", view.entries);
            out.put(", snapshotConflictHorizon ", "conflict_horizon", view.conflict_horizon);
            out.is_catalog(", isCatalogRel ", view.is_catalog);
        }
    }
}
