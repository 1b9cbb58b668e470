//! Groups one catalog's row versions by the object that they describe, and orders them by LSN.

use foldhash::HashMap;

use crate::catalog::history::{Birth, History, Origin, Version, VersionId};
use crate::catalog::input::row::{Followed, changes_part_of_name};
use crate::catalog::names::as_of;
use crate::types::Oid;

/// The row versions of one relation, schema or database, from its creation on. A later object may
/// reuse its OID.
#[derive(Debug)]
pub(crate) struct ObjectHistory<'h> {
    pub(crate) database: Oid,
    pub(crate) oid: Option<Oid>,
    /// The LSN at which the object's first row was inserted, or 0 if that record was not read.
    pub(crate) born: u64,
    /// All the versions, including aborted ones, in the order in which they were found.
    pub(crate) versions: Vec<&'h Version>,
    /// The versions that were ever visible, each with the LSN from which it was visible, in LSN
    /// order.
    pub(crate) timeline: Vec<(u64, &'h Version)>,
    /// The LSN of the commit that dropped the object.
    pub(crate) dropped: Option<u64>,
}

impl<'h> ObjectHistory<'h> {
    pub(crate) fn at(&self, lsn: u64) -> Option<&'h Version> {
        as_of(&self.timeline, lsn).copied()
    }

    /// The schema of a relation at `lsn`.
    pub(crate) fn schema_at(&self, lsn: u64) -> Option<Oid> {
        self.at(lsn)?.row.reference()
    }

    pub(crate) fn was_partition(&self) -> bool {
        self.versions.iter().any(|it| it.row.is_partition() == Some(true))
    }

    /// Whether the object had not been dropped by `lsn`.
    pub(crate) fn outlasts(&self, lsn: u64) -> bool {
        self.dropped.is_none_or(|dropped| lsn < dropped)
    }

    fn put_in_order(&mut self, history: &History) {
        for &version in self.versions.iter().filter(|version| version.was_current()) {
            self.timeline.push((history.written_at(version).unwrap_or(version.seen), version));
            self.dropped = history.deleted_at(version).or(self.dropped);
        }
        self.timeline.sort_by_key(|(since, _)| *since);
        if self.timeline.is_empty() {
            // No version was visible: the object never committed, or was already dropped. Use its
            // last version if its insert was read, or if all versions agree on the name.
            let is_ours = |version: &&&Version| self.born != 0 || version.birth != Birth::Aborted;
            let mut candidates = self.versions.iter().filter(is_ours);
            let last = candidates.next_back();
            let name = |version: &'h Version| (version.row.name(), version.row.reference());
            let is_sure =
                |last: &&&'h Version| self.born != 0 || candidates.all(|it| name(it) == name(last));
            self.timeline.extend(last.filter(is_sure).map(|&version| (0, version)));
        }
        self.timeline.shrink_to_fit();
    }
}

/// The history of every object in one catalog.
#[derive(Debug, Default)]
pub(crate) struct ObjectHistories<'h> {
    pub(crate) all: Vec<ObjectHistory<'h>>,
    /// For each version of this catalog, the index in `all` of its object.
    of_version: HashMap<VersionId, usize>,
    /// Indexes into `all` by database and OID, oldest first.
    by_oid: HashMap<(Oid, Oid), Vec<usize>>,
}

impl<'h> ObjectHistories<'h> {
    pub(crate) fn of(history: &'h History, catalog: Followed) -> Self {
        let mut histories = Self::default();
        for (id, version) in
            history.versions.iter().enumerate().filter(|(_, it)| it.catalog == catalog)
        {
            let (database, oid) = (version.database, version.row.oid());
            let known = match version.origin {
                Origin::Update { previous, .. } => histories.of_version.get(&previous).copied(),
                Origin::Found => {
                    oid.and_then(|oid| histories.index_at(database, oid, version.as_of))
                }
                Origin::Insert => None,
            };
            let index = known.unwrap_or_else(|| histories.add_object(version));
            histories.all[index].versions.push(version);
            histories.of_version.insert(id, index);
        }
        histories.all.iter_mut().for_each(|it| it.put_in_order(history));
        histories.forget_names_before_untraced_renames(history);
        histories
    }

    /// Starts the history of the object that `first` describes, and returns its index in `all`.
    fn add_object(&mut self, first: &Version) -> usize {
        let (index, database, oid) = (self.all.len(), first.database, first.row.oid());
        let born = if matches!(first.origin, Origin::Insert) { first.seen } else { 0 };
        let (versions, timeline) = (Vec::with_capacity(1), Vec::new());
        self.all.push(ObjectHistory { database, oid, born, versions, timeline, dropped: None });
        if let Some(oid) = oid {
            self.by_oid.entry((database, oid)).or_insert_with(|| Vec::with_capacity(1)).push(index);
        }
        index
    }

    /// A rewrite of the catalog moves its tuples. So if a row of unknown OID is renamed and the
    /// catalog is then rewritten, the rename cannot be linked to the row that is found afterwards.
    /// This gives every object that may be the renamed one an unknown name before the rename.
    fn forget_names_before_untraced_renames(&mut self, history: &'h History) {
        let untraced = self.all.iter().filter(|it| it.oid.is_none()).flat_map(|it| &it.timeline);
        let renames = Vec::from_iter(untraced.filter_map(|&(since, new)| match new.origin {
            Origin::Update { previous, shared } if changes_part_of_name(shared) => {
                Some((since, &history.versions[previous], new))
            }
            _ => None,
        }));
        for object_history in self.all.iter_mut().filter(|it| it.born == 0 && it.oid.is_some()) {
            let Some(&(seen, first)) = object_history.timeline.first() else { continue };
            let may_be_it = |(since, _, new): &&(u64, &Version, &Version)| {
                *since < seen
                    && new.database == first.database
                    && new.catalog_file != first.catalog_file
                    && new.row.agrees_with(&first.row)
            };
            if let Some(&(since, old, _)) =
                renames.iter().filter(may_be_it).max_by_key(|(since, ..)| *since)
            {
                object_history.timeline.splice(..1, [(0, old), (since, first)]);
            }
        }
    }

    pub(crate) fn index_of(&self, version: VersionId) -> Option<usize> {
        self.of_version.get(&version).copied()
    }

    /// The index of the object that had this OID at `lsn`, or else of the first object that had it.
    pub(crate) fn index_at(&self, database: Oid, oid: Oid, lsn: u64) -> Option<usize> {
        let indexes = self.by_oid.get(&(database, oid))?;
        let after = indexes.partition_point(|&index| self.all[index].born <= lsn);
        indexes.get(after.saturating_sub(1)).copied()
    }

    pub(crate) fn at(&self, database: Oid, oid: Oid, lsn: u64) -> Option<&ObjectHistory<'h>> {
        self.index_at(database, oid, lsn).map(|index| &self.all[index])
    }

    /// Every object that had this OID, oldest first.
    pub(crate) fn with_oid(
        &self,
        database: Oid,
        oid: Oid,
    ) -> impl DoubleEndedIterator<Item = &ObjectHistory<'h>> {
        self.by_oid.get(&(database, oid)).into_iter().flatten().map(|&index| &self.all[index])
    }
}
