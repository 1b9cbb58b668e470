//! The catalogs of databases that `CREATE DATABASE` copied file by file.
//!
//! The WAL has none of the copied pages, so their rows are taken from what is known of the
//! template. A test server may copy and drop thousands of databases. So a copied row joins the
//! history only when it is needed: a record changes it, its file is written to, or the database is
//! still there at the end.

use foldhash::{HashMap, HashSet};

use super::version::{LinePointer, Version, VersionId};
use crate::catalog::input::row::{Followed, PageId, PageTuple};
use crate::types::{Oid, Relation};

/// A tablespace OID and a database OID, which together identify one directory of relation files.
pub(super) type Directory = (Oid, Oid);

#[derive(Clone, Debug, Default)]
pub(super) struct CopiedCatalogs {
    /// Each catalog row copied from the template, with its index in `History::versions` once it has
    /// been added there.
    pub(super) rows: Vec<(Version, Option<VersionId>)>,
    /// The copied line pointers that have not been looked up yet, by file, block number and offset
    /// number. In these, `LinePointer::version` is an index into `rows`.
    pub(super) pointers: HashMap<(Relation, u32, u16), LinePointer>,
    /// The OIDs of the tables from which a column was dropped. `used_relations` includes them,
    /// although dropping a column changes only pg_attribute, which is not in `rows`.
    pub(super) altered: Vec<Oid>,
}

impl CopiedCatalogs {
    pub(super) fn add_to(&mut self, versions: &mut Vec<Version>, index: usize) -> VersionId {
        let (version, id) = &mut self.rows[index];
        *id.get_or_insert_with(|| {
            versions.push(*version);
            versions.len() - 1
        })
    }

    /// Removes and returns the copied line pointer at `place`, and adds its row to `versions`.
    pub(super) fn take_pointer(
        &mut self,
        place: (Relation, u32, u16),
        versions: &mut Vec<Version>,
    ) -> Option<LinePointer> {
        let pointer = self.pointers.remove(&place)?;
        let version = pointer.version.map(|index| self.add_to(versions, index));
        Some(LinePointer { version, ..pointer })
    }

    /// If a tuple from a full-page image is a copied row that is not in the history yet, updates
    /// that row in `rows` and returns true. An image has dozens of tuples besides the one that its
    /// record changes, and this keeps them out of the history.
    pub(super) fn merge_tuple(&mut self, page: PageId, tuple: &PageTuple, as_of: u64) -> bool {
        let pointer = self.pointers.get_mut(&(page.file, page.number, tuple.offset));
        let Some(pointer) = pointer.filter(|pointer| pointer.xmin == Some(tuple.xmin)) else {
            return false;
        };
        match pointer.version.map(|index| &mut self.rows[index]) {
            Some((version, None)) if version.row.agrees_with(&tuple.row) => {
                version.merge_tuple(tuple);
                pointer.as_of = as_of;
                true
            }
            _ => false,
        }
    }

    /// The OIDs of the relations whose catalog row has joined the history, whose file is in
    /// `written`, or that lost a column, plus the tables that those relations belong to or inherit
    /// from.
    pub(super) fn used_relations(&self, written: &HashSet<Relation>) -> HashSet<Oid> {
        let is_used = |(version, id): &&(Version, Option<VersionId>)| {
            id.is_some() || version.file().is_some_and(|file| written.contains(&file))
        };
        let mut used = HashSet::from_iter(self.altered.iter().copied());
        used.extend(self.rows.iter().filter(is_used).filter_map(|(version, _)| version.row.oid()));
        let link = |Version { catalog, row, .. }: &Version| match catalog {
            Followed::Class => row.toast().zip(row.oid()),
            Followed::Index | Followed::Inherits => row.oid().zip(row.reference()),
            _ => None,
        };
        let links = Vec::from_iter(self.rows.iter().filter_map(|(version, _)| link(version)));
        // An owner may be a part of another table, so repeat until no owner is added.
        let mut add_owner =
            |(part, owner): &&(Oid, Oid)| used.contains(part) && used.insert(*owner);
        while links.iter().filter(&mut add_owner).count() > 0 {}
        used
    }
}
