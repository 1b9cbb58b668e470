//! Estimates of replay time: counts of the work that redo does, times what each unit costs.

mod built_in;
pub(crate) mod cache;
pub(crate) mod profile;
#[cfg(feature = "serde")]
mod profile_file;
pub(crate) mod work;
