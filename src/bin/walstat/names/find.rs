//! Finds the tables and databases that a user names.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use walstat::{Oid, Relation};

use super::Names;

/// Whether `typed` names this, with or without its schema, quotes and letter case.
fn is_called(name: &str, typed: &str) -> bool {
    let bare = |text: &str| text.replace('"', "");
    let (name, typed) = (bare(name), bare(typed.trim()));
    let is_typed = |name: &str| name == typed || name == typed.to_lowercase();
    is_typed(&name) || name.split_once('.').is_some_and(|(_, rest)| is_typed(rest))
}

impl Names {
    fn missing<T>(&self, what: &str, typed: &str, numbers: &str) -> Result<T> {
        ensure!(
            !self.entries.is_empty(),
            "to give the {what} `{typed}` by name, add --dsn or --names; or give {numbers}"
        );
        bail!("there is no {what} `{typed}` among the names")
    }

    /// The files of these tables, with those of their indexes and TOAST.
    pub fn find_tables(&self, typed: &[String]) -> Result<BTreeSet<Relation>> {
        let mut relations = BTreeSet::new();
        for typed in typed {
            let numbers = typed.parse::<Relation>().ok();
            let typed = numbers
                .and_then(|relation| self.entries.get(&relation))
                .map_or(typed, |entry| &entry.name);
            let found: Vec<_> = (self.entries.iter())
                .filter(|(relation, _)| {
                    numbers.is_none_or(|numbers| numbers.database() == relation.database())
                })
                .filter(|(_, entry)| {
                    entry.table.iter().chain([&entry.name]).any(|name| is_called(name, typed))
                })
                .map(|(relation, _)| *relation)
                .chain(numbers)
                .collect();
            if found.is_empty() {
                return self.missing("table", typed, "tablespace/database/relfilenode");
            }
            relations.extend(found);
        }
        Ok(relations)
    }

    fn databases(&self) -> impl Iterator<Item = (Oid, &str)> {
        self.entries
            .iter()
            .filter_map(|(relation, entry)| Some((relation.database(), entry.database.as_deref()?)))
    }

    pub fn find_database(&self, typed: &str) -> Result<Oid> {
        let by_name = || {
            self.databases()
                .find(|(_, name)| name.trim_matches('"') == typed.trim_matches('"'))
                .map(|(oid, _)| oid)
        };
        typed
            .parse()
            .ok()
            .map(Oid::new)
            .or_else(by_name)
            .map_or_else(|| self.missing("database", typed, "its OID"), Ok)
    }

    pub fn database_label(&self, database: Oid) -> String {
        let name = self.databases().find(|(oid, _)| *oid == database);
        name.map_or_else(|| database.to_string(), |(oid, name)| format!("{name} ({oid})"))
    }
}
