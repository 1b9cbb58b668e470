//! `walstat names`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use super::Status;
use crate::names::Names;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// The server, as for psql [default: as the PG* variables say]
    #[arg(long, value_name = "CONNINFO")]
    dsn: Option<String>,
    /// Write here rather than to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let csv = Names::from_server(&self.dsn.unwrap_or_default())?.table().to_csv()?;
        match self.out {
            Some(path) => crate::output::write_file(&path, &csv)?,
            None => std::io::stdout().write_all(&csv)?,
        }
        Ok(Status::Complete)
    }
}
