//! `walstat dump`

mod filters;
mod format;
mod paths;

use std::io::Write;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use filters::Filters;
use format::{Destination, Format};
use walstat::{End, Filter, Listing, Rmgr};

use super::Status;
use crate::args::{NameSource, Reading};
use crate::follow::follow;
use crate::input::{tell_idle_tables, tell_outcome};
use crate::output::{record_csv, refuse_url};

#[derive(clap::Args, Debug)]
#[group(skip)]
#[command(group(ArgGroup::new("relations").args(["relation", "table"])))]
pub struct Args {
    /// The WAL to read, as in the other commands; or a first and a last segment, as in pg_waldump
    /// [default: $PGDATA]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The directory to read
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Print a line for each block reference
    #[arg(short, long)]
    bkp_details: bool,
    /// Wait for more WAL, until Ctrl-C
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print no records, as when only saving images
    #[arg(short, long)]
    quiet: bool,
    /// Save the full-page images of the matching records in this directory, which must be new or
    /// empty
    #[arg(long, value_name = "DIR")]
    save_fullpage: Option<PathBuf>,
    /// How records are printed
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Write to this file; an existing file is replaced only once the new one is complete
    #[arg(
        long,
        value_name = "FILE",
        required_if_eq("format", "parquet"),
        conflicts_with = "follow"
    )]
    out: Option<PathBuf>,
    /// Split the range into N parts, and read only part I, counting from 1. If the archive is
    /// growing, give a fixed range too
    #[arg(long, value_name = "I/N", value_parser = shard, conflicts_with = "follow")]
    shard: Option<(NonZeroU32, NonZeroU32)>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    names: NameSource,
}

fn shard(text: &str) -> Result<(NonZeroU32, NonZeroU32)> {
    let numbers = text
        .split_once('/')
        .and_then(|(number, count)| number.trim().parse().ok().zip(count.trim().parse().ok()));
    numbers
        .filter(|(number, count)| number <= count)
        .context("expected I/N with I from 1 to N, such as 3/8")
}

impl Args {
    pub fn run(self) -> Result<Status> {
        if self.filters.asks_for_list() {
            Rmgr::built_in().try_for_each(|rmgr| writeln!(std::io::stdout(), "{rmgr}"))?;
            return Ok(Status::Complete);
        }
        ensure!(
            self.format != Format::Parquet || cfg!(feature = "parquet"),
            "--format parquet needs walstat's `parquet` feature; install it with --all-features"
        );
        let input = paths::input(self.path.as_ref(), &self.paths, self.reading.clone())?;
        let explain = |error| input.reading.explain(error);
        // `dump` shows no progress bar, because it would be drawn between the printed records.
        let mut query = input.query();
        if self.has_columns() || self.names.picks_tables() {
            query = self.names.load()?.add_to(query);
        }
        if let Some((number, count)) = self.shard {
            query = query.shard(number, count);
        }
        let mut session = query.open().map_err(explain)?;
        let filter = self.filters.build(session.wal().format())?;
        let out = Destination::open(self.out.as_deref(), self.format, self.reading.threads)?;
        let listing = self.listing(filter.clone(), &out)?;
        let answer = if self.follow {
            follow(&input.reading, query.clone(), listing, |listing, _| Ok(listing.flush()?))?
        } else {
            // With `--limit`, first scan to the last record that will be printed, so that the pass
            // that finds relation names in the WAL can stop there too.
            let may_narrow = self.has_columns() && !self.names.picks_tables();
            if let Some(limit) = self.limit.filter(|_| may_narrow && !session.wal().is_stream()) {
                let count = Listing::new(filter, std::io::sink(), |_, _| Ok(())).limit(limit);
                let counted = session.run(count).map_err(explain)?;
                let outcome = counted.outcome();
                if let Some(range) = outcome.range().filter(|_| outcome.end() == End::Fold) {
                    session.narrow(range);
                }
            }
            session.run(listing).map_err(explain)?
        };
        let (mut listing, answer) = answer.take();
        listing.flush()?;
        if !self.follow {
            if self.shard.is_none() {
                tell_idle_tables(&answer);
            }
            tell_outcome(answer.outcome());
        }
        drop(listing);
        out.finish()?;
        Ok(answer.outcome().into())
    }

    /// Whether the output gives each record's relation name and time, as JSON, CSV and Parquet do
    /// but the pg_waldump text format does not.
    fn has_columns(&self) -> bool {
        self.format != Format::Table && !self.quiet
    }

    fn listing(&self, filter: Filter, out: &Destination) -> Result<Listing> {
        let (format, has_block_details, writer) = (self.format, self.bkp_details, out.writer()?);
        let printer = move |names, times| format.printer(has_block_details, names, times);
        let mut listing = if self.quiet {
            Listing::new(filter, writer, |_, _| Ok(()))
        } else if self.has_columns() {
            Listing::with_names(filter, writer, printer)
        } else {
            Listing::new(filter, writer, printer(Arc::default(), Arc::default()))
        };
        if self.format == Format::Csv && !self.quiet {
            listing = listing.header(format!("{}\n", record_csv::HEADER));
        }
        if let Some(directory) = &self.save_fullpage {
            make_empty(directory)?;
            listing = listing.save_images(directory);
        }
        if let Some(limit) = self.limit {
            listing = listing.limit(limit);
        }
        Ok(listing)
    }
}

fn make_empty(directory: &Path) -> Result<()> {
    refuse_url(directory)?;
    let entries = std::fs::create_dir_all(directory).and_then(|()| directory.read_dir());
    let mut entries = entries.with_context(|| directory.display().to_string())?;
    ensure!(entries.next().is_none(), "{} is not empty", directory.display());
    Ok(())
}
