//! Scratch PostgreSQL clusters.
//!
//! The command, the tests, the benchmark and the fixture generator all include this folder, so it
//! imports nothing from the rest of the command.

mod cluster;
mod recovery;
pub mod recovery_log;
mod scratch;

pub use cluster::Cluster;
pub use recovery::{Crash, Timings};
pub use scratch::Lab;
