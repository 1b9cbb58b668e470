//! B-tree records (`nbtxlog.h`).

use nom::Parser;
use nom::bytes::complete::take;
use nom::combinator::cond;

use super::sink::{Sink, Value};
use super::{Described, prune};
use crate::format::ops::Op;
use crate::format::parse::{self, le_u8, le_u16, le_u32, le_u64};
use crate::format::record::Record;

pub(super) fn describe(record: &Record<'_>, out: &mut impl Sink) -> Described {
    let (main, dialect) = (record.main_data(), record.layout.dialect);
    let data = record.block(0).map(|block| block.data()).unwrap_or_default();
    let mut is_catalog = cond(dialect.decodes_on_standby, le_u8);
    match record.op() {
        Op::BtreeInsert => out.put("off: ", "offset", le_u16(main)?.1),
        Op::BtreeSplit => {
            let (_, (level, first_right, new_item, posting)) =
                (le_u32, le_u16, le_u16, le_u16).parse(main)?;
            out.put("level: ", "level", level);
            out.put(", firstrightoff: ", "first_right_offset", first_right);
            out.put(", newitemoff: ", "new_item_offset", new_item);
            out.put(", postingoff: ", "posting_offset", posting);
        }
        Op::BtreeDedup => out.put("nintervals: ", "interval_count", le_u16(main)?.1),
        Op::BtreeVacuum => {
            let (_, counts) = (le_u16, le_u16).parse(main)?;
            removals("ndeleted: ", counts, None, data, out)?;
        }
        Op::BtreeDelete => {
            // Version 13 has one 32-bit count, whose upper half reads as no updates.
            let (_, (conflict, counts, is_catalog)) =
                (parse::xid, (le_u16, le_u16), is_catalog).parse(main)?;
            prune::horizon(conflict, out);
            removals(", ndeleted: ", counts, is_catalog, data, out)?;
        }
        Op::BtreeHalfDead => {
            let (_, (_, leaf, left, right, top_parent)) =
                (take(4_usize), le_u32, le_u32, le_u32, le_u32).parse(main)?;
            out.put("topparent: ", "top_parent", top_parent);
            out.put(", leaf: ", "leaf", leaf);
            out.put(", left: ", "left", left);
            out.put(", right: ", "right", right);
        }
        Op::BtreeUnlink => unlink(main, dialect.btree_has_full_xids, out)?,
        Op::BtreeNewRoot => out.put("level: ", "level", (le_u32, le_u32).parse(main)?.1.1),
        Op::BtreeReuse => {
            let (rest, (relation, _)) = (parse::relation, le_u32).parse(main)?;
            let (rest, conflict) = if dialect.btree_has_full_xids {
                le_u64(rest)?
            } else {
                le_u32.map(u64::from).parse(rest)?
            };
            out.put("rel: ", "relation", relation);
            out.put(", snapshotConflictHorizon: ", "conflict_horizon", Value::FullXid(conflict));
            out.is_catalog(is_catalog.parse(rest)?.1);
        }
        Op::BtreeMetaCleanup => {
            let (_, (_, value)) = (take(20_usize), le_u32).parse(data)?;
            match dialect.btree_has_full_xids {
                true => out.put("last_cleanup_num_delpages: ", "deleted_pages", value),
                false => out.put("oldest_btpo_xact: ", "oldest_xid", value),
            }
        }
        _ => {}
    }
    Ok(())
}

/// The items deleted, then the posting lists that lose some of their entries, then those entries.
fn removals(
    words: &str,
    (deleted, updated): (u16, u16),
    is_catalog: Option<u8>,
    data: &[u8],
    out: &mut impl Sink,
) -> Described {
    out.put(words, "deleted_count", deleted);
    out.put(", nupdated: ", "updated_count", updated);
    out.is_catalog(is_catalog);
    if data.is_empty() {
        return Ok(());
    }
    let (rest, deleted) = parse::array(data, deleted.into(), 2)?;
    let (mut rest, updated) = parse::array(rest, updated.into(), 2)?;
    let update = |offset| {
        let (after_count, count) = le_u16(rest)?;
        let entries;
        (rest, entries) = parse::array(after_count, count.into(), 2)?;
        Ok((offset, entries))
    };
    let updates: Vec<_> = parse::items(updated, 2, le_u16).map(update).collect::<Result<_, _>>()?;
    out.offsets(", deleted: ", "deleted", deleted);
    out.array(", updated: ", "updated", updates, |out, (offset, entries)| {
        out.object("", |out| {
            out.put("{ off: ", "offset", offset);
            out.put(", nptids: ", "entry_count", entries.len() / 2);
            out.offsets(", ptids: ", "entries", entries);
            out.say(" }");
        });
    });
    Ok(())
}

fn unlink(main: &[u8], has_full_xids: bool, out: &mut impl Sink) -> Described {
    let (rest, (left, right)) = (le_u32, le_u32).parse(main)?;
    let (rest, level_and_xid) = cond(has_full_xids, (le_u32, take(4_usize), le_u64)).parse(rest)?;
    let (rest, (leaf_left, leaf_right, top_parent)) = (le_u32, le_u32, le_u32).parse(rest)?;
    out.put("left: ", "left", left);
    out.put(", right: ", "right", right);
    let safe_xid = match level_and_xid {
        Some((level, _, xid)) => {
            out.put(", level: ", "level", level);
            xid
        }
        None => le_u32(rest)?.1.into(),
    };
    out.put(", safexid: ", "safe_xid", Value::FullXid(safe_xid));
    out.put(", leafleft: ", "leaf_left", leaf_left);
    out.put(", leafright: ", "leaf_right", leaf_right);
    out.put(", leaftopparent: ", "top_parent", top_parent);
    Ok(())
}
