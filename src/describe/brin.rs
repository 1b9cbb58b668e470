//! BRIN index records.

use super::sink::Sink;
use crate::rmgr::brin::{Brin, Insert, Update};

pub(super) fn describe(view: Brin, out: &mut impl Sink) {
    match view {
        Brin::CreateIndex(view) => {
            out.put("v", "version", view.version);
            out.put(" pagesPerRange ", "pages_per_range", view.pages_per_range);
        }
        Brin::Insert(insert) => {
            range(&insert, out);
            out.put(" offnum ", "offset", insert.offset);
        }
        Brin::Update(Update { old_offset, insert }) => {
            range(&insert, out);
            out.put(" old offnum ", "old_offset", old_offset);
            out.put(", new offnum ", "new_offset", insert.offset);
        }
        Brin::SamePageUpdate { offset } => out.put("offnum ", "offset", offset),
        Brin::RevmapExtend { block } => out.put("targetBlk ", "block", block),
        Brin::Desummarize(view) => {
            out.put("pagesPerRange ", "pages_per_range", view.pages_per_range);
            out.put(", heapBlk ", "heap_block", view.heap_block);
            out.put(", page offset ", "offset", view.offset);
        }
    }
}

fn range(insert: &Insert, out: &mut impl Sink) {
    out.put("heapBlk ", "heap_block", insert.heap_block);
    out.put(" pagesPerRange ", "pages_per_range", insert.pages_per_range);
}
