//! The folds behind the commands. All counts are integers, so merging them is exact.

mod by_relation;
mod by_xid;
mod bytes_by_relation;
pub mod decoding;
pub mod events;
mod extent;
pub(crate) mod filter;
pub mod intervals;
mod largest;
mod lifecycle;
pub(crate) mod listing;
pub mod rate;
pub mod rollup;
pub(crate) mod rows;
pub mod savings;
pub(crate) mod stats;
pub(crate) mod tables;
pub mod transactions;
pub mod verify;
pub mod whatif;
