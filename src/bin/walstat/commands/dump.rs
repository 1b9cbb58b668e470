//! `walstat dump`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use walstat::{Filter, Fork, Printer, Relation, Rmgr, WalFormat, WalSet, Xid};

use super::Status;
use crate::args::{Input, Reading};
use crate::follow::follow;
use crate::input::tell_outcome;
use crate::listing::{CSV_HEADER, Listing, Settings, Style};
use crate::names::NameSource;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// What to read, as for the other commands; or with -p, the first and the last segment's name
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The directory to read
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Print a line for each block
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
    /// Save the full-page images of the records picked, in this new or empty directory
    #[arg(long, value_name = "DIR")]
    save_fullpage: Option<PathBuf>,
    /// How records are printed
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    names: NameSource,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Filters")]
struct Filters {
    /// Records of this resource manager; it may be repeated, and `list` lists them
    #[arg(short, long, value_name = "NAME")]
    rmgr: Vec<String>,
    /// Records of this type, such as Heap/INSERT or COMMIT; it may be repeated
    #[arg(long = "type", value_name = "NAME", value_delimiter = ',')]
    types: Vec<String>,
    /// Records with this xid in their header
    #[arg(short, long)]
    xid: Option<u32>,
    /// Records with a block of this relation
    #[arg(short = 'R', long, value_name = "T/D/R", group = "relations")]
    relation: Option<Relation>,
    /// Records with a block of this table, its indexes or its TOAST; it needs --dsn or --names
    #[arg(long, value_name = "NAME", value_delimiter = ',', group = "relations")]
    table: Vec<String>,
    /// With -R or --table: records with this block
    #[arg(short = 'B', long, value_name = "N", requires = "relations")]
    block: Option<u32>,
    /// Records with a block in this fork: main, fsm, vm or init
    #[arg(short = 'F', long)]
    fork: Option<Fork>,
    /// Records with a full-page image
    #[arg(short = 'w', long)]
    fullpage: bool,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// pg_waldump's lines
    #[value(alias = "text")]
    Table,
    /// One object a line, with typed fields
    Json,
    /// One row a record, with its first block
    Csv,
}

impl Filters {
    fn build(&self, format: WalFormat, names: &NameSource) -> Result<Filter> {
        let mut filter = Filter::new().only_with_image(self.fullpage);
        for name in &self.rmgr {
            filter = filter.rmgr(
                name.parse().with_context(|| format!("there is no resource manager `{name}`"))?,
            );
        }
        for name in &self.types {
            let is_named = |kind: &walstat::RecordType| {
                name.eq_ignore_ascii_case(&kind.to_string())
                    || name.eq_ignore_ascii_case(&kind.name())
            };
            let kinds: Vec<_> = format.record_types().filter(is_named).collect();
            ensure!(
                !kinds.is_empty(),
                "PostgreSQL {} has no record type `{name}`; `walstat stats` lists those here",
                format.version()
            );
            filter = kinds.into_iter().fold(filter, Filter::record_type);
        }
        if !self.table.is_empty() {
            filter =
                names.load()?.find_tables(&self.table)?.into_iter().fold(filter, Filter::relation);
        }
        filter = self.relation.into_iter().fold(filter, Filter::relation);
        filter = self.xid.map(Xid::new).into_iter().fold(filter, Filter::xid);
        filter = self.block.into_iter().fold(filter, Filter::block);
        Ok(self.fork.into_iter().fold(filter, Filter::fork))
    }
}

impl Args {
    pub fn run(self) -> Result<Status> {
        if self.filters.rmgr.iter().any(|name| name.eq_ignore_ascii_case("list")) {
            Rmgr::built_in().try_for_each(|rmgr| writeln!(std::io::stdout(), "{rmgr}"))?;
            return Ok(Status::Complete);
        }
        let input = self.input()?;
        let wal = input.open()?;
        let style = match self.format {
            _ if self.quiet => Style::Quiet,
            Format::Csv => Style::Csv,
            Format::Json => Style::Printed(Printer::json()),
            Format::Table if self.bkp_details => Style::Printed(Printer::text_with_block_details()),
            Format::Table => Style::Printed(Printer::text()),
        };
        let settings = Settings {
            filter: self.filters.build(wal.format(), &self.names)?,
            style,
            image_directory: self
                .save_fullpage
                .map(|directory| make_empty(&directory).map(|()| directory))
                .transpose()?,
            spare: Default::default(),
        };
        if let Style::Csv = settings.style {
            writeln!(std::io::stdout(), "{CSV_HEADER}")?;
        }
        let mut listing = Listing::new(settings, self.limit);
        let outcome = match self.follow {
            true => follow(&input, &mut listing, |listing, _| Ok(listing.flush()?)),
            // A progress bar would be drawn between the lines.
            false => input.reading.scan_with(&wal, &mut listing, &|_| {}),
        };
        listing.flush()?;
        let outcome = outcome?;
        if !self.follow {
            tell_outcome(&outcome);
        }
        Ok((&outcome).into())
    }

    /// With `-p`, the other arguments are segments that bound the range, as for pg_waldump.
    fn input(&self) -> Result<Input> {
        let mut reading = self.reading.clone();
        let Some(directory) = &self.path else {
            ensure!(!self.paths.is_empty(), "give the WAL to read, as PATH or with -p");
            return Ok(Input { paths: self.paths.clone(), reading });
        };
        let open = |name: &PathBuf| {
            let in_pg_wal = directory.join("pg_wal").join(name);
            WalSet::open(if in_pg_wal.exists() { in_pg_wal } else { directory.join(name) })
        };
        match &self.paths[..] {
            [] => {}
            [first @ last] | [first, last] => {
                reading.start = reading.start.or(Some(open(first)?.start_lsn()));
                reading.end = reading.end.or(open(last)?.end_lsn());
                let digits = first.file_name().and_then(|name| name.to_str()?.get(..8));
                let timeline = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
                reading.timeline = timeline.map(walstat::Timeline::new).or(reading.timeline);
            }
            _ => bail!("with -p, give at most a first and a last segment"),
        }
        Ok(Input { paths: vec![directory.clone()], reading })
    }
}

fn make_empty(directory: &Path) -> Result<()> {
    let is_empty = std::fs::create_dir_all(directory)
        .and_then(|()| Ok(directory.read_dir()?.next().is_none()));
    ensure!(
        is_empty.with_context(|| directory.display().to_string())?,
        "{} is not empty",
        directory.display()
    );
    Ok(())
}
