//! GIN index records.

use super::sink::{Sink, Value};
use crate::rmgr::gin::{Change, Gin, MetaPage, PageFlags, SegmentAction, SegmentChange};

pub(super) fn describe(view: Gin, out: &mut impl Sink) {
    match view {
        Gin::CreatePostingTree { list_bytes } => out.field("list_bytes", list_bytes),
        Gin::Insert { flags, children, change: what } => {
            page_flags("isdata: ", flags, out);
            if let Some(children) = children {
                out.put(" children: ", "left_child", children.left.number());
                out.put("/", "right_child", children.right.number());
            }
            change(&what, out);
        }
        Gin::Split(view) => {
            out.put("isrootsplit: ", "is_root_split", view.flags.is_root_split());
            page_flags(" isdata: ", view.flags, out);
            out.field("right_link", view.right_link);
            out.field("left_child", view.left_child);
            out.field("right_child", view.right_child);
        }
        Gin::VacuumDataLeafPage(what) => change(&what, out),
        Gin::DeletePage(view) => {
            out.field("parent_offset", view.parent_offset);
            out.field("right_link", view.right_link);
            out.field("delete_xid", view.delete_xid);
        }
        Gin::UpdateMetaPage(view) => {
            out.field("entries", view.entries);
            out.field("previous_tail", view.previous_tail);
            out.field("new_right_link", view.new_right_link);
            pending_list(&view.meta, out);
        }
        Gin::InsertListPage(view) => {
            out.field("entries", view.entries);
            out.field("right_link", view.right_link);
        }
        Gin::DeleteListPages(view) => {
            out.put("ndeleted: ", "deleted_count", view.deleted_count);
            pending_list(&view.meta, out);
        }
    }
}

fn page_flags(words: &str, flags: PageFlags, out: &mut impl Sink) {
    out.put(words, "is_data", flags.is_data());
    out.put(" isleaf: ", "is_leaf", flags.is_leaf());
}

fn pending_list(meta: &MetaPage, out: &mut impl Sink) {
    out.field("pending_pages", meta.pending_pages);
    out.field("pending_rows", meta.pending_rows);
}

fn change(change: &Change, out: &mut impl Sink) {
    match change {
        Change::Image { is_applied: true } => out.say(" (full page image)"),
        Change::Image { is_applied: false } => out.say(" (full page image, for WAL verification)"),
        Change::Entry(entry) => {
            out.put(" isdelete: ", "replaces_entry", entry.replaces);
            out.field("offset", entry.offset);
        }
        Change::Downlink(link) => {
            out.put(" pitem: ", "child", link.child.number());
            out.put("-", "key_block", link.key.block.number());
            out.put("/", "key_offset", link.key.offset);
        }
        Change::Segments(changes) => {
            out.put(" ", "segment_count", changes.len());
            out.say(" segments:");
            out.objects("segments", "", changes, segment_change);
        }
    }
}

fn segment_change(out: &mut impl Sink, change: &SegmentChange) {
    let action = match change.action {
        SegmentAction::Delete => "delete",
        SegmentAction::Insert => "insert",
        SegmentAction::Replace => "replace",
        SegmentAction::AddItems(_) => "add",
    };
    out.put(" ", "segment", change.segment);
    out.put(" (", "action", Value::Word(&action));
    if let SegmentAction::AddItems(count) = change.action {
        out.put(" ", "items", count);
        out.say(" items");
    }
    out.say(")");
}
