//! `walstat rows`

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use walstat::Xid;
use walstat::rows::{ChangeKind, RowFilter};

use super::Status;
use crate::args::{DefinitionSource, Input};
use crate::input::tell_outcome;
use crate::output::row_json::JsonLines;
use crate::output::row_text::TextLines;
use crate::output::{PrivateOutput, counted, tell};

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// Text grouped by transaction, with each row's key and the values that changed
    Table,
    /// One object a line, with every value
    Json,
}

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// Only this table, with its partitions and inheritance children
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    table: Vec<String>,
    /// Only this top-level transaction
    #[arg(long, value_name = "XID", value_delimiter = ',')]
    xid: Vec<u32>,
    /// Only changes of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kind())]
    change: Vec<ChangeKind>,
    /// Only changes in which a column's old or new value is this, such as id=42; if it is repeated,
    /// every condition must hold
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = condition)]
    conditions: Vec<(String, String)>,
    /// Stop after this many changes
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// How changes are printed
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Write to this file, which only you can read
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    definitions: DefinitionSource,
}

fn kind() -> impl TypedValueParser<Value = ChangeKind> {
    PossibleValuesParser::new(ChangeKind::ALL.map(ChangeKind::as_str)).try_map(|name| {
        ChangeKind::ALL.into_iter().find(|kind| kind.as_str() == name).ok_or("no such kind")
    })
}

fn condition(text: &str) -> Result<(String, String)> {
    let (column, value) = text
        .split_once('=')
        .filter(|(column, _)| !column.trim().is_empty())
        .context("expected COLUMN=VALUE, such as id=42")?;
    // If a space comes before the `=`, as in `id = 42`, trim the value too. Otherwise any spaces
    // after the `=` are part of the value.
    Ok((
        column.trim().to_owned(),
        if column.ends_with(' ') { value.trim() } else { value }.to_owned(),
    ))
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let mut filter =
            self.xid.iter().copied().map(Xid::new).fold(RowFilter::new(), RowFilter::xid);
        filter = self.change.iter().copied().fold(filter, RowFilter::kind);
        filter = self
            .conditions
            .iter()
            .fold(filter, |filter, (column, value)| filter.matching(column, value));
        let mut out = PrivateOutput::open(self.out.as_deref())?;
        let (mut json, mut text, mut count) = (JsonLines::default(), TextLines::default(), 0);
        // There is no progress bar, because it would be drawn between the printed changes.
        let answer =
            self.definitions.add_to(self.input.query(), &self.table).rows(&filter, |change| {
                match self.format {
                    Format::Json => json.write_change(change, &mut out.writer)?,
                    Format::Table => text.write_change(change, &mut out.writer)?,
                }
                count += 1;
                Ok(if Some(count) == self.limit {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            });
        let answer = answer.map_err(|error| self.input.reading.explain(error))?;
        out.finish()?;
        tell_outcome(answer.outcome());
        for (why, count) in json.unknown_counts.into_iter().chain(text.unknown_counts) {
            tell("warning", format_args!("unknown, in {}: {why}", counted(count, "value")));
        }
        if count == 0 {
            let form = if self.conditions.is_empty() {
                ""
            } else {
                "; --where compares each value as the text that the server would print, with times in UTC, as in '2026-12-25 14:02:00+00'"
            };
            tell(
                "note",
                format_args!(
                    "no committed change in this range matches, and unlogged tables have none in the WAL{form}"
                ),
            );
        }
        Ok(answer.outcome().into())
    }
}
