//! The running totals of `walstat stats --follow`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use walstat::{Outcome, Stats, printable};

use super::Cell::{Bytes, Count, Rate};
use super::Format;

const INTERVAL: Duration = Duration::from_secs(1);

const TABLES_SHOWN: usize = 5;

pub struct Ticker {
    format: Option<Format>,
    /// When the totals were last sampled, and the records, rows inserted and WAL bytes up to then.
    last: Option<(Instant, [u64; 3])>,
    /// Each table's cumulative WAL bytes when the last line was printed, by table name.
    tables: HashMap<String, u64>,
}

impl Ticker {
    pub fn new(format: Option<Format>) -> Self {
        Self { format, last: None, tables: HashMap::new() }
    }

    /// Names the tables that have written most in the last `seconds`, each with its rate.
    fn busiest(&mut self, tables: HashMap<String, u64>, seconds: f64) -> String {
        let before = std::mem::replace(&mut self.tables, tables);
        let grown = self.tables.iter().map(|(name, bytes)| {
            (Reverse(bytes.saturating_sub(before.get(name).copied().unwrap_or(0))), name)
        });
        let grown = BTreeSet::from_iter(grown.filter(|(bytes, _)| bytes.0 > 0));
        let line = |(Reverse(bytes), name): (Reverse<u64>, &String)| {
            format!("\n    {:>12}  {}", Rate(bytes as f64 / seconds).to_string(), printable(name))
        };
        grown.into_iter().take(TABLES_SHOWN).map(line).collect()
    }

    /// Prints a line of running totals, at most once a second and only if there is new WAL.
    /// `tables` gives each table's WAL bytes so far.
    pub fn tick(
        &mut self,
        stats: &Stats,
        outcome: &Outcome,
        tables: impl FnOnce() -> HashMap<String, u64>,
    ) -> Result<()> {
        if self.last.is_some_and(|(then, _)| then.elapsed() < INTERVAL) {
            return Ok(());
        }
        let totals @ [records, rows, bytes] =
            [stats.records(), stats.rows_inserted(), stats.wal_bytes()];
        let now = match self.last.replace((Instant::now(), totals)) {
            None => {
                self.tables = tables();
                "waiting for more; Ctrl-C prints the totals".to_owned()
            }
            Some((_, before)) if before == totals => return Ok(()),
            Some((then, before)) => {
                let [records, _, bytes] = [0, 1, 2]
                    .map(|n| (totals[n] - before[n]) as f64 / then.elapsed().as_secs_f64());
                let busiest = self.busiest(tables(), then.elapsed().as_secs_f64());
                format!("now {}, {} records/s{busiest}", Rate(bytes), Count(records as u64))
            }
        };
        let lsn = outcome.range().map(|range| range.end.to_string());
        let lsn = lsn.unwrap_or_else(|| "no WAL yet".to_owned());
        let line = format!(
            "{lsn}: {}, {} records, {} rows inserted; {now}\n",
            Bytes(bytes),
            Count(records),
            Count(rows)
        );
        // In formats that programs read, stdout must hold only the final report.
        match self.format {
            Some(Format::Table) => Ok(std::io::stdout().write_all(line.as_bytes())?),
            _ => Ok(std::io::stderr().write_all(line.as_bytes())?),
        }
    }
}
