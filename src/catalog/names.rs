//! The result of following the catalogs: which relation each file belonged to, and when.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, Range, RangeInclusive};

use foldhash::{HashMap, HashSet};

use super::ddl::Ddl;
pub(crate) use super::ddl::ObjectId;
use super::list::{Listed, NameList};
use super::standing::Standing;
use crate::error::Error;
use crate::pgdata::settings::Settings;
use crate::types::{Lsn, Oid, Relation};

/// A relation's names, each with the LSN from which it applied. A former name may be unknown.
pub(super) type NameHistory = Vec<(u64, Option<Box<str>>)>;

/// The last item whose LSN is at or before `lsn`, or the first item if all are later. `timeline` is
/// a list of items sorted by LSN, and has nothing to do with PostgreSQL's timelines.
pub(super) fn as_of<T>(timeline: &[(u64, T)], lsn: u64) -> Option<&T> {
    let after = timeline.partition_point(|(since, _)| *since <= lsn);
    timeline.get(after.saturating_sub(1)).map(|(_, item)| item)
}

/// Limits the walk up a partition tree, because a damaged catalog may have a cycle.
const MAX_PARTITION_DEPTH: usize = 64;

/// A table, an index or another relation, through all its files and names.
#[derive(Clone, Debug, Default)]
pub(super) struct Object {
    pub(super) names: NameHistory,
    pub(super) kind: Option<Cow<'static, str>>,
    pub(super) oid: Option<Oid>,
    /// `None` for a system catalog, since one object represents that catalog in every database.
    pub(super) database: Option<Oid>,
    /// The OID of the relation's schema at the end of the range.
    pub(super) schema: Option<Oid>,
    /// The OID of the last schema that the relation was in whose name is unknown, if any. The OID
    /// then tells apart relations of the same name in different schemas.
    pub(super) unnamed_schema: Option<Oid>,
    /// The table that an index or a TOAST relation belongs to.
    pub(super) table: Option<ObjectId>,
    /// The table that this is a partition of, at the end of the range.
    pub(super) partition_of: Option<ObjectId>,
    /// For a partition that was attached or detached in the WAL: each parent that it had, with the
    /// LSNs between which it was attached.
    pub(super) attachments: Box<[(RangeInclusive<u64>, ObjectId)]>,
    /// Whether this is a partitioned table, which has no storage.
    pub(super) is_partitioned: bool,
    pub(super) standing: Standing,
}

/// One use of a relfilenode: the LSN range in which the file existed, and its relation if known.
#[derive(Clone, Debug)]
pub(super) struct FileOwner {
    pub(super) lsns: Range<u64>,
    pub(super) object: Option<ObjectId>,
}

/// Says which relation, under which name, each of a cluster's relfilenodes belonged to throughout a
/// range of WAL. `Names::default()` knows no relation.
#[derive(Clone, Debug, Default)]
pub struct Names {
    pub(super) range: Range<u64>,
    pub(super) objects: Vec<Object>,
    pub(super) files: HashMap<Relation, Vec<FileOwner>>,
    /// The system catalogs by OID, which is also the relfilenode that `initdb` gave each.
    pub(super) built_in: HashMap<Oid, ObjectId>,
    pub(super) databases: BTreeMap<Oid, String>,
    /// Relation names that occur in several databases, and so are shown with their database.
    pub(super) ambiguous: HashSet<Box<str>>,
    /// The parents of each table that was a child by plain inheritance at some time in the range.
    pub(super) inherits: HashMap<ObjectId, Vec<ObjectId>>,
    /// The sequences of each table's serial and identity columns, as far as they are known.
    pub(super) owned_sequences: HashMap<ObjectId, Vec<ObjectId>>,
    pub(super) settings: Settings,
    pub(super) ddl: Vec<Ddl>,
    pub(super) system_id: Option<u64>,
    pub(super) has_source: bool,
    /// Whether some of the WAL between the directory's catalogs and the range was missing.
    pub(crate) lacks_wal: bool,
    pub(super) warnings: Vec<Error>,
    /// Why a list of DDL events may be incomplete. This warning does not imply damage: a
    /// transaction that began before the start of the WAL is enough to cause it.
    pub(crate) event_warning: Option<Error>,
}

/// A relation as of one LSN. Its names are quoted as in SQL, with control characters escaped.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("{}", self.label())]
pub struct Name<'n> {
    names: &'n Names,
    pub(crate) id: ObjectId,
    pub(crate) database: Oid,
    lsn: u64,
    text: &'n str,
}

impl<'n> Name<'n> {
    fn object(&self) -> &'n Object {
        &self.names.objects[self.id]
    }

    /// The name with its schema: `public.orders`. With WAL alone, the schema may be unknown.
    pub fn name(&self) -> &'n str {
        self.text
    }

    /// `table`, `index`, `toast`, `sequence` or `materialized view`.
    pub fn kind(&self) -> Option<&'n str> {
        self.object().kind.as_deref()
    }

    /// The table that an index or a TOAST relation belongs to.
    pub fn table(&self) -> Option<Self> {
        self.names.name(self.object().table?, self.database, self.lsn)
    }

    /// The database's name. It is `None` for a shared catalog, or if the name is unknown.
    pub fn database(&self) -> Option<&'n str> {
        self.names.database_name(self.database)
    }

    pub(crate) fn standing(&self) -> &'n Standing {
        &self.object().standing
    }

    /// Whether the relation still has this name, as far as is known. It is false only if the latest
    /// catalogs show another name, as after a rename that is later than the analyzed WAL.
    pub(crate) fn is_called_so_now(&self) -> bool {
        match self.standing() {
            Standing::Free(now) => {
                now.strip_suffix(self.text).is_some_and(|rest| rest.ends_with('.'))
            }
            _ => true,
        }
    }

    /// The sequences of this table's serial and identity columns, as far as they are known.
    pub(crate) fn sequences(self) -> impl Iterator<Item = Self> {
        let ids = self.names.owned_sequences.get(&self.id).into_iter().flatten();
        ids.filter_map(move |&id| self.names.name(id, self.database, self.lsn))
    }

    /// The root of the partition tree, or `None` if this relation is not a partition.
    pub(crate) fn partitioned_table(&self) -> Option<ObjectId> {
        self.object().partition_of.and_then(|parent| self.names.lineage(parent).last())
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.object().database.is_none()
    }

    /// A key that tells apart relations of the same name in different databases or unnamed schemas.
    pub(crate) fn key(&self) -> (Oid, Option<Oid>, &'n str) {
        (self.database, self.unnamed_schema(), self.text)
    }

    fn unnamed_schema(&self) -> Option<Oid> {
        // A dot separates a schema only outside double quotes, and every second piece is outside.
        let has_schema = || self.text.split('"').step_by(2).any(|bare| bare.contains('.'));
        self.object().unnamed_schema.filter(|_| !has_schema())
    }

    /// Whether relations in several databases have this name.
    pub(crate) fn is_ambiguous(&self) -> bool {
        let is_built_in = self.is_built_in() && self.database != Oid(0);
        self.names.ambiguous.contains(self.text) || (is_built_in && self.names.databases.len() > 1)
    }

    /// The relation's name, prefixed with its database if the name occurs in several databases.
    pub fn short_label(&self) -> String {
        let is_ambiguous = self.is_ambiguous();
        let name = match self.database() {
            Some(database) if is_ambiguous => format!("{database}.{}", self.text),
            None if is_ambiguous => format!("{} (database {})", self.text, self.database),
            _ => self.text.to_owned(),
        };
        match self.unnamed_schema() {
            Some(schema) => format!("{name} (schema name unknown, schema OID {schema})"),
            None => name,
        }
    }

    /// The [short label](Self::short_label), followed by the table that an index or a TOAST
    /// relation belongs to: `public.orders_pkey (index of public.orders)`.
    pub fn label(&self) -> String {
        let (label, kind) = (self.short_label(), self.kind().unwrap_or("part"));
        let Some(table) = self.table() else { return label };
        format!("{label} ({kind} of {})", table.text)
    }
}

impl Names {
    /// The relation that owned a file at `lsn`, under the name that it had then.
    pub fn at(&self, relation: Relation, lsn: Lsn) -> Option<Name<'_>> {
        self.name(self.object_at(relation, lsn.0)?.0, relation.database, lsn.0)
    }

    /// The relation that owned a file at `lsn`, under the last name that it had in the range while
    /// it owned that file.
    pub fn last(&self, relation: Relation, lsn: Lsn) -> Option<Name<'_>> {
        let (id, until) = self.object_at(relation, lsn.0)?;
        self.name(id, relation.database, until.min(self.range.end).saturating_sub(1))
    }

    /// A file's last name in the range, or `None` if several relations used its relfilenode.
    pub fn get(&self, relation: Relation) -> Option<Name<'_>> {
        let mut owners = self.owners_in_range(relation);
        let Some(last) = owners.next_back() else {
            return self.last(relation, Lsn(self.range.start));
        };
        self.last(relation, Lsn(last.lsns.start))
            .filter(|_| owners.all(|other| other.object == last.object))
    }

    /// The text to show for a file: its [label](Name::label), or `tablespace/database/relfilenode`
    /// if it has no name.
    pub fn label(&self, relation: Relation) -> String {
        self.get(relation).map_or_else(|| relation.to_string(), |name| name.label())
    }

    /// A database's name as of the end of the range.
    pub fn database_name(&self, database: Oid) -> Option<&str> {
        self.databases.get(&database).map(String::as_str)
    }

    /// Whether any names came from a data directory, a base backup, a server or a names file. It is
    /// false if the WAL was the only source.
    pub fn has_source(&self) -> bool {
        self.has_source
    }

    /// Why names may be missing or out of date.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// Lists the files that existed at the end of the range, in the form of a names file.
    pub fn to_list(&self) -> NameList {
        let lsn = Lsn(self.range.end.saturating_sub(1));
        let entry = |(&relation, owners): (&Relation, &Vec<FileOwner>)| {
            let name = self
                .at(relation, lsn)
                .filter(|_| owners.iter().any(|it| it.lsns.contains(&lsn.0)))?;
            let parents = self.lineage(name.id).skip(1).filter(|_| name.object().table.is_none());
            let inherits = self.inherits.get(&name.id).into_iter().flatten();
            let inherits = inherits.filter_map(|&id| self.objects[id].oid);
            Some(Listed {
                relation,
                name: name.text.to_owned(),
                kind: name.kind().map(String::from),
                table: name.table().map(|table| table.text.to_owned()),
                database: name.database().map(String::from),
                oid: name.object().oid,
                schema_oid: name.object().schema,
                inherits: BTreeSet::from_iter(inherits).into_iter().collect(),
                obstacle: None,
                owned_by: None,
                partition_of: parents
                    .map_while(|id| Some(self.last_name(id, relation.database)?.text.to_owned()))
                    .collect(),
            })
        };
        let mut entries: Vec<_> = self.files.iter().filter_map(entry).collect();
        entries.sort_unstable_by_key(|entry| entry.relation);
        NameList {
            entries,
            system_id: self.system_id,
            warnings: self.warnings.clone(),
            ..NameList::default()
        }
    }

    /// Adds up the values of files whose relations have the same name, such as a table's files from
    /// before and after a `TRUNCATE`. Each sum is keyed by the first of its files in `values`.
    pub fn merge<T: AddAssign>(
        &self,
        values: impl IntoIterator<Item = (Relation, T)>,
    ) -> Vec<(Relation, T)> {
        let (mut merged, mut indexes) = (Vec::<(Relation, T)>::new(), HashMap::default());
        for (relation, value) in values {
            let key = self.get(relation).map(|name| name.key()).ok_or(relation);
            match *indexes.entry(key).or_insert(merged.len()) {
                index if index == merged.len() => merged.push((relation, value)),
                index => merged[index].1 += value,
            }
        }
        merged
    }

    pub(crate) fn object_id(&self, relation: Relation, lsn: Lsn) -> Option<ObjectId> {
        self.object_at(relation, lsn.0).map(|(id, _)| id)
    }

    /// Each file that belongs to a single named relation in the range, in no particular order.
    pub(crate) fn files_in_range(&self) -> impl Iterator<Item = (Relation, Name<'_>)> {
        let files = self.files.keys().filter(|&&file| self.owners_in_range(file).next().is_some());
        files.filter_map(|&file| Some((file, self.get(file)?)))
    }

    pub(crate) fn is_partitioned(&self, id: ObjectId) -> bool {
        self.objects[id].is_partitioned
    }

    /// Whether the last file with this relfilenode is dropped in the WAL that was read for names.
    pub(crate) fn is_dropped(&self, file: Relation) -> bool {
        let last = self.files.get(&file).and_then(|owners| owners.last());
        last.is_some_and(|last| last.lsns.end != u64::MAX)
    }

    /// The server's settings, as far as the source of the names has them.
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn ddl(&self) -> &[Ddl] {
        &self.ddl
    }

    pub(super) fn owners_in_range(
        &self,
        relation: Relation,
    ) -> impl DoubleEndedIterator<Item = &FileOwner> {
        let overlaps = |owner: &&FileOwner| {
            owner.lsns.start < self.range.end && self.range.start < owner.lsns.end
        };
        self.files.get(&relation).into_iter().flatten().filter(overlaps)
    }

    /// The relation that owned the file at `lsn`, and the LSN at which that ownership ended.
    pub(super) fn object_at(&self, relation: Relation, lsn: u64) -> Option<(ObjectId, u64)> {
        let owners = self.files.get(&relation).map_or(&[][..], Vec::as_slice);
        let owner = owners
            .get(owners.partition_point(|owner| owner.lsns.end <= lsn))
            .filter(|it| it.lsns.contains(&lsn));
        let built_in = || self.built_in.get(&relation.filenode).copied();
        let id = owner.and_then(|owner| owner.object).or_else(built_in)?;
        Some((id, owner.map_or(u64::MAX, |it| it.lsns.end)))
    }

    pub(crate) fn name(&self, id: ObjectId, database: Oid, lsn: u64) -> Option<Name<'_>> {
        let text = as_of(&self.objects[id].names, lsn)?.as_deref()?;
        Some(Name { names: self, id, database, lsn, text })
    }

    pub(super) fn last_name(&self, id: ObjectId, database: Oid) -> Option<Name<'_>> {
        self.name(id, database, self.range.end.saturating_sub(1))
    }

    /// The table that a file's totals are reported under: the last relation with a known name on
    /// the path from an index or TOAST to its table, and from a partition to its root. The file's
    /// own relation need not have a known name.
    pub(crate) fn whole_table_at(&self, relation: Relation, lsn: Lsn) -> Option<Name<'_>> {
        let (id, _) = self.object_at(relation, lsn.0)?;
        self.lineage(id).filter_map(|id| self.last_name(id, relation.database)).last()
    }

    /// Like [`lineage`](Self::lineage), but follows the partition parents as they were at `lsn`.
    pub(crate) fn lineage_at(&self, id: ObjectId, lsn: Lsn) -> impl Iterator<Item = ObjectId> {
        let parent = move |&id: &ObjectId| {
            let Object { table, partition_of, attachments, .. } = &self.objects[id];
            let attachment = attachments.iter().find(|(lsns, _)| lsns.contains(&lsn.0));
            let then = attachment.map(|(_, parent)| *parent);
            table.or(then).or(partition_of.filter(|_| attachments.is_empty()))
        };
        std::iter::successors(Some(id), parent).take(MAX_PARTITION_DEPTH)
    }

    /// Yields `id`, then its table if it is an index or TOAST, then that table's partition
    /// ancestors.
    pub(super) fn lineage(&self, id: ObjectId) -> impl Iterator<Item = ObjectId> {
        let parent = |&id: &ObjectId| self.objects[id].table.or(self.objects[id].partition_of);
        std::iter::successors(Some(id), parent).take(MAX_PARTITION_DEPTH)
    }
}
