//! Keeps the largest few of many things.

use std::cmp::Reverse;

/// The `wanted` largest items offered so far. Of items of equal size, the earliest are kept.
#[derive(Clone, Debug)]
pub(crate) struct Largest<T> {
    wanted: usize,
    /// Sizes and items. The list grows to twice `wanted` before it is trimmed, so that sorting is
    /// rare.
    items: Vec<(u64, T)>,
    /// The size that a new item must exceed to be kept. `None` until the first trim.
    threshold: Option<u64>,
}

/// Keeps nothing.
impl<T> Default for Largest<T> {
    fn default() -> Self {
        Self::new(0)
    }
}

impl<T> Largest<T> {
    pub(crate) fn new(wanted: usize) -> Self {
        Self { wanted, items: Vec::new(), threshold: (wanted == 0).then_some(u64::MAX) }
    }

    /// Offers an item of this size. `item` is called only if the size is large enough to be kept.
    #[inline]
    pub(crate) fn offer(&mut self, size: u64, item: impl FnOnce() -> T) {
        if self.threshold.is_none_or(|threshold| size > threshold) {
            self.items.push((size, item()));
            if self.items.len() >= self.wanted.saturating_mul(2) {
                self.trim();
                self.threshold = self.items.last().map(|(size, _)| *size);
            }
        }
    }

    fn trim(&mut self) {
        self.items.sort_by_key(|(size, _)| Reverse(*size));
        self.items.truncate(self.wanted);
    }

    pub(crate) fn into_sorted(mut self) -> Vec<T> {
        self.trim();
        self.items.into_iter().map(|(_, item)| item).collect()
    }
}
