//! Turns bytes into records: one piece at a time, one file after another, or in parallel.

pub(crate) mod decoder;
mod doubt;
pub(crate) mod fold;
mod framer;
mod hunt;
pub(crate) mod outcome;
mod pipeline;
pub(crate) mod reader;
pub(crate) mod scan;
mod walker;
