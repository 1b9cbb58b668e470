//! Makes replay profiles, which give the time that each kind of redo work takes on a machine. A
//! profile is measured on scratch clusters, or scaled to match the log of a real recovery.

mod fit;
pub mod from_log;
pub mod from_scratch;
mod workloads;

use crate::replay::{Cost, Phase, Profile};

/// A new profile, and the recoveries that it was made to match.
pub struct Calibration {
    pub profile: Profile,
    pub recoveries: Vec<Recovery>,
    /// The factor applied, if the profile was made by scaling another profile.
    pub scale_factor: Option<f64>,
}

/// The measured and the predicted redo time of one recovery. `walstat calibrate` prints these
/// fields in its JSON.
#[derive(serde::Serialize, Clone, Debug)]
pub struct Recovery {
    pub name: String,
    pub measured_seconds: f64,
    pub predicted_seconds: f64,
}

impl Calibration {
    fn errors(&self) -> impl Iterator<Item = f64> {
        self.recoveries.iter().map(|it| (it.predicted_seconds / it.measured_seconds - 1.0).abs())
    }

    pub fn median_error(&self) -> f64 {
        super::median(self.errors())
    }

    pub fn worst_error(&self) -> f64 {
        self.errors().fold(0.0, f64::max)
    }
}

/// This machine's host name, which names the profiles that are made on it.
fn host() -> String {
    nix::unistd::gethostname()
        .map_or("calibrated".to_owned(), |name| name.to_string_lossy().into_owned())
}

fn today() -> jiff::civil::Date {
    jiff::ZonedDateTime::now().date()
}

/// Rounds to three significant digits, which is more precision than the measurements have.
fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

/// Builds a profile named after this host. `price` gives the nanoseconds that one unit of each kind
/// of work takes, and `bounds` the factors that turn an estimate into its low and high bounds.
fn profile(
    source: String,
    bounds: std::ops::RangeInclusive<f64>,
    price: impl Fn(Phase, Cost) -> f64,
) -> Profile {
    let blank = Profile::new(host(), source)
        .with_bound_factors(rounded(*bounds.start())..=rounded(*bounds.end()));
    let all = Phase::ALL.iter().flat_map(|&phase| Cost::ALL.iter().map(move |&cost| (phase, cost)));
    all.fold(blank, |profile, (phase, cost)| {
        profile.with_price(phase, cost, rounded(price(phase, cost)))
    })
}
