//! The result of `walstat events`.

use serde::Serialize;
use walstat::catalog::Names;
use walstat::events::{Archived, Event, EventKind, Events, Recovery, SmallerDeletes};
use walstat::verify::StartingPoints;
use walstat::{Lsn, Outcome, Relation, Timeline, Timestamp, Xid, printable};

use super::coverage::Coverage;
use super::relation::how_to_name;
use super::restore_commands::{Destination, restore_steps};
use super::way_back::WayBack;
use crate::output::Cell::{self, About, Count};
use crate::output::{Format, Part, Table, TargetTime, Time, View, counted, heading_of_times};

/// The context printed with a list of events: the `--min-rows` threshold and the deletes below it,
/// the time at which the WAL ends, and the archive and backups that a restore could use.
pub struct EventScope {
    pub min_rows: u64,
    /// Counts of the deletes too small to be listed (under `min_rows` rows). `None` if the output
    /// should not mention them, as when `--kind` or `--xid` filters them out.
    pub smaller: Option<SmallerDeletes>,
    pub last_time: Option<Timestamp>,
    pub recovery: Recovery,
    pub backups: StartingPoints,
}

impl EventScope {
    pub fn of(fold: &Events, min_rows: u64) -> Self {
        let (last_time, recovery) = (fold.last_time(), fold.recovery());
        Self { min_rows, smaller: None, last_time, recovery, backups: StartingPoints::default() }
    }
}

#[derive(Serialize, Debug)]
struct SmallerDeletesView {
    count: u64,
    rows: u64,
}

#[derive(Serialize, Debug)]
pub struct EventsView {
    #[serde(flatten)]
    coverage: Coverage,
    min_rows: u64,
    smaller_deletes: Option<SmallerDeletesView>,
    last_time: Option<Time>,
    recovery_target_timeline: Option<Timeline>,
    events: Vec<EventView>,
    #[serde(skip)]
    how_to_name: &'static str,
    #[serde(skip)]
    backups: StartingPoints,
    #[serde(skip)]
    recovery: Recovery,
}

#[derive(Serialize, Debug)]
struct EventView {
    kind: &'static str,
    name: Option<String>,
    database: Option<String>,
    xid: Option<Xid>,
    time: Option<Time>,
    rows: Option<u64>,
    recovery_target_lsn: Lsn,
    recovery_target_time: Option<TargetTime>,
    backup: Option<String>,
    /// The `undo` or `extract` command that gets the rows back.
    get_back: Option<String>,
    estimated_rows: Option<u64>,
    new_name: Option<String>,
    detail: Option<String>,
    relation: Option<Relation>,
    two_phase: bool,
    #[serde(skip)]
    locks_table: bool,
    #[serde(skip)]
    archived: Archived,
    /// The text of the "Name" column: the affected object, with its new name or details.
    #[serde(skip)]
    subject: String,
    /// Ranks how likely the user is to want this event undone: 3 if a database, table or column is
    /// dropped, 2 if rows are removed or updated, 1 if an index or a partition is removed, else 0.
    #[serde(skip)]
    harm: u8,
}

impl EventView {
    fn new(event: &Event, recovery: &Recovery, backups: &StartingPoints) -> Self {
        let backup = backups.backup_for(event.recovery_target_lsn());
        let subject = match (event.label(), event.new_name(), event.detail()) {
            (Some(label), Some(new), _) => format!("{label} to {new}"),
            (Some(label), None, Some(detail)) => format!("{label} ({detail})"),
            (label, _, detail) => label.or(detail).unwrap_or("(no name)").to_owned(),
        };
        Self {
            kind: event.kind().as_str(),
            name: event.name().map(String::from),
            database: event.database().map(String::from),
            xid: event.xid(),
            time: event.time().and_then(Time::of),
            rows: event.rows(),
            recovery_target_lsn: event.recovery_target_lsn(),
            recovery_target_time: event.recovery_target_time().and_then(TargetTime::of),
            backup: backup.map(|backup| backup.listed().label().to_owned()),
            get_back: None,
            estimated_rows: event.estimated_rows(),
            new_name: event.new_name().map(String::from),
            detail: event.detail().map(String::from),
            relation: event.relation(),
            two_phase: event.was_prepared(),
            locks_table: event.kind().locks_table(),
            archived: recovery.archived(event.recovery_target_lsn()),
            subject,
            harm: match event.kind() {
                EventKind::DropTable | EventKind::DropDatabase | EventKind::DropColumn => 3,
                EventKind::Truncate | EventKind::Delete | EventKind::Update => 2,
                EventKind::DropIndex | EventKind::DetachPartition => 1,
                _ => 0,
            },
        }
    }

    /// Describes the event in one line. A second line has the `undo` or `extract` command that gets
    /// its rows back, if there is one.
    fn sentence(&self) -> String {
        let time = self.time.map(|time| format!("{time}  ")).unwrap_or_default();
        let rows = self.rows.map(|rows| format!(", {}", counted(rows, "row"))).unwrap_or_default();
        let xid = self.xid.map(|xid| format!(", xid {xid}")).unwrap_or_default();
        let (kind, subject, lsn) = (self.kind, printable(&self.subject), self.recovery_target_lsn);
        let line = format!("{time}{kind} {subject}{rows}{xid}; restore to {lsn}");
        match &self.get_back {
            Some(command) => format!("{line}\n    {}", printable(command)),
            None => line,
        }
    }

    /// Tells the user how to get the segment that holds the recovery target into the archive, if it
    /// is only there as a `.partial` file or has not been archived yet.
    fn before_the_restore(&self) -> Option<Part> {
        let words = match &self.archived {
            Archived::AsPartial(segment) => format!(
                "The target is in {segment}.partial, which a restore does not ask for: put a copy in the archive named {segment}, padded with zeros to the full size if it is shorter."
            ),
            Archived::NotYet(segment) => format!(
                "The target is in {segment}, which has not been archived. On the live server, SELECT pg_switch_wal() gets it archived if archive_mode is on; otherwise copy it, and the segments before it, from pg_wal."
            ),
            _ => return None,
        };
        Some(words.into())
    }

    /// Tells the user what to do once recovery has paused at the target. `is_archiving_off` is true
    /// if the printed restore commands already turn archiving off, so that no warning is needed.
    fn after_the_restore(&self, is_archiving_off: bool) -> Vec<Part> {
        let is_locked = self.locks_table && !self.two_phase;
        let lock = if is_locked { "the table stays locked until " } else { "" };
        let mut pause = format!(
            "Recovery pauses at the target, and {lock}SELECT pg_wal_replay_resume() ends the recovery."
        );
        if !is_archiving_off {
            pause += " If you restore a copy while the live server runs, set archive_mode = off in the copy first, or its new timeline goes into the archive.";
        }
        let mut parts = vec![pause.into()];
        if let Some(xid) = self.xid.filter(|_| self.two_phase) {
            let database = self
                .database
                .as_ref()
                .map_or("its database".to_owned(), |name| format!("the database {name}"));
            parts.push(format!(
                "This was a two-phase transaction, which is then still prepared and keeps its locks. Once the recovery has ended, run this in psql, in {database}:"
            ).into());
            parts.push(Part::Lines(vec![format!(
                "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE transaction = '{xid}' \\gexec"
            )]));
        }
        parts
    }

    /// Whether the restore steps for `other` also work for this event, with only the LSN changed.
    fn has_the_steps_of(&self, other: &Self) -> bool {
        self.xid == other.xid
            || (!self.two_phase
                && self.backup == other.backup
                && (self.archived == Archived::Yes || self.archived == other.archived))
    }
}

impl EventsView {
    pub fn new(outcome: &Outcome, events: &[Event], names: &Names, scope: EventScope) -> Self {
        let EventScope { recovery, backups, .. } = scope;
        Self {
            coverage: Coverage::of(outcome),
            min_rows: scope.min_rows,
            smaller_deletes: scope
                .smaller
                .map(|it| SmallerDeletesView { count: it.count(), rows: it.rows() }),
            last_time: scope.last_time.and_then(Time::of),
            recovery_target_timeline: recovery.timeline().or(outcome.timelines().last().copied()),
            events: events.iter().map(|event| EventView::new(event, &recovery, &backups)).collect(),
            backups,
            recovery,
            how_to_name: how_to_name(names),
        }
    }

    /// Adds to each event the `undo` or `extract` command that gets its rows back. `events` must be
    /// the list that was passed to `new`, in the same order.
    pub fn with_ways_back(mut self, events: &[Event], way_back: &WayBack) -> Self {
        for (view, event) in self.events.iter_mut().zip(events) {
            view.get_back = way_back.command_for(event);
        }
        self
    }

    /// Formats only the events, without the surrounding prose, as `--follow` prints them. CSV gets
    /// its header only if `is_first`, which is true for the first batch of events printed.
    pub fn lines(&self, format: Format, is_first: bool) -> anyhow::Result<Vec<u8>> {
        let mut lines = Vec::new();
        if format == Format::Csv {
            lines = self.csv().to_csv()?;
            let header_len = lines.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            return Ok(lines.split_off(if is_first { 0 } else { header_len }));
        }
        for event in &self.events {
            let line = match format {
                Format::Json => serde_json::to_string(event)?,
                _ => event.sentence(),
            };
            lines.extend(line.bytes().chain([b'\n']));
        }
        Ok(lines)
    }

    /// The `undo` and `extract` commands that get the events' rows back, each under a shell comment
    /// that names its event and recovery target LSN.
    fn ways_back(&self) -> Vec<Part> {
        let mut lines = Vec::<String>::new();
        for EventView { get_back, recovery_target_lsn, kind, subject, .. } in &self.events {
            let Some(command) = get_back else { continue };
            // Skip a command that was just listed: a transaction has an event for each table that
            // it changed, but one `undo` command covers them all.
            if lines.iter().rev().take(20).all(|line| line != command) {
                lines.push(format!("# {recovery_target_lsn}: the {kind} of {subject}"));
                lines.push(command.clone());
            }
        }
        let words = "To get the rows back without a restore, run one of these. Each prints a script for psql, and changes nothing itself.";
        if lines.is_empty() { Vec::new() } else { vec![words.into(), Part::Lines(lines)] }
    }

    /// One line for each of up to `most` events: the most harmful first, and then the latest first.
    pub fn most_harmful(&self, most: usize) -> Vec<String> {
        let mut events = Vec::from_iter(self.events.iter().rev());
        events.sort_by_key(|event| std::cmp::Reverse(event.harm));
        let line = |event: &&EventView| {
            let rows = event.rows.map(|rows| format!(", {} rows", Count(rows))).unwrap_or_default();
            let when = event.time.map(|time| format!(", at {time}")).unwrap_or_default();
            format!("{} {}{rows}{when}", event.kind, event.subject)
        };
        let mut lines = Vec::from_iter(events.iter().take(most).map(line));
        if events.is_empty() {
            lines.push("No table was dropped, truncated or changed in bulk.".to_owned());
        } else if events.len() > most {
            lines.push(format!("and {} more", Count((events.len() - most) as u64)));
        }
        lines
    }

    /// A table of the latest `most` events, and the restore steps for the most harmful event.
    /// `None` if there are no events.
    pub fn latest(&self, most: usize) -> Option<Vec<Part>> {
        let (settings, earlier) = (self.settings()?, self.events.len().saturating_sub(most));
        let words = "earlier events are left out; walstat events lists them.";
        let note = (earlier > 0).then(|| format!("{} {words}", Count(earlier as u64)).into());
        Some(note.into_iter().chain([self.table(earlier).into()]).chain(settings).collect())
    }

    fn table(&self, skipped: usize) -> Table {
        let time = heading_of_times("Time", self.events.iter().filter_map(|event| event.time));
        let rows = |it: &EventView| it.rows.map(Count).or(it.estimated_rows.map(About));
        Table::of(self.events.iter().skip(skipped))
            .column(&time, |it| Cell::optional(it.time.map(|time| time.clock(0))))
            .column("Event", |it| Cell::text(it.kind))
            .column("Name", |it| Cell::text(&it.subject))
            .minor("Rows", |it| rows(it).unwrap_or(Cell::Empty))
            .minor("Xid", |it| Cell::optional(it.xid))
            .column("Restore to", |it| Cell::text(it.recovery_target_lsn))
            .done()
    }

    /// The recovery settings and steps for a point-in-time restore to just before the most harmful
    /// event, or the latest of several equally harmful ones. `None` if there are no events.
    fn settings(&self) -> Option<Vec<Part>> {
        let event = self.events.iter().max_by_key(|event| event.harm)?;
        let mut lines = vec![
            format!("recovery_target_lsn = '{}'", event.recovery_target_lsn),
            "recovery_target_inclusive = off".to_owned(),
        ];
        let timeline = self.recovery_target_timeline.map(|number| {
            if self.recovery.lacks_history() { "current".to_owned() } else { number.to_string() }
        });
        lines.extend(timeline.iter().map(|it| format!("recovery_target_timeline = '{it}'")));
        let when = event.time.map(|time| format!(" at {time}")).unwrap_or_default();
        let others = match &self.events[..] {
            [_] => "",
            all if all.iter().all(|other| other.has_the_steps_of(event)) => {
                " For another event, replace the target LSN with the one under \"Restore to\"."
            }
            _ => " For another event, --xid gives its own steps.",
        };
        let backup = self.backups.backup_for(event.recovery_target_lsn);
        let (start, lacking) = match &event.backup {
            Some(label) => (format!("the backup {label}"), ""),
            None if self.backups.has_backups() => (
                "a base backup that ended before it".to_owned(),
                " None of the backups here restores to that point; `walstat verify` says why.",
            ),
            None => ("a base backup that ended before it".to_owned(), ""),
        };
        let words = format!(
            "To stop just before the {} of {}{when}, restore {start}, with these settings.{lacking}{others}",
            event.kind, event.subject
        );
        let mut parts = vec![words.into(), Part::Lines(lines)];
        if let Some(time) = event.recovery_target_time {
            let words = format!(
                "If your restore tool takes only a time, give it '{time}' as the target, and leave out the LSN and the inclusive setting."
            );
            parts.push(words.into());
        }
        parts.extend(event.before_the_restore());
        let steps = backup.zip(timeline.as_deref()).map(|(backup, timeline)| {
            let (lsn, archive) = (event.recovery_target_lsn, self.recovery.archive());
            restore_steps(backup, &Destination { lsn, timeline, archive })
        });
        let has_commands = steps.iter().flatten().any(|part| matches!(part, Part::Lines(_)));
        parts.extend(steps.into_iter().flatten().chain(event.after_the_restore(has_commands)));
        Some(parts)
    }
}

impl View for EventsView {
    fn parts(&self) -> Vec<Part> {
        let none = if self.events.is_empty() { " There are no such events." } else { "" };
        let until = self
            .last_time
            .map(|time| format!(" Its last commit or checkpoint is at {time}."))
            .unwrap_or_default();
        let mut scope = format!(
            "Only committed work is listed. Deletes and updates are listed if a transaction changed at least {} rows of a table (--min-rows).",
            Count(self.min_rows)
        );
        if let Some(SmallerDeletesView { count: count @ 1.., rows }) = self.smaller_deletes {
            scope += &format!(
                " Smaller deletes that are not listed: {}, with {} rows in all.",
                Count(count),
                Count(rows)
            );
        }
        let mut parts =
            vec![format!("{}{until}{none} {scope}", self.coverage).into(), self.table(0).into()];
        if self.events.iter().any(|event| event.estimated_rows.is_some()) {
            parts.push(
                "~ marks an estimate: the table's row count when it was last analyzed or vacuumed."
                    .into(),
            );
        }
        if self.events.iter().any(|event| event.name.is_none() && event.relation.is_some()) {
            let words = "Files with no name are shown as tablespace/database/relfilenode, and may be indexes or TOAST.";
            parts.push(format!("{words} {}", self.how_to_name).into());
        }
        parts.extend(self.ways_back().into_iter().chain(self.settings().into_iter().flatten()));
        parts
    }

    fn csv(&self) -> Table {
        Table::of(&self.events)
            .column("kind", |it| Cell::text(it.kind))
            .column("name", |it| Cell::optional(it.name.as_ref()))
            .column("database", |it| Cell::optional(it.database.as_ref()))
            .column("xid", |it| Cell::optional(it.xid))
            .column("time", |it| Cell::optional(it.time.map(Time::rfc_3339)))
            .column("rows", |it| it.rows.map_or(Cell::Empty, Count))
            .column("recovery_target_lsn", |it| Cell::text(it.recovery_target_lsn))
            .column("estimated_rows", |it| it.estimated_rows.map_or(Cell::Empty, Count))
            .column("new_name", |it| Cell::optional(it.new_name.as_ref()))
            .column("detail", |it| Cell::optional(it.detail.as_ref()))
            .column("relation", |it| Cell::optional(it.relation))
            .column("recovery_target_time", |it| {
                Cell::optional(it.recovery_target_time.map(TargetTime::rfc_3339))
            })
            .column("backup", |it| Cell::optional(it.backup.as_ref()))
            .done()
    }
}
