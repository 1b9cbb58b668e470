//! Computes what each record adds to the reorder buffer, by logical decoding's own accounting: a
//! fixed size for each change, plus the stored length and 24 bytes for each tuple in the change.

use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::rmgr::heap::{Heap, Truncate, Tuple};
use crate::rmgr::heap2::Heap2;
use crate::rmgr::message::Message;
use crate::rmgr::xact::command_invalidations;
use crate::types::{Oid, Relation, Xid};

/// The bytes that the reorder buffer counts for each tuple besides its data (`HeapTupleData`).
const ROW: u32 = 24;
/// Bytes that a logical message uses for the lengths of its prefix and its payload.
const MESSAGE: u32 = 16;

/// How a change affects streaming, and which slots queue it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// A TOAST chunk or a speculative insert. Its transaction cannot be streamed until a change
    /// with `EndsPartialChange` follows.
    StartsPartialChange,
    /// The row that owns the TOAST chunks, or the confirmation of a speculative insert. The
    /// transaction can be streamed again.
    EndsPartialChange,
    /// A `NEW_CID` or invalidation change, which no subscriber sees. Every slot queues it, whatever
    /// the slot's database.
    Internal,
}

/// A run of `count` consecutive reorder buffer changes of one xid, each of `size` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Changes {
    pub(super) xid: Xid,
    /// The database's OID, or 0 if the record does not name a database.
    pub(super) database: Oid,
    pub(super) table: Option<Relation>,
    pub(super) role: Role,
    /// Whether this change makes its transaction eligible for streaming.
    pub(super) is_streamable: bool,
    pub(super) size: u32,
    pub(super) count: u32,
    /// Whether the transaction commits directly after these changes.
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
    let mut queue = |database, table, role, extra: u32, count| {
        add(Changes {
            xid,
            database,
            table,
            role,
            is_streamable: role != Role::Internal || !record.dialect().streams_only_with_rows,
            size: record.dialect().decoded_change_len + extra,
            count,
            then_commits: false,
        });
    };
    let Some(change) = Heap::parse(record)? else {
        return other_changes(record, |database, table, role, extra| {
            queue(database, table, role, extra, 1)
        });
    };
    let table = change.relation();
    let mut queue = |role, extra, count| {
        // A slot never sees the rows of catalogs that all databases share.
        if table.database != Oid(0) && count > 0 {
            queue(table.database, Some(table), role, extra, count);
        }
    };
    match change {
        Heap::Insert(insert) if insert.flags().is_logical() => {
            let is_partial = insert.flags().is_toast() || insert.flags().is_speculative();
            let role = if is_partial { Role::StartsPartialChange } else { Role::EndsPartialChange };
            queue(role, row_size(insert.tuple()), 1);
            Ok(true)
        }
        Heap::MultiInsert(insert) if insert.flags().is_logical() => {
            // Consecutive tuples of equal size are queued together, because queueing each one would
            // double the time of a scan.
            let (mut size, mut equal) = (0, 0);
            for row in insert.tuples() {
                let next = row_size(Some(row?));
                if next != size {
                    queue(Role::Plain, size, std::mem::take(&mut equal));
                }
                (size, equal) = (next, equal + 1);
            }
            let closing = u32::from(insert.flags().is_last_in_batch()).min(equal);
            queue(Role::Plain, size, equal - closing);
            queue(Role::EndsPartialChange, size, closing);
            Ok(true)
        }
        Heap::Insert(_) | Heap::MultiInsert(_) => Ok(false),
        Heap::Update(update)
            if !update.is_logical() && !record.dialect().queues_updates_without_rows =>
        {
            Ok(false)
        }
        Heap::Update(update) => {
            let new = update.new_tuple().filter(|_| update.is_logical());
            queue(Role::EndsPartialChange, row_size(new) + row_size(update.old_tuple()), 1);
            Ok(update.is_logical())
        }
        Heap::Delete(delete) if delete.is_hidden_from_decoding() => Ok(false),
        Heap::Delete(delete) => {
            let role =
                if delete.withdraws_insert() { Role::EndsPartialChange } else { Role::Plain };
            queue(role, row_size(delete.old_tuple()), 1);
            Ok(delete.old_tuple().is_some())
        }
    }
}

#[inline(always)]
fn other_changes(
    record: &Record<'_>,
    mut queue: impl FnMut(Oid, Option<Relation>, Role, u32),
) -> Result<bool> {
    match record.kind() {
        Kind::HeapConfirm => {
            if let Some(table) = record.blocks().next().map(|block| block.relation()) {
                queue(table.database, Some(table), Role::EndsPartialChange, 0);
            }
            return Ok(false);
        }
        Kind::LogicalMessage => {
            if let Some(message) = Message::parse(record)?.filter(Message::is_transactional) {
                let len = message.stored_prefix.len() + message.payload().len();
                queue(message.database(), None, Role::Plain, MESSAGE + len as u32);
            }
            return Ok(false);
        }
        Kind::HeapTruncate => {
            if let Some(truncate) = Truncate::parse(record)? {
                let len = truncate.table_oids.as_bytes().len();
                queue(truncate.database(), None, Role::Plain, len as u32);
            }
        }
        Kind::HeapNewCid => {
            if let Some(Heap2::NewCid(new_cid)) = Heap2::parse(record)? {
                queue(new_cid.relation.database, None, Role::Internal, 0);
            }
        }
        Kind::CommandInvalidations => {
            if let Some(messages) = command_invalidations(record)? {
                queue(Oid(0), None, Role::Internal, messages.as_bytes().len() as u32);
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}
