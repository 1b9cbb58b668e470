//! The [`Fold`] trait: an analysis that accumulates a result from WAL records in a parallel scan.

use std::ops::Range;

use crate::error::{ErrorKind, Result};
use crate::format::record::Record;
use crate::source::set::WalSet;
use crate::types::{Lsn, Relation};

/// The scan that is about to begin, for [`Fold::begin`].
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("ScanStart of {:?}", self.range())]
pub struct ScanStart<'a> {
    pub(crate) wal: &'a WalSet,
    pub(crate) bounds: (Lsn, Lsn),
    pub(crate) threads: usize,
    /// Returns true if the analysis will be given a relation's records, and false if they will be
    /// filtered out.
    pub(crate) is_wanted: &'a dyn Fn(Relation) -> bool,
}

impl<'a> ScanStart<'a> {
    /// Describes a read of all of `wal`. Pass it to [`Fold::begin`] when you feed a fold records
    /// from a [`Reader`](crate::Reader) yourself, instead of running a scan.
    pub fn new(wal: &'a WalSet) -> Self {
        Self { wal, bounds: (Lsn(0), Lsn(u64::MAX)), threads: 0, is_wanted: &|_| true }
    }

    /// The WAL that will be read.
    pub fn wal(&self) -> &'a WalSet {
        self.wal
    }

    /// The range that will be read.
    pub fn range(&self) -> Range<Lsn> {
        self.bounds.0..self.bounds.1
    }
}

/// An analysis that a [`Scan`](crate::Scan) can run in parallel.
///
/// The scan's worker threads give runs of consecutive records to [forks](Self::fork), which are
/// empty copies of the fold, and the scan [appends](Self::append) the forks to the original in WAL
/// order. Records between those runs go straight to the original. Only the original is ever
/// appended to, so an analysis that depends on order can have its forks buffer what they see, and
/// process that in `append`.
///
/// A tuple of up to six folds is a fold, and so is an `Option` of a fold, so that several analyses
/// can share one pass.
///
/// ```
/// use walstat::{Fold, Record, Scan, WalSet};
///
/// #[derive(Default)]
/// struct Longest(u32);
///
/// impl Fold for Longest {
///     fn record(&mut self, record: &Record<'_>) -> walstat::Result<()> {
///         self.0 = self.0.max(record.total_len());
///         Ok(())
///     }
///     fn fork(&self) -> Self {
///         Self::default()
///     }
///     fn append(&mut self, later: Self) -> walstat::Result<()> {
///         self.0 = self.0.max(later.0);
///         Ok(())
///     }
/// }
///
/// let mut longest = Longest::default();
/// Scan::new().run(&WalSet::open("testdata/multi-insert")?, &mut longest)?;
/// assert!(longest.0 > 4000);
/// # Ok::<(), walstat::Error>(())
/// ```
pub trait Fold: Send + Sized {
    /// Prepares for a scan, for example by reading some of the WAL before its range. It is not
    /// called by a scan that continues [`after`](crate::Scan::after) another.
    ///
    /// # Errors
    /// An error ends the scan.
    fn begin(&mut self, start: ScanStart<'_>) -> Result<()> {
        let _ = start;
        Ok(())
    }

    /// Processes the next record.
    ///
    /// # Errors
    /// [`Error::bad_payload`](crate::Error::bad_payload) is reported as WAL damage at this record,
    /// although the record is still included in the outcome's record count. Any other error ends
    /// the scan with that error.
    fn record(&mut self, record: &Record<'_>) -> Result<()>;

    /// Returns a fork: a new fold with the same settings and no records, for a worker thread to
    /// fill. The scan either appends the fork to the original or drops it.
    #[must_use]
    fn fork(&self) -> Self;

    /// Merges in `later`, a [fork](Self::fork) whose records directly follow this fold's in the
    /// WAL.
    ///
    /// # Errors
    /// An error ends the scan. Some folds fail if `later` was not made by `fork`: they must work
    /// through records in WAL order, and only a fork keeps its records' events for the original.
    fn append(&mut self, later: Self) -> Result<()>;

    /// Called instead of [`record`](Self::record) for a record that [`Only`](crate::catalog::Only)
    /// filters out, so that a fold can still track the time and the ends of transactions.
    ///
    /// # Errors
    /// As for `record`.
    #[inline(always)]
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        let _ = record;
        Ok(())
    }

    /// Called when damaged or missing WAL was skipped before the next record.
    fn gap(&mut self, skipped: Range<Lsn>) {
        let _ = skipped;
    }

    /// How many bytes of output this fold is buffering, if it is a [fork](Self::fork) that waits to
    /// be appended. Worker threads pause while the total over all waiting forks is large.
    #[inline(always)]
    fn held_bytes(&self) -> usize {
        0
    }

    /// Whether the fold needs no more records, so that the scan can stop early. Workers process
    /// records in batches without checking this, so more records may still arrive.
    fn is_done(&self) -> bool {
        false
    }
}

/// Does nothing, for a scan that only checks the WAL.
impl Fold for () {
    #[inline]
    fn record(&mut self, _: &Record<'_>) -> Result<()> {
        Ok(())
    }

    fn fork(&self) {}

    fn append(&mut self, (): Self) -> Result<()> {
        Ok(())
    }
}

/// Combines two folds' results for one record, keeping the more serious error. `BadPayload` only
/// counts as damage, so it must not hide an error that ends the scan.
#[inline(always)]
pub(crate) fn graver(first: Result<()>, second: Result<()>) -> Result<()> {
    match first {
        Err(error) if second.is_ok() || error.kind() != ErrorKind::BadPayload => Err(error),
        _ => second,
    }
}

macro_rules! tuple_is_a_fold {
    ($($Member:ident $index:tt),+) => {
        impl<$($Member: Fold),+> Fold for ($($Member),+) {
            #[inline(always)]
            fn record(&mut self, record: &Record<'_>) -> Result<()> {
                // Every fold in the tuple gets the record even after another has failed, so that
                // results do not depend on the order of the tuple.
                let result = Ok(());
                $(let result = graver(result, self.$index.record(record));)+
                result
            }

            #[inline(always)]
            fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
                let result = Ok(());
                $(let result = graver(result, self.$index.pass_over(record));)+
                result
            }

            fn begin(&mut self, start: ScanStart<'_>) -> Result<()> {
                $(self.$index.begin(start)?;)+
                Ok(())
            }

            fn fork(&self) -> Self {
                ($(self.$index.fork()),+)
            }

            fn append(&mut self, later: Self) -> Result<()> {
                $(self.$index.append(later.$index)?;)+
                Ok(())
            }

            fn gap(&mut self, skipped: Range<Lsn>) {
                $(self.$index.gap(skipped.clone());)+
            }

            #[inline(always)]
            fn held_bytes(&self) -> usize {
                0 $(+ self.$index.held_bytes())+
            }

            fn is_done(&self) -> bool {
                $(self.$index.is_done())&&+
            }
        }
    };
}

tuple_is_a_fold!(A 0, B 1);
tuple_is_a_fold!(A 0, B 1, C 2);
tuple_is_a_fold!(A 0, B 1, C 2, D 3);
tuple_is_a_fold!(A 0, B 1, C 2, D 3, E 4);
tuple_is_a_fold!(A 0, B 1, C 2, D 3, E 4, F 5);

impl<F: Fold> Fold for Option<F> {
    fn begin(&mut self, start: ScanStart<'_>) -> Result<()> {
        self.as_mut().map_or(Ok(()), |fold| fold.begin(start))
    }

    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        // A closure here would not be inlined into the scan's loop.
        match self {
            Some(fold) => fold.record(record),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        self.as_mut().map_or(Ok(()), |fold| fold.pass_over(record))
    }

    fn fork(&self) -> Self {
        self.as_ref().map(F::fork)
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.as_mut().zip(later).map_or(Ok(()), |(fold, later)| fold.append(later))
    }

    fn gap(&mut self, skipped: Range<Lsn>) {
        if let Some(fold) = self {
            fold.gap(skipped);
        }
    }

    fn held_bytes(&self) -> usize {
        self.as_ref().map_or(0, F::held_bytes)
    }

    fn is_done(&self) -> bool {
        self.as_ref().is_none_or(F::is_done)
    }
}
