//! Merges a `NameList`, from a server or a names file, into the names that catalog rows gave.

use foldhash::HashMap;

use super::Resolver;
use super::file_owners::FileOwners;
use crate::catalog::list::Listed;
use crate::catalog::names::{Object, ObjectId};
use crate::catalog::spelling::split_unquoted;
use crate::types::Oid;

impl Resolver<'_> {
    /// Whether there is no such relation, or none of its names is known.
    fn is_nameless(&self, id: Option<ObjectId>) -> bool {
        id.is_none_or(|id| self.names.objects[id].names.iter().all(|(_, name)| name.is_none()))
    }

    /// Finds or adds each entry's object, assigns the entry's file to it, and records the names of
    /// schemas. Returns the object of each entry.
    pub(super) fn match_listed(
        &mut self,
        entries: &[Listed],
        owners: &mut FileOwners<'_>,
    ) -> Vec<ObjectId> {
        let mut objects = Vec::with_capacity(entries.len());
        for entry in entries {
            let database = entry.relation.database;
            let mut unused = None;
            let holder = owners.only(entry.relation).unwrap_or(&mut unused);
            let built_in = self.names.built_in.get(&entry.relation.filenode).copied();
            let has_oid = |id: ObjectId| self.names.objects[id].oid.is_some();
            let is_another_built_in = |id: ObjectId| {
                let Object { database, names, .. } = &self.names.objects[id];
                database.is_none()
                    && names.iter().all(|(_, name)| name.as_deref() != Some(&entry.name))
            };
            let id = match (entry.oid, holder.or(built_in)) {
                (Some(oid), known) if known.is_none_or(has_oid) => {
                    self.object_with(database, oid, u64::MAX)
                }
                // One object represents a system catalog in all databases, but this entry renames
                // it in only one database, so the entry gets a new object.
                (None, Some(id)) if is_another_built_in(id) => {
                    *holder.insert(self.new_object(database, Object::default()))
                }
                (_, Some(id)) => id,
                (_, None) => self.new_object(database, Object::default()),
            };
            let id = self.final_relation(id);
            holder.get_or_insert(id);
            objects.push(id);
            if let ([schema, _], Some(oid)) =
                (&Vec::from_iter(split_unquoted(&entry.name, '.'))[..], entry.schema_oid)
            {
                self.listed_schemas.insert((database, oid), (*schema).to_owned());
            }
        }
        objects
    }

    pub(super) fn add_listed(&mut self, entries: &[Listed], ids: &[ObjectId]) {
        let mut by_name = HashMap::<(Oid, &str), ObjectId>::default();
        for (entry, &id) in entries.iter().zip(ids) {
            let (database, object) = (entry.relation.database, &mut self.names.objects[id]);
            by_name.insert((database, &entry.name), id);
            // Catalog rows take precedence, since they give the name at each LSN. But if the entry
            // has no OID and a name that the rows never had, the user chose that name, and it wins.
            let is_its_own = |(_, name): &(u64, Option<Box<str>>)| {
                name.as_deref().is_some_and(|name| entry.oid.is_some() || name == entry.name)
            };
            if !object.names.iter().any(is_its_own) {
                (object.names, object.unnamed_schema) =
                    (vec![(0, Some(entry.name.as_str().into()))], None);
                (object.kind, object.table) =
                    (entry.kind.clone().map(Into::into).or(object.kind.take()), None);
            }
            // An entry with no `schema_oid` cannot name a schema for other relations, since its
            // table may have moved to that schema after the WAL. It still qualifies its own
            // relation's name.
            let bare_name = split_unquoted(&entry.name, '.').last();
            if let Some((_, last)) = object.names.last_mut()
                && entry.schema_oid.is_none()
                && last.as_deref() == bare_name
            {
                *last = Some(entry.name.as_str().into());
            }
            object.oid = object.oid.or(entry.oid);
            object.schema = object.schema.or(entry.schema_oid);
            if let Some(name) = &entry.database
                && (entry.oid.is_none() || !self.names.databases.contains_key(&database))
            {
                self.names.databases.insert(database, name.clone());
            }
        }

        for (entry, &id) in entries.iter().zip(ids) {
            let database = entry.relation.database;
            // A partitioned table has no file, and so no entry in the list. Its object is created
            // here, when an entry first refers to it by name.
            let mut object_named = |resolver: &mut Self, name| {
                *by_name.entry((database, name)).or_insert_with(|| {
                    let (names, kind) = (vec![(0, Some(name.into()))], Some("table".into()));
                    resolver.new_object(database, Object { names, kind, ..Object::default() })
                })
            };
            if let Some(table) = &entry.table
                && self.is_nameless(self.names.objects[id].table)
            {
                self.names.objects[id].table =
                    Some(object_named(self, table)).filter(|&table| table != id);
            }
            for &parent in &entry.inherits {
                let parent = self.object_with(database, parent, u64::MAX);
                self.names.inherits.entry(id).or_default().push(parent);
            }
            let version = self.classes.all.get(id).and_then(|it| it.at(self.names.range.end));
            if version.and_then(|it| it.row.is_partition()) == Some(false) {
                continue;
            }
            let mut child = id;
            for parent in &entry.partition_of {
                let known = self.names.objects[child].partition_of;
                let parent = match known {
                    Some(known) if !self.is_nameless(Some(known)) => known,
                    _ => object_named(self, parent),
                };
                self.names.objects[parent].is_partitioned = true;
                // Partitions that have since been dropped still point to the nameless parent, which
                // is known only by OID. Link it to the named parent, so that they reach it too.
                if let Some(nameless) = known.filter(|&known| known != parent) {
                    self.names.objects[nameless].partition_of = Some(parent);
                }
                self.names.objects[child].partition_of = Some(parent);
                child = parent;
            }
        }
    }
}
