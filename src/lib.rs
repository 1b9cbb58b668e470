//! Reads PostgreSQL's write-ahead log and says what it costs.
#![doc = include_str!("../docs/library.md")]
// The parsed records in `rmgr` have some fields that only the `describe` module reads.
#![cfg_attr(not(feature = "describe"), allow(dead_code))]
#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]

// The modules are listed in layers: each imports only from the modules declared above it.
mod types;

mod encoding;
mod error;
pub mod limits;
mod sync;
mod text;

mod format;

mod rmgr;
mod store;

pub mod pgdata;

pub mod server;

pub mod backup;
mod source;

mod read;

mod txn;

pub mod catalog;
pub mod redo;
pub mod replay;

pub mod rows;
mod totals;

mod activity;
#[cfg(feature = "describe")]
mod describe;
mod dump;
mod predict;
pub mod verify;

pub mod query;

/// Runs temporary PostgreSQL servers, for `walstat calibrate` and for the project's own tests and
/// benchmarks. This module is not part of the stable API.
#[cfg(all(unix, feature = "cli"))]
#[doc(hidden)]
#[allow(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]
pub mod lab;

#[cfg(test)]
#[allow(dead_code)]
#[path = "../tests/support/builder.rs"]
mod builder;

#[cfg(doctest)]
#[doc = include_str!("../tests/released/library.md")]
struct ReleasedLibraryPage;

pub use activity::{events, transactions};
#[cfg(feature = "describe")]
pub use describe::printer::Printer;
pub use dump::filter::Filter;
pub use dump::listing::Listing;
pub use error::{Error, ErrorKind, Remedy, Result};
pub use format::block::{Block, Image, ImageCompression};
pub use format::kind::Kind;
pub use format::page::WalFormat;
pub use format::record::{Record, RecordBuf, RecordType};
pub use predict::{decoding, savings, whatif};
pub use query::Query;
pub use read::decoder::Decoder;
pub use read::fold::{Fold, ScanStart};
pub use read::follower::{Follower, Pass};
pub use read::outcome::{End, Outcome, Problem};
pub use read::reader::Reader;
pub use read::scan::Scan;
pub use read::time::search::Cut;
pub use read::time::timetable::Timetable;
pub use rmgr::{database, heap, message, relmap, standby, storage, xact, xlog};
pub use source::inventory;
pub use source::open::OpenOptions;
pub use source::set::WalSet;
pub use store::io::IoMode;
pub use text::printable;
pub use totals::rows::Rows;
pub use totals::stats::{Inserts, Stats, Totals, TypeChange};
pub use totals::tables::{TableStats, Tables};
pub use totals::{intervals, rate, rollup};
pub use types::{
    Fork, Lsn, Oid, OriginId, ParseError, PgVersion, Relation, Rmgr, Timeline, Timestamp, Xid,
};
