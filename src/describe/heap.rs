//! The Heap and Heap2 records that change or lock rows.

use super::sink::{Sink, Value};
use super::{heap2, xact};
use crate::error::Result;
use crate::format::record::Record;
use crate::rmgr::heap::{Confirm, Heap, Inplace, Lock, LockBits, Truncate, XmaxChange};
use crate::rmgr::heap2::Heap2;

#[inline]
pub(super) fn describe(record: &Record<'_>, out: &mut impl Sink) -> Result<()> {
    if let Some(change) = Heap::parse(record)? {
        row_change(&change, out);
    } else if let Some(lock) = Lock::parse(record)? {
        xmax_change(&lock.main, out);
    } else if let Some(Confirm { offset }) = Confirm::parse(record)? {
        out.put("off: ", "offset", offset);
    } else if let Some(inplace) = Inplace::parse(record)? {
        out.put("off: ", "offset", inplace.offset());
        if let Some(invalidations) = &inplace.invalidations {
            xact::standalone_invalidations(invalidations, out);
        }
    } else if let Some(truncate) = Truncate::parse(record)? {
        out.names(
            "flags: ",
            "options",
            [("CASCADE", truncate.cascades()), ("RESTART_SEQS", truncate.restarts_sequences())],
        );
        out.put(", nrelids: ", "table_count", truncate.table_oids.len());
        out.numbers(", relids: ", "table_oids", truncate.table_oids());
    } else if let Some(view) = Heap2::parse(record)? {
        heap2::describe(view, out);
    }
    Ok(())
}

#[inline]
fn row_change(change: &Heap<'_>, out: &mut impl Sink) {
    match change {
        Heap::Insert(insert) => {
            out.put("off: ", "offset", insert.offset());
            out.put(", flags: ", "flags", Value::Hex(insert.flags().bits()));
        }
        Heap::MultiInsert(insert) => {
            out.put("ntuples: ", "rows", insert.rows());
            out.put(", flags: ", "flags", Value::Hex(insert.flags().bits()));
            heap2::visibility_flags(insert.visibility_flags(), out);
            if !insert.block().will_init() && insert.has_tuples() {
                out.numbers(", offsets: ", "offsets", insert.offsets());
            }
        }
        Heap::Delete(delete) => xmax_change(&delete.main, out),
        Heap::Update(update) => {
            let main = &update.main;
            out.put("old_xmax: ", "old_xmax", main.old_xmax);
            out.put(", old_off: ", "old_offset", main.old_offset);
            lock_bits(", old_infobits: ", "old_infobits", main.old_bits, out);
            out.put(", flags: ", "flags", Value::Hex(main.flags));
            out.put(", new_xmax: ", "new_xmax", main.new_xmax);
            out.put(", new_off: ", "new_offset", main.new_offset);
        }
    }
}

fn xmax_change(main: &XmaxChange, out: &mut impl Sink) {
    out.put("xmax: ", "xmax", main.xmax);
    out.put(", off: ", "offset", main.offset);
    lock_bits(", infobits: ", "infobits", main.bits, out);
    out.put(", flags: ", "flags", Value::Hex(main.flags));
}

fn lock_bits(words: &str, name: &'static str, bits: LockBits, out: &mut impl Sink) {
    let names = [
        ("IS_MULTI", bits.is_multixact()),
        ("LOCK_ONLY", bits.is_lock_only()),
        ("EXCL_LOCK", bits.is_exclusive()),
        ("KEYSHR_LOCK", bits.is_key_share()),
        ("KEYS_UPDATED", bits.has_updated_keys()),
    ];
    out.names(words, name, names);
}
