//! `walstat decoding`

use anyhow::{Context, Result, ensure};
use walstat::decoding::{Decoding, Slot};

use super::Status;
use crate::args::{Input, NameSource, Size};
use crate::output::{Output, tell};
use crate::views::decoding::{DecodingOptions, DecodingView, database_label};

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// The logical_decoding_work_mem to simulate; several are compared in one pass
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', default_value = "64MB", value_parser = Size::in_kilobytes)]
    work_mem: Vec<Size>,
    /// Simulate a subscriber with streaming on, which receives transactions before they commit
    #[arg(long)]
    streaming: bool,
    /// The slot's database, as an OID, or as a name if names are available [default: the busiest]
    #[arg(long, value_name = "DATABASE")]
    database: Option<String>,
    /// The published tables, to show how much of the spill belongs to unpublished tables
    #[arg(long, value_name = "TABLE,...", value_delimiter = ',')]
    published: Vec<String>,
    /// How many transactions and tables are shown
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    names: NameSource,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let decoding =
            Decoding::new(self.work_mem.iter().map(|size| size.0)).streaming(self.streaming);
        let query = self.names.load()?.add_to(self.input.query());
        let answer = self.input.run(query, decoding)?;
        let (decoding, names) = (answer.value(), answer.names());
        let database =
            self.database.as_deref().map(|text| names.find_database(text)).transpose()?;
        let published = names.find_tables(&self.published)?.map(|tables| tables.files());
        ensure!(
            decoding.is_logical(),
            "this WAL has no logical changes: it was written below wal_level = logical, or holds no row changes. Set \
             wal_level = logical and restart the server; `walstat transactions` finds large transactions at any level"
        );
        let slot = match database {
            Some(database) => decoding.slot_in(database),
            None => decoding.slots().into_iter().next(),
        };
        let slot = &slot.context("there are no changes to decode")?;
        if slot.change_bytes() == 0 {
            let label = |slot: &Slot| database_label(names, slot.database());
            let others = format!(
                "that database has no changes to decode; the databases with changes are: [{}]",
                Vec::from_iter(decoding.slots().iter().map(label)).join(", ")
            );
            // A database that has no known name is probably a typo, so fail rather than print
            // zeros.
            let has_name = names.database_name(slot.database()).is_some();
            ensure!(slot.peak_bytes() > 0 && has_name, others);
            tell("note", others);
        }
        let options = DecodingOptions {
            names,
            published: published.as_ref(),
            only: answer.tables(),
            is_database_chosen: database.is_some(),
            streaming: self.streaming,
            top: self.top,
        };
        self.output.show(&DecodingView::new(answer.outcome(), slot, &options))?;
        Ok(answer.outcome().into())
    }
}
