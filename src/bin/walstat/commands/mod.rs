//! The commands, one module each.

#[cfg(unix)]
mod calibrate;
mod compare;
mod decoding;
mod dump;
mod events;
mod extract;
mod man;
mod names;
mod replay;
mod report;
mod rows;
mod run;
mod savings;
mod stats;
mod transactions;
mod undo;
mod updates;
mod verify;
mod whatif;

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use walstat::Outcome;

/// Reads PostgreSQL's write-ahead log and says what it costs.
///
/// Without a command, `walstat PATH...` runs `stats`. The exit status is 0 if all the WAL was read,
/// 1 if it has damage or a gap (what was read is still printed), 2 for bad usage or no readable
/// WAL, and 3 if WAL grew by more than `--max-increase` allows.
#[derive(Parser, Debug)]
#[command(name = "walstat", version, max_term_width = 100, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    stats: stats::Args,
}

// With `defer = true`, clap builds only the chosen subcommand's arguments, and does so after it has
// set the subcommand's help text. A doc comment on a struct of arguments would therefore replace
// that help text, so those structs have none.
#[derive(Subcommand, Debug)]
#[command(defer = true)]
enum Command {
    /// What is in this WAL, and how long would it take to replay?
    #[command(
        after_help = "Examples:\n  walstat stats $PGDATA --by table\n  walstat stats /archive --since '2h ago' --every 5m --by table --catalog $PGDATA"
    )]
    Stats(stats::Args),
    /// What was dropped, truncated or deleted, and where do I restore to?
    #[command(
        after_help = "Example:\n  walstat events /archive --since '1h ago' --kind drop_table,truncate,delete"
    )]
    Events(events::Args),

    /// Which rows changed, from what to what?
    #[command(
        after_help = "Examples:\n  walstat rows /var/lib/pgbackrest --table orders --where id=42\n  walstat rows $PGDATA --xid 7351 --format json"
    )]
    Rows(rows::Args),
    /// Which SQL takes this transaction back? Prints a script for psql, and never runs it
    #[command(
        after_help = "Example:\n  walstat undo /var/lib/pgbackrest --xid 7351 --out undo.sql && psql -d shop -f undo.sql"
    )]
    Undo(undo::Args),
    /// What did this table hold at an earlier time? Prints a script for psql that loads it as a new
    /// table
    #[command(
        after_help = "Examples:\n  walstat extract /var/lib/pgbackrest --table orders --before-xid 7351 --out orders.sql\n  walstat extract /archive --backup /backups/monday --table orders --until '2026-12-25 14:00'"
    )]
    Extract(extract::Args),
    /// What would make this WAL smaller, and by how much?
    #[command(
        after_help = "Examples:\n  walstat whatif $PGDATA\n  walstat whatif /archive --wal-compression zstd --max-wal-size 8GB --unlogged staging"
    )]
    Whatif(whatif::Args),
    /// Which updates changed nothing, were kept from being HOT, or rewrote large values?
    #[command(after_help = "Example:\n  walstat updates $PGDATA --table orders")]
    Updates(updates::Args),
    /// How did a change affect the WAL's size and replay time?
    #[command(
        after_help = "Example:\n  walstat compare pg_wal@0/2000000..0/9000000 pg_wal@0/9000000.."
    )]
    Compare(compare::Args),
    /// How much WAL does this command write? Runs one shell command, or two to compare them
    #[command(
        after_help = "Example:\n  walstat run 'psql -f insert.sql' 'psql -f copy.sql' --prepare 'psql -c checkpoint'"
    )]
    Run(run::Args),
    /// What would batching inserts gain, and on which tables?
    #[command(after_help = "Example:\n  walstat savings $PGDATA")]
    Savings(savings::Args),
    /// How long would recovery take, and where would the time go?
    #[command(
        after_help = "Example, if the server crashed now:\n  walstat replay $PGDATA --shared-buffers 16GB"
    )]
    Replay(replay::Args),
    /// How fast does this machine replay WAL? Writes a profile for --profile
    #[cfg(unix)]
    #[command(
        after_help = "Examples:\n  walstat calibrate --pg-bin $(pg_config --bindir) --out here.json\n  \
        walstat calibrate --log postgresql.log /archive --out here.json"
    )]
    Calibrate(calibrate::Args),
    /// Which transactions are large, and how much was rolled back?
    #[command(after_help = "Example:\n  walstat transactions $PGDATA --top 5")]
    Transactions(transactions::Args),
    /// What would logical decoding spill or stream?
    #[command(
        after_help = "Example:\n  walstat decoding $PGDATA --work-mem 64MB,1GB --published orders"
    )]
    Decoding(decoding::Args),
    /// Is this WAL intact? Which backups will restore with it, and to which times?
    #[command(
        after_help = "Examples:\n  walstat verify /var/lib/pgbackrest\n  walstat verify /var/lib/pgbackrest/archive/main --io direct\n  walstat verify /archive --backup /backups/monday --max-age 15min"
    )]
    Verify(verify::Args),
    /// Prints each record, as pg_waldump does, or as JSON, CSV or Parquet
    #[command(
        after_help = "Examples:\n  walstat dump $PGDATA -r heap --table orders -n 100\n  walstat dump s3://backups/main --format parquet --out wal.parquet"
    )]
    Dump(dump::Args),
    /// Writes the main results, with a chart, as one HTML file
    #[command(
        after_help = "Example:\n  walstat report after/ --baseline before/ --out report.html"
    )]
    Report(report::Args),
    /// Prints shell completions
    #[command(
        after_help = "Example:\n  walstat completions bash > ~/.local/share/bash-completion/completions/walstat"
    )]
    Completions { shell: clap_complete::Shell },
    /// Writes the manual pages
    #[command(after_help = "Example:\n  walstat man ~/.local/share/man/man1")]
    Man(man::Args),
    /// Writes the table names of a server or a directory as CSV, for --names
    #[command(
        after_help = "Examples:\n  walstat names $PGDATA --out names.csv\n  walstat names --dsn service=prod --out names.csv"
    )]
    Names(names::Args),
}

/// How a command ended. Each variant's number is the exit status.
#[derive(Clone, Copy, Debug)]
pub enum Status {
    Complete = 0,
    Damaged = 1,
    /// `verify` can't tell whether a backup restores, or `run` was interrupted.
    Unknown = 2,
    /// WAL grew by more than the `--max-increase` of `compare` or `run` allows.
    Grown = 3,
}

impl Status {
    fn complete_if(is_complete: bool) -> Self {
        if is_complete { Self::Complete } else { Self::Damaged }
    }
}

impl From<&Outcome> for Status {
    fn from(outcome: &Outcome) -> Self {
        Self::complete_if(outcome.is_complete())
    }
}

impl Cli {
    pub fn run(self) -> Result<Status> {
        // A first argument that is not a file may be a mistyped command, so ask clap for a
        // suggestion.
        if self.command.is_none()
            && let Some(word) = self.stats.input.paths.first()
            && !word.exists()
            && walstat::server::url_in(word).is_none()
            && let Err(error) = Command::augment_subcommands(clap::Command::new("walstat"))
                .try_get_matches_from([Path::new(""), word])
            && let Some(meant) = error.get(clap::error::ContextKind::SuggestedSubcommand)
        {
            bail!("{} is neither a file nor a command; did you mean {meant}?", word.display());
        }
        match self.command.unwrap_or(Command::Stats(self.stats)) {
            Command::Stats(args) => args.run(),
            Command::Events(args) => args.run(),
            Command::Rows(args) => args.run(),
            Command::Undo(args) => args.run(),
            Command::Extract(args) => args.run(),
            Command::Whatif(args) => args.run(),
            Command::Updates(args) => args.run(),
            Command::Compare(args) => args.run(),
            Command::Run(args) => args.run(),
            Command::Savings(args) => args.run(),
            Command::Replay(args) => args.run(),
            #[cfg(unix)]
            Command::Calibrate(args) => args.run(),
            Command::Transactions(args) => args.run(),
            Command::Decoding(args) => args.run(),
            Command::Verify(args) => args.run(),
            Command::Dump(args) => args.run(),
            Command::Report(args) => args.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "walstat", &mut script);
                std::io::stdout().write_all(&script)?;
                Ok(Status::Complete)
            }
            Command::Man(args) => args.run(Self::command()),
            Command::Names(args) => args.run(),
        }
    }
}
