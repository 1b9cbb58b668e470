//! What each record adds to the reorder buffer, by decoding's own accounting: 80 bytes a change,
//! and for each row that it holds 24 more than the row's stored length.

use crate::error::Result;
use crate::format::ops::Op;
use crate::format::parse;
use crate::format::record::Record;
use crate::rmgr::heap::{Heap, Tuple};
use crate::rmgr::misc::{Message, NewCid, TableTruncate, view};
use crate::rmgr::xact::INVALIDATION_LEN;
use crate::types::{Oid, Relation, Xid};

const CHANGE: u32 = 80;
const ROW: u32 = 24;
/// A message also holds the lengths of its prefix and its payload.
const MESSAGE: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// A TOAST chunk or a speculative insert: its transaction cannot be streamed for now.
    Opens,
    /// What ends that: the row itself, or the confirmation.
    Completes,
    /// Bookkeeping that no subscriber sees.
    Internal,
}

/// Equal changes of one xid, one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Changes {
    pub(super) xid: Xid,
    /// 0 where the record does not say.
    pub(super) database: Oid,
    pub(super) table: Option<Relation>,
    pub(super) kind: Kind,
    pub(super) size: u32,
    pub(super) count: u32,
    pub(super) then_commits: bool,
}

#[inline(always)]
fn row_size(row: Option<Tuple<'_>>) -> u32 {
    row.map_or(0, |row| ROW + row.stored_len() as u32)
}

/// Gives `add` each change that decoding would queue for a record. Returns whether the record
/// shows that `wal_level` was `logical`.
#[inline(always)]
pub(super) fn changes_in(record: &Record<'_>, mut add: impl FnMut(Changes)) -> Result<bool> {
    let Some(xid) = record.xid() else { return Ok(false) };
    let mut queue = |database, table, kind, extra: u32, count| {
        add(Changes {
            xid,
            database,
            table,
            kind,
            size: CHANGE + extra,
            count,
            then_commits: false,
        });
    };
    let Some(change) = Heap::parse(record)? else {
        return other_changes(record, |database, table, kind, extra| {
            queue(database, table, kind, extra, 1)
        });
    };
    let table = change.relation();
    let mut queue = |kind, extra, count| {
        // A slot never sees the rows of catalogs that all databases share.
        if table.database != Oid(0) && count > 0 {
            queue(table.database, Some(table), kind, extra, count);
        }
    };
    match change {
        Heap::Insert(insert) if insert.flags().is_logical() => {
            let opens = insert.flags().is_toast() || insert.flags().is_speculative();
            queue(if opens { Kind::Opens } else { Kind::Completes }, row_size(insert.tuple()), 1);
            Ok(true)
        }
        Heap::MultiInsert(insert) if insert.flags().is_logical() => {
            // Equal rows are counted here, since queueing each would double the time of a scan.
            let (mut size, mut equal) = (0, 0);
            for row in insert.tuples() {
                let next = row_size(Some(row?));
                if next != size {
                    queue(Kind::Plain, size, std::mem::take(&mut equal));
                }
                (size, equal) = (next, equal + 1);
            }
            let closing = u32::from(insert.flags().is_last_in_batch()).min(equal);
            queue(Kind::Plain, size, equal - closing);
            queue(Kind::Completes, size, closing);
            Ok(true)
        }
        Heap::Insert(_) | Heap::MultiInsert(_) => Ok(false),
        Heap::Update(update) => {
            queue(
                Kind::Completes,
                row_size(update.new_tuple().filter(|_| update.is_logical()))
                    + row_size(update.old_tuple()),
                1,
            );
            Ok(update.is_logical())
        }
        Heap::Delete(delete) => {
            queue(
                if delete.withdraws_insert() { Kind::Completes } else { Kind::Plain },
                row_size(delete.old_tuple()),
                1,
            );
            Ok(delete.old_tuple().is_some())
        }
    }
}

#[inline(always)]
fn other_changes(
    record: &Record<'_>,
    mut queue: impl FnMut(Oid, Option<Relation>, Kind, u32),
) -> Result<bool> {
    match record.op() {
        Op::Confirm => {
            record.blocks().take(1).for_each(|block| {
                queue(block.relation().database, Some(block.relation()), Kind::Completes, 0)
            });
            return Ok(false);
        }
        Op::Message => {
            let message = view(record, Message::parse)?;
            if message.is_transactional {
                queue(
                    message.database,
                    None,
                    Kind::Plain,
                    MESSAGE + (message.prefix.len() + message.payload.len()) as u32,
                );
            }
            return Ok(false);
        }
        Op::Truncate => {
            let truncate = view(record, TableTruncate::parse)?;
            queue(truncate.database, None, Kind::Plain, truncate.oids.len() as u32);
        }
        Op::NewCid => {
            queue(view(record, NewCid::parse)?.relation.database, None, Kind::Internal, 0)
        }
        Op::XactInvalidations => {
            let messages = view(record, |input| parse::counted_array(input, INVALIDATION_LEN))?;
            queue(Oid(0), None, Kind::Internal, messages.len() as u32);
        }
        _ => return Ok(false),
    }
    Ok(true)
}
