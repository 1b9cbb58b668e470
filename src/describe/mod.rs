//! Describes records, as text and as JSON.
//!
//! Each description is written once, as a series of named values with the words that go before
//! them. A text [`Sink`] prints the words and the values; a JSON one keeps the names and the values.

mod btree;
mod heap;
mod json;
mod misc;
pub(crate) mod printer;
mod prune;
mod sink;
mod text;
mod xact;

use sink::Sink;

use crate::error::Result;
use crate::format::record::Record;
use crate::types::Rmgr;

/// A description fails only by running out of bytes.
type Described = Result<(), nom::Err<()>>;

fn describe(record: &Record<'_>, out: &mut impl Sink) -> Result<()> {
    let described = match record.rmgr() {
        Rmgr::HEAP | Rmgr::HEAP2 => heap::describe(record, out),
        Rmgr::BTREE => btree::describe(record, out),
        Rmgr::TRANSACTION => xact::describe(record, out),
        Rmgr::XLOG => misc::describe_xlog(record, out),
        _ => misc::describe(record, out),
    };
    described.map_err(|_| record.bad_payload())
}
