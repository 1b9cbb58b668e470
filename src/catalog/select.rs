//! Finds the tables and databases that a user names, and restricts a fold to those tables.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::names::{Name, Names, ObjectId};
use super::spelling::is_called;
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::format::record::Record;
use crate::read::fold::{Fold, ScanStart};
use crate::types::{Lsn, Oid, Relation};

/// A set of tables, each with every relfilenode that it had, and with its indexes, TOAST,
/// partitions and inheritance children.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Each file, with the LSN ranges in which it belonged to a selected relation.
    files: HashMap<Relation, Vec<Range<u64>>>,
    /// The selected system catalogs' original relfilenodes, which are the same in every database.
    built_in: HashSet<Oid>,
    objects: HashSet<ObjectId>,
    /// The relations that match the user's text directly, without their indexes, TOAST or children.
    named: Vec<ObjectId>,
    /// The database OID (`None` for a system catalog) and the latest name of each relation in
    /// `named`.
    called: HashSet<(Option<Oid>, Box<str>)>,
}

impl Selection {
    /// Whether no file and no relation is selected.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.objects.is_empty()
    }

    /// Adds the tables of another selection, which must have been selected from the same [`Names`]
    /// value, since a selection refers to relations by their positions in that value.
    pub fn extend(&mut self, other: Self) {
        for (file, lsns) in other.files {
            self.files.entry(file).or_default().extend(lsns);
        }
        self.built_in.extend(other.built_in);
        self.objects.extend(other.objects);
        self.named.extend(other.named);
        self.called.extend(other.called);
    }

    /// Whether this file belonged to a selected relation at this LSN.
    #[inline]
    pub fn contains(&self, relation: Relation, lsn: Lsn) -> bool {
        self.files.get(&relation).is_some_and(|all| all.iter().any(|lsns| lsns.contains(&lsn.0)))
            || (relation.is_catalog() && self.built_in.contains(&relation.filenode))
    }

    /// Whether this file belonged to a selected relation at any time in the range.
    pub fn ever_contains(&self, relation: Relation) -> bool {
        self.files.contains_key(&relation) || self.built_in.contains(&relation.filenode)
    }

    /// Whether a file with this relfilenode, in any tablespace, belonged to a selected relation.
    pub(crate) fn has_filenode(&self, database: Oid, filenode: Oid) -> bool {
        self.files.keys().any(|file| (file.database, file.filenode) == (database, filenode))
    }

    /// Leaves out the files with these databases and relfilenodes.
    pub(crate) fn without_filenodes(mut self, filenodes: &[(Oid, Oid)]) -> Self {
        self.files.retain(|file, _| !filenodes.contains(&(file.database, file.filenode)));
        self
    }

    /// The files of the selected relations, except the catalog files that `initdb` made.
    pub fn files(&self) -> BTreeSet<Relation> {
        self.files.keys().copied().collect()
    }

    fn has_record(&self, record: &Record<'_>) -> bool {
        record.blocks().next().is_some_and(|block| self.contains(block.relation(), record.lsn()))
    }

    pub(crate) fn has_built_in(&self) -> bool {
        !self.built_in.is_empty()
    }

    pub(crate) fn has_object(&self, id: ObjectId) -> bool {
        self.objects.contains(&id)
    }
}

impl Names {
    /// Selects a table by its name, with or without its schema and database, or by the
    /// `tablespace/database/relfilenode` of one of its files. If no table had the name at the end
    /// of the range, the tables' former names are searched.
    pub fn select(&self, typed: &str) -> Selection {
        self.select_with(typed, &self.inherits)
    }

    /// Like [`select`](Self::select), but leaves out children by inheritance, as `SET UNLOGGED`
    /// does.
    pub(crate) fn select_without_children(&self, typed: &str) -> Selection {
        self.select_with(typed, &HashMap::default())
    }

    fn select_with(&self, typed: &str, parents: &HashMap<ObjectId, Vec<ObjectId>>) -> Selection {
        let (typed, mut selection) = (typed.trim(), Selection::default());
        let called = |typed: &str, is_former: bool| -> HashSet<ObjectId> {
            let last_word =
                typed.rsplit(['.', '"']).find(|word| !word.is_empty()).unwrap_or_default();
            let is_it = |&id: &ObjectId| {
                let object = &self.objects[id];
                let database = object.database.and_then(|database| self.database_name(database));
                let is_typed =
                    |name: &str| name.contains(last_word) && is_called(name, database, typed);
                if is_former {
                    object.names.iter().filter_map(|(_, name)| name.as_deref()).any(is_typed)
                } else {
                    self.last_name(id, Oid(0)).is_some_and(|name| is_typed(name.name()))
                }
            };
            (0..self.objects.len()).filter(is_it).collect()
        };
        let mut tables: HashSet<_> = match typed.parse::<Relation>() {
            Ok(file) => {
                selection.files.entry(file).or_default().push(0..u64::MAX);
                self.owners_in_range(file).filter_map(|owner| owner.object).collect()
            }
            Err(_) => {
                let lower = &*typed.to_lowercase();
                let attempts = [(typed, false), (lower, false), (typed, true), (lower, true)];
                let mut found =
                    attempts.into_iter().map(|(typed, is_former)| called(typed, is_former));
                found.find(|found| !found.is_empty()).unwrap_or_default()
            }
        };

        let last_name = |&id: &ObjectId| {
            Some((self.objects[id].database, self.last_name(id, Oid(0))?.name().into()))
        };
        selection.called = tables.iter().filter_map(last_name).collect();
        selection.named = tables.iter().copied().collect();
        // A child may have children of its own.
        let mut add_children = || {
            let is_new_child = |(child, parents): &(&ObjectId, &Vec<ObjectId>)| {
                !tables.contains(*child) && parents.iter().any(|parent| tables.contains(parent))
            };
            let children =
                Vec::from_iter(parents.iter().filter(is_new_child).map(|(child, _)| *child));
            tables.extend(&children);
            !children.is_empty()
        };
        while add_children() {}
        selection.objects = (0..self.objects.len())
            .filter(|&id| self.lineage(id).any(|id| tables.contains(&id)))
            .collect();
        let built_in = self.built_in.iter().filter(|(_, id)| selection.objects.contains(id));
        selection.built_in = built_in.map(|(oid, _)| *oid).collect();
        self.add_files(&mut selection);
        selection
    }

    /// Every selected relation whose name is known, including indexes, TOAST and children,
    /// unordered.
    pub(crate) fn relations_in(&self, selection: &Selection) -> impl Iterator<Item = Name<'_>> {
        selection.objects.iter().filter_map(|&id| self.last_name_of(id))
    }

    /// The relations that match the user's text directly, without their indexes, TOAST or children.
    pub(crate) fn named_in(&self, selection: &Selection) -> impl Iterator<Item = Name<'_>> {
        selection.named.iter().filter_map(|&id| self.last_name_of(id))
    }

    fn last_name_of(&self, id: ObjectId) -> Option<Name<'_>> {
        self.last_name(id, self.objects[id].database.unwrap_or_default())
    }

    /// Whether the name that the user gave matches relations in several schemas or databases.
    pub(crate) fn is_ambiguous(&self, selection: &Selection) -> bool {
        // A database that was dropped and created again has a new OID, but is still one database.
        let key = |name: Name<'_>| {
            let (database, schema, text) = name.key();
            (self.database_name(database).ok_or(database), schema, text.to_owned())
        };
        HashSet::from_iter(self.named_in(selection).map(key)).len() > 1
    }

    /// Selects one relation's own files, without those of its indexes, TOAST or children.
    pub(crate) fn select_alone(&self, id: ObjectId) -> Selection {
        let mut selection = Selection { objects: HashSet::from_iter([id]), ..Selection::default() };
        self.add_files(&mut selection);
        selection
    }

    fn add_files(&self, selection: &mut Selection) {
        for &file in self.files.keys() {
            for owner in self.owners_in_range(file) {
                if owner.object.is_some_and(|id| selection.objects.contains(&id)) {
                    selection.files.entry(file).or_default().push(owner.lsns.clone());
                }
            }
        }
    }

    /// Whether the relation `id`, or a table that it belonged to at the commit at `lsn`, is in
    /// `tables` or had the name of a selected table just before that commit. Matching by name also
    /// finds an earlier table that was dropped or renamed away.
    pub(crate) fn was_among(&self, tables: &Selection, id: ObjectId, lsn: Lsn) -> bool {
        self.lineage_at(id, lsn).any(|id| {
            let name = self.name(id, Oid(0), lsn.0.saturating_sub(1));
            tables.has_object(id)
                || name.is_some_and(|name| {
                    tables.called.contains(&(self.objects[id].database, name.name().into()))
                })
        })
    }

    /// Selects the tables with the names in `typed`. Returns `None` if `typed` is empty.
    ///
    /// # Errors
    /// If a name matches no known table.
    pub fn find_tables(&self, typed: &[String]) -> Result<Option<Selection>> {
        let mut all: Option<Selection> = None;
        for typed in typed {
            let found = Some(self.select(typed)).filter(|found| !found.is_empty());
            all.get_or_insert_default().extend(found.ok_or_else(|| self.unknown("table", typed))?);
        }
        Ok(all)
    }

    /// The error for a name that the user gave (`typed`) and that matches nothing. `what` is the
    /// kind of object: a table, an index or a database.
    pub(crate) fn unknown(&self, what: &str, typed: &str) -> Error {
        if self.has_source {
            let message = format!("there is no {what} `{typed}` among the names");
            return Error::new(ErrorKind::BadNames, message);
        }
        let numbers = if what == "database" { "OID" } else { "tablespace/database/relfilenode" };
        let message = format!("the WAL alone names no {what} `{typed}`, so give its {numbers}");
        Error::new(ErrorKind::BadNames, message).with_remedy(Remedy::Names)
    }

    /// The database with this name or this OID.
    ///
    /// # Errors
    /// If no database is known to have the name.
    pub fn find_database(&self, typed: &str) -> Result<Oid> {
        if let Ok(number) = typed.parse() {
            return Ok(Oid(number));
        }
        let is_it = |(_, name): &(&Oid, &String)| name.trim_matches('"') == typed.trim_matches('"');
        let found = self.databases.iter().rfind(is_it).map(|(oid, _)| *oid);
        found.ok_or_else(|| self.unknown("database", typed))
    }
}

/// A [`Fold`] that gives an inner fold only the records whose first block belongs to the selected
/// tables. The inner fold gets the other records through [`Fold::pass_over`].
#[derive(Clone, Debug)]
pub struct Only<F> {
    tables: Option<Arc<Selection>>,
    fold: F,
}

impl<F> Only<F> {
    /// Restricts `fold` to these tables, or with `None` gives it every record.
    pub fn new(tables: Option<Selection>, fold: F) -> Self {
        Self { tables: tables.map(Arc::new), fold }
    }

    /// Replaces the selection, as is needed when a table gets a new file in live WAL.
    pub(crate) fn select(&mut self, tables: Option<Selection>) {
        self.tables = tables.map(Arc::new);
    }

    pub(crate) fn inner_mut(&mut self) -> &mut F {
        &mut self.fold
    }

    /// Returns the inner fold.
    pub fn into_inner(self) -> F {
        self.fold
    }
}

impl<F: Fold> Fold for Only<F> {
    fn begin(&mut self, start: ScanStart<'_>) -> Result<()> {
        let is_picked =
            |file| self.tables.as_ref().is_none_or(|it| it.contains(file, start.bounds.0));
        self.fold.begin(ScanStart {
            is_wanted: &|file| is_picked(file) && (start.is_wanted)(file),
            ..start
        })
    }

    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match &self.tables {
            Some(tables) if !tables.has_record(record) => self.pass_over(record),
            _ => self.fold.record(record),
        }
    }

    #[inline(never)]
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        self.fold.pass_over(record)
    }

    fn fork(&self) -> Self {
        Self { tables: self.tables.clone(), fold: self.fold.fork() }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.fold.append(later.fold)
    }

    fn gap(&mut self, skipped: Range<Lsn>) {
        self.fold.gap(skipped);
    }

    fn held_bytes(&self) -> usize {
        self.fold.held_bytes()
    }

    fn is_done(&self) -> bool {
        self.fold.is_done()
    }
}
