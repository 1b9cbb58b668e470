//! The options that say where relation names come from, and which tables to report on.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use walstat::Query;
use walstat::catalog::NameList;

use crate::output::tell;

// Where names come from, and which tables are wanted.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Tables")]
pub struct NameSource {
    /// Count only this table, including its earlier relfilenodes, indexes, TOAST, partitions and
    /// inheritance children
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    table: Vec<String>,

    /// Read relation names from this data directory or base backup: a path, a label, `latest`, or
    /// `auto` for the newest backup before the range [default: the data directory or the repository
    /// whose WAL is read]
    #[arg(long, value_name = "PATH")]
    pub catalog: Option<PathBuf>,

    /// Read relation names from a file that `walstat names` wrote
    #[arg(long, value_name = "FILE", conflicts_with = "dsn")]
    names: Option<PathBuf>,

    /// Ask this server for relation names; '' connects using the PG* variables
    #[arg(long, value_name = "CONNINFO")]
    dsn: Option<String>,
}

// Where the definitions of tables' columns come from.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Tables")]
pub struct DefinitionSource {
    /// Read the tables' definitions, and TOAST values that the WAL lacks, from this data directory
    /// or base backup: a path, a label, `latest` or `auto` [default: the data directory or the
    /// repository whose WAL is read]
    #[arg(long, value_name = "PATH")]
    pub catalog: Option<PathBuf>,
}

impl DefinitionSource {
    pub fn add_to(&self, query: Query, tables: &[String]) -> Query {
        self.catalog.iter().fold(tables.iter().fold(query, Query::table), Query::catalog)
    }
}

/// The [`NameSource`] options, with the names from `--names` or `--dsn` loaded.
#[derive(Clone, Debug)]
pub struct Naming {
    source: NameSource,
    list: Option<Arc<NameList>>,
}

impl NameSource {
    pub fn picks_tables(&self) -> bool {
        !self.table.is_empty()
    }

    pub fn load(&self) -> Result<Naming> {
        let list = match (&self.names, &self.dsn) {
            (Some(path), _) => Some(NameList::from_file(path)?),
            (None, Some(dsn)) => Some(NameList::from_server(dsn)?),
            (None, None) => None,
        };
        list.iter().flat_map(NameList::warnings).for_each(|warning| tell("warning", warning));
        Ok(Naming { source: self.clone(), list: list.map(Arc::new) })
    }
}

impl Naming {
    /// Adds the table filter and the sources of names to a query. A names file from another cluster
    /// is an error. Another cluster's names from `--dsn` are only skipped, because the server may
    /// have been through pg_upgrade since the WAL was written.
    pub fn add_to(&self, query: Query) -> Query {
        let mut query = self.source.table.iter().fold(query, Query::table);
        if let Some(path) = &self.source.catalog {
            query = query.catalog(path);
        }
        if let Some(list) = &self.list {
            query = query.names(Arc::clone(list));
        }
        query.skip_foreign_names(self.source.dsn.is_some())
    }

    /// Fails if the names file belongs to neither of the two clusters being compared.
    pub fn ensure_either(&self, system_ids: [Option<u64>; 2]) -> Result<()> {
        if let Some(path) = &self.source.names
            && let Some(id) = self.list.as_ref().and_then(|list| list.system_id())
            && system_ids.iter().all(|side| side.is_some_and(|side| side != id))
        {
            bail!(
                "{}: the names come from another cluster, {id}, which matches neither side of the comparison",
                path.display()
            );
        }
        Ok(())
    }
}
