//! `walstat undo`

use std::path::PathBuf;

use anyhow::{Result, bail};
use walstat::Xid;
use walstat::query::Undo;
use walstat::rows::UndoScript;

use super::Status;
use crate::args::{DefinitionSource, Input};
use crate::output::{PrivateOutput, Time, counted, tell};
use crate::views::way_back::WayBack;

/// The limit on the conflicts listed in the warning. A conflict is a row that a later transaction
/// changed again, after the transaction that is being undone.
const SHOWN_CONFLICTS: usize = 20;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// The transactions to undo, by xid, as `events`, `rows` or `transactions` list them
    #[arg(long, value_name = "XID", value_delimiter = ',', required = true)]
    xid: Vec<u32>,
    /// Undo only the changes to this table, with its partitions and inheritance children
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    table: Vec<String>,
    /// Leave out the rows in which a later transaction changed the same columns; without this, the
    /// script fails if there are any such rows
    #[arg(long)]
    skip_changed: bool,
    /// Write the script to this file, which only you can read
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    definitions: DefinitionSource,
}

fn tell_conflicts(script: &UndoScript, are_skipped: bool) {
    let (count, shown) = (script.conflict_count(), script.conflicts().iter().take(SHOWN_CONFLICTS));
    let lines = shown.map(|it| {
        format!(
            "\n{}, by transaction {}{}",
            walstat::printable(it.row()),
            it.xid(),
            Time::of(it.time()).map(|time| format!(" at {time}")).unwrap_or_default()
        )
    });
    let more = if count > SHOWN_CONFLICTS as u64 {
        "\nand more, which the top of the script lists"
    } else {
        ""
    };
    let effect = if are_skipped {
        ", which the script leaves as they are; it still undoes the changes to rows whose foreign keys refer to them"
    } else {
        ", so the script will fail and change nothing; --skip-changed leaves them out"
    };
    if count > 0 {
        tell(
            "warning",
            format_args!(
                "later transactions have changed {}{effect}:{}{more}",
                counted(count, "row"),
                String::from_iter(lines)
            ),
        );
    }
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let xids = Vec::from_iter(self.xid.iter().copied().map(Xid::new));
        let mut out = PrivateOutput::open(self.out.as_deref())?;
        let (undo, answer) = self
            .input
            .ask(self.definitions.add_to(self.input.query(), &self.table), |query| {
                query.undo(&xids)
            })?
            .take();
        let mut script = match undo {
            Undo::Script(script) => script,
            Undo::NeedsExtract(events) => {
                let way_back = WayBack::new(&self.input, self.definitions.catalog.as_deref());
                let line = |event| {
                    way_back.extract(event).unwrap_or_else(|| {
                        format!(
                            "# {} has no name here; add --catalog",
                            event.label().unwrap_or("a table")
                        )
                    })
                };
                bail!(
                    "the transaction dropped, truncated or rewrote data, which no statement takes back, so there is no script. \
                     --table undoes its changes to other tables. To get the data as it was just before, run:\n{}",
                    Vec::from_iter(events.iter().map(line)).join("\n")
                );
            }
        };
        let count = script.write(self.skip_changed, &mut out.writer)?;
        out.finish()?;
        tell_conflicts(&script, self.skip_changed);
        let database =
            script.database().map(|name| format!(" in the database {name}")).unwrap_or_default();
        let left_out = match script.changes() - count {
            0 => String::new(),
            skipped => format!(", and leaves out {skipped}"),
        };
        tell(
            "note",
            format_args!(
                "the script takes back {}{left_out}. Read it, and run it with psql -f{database}, as a superuser or with the right to set session_replication_role.",
                counted(count, "change")
            ),
        );
        Ok(answer.outcome().into())
    }
}
