//! Says whether an index can be dropped, or a table made unlogged, as of the end of the WAL.

use foldhash::{HashMap, HashSet};

use super::Resolver;
use super::object_histories::ObjectHistory;
use crate::catalog::history::{Death, Version};
use crate::catalog::input::row::Followed;
use crate::catalog::list::NameList;
use crate::catalog::names::ObjectId;
use crate::catalog::standing::{Obstacle, Standing};
use crate::types::Oid;

/// Returns `Standing::Free` (safe to advise on) with this name, or `Unknown` if the name has a
/// backslash: a name with escaped characters would not refer to the relation in SQL.
fn free_unless_escaped(name: String) -> Standing {
    if name.contains('\\') { Standing::Unknown } else { Standing::Free(name.into()) }
}

/// What other objects need of tables and indexes. Each pair is a database OID and an object's OID.
#[derive(Default)]
struct Obstacles {
    /// The relations that a view, a function, a column default or the like depends on.
    used: HashSet<ObjectId>,
    referenced: HashSet<(Oid, Oid)>,
    /// The tables that own a sequence which anything but their own column defaults uses.
    sequence_sharers: HashSet<ObjectId>,
    published_tables: HashSet<(Oid, Oid)>,
    published_schemas: HashSet<(Oid, Oid)>,
    /// The databases that have a publication `FOR ALL TABLES`.
    published_databases: HashSet<Oid>,
}

/// The version that is visible at the end of the WAL, or `None` if the object was dropped or never
/// committed.
fn last_version<'h>(object_history: &ObjectHistory<'h>) -> Option<&'h Version> {
    let last = object_history.at(u64::MAX).filter(|_| object_history.dropped.is_none())?;
    (last.was_current() && last.death == Death::Alive).then_some(last)
}

impl Resolver<'_> {
    /// Decides for each relation whether it is safe to drop (an index) or to make unlogged (a
    /// table). `is_sure` means that all the catalogs are known up to the end of the WAL. Without
    /// it, obstacles are still found, but no relation is declared safe (`Standing::Free`).
    pub(crate) fn find_standings(&mut self, is_sure: bool, has_unlogged_sequences: bool) {
        let mut obstacles = self.find_obstacles();
        obstacles.sequence_sharers.retain(|_| has_unlogged_sequences);
        for (id, object_history) in self.classes.all.iter().enumerate() {
            let database = self.databases.at(Oid(0), object_history.database, u64::MAX);
            let is_gone = object_history.dropped.is_some()
                || database.is_some_and(|database| database.dropped.is_some())
                || (is_sure && last_version(object_history).is_none());
            let obstacle = if is_gone {
                Some(Obstacle::Gone)
            } else {
                self.obstacle(id, object_history, &obstacles)
            };
            let standing = match (obstacle, &self.names.objects[id].standing) {
                (Some(obstacle), _) => Standing::Blocked(obstacle),
                // Keep the obstacle that `read_indexes` found in pg_index, such as uniqueness.
                (None, Standing::Blocked(_)) => continue,
                (None, _) if is_sure => self
                    .qualified_name(id, object_history)
                    .map_or(Standing::Unknown, free_unless_escaped),
                (None, _) => Standing::Unknown,
            };
            self.names.objects[id].standing = standing;
        }
    }

    fn find_obstacles(&mut self) -> Obstacles {
        let mut obstacles = Obstacles::default();
        // In pg_depend, a column default depends on its own table and on each sequence that it
        // uses.
        let mut defaults = HashMap::<_, Vec<ObjectId>>::default();
        for Version { catalog, database, row, .. } in
            self.history.versions.iter().filter(|it| it.may_be_current())
        {
            let reference = row.reference().map(|oid| (*database, oid));
            match catalog {
                Followed::Constraint if row.referenced_table() != row.reference() => obstacles
                    .referenced
                    .extend(row.referenced_table().map(|table| (*database, table))),
                Followed::Publication if row.flag() == Some(true) => {
                    _ = obstacles.published_databases.insert(*database)
                }
                Followed::PublicationRel => obstacles.published_tables.extend(reference),
                Followed::PublicationNamespace => obstacles.published_schemas.extend(reference),
                Followed::Depend => {
                    let object = |oid| self.classes.index_at(*database, oid?, u64::MAX);
                    if row.is_of_a_default() {
                        let relations = defaults.entry((*database, row.oid())).or_default();
                        relations.extend(object(row.reference()));
                    } else if !row.is_of_a_relation() {
                        obstacles.used.extend(object(row.reference()));
                    } else if let Some((sequence, table)) =
                        object(row.oid()).zip(object(row.reference()))
                    {
                        self.add_sequence(sequence, table);
                    }
                }
                _ => {}
            }
        }
        let owned = self.names.owned_sequences.iter();
        let owners = HashMap::from_iter(
            owned.flat_map(|(&table, all)| all.iter().map(move |&it| (it, table))),
        );
        obstacles.sequence_sharers.extend(obstacles.used.iter().filter_map(|it| owners.get(it)));
        for relations in defaults.values() {
            obstacles.used.extend(relations);
            let drawn_from = relations.iter().filter_map(|sequence| owners.get(sequence));
            obstacles
                .sequence_sharers
                .extend(drawn_from.filter(|owner| !relations.contains(owner)));
        }
        obstacles
    }

    fn add_sequence(&mut self, sequence: ObjectId, table: ObjectId) {
        if self.names.objects[sequence].kind.as_deref() == Some("sequence") {
            self.names.owned_sequences.entry(table).or_default().push(sequence);
        }
    }

    fn obstacle(
        &self,
        id: ObjectId,
        object_history: &ObjectHistory<'_>,
        obstacles: &Obstacles,
    ) -> Option<Obstacle> {
        let (row, database) = (&object_history.at(u64::MAX)?.row, object_history.database);
        if row.relkind()? == b'i' {
            // A foreign key depends on a unique index too, for which uniqueness is the better reason.
            let is_needed = obstacles.used.contains(&id) && self.ordinary_indexes.contains(&id);
            let partitioned = row.is_partition()?.then_some(Obstacle::Partitioned);
            return partitioned.or(is_needed.then_some(Obstacle::Needed));
        }
        let is_published = |id: ObjectId| {
            let Some(object_history) = self.classes.all.get(id) else { return false };
            let schema = object_history.schema_at(u64::MAX);
            object_history
                .oid
                .is_some_and(|oid| obstacles.published_tables.contains(&(database, oid)))
                || schema
                    .is_some_and(|schema| obstacles.published_schemas.contains(&(database, schema)))
        };
        if row.is_unlogged()? {
            Some(Obstacle::Unlogged)
        } else if obstacles.referenced.contains(&(database, object_history.oid?)) {
            Some(Obstacle::Referenced)
        } else if obstacles.sequence_sharers.contains(&id) {
            Some(Obstacle::SharedSequence)
        } else {
            let is_published = obstacles.published_databases.contains(&database)
                || self.names.lineage_at(id, crate::types::Lsn(u64::MAX)).any(is_published);
            is_published.then_some(Obstacle::Published)
        }
    }

    fn qualified_name(&self, id: ObjectId, object_history: &ObjectHistory<'_>) -> Option<String> {
        let (row, database) = (&last_version(object_history)?.row, object_history.database);
        let is_known = match row.relkind()? {
            b'i' => self.ordinary_indexes.contains(&id),
            kind => kind == b'r',
        };
        let parts = [
            last_version(self.databases.at(Oid(0), database, u64::MAX)?)?.row.name()?,
            last_version(self.schemas.at(database, row.reference()?, u64::MAX)?)?.row.name()?,
            row.name()?,
        ];
        is_known.then(|| parts.map(|part| self.spell(part, database)).join("."))
    }

    /// Decides again which indexes can be dropped and which tables can be made unlogged, this time
    /// from a live server's `list`, which is newer than any WAL. `ids` has the object of each
    /// entry.
    pub(crate) fn take_standings_from(&mut self, list: &NameList, ids: &[ObjectId]) {
        let databases =
            HashSet::from_iter(list.entries.iter().map(|entry| entry.relation.database));
        for object in &mut self.names.objects {
            if object.oid.is_some() && object.database.is_some_and(|it| databases.contains(&it)) {
                object.standing = Standing::Blocked(Obstacle::Gone);
            }
        }
        let listed = || list.entries.iter().zip(ids.iter().copied());
        let by_oid = HashMap::from_iter(
            listed().map(|(entry, id)| ((entry.relation.database, entry.oid), id)),
        );
        self.names.owned_sequences.clear();
        for (entry, id) in listed() {
            self.names.objects[id].standing =
                match (entry.obstacle, &entry.database, entry.kind.as_deref()) {
                    (Some(obstacle), ..) => Standing::Blocked(obstacle),
                    (None, Some(database), Some("table" | "index")) => {
                        free_unless_escaped(format!("{database}.{}", entry.name))
                    }
                    _ => Standing::Unknown,
                };
            if let Some(&table) =
                entry.owned_by.and_then(|oid| by_oid.get(&(entry.relation.database, Some(oid))))
            {
                self.add_sequence(id, table);
            }
        }
    }
}
