//! Whether an index can be dropped, or a table made unlogged.

/// Why an index must not be dropped, or a table must not be made unlogged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Obstacle {
    /// The index or table no longer exists.
    Gone,
    /// The index is unique, as is every index that backs a primary key or a replica identity.
    Unique,
    /// The index backs an exclusion constraint.
    Exclusion,
    /// The index belongs to a partitioned index.
    Partitioned,
    /// The index is being built or dropped, or its build has failed.
    Invalid,
    /// The index is the one that `CLUSTER` orders its table by.
    Clustered,
    /// Another object depends on the index, as a view does that names it as a `regclass`.
    Needed,
    /// The table is unlogged already.
    Unlogged,
    /// Another table's foreign key refers to the table.
    Referenced,
    /// The table is in a publication, and would no longer be replicated if it were unlogged.
    Published,
    /// Another table or a function draws from a sequence that the table owns. From version 15 that
    /// sequence would become unlogged too, and start again from 1 after a crash.
    SharedSequence,
    /// The table was renamed after the WAL was written, and so may have another use now.
    Renamed,
}

impl Obstacle {
    /// The variant for a value of the `obstacle` column of `relations.sql`.
    #[cfg(feature = "names")]
    pub(crate) fn from_word(word: &str) -> Option<Self> {
        Some(match word {
            "shared_sequence" => Self::SharedSequence,
            "unique" => Self::Unique,
            "exclusion" => Self::Exclusion,
            "partitioned" => Self::Partitioned,
            "invalid" => Self::Invalid,
            "clustered" => Self::Clustered,
            "needed" => Self::Needed,
            "unlogged" => Self::Unlogged,
            "referenced" => Self::Referenced,
            "published" => Self::Published,
            _ => return None,
        })
    }
}

/// Whether it is known to be safe to drop an index, or to make a table unlogged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Safety is not established, as when the catalogs that decide it were not all read up to the
    /// end of the WAL.
    #[default]
    Unknown,
    Blocked(Obstacle),
    /// There is no obstacle. The text is the relation's name qualified with its database and
    /// schema, so that a statement which uses it fails in any other database.
    Free(Box<str>),
}
