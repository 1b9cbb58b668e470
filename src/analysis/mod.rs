//! The folds behind the commands. All counts are integers, so merging them is exact.

mod space;
pub(crate) mod stats;
