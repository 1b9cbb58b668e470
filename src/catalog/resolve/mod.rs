//! Works out the relations, their names and what each belongs to, from the rows' history.

mod ddl;
mod file_owners;
mod listed;
mod object_histories;
mod owners;
mod standing;
mod successors;

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::history::History;
use super::input::built_in;
use super::input::built_in::SCHEMAS;
use super::input::row::Followed;
use super::list::NameList;
use super::names::{NameHistory, Names, Object, ObjectId};
use super::spelling::Spelling;
use crate::format::version::Dialect;
use crate::types::{Oid, PgVersion};
use file_owners::FileOwners;
use object_histories::{ObjectHistories, ObjectHistory};

fn kind_of(relkind: u8) -> &'static str {
    match relkind {
        b'i' => "index",
        b't' => "toast",
        b'S' => "sequence",
        b'm' => "materialized view",
        _ => "table",
    }
}

/// The working state while a `History` is turned into `Names`.
pub(super) struct Resolver<'h> {
    pub(super) history: &'h History,
    pub(super) classes: ObjectHistories<'h>,
    pub(super) databases: ObjectHistories<'h>,
    pub(super) schemas: ObjectHistories<'h>,
    pub(super) spelling: Spelling,
    /// The names of schemas that a name list gives, by database and OID.
    listed_schemas: HashMap<(Oid, Oid), String>,
    /// The relations that are known only because something refers to their OID, by database and
    /// OID.
    referred_to: HashMap<(Oid, Oid), ObjectId>,
    /// Maps each transient relation to the relation that its files are counted under. The keys are
    /// the transient heaps of rewrites, the copies that pg_repack or pg_squeeze makes, and the
    /// indexes that `REINDEX CONCURRENTLY` replaced.
    pub(super) transient_relations: HashMap<ObjectId, ObjectId>,
    /// For each relation in `classes.all`, whether it is a key of `transient_relations` or an index
    /// on such a relation.
    pub(super) is_transient: Vec<bool>,
    /// For each copy of a relation that pg_repack or pg_squeeze made: the index in
    /// `History::commits` of the commit that swapped the files of the copy and the original.
    pub(super) swaps: HashMap<ObjectId, usize>,
    /// The old index, the new index and the swap's commit LSN of each `REINDEX CONCURRENTLY`, in
    /// WAL order.
    rebuilt: Vec<(ObjectId, ObjectId, u64)>,
    /// The indexes whose row in pg_index is known, and shows nothing that forbids dropping them.
    pub(super) ordinary_indexes: HashSet<ObjectId>,
    /// The LSNs at which `DROP INDEX CONCURRENTLY` or `DETACH PARTITION CONCURRENTLY` committed its
    /// first transaction, by index or partition.
    pub(super) first_phase_commits: HashMap<ObjectId, Vec<u64>>,
    pub(super) names: Names,
}

/// Works out the relation names for the LSNs in `range`, from the catalogs' history up to the LSN
/// `end`. `is_complete` means that every catalog that could hold an `Obstacle` is known up to the
/// end of the WAL. Without that, some obstacles are found, but their absence proves nothing.
pub(super) fn resolve(
    history: &History,
    dialect: &Dialect,
    list: Option<&NameList>,
    range: Range<u64>,
    end: u64,
    is_complete: bool,
) -> Names {
    let version = dialect.version;
    let mut resolver = Resolver {
        history,
        classes: ObjectHistories::of(history, Followed::Class),
        databases: ObjectHistories::of(history, Followed::Database),
        schemas: ObjectHistories::of(history, Followed::Namespace),
        spelling: Spelling::of(version),
        listed_schemas: HashMap::default(),
        referred_to: HashMap::default(),
        transient_relations: HashMap::default(),
        is_transient: Vec::new(),
        swaps: HashMap::default(),
        rebuilt: Vec::new(),
        ordinary_indexes: HashSet::default(),
        first_phase_commits: HashMap::default(),
        names: Names { range, ..Names::default() },
    };
    resolver.add_objects(version);
    resolver.find_owners();
    let mut owners = FileOwners::new(history, end);
    resolver.claim_files(&mut owners);
    let entries = list.map_or(&[][..], NameList::entries);
    let listed = resolver.match_listed(entries, &mut owners);
    resolver.add_names();
    resolver.add_listed(entries, &listed);
    resolver.find_standings(is_complete, dialect.has_unlogged_sequences);
    if let Some(list) = list.filter(|list| list.settings.is_some()) {
        resolver.take_standings_from(list, &listed);
    }
    resolver.names.files = owners.finish();
    resolver.names.ddl = ddl::find(&resolver);
    resolver.find_ambiguous();
    resolver.names
}

impl Resolver<'_> {
    /// Fills `names.objects`: first one object for each relation in `classes.all`, at the same
    /// index, and then one for each system catalog.
    fn add_objects(&mut self, version: PgVersion) {
        let (objects, end) = (&mut self.names.objects, self.names.range.end);
        objects.extend(self.classes.all.iter().map(|object_history| {
            let relkinds = || object_history.versions.iter().filter_map(|it| it.row.relkind());
            Object {
                kind: relkinds().next().map(|relkind| kind_of(relkind).into()),
                is_partitioned: relkinds().any(|relkind| relkind == b'p'),
                oid: object_history.oid,
                schema: object_history.schema_at(end),
                database: Some(object_history.database),
                ..Object::default()
            }
        }));
        let mut owners = Vec::new();
        for built_in::BuiltIn { oid, relkind, owner, name } in built_in::relations(version) {
            owners.push((objects.len(), owner));
            let schema =
                SCHEMAS.iter().find(|(_, schema)| name.starts_with(schema)).map(|(oid, _)| *oid);
            self.names.built_in.insert(oid, objects.len());
            let (names, kind) = (vec![(0, Some(name.into()))], Some(kind_of(relkind).into()));
            objects.push(Object { names, kind, schema, oid: Some(oid), ..Object::default() });
        }
        for (id, owner) in owners {
            objects[id].table = owner.and_then(|owner| self.names.built_in.get(&owner).copied());
        }
    }

    /// The object for an index into `classes`. A system catalog has one object for all databases.
    pub(super) fn object_of(&self, class: usize) -> ObjectId {
        let built_in = self.classes.all[class].oid.and_then(|oid| self.names.built_in.get(&oid));
        built_in.copied().unwrap_or(class)
    }

    /// The lasting relation that a transient one, such as the new heap of a `VACUUM FULL`, is
    /// counted under. Any other relation maps to itself.
    pub(super) fn final_relation(&self, id: ObjectId) -> ObjectId {
        self.transient_relations.get(&id).copied().unwrap_or(id)
    }

    /// The object with this OID, if its row is known or something has referred to it.
    pub(super) fn find_object(&self, database: Oid, oid: Oid, lsn: u64) -> Option<ObjectId> {
        let built_in = self.names.built_in.get(&oid).copied();
        let known = built_in.or_else(|| self.classes.index_at(database, oid, lsn));
        known.or_else(|| self.referred_to.get(&(database, oid)).copied())
    }

    /// The object with this OID. An unknown OID gets a new object, since a name list may yet name
    /// it.
    fn object_with(&mut self, database: Oid, oid: Oid, lsn: u64) -> ObjectId {
        self.find_object(database, oid, lsn).unwrap_or_else(|| {
            let id = self.new_object(database, Object { oid: Some(oid), ..Object::default() });
            self.referred_to.insert((database, oid), id);
            id
        })
    }

    /// Adds a relation of which no pg_class row is known.
    fn new_object(&mut self, database: Oid, object: Object) -> ObjectId {
        self.names.objects.push(Object { database: Some(database), ..object });
        self.names.objects.len() - 1
    }

    fn claim_files(&self, owners: &mut FileOwners<'_>) {
        let is_transient = &self.is_transient;
        for (index, object_history) in self.classes.all.iter().enumerate() {
            let object = self.final_relation(self.object_of(index));
            // When pg_repack or the like swaps files, the copy's index gets the real index's old
            // file, which must not take the copy's name. So only its first row version claims a
            // file.
            let is_transient_index =
                is_transient[index] && !self.transient_relations.contains_key(&index);
            let claiming = if is_transient_index { 1 } else { usize::MAX };
            for version in object_history.versions.iter().take(claiming) {
                if let Some(file) = version.file() {
                    owners.add_row(version, file, object, !is_transient[index]);
                }
            }
        }
        for mapping in &self.history.mappings {
            if let Some(&object) = self.names.built_in.get(&mapping.oid) {
                owners.add_mapping(mapping.file, mapping.lsn, object);
            }
        }
    }

    /// Spells a name that is stored in the encoding of `database`.
    fn spell(&self, name: &[u8], database: Oid) -> String {
        let object_history = self.databases.at(Oid(0), database, self.names.range.end);
        let mut versions = object_history.into_iter().flat_map(|it| &it.versions);
        let encoding = versions.find_map(|version| version.row.reference()).map(Oid::get);
        self.spelling.identifier(name, encoding)
    }

    fn schema_name(&self, database: Oid, schema: Oid, lsn: u64) -> Option<String> {
        match self.schemas.at(database, schema, lsn).and_then(|it| it.at(lsn)) {
            Some(version) => Some(self.spell(version.row.name()?, database)),
            None => self.listed_schemas.get(&(database, schema)).cloned().or_else(|| {
                SCHEMAS.iter().find(|(oid, _)| *oid == schema).map(|(_, name)| (*name).to_owned())
            }),
        }
    }

    /// Each qualified name that a relation had, including changes from renaming its schema. Also
    /// returns the OID of the last of its schemas whose name is unknown, if any.
    fn names_of(&self, object_history: &ObjectHistory<'_>) -> (NameHistory, Option<Oid>) {
        let ObjectHistory { database, ref timeline, .. } = *object_history;
        let mut lsns = Vec::from_iter(timeline.iter().map(|(since, _)| *since));
        for schema in timeline.iter().filter_map(|(_, version)| version.row.reference()) {
            let schemas = self.schemas.with_oid(database, schema);
            let renames =
                schemas.flat_map(|it| it.timeline.iter().skip(1)).map(|(since, _)| *since);
            lsns.extend(renames.filter(|&lsn| object_history.outlasts(lsn)));
        }
        lsns.sort_unstable();
        lsns.dedup();
        let (mut names, mut unnamed_schema) = (NameHistory::with_capacity(1), None);
        // The first name applies from LSN 0, however late its row was found.
        for lsn in std::iter::once(0).chain(lsns) {
            let name = object_history.at(lsn).and_then(|version| {
                let (name, schema) = (version.row.name()?, version.row.reference()?);
                let name = self.spell(name, database);
                let Some(schema_name) = self.schema_name(database, schema, lsn) else {
                    unnamed_schema = Some(schema);
                    return Some(name.into());
                };
                Some(format!("{schema_name}.{name}").into())
            });
            if names.last().is_none_or(|(_, last)| *last != name) {
                names.push((lsn, name));
            }
        }
        (names, unnamed_schema)
    }

    fn add_names(&mut self) {
        for index in 0..self.classes.all.len() {
            if self.object_of(index) == index && !self.transient_relations.contains_key(&index) {
                let (names, unnamed_schema) = self.names_of(&self.classes.all[index]);
                let object = &mut self.names.objects[index];
                (object.names, object.unnamed_schema) = (names, unnamed_schema);
            }
        }
        // Up to the swap, an index built by `REINDEX CONCURRENTLY` takes the names of the index
        // that it replaces, and not `NAME_ccnew`.
        let mut inherited = HashMap::<ObjectId, NameHistory>::default();
        for &(old, new, lsn) in &self.rebuilt {
            let mut names_of = |id: ObjectId| {
                inherited.remove(&id).unwrap_or_else(|| self.names_of(&self.classes.all[id]).0)
            };
            let (mut names, later) = (names_of(old), names_of(new));
            names.retain(|(since, _)| *since < lsn);
            names.extend(later.into_iter().filter(|(since, _)| *since >= lsn));
            inherited.insert(new, names);
        }
        for (id, names) in inherited {
            self.names.objects[id].names = names;
        }
        for object_history in &self.databases.all {
            let name =
                object_history.at(self.names.range.end).and_then(|version| version.row.name());
            if let Some((oid, name)) = object_history.oid.zip(name) {
                self.names.databases.insert(oid, self.spell(name, oid));
            }
        }
    }

    fn find_ambiguous(&mut self) {
        let mut homes = HashMap::<&str, Option<Oid>>::default();
        for object in &self.names.objects {
            for name in object.names.iter().filter_map(|(_, name)| name.as_deref()) {
                if *homes.entry(name).or_insert(object.database) != object.database {
                    self.names.ambiguous.insert(name.into());
                }
            }
        }
    }
}
