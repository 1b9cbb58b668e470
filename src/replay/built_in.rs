//! The profiles that need no file.

use super::profile::{Phase, Profile};
use super::work::Cost;

/// Nanoseconds for redo, restart and standby, as in `testdata/profiles/default.json`.
#[rustfmt::skip]
const DEFAULT_PRICES: &[(Cost, [f64; 3])] = &[
    (Cost::HeapInsert, [331.0, 0.0, 0.0]),
    (Cost::HeapChange, [448.0, 0.0, 0.0]),
    (Cost::Index, [344.0, 0.0, 0.0]),
    (Cost::IndexRebuild, [17_800.0, 0.0, 0.0]),
    (Cost::Vacuum, [1_210.0, 0.0, 0.0]),
    (Cost::Commit, [141.0, 0.0, 0.0]),
    (Cost::OtherRecord, [74.2, 0.0, 0.0]),
    (Cost::Row, [22.3, 0.0, 0.0]),
    (Cost::Byte, [0.387, 0.0, 3.83]),
    (Cost::NewPage, [9_090.0, 0.0, 0.0]),
    (Cost::Image, [7_100.0, 0.0, 0.0]),
    (Cost::Pglz, [8_790.0, 0.0, 0.0]),
    (Cost::Lz4, [3_280.0, 0.0, 0.0]),
    (Cost::Zstd, [14_100.0, 0.0, 0.0]),
    (Cost::Create, [10_900.0, 59_000.0, 36_500.0]),
    (Cost::Drop, [46_600.0, 0.0, 320_000.0]),
    (Cost::Read, [8_980.0, 0.0, 0.0]),
    (Cost::Write, [0.0, 2_650.0, 3_630.0]),
    (Cost::BufferScan, [1.66, 0.0, 0.0]),
    (Cost::DirtyPage, [0.0, 11_400.0, 0.0]),
    (Cost::Startup, [0.0, 93_400_000.0, 0.0]),
];
const DEFAULT_BOUNDS: std::ops::RangeInclusive<f64> = 0.8..=2.02;
const DEFAULT_SOURCE: &str =
    "from recoveries of PostgreSQL 18.6 on x86_64 linux with 2 cores, measured on 2026-12-25";

impl Default for Profile {
    fn default() -> Self {
        let mut profile = Self::new("default", DEFAULT_SOURCE).with_bound_factors(DEFAULT_BOUNDS);
        for &(cost, prices) in DEFAULT_PRICES {
            for (&phase, price) in Phase::ALL.iter().zip(prices) {
                profile = profile.with_price(phase, cost, price);
            }
        }
        profile
    }
}

impl Profile {
    /// The fit to a published benchmark of bulk inserts. It knows nothing of other workloads, and
    /// its bounds are a guess.
    pub fn published() -> Self {
        let source = "a three-term fit to four bulk-insert recoveries on an EC2 r7i.8xlarge \
                      (pgsql-hackers, August 2026)";
        let mut profile = Self::new("published", source).with_bound_factors(0.5..=3.0);
        for &cost in Cost::ALL.iter().filter(|cost| cost.counts_records()) {
            profile =
                profile.with_price(Phase::Redo, cost, 195.0).with_price(Phase::Standby, cost, 14.0);
        }
        profile
            .with_price(Phase::Redo, Cost::Row, 18.0)
            .with_price(Phase::Redo, Cost::Byte, 0.66)
            .with_price(Phase::Restart, Cost::DirtyPage, 7000.0)
    }
}
