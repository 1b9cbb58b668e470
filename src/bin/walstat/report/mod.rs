//! The HTML page. The template escapes all text, and no user's text goes into a chart.

mod chart;
mod progress;

use anyhow::Result;
use askama::Template;
pub use progress::Progress;

use crate::output::{Cell, Part, Table};

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    pub answer: String,
    pub coverage: String,
    pub problems: Vec<String>,
    /// Figures, each with its words.
    pub facts: Vec<(String, String)>,
    pub sections: Vec<Section>,
}

impl Page {
    pub fn to_html(&self) -> Result<String> {
        Ok(self.render()?)
    }
}

pub struct Section {
    title: &'static str,
    parts: Vec<Part>,
    /// SVG for wide screens and for narrow ones, where the wide one's text would be too small.
    charts: Vec<(&'static str, String)>,
}

impl Section {
    pub fn new(title: &'static str, parts: Vec<Part>) -> Self {
        Self { title, parts, charts: Vec::new() }
    }

    pub fn of_progress(progress: &Progress) -> Result<Self> {
        let series = progress.series();
        let words = match series.began {
            Some(began) => format!(
                "From {} UTC. Times come from commits; between two of them, WAL is taken to be written evenly.",
                began.strftime("%F %T")
            ),
            None => "Too little of this WAL lies between two commits to tell the time, so it is shown by position.".to_owned(),
        };
        let charts = vec![
            ("wide", chart::draw(&series, (920, 300))?),
            ("narrow", chart::draw(&series, (360, 260))?),
        ];
        Ok(Self { title: "WAL rate over time", parts: vec![words.into()], charts })
    }
}

/// The percentage of a bar to draw behind a cell.
fn bar(cell: &Cell) -> Option<u8> {
    match cell {
        Cell::Share(share) if share.is_finite() => Some((share * 100.0).round() as u8),
        _ => None,
    }
}

/// Whether a column can go on a narrow screen, so that the main ones fit.
fn is_minor(table: &Table, column: usize) -> bool {
    const MINOR: [&str; 16] = [
        "Records",
        "Record bytes",
        "Image bytes",
        "In images",
        "Inserted",
        "Updated",
        "Deleted",
        "Own bytes",
        "Indexes and TOAST",
        "Rows",
        "Observed",
        "Record gain",
        "Rows a record",
        "Bytes undone",
        "Records before",
        "Records after",
    ];
    table.headings.len() > 4 && MINOR.contains(&table.headings[column].as_str())
}

fn class(table: &Table, column: &usize) -> &'static str {
    match column {
        _ if table.is_text(*column) => "text",
        _ if is_minor(table, *column) => "minor",
        _ => "number",
    }
}
