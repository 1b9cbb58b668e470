//! What a command prints: one [`Report`], as text, JSON or CSV.

mod cell;
mod coverage;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use cell::{Cell, ratio, visible};
use clap::{Args, ValueEnum};
pub use coverage::{
    SCHEMA, coverage_json, coverage_text, period_text, problem_json, problem_text, utc,
};
use serde_json::Value;
pub use table::Table;
use walstat::WalSet;

/// Prose is wrapped to this, and tables are squeezed into it.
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

#[derive(Clone, Debug)]
pub enum Part {
    Text(String),
    Table(Table),
}

impl From<String> for Part {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Table> for Part {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}

#[derive(Debug)]
pub struct Report {
    pub parts: Vec<Part>,
    pub json: Value,
    pub csv: Table,
}

impl Output {
    /// CSV has no room for words, so what labels its estimates goes to stderr.
    pub fn label_csv(self, note: &str) {
        if self.format == Format::Csv {
            tell("note", note);
        }
    }

    pub fn print(self, report: &Report) -> Result<()> {
        let text = match self.format {
            Format::Json => format!("{:#}\n", report.json).into_bytes(),
            Format::Csv => report.csv.to_csv()?,
            Format::Table => {
                let parts = report.parts.iter().filter_map(|part| match part {
                    Part::Text(text) => Some(textwrap::fill(&visible(text), wrapping()) + "\n"),
                    Part::Table(table) => (!table.is_empty()).then(|| table.to_text() + "\n"),
                });
                parts.collect::<Vec<_>>().join("\n").into_bytes()
            }
        };
        Ok(io::stdout().write_all(&text)?)
    }
}

fn wrapping() -> textwrap::Options<'static> {
    textwrap::Options::new(WIDTH.into())
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
}

/// Writes a result file. A slip of the fingers must not overwrite WAL.
pub fn write_file(path: &Path, contents: &[u8]) -> Result<()> {
    refuse_to_overwrite_wal(path)?;
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    tell("wrote", path.display());
    Ok(())
}

pub fn refuse_to_overwrite_wal(path: &Path) -> Result<()> {
    ensure!(
        !path.is_file() || WalSet::open(path).is_err(),
        "{} holds WAL; choose another file",
        path.display()
    );
    Ok(())
}

/// Writes a warning or an error to stderr.
pub fn tell(level: &str, message: impl Display) {
    let lines: Vec<String> = message.to_string().lines().map(visible).collect();
    // If stderr is closed, there is nobody to tell.
    let _ = writeln!(io::stderr(), "walstat: {level}: {}", lines.join("\n  "));
}

/// The members of two JSON objects together.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
