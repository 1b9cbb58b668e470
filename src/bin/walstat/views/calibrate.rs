//! The result of `walstat calibrate`.

use std::path::Path;

use serde::Serialize;
use walstat::lab::calibrate::{Calibration, Recovery};

use crate::output::Cell::{self, Seconds, Share};
use crate::output::{Part, SCHEMA, Table, View};

#[derive(Serialize, Debug)]
pub struct CalibrateView {
    schema: u32,
    complete: bool,
    profile: String,
    workloads: Vec<Recovery>,
    #[serde(skip)]
    summary: String,
}

impl CalibrateView {
    pub fn new(calibration: &Calibration, out: &Path) -> Self {
        let how_well = match calibration.scale_factor {
            Some(factor) => format!(
                "Every cost in the profile was multiplied by {factor:.3} to match the logged recovery."
            ),
            None => format!(
                "The fit's error on these workloads is {} at the median and {} at worst; expect more on others.",
                Share(calibration.median_error()),
                Share(calibration.worst_error())
            ),
        };
        Self {
            schema: SCHEMA,
            complete: true,
            profile: calibration.profile.name().to_owned(),
            workloads: calibration.recoveries.clone(),
            summary: format!("{how_well} Use the profile with --profile {}.", out.display()),
        }
    }
}

impl View for CalibrateView {
    fn parts(&self) -> Vec<Part> {
        let table = Table::of(&self.workloads)
            .column("Recovery", |it| Cell::text(&it.name))
            .column("Measured", |it| Seconds(it.measured_seconds))
            .column("Model", |it| Seconds(it.predicted_seconds))
            .column("Error", |it| Share(it.predicted_seconds / it.measured_seconds - 1.0));
        vec![table.done().into(), self.summary.clone().into()]
    }

    fn csv(&self) -> Table {
        Table::of(&self.workloads)
            .column("name", |it| Cell::text(&it.name))
            .column("measured_seconds", |it| Seconds(it.measured_seconds))
            .column("predicted_seconds", |it| Seconds(it.predicted_seconds))
            .done()
    }
}
