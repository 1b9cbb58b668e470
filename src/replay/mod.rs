//! Estimates of replay time: counts of the work that redo does, times what each unit costs.

pub(crate) mod profile;
pub(crate) mod work;
