//! `walstat calibrate`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use walstat::replay::Profile;

use super::Status;
use crate::args::{Input, Reading};
use crate::calibrate::{from_log, from_scratch};
use crate::lab::median;
use crate::model::ModelOptions;
use crate::output::Cell::{self, Seconds, Share};
use crate::output::{Output, Report, SCHEMA, Table, refuse_to_overwrite_wal, write_file};

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// Measure with the postgres, initdb and psql in this directory
    #[arg(long, value_name = "DIR", required_unless_present = "log", conflicts_with_all = ["log", "paths"])]
    pg_bin: Option<PathBuf>,
    /// Or scale a profile to the last recovery in this server log; PATH is that recovery's WAL
    #[arg(long, value_name = "FILE", requires = "paths")]
    log: Option<PathBuf>,
    /// With --log: the WAL that was replayed
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Where the profile is written
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Make the scratch clusters on this disk [default: the directory for temporary files]
    #[arg(long, value_name = "DIR", conflicts_with = "log")]
    dir: Option<PathBuf>,
    /// Each time is the best of this many recoveries
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    repeats: u8,
    /// Multiply the size of the workloads: larger is slower and steadier
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    scale: f64,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        // Before minutes of work, not after.
        refuse_to_overwrite_wal(&self.out)?;
        let directory =
            self.out.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        ensure!(
            !self.out.is_dir(),
            "--out must name a file, and {} is a directory",
            self.out.display()
        );
        nix::unistd::access(directory, nix::unistd::AccessFlags::W_OK)
            .with_context(|| directory.display().to_string())?;

        let (profile, workloads, summary) = match &self.log {
            Some(log) => self.scale_to(log)?,
            None => self.measure()?,
        };
        write_file(&self.out, profile.to_json().as_bytes())?;
        let rows = workloads.iter().map(|(name, measured, predicted)| {
            [
                Cell::text(name),
                Seconds(*measured),
                Seconds(*predicted),
                Share(predicted / measured - 1.0),
            ]
        });
        let row_json = |(name, measured, predicted): &Row| json!({"name": name, "measured_seconds": measured, "predicted_seconds": predicted});
        let json = json!({
            "schema": SCHEMA,
            "complete": true,
            "profile": profile.name(),
            "workloads": workloads.iter().map(row_json).collect::<Vec<_>>(),
        });
        let csv =
            Table::from_json(["name", "measured_seconds", "predicted_seconds"], &json["workloads"]);
        let parts = vec![
            Table::new(["Recovery", "Measured", "Model", "Error"], rows).into(),
            format!("{summary} Use the profile with --profile {}.", self.out.display()).into(),
        ];
        self.output.print(&Report { parts, json, csv })?;
        Ok(Status::Complete)
    }

    fn measure(&self) -> Result<(Profile, Vec<Row>, String)> {
        ensure!((0.01..=100.0).contains(&self.scale), "--scale must be from 0.01 to 100");
        let (bin, directory) = (
            self.pg_bin.clone().unwrap_or_default(),
            self.dir.clone().unwrap_or_else(std::env::temp_dir),
        );
        let calibration = from_scratch::calibrate(&bin, &directory, self.repeats, self.scale)?;
        let summary = format!(
            "The fit's error on these workloads is {} at the median and {} at worst; expect more on others.",
            Share(median(calibration.errors())),
            Share(calibration.errors().fold(0.0, f64::max))
        );
        Ok((calibration.profile, calibration.workloads, summary))
    }

    fn scale_to(&self, log: &Path) -> Result<(Profile, Vec<Row>, String)> {
        let input = Input { paths: self.paths.clone(), reading: self.reading.clone() };
        let from_log::Scaled { profile, measured, predicted } =
            from_log::calibrate(log, input, self.model.load()?)?;
        let summary =
            format!("Every price was multiplied by {:.3} to match it.", measured / predicted);
        Ok((profile, vec![("from the log".to_owned(), measured, predicted)], summary))
    }
}

/// A recovery's name, its measured seconds and the model's.
type Row = (String, f64, f64);
