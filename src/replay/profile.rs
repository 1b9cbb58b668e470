//! What each unit of redo's work costs on one machine.

use super::work::{COSTS, Cost, Work};

/// The price of each [`Cost`] on one machine, and where the prices come from.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    name: String,
    source: String,
    nanoseconds: [f64; COSTS],
}

impl Profile {
    /// The fit to a published benchmark of bulk inserts. It knows nothing of other workloads.
    pub fn published() -> Self {
        let mut nanoseconds = [0.0; COSTS];
        nanoseconds[..=Cost::OtherRecord as usize].fill(195.0);
        nanoseconds[Cost::Row as usize] = 18.0;
        nanoseconds[Cost::Byte as usize] = 0.66;
        Self {
            name: "published".to_owned(),
            source: "a three-term fit to four bulk-insert recoveries on an EC2 r7i.8xlarge \
                     (pgsql-hackers, August 2026)"
                .to_owned(),
            nanoseconds,
        }
    }

    /// The profile's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where and how the prices were measured.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The estimated time of redo, in seconds.
    pub fn seconds(&self, work: &Work) -> f64 {
        Cost::ALL
            .iter()
            .map(|&cost| work[cost] as f64 * self.nanoseconds[cost as usize] / 1e9)
            .sum()
    }
}
