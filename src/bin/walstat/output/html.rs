//! The HTML page. The template escapes all text.

use askama::Template;

use super::chart::{self, Chart};
use super::table::{NARROWEST, split_long_word};
use super::{Cell, Part, Table};

#[derive(Template)]
#[template(path = "report.html")]
pub struct Page {
    pub answer: String,
    pub coverage: String,
    pub problems: Vec<String>,
    pub findings: Vec<SummaryItem>,
    pub sections: Vec<Section>,
}

/// One entry of the summary at the top of the page: a heading and its lines.
pub struct SummaryItem {
    pub question: &'static str,
    pub lines: Vec<String>,
}

pub struct Section {
    title: &'static str,
    parts: Vec<Part>,
    chart: Option<Chart>,
}

impl Section {
    pub fn new(title: &'static str, parts: Vec<Part>) -> Self {
        Self { title, parts, chart: None }
    }

    pub fn with_chart(self, chart: Chart) -> Self {
        Self { chart: Some(chart), ..self }
    }
}

/// The width of the bar to draw behind a cell, as a percentage. Only shares have a bar.
fn bar(cell: &Cell) -> Option<u8> {
    match cell {
        Cell::Share(share) if share.is_finite() => Some((share * 100.0).round() as u8),
        _ => None,
    }
}

/// Splits text at the places where the HTML template inserts `<wbr>` to allow a line break: after
/// the dots and underscores of long names. CSS cannot do this, since it allows a break either at
/// every character of a word or at none.
fn split_at_breaks(text: &impl ToString) -> Vec<String> {
    let mut pieces = vec![String::new()];
    for word in text.to_string().split_inclusive(' ') {
        let mut parts = split_long_word(word, NARROWEST);
        if let Some((last, first)) = pieces.last_mut().zip(parts.next()) {
            last.push_str(first);
        }
        pieces.extend(parts.map(String::from));
    }
    pieces
}

/// Whether a cell is short enough to stay on one line, as times and LSNs should.
fn is_short(cell: &Cell) -> bool {
    cell.to_string().len() <= NARROWEST
}

/// The CSS classes of a column's cells.
fn class(table: &Table, column: &usize) -> &'static str {
    match (table.is_text(*column), table.columns[*column].is_minor) {
        (true, true) => "text minor",
        (true, false) => "text",
        (false, true) => "minor",
        (false, false) => "number",
    }
}
