//! `walstat report`

use std::path::PathBuf;

use anyhow::Result;
use askama::Template;
use walstat::events::Events;
use walstat::query::{Replay, Session};
use walstat::rate::WalRate;
use walstat::savings::{Batching, Savings};
use walstat::transactions::Transactions;
use walstat::{Stats, Tables};

use super::Status;
use super::compare::read_side;
use crate::args::{Batch, Input, ModelOptions, NameSource, Reading};
use crate::input::tell_idle_tables;
use crate::output::chart::{BARS, LAYERS};
use crate::output::{refuse_to_overwrite_wal, write_file};
use crate::views::compare::CompareView;
use crate::views::events::{EventScope, EventsView};
use crate::views::replay::ReplayView;
use crate::views::report::{ReportView, TOP};
use crate::views::savings::SavingsView;
use crate::views::stats::StatsView;
use crate::views::tables::TablesView;
use crate::views::transactions::TransactionsView;
use crate::views::whatif::WhatIfView;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// The HTML file to write
    #[arg(long, value_name = "FILE.html")]
    out: PathBuf,
    /// The WAL from before a change, to compare with: PATH or PATH@START..END
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    names: NameSource,
    #[command(flatten)]
    model: ModelOptions,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        refuse_to_overwrite_wal(&self.out)?;
        let ((model, assumptions), naming) = (self.model.load()?, self.names.load()?);
        // The range, timeline and cluster options describe the main WAL, so clear them for the
        // baseline.
        let unbounded = Reading {
            start: None,
            end: None,
            since: None,
            until: None,
            last: None,
            timeline: None,
            cluster: None,
            ..self.input.reading.clone()
        };
        let baseline =
            self.baseline.map(|path| read_side(&path, &unbounded, &naming, &model)).transpose()?;
        let mut advice = Err("");
        let mut read = |session: &mut Session<'_>| {
            advice = if self.names.picks_tables() {
                Err(
                    "No changes were tried, since checkpoints depend on all the WAL. Run the report without --table.",
                )
            } else if session.wal().is_stream() {
                Err("No changes were tried, since a pipe can be read only once.")
            } else {
                Ok(WhatIfView::of_advice(&session.advise(&model)?, &assumptions))
            };
            let totals = (Stats::new(), Tables::new(), model.clone());
            let (savings, events) = (Savings::new(Batching::Runs), Events::new(Events::LARGE_ROWS));
            session.run((totals, WalRate::new(), savings, Transactions::new(TOP), events))
        };
        let answer = self
            .input
            .ask(naming.add_to(self.input.query()), |query| query.read(&mut read))
            .inspect(tell_idle_tables)?;
        let ((totals, rate, savings, transactions, events), answer) = answer.take();
        let after = answer.map(|()| totals);
        let ((stats, tables, model), outcome, names) =
            (after.value(), after.outcome(), after.names());
        let smaller = Some(events.smaller_deletes(names));
        let scope = EventScope { smaller, ..EventScope::of(&events, Events::LARGE_ROWS) };
        let series = rate.series(BARS);
        let mut view = ReportView {
            stats: StatsView::new(outcome, stats, model, &assumptions),
            tables: TablesView::new(&tables.by_table(names), names, TOP),
            layers: rate.by_table(&series, names, LAYERS),
            series,
            advice,
            events: EventsView::new(outcome, &events.list(outcome, names), names, scope),
            savings: SavingsView::new(&after, &savings, model, &assumptions, TOP),
            replay: ReplayView::new(&Replay::new(stats, tables, model), &after, &assumptions, TOP),
            transactions: TransactionsView::new(outcome, &transactions.summary(), names),
            comparison: baseline
                .as_ref()
                .map(|before| CompareView::new(before, &after, None, &assumptions)),
        };
        view.savings.describe(Batch::Runs, Savings::COPY_BATCH_ROWS);
        write_file(&self.out, view.page().render()?.as_bytes())?;
        Ok(Status::complete_if(view.comparison.map_or(outcome.is_complete(), |both| both.complete)))
    }
}
