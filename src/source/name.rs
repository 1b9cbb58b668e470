//! What a file's name says about it.

use std::path::Path;

use crate::format::page::{self, WalFormat};
use crate::types::Timeline;

/// The three fields of a segment's 24-digit name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub(crate) timeline: Timeline,
    high: u32,
    low: u32,
}

impl SegmentName {
    pub(crate) fn at(timeline: Timeline, position: u64, format: &WalFormat) -> Self {
        Self {
            timeline,
            high: (position >> 32) as u32,
            low: position as u32 / format.segment_size(),
        }
    }

    /// Where the segment starts, unless no segment of this size can have the name.
    pub(crate) fn start(&self, format: &WalFormat) -> Option<u64> {
        let low = self.low.checked_mul(format.segment_size())?;
        Some(u64::from(self.high) << 32 | u64::from(low))
            .filter(|&start| page::is_addressable(start))
    }
}

impl std::fmt::Display for SegmentName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:08X}{:08X}{:08X}", self.timeline.0, self.high, self.low)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Segment(SegmentName),
    History(Timeline),
    /// Kept beside WAL by the server or by a backup tool.
    Bookkeeping,
    /// Only the contents can tell.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileName {
    pub(crate) role: Role,
    /// The file is still being written, or was left unfinished.
    pub(crate) is_partial: bool,
    /// The name is one that an archiver gives to a finished segment.
    pub(crate) is_archived: bool,
}

pub(crate) const COMPRESSED_EXTENSIONS: [&str; 9] =
    ["gz", "lz4", "zst", "zstd", "bz2", "xz", "lzma", "br", "tgz"];
pub(crate) const ENCRYPTED_EXTENSIONS: [&str; 5] = ["gpg", "pgp", "asc", "age", "enc"];
const BOOKKEEPING_EXTENSIONS: [&str; 5] = ["backup", "done", "ready", "summary", "tmp"];
const SHA1_DIGITS: usize = 40;

pub(crate) fn lower_case_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl FileName {
    pub(crate) fn of(path: &Path) -> Self {
        let name = lower_case_name(path);
        let mut parts = name.split(['.', '-']);
        let stem = parts.next().unwrap_or_default();
        let suffixes: Vec<&str> = parts.collect();
        let is_wrapping = |suffix: &&str| {
            COMPRESSED_EXTENSIONS.contains(suffix)
                || ENCRYPTED_EXTENSIONS.contains(suffix)
                || is_hex(suffix, SHA1_DIGITS)
        };
        let bare: Vec<&str> =
            suffixes.iter().copied().filter(|suffix| !is_wrapping(suffix)).collect();
        let field = |index: usize| u32::from_str_radix(&stem[index * 8..][..8], 16).unwrap_or(0);
        let role = match bare[..] {
            [] | ["partial"] if is_hex(stem, 24) => Role::Segment(SegmentName {
                timeline: Timeline(field(0)),
                high: field(1),
                low: field(2),
            }),
            ["history"] if is_hex(stem, 8) => Role::History(Timeline(field(0))),
            [.., last] if BOOKKEEPING_EXTENSIONS.contains(&last) => Role::Bookkeeping,
            _ if stem == "xlogtemp" => Role::Bookkeeping,
            _ => Role::Unknown,
        };
        let is_partial = bare.contains(&"partial");
        Self { role, is_partial, is_archived: !is_partial && suffixes.iter().any(is_wrapping) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_names_are_understood() {
        let segment = "00000002000000A1000000FE";
        let expected = Role::Segment(SegmentName { timeline: Timeline(2), high: 0xA1, low: 0xFE });
        let sha = "-0123456789abcdef0123456789abcdef01234567";
        for (suffix, is_partial) in [
            (String::new(), false),
            (".br".to_owned(), false),
            (".gz.partial".to_owned(), true),
            (format!("{sha}.zst"), false),
            (format!(".partial{sha}.bz2"), true),
        ] {
            let name = FileName::of(Path::new(&format!("{segment}{suffix}")));
            assert_eq!((name.role, name.is_partial), (expected, is_partial), "{suffix}");
        }
        let role = |name: &str| FileName::of(Path::new(name)).role;
        assert_eq!(role(&segment.to_lowercase()), expected);
        assert_eq!(role("0000000A.history.lz4"), Role::History(Timeline(10)));
        assert_eq!(role(&format!("{segment}.00000028.backup.gz")), Role::Bookkeeping);
        assert_eq!(role(&format!("{segment}.done")), Role::Bookkeeping);
        assert_eq!(role("xlogtemp.123"), Role::Bookkeeping);
        assert_eq!(role("caf\u{e9}-\u{e9}\u{e9}\u{e9}\u{e9}.wal"), Role::Unknown);
    }
}
