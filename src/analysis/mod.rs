//! The folds behind the commands. All counts are integers, so merging them is exact.

mod by_relation;
pub(crate) mod decoding;
pub(crate) mod filter;
mod largest;
mod lifecycle;
pub(crate) mod rows;
pub(crate) mod savings;
mod shares;
mod space;
pub(crate) mod stats;
pub(crate) mod tables;
pub(crate) mod transactions;
