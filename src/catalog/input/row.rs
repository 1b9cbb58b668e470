//! Parses the catalog columns that names depend on, from rows that may be only partly known.
//!
//! An update logs only the bytes that it changes, so a row is often pieced together from several
//! records, some of them later ones.

use std::ops::Range;

use crate::format::block::Image;
use crate::format::version::{CatalogLayout, Dialect};
use crate::rmgr::fields::{read, until_nul};
use crate::rmgr::heap::{Hint, Item, Page};
use crate::types::{Oid, Relation, Xid};

/// A system catalog whose changes are tracked through the WAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Followed {
    Class,
    Namespace,
    Index,
    Inherits,
    Database,
    /// The rows of pg_attribute are not kept as [`Row`]s: see [`column`](super::column).
    Attribute,
    // The catalogs below say whether a table can be made unlogged. They are tracked only for
    // `Catalog::for_advice`.
    Constraint,
    Depend,
    Publication,
    PublicationRel,
    PublicationNamespace,
}

/// The byte range of the key (an OID) in `Row::bytes`. The constants below give the other columns'
/// ranges in that array. They are walstat's own layout, not offsets in a tuple.
const KEY: Range<usize> = 0..4;
const NAME: Range<usize> = 4..68;
const REFERENCE: Range<usize> = 68..72;
const FILENODE: Range<usize> = 72..76;
const TABLESPACE: Range<usize> = 76..80;
const TOAST: Range<usize> = 80..84;
const REWRITE: Range<usize> = 84..88;
const PERSISTENCE_AND_KIND: Range<usize> = 88..90;
const IS_PARTITION: Range<usize> = 90..91;

/// The OID of pg_attrdef.
const PG_ATTRDEF: u32 = 2604;

/// `confrelid`, or pg_depend's `classid`
const TARGET: Range<usize> = 91..95;
/// `indisunique`, `inhdetachpending` or `puballtables`
const FLAG: Range<usize> = 95..96;
const IS_EXCLUSION: Range<usize> = 96..97;
const IS_VALID: Range<usize> = 97..98;
const IS_CLUSTERED: Range<usize> = 98..99;
const ROW_LEN: usize = IS_CLUSTERED.end;
/// The byte offset of `reltuples` in a pg_class tuple's column data.
const RELTUPLES: usize = 100;

impl Followed {
    /// Each catalog with its OID and its name, in the order of the variants.
    const ALL: [(Self, u32, &str); 11] = [
        (Self::Class, 1259, "pg_class"),
        (Self::Namespace, 2615, "pg_namespace"),
        (Self::Index, 2610, "pg_index"),
        (Self::Inherits, 2611, "pg_inherits"),
        (Self::Database, 1262, "pg_database"),
        (Self::Attribute, 1249, "pg_attribute"),
        (Self::Constraint, 2606, "pg_constraint"),
        (Self::Depend, 2608, "pg_depend"),
        (Self::Publication, 6104, "pg_publication"),
        (Self::PublicationRel, 6106, "pg_publication_rel"),
        (Self::PublicationNamespace, 6237, "pg_publication_namespace"),
    ];

    pub(crate) fn oid(self) -> Oid {
        Oid(Self::ALL[self as usize].1)
    }

    pub(crate) fn name(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    #[inline]
    pub(crate) fn with_oid(oid: Oid) -> Option<Self> {
        Self::ALL.into_iter().find(|entry| entry.1 == oid.0).map(|entry| entry.0)
    }

    pub(crate) fn is_for_advice(self) -> bool {
        self as usize >= Self::Constraint as usize
    }

    /// The catalogs that are read only to tell whether a table can be made unlogged, leaving out
    /// any that this PostgreSQL version lacks.
    pub(crate) fn for_advice(dialect: &Dialect) -> impl Iterator<Item = Self> {
        let exists =
            |it: &Self| *it != Self::PublicationNamespace || dialect.catalogs.publishes_schemas;
        Self::ALL.into_iter().map(|entry| entry.0).filter(|it| it.is_for_advice()).filter(exists)
    }

    /// Calls `visit` with one pair for each tracked column of this catalog: the column's byte range
    /// in a [`Row`], and its byte offset in the catalog's `FormData` struct.
    fn with_columns<T>(
        self,
        dialect: &Dialect,
        visit: impl FnOnce(&[(Range<usize>, usize)]) -> T,
    ) -> T {
        let CatalogLayout { reltoastrelid: toast, indisexclusion, conrelid, .. } = dialect.catalogs;
        match self {
            Self::Class => visit(&[
                (KEY, 0),
                (NAME, 4),
                (REFERENCE, 68),
                (FILENODE, 88),
                (TABLESPACE, 92),
                (TOAST, toast),
                (PERSISTENCE_AND_KIND, toast + 6),
                (IS_PARTITION, toast + 19),
                (REWRITE, toast + 20),
            ]),
            Self::Namespace | Self::Attribute => visit(&[(KEY, 0), (NAME, 4)]),
            Self::Database => visit(&[(KEY, 0), (NAME, 4), (REFERENCE, 72)]),
            Self::Index => visit(&[
                (KEY, 0),
                (REFERENCE, 4),
                (FLAG, 12),
                (IS_EXCLUSION, indisexclusion),
                (IS_CLUSTERED, indisexclusion + 2),
                (IS_VALID, indisexclusion + 3),
            ]),
            Self::Inherits if dialect.catalogs.detaches_concurrently => {
                visit(&[(KEY, 0), (REFERENCE, 4), (FLAG, 12)])
            }
            Self::Inherits => visit(&[(KEY, 0), (REFERENCE, 4)]),
            Self::Constraint => visit(&[(KEY, 0), (REFERENCE, conrelid), (TARGET, conrelid + 16)]),
            Self::Depend => visit(&[(TARGET, 0), (KEY, 4), (REFERENCE, 16)]),
            Self::Publication => visit(&[(KEY, 0), (FLAG, 72)]),
            Self::PublicationRel | Self::PublicationNamespace => visit(&[(KEY, 0), (REFERENCE, 8)]),
        }
    }

    /// Whether a row can be ignored. In pg_constraint only foreign keys matter. In pg_depend only
    /// these rows matter: a column may own a sequence, a default belongs to a column, or something
    /// other than a relation uses a whole relation, which may be a sequence or an index.
    fn ignores(self, data: &[u8]) -> bool {
        let word = |offset: usize| data.get(offset..).and_then(read::<u32>);
        let pg_class = Some(Self::Class.oid().0);
        match self {
            Self::Constraint => data.get(72) != Some(&b'f'),
            Self::Depend => {
                let is_owned = word(0) == pg_class
                    && word(20) > Some(0)
                    && matches!(data.get(24), Some(b'a' | b'i'));
                let is_used =
                    word(0) != pg_class && word(20) == Some(0) && data.get(24) == Some(&b'n');
                !(word(12) == pg_class && (is_owned || is_used || word(0) == Some(PG_ATTRDEF)))
            }
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageId {
    pub(crate) catalog: Followed,
    pub(crate) file: Relation,
    pub(crate) number: u32,
}

/// A catalog page and the offset number of a line pointer on it.
pub(crate) type TupleLocation = (PageId, u16);

/// A bit for each byte of a [`Row`].
pub(crate) type Mask = u128;

fn mask(place: Range<usize>) -> Mask {
    ((1 << place.len()) - 1) << place.start
}

/// The mask for the four bytes of a row's key: its own OID, or the OID of the object that it
/// describes. No update changes the key.
pub(crate) const KEY_MASK: Mask = 0xF;

/// Whether an update changes a row's name or schema. `shared` marks the bytes that the update left
/// unchanged. An update logs from the first byte that differs, so logged name bytes imply a rename.
/// `KEY_MASK` means that the whole tuple was logged, which proves nothing.
pub(crate) fn changes_part_of_name(shared: Mask) -> bool {
    shared != KEY_MASK && !shared & (mask(NAME) | mask(REFERENCE)) != 0
}

/// The columns of a catalog row that matter here, in one layout for all catalogs and versions.
/// `known` marks the bytes whose values are known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    bytes: [u8; ROW_LEN],
    known: Mask,
    is_ignored: bool,
    /// `reltuples`, if this is a whole pg_class row and the value is above zero.
    pub(crate) estimated_rows: Option<f32>,
}

impl Row {
    pub(crate) const UNKNOWN: Self =
        Self { bytes: [0; ROW_LEN], known: 0, is_ignored: false, estimated_rows: None };

    /// Builds a partial row from `data`, which is a tuple's column data from byte `start` on.
    pub(crate) fn part(catalog: Followed, dialect: &Dialect, start: usize, data: &[u8]) -> Self {
        let mut row = Self::UNKNOWN;
        catalog.with_columns(dialect, |columns| {
            for (place, offset) in columns.iter().cloned() {
                for (index, offset) in place.zip(offset..) {
                    if let Some(&byte) = offset.checked_sub(start).and_then(|at| data.get(at)) {
                        row.bytes[index] = byte;
                        row.known |= 1 << index;
                    }
                }
            }
        });
        row
    }

    /// Parses a tuple's complete column data. Returns `None` if it is not a valid row of this
    /// catalog.
    pub(crate) fn whole(catalog: Followed, dialect: &Dialect, data: &[u8]) -> Option<Self> {
        if catalog.ignores(data) {
            return Some(Self { is_ignored: true, ..Self::UNKNOWN });
        }
        let mut row = Self::part(catalog, dialect, 0, data);
        let is_whole = catalog.with_columns(dialect, |columns| {
            columns.iter().all(|(place, _)| row.get(place.clone()).is_some())
        });
        // A valid `name` value is not empty, and is padded to 64 bytes with at least one zero.
        let is_name = |name: &[u8]| {
            let len = until_nul(name).len();
            (1..name.len()).contains(&len) && name[len..].iter().all(|&byte| byte == 0)
        };
        let is_sound = is_whole
            && row.oid() != Some(Oid(0))
            && row.get(NAME).is_none_or(is_name)
            && row
                .get(PERSISTENCE_AND_KIND)
                .is_none_or(|it| b"put".contains(&it[0]) && it[1].is_ascii_alphabetic());
        if catalog == Followed::Class {
            row.estimated_rows =
                data.get(RELTUPLES..).and_then(read).map(f32::from_bits).filter(|rows| *rows > 0.0);
        }
        is_sound.then_some(row)
    }

    pub(crate) fn known(&self) -> Mask {
        self.known
    }

    fn indexes(mask: Mask) -> impl Iterator<Item = usize> {
        (0..ROW_LEN).filter(move |index| mask >> index & 1 != 0)
    }

    /// Fills in this row's unknown bytes from `other`, for the bytes in the `shared` mask.
    pub(crate) fn learn(&mut self, other: &Self, shared: Mask) {
        let new = other.known & shared & !self.known;
        if new != 0 {
            Self::indexes(new).for_each(|index| self.bytes[index] = other.bytes[index]);
            self.known |= new;
        }
    }

    /// Whether the two rows are equal in every byte that is known in both.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.bytes == other.bytes
            || Self::indexes(self.known & other.known)
                .all(|index| self.bytes[index] == other.bytes[index])
    }

    fn get(&self, place: Range<usize>) -> Option<&[u8]> {
        (!self.known & mask(place.clone()) == 0).then(|| &self.bytes[place])
    }

    fn nonzero(&self, place: Range<usize>) -> Option<Oid> {
        self.get(place).and_then(read).filter(|oid| *oid != Oid(0))
    }

    /// The row's key, by catalog: `oid`, `indexrelid`, `inhrelid` or `objid`.
    pub(crate) fn oid(&self) -> Option<Oid> {
        self.get(KEY).and_then(read)
    }

    /// `relname`, `nspname` or `datname`
    pub(crate) fn name(&self) -> Option<&[u8]> {
        self.get(NAME).map(until_nul)
    }

    /// The OID that the row refers to, by catalog: `relnamespace`, `indrelid`, `inhparent`,
    /// `conrelid`, `refobjid`, `prrelid` or `pnnspid`. For pg_database it is the `encoding` number.
    pub(crate) fn reference(&self) -> Option<Oid> {
        self.get(REFERENCE).and_then(read)
    }

    /// `reltablespace`, which is 0 for the database's default, and `relfilenode`. It is `None` if
    /// either is unknown or `relfilenode` is 0.
    pub(crate) fn storage(&self) -> Option<(Oid, Oid)> {
        Some((read(self.get(TABLESPACE)?)?, self.nonzero(FILENODE)?))
    }

    /// Whether some bytes of `relfilenode` are known, and all the known ones match `filenode`.
    pub(crate) fn may_have_filenode(&self, filenode: Oid) -> bool {
        let mut other = Self { known: mask(FILENODE), ..Self::UNKNOWN };
        other.bytes[FILENODE].copy_from_slice(&filenode.0.to_le_bytes());
        self.known & other.known != 0 && self.agrees_with(&other)
    }

    /// Whether this row of pg_depend is about a column's default.
    pub(crate) fn is_of_a_default(&self) -> bool {
        self.nonzero(TARGET) == Some(Oid(PG_ATTRDEF))
    }

    /// Whether the dependent object in this row of pg_depend is a relation.
    pub(crate) fn is_of_a_relation(&self) -> bool {
        self.nonzero(TARGET) == Some(Followed::Class.oid())
    }

    /// `reltoastrelid`
    pub(crate) fn toast(&self) -> Option<Oid> {
        self.nonzero(TOAST)
    }

    /// `relrewrite`: for a transient heap, the relation that is being rewritten into it.
    pub(crate) fn rewrites(&self) -> Option<Oid> {
        self.nonzero(REWRITE)
    }

    pub(crate) fn relkind(&self) -> Option<u8> {
        self.get(PERSISTENCE_AND_KIND).map(|bytes| bytes[1])
    }

    /// `relispartition`
    pub(crate) fn is_partition(&self) -> Option<bool> {
        self.get(IS_PARTITION).and_then(read)
    }

    pub(crate) fn is_unlogged(&self) -> Option<bool> {
        self.get(PERSISTENCE_AND_KIND).map(|bytes| bytes[0] == b'u')
    }

    /// `confrelid`
    pub(crate) fn referenced_table(&self) -> Option<Oid> {
        self.get(TARGET).and_then(read)
    }

    /// The row's Boolean column, by catalog: `indisunique`, `inhdetachpending` or `puballtables`.
    pub(crate) fn flag(&self) -> Option<bool> {
        self.get(FLAG).and_then(read)
    }

    /// `indisexclusion`
    pub(crate) fn is_exclusion(&self) -> Option<bool> {
        self.get(IS_EXCLUSION).and_then(read)
    }

    /// `indisclustered`
    pub(crate) fn is_clustered(&self) -> Option<bool> {
        self.get(IS_CLUSTERED).and_then(read)
    }

    /// `indisvalid`
    pub(crate) fn is_valid(&self) -> Option<bool> {
        self.get(IS_VALID).and_then(read)
    }

    /// Whether the row can be discarded: it describes a temporary relation, a view or the like,
    /// which never has WAL, or is a kind of row that its catalog [ignores](Followed::ignores).
    pub(crate) fn is_irrelevant(&self) -> bool {
        self.is_ignored
            || self
                .get(PERSISTENCE_AND_KIND)
                .is_some_and(|it| it[0] == b't' || !b"ritSmp".contains(&it[1]))
    }
}

/// A catalog tuple as found on a page, with the status of its xmin (`writer`) and xmax (`remover`).
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageTuple {
    pub(crate) offset: u16,
    pub(crate) xmin: Xid,
    pub(crate) writer: Hint,
    pub(crate) remover: Hint,
    pub(crate) row: Row,
}

/// A page's LSN and its tuples, or `None` if any part of the page is invalid for this catalog.
pub(crate) fn rows_of(
    catalog: Followed,
    dialect: &Dialect,
    bytes: &[u8; Image::PAGE_SIZE],
) -> Option<(u64, Vec<PageTuple>)> {
    let (page, mut rows) = (Page::parse(bytes)?, Vec::new());
    for (offset, item) in page.items() {
        match item {
            Item::Row(stored) => {
                let tuple = stored.tuple();
                if catalog == Followed::Class
                    && tuple.column_count() != dialect.catalogs.class_columns
                {
                    return None;
                }
                let row = Row::whole(catalog, dialect, tuple.column_data())?;
                let (xmin, writer, remover) = (stored.xmin(), stored.writer(), stored.remover());
                rows.push(PageTuple { offset, xmin, writer, remover, row });
            }
            Item::Malformed => return None,
            _ => {}
        }
    }
    rows.shrink_to_fit();
    Some((page.lsn().0, rows))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::PgVersion;

    #[test]
    fn a_row_is_pieced_together_from_an_update_and_its_other_version() {
        for (version, kind_at) in [(13, 115), (18, 119)] {
            let dialect = Dialect::from_version(PgVersion(version)).unwrap();
            let mut data = [0; 144];
            data[..7].copy_from_slice(b"\x01\x40\0\0abc");
            data[88..90].copy_from_slice(&[0x01, 0x40]);
            data[kind_at - 1..=kind_at].copy_from_slice(b"pr");
            let old = Row::whole(Followed::Class, dialect, &data).unwrap();

            let mut new = Row::part(Followed::Class, dialect, 88, &[0x07]);
            assert!(new.may_have_filenode(Oid(0x4007)) && !new.may_have_filenode(Oid(0x4008)));
            assert_eq!((new.name(), new.storage(), new.agrees_with(&old)), (None, None, false));
            new.learn(&old, !new.known());
            assert_eq!(
                (new.name(), new.storage()),
                (Some(&b"abc"[..]), Some((Oid(0), Oid(0x4007))))
            );

            data[60] = b'x';
            assert!(
                Row::whole(Followed::Class, dialect, &data).is_none(),
                "a name's padding is damaged"
            );
        }
    }
}
