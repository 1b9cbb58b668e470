//! `walstat man`

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Status;
use crate::output::tell;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// The directory in which to write walstat.1 and a page for each command
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Args {
    pub fn run(self, command: clap::Command) -> Result<Status> {
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(command, &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))?;
        let main_page = self.directory.join("walstat.1");
        tell("wrote", format_args!("{}, and a page for each command", main_page.display()));
        Ok(Status::Complete)
    }
}
