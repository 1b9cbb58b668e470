//! `walstat verify`

use anyhow::Result;
use serde_json::json;
use walstat::heap::Heap;
use walstat::xact::Xact;
use walstat::{ErrorKind, Fold, Record};

use super::Status;
use crate::args::Input;
use crate::output::Cell::Count;
use crate::output::{
    Output, Part, Report, Table, coverage_json, coverage_text, problem_json, problem_text, tell,
};

#[derive(clap::Args, Debug)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    output: Output,
}

/// The scan checks pages, framing and CRCs. This adds the contents that have a view.
struct Contents;

impl Fold for Contents {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> walstat::Result<()> {
        match Heap::parse(record)? {
            Some(Heap::MultiInsert(insert)) => {
                insert.tuples().try_for_each(|tuple| tuple.map(drop))
            }
            Some(_) => Ok(()),
            None => Xact::parse(record).map(drop),
        }
    }

    fn fork(&self) -> Self {
        Self
    }

    fn append(&mut self, _: Self) -> walstat::Result<()> {
        Ok(())
    }
}

impl Args {
    pub fn run(mut self) -> Result<Status> {
        self.input.reading.keep_going = true;
        let outcome = self.input.reading.scan_quietly(&self.input.open()?, &mut Contents)?;
        // These lose no record, so other commands only warn; but a restore would stop at them.
        let breaks_a_restore = |error: &&walstat::Error| {
            matches!(error.kind(), ErrorKind::Truncated | ErrorKind::Timeline)
        };
        let (flaws, warnings): (Vec<_>, Vec<_>) =
            outcome.warnings().iter().partition(breaks_a_restore);
        let damage = outcome.problems().iter().map(|problem| (problem.error(), problem.skipped()));
        let mut problems: Vec<_> =
            damage.chain(flaws.into_iter().map(|flaw| (flaw, None))).collect();
        problems.sort_by_key(|(error, _)| error.lsn());

        warnings.iter().for_each(|warning| tell("warning", warning));
        if let Some((first, _)) = problems.first() {
            tell("error", format_args!("the WAL is not whole; the first problem is {first}"));
        }
        let mut json = coverage_json(&outcome);
        json["complete"] = problems.is_empty().into();
        json["records"] = outcome.records().into();
        json["problems"] =
            problems.iter().map(|(error, skipped)| problem_json(error, skipped.clone())).collect();
        json["warnings"] =
            json!(warnings.iter().map(|warning| problem_json(warning, None)).collect::<Vec<_>>());
        let verdict = match problems.len() {
            0 => "No problems found.".to_owned(),
            1 => "1 problem:".to_owned(),
            count => format!("{count} problems:"),
        };
        let mut parts = vec![
            format!(
                "{} {} records checked. {verdict}",
                coverage_text(&outcome),
                Count(outcome.records())
            )
            .into(),
        ];
        let line = |(error, skipped): &(&walstat::Error, _)| {
            format!("[{}] {}", error.kind().as_str(), problem_text(error, Option::clone(skipped)))
        };
        parts.extend(problems.iter().map(line).map(Part::from));
        let csv = Table::from_json(["kind", "file", "lsn", "message"], &json["problems"]);
        self.output.print(&Report { parts, json, csv })?;
        Ok(if problems.is_empty() { Status::Complete } else { Status::Damaged })
    }
}
