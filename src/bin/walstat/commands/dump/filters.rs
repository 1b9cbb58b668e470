//! The options that pick records.

use anyhow::{Context, Result, ensure};
use walstat::{Filter, Fork, RecordType, Relation, WalFormat, Xid};

use crate::output::tell;

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only records of this resource manager; may be repeated, and `list` prints the names
    #[arg(short, long, value_name = "NAME")]
    rmgr: Vec<String>,
    /// Only records of this type, such as COMMIT or Heap/INSERT; Heap/INSERT+ includes INSERT+INIT;
    /// may be repeated
    #[arg(long = "type", value_name = "NAME", value_delimiter = ',')]
    types: Vec<String>,
    /// Only records with this xid in their header
    #[arg(short, long)]
    xid: Option<u32>,
    /// Only records that reference this relation, given as tablespace/database/relfilenode
    #[arg(short = 'R', long, value_name = "T/D/R")]
    relation: Option<Relation>,
    /// With -R or --table: only records that reference this block number
    #[arg(short = 'B', long, value_name = "N", requires = "relations")]
    block: Option<u32>,
    /// Only records that reference a block in this fork: main, fsm, vm or init
    #[arg(short = 'F', long)]
    fork: Option<Fork>,
    /// Only records with a full-page image
    #[arg(short = 'w', long)]
    fullpage: bool,
}

impl Filters {
    /// Whether `-r list` was given.
    pub fn asks_for_list(&self) -> bool {
        self.rmgr.iter().any(|name| name.eq_ignore_ascii_case("list"))
    }

    pub fn build(&self, format: WalFormat) -> Result<Filter> {
        let mut filter = Filter::new().only_with_image(self.fullpage);
        for name in &self.rmgr {
            filter = filter.rmgr(
                name.parse().with_context(|| format!("there is no resource manager `{name}`"))?,
            );
        }
        for record_type in self.record_types(format)? {
            filter = filter.record_type(record_type);
        }
        if let Some(relation) = self.relation {
            filter = filter.relation(relation);
        }
        if let Some(xid) = self.xid {
            filter = filter.xid(Xid::new(xid));
        }
        if let Some(block) = self.block {
            filter = filter.block(block);
        }
        if let Some(fork) = self.fork {
            filter = filter.fork(fork);
        }
        Ok(filter)
    }

    fn record_types(&self, format: WalFormat) -> Result<Vec<RecordType>> {
        let mut types = Vec::new();
        for name in &self.types {
            let found = format.record_types_named(name);
            ensure!(
                !found.is_empty(),
                "PostgreSQL {} has no record type `{name}`; `walstat stats` lists the types in this WAL",
                format.version()
            );
            types.extend(found);
        }
        for name in &self.types {
            let with_init = format.record_types_named(&format!("{name}+INIT"));
            if with_init.iter().any(|it| !types.contains(it)) {
                let note = format!(
                    "--type {name} leaves out {name}+INIT, which initializes a page; {name}+ takes both"
                );
                tell("note", note);
            }
        }
        Ok(types)
    }
}
