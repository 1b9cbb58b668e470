//! The options that set up the replay model, for every command that estimates time.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use walstat::replay::{Model, Profile};

use super::Size;

/// The most bytes read from a profile. A real profile is under 2 kB, so a larger file is not one.
const LARGEST_PROFILE: u64 = 1 << 20;

// How replay time is estimated.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Replay estimate")]
pub struct ModelOptions {
    /// The machine's replay speeds: a file that `walstat calibrate` wrote, or a built-in profile,
    /// default or published
    #[arg(long, value_name = "FILE", default_value = "default")]
    profile: PathBuf,
    /// Simulate this shared_buffers, such as 128MB: a small value slows redo, but leaves less for
    /// the end-of-recovery checkpoint to write [default: pages stay cached]
    #[arg(long, value_name = "SIZE", value_parser = Size::in_pages)]
    shared_buffers: Option<Size>,
}

/// The profile and cache size that a replay estimate assumes. They are shown with every estimate.
#[derive(Serialize, Clone, Debug)]
pub struct Assumptions {
    profile: String,
    /// Whether the profile came from the user's own file, rather than being built in.
    pub calibrated: bool,
    pub shared_buffers: Option<u64>,
    #[serde(rename = "assumptions")]
    pub words: String,
    /// A one-line form of `words`, for commands in which replay time is a minor figure.
    #[serde(skip)]
    pub in_brief: String,
}

impl ModelOptions {
    pub fn load(&self) -> Result<(Model, Assumptions)> {
        let (profile, calibrated) = match self.profile.to_str() {
            Some("default") => (Profile::default(), false),
            Some("published") => (Profile::published(), false),
            _ => (read(&self.profile).with_context(|| self.profile.display().to_string())?, true),
        };
        let setting = self.shared_buffers.map(|size| format!("shared_buffers = {size}"));
        let (name, source) = (profile.name().to_owned(), profile.source());
        let cache = setting.as_deref().unwrap_or("that pages stay cached (see --shared-buffers)");
        let mut words = format!(
            "Replay times are estimates, and assume {cache}. The profile \"{name}\" is {source}."
        );
        let machine = if calibrated {
            format!("profile \"{name}\"")
        } else {
            words += " It is not calibrated for this machine: see walstat calibrate.";
            "not calibrated for this machine".to_owned()
        };
        let cache = setting.as_deref().unwrap_or("pages cached");
        let in_brief = format!("Times are estimates ({machine}, {cache}): see walstat replay.");
        let shared_buffers = self.shared_buffers.map(|size| size.0);
        let model = match shared_buffers {
            Some(bytes) => Model::new(profile).shared_buffers(bytes),
            None => Model::new(profile),
        };
        Ok((model, Assumptions { profile: name, calibrated, shared_buffers, words, in_brief }))
    }
}

fn read(path: &Path) -> Result<Profile> {
    let (file, mut text) = (std::fs::File::open(path)?.take(LARGEST_PROFILE), String::new());
    encoding_rs_io::DecodeReaderBytes::new(file)
        .read_to_string(&mut text)
        .context("not a walstat profile")?;
    Ok(Profile::from_json(&text)?)
}
