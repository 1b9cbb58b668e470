//! The replay model as the options set it up, for every command that estimates time.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walstat::Relation;
use walstat::replay::{BufferCache, Estimate, Profile, Work};

use crate::args::Size;

/// A profile is under 2 kB, so a larger file is something else.
const LARGEST_PROFILE: u64 = 1 << 20;

/// How replay time is estimated.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Replay estimate")]
pub struct ModelOptions {
    /// A file that `walstat calibrate` wrote, or a built-in profile: default or published
    #[arg(long, value_name = "FILE", default_value = "default")]
    profile: PathBuf,
    /// Add the reads and writes of a cache of this size, such as 128MB [default: pages stay cached]
    #[arg(long, value_name = "SIZE", value_parser = Size::in_pages)]
    shared_buffers: Option<Size>,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub profile: Profile,
    /// The profile is one that the user measured.
    pub is_calibrated: bool,
    pub shared_buffers: Option<Size>,
    /// A command scans with this, and then puts it back.
    pub cache: Option<BufferCache>,
}

impl ModelOptions {
    pub fn load(&self) -> Result<Model> {
        let (profile, is_calibrated) = match self.profile.to_str() {
            Some("default") => (Profile::default(), false),
            Some("published") => (Profile::published(), false),
            _ => (read(&self.profile).with_context(|| self.profile.display().to_string())?, true),
        };
        let cache = self.shared_buffers.map(|size| BufferCache::new(size.0));
        Ok(Model { profile, is_calibrated, shared_buffers: self.shared_buffers, cache })
    }
}

fn read(path: &Path) -> Result<Profile> {
    let (file, mut text) = (std::fs::File::open(path)?.take(LARGEST_PROFILE), String::new());
    encoding_rs_io::DecodeReaderBytes::new(file)
        .read_to_string(&mut text)
        .context("not a walstat profile")?;
    Ok(Profile::from_json(&text)?)
}

impl Model {
    /// Runs `scan` on a fold paired with the cache, and returns the fold with the scan's result.
    pub fn watch<F, T>(
        &mut self,
        fold: F,
        scan: impl FnOnce(&mut (F, Option<BufferCache>)) -> Result<T>,
    ) -> Result<(F, T)> {
        let mut folds = (fold, self.cache.take());
        let result = scan(&mut folds)?;
        self.cache = folds.1;
        Ok((folds.0, result))
    }

    /// The work of all the WAL that was scanned, given its work if pages stay cached.
    pub fn work(&self, work: Work) -> Work {
        self.cache.as_ref().map_or(work, |cache| cache.apply(work))
    }

    pub fn seconds(&self, work: Work) -> f64 {
        self.profile.redo_seconds(&self.work(work))
    }

    pub fn estimate(&self, work: Work) -> Estimate {
        self.profile.estimate(&self.work(work))
    }

    /// The seconds of one relation, or for `None` of all the WAL.
    pub fn seconds_of(&self, relation: Option<Relation>, work: Work) -> f64 {
        match self.cache.as_ref().zip(relation) {
            Some((cache, relation)) => self.profile.redo_seconds(&cache.apply_to(relation, work)),
            None => self.seconds(work),
        }
    }

    /// The estimates' assumptions, in words.
    pub fn note(&self) -> String {
        let cache = match self.shared_buffers {
            Some(size) => format!("shared_buffers = {size}"),
            None => "that pages stay cached (see --shared-buffers)".to_owned(),
        };
        let caveat = if self.is_calibrated {
            ""
        } else {
            " It is not calibrated for this machine: see walstat calibrate."
        };
        let (name, source) = (self.profile.name(), self.profile.source());
        format!(
            "Replay times are estimates, and assume {cache}. The profile \"{name}\" is {source}.{caveat}"
        )
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::json!({
            "profile": self.profile.name(),
            "calibrated": self.is_calibrated,
            "shared_buffers": self.shared_buffers.map(|size| size.0),
            "assumptions": self.note(),
        })
    }
}
