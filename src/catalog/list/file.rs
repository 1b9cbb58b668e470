//! Reads a names file: CSV whose header has the columns `relation` and `name`.
//!
//! The other columns are optional, and unknown ones are ignored. The header line determines the
//! delimiter, and any lines above it are skipped as a title.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use foldhash::HashMap;

use super::{Listed, NameList};
use crate::catalog::spelling::{escape_invalid, split_unquoted};
use crate::catalog::standing::Obstacle;
use crate::error::{Error, ErrorKind, Result};
use crate::limits::{NAMES_BYTES, NAMES_LINE_BYTES};
use crate::text::printable;
use crate::types::{Oid, Relation};

/// The header is looked for within this many lines.
const HEADER_WITHIN: usize = 100;

fn malformed(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::BadNames, message)
}

impl NameList {
    /// The prefix of the system identifier in a names file, which keeps a spreadsheet from rounding
    /// it.
    pub const CLUSTER_PREFIX: &str = "sysid:";

    /// Reads a file that `walstat names` wrote, even if a spreadsheet has saved it since.
    ///
    /// # Errors
    /// If the file cannot be read, exceeds a [limit](crate::limits), or is not a names file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut list) = (path.as_ref(), Self::default());
        let (text, is_utf_8) = read_text(path).map_err(|error| error.in_file(path))?;
        list.add_csv(&text).map_err(|error| error.in_file(path))?;
        list.path = Some(path.to_owned());
        if !is_utf_8 {
            let message = "some bytes are not UTF-8, and are spelled out; save it as UTF-8";
            list.warnings.push(malformed(message).in_file(path));
        }
        Ok(list)
    }

    pub(crate) fn add_csv(&mut self, text: &str) -> Result<()> {
        let Header { lines_above, offset, delimiter, columns } = Header::find(text)?;
        let mut entries =
            BTreeMap::from_iter(self.entries.drain(..).map(|entry| (entry.relation, entry)));
        for record in csv_reader(&text[offset..], delimiter).records().skip(1) {
            let record = record.map_err(malformed)?;
            let line = lines_above + record.position().map_or(0, csv::Position::line);
            let bad = |what: std::fmt::Arguments<'_>| malformed(format_args!("line {line} {what}"));
            let field = |heading: &str| {
                record.get(*columns.get(heading)?).filter(|field| !field.is_empty()).map(printable)
            };
            let (relation, name) = match (field("relation"), field("name")) {
                (None, None) => continue,
                (Some(relation), Some(name)) => (relation, name),
                _ => return Err(bad(format_args!("lacks its relation or its name"))),
            };
            let relation: Relation = relation
                .parse()
                .map_err(|error| bad(format_args!("has the relation `{relation}`: {error}")))?;
            if entries.get(&relation).is_some_and(|earlier| earlier.name != name) {
                return Err(bad(format_args!("gives {relation} a second name")));
            }
            // A user's file may have its own columns with these headings, so values that do not
            // parse are ignored.
            let system_id =
                field("cluster").and_then(|id| id.strip_prefix(Self::CLUSTER_PREFIX)?.parse().ok());
            if system_id.is_some_and(|id| *self.system_id.get_or_insert(id) != id) {
                return Err(bad(format_args!("is of another cluster than those before it")));
            }
            let parse_oid = |text: &str| text.parse().ok().map(Oid);
            let oid_in = |heading| parse_oid(&field(heading)?);
            let ancestors = field("partition_of");
            let ancestors = ancestors.iter().flat_map(|all| split_unquoted(all, ' '));
            let parents = field("inherits").unwrap_or_default();
            let entry = Listed {
                relation,
                name,
                kind: field("kind"),
                table: field("table"),
                database: field("database"),
                oid: oid_in("oid"),
                partition_of: ancestors.map(String::from).collect(),
                schema_oid: oid_in("schema_oid"),
                inherits: parents.split(' ').filter_map(parse_oid).collect(),
                // These two columns occur only in a server's answer.
                obstacle: field("obstacle").and_then(|word| Obstacle::from_word(&word)),
                owned_by: oid_in("owned_by"),
            };
            entries.insert(relation, entry);
        }
        self.entries = entries.into_values().collect();
        Ok(())
    }
}

/// The text, and whether all of it was UTF-8 or UTF-16.
fn read_text(path: &Path) -> Result<(String, bool)> {
    let over = |what, limit| {
        Err(Error::new(ErrorKind::Limit, format!("{what} is over the limit of {limit} bytes")))
    };
    crate::store::paths::refuse_url(path)?;
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() > NAMES_BYTES {
        return over("the file", NAMES_BYTES);
    }
    let (mut limited, mut bytes) = (file.take(NAMES_BYTES + 1), Vec::new());
    encoding_rs_io::DecodeReaderBytes::new(&mut limited).read_to_end(&mut bytes)?;
    if limited.limit() == 0 {
        return over("the file", NAMES_BYTES);
    }
    let text = escape_invalid(&bytes);
    if text.split(['\n', '\r']).any(|line| line.len() > NAMES_LINE_BYTES) {
        return over("a line", NAMES_LINE_BYTES as u64);
    }
    Ok((text, str::from_utf8(&bytes).is_ok()))
}

fn csv_reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(delimiter);
    builder.from_reader(text.as_bytes())
}

struct Header {
    lines_above: u64,
    /// Where the header's line starts in the text.
    offset: usize,
    delimiter: u8,
    /// The index in a CSV line of the first column with each heading, by the heading in lower case.
    columns: HashMap<String, usize>,
}

impl Header {
    fn find(text: &str) -> Result<Self> {
        let mut offset = 0;
        // A CRLF line ending splits into two pieces, hence twice the number of lines.
        for line in text.split_inclusive(['\n', '\r']).take(2 * HEADER_WITHIN) {
            for delimiter in *b",;\t" {
                let Some(Ok(fields)) = csv_reader(line, delimiter).records().next() else {
                    continue;
                };
                let mut columns = HashMap::default();
                for (index, heading) in fields.iter().enumerate() {
                    columns.entry(heading.to_ascii_lowercase()).or_insert(index);
                }
                if columns.contains_key("relation") && columns.contains_key("name") {
                    let lines_above = text[..offset].lines().count() as u64;
                    return Ok(Self { lines_above, offset, delimiter, columns });
                }
            }
            offset += line.len();
        }
        Err(malformed(format_args!(
            "none of the first {HEADER_WITHIN} lines is a header with the columns `relation` and \
             `name`, separated by commas, semicolons or tabs"
        )))
    }
}
