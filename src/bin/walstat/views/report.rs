//! The result of `walstat report`: the other commands' results, drawn as one page.

use walstat::rate::{Layer, Series};

use super::compare::{Basis, CompareView};
use super::events::EventsView;
use super::replay::ReplayView;
use super::savings::SavingsView;
use super::stats::StatsView;
use super::tables::TablesView;
use super::transactions::TransactionsView;
use super::whatif::WhatIfView;
use crate::output::Cell::{Bytes, Change, Seconds, Share};
use crate::output::chart::Chart;
use crate::output::html::{Page, Section, SummaryItem};
use crate::output::{Part, Time, ratio};

/// How many entries each ranking in the HTML report shows, such as the tables with the most WAL.
pub const TOP: usize = 10;

/// How many tables, changes or events the summary at the top lists.
const LINES: usize = 3;

/// How many of the latest events the report's "Events" section lists.
const EVENTS: usize = 30;

const CRASH: &str = "This estimate is for all the WAL that was read. After a crash, the server replays only what \
    follows its last checkpoint, which walstat replay estimates from the data directory.";

pub struct ReportView<'a> {
    pub stats: StatsView,
    pub tables: TablesView,
    pub series: Series,
    pub layers: Vec<Layer>,
    /// The `whatif` advice, or a sentence that says why it was not computed.
    pub advice: Result<WhatIfView, &'static str>,
    pub events: EventsView,
    pub savings: SavingsView,
    pub replay: ReplayView,
    pub transactions: TransactionsView,
    pub comparison: Option<CompareView<'a>>,
}

impl ReportView<'_> {
    pub fn page(&self) -> Page {
        let baseline = self.comparison.as_ref().map(|comparison| &comparison.before);
        let problems =
            baseline.into_iter().chain([&self.stats]).flat_map(|side| &side.coverage.problems);
        let stops_short = self.comparison.as_ref().and_then(CompareView::stops_short);
        Page {
            answer: self.answer(),
            coverage: self.stats.coverage.with_period(&self.stats.period),
            problems: problems
                .map(ToString::to_string)
                .chain(stops_short.map(String::from))
                .collect(),
            findings: self.findings(),
            sections: self.sections(),
        }
    }

    fn answer(&self) -> String {
        let (bytes, seconds) = (Bytes(self.stats.wal_bytes), Seconds(self.stats.replay.seconds));
        match &self.comparison {
            None => format!(
                "{bytes} of WAL, which would take an estimated {seconds} to replay in full."
            ),
            Some(comparison) if comparison.basis == Basis::Rate => comparison.rate_sentence(),
            Some(CompareView { before, change_percent, .. }) => format!(
                "WAL went from {} to {bytes} ({}), and estimated replay time from {} to {seconds}.",
                Bytes(before.wal_bytes),
                Change(change_percent.wal_bytes),
                Seconds(before.replay.seconds),
            ),
        }
    }

    fn findings(&self) -> Vec<SummaryItem> {
        let (coverage, all) = (&self.stats.coverage, self.stats.totals.bytes());
        let table =
            |(label, bytes)| format!("{label}: {} ({})", Bytes(bytes), Share(ratio(bytes, all)));
        let advice = match &self.advice {
            Ok(advice) => advice.best(LINES),
            Err(why) => vec![(*why).to_owned()],
        };
        let verdict = if coverage.complete {
            "No damage or gap was found. To check that a backup restores, run walstat verify."
        } else {
            "The WAL has damage or a gap, as listed above, so the figures are too low."
        };
        let mut warnings = vec![verdict.to_owned()];
        warnings.extend(coverage.warnings.iter().map(|warning| format!("Warning: {warning}")));
        let wasted = self.advice.iter().flat_map(|advice| advice.wasted_writes(LINES));
        let findings = [
            ("Which writes are wasted", wasted.collect()),
            ("What wrote most", self.tables.busiest().take(LINES).map(table).collect()),
            ("What would shrink it", advice),
            ("What happened", self.events.most_harmful(LINES)),
            ("Problems", warnings),
        ];
        findings
            .into_iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(question, lines)| SummaryItem { question, lines })
            .collect()
    }

    fn sections(&self) -> Vec<Section> {
        let clock = match self.series.began().and_then(Time::of) {
            Some(began) => format!("The chart runs from the first commit or checkpoint, at {began}, to the last. Between two of them, WAL is assumed to be written evenly. Point at a bar for its values."),
            None => "Too little of this WAL lies between two commits or checkpoints to tell when it was written, so the chart's axis is the position in the WAL.".to_owned(),
        };
        let mut inserts = vec![
            "The prediction is for the WAL if runs of single inserts were batched, as COPY does."
                .into(),
            self.stats.inserts_table().into(),
            self.savings.totals_table().into(),
            self.savings.tables_table().into(),
        ];
        inserts.extend(self.savings.limits());

        let mut replay = Vec::from(self.replay.findings());
        replay.extend([CRASH, &self.stats.replay.assumptions.words].map(Part::from));

        let mut transactions = vec![self.transactions.headline().into()];
        transactions.push(self.transactions.table().into());
        transactions.extend(self.transactions.notes());

        let mut sections = Vec::from_iter(self.comparison.as_ref().map(before_and_after));
        sections.push(
            Section::new("When it was written", vec![clock.into()])
                .with_chart(Chart::new(&self.series, &self.layers)),
        );
        sections.push(Section::new("By table", self.tables.parts()));
        if let Ok(advice) = &self.advice {
            sections.push(Section::new("What would shrink it", advice.advice_parts()));
        }
        sections.extend(self.events.latest(EVENTS).map(|parts| Section::new("Events", parts)));
        sections.extend([
            Section::new("By record type", vec![self.stats.types_table(TOP).into()]),
            Section::new("Single inserts and multi-inserts", inserts),
            Section::new("Where replay time goes", replay),
            Section::new("Largest transactions", transactions),
        ]);
        sections
    }
}

fn before_and_after(comparison: &CompareView<'_>) -> Section {
    let before = &comparison.before.coverage;
    let words = "The sections below describe the WAL from after the change.";
    let mut parts = vec![format!("Before: {before} {words}").into()];
    parts.extend(comparison.tables());
    parts.extend(comparison.rows_warning().map(|warning| format!("Warning: {warning}.").into()));
    Section::new("Before and after", parts)
}
