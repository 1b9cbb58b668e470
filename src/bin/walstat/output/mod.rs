//! Prints a command's result, as text, JSON, CSV, metrics or HTML.

mod cell;
pub mod chart;
mod file;
pub mod html;
mod metrics;
pub mod record_csv;
#[cfg(feature = "parquet")]
pub mod record_parquet;
pub mod row_json;
pub mod row_text;
mod table;
pub mod ticker;
mod time;
mod unfinished;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
pub use cell::{Cell, bar, counted, percent_change, ratio};
use clap::{Args, ValueEnum};
pub use file::{
    NewFile, PrivateOutput, refuse_to_overwrite_wal, refuse_url, write_file, writer_to,
};
pub use metrics::{Measured, Metrics};
pub use table::{Columns, Table};
pub use time::{TargetTime, Time, heading_of_times};
use walstat::printable;
use walstat::server::may_have_password;

/// The version of the JSON's layout.
pub const SCHEMA: u32 = 1;
/// The output's width in columns. Prose is wrapped to it, and tables are fitted to it if possible.
const WIDTH: u16 = 100;

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// How results are printed
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum FormatOrMetrics {
    Table,
    Json,
    Csv,
    Prometheus,
}

// The `--format` option of the commands that can also print Prometheus metrics.
#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Output")]
pub struct MonitoredOutput {
    /// How results are printed; prometheus is for node_exporter's textfile collector
    #[arg(long, value_enum, default_value = "table")]
    format: FormatOrMetrics,
}

impl MonitoredOutput {
    /// Returns the format, or `None` for Prometheus metrics.
    pub fn format(self) -> Option<Format> {
        match self.format {
            FormatOrMetrics::Table => Some(Format::Table),
            FormatOrMetrics::Json => Some(Format::Json),
            FormatOrMetrics::Csv => Some(Format::Csv),
            FormatOrMetrics::Prometheus => None,
        }
    }

    pub fn show(self, view: &(impl View + Measured)) -> Result<()> {
        match self.format() {
            Some(format) => Output { format }.show(view),
            None => Ok(io::stdout().write_all(view.metrics().to_text()?.as_bytes())?),
        }
    }
}

/// One block of the output for people: a paragraph, a table or lines of code.
#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Table(Table),
    /// Commands, SQL or settings for the user to paste, which are therefore not word-wrapped.
    Lines(Vec<String>),
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Part {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Table> for Part {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}

/// A command's result. Its JSON is its `Serialize`.
pub trait View: serde::Serialize {
    /// The prose and the tables that people read.
    fn parts(&self) -> Vec<Part>;

    /// The table that `--format csv` prints. Its numbers are written raw, without units.
    fn csv(&self) -> Table;

    /// The assumptions behind the CSV's estimates. CSV has no place for prose, so they go to
    /// stderr.
    fn csv_note(&self) -> Option<&str> {
        None
    }
}

impl Output {
    pub fn show(self, view: &impl View) -> Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        match self.format {
            Format::Json => {
                serde_json::to_writer_pretty(&mut out, view).map_err(io::Error::from)?;
                writeln!(out)?;
            }
            Format::Csv => out.write_all(&view.csv().to_csv()?)?,
            Format::Table => out.write_all(to_text(&view.parts()).as_bytes())?,
        }
        out.flush()?;
        if let (Format::Csv, Some(note)) = (self.format, view.csv_note()) {
            tell("note", note);
        }
        Ok(())
    }
}

fn to_text(parts: &[Part]) -> String {
    let wrapping = textwrap::Options::new(WIDTH.into())
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let paragraphs = parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(textwrap::fill(&printable(text), &wrapping) + "\n"),
        Part::Lines(lines) => {
            Some(lines.iter().map(|line| format!("    {}\n", printable(line))).collect())
        }
        Part::Table(table) => (!table.is_empty()).then(|| table.to_text() + "\n"),
    });
    paragraphs.collect::<Vec<_>>().join("\n")
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let io = error.downcast_ref::<walstat::Error>().and_then(walstat::Error::io_error);
    io.or(error.downcast_ref()).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Ignores a broken pipe on stdout, for commands whose exit status is a verdict. Otherwise `walstat
/// verify | head` would exit with 0 even if the check failed.
pub fn ignore_broken_pipe(shown: Result<()>) -> Result<()> {
    shown.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

/// Replaces each command-line argument that may hold a password with "(a connection string)"
/// wherever it appears in `message`. Errors quote their arguments, so a connection string that was
/// misplaced or taken for a file name would otherwise be printed.
pub fn hide_passwords(message: String) -> String {
    let arguments = std::env::args_os().skip(1).filter_map(|argument| argument.into_string().ok());
    arguments.filter(|argument| may_have_password(argument)).fold(message, |message, secret| {
        let value = secret
            .strip_prefix("--")
            .and_then(|option| option.split_once('='))
            .map_or(&*secret, |(_, value)| value);
        message.replace(value, "(a connection string)")
    })
}

/// Writes `walstat: LEVEL: MESSAGE` to stderr, with passwords hidden and control characters
/// escaped.
pub fn tell(level: &str, message: impl Display) {
    let lines: Vec<String> = hide_passwords(message.to_string()).lines().map(printable).collect();
    // If stderr is closed, there is nobody to tell.
    let _ = writeln!(io::stderr(), "walstat: {level}: {}", lines.join("\n  "));
}
