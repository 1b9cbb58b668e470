//! Copies a database's catalog rows at `CREATE DATABASE`, and adds them to the history on demand.

use foldhash::HashMap;

use super::copies::{CopiedCatalogs, Directory};
use super::version::{Birth, Death, LinePointer, Version};
use super::{History, Mapping};
use crate::catalog::input::row::Followed;
use crate::rmgr::database::FileCopy;
use crate::types::Relation;

impl History {
    pub(super) fn copy_database(&mut self, lsn: u64, copy: FileCopy) {
        self.bound_database(copy.tablespace, copy.database, lsn, true);
        let source = (copy.source_tablespace, copy.source_database);
        self.add_copied_rows(source);
        let is_source = |file: &Relation| (file.tablespace, file.database) == source;
        let copy_of = |file: Relation| Relation {
            tablespace: copy.tablespace,
            database: copy.database,
            ..file
        };
        let mappings = self.mappings.iter().filter(|it| is_source(&it.file));
        let mappings = mappings.map(|it| Mapping { file: copy_of(it.file), lsn, ..*it });
        self.mappings.extend(Vec::from_iter(mappings));

        let mut pointers = Vec::new();
        for (&file, pages) in self.pointers.iter().filter(|(file, _)| is_source(file)) {
            for (&number, page) in pages {
                for (offset, pointer) in (0..).zip(page) {
                    pointers.extend(pointer.map(|it| ((copy_of(file), number, offset), it)));
                }
            }
        }
        pointers.sort_unstable_by_key(|(place, _)| *place);
        let (mut copied, mut indexes) = (CopiedCatalogs::default(), HashMap::default());
        for (place, pointer) in pointers {
            let version = pointer.version.and_then(|id| {
                let version = self.versions[id].copied_to(place.0, lsn);
                let is_dead = version.birth == Birth::Aborted || version.death == Death::Earlier;
                (!is_dead).then(|| {
                    *indexes.entry(id).or_insert_with(|| {
                        copied.rows.push((version, None));
                        copied.rows.len() - 1
                    })
                })
            });
            copied.pointers.insert(place, LinePointer { version, ..pointer });
        }
        if !copied.pointers.is_empty() {
            self.copies.insert((copy.tablespace, copy.database), copied);
        }
    }

    /// Adds all the catalog rows of a copied database to the history.
    pub(super) fn add_copied_rows(&mut self, directory: Directory) {
        let Some(copied) = self.copies.get(&directory) else { return };
        let mut places = Vec::from_iter(copied.pointers.keys().copied());
        places.sort_unstable();
        for (file, number, offset) in places {
            self.pointer_in(file, number, offset);
        }
        self.copies.remove(&directory);
    }

    /// Handles the drop of a copied database. Only its schemas and the rows of the relations that
    /// were used in it are added to the history.
    pub(super) fn drop_copy(&mut self, directory: Directory) {
        let Some(mut copied) = self.copies.remove(&directory) else { return };
        let used = copied.used_relations(&self.written_files);
        for index in 0..copied.rows.len() {
            let Version { catalog, row, .. } = &copied.rows[index].0;
            if *catalog == Followed::Namespace || row.oid().is_some_and(|oid| used.contains(&oid)) {
                copied.add_to(&mut self.versions, index);
            }
        }
    }
}
