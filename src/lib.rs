//! Reads PostgreSQL's write-ahead log and says what it costs.
#![doc = include_str!("../docs/library.md")]
// The views keep some fields for descriptions alone.
#![cfg_attr(not(feature = "describe"), allow(dead_code))]
#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]

// A module imports only from those above it.
mod types;

mod error;
pub mod limits;

mod format;

mod rmgr;
mod source;

mod read;

mod replay;

mod analysis;
#[cfg(feature = "describe")]
mod describe;

pub use analysis::decoding::Decoding;
pub use analysis::decoding::summary::{Culprit, Evictions, Simulation, Slot};
pub use analysis::filter::Filter;
pub use analysis::rows::Rows;
pub use analysis::savings::prediction::{Footprint, Prediction, Saving};
pub use analysis::savings::{Batching, Savings};
pub use analysis::stats::{Inserts, Stats, Totals};
pub use analysis::tables::{TableStats, Tables};
pub use analysis::transactions::Transactions;
pub use analysis::transactions::summary::{Effort, Fate, Transaction, TransactionSummary};
#[cfg(feature = "describe")]
pub use describe::printer::Printer;
pub use error::{Error, ErrorKind, Result};
pub use format::block::{Block, Image, ImageCompression};
pub use format::page::WalFormat;
pub use format::record::{Record, RecordBuf, RecordType};
pub use read::decoder::Decoder;
pub use read::fold::Fold;
pub use read::outcome::{End, Outcome, Problem};
pub use read::reader::Reader;
pub use read::scan::Scan;
pub use replay::cache::BufferCache;
pub use replay::profile::{Estimate, Phase, Profile};
pub use replay::work::{Cost, Work};
pub use rmgr::{heap, xact};
pub use source::io::IoMode;
pub use source::set::{OpenOptions, WalSet};
pub use types::{
    Fork, Lsn, Oid, OriginId, ParseError, PgVersion, Relation, Rmgr, Timeline, Timestamp, Xid,
};
