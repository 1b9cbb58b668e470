//! Scratch PostgreSQL clusters.
//!
//! The command, the tests, the benchmark and the fixture generator all include this folder, so it
//! imports nothing from the rest of the command.

pub mod cluster;
pub mod recovery;
pub mod recovery_log;
pub mod scratch;
mod workload;

pub use recovery::Crash;
pub use scratch::Lab;
pub use workload::{Measured, Workload, median};
