//! The versions of the catalogs' rows, and lookups among them at an LSN.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashSet;

use super::files::Directories;
use super::row::{Attribute, Class, IndexRow, Named, RawName, Row, TypeRow};
use crate::catalog::spelling::{Spelling, decode_name, is_called};
use crate::format::version::Dialect;
use crate::types::{Lsn, Oid, Relation};

/// The OIDs of a database and of an object in it.
pub(in crate::rows) type ObjectKey = (Oid, Oid);

/// An LSN after every record. A lookup at it sees the catalogs as of the end of the WAL that was
/// read.
pub(in crate::rows) const AT_THE_END: Lsn = Lsn(u64::MAX - 1);

/// The schemas that `initdb` makes, for when pg_namespace is not at hand.
const BUILT_IN_SCHEMAS: [(u32, &str); 2] = [(11, "pg_catalog"), (99, "pg_toast")];

/// The versions of one catalog's rows. The key is the database, the OID that rows are looked up by
/// (such as `attrelid`), and a number that tells apart the rows of that OID (such as `attnum`).
/// Each row's versions are sorted by the LSN at which they became current.
struct Versions<T>(BTreeMap<(Oid, Oid, u32), Vec<Version<T>>>);

/// One version of a catalog row, with the range of LSNs in which it was current.
type Version<T> = (Range<Lsn>, T);

impl<T> Default for Versions<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Versions<T> {
    fn add(&mut self, key: (Oid, Oid, u32), lsns: &Range<Lsn>, row: T) {
        let versions = self.0.entry(key).or_insert_with(|| Vec::with_capacity(1));
        versions.push((lsns.clone(), row));
    }

    /// For each catalog row of an object, the last part of its key (such as `attnum`) and its
    /// versions.
    fn of(&self, (database, oid): ObjectKey) -> impl Iterator<Item = (u32, &[(Range<Lsn>, T)])> {
        self.0
            .range((database, oid, 0)..=(database, oid, u32::MAX))
            .map(|((.., number), versions)| (*number, &versions[..]))
    }
}

/// What the catalogs in `layouts.txt` held at each LSN.
pub(in crate::rows) struct Definitions {
    pub(in crate::rows) dialect: &'static Dialect,
    pub(in crate::rows) directories: Directories,
    /// The files of the mapped catalogs, which are in `pg_filenode.map` and have relfilenode 0 in
    /// pg_class.
    pub(in crate::rows) mapped_files: HashSet<Relation>,
    /// Whether the catalogs were read in full from a backup or data directory that has no catalog
    /// page newer than the WAL. If so, a row that is not here did not exist.
    pub(in crate::rows) has_whole_catalogs: bool,
    spelling: Spelling,
    classes: Versions<Class>,
    /// The OID of the relation that owns each file, keyed by database, relfilenode and tablespace.
    owners: Versions<Oid>,
    attributes: Versions<Attribute>,
    types: Versions<TypeRow>,
    indexes: Versions<IndexRow>,
    labels: Versions<RawName>,
    /// The subtype of each range and multirange.
    subtypes: Versions<Oid>,
    schemas: Versions<RawName>,
    children: Versions<()>,
    parents: Versions<()>,
    databases: Versions<(RawName, u32)>,
    configurations: Versions<Named>,
}

impl Definitions {
    /// Indexes catalog rows for lookup. Each comes with its database and the LSNs at which it was
    /// current.
    pub(super) fn new(
        dialect: &'static Dialect,
        directories: Directories,
        mut rows: Vec<(Oid, Range<Lsn>, Row)>,
    ) -> Self {
        let (classes, owners, attributes, types, indexes, labels) = Default::default();
        let (subtypes, schemas, children, parents, databases, configurations) = Default::default();
        let (spelling, mapped_files) = (Spelling::of(dialect.version), HashSet::default());
        let mut all = Self {
            dialect,
            directories,
            mapped_files,
            has_whole_catalogs: false,
            spelling,
            classes,
            owners,
            attributes,
            types,
            indexes,
            labels,
            subtypes,
            schemas,
            children,
            parents,
            databases,
            configurations,
        };
        rows.sort_by_key(|(_, lsns, _)| (lsns.start, lsns.end));
        rows.into_iter().for_each(|(database, lsns, row)| all.add(database, &lsns, row));
        all
    }

    fn add(&mut self, database: Oid, lsns: &Range<Lsn>, row: Row) {
        match row {
            Row::Class(class) => {
                if let Some(file) = self.file_of(database, &class) {
                    self.owners.add((database, file.filenode, file.tablespace.0), lsns, class.oid);
                }
                self.classes.add((database, class.oid, 0), lsns, class);
            }
            Row::Attribute(it) => {
                self.attributes.add((database, it.table, it.number as u32), lsns, it)
            }
            Row::Type(it) => self.types.add((database, it.oid, 0), lsns, it),
            Row::Index(it) => self.indexes.add((database, it.table, it.oid.0), lsns, it),
            Row::Label { of_type, oid, label } => {
                self.labels.add((database, of_type, oid.0), lsns, label)
            }
            Row::Range { range, multirange, subtype } => {
                multirange
                    .into_iter()
                    .chain([range])
                    .for_each(|oid| self.subtypes.add((database, oid, 0), lsns, subtype));
            }
            Row::Schema(oid, name) => self.schemas.add((database, oid, 0), lsns, name),
            Row::Inherits { child, parent } => {
                self.children.add((database, parent, child.0), lsns, ());
                self.parents.add((database, child, parent.0), lsns, ());
            }
            Row::Database { oid, name, encoding } => {
                self.databases.add((oid, Oid(0), 0), lsns, (name, encoding))
            }
            Row::Configuration(it) => {
                self.configurations.add((database, Oid(0), it.oid.0), lsns, it)
            }
        }
    }

    /// A relation's file, with tablespace 0 if it is in its database's default tablespace. `None`
    /// if its relfilenode is 0, as for a view or a mapped catalog.
    pub(in crate::rows) fn file_of(&self, database: Oid, class: &Class) -> Option<Relation> {
        (class.filenode != Oid(0)).then(|| {
            self.directories.normalized(Relation::new(class.tablespace, database, class.filenode))
        })
    }

    pub(in crate::rows) fn at(&self, database: Oid, lsn: Lsn) -> View<'_> {
        View { all: self, database, lsn, until: Cell::new(Lsn(u64::MAX)) }
    }

    /// Every version of every relation, with its database. A relation's versions come in order.
    pub(in crate::rows) fn classes(&self) -> impl Iterator<Item = (Oid, &Range<Lsn>, &Class)> {
        self.classes.0.iter().flat_map(|((database, ..), versions)| {
            versions.iter().map(|(lsns, class)| (*database, lsns, class))
        })
    }

    /// The versions of one relation, in order.
    pub(in crate::rows) fn versions_of(
        &self,
        key: ObjectKey,
    ) -> impl Iterator<Item = &(Range<Lsn>, Class)> {
        self.classes.of(key).flat_map(|(_, versions)| versions)
    }

    /// The tables that had the name `typed`, as a user gave it to walstat, at any LSN of the known
    /// history. Each comes with the LSN range of its last pg_class version under that name. If no
    /// name matches exactly, lower case is tried.
    pub(in crate::rows) fn tables_called(&self, typed: &str) -> BTreeMap<ObjectKey, Range<Lsn>> {
        let called = |typed: &str| {
            let is_it = |(database, lsns, class): &(Oid, &Range<Lsn>, &Class)| {
                let view = self.at(*database, Lsn(lsns.end.0.saturating_sub(1)));
                b"rpmf".contains(&class.kind)
                    && is_called(&view.spelled(class), view.database_name().as_deref(), typed)
            };
            BTreeMap::from_iter(
                self.classes()
                    .filter(is_it)
                    .map(|(database, lsns, class)| ((database, class.oid), lsns.clone())),
            )
        };
        Some(called(typed.trim()))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| called(&typed.trim().to_lowercase()))
    }

    /// The versions of one of a table's attributes, in order.
    pub(in crate::rows) fn attribute_versions(
        &self,
        table: ObjectKey,
        number: i16,
    ) -> &[(Range<Lsn>, Attribute)] {
        self.attributes.0.get(&(table.0, table.1, number as u32)).map_or(&[], |versions| versions)
    }

    /// The last version of each index that a table has had.
    pub(in crate::rows) fn indexes_ever(
        &self,
        table: ObjectKey,
    ) -> impl Iterator<Item = &IndexRow> {
        self.indexes.of(table).filter_map(|(_, versions)| Some(&versions.last()?.1))
    }

    /// The last pg_attribute row of each column that a table has had. For a dropped column it is
    /// the last version before the drop, which still has the column's name and type.
    pub(in crate::rows) fn attributes_ever(
        &self,
        table: ObjectKey,
    ) -> impl Iterator<Item = &Attribute> {
        self.attributes.of(table).filter_map(|(_, versions)| {
            versions.iter().map(|(_, it)| it).rfind(|it| !it.is_dropped)
        })
    }

    /// The relations that have ever been partitions or children of this one.
    pub(in crate::rows) fn children_ever(&self, key: ObjectKey) -> impl Iterator<Item = ObjectKey> {
        self.children.of(key).map(move |(child, _)| (key.0, Oid(child)))
    }
}

/// One database's catalogs at one LSN.
pub(in crate::rows) struct View<'d> {
    pub(in crate::rows) all: &'d Definitions,
    pub(in crate::rows) database: Oid,
    lsn: Lsn,
    until: Cell<Lsn>,
}

impl<'d> View<'d> {
    /// The LSN up to which (exclusive) all the lookups made so far through this view give the same
    /// answers. A caller can cache what it built from them until then.
    pub(in crate::rows) fn until(&self) -> Lsn {
        self.until.get()
    }

    fn current<T>(&self, versions: &'d [(Range<Lsn>, T)]) -> Option<&'d T> {
        let (earlier, later) =
            versions.split_at(versions.partition_point(|(lsns, _)| lsns.start <= self.lsn));
        // Versions of a row overlap only while its catalog is rewritten, as by `VACUUM FULL`, when
        // the row is in both the old and the new file. So it is enough to try the last few
        // versions.
        let current = earlier.iter().rev().take(4).find(|(lsns, _)| self.lsn < lsns.end);
        let changes = later
            .first()
            .map(|(lsns, _)| lsns.start)
            .into_iter()
            .chain(current.map(|(lsns, _)| lsns.end));
        self.until.set(changes.fold(self.until.get(), Lsn::min));
        current.map(|(_, row)| row)
    }

    fn rows<T>(&self, of: &'d Versions<T>, oid: Oid) -> impl Iterator<Item = (u32, &'d T)> {
        of.of((self.database, oid))
            .filter_map(|(number, versions)| Some((number, self.current(versions)?)))
    }

    fn row<T>(&self, of: &'d Versions<T>, oid: Oid) -> Option<&'d T> {
        self.rows(of, oid).next().map(|(_, row)| row)
    }

    pub(in crate::rows) fn class(&self, oid: Oid) -> Option<&'d Class> {
        self.row(&self.all.classes, oid)
    }

    /// Every relation of the database.
    pub(in crate::rows) fn classes(&self) -> impl Iterator<Item = &'d Class> {
        let all = self
            .all
            .classes
            .0
            .range((self.database, Oid(0), 0)..=(self.database, Oid(u32::MAX), 0));
        all.filter_map(|(_, versions)| self.current(versions))
    }

    /// The relation that owns a file. The file must have tablespace 0 for its database's default,
    /// as `Directories::normalized` gives it.
    pub(in crate::rows) fn owner_of(&self, file: Relation) -> Option<&'d Class> {
        let (_, oid) = self
            .rows(&self.all.owners, file.filenode)
            .find(|(tablespace, _)| *tablespace == file.tablespace.0)?;
        self.class(*oid)
    }

    /// A relation's attributes in order, with the dropped ones. `None` unless all are at hand.
    pub(in crate::rows) fn attributes(&self, class: &Class) -> Option<Vec<&'d Attribute>> {
        let all = Vec::from_iter(
            self.rows(&self.all.attributes, class.oid)
                .map(|(_, it)| it)
                .filter(|it| it.number <= class.column_count),
        );
        (all.len() == usize::try_from(class.column_count).ok()?).then_some(all)
    }

    pub(in crate::rows) fn type_row(&self, oid: Oid) -> Option<&'d TypeRow> {
        self.row(&self.all.types, oid)
    }

    pub(in crate::rows) fn indexes(&self, table: Oid) -> impl Iterator<Item = &'d IndexRow> {
        self.rows(&self.all.indexes, table).map(|(_, index)| index)
    }

    pub(in crate::rows) fn labels(&self, of_type: Oid) -> impl Iterator<Item = (Oid, RawName)> {
        self.rows(&self.all.labels, of_type).map(|(oid, label)| (Oid(oid), label.clone()))
    }

    pub(in crate::rows) fn subtype(&self, range: Oid) -> Option<Oid> {
        self.row(&self.all.subtypes, range).copied()
    }

    pub(in crate::rows) fn configurations(&self) -> impl Iterator<Item = &'d Named> {
        self.rows(&self.all.configurations, Oid(0)).map(|(_, it)| it)
    }

    pub(in crate::rows) fn children(&self, table: Oid) -> impl Iterator<Item = Oid> {
        self.rows(&self.all.children, table).map(|(child, _)| Oid(child))
    }

    pub(in crate::rows) fn parent(&self, table: Oid) -> Option<Oid> {
        self.rows(&self.all.parents, table).next().map(|(parent, _)| Oid(parent))
    }

    pub(in crate::rows) fn schema(&self, oid: Oid) -> Option<&'d [u8]> {
        let built_in = || {
            BUILT_IN_SCHEMAS
                .iter()
                .find(|(number, _)| *number == oid.0)
                .map(|(_, name)| name.as_bytes())
        };
        self.row(&self.all.schemas, oid).map(|name| &name[..]).or_else(built_in)
    }

    /// The database's encoding, as the number in `pg_database.encoding`.
    pub(in crate::rows) fn encoding(&self) -> Option<u32> {
        self.row(&self.all.databases, Oid(0)).map(|(_, encoding)| *encoding)
    }

    pub(in crate::rows) fn database_name(&self) -> Option<String> {
        self.row(&self.all.databases, Oid(0))
            .map(|(name, _)| self.all.spelling.identifier(name, None))
    }

    /// A name in UTF-8, without quotes.
    pub(in crate::rows) fn decoded(&self, name: &[u8]) -> String {
        decode_name(name, self.encoding())
    }

    /// A name as `quote_ident` gives it, made safe to print.
    pub(in crate::rows) fn quoted(&self, name: &[u8]) -> String {
        self.all.spelling.identifier(name, self.encoding())
    }

    /// A relation's name, with its schema if that is known, as the other commands print it.
    pub(in crate::rows) fn spelled(&self, class: &Class) -> String {
        Vec::from_iter(
            self.schema(class.schema)
                .into_iter()
                .chain([&class.name[..]])
                .map(|part| self.quoted(part)),
        )
        .join(".")
    }
}
