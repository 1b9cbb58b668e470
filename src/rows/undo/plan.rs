//! Builds the undo script from the changes of the transactions to be undone, and checks the changes
//! of later transactions for conflicts.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::quality::FixedState;

use super::conflicts::{Conflict, Footprint, RowIds, Touched};
use super::script::UndoScript;
use super::statement::{AddedColumns, Version};
use super::target::{Renamed, Targets};
use crate::error::{Error, ErrorKind, Result};
use crate::read::outcome::Outcome;
use crate::redo::ChangeType;
use crate::rows::changes::RowChange;
use crate::rows::source::{RowSource, unknown_rows};
use crate::rows::value::Unknown;
use crate::txn::FoundCommit;

/// A row that an `UPDATE` has deleted from one partition, and is about to insert into another.
struct Move {
    from: Arc<Renamed>,
    footprint: Footprint,
    /// Each column's name and old value.
    values: Vec<(String, String)>,
    /// The `INSERT` that undoes the delete alone. It is used if the insert into the new partition
    /// is not seen, as when only the old partition is selected, or if a partition has been detached
    /// since. An error counts only then.
    insert: Result<String>,
}

struct Planner<'d> {
    targets: Targets<'d>,
    touched: Touched,
    script: UndoScript,
    moving: Option<Move>,
    /// The names of the changed system catalogs and materialized views, which the script can't
    /// write to.
    left_out: BTreeSet<String>,
    /// How many later changes to the undone tables could not be checked for conflicts, because
    /// their rows are not known.
    unknown_later: u64,
    /// Whether the script only inserts into tables with no key, so that a second run would not fail
    /// but would add the rows again.
    can_run_twice: bool,
}

fn footprint(
    change: &RowChange<'_>,
    of: &Renamed,
    [old, new]: &[Option<Version<'_>>; 2],
) -> Result<Footprint, Unknown> {
    let hash = |version: &Option<Version<'_>>| {
        version
            .as_ref()
            .map(|it| it.row.unknown().map_or_else(|| of.hash(&it.row), Err))
            .transpose()
    };
    let columns = changed_columns(old, new).map(|column| of.table.columns[column].number).collect();
    let (rows, has_key) = ([hash(old)?, hash(new)?], of.target.has_key);
    let tuples = [0, 1].map(|version| {
        let place = (change.relation(), change.ctids[version]);
        rows[version].filter(|_| !has_key).map(|row| FixedState::default().hash_one((row, place)))
    });
    let is_after_rewrite = change.table.file != of.target.first_file;
    Ok(Footprint { ids: RowIds { rows, tuples }, columns, has_key, is_after_rewrite })
}

/// The indexes of the non-generated columns that differ between `old` and `new`: all of them for an
/// insert, and none for a delete. A column that can't be compared counts as changed.
fn changed_columns<'a>(
    old: &'a Option<Version<'_>>,
    new: &'a Option<Version<'_>>,
) -> impl Iterator<Item = usize> {
    let differs = move |new: &Version<'_>, column| {
        old.as_ref().is_none_or(|old| new.row.differs_from(&old.row, column) != Ok(false))
    };
    new.iter().flat_map(move |new| new.settable().filter(move |&column| differs(new, column)))
}

impl Planner<'_> {
    fn finish_move(&mut self) -> Result<()> {
        let Some(Move { footprint, insert, .. }) = self.moving.take() else { return Ok(()) };
        self.script.add(&insert?, footprint.ids)?;
        self.touched.add(footprint);
        Ok(())
    }

    /// Warns of what a migration since a change means for undoing that change.
    ///
    /// # Errors
    /// If the change is to a column that has been replaced by another of the same name.
    fn check_migration(&mut self, change: &RowChange<'_>, of: &Renamed) -> Result<()> {
        let (table, cautions) = (of.table.label(), &mut self.targets.cautions);
        // An update that moves a row between partitions is logged as a delete and an insert. The two
        // are not compared here, so every column is taken to have changed.
        let may_change = |column| match change.old.as_ref().zip(change.new.as_ref()) {
            Some((old, new)) => new.differs_from(old, column) != Ok(false),
            None => change.kind == ChangeType::Delete { moves_row: true },
        };
        for &(column, replacement) in of.retired.iter().filter(|(it, _)| may_change(*it)) {
            replacement.map_or(Ok(()), |new| of.ensure_usable(new))?;
            let name = &change.table.columns[column].name;
            cautions.insert(format!("the transaction may have changed the column {name} of {table}, which has been dropped since; if a migration copied its values to another column, the script does not set those back, and extract gives the old ones"));
        }
        let effect = match change.kind {
            ChangeType::Delete { moves_row: false } => {
                cautions.extend(of.computed.iter().map(|name| format!("{table} was rewritten to add the column {name}, so the rows that the script puts back get that column's present default")));
                "if that migration also ran an UPDATE, the rows that the script puts back will not have its effect"
            }
            _ if of.target.added.is_empty() || change.new.is_none() => return Ok(()),
            _ if !of.target.has_key => {
                "the table has no key whose columns existed at the time of the change, so the script fails if a changed row differs from another only in the added columns"
            }
            ChangeType::Insert if self.moving.is_none() => {
                "deleting the inserted rows also deletes what has since been written to the added columns"
            }
            _ => return Ok(()),
        };
        cautions.insert(format!(
            "the columns of {table} have changed since ({}); {effect}",
            of.migration
        ));
        Ok(())
    }

    /// Adds to the script the statement that reverses one row change of a transaction being undone.
    fn take_back(&mut self, change: &RowChange<'_>) -> Result<()> {
        if change.table.is_catalog()
            || change.table.class.as_ref().is_some_and(|class| class.kind == b'm')
        {
            self.left_out.insert(change.table.label());
            return Ok(());
        }
        self.targets.add(change.table, change.lsn())?;
        let Some(of) = self.targets.renamed(change.table, change.lsn()) else { return Ok(()) };
        if !self.script.tables.is_empty() && self.script.database != of.target.latest.database {
            return Err(Error::new(
                ErrorKind::BadTransaction,
                "the transactions are in several databases; undo those of each database separately",
            ));
        }
        self.can_run_twice &= !of.target.has_key && change.new.is_none();
        if !of.migration.is_empty() {
            self.check_migration(change, &of)?;
        }
        if !self.script.tables.contains(&of.target.name) {
            self.script.tables.extend(of.target.root.iter().chain([&of.target.name]).cloned());
            self.script.database.clone_from(&of.target.latest.database);
        }
        if let Some(added) = AddedColumns::of(&of.target) {
            added.set_variable(&of.target, change.new.is_none(), &mut self.script.variables);
        }
        let versions = [&change.old, &change.new]
            .map(|row| row.as_ref().map(|row| Version { of: &of, row: row.seen_as(&of.table) }));
        let unknown = |why| {
            unknown_rows(format_args!("a row of {} is needed, but {why}", of.table.label()))
                .at(change.lsn().0)
        };
        let mut footprint = footprint(change, &of, &versions).map_err(unknown)?;
        let arrives = |it: &mut Move| {
            change.kind == ChangeType::Insert
                && of.target.former_root.is_some()
                && it.from.target.former_root == of.target.former_root
        };
        let (moved, ctid) = (self.moving.take_if(arrives), change.ctids[1]);
        if let Some(Move { footprint: Footprint { ids, .. }, .. }) = &moved {
            (footprint.ids.rows[0], footprint.ids.tuples[0]) = (ids.rows[0], ids.tuples[0]);
        }
        let is_apart =
            |it: &Move| of.target.root.is_none() || it.from.target.root != of.target.root;
        let statement = match (&versions, moved) {
            // No `UPDATE` can move the row back into a partition tree that it is no longer in.
            ([_, Some(new)], Some(moved)) if is_apart(&moved) => {
                new.delete(ctid)? + &moved.insert?
            }
            ([_, Some(new)], Some(moved)) => {
                let mut changed = Vec::new();
                for column in new.settable() {
                    let old = moved.values.iter().find(|(name, _)| *name == new.name_of(column));
                    let value = new.literal(column)?;
                    changed.extend(
                        old.filter(|(_, old)| *old != value).map(|(_, old)| (column, old.clone())),
                    );
                }
                footprint.columns =
                    changed.iter().map(|(column, _)| of.table.columns[*column].number).collect();
                new.update(&changed, ctid, true)?
            }
            ([Some(old), Some(new)], _) => {
                let changed = changed_columns(&versions[0], &versions[1])
                    .map(|column| Ok((column, old.literal(column)?)));
                match changed.collect::<Result<Vec<_>>>()? {
                    changed if changed.is_empty() => return Ok(()),
                    changed => new.update(&changed, ctid, false)?,
                }
            }
            ([Some(old), None], _) if change.kind == (ChangeType::Delete { moves_row: true }) => {
                self.finish_move()?;
                let values = old
                    .settable()
                    .map(|column| Ok((old.name_of(column), old.literal(column)?)))
                    .collect::<Result<_>>()?;
                self.moving =
                    Some(Move { from: Arc::clone(&of), footprint, values, insert: old.insert() });
                return Ok(());
            }
            ([Some(old), None], _) => old.insert()?,
            ([None, new], _) => new.iter().map(|new| new.delete(ctid)).collect::<Result<_>>()?,
        };
        self.script.add(&statement, footprint.ids)?;
        self.touched.add(footprint);
        Ok(())
    }

    /// Records a conflict if this change, by a transaction that is not being undone, touches what
    /// an undone transaction changed.
    fn check(&mut self, change: &RowChange<'_>) -> Result<()> {
        self.finish_move()?;
        let Some(of) = self.targets.renamed(change.table, change.lsn()) else { return Ok(()) };
        let versions = [&change.old, &change.new]
            .map(|row| row.as_ref().map(|row| Version { of: &of, row: row.seen_as(&of.table) }));
        match footprint(change, &of, &versions) {
            Ok(footprint) if self.touched.is_new_conflict(&footprint) => {
                let row =
                    versions.iter().flatten().next().map(|it| it.row.label()).unwrap_or_default();
                self.script.add_conflict(Conflict {
                    row,
                    xid: change.xid(),
                    time: change.time(),
                })?;
            }
            Ok(_) => {}
            Err(_) => self.unknown_later += 1,
        }
        Ok(())
    }
}

impl RowSource<'_> {
    /// The script that takes back these commits' changes to these tables, or to all tables. The
    /// range has to start with the first commit.
    pub(crate) fn undo(
        &self,
        commits: &[FoundCommit],
        tables: &[String],
    ) -> Result<(Outcome, UndoScript)> {
        let xids = Vec::from_iter(commits.iter().map(|commit| commit.ending.xid));
        let is_whole = |xid: &&crate::types::Xid| {
            self.first_whole_xid.is_none()
                || self.survey.marks.first_new_xid.is_some_and(|first| !xid.precedes(first))
        };
        if let Some(xid) = xids.iter().find(|xid| !is_whole(xid)) {
            let message = format_args!(
                "transaction {xid} may have begun before {}, where the WAL at hand starts; add the older segments",
                self.replay_start
            );
            return Err(Error::new(ErrorKind::EarlierTransaction, message));
        } else if let Some(minimal) = self
            .warnings
            .iter()
            .find(|warning| warning.kind() == ErrorKind::MinimalWalLevel)
            .filter(|_| commits.iter().any(|it| it.has_ddl))
        {
            return Err(minimal.clone());
        }
        let (left_out, unknown_later, moving) = Default::default();
        let mut planner = Planner {
            targets: Targets::new(self.definitions()),
            touched: Touched::new(),
            script: UndoScript::new(xids),
            moving,
            left_out,
            unknown_later,
            can_run_twice: true,
        };
        let mut outcome = self
            .committed_changes(&self.select(tables)?, &|_| true, &mut |change| {
                let is_undone =
                    commits.iter().any(|commit| commit.lsns.start == change.commit_lsn());
                if is_undone { planner.take_back(change) } else { planner.check(change) }
                    .map(ControlFlow::Continue)
            })
            .map_err(|error| {
                error.with_warnings(self.warnings.iter().cloned().chain(self.lag_warning()))
            })?;
        planner.finish_move()?;
        // Damaged WAL before the last commit to be undone hides some of its changes, which is an
        // error. Damage after that commit can hide only conflicts, which gives a warning.
        let Planner {
            mut script, touched, targets, left_out, unknown_later, can_run_twice, ..
        } = planner;
        (script.end, script.changed_since, script.rewritten) =
            (self.survey.span.end, touched.changed_since, targets.rewritten);
        if let Some(problem) = outcome
            .problems()
            .first()
            .filter(|_| commits.iter().any(|commit| commit.lsns.start >= script.end))
        {
            return Err(problem.error().clone());
        }
        let lag = self.lag_warning();
        outcome.warnings.retain(|warning| {
            warning.kind() != ErrorKind::EarlierTransaction
                && !lag.as_ref().is_some_and(|lag| lag.is_same_as(warning))
        });
        let repeats = (can_run_twice && script.changes() > 0).then_some(
            "the tables have no key, so a second run of the script would add the rows again",
        );
        let unseen = (!outcome.is_complete()).then_some("the WAL after the damage was not searched for later changes, so the script may undo some of those too");
        let cautions = targets.cautions.iter().map(String::as_str).chain(repeats).chain(unseen);
        outcome.warnings.extend(
            lag.into_iter()
                .chain(cautions.map(|caution| Error::new(ErrorKind::BadTransaction, caution))),
        );
        outcome.warnings.extend(left_out.iter().map(|name| {
            Error::new(ErrorKind::BadTransaction, format_args!("the changes to {name} are not undone, since no statement may write to it; extract gives its earlier rows"))
        }));
        outcome.warnings.extend((unknown_later > 0).then(|| {
            unknown_rows(format_args!("which rows {unknown_later} later changes to these tables touched is unknown; if one is a row to undo, and no longer matches, the script fails and changes nothing"))
        }));
        Ok((outcome, script))
    }
}
