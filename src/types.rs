//! LSNs and identifiers. They are newtypes rather than enums, so that unknown values are preserved.

use std::fmt;
use std::str::FromStr;

/// Text that is not a valid LSN, relation, fork or resource manager.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}")]
pub struct ParseError {
    pub(crate) expected: &'static str,
}

macro_rules! numbers {
    ($($(#[$attribute:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub(crate) $int);

        impl $name {
            /// Wraps the number that PostgreSQL uses.
            pub const fn new(value: $int) -> Self {
                Self(value)
            }

            /// The number that PostgreSQL uses.
            pub const fn get(self) -> $int {
                self.0
            }
        }
    )*};
}

numbers! {
    /// A log sequence number: a byte position in the WAL, counting page headers.
    ///
    /// ```
    /// let lsn: walstat::Lsn = "0/016b3748".parse()?;
    /// assert_eq!(lsn.to_string(), "0/16B3748");
    /// # Ok::<(), walstat::ParseError>(())
    /// ```
    Lsn(u64);

    /// A 32-bit transaction id. Ids wrap around, so their numeric order is not their age.
    #[derive(derive_more::Display)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
    Xid(u32);

    /// The id of a database, tablespace or catalog entry.
    #[derive(derive_more::Display)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
    Oid(u32);

    /// The id of a timeline. Each promotion starts a new one.
    #[derive(derive_more::Display)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
    Timeline(u32);

    /// The id of a replication origin, as in `pg_replication_origin.roident`.
    #[derive(derive_more::Display)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
    OriginId(u16);

    /// A PostgreSQL major version, such as 18.
    #[derive(derive_more::Display)]
    PgVersion(u8);

    /// Microseconds since 2000-01-01 00:00 UTC.
    Timestamp(i64);

    /// The id of a resource manager: the part of the server that wrote a record.
    ///
    /// It prints and parses as `pg_waldump` names it.
    Rmgr(u8);

    /// One of a relation's files: `main`, `fsm`, `vm` or `init`.
    Fork(u8);
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let halves = text.trim().split_once('/');
        halves
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or(ParseError { expected: "an LSN such as 0/16B3748" })
    }
}

impl Xid {
    /// Whether this xid was assigned before `other`, allowing for wraparound.
    pub(crate) const fn precedes(self, other: Self) -> bool {
        (self.0.wrapping_sub(other.0) as i32) < 0
    }
}

impl Timestamp {
    const UNIX_OFFSET_MICROS: i64 = 946_684_800_000_000;

    /// The time that is `micros` microseconds after 1970-01-01 00:00 UTC.
    pub const fn from_unix_micros(micros: i64) -> Self {
        Self(micros.saturating_sub(Self::UNIX_OFFSET_MICROS))
    }

    pub(crate) fn from_rfc_3339(text: &str) -> Option<Self> {
        Some(Self::from_unix_micros(text.parse::<jiff::Timestamp>().ok()?.as_microsecond()))
    }

    pub(crate) const fn plus_micros(self, micros: i64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// Converts to a calendar time, or returns `None` if the year is out of jiff's range.
    #[cfg(feature = "describe")]
    pub(crate) fn calendar(self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_microsecond(self.unix_micros()).ok()
    }

    /// Microseconds since 1970-01-01 00:00 UTC.
    pub const fn unix_micros(self) -> i64 {
        self.0.saturating_add(Self::UNIX_OFFSET_MICROS)
    }
}

const RMGR_NAMES: [&str; Rmgr::BUILT_IN] = [
    "XLOG",
    "Transaction",
    "Storage",
    "CLOG",
    "Database",
    "Tablespace",
    "MultiXact",
    "RelMap",
    "Standby",
    "Heap2",
    "Heap",
    "Btree",
    "Hash",
    "Gin",
    "Gist",
    "Sequence",
    "SPGist",
    "BRIN",
    "CommitTs",
    "ReplicationOrigin",
    "Generic",
    "LogicalMessage",
];

impl Rmgr {
    /// Checkpoints, segment switches and page images that belong to no other operation.
    pub const XLOG: Self = Self(0);
    /// Commits, aborts and prepares.
    pub const TRANSACTION: Self = Self(1);
    /// Multi-inserts, pruning and freezing.
    pub const HEAP2: Self = Self(9);
    /// Single inserts, updates, deletes and row locks.
    pub const HEAP: Self = Self(10);
    /// B-tree indexes.
    pub const BTREE: Self = Self(11);

    pub(crate) const STORAGE: Self = Self(2);
    pub(crate) const CLOG: Self = Self(3);
    pub(crate) const DATABASE: Self = Self(4);
    pub(crate) const TABLESPACE: Self = Self(5);
    pub(crate) const MULTIXACT: Self = Self(6);
    pub(crate) const RELMAP: Self = Self(7);
    pub(crate) const STANDBY: Self = Self(8);
    pub(crate) const HASH: Self = Self(12);
    pub(crate) const GIN: Self = Self(13);
    pub(crate) const GIST: Self = Self(14);
    pub(crate) const SEQUENCE: Self = Self(15);
    pub(crate) const SPGIST: Self = Self(16);
    pub(crate) const BRIN: Self = Self(17);
    pub(crate) const COMMIT_TS: Self = Self(18);
    pub(crate) const REPLICATION_ORIGIN: Self = Self(19);
    pub(crate) const GENERIC: Self = Self(20);
    pub(crate) const LOGICAL_MESSAGE: Self = Self(21);

    pub(crate) const BUILT_IN: usize = 22;
    pub(crate) const FIRST_CUSTOM: u8 = 128;

    /// The resource managers that ship with PostgreSQL, in id order.
    pub fn built_in() -> impl Iterator<Item = Self> {
        (0..Self::BUILT_IN as u8).map(Self)
    }

    pub(crate) fn built_in_name(self) -> Option<&'static str> {
        RMGR_NAMES.get(usize::from(self.0)).copied()
    }
}

impl fmt::Display for Rmgr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.built_in_name() {
            Some(name) => f.pad(name),
            None if self.0 < Self::FIRST_CUSTOM => f.pad(&format!("rmgr{:03}", self.0)),
            None => f.pad(&format!("custom{:03}", self.0)),
        }
    }
}

impl FromStr for Rmgr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::built_in()
            .chain((Self::FIRST_CUSTOM..=u8::MAX).map(Self))
            .find(|rmgr| rmgr.to_string().eq_ignore_ascii_case(text))
            .ok_or(ParseError { expected: "a resource manager such as Heap, Btree or custom128" })
    }
}

const FORK_NAMES: [&str; 4] = ["main", "fsm", "vm", "init"];

impl Fork {
    /// The rows or index entries themselves.
    pub const MAIN: Self = Self(0);
    /// The free space map.
    pub const FSM: Self = Self(1);
    /// The visibility map.
    pub const VM: Self = Self(2);
    /// The empty image that an unlogged relation is reset to.
    pub const INIT: Self = Self(3);

    pub(crate) fn name(self) -> &'static str {
        FORK_NAMES.get(usize::from(self.0)).unwrap_or(&"unknown")
    }
}

impl fmt::Display for Fork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Fork {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let index = FORK_NAMES.iter().position(|name| name.eq_ignore_ascii_case(text));
        index.map(|index| Self(index as u8)).ok_or(ParseError { expected: "main, fsm, vm or init" })
    }
}

/// The file of a table, index or sequence, written `tablespace/database/relfilenode`.
///
/// WAL identifies relfilenodes, not tables: `TRUNCATE` and `VACUUM FULL` give a table a new
/// relfilenode.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display,
)]
#[display("{tablespace}/{database}/{filenode}")]
pub struct Relation {
    pub(crate) tablespace: Oid,
    pub(crate) database: Oid,
    pub(crate) filenode: Oid,
}

impl Oid {
    /// Whether `initdb` assigned this OID, which is so if it is below `FirstNormalObjectId`.
    pub(crate) const fn is_built_in(self) -> bool {
        self.0 < 16384
    }
}

impl Relation {
    /// The relation with this tablespace OID, database OID and relfilenode.
    pub const fn new(tablespace: Oid, database: Oid, filenode: Oid) -> Self {
        Self { tablespace, database, filenode }
    }

    /// Whether `initdb` created this relfilenode. False for a catalog that has since been
    /// rewritten.
    #[inline]
    pub(crate) const fn is_catalog(self) -> bool {
        self.filenode.is_built_in()
    }

    /// The tablespace that holds the file.
    pub const fn tablespace(self) -> Oid {
        self.tablespace
    }

    /// The database, or 0 for a catalog that all databases share.
    pub const fn database(self) -> Oid {
        self.database
    }

    /// The relfilenode, as `pg_relation_filenode` returns it.
    pub const fn filenode(self) -> Oid {
        self.filenode
    }
}

impl FromStr for Relation {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let numbers: Result<Vec<_>, _> =
            text.split('/').map(|n| n.trim().parse().map(Oid)).collect();
        match numbers.as_deref() {
            Ok(&[tablespace, database, filenode]) => Ok(Self::new(tablespace, database, filenode)),
            _ => Err(ParseError {
                expected: "tablespace/database/relfilenode, such as 1663/5/16384",
            }),
        }
    }
}

/// An LSN is a string in JSON.
#[cfg(feature = "serde")]
impl serde::Serialize for Lsn {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A relation is a string in JSON.
#[cfg(feature = "serde")]
impl serde::Serialize for Relation {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lsns_parse_as_people_type_them() {
        for text in ["0/16B3748", "00000000/016b3748", " 0/16b3748\n"] {
            assert_eq!(text.parse(), Ok(Lsn(0x16B_3748)));
        }
        assert_eq!("A/1".parse(), Ok(Lsn(0xA_0000_0001)));
        for text in ["", "16B3748", "0/", "/1", "0/1/2", "0/100000000", "x/1", "-1/0"] {
            assert!(text.parse::<Lsn>().is_err(), "{text}");
        }
    }

    #[test]
    fn names_round_trip() {
        assert_eq!("heap2".parse(), Ok(Rmgr::HEAP2));
        assert_eq!("custom128".parse::<Rmgr>().unwrap().to_string(), "custom128");
        assert!("custom127".parse::<Rmgr>().is_err());
        assert_eq!("1663/5/16384".parse::<Relation>().unwrap().to_string(), "1663/5/16384");
        assert!("1663/5".parse::<Relation>().is_err());
        assert_eq!("vm".parse(), Ok(Fork::VM));
    }
}
