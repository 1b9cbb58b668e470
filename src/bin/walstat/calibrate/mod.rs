//! Makes profiles: from scratch clusters, or from the log of a real recovery.

mod fit;
pub mod from_log;
pub mod from_scratch;
mod workloads;

use walstat::replay::{Cost, Phase, Profile};

/// The name of a profile that is made here: this machine's.
fn host() -> String {
    nix::unistd::gethostname()
        .map_or("calibrated".to_owned(), |name| name.to_string_lossy().into_owned())
}

fn today() -> jiff::civil::Date {
    jiff::ZonedDateTime::now().date()
}

/// Three significant digits, which is more than a measurement has.
fn rounded(number: f64) -> f64 {
    format!("{number:.2e}").parse().unwrap_or(number)
}

/// A profile of this machine, with the prices that `price` gives.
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
