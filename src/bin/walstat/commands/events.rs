//! `walstat events`

use std::io::Write;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use walstat::catalog::Names;
use walstat::events::{Event, EventKind, Events};
use walstat::{Outcome, Query, Xid};

use super::Status;
use crate::args::{Input, NameSource};
use crate::follow::follow;
use crate::output::{Output, tell};
use crate::views::events::{EventScope, EventsView};
use crate::views::way_back::WayBack;

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    /// Only events of these kinds
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kind())]
    kind: Vec<EventKind>,

    /// Only the events of this transaction, with the steps that undo them
    #[arg(long, value_name = "XID")]
    xid: Option<u32>,
    /// List a transaction's deletes or updates in a table if there are at least this many
    #[arg(long, value_name = "N", default_value_t = Events::LARGE_ROWS)]
    min_rows: u64,

    /// Wait for more WAL, and print each event as it commits, until Ctrl-C. JSON is then one event
    /// a line
    #[arg(short, long)]
    follow: bool,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    names: NameSource,

    #[command(flatten)]
    output: Output,
}

fn kind() -> impl TypedValueParser<Value = EventKind> {
    let kinds = || EventKind::ALL.iter().copied();
    PossibleValuesParser::new(kinds().map(EventKind::as_str))
        .try_map(move |name| kinds().find(|kind| kind.as_str() == name).ok_or("no such kind"))
}

impl Args {
    fn wants(&self, event: &Event) -> bool {
        (self.kind.is_empty() || self.kind.contains(&event.kind()))
            && self.xid.is_none_or(|xid| event.xid() == Some(Xid::new(xid)))
    }

    fn follow(&self, query: Query, way_back: &WayBack) -> Result<Status> {
        let mut printed_to = None;
        let mut print_new = |fold: &Events, outcome: &Outcome, names: &Names| {
            let end = outcome.range().unwrap_or_default().end;
            let from = printed_to.replace(end);
            if from == Some(end) {
                return Ok(());
            }
            let mut events = fold.list(outcome, names);
            events.retain(|event| Some(event.lsn()) >= from && self.wants(event));
            let view =
                EventsView::new(outcome, &events, names, EventScope::of(fold, self.min_rows));
            let view = view.with_ways_back(&events, way_back);
            Ok(std::io::stdout().write_all(&view.lines(self.output.format, from.is_none())?)?)
        };
        let answer =
            follow(&self.input.reading, query, Events::new(self.min_rows), |fold, pass| {
                pass.map_or(Ok(()), |(outcome, names)| print_new(fold, outcome, names))
            })?;
        print_new(answer.value(), answer.outcome(), answer.names())?;
        Ok(answer.outcome().into())
    }

    pub fn run(self) -> Result<Status> {
        let query = self.names.load()?.add_to(self.input.query());
        let way_back = WayBack::new(&self.input, self.names.catalog.as_deref());
        if self.follow {
            return self.follow(query, &way_back);
        }
        let answer = self.input.ask(query, |query| {
            query.read(|session| {
                let answer = session.run(Events::new(self.min_rows))?;
                let mut events = answer.events();
                events.retain(|event| self.wants(event));
                let backups = session.starting_points(&events)?;
                Ok(answer.map(|fold| (fold, events, backups)))
            })
        })?;
        let wants_deletes =
            self.xid.is_none() && (self.kind.is_empty() || self.kind.contains(&EventKind::Delete));
        let ((fold, events, backups), names) = (answer.value(), answer.names());
        if let Some(xid) = self.xid.filter(|_| events.is_empty()) {
            tell(
                "note",
                format_args!(
                    "`walstat rows --xid {xid}` lists a transaction's changes, however few"
                ),
            );
        }
        let smaller = wants_deletes.then(|| fold.smaller_deletes(names));
        let backups = backups.clone();
        let scope = EventScope { smaller, backups, ..EventScope::of(fold, self.min_rows) };
        let view = EventsView::new(answer.outcome(), events, names, scope);
        self.output.show(&view.with_ways_back(events, &way_back))?;
        Ok(answer.outcome().into())
    }
}
