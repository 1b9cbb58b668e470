//! Finds WAL where it is kept, puts it in order, and hands it out in chunks.

#[cfg(feature = "compression")]
mod archive;
pub(crate) mod chunk;
mod codec;
mod control;
mod discover;
pub(crate) mod io;
mod name;
mod order;
pub(crate) mod set;
mod stored;
pub(crate) mod timeline;
