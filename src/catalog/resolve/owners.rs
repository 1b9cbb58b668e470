//! Finds the table of each index, TOAST relation and partition.

use foldhash::{HashMap, HashSet};

use super::Resolver;
use super::object_histories::{ObjectHistories, ObjectHistory};
use crate::catalog::history::{Birth, Commit, Origin, Version};
use crate::catalog::input::built_in::PG_TOAST;
use crate::catalog::input::row::Followed;
use crate::catalog::names::ObjectId;
use crate::catalog::standing::{Obstacle, Standing};
use crate::types::Oid;

/// The table's OID in a TOAST relation's name such as `pg_toast_16384_index`, and the LSN at which
/// the pg_class row with that name was seen.
fn table_in_name(object_history: &ObjectHistory<'_>) -> Option<(Oid, u64)> {
    let version =
        object_history.versions.iter().rfind(|it| it.row.reference() == Some(PG_TOAST))?;
    let digits = str::from_utf8(version.row.name()?).ok()?.strip_prefix("pg_toast_")?;
    Some((Oid(digits.trim_end_matches("_index").parse().ok()?), version.seen))
}

impl Resolver<'_> {
    pub(super) fn find_owners(&mut self) {
        let indexes = ObjectHistories::of(self.history, Followed::Index);
        let count = self.classes.all.len();
        for index in 0..count {
            let ObjectHistory { database, oid, ref versions, .. } = self.classes.all[index];
            let toasts =
                Vec::from_iter(versions.iter().filter_map(|it| Some((it.row.toast()?, it.seen))));
            let last = versions[versions.len() - 1];
            let indexed = oid
                .and_then(|oid| indexes.at(database, oid, last.seen)?.versions[0].row.reference());
            if let Some(target) = last.row.rewrites() {
                let target = self.object_with(database, target, last.seen);
                self.transient_relations.insert(index, target);
            }
            for (toast, lsn) in toasts {
                let toast = self.object_with(database, toast, lsn);
                self.names.objects[toast].table = Some(self.object_of(index));
            }
            let owner = indexed
                .map(|table| (table, last.seen))
                .or_else(|| table_in_name(&self.classes.all[index]));
            if let Some((table, lsn)) = owner.filter(|_| self.names.objects[index].table.is_none())
            {
                self.names.objects[index].table = Some(self.object_with(database, table, lsn));
            }
        }
        self.find_successors();
        self.read_indexes(&indexes);
        drop(indexes);
        let is_transient = |id: &ObjectId| self.transient_relations.contains_key(id);
        let is_index_of_transient = |index: usize| {
            let object = &self.names.objects[index];
            object.kind.as_deref() == Some("index")
                && object.table.as_ref().is_some_and(is_transient)
        };
        self.is_transient =
            (0..count).map(|index| is_transient(&index) || is_index_of_transient(index)).collect();

        self.tie_rebuilt_indexes();
        // The index of a TOAST relation is counted under the main table, not under the TOAST
        // relation.
        for id in 0..self.names.objects.len() {
            let owner_of =
                |id: ObjectId| self.names.objects[id].table.map(|table| self.final_relation(table));
            self.names.objects[id].table = owner_of(id)
                .map(|owner| owner_of(owner).unwrap_or(owner))
                .filter(|&owner| owner != id);
        }
        let parents = ObjectHistories::of(self.history, Followed::Inherits);
        self.find_partitions(&parents);
        self.find_attachments(&parents);
        self.find_children(&parents);
    }

    /// Notes from pg_index which indexes must not be dropped (such as unique ones), and the
    /// commit at which each invalid index stopped being valid.
    fn read_indexes(&mut self, indexes: &ObjectHistories<'_>) {
        for (id, object_history) in self.classes.all.iter().enumerate() {
            let seen = object_history.versions[object_history.versions.len() - 1].seen;
            let index =
                object_history.oid.and_then(|oid| indexes.at(object_history.database, oid, seen));
            let Some(index) = index else { continue };
            let Some(row) = index.at(u64::MAX).map(|version| &version.row) else { continue };
            let obstacles = [
                (row.flag(), Obstacle::Unique),
                (row.is_exclusion(), Obstacle::Exclusion),
                (row.is_valid().map(|is_valid| !is_valid), Obstacle::Invalid),
                (row.is_clustered(), Obstacle::Clustered),
            ];
            match obstacles.iter().find(|(applies, _)| *applies == Some(true)) {
                Some(&(_, obstacle)) => {
                    self.names.objects[id].standing = Standing::Blocked(obstacle)
                }
                None if obstacles.iter().all(|(applies, _)| applies.is_some()) => {
                    _ = self.ordinary_indexes.insert(id)
                }
                None => {}
            }
            let is_invalidation = |pair: &&[(u64, &Version)]| {
                (pair[0].1.row.is_valid(), pair[1].1.row.is_valid()) == (Some(true), Some(false))
            };
            if row.is_valid() == Some(false)
                && let Some(pair) = index.timeline.windows(2).rfind(is_invalidation)
            {
                self.first_phase_commits.entry(id).or_default().push(pair[1].0);
            }
        }
    }

    /// Finds the children by plain inheritance, and the partitions that were detached concurrently.
    fn find_children(&mut self, parents: &ObjectHistories<'_>) {
        let range = self.names.range.clone();
        // A child has one pg_inherits row for each of its parents, all with the same `inhrelid`.
        for version in parents.all.iter().flat_map(|it| &it.versions).filter(|it| it.was_current())
        {
            let Some((child, parent)) = version.row.oid().zip(version.row.reference()) else {
                continue;
            };
            let Some(child) = self.classes.index_at(version.database, child, version.seen) else {
                continue;
            };
            let since = self.history.written_at(version).unwrap_or(0);
            let until = self.history.deleted_at(version).unwrap_or(u64::MAX);
            if version.row.flag() == Some(true) && since != 0 {
                self.first_phase_commits.entry(child).or_default().push(since);
            }
            let was_partition = self.classes.all[child].was_partition();
            // The transaction that makes a table a child may write to it before committing, so
            // count the inheritance from when its pg_inherits row was written.
            let first_written = if since == 0 { 0 } else { version.seen };
            if !was_partition && first_written < range.end && range.start <= until {
                let parent = self.object_with(version.database, parent, version.seen);
                self.names.inherits.entry(child).or_default().push(parent);
            }
        }
    }

    /// Records the LSN range in which each partition was attached to each of its parents.
    fn find_attachments(&mut self, parents: &ObjectHistories<'_>) {
        for index in 0..self.classes.all.len() {
            let ObjectHistory { database, oid, .. } = self.classes.all[index];
            let Some(oid) = oid.filter(|_| self.classes.all[index].was_partition()) else {
                continue;
            };
            let mut all = Vec::new();
            for row in parents.with_oid(database, oid) {
                let Some(version) = row.versions.iter().find(|it| it.was_current()) else {
                    continue;
                };
                let Some(parent) = version.row.reference() else { continue };
                let is_inserted = matches!(version.origin, Origin::Insert);
                let since = self.history.written_at(version).filter(|_| is_inserted).unwrap_or(0);
                let parent = self.object_with(database, parent, version.seen);
                all.push((since..=row.dropped.unwrap_or(u64::MAX), parent));
            }
            all.retain(|(lsns, _)| *lsns != (0..=u64::MAX));
            self.names.objects[index].attachments = all.into();
        }
    }

    /// Finds each partition's parent as of the end of the range, or just before the partition's
    /// drop.
    fn find_partitions(&mut self, parents: &ObjectHistories<'_>) {
        for index in 0..self.classes.all.len() {
            let object_history = &self.classes.all[index];
            let ObjectHistory { database, oid, dropped, ref versions, .. } = *object_history;
            let lsn = dropped.unwrap_or(u64::MAX).min(self.names.range.end).saturating_sub(1);
            // A child by plain inheritance is a table of its own.
            let is_partition = object_history.at(lsn).and_then(|it| it.row.is_partition());
            let Some(oid) = oid.filter(|_| is_partition == Some(true)) else { continue };
            let rows = || parents.with_oid(database, oid).filter(|row| row.outlasts(lsn));
            let committed = rows().find(|row| row.versions.iter().any(|it| it.was_current()));
            // If the partition's creation never committed, its pg_inherits row did not either, so
            // accept an uncommitted row.
            let never_committed =
                versions.iter().all(|it| matches!(it.birth, Birth::Aborted | Birth::Unsettled));
            let row = committed.or_else(|| rows().next().filter(|_| never_committed));
            if let Some(parent) = row.and_then(|row| row.versions[0].row.reference()) {
                self.names.objects[index].partition_of =
                    Some(self.object_with(database, parent, lsn));
            }
        }
    }

    /// Finds the table of an index whose pg_index row is unknown. `TRUNCATE` and rewrites do not
    /// touch pg_index, but they give a new file to a table and then to each of its indexes, and
    /// that order shows which belong together.
    fn tie_rebuilt_indexes(&mut self) {
        let mut tables = HashMap::<ObjectId, Option<ObjectId>>::default();
        for commit in self.history.commits.iter().filter(|commit| commit.given_files.len() > 1) {
            for (index, table) in self.rebuilt_indexes(commit) {
                tables.entry(index).or_insert(Some(table)).take_if(|earlier| *earlier != table);
            }
        }
        for (index, table) in tables {
            self.names.objects[index].table = table;
        }
    }

    /// The (index, table) pairs that the order of a commit's new files implies.
    fn rebuilt_indexes(&self, commit: &Commit) -> Vec<(ObjectId, ObjectId)> {
        let (mut pairs, mut table, mut explained) = (Vec::new(), None, HashSet::default());
        let mut database = Oid(0);
        for &id in &commit.given_files {
            let Some(class) = self.classes.index_of(id) else { continue };
            let (version, object) = (&self.history.versions[id], self.final_relation(class));
            let is_new = matches!(version.origin, Origin::Insert) && object == class;
            database = version.database;
            explained.extend([self.names.objects[class].oid, self.names.objects[object].oid]);
            match version.row.relkind() {
                _ if version.row.reference() == Some(PG_TOAST) => {}
                Some(b'r' | b'm') => table = Some(object).filter(|_| !is_new),
                Some(b'i') if self.names.objects[class].table.is_none() => {
                    pairs.extend(table.map(|table| (class, table)))
                }
                Some(_) => {}
                None => table = None,
            }
        }
        // If the commit also touched a relation that got no new file, an index here may come from a
        // `REINDEX` of that relation, so the pairs cannot be trusted.
        let is_toast =
            |oid| self.classes.at(database, oid, commit.lsn).and_then(table_in_name).is_some();
        if !commit.touched.iter().all(|&oid| explained.contains(&Some(oid)) || is_toast(oid)) {
            pairs.clear();
        }
        pairs
    }
}
