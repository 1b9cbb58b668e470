//! Prints records as text and as JSON. All parsing of their payloads is left to the `rmgr` module.
//!
//! One function describes a record for both formats, by passing each value to a [`Sink`] with a
//! text label and a JSON key. The text sink prints the label, and the JSON sink prints the key.

mod brin;
mod btree;
mod gin;
mod gist;
mod hash;
mod heap;
mod heap2;
mod json;
mod objects;
pub(crate) mod printer;
mod replication;
mod sink;
mod slru;
mod spgist;
mod text;
mod xact;
mod xlog;

use sink::Sink;

use crate::error::Result;
use crate::format::record::Record;
use crate::rmgr::brin::Brin;
use crate::rmgr::btree::Btree;
use crate::rmgr::clog::Clog;
use crate::rmgr::commit_ts::CommitTs;
use crate::rmgr::database::Database;
use crate::rmgr::generic;
use crate::rmgr::gin::Gin;
use crate::rmgr::gist::Gist;
use crate::rmgr::hash::Hash;
use crate::rmgr::message::Message;
use crate::rmgr::multixact::MultiXact;
use crate::rmgr::origin::Origin;
use crate::rmgr::relmap::RelMap;
use crate::rmgr::sequence::Sequence;
use crate::rmgr::spgist::SpGist;
use crate::rmgr::standby::Standby;
use crate::rmgr::storage::Storage;
use crate::rmgr::tablespace::Tablespace;
use crate::rmgr::xlog::Xlog;
use crate::types::Rmgr;

#[inline]
fn describe(record: &Record<'_>, out: &mut impl Sink) -> Result<()> {
    match record.rmgr() {
        Rmgr::XLOG => show(Xlog::parse(record)?, out, xlog::describe),
        Rmgr::TRANSACTION => xact::describe(record, out)?,
        Rmgr::STORAGE => show(Storage::parse(record)?, out, |view, out| {
            objects::describe_storage(view, record.dialect(), out)
        }),
        Rmgr::CLOG => show(Clog::parse(record)?, out, slru::describe_clog),
        Rmgr::DATABASE => show(Database::parse(record)?, out, objects::describe_database),
        Rmgr::TABLESPACE => show(Tablespace::parse(record)?, out, objects::describe_tablespace),
        Rmgr::MULTIXACT => show(MultiXact::parse(record)?, out, slru::describe_multixact),
        Rmgr::RELMAP => show(RelMap::parse(record)?, out, objects::describe_relmap),
        Rmgr::STANDBY => show(Standby::parse(record)?, out, replication::describe_standby),
        Rmgr::HEAP2 | Rmgr::HEAP => heap::describe(record, out)?,
        Rmgr::BTREE => show(Btree::parse(record)?, out, btree::describe),
        Rmgr::HASH => show(Hash::parse(record)?, out, hash::describe),
        Rmgr::GIN => show(Gin::parse(record)?, out, gin::describe),
        Rmgr::GIST => show(Gist::parse(record)?, out, gist::describe),
        Rmgr::SEQUENCE => show(Sequence::parse(record)?, out, objects::describe_sequence),
        Rmgr::SPGIST => show(SpGist::parse(record)?, out, spgist::describe),
        Rmgr::BRIN => show(Brin::parse(record)?, out, brin::describe),
        Rmgr::COMMIT_TS => show(CommitTs::parse(record)?, out, slru::describe_commit_ts),
        Rmgr::REPLICATION_ORIGIN => show(Origin::parse(record)?, out, replication::describe_origin),
        Rmgr::GENERIC => objects::describe_generic(generic::fragments(record)?, out),
        Rmgr::LOGICAL_MESSAGE => show(Message::parse(record)?, out, replication::describe_message),
        custom => out.put("rmid: ", "rmgr_id", custom.0),
    }
    Ok(())
}

/// Describes a record's view. A type of record that has no view has no description either.
#[inline(always)]
fn show<V, S: Sink>(view: Option<V>, out: &mut S, describe: impl FnOnce(V, &mut S)) {
    if let Some(view) = view {
        describe(view, out);
    }
}
