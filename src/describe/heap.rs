//! Heap and Heap2 records, but for pruning and freezing (`heapam_xlog.h`).

use nom::Parser;
use nom::bytes::complete::take;

use super::sink::{Sink, Value};
use super::{Described, prune, xact};
use crate::format::ops::Op;
use crate::format::parse::{self, le_u8, le_u16};
use crate::format::record::Record;
use crate::rmgr::heap::Heap;
use crate::rmgr::misc::{NewCid, TableTruncate};

const INFOBITS: [&str; 5] = ["IS_MULTI", "LOCK_ONLY", "EXCL_LOCK", "KEYSHR_LOCK", "KEYS_UPDATED"];

#[inline]
pub(super) fn describe(record: &Record<'_>, out: &mut impl Sink) -> Described {
    let main = record.main_data();
    match record.op() {
        Op::Insert => {
            let (_, (offset, flags)) = (le_u16, le_u8).parse(main)?;
            out.put("off: ", "offset", offset);
            out.put(", flags: ", "flags", Value::Hex(flags));
        }
        Op::MultiInsert => {
            let Ok(Some(Heap::MultiInsert(insert))) = Heap::parse(record) else {
                return Err(nom::Err::Error(()));
            };
            out.put("ntuples: ", "rows", insert.rows());
            out.put(", flags: ", "flags", Value::Hex(insert.flags().bits()));
            if !insert.block().will_init() && !insert.block().data().is_empty() {
                out.array(", offsets: ", "offsets", insert.offsets(), |out, offset| {
                    out.put("", "", offset)
                });
            }
        }
        Op::Delete | Op::Lock => {
            let (_, (xmax, offset, infobits, flags)) =
                (parse::xid, le_u16, le_u8, le_u8).parse(main)?;
            out.put("xmax: ", "xmax", xmax);
            out.put(", off: ", "offset", offset);
            out.bits(", infobits: ", "infobits", infobits, &INFOBITS);
            out.put(", flags: ", "flags", Value::Hex(flags));
        }
        Op::Update => {
            let (_, (old_xmax, old_offset, infobits, flags, new_xmax, new_offset)) =
                (parse::xid, le_u16, le_u8, le_u8, parse::xid, le_u16).parse(main)?;
            out.put("old_xmax: ", "old_xmax", old_xmax);
            out.put(", old_off: ", "old_offset", old_offset);
            out.bits(", old_infobits: ", "old_infobits", infobits, &INFOBITS);
            out.put(", flags: ", "flags", Value::Hex(flags));
            out.put(", new_xmax: ", "new_xmax", new_xmax);
            out.put(", new_off: ", "new_offset", new_offset);
        }
        Op::Confirm | Op::Inplace => {
            let (rest, offset) = le_u16(main)?;
            out.put("off: ", "offset", offset);
            if record.op() == Op::Inplace && record.layout.dialect.inplace_invalidates {
                xact::standalone_invalidations(take(2_usize)(rest)?.0, out)?;
            }
        }
        Op::Truncate => {
            let (_, truncate) = TableTruncate::parse(main)?;
            out.bits("flags: ", "options", truncate.flags, &["CASCADE", "RESTART_SEQS"]);
            out.put(", nrelids: ", "table_count", truncate.oids.len() / 4);
            out.array(
                ", relids: ",
                "table_oids",
                parse::items(truncate.oids, 4, parse::oid),
                |out, oid| out.put("", "", oid),
            );
        }
        Op::Visible => {
            let (_, (horizon, flags)) = (parse::xid, le_u8).parse(main)?;
            prune::horizon(horizon, out);
            out.put(", flags: ", "flags", Value::Hex(flags));
        }
        Op::NewCid => {
            let (_, NewCid { commands: (cmin, cmax, combo), relation, page, offset }) =
                NewCid::parse(main)?;
            out.put("rel: ", "relation", relation);
            out.put(", tid: ", "block", page);
            out.put("/", "offset", offset);
            out.put(", cmin: ", "cmin", cmin);
            out.put(", cmax: ", "cmax", cmax);
            out.put(", combo: ", "combo_cid", combo);
        }
        _ => return prune::describe(record, out),
    }
    Ok(())
}
