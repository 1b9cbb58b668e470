//! One cell of an output table. It is printed with units, such as `2.41 MB`, or raw in CSV.

use std::fmt;

use num_format::{Locale, ToFormattedString};
use walstat::printable;

#[derive(Clone, Debug)]
pub enum Cell {
    Text(String),
    Count(u64),
    Bytes(u64),
    /// Bytes a second.
    Rate(f64),
    Seconds(f64),
    Number(f64),
    /// A ratio, such as a gain, printed as `2.40x`.
    Times(f64),
    /// A fraction from 0 to 1, printed as a percentage.
    Share(f64),
    /// A relative change in percent, printed with its sign: 12.5 is `+12.5%`.
    Change(f64),
    /// A count that is an estimate.
    About(u64),
    Empty,
}

/// Divides two counts. Division by zero gives a value that is not finite, which prints as a dash,
/// or as null in JSON.
pub fn ratio(top: u64, bottom: u64) -> f64 {
    top as f64 / bottom as f64
}

/// A count with its noun, such as `1 row` or `2,000 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Cell::Count(count), if count == 1 { "" } else { "s" })
}

pub fn percent_change(before: f64, after: f64) -> f64 {
    (after / before - 1.0) * 100.0
}

/// Draws a fraction from 0 to 1 as a bar of up to `width` characters.
pub fn bar(share: f64, width: u8) -> Cell {
    Cell::Text("#".repeat((share * f64::from(width)).ceil() as usize))
}

impl Cell {
    pub fn text(text: impl fmt::Display) -> Self {
        Self::Text(text.to_string())
    }

    pub fn optional(text: Option<impl fmt::Display>) -> Self {
        text.map_or(Self::Empty, Self::text)
    }

    /// The value for CSV, without units. Text that a spreadsheet would run as a formula is prefixed
    /// with an apostrophe.
    pub fn plain(&self) -> String {
        match self {
            Self::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                format!("'{}", printable(text))
            }
            Self::Text(text) => printable(text),
            Self::Count(n) | Self::Bytes(n) | Self::About(n) => n.to_string(),
            Self::Rate(x)
            | Self::Seconds(x)
            | Self::Number(x)
            | Self::Times(x)
            | Self::Share(x)
            | Self::Change(x)
                if x.is_finite() =>
            {
                x.to_string()
            }
            _ => String::new(),
        }
    }
}

/// Formats a number to two decimals below 10, one below 100, and none from there on.
fn rounded(x: f64) -> String {
    let decimals = match x.abs() {
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{x:.decimals$}")
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(ref text) => f.write_str(&printable(text)),
            Self::Count(n) => f.write_str(&n.to_formatted_string(&Locale::en)),
            Self::Bytes(n) => {
                let style = humansize::DECIMAL.decimal_zeroes(if n < 1000 { 0 } else { 2 });
                f.write_str(&humansize::format_size(n, style))
            }
            Self::Rate(x) if x > 0.0 && x < 1e5 => write!(f, "{} kB/s", rounded(x / 1e3)),
            Self::Rate(x) if x.is_finite() => write!(f, "{} MB/s", rounded(x / 1e6)),
            Self::Seconds(x) if x.is_finite() => match x {
                ..0.001 if x > 0.0 => write!(f, "{:.3} ms", x * 1e3),
                ..1.0 => write!(f, "{} ms", rounded(x * 1e3)),
                ..600.0 => write!(f, "{} s", rounded(x)),
                ..7200.0 => write!(f, "{} min", rounded(x / 60.0)),
                _ => write!(f, "{} h", rounded(x / 3600.0)),
            },
            Self::Number(x) if x.is_finite() => write!(f, "{x:.1}"),
            Self::Times(x) if x.is_finite() => write!(f, "{}x", rounded(x)),
            Self::Share(x) if x.is_finite() => write!(f, "{:.1}%", x * 100.0),
            Self::Change(x) if x.is_finite() => write!(f, "{x:+.1}%"),
            Self::About(n) => write!(f, "~{}", Self::Count(n)),
            Self::Empty => Ok(()),
            _ => f.write_str("-"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(Cell::text("a\x1b[2J\n\u{202E}b").to_string(), r"a\u{1b}[2J\n\u{202e}b");
        for formula in ["=1+1", "+1", "-1", "@SUM(A1)", " =1"] {
            assert_eq!(Cell::text(formula).plain(), format!("'{formula}"));
        }
    }

    #[test]
    fn numbers_have_human_units() {
        let cells = [
            Cell::Bytes(999),
            Cell::Bytes(8_860_000_000),
            Cell::Seconds(0.0123),
            Cell::Times(ratio(1, 0)),
        ];
        assert_eq!(cells.map(|cell| cell.to_string()), ["999 B", "8.86 GB", "12.3 ms", "-"]);
    }
}
