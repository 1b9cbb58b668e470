//! A table's contents at one LSN, from a backup and the WAL since.

use std::fmt;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::catalogs::{AT_THE_END, Class, Definitions, Reach, Survey, View};
use super::row::Row;
use super::source::{no_such_table, unknown_rows};
use super::table::Table;
use super::toast::Toast;
use super::value::Unknown;
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::format::record::Record;
use crate::read::outcome::Outcome;
use crate::read::scan::Scan;
use crate::redo::{
    Base, BasePages, HeapPages, Observer, Outcomes, PageBytes, PageId, heap_file_of,
};
use crate::rmgr::heap::{Item, Page};
use crate::source::set::WalSet;
use crate::types::{Lsn, Oid, Relation};

/// `HEAP_TABLE_AM_OID`
const HEAP_ACCESS_METHOD: Oid = Oid(2);

/// Maps the files that the WAL and the backup name to the files of the tables being extracted. They
/// differ if a table's database was moved to another tablespace or copied from a template.
struct Files<'a> {
    definitions: &'a Definitions,
    /// The key is a file with tablespace 0 for its database's default. The value is the extracted
    /// table's file, and the LSNs at which the key's file held that table's pages.
    names: HashMap<Relation, (Relation, std::ops::Range<Lsn>)>,
}

impl<'a> Files<'a> {
    fn new(definitions: &'a Definitions, files: impl Iterator<Item = Relation>) -> Self {
        let mut names = HashMap::default();
        for file in files {
            let mut end = Lsn(u64::MAX);
            for (origin, start) in definitions.directories.origins(file) {
                names.insert(origin, (file, start..std::mem::replace(&mut end, start)));
            }
        }
        Self { definitions, names }
    }

    #[inline]
    fn at(&self, relation: Relation, lsn: Option<Lsn>) -> Option<Relation> {
        let (file, lsns) = self.names.get(&self.definitions.directories.normalized(relation))?;
        lsn.is_none_or(|lsn| lsns.contains(&lsn)).then_some(*file)
    }
}

struct OverBase<'a> {
    files: &'a Files<'a>,
    base: Option<&'a Base>,
    pages: BasePages,
}

impl Observer for OverBase<'_> {
    #[inline]
    fn file(&self, relation: Relation) -> Relation {
        self.files.at(relation, None).unwrap_or(relation)
    }

    fn earlier_page(&mut self, wanted: (PageId, Lsn), out: &mut PageBytes) -> Result<bool> {
        self.base.map_or(Ok(false), |base| {
            self.pages.fetch(
                base,
                &|relation| self.files.at(relation, Some(base.origin.redo)),
                wanted,
                out,
            )
        })
    }
}

/// A table as it was at one LSN. A partitioned table has its partitions' rows, and a parent its
/// children's.
#[derive(derive_more::Debug)]
#[debug("{} as of {end}", table.label())]
pub struct TableContents<'a> {
    table: Table,
    /// The table itself and its partitions or children, by their files. Each has its columns cut
    /// down and reordered to match `table`.
    parts: HashMap<Relation, Table>,
    pub(super) end: Lsn,
    base: Option<&'a Base>,
    files: &'a Files<'a>,
    pages: HeapPages,
    outcomes: Outcomes<'a>,
    toast: &'a Toast<'a>,
}

impl TableContents<'_> {
    /// The table's definition at that LSN.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The end of the last record that was replayed.
    pub fn end_lsn(&self) -> Lsn {
        self.end
    }

    /// Calls `visit` with each row, in no particular order. Returns the number of rows.
    ///
    /// # Errors
    /// If a page is missing or damaged, or if `visit` fails. The rows given so far are then not all
    /// of the table.
    pub fn for_each_row(&mut self, mut visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<u64> {
        let Self { parts, outcomes, toast, pages, files, end, .. } = self;
        let mut count = 0;
        let mut take = |id: PageId, page: Page<'_>| {
            let table = &parts[&id.file];
            for (offset, item) in page.items() {
                let unknown = |why: &dyn fmt::Display| {
                    unknown_rows(format_args!(
                        "the row at ({},{offset}) of {} can't be read: {why}",
                        id.number,
                        table.label()
                    ))
                };
                let tuple = match item {
                    Item::Row(tuple) => tuple,
                    Item::Malformed => return Err(unknown(&"its line pointer is damaged")),
                    _ => continue,
                };
                if outcomes.is_visible(&tuple)?.ok_or_else(|| {
                    unknown(
                        &"neither the WAL nor the backup says whether its transaction committed",
                    )
                })? {
                    let row = Row::new(table, Some(tuple.tuple()), toast, *end);
                    let visited =
                        row.unknown().map_or_else(|| visit(&row), |why| Err(unknown(&why)));
                    toast.check().and(visited).map_err(|error| toast.damage().unwrap_or(error))?;
                    count += 1;
                }
            }
            Ok(())
        };
        // For each file, how many pages are taken from the backup and not from the replay, and the
        // highest block number among them plus one. They are used below to detect missing pages.
        let mut extents = HashMap::<Relation, (u32, u32)>::default();
        if let Some(base) = self.base {
            let is_needed = |relation| {
                files
                    .at(relation, Some(base.origin.redo))
                    .filter(|&file| pages.earlier_pages_left(file) != Some(0))
            };
            let found = base.read_pages(&is_needed, &mut |stored| {
                let id = stored.id;
                if pages.has(id)
                    || pages.earlier_pages_left(id.file).is_some_and(|left| id.number >= left)
                {
                    return Ok(());
                }
                let (count, end) = extents.entry(id.file).or_default();
                (*count, *end) = (*count + 1, id.number.saturating_add(1).max(*end));
                stored.checked()?.map_or(Ok(()), |(_, page)| take(id, page))
            })?;
            let ids = pages.ids();
            for (file, table) in parts.iter() {
                let (stored, end) = extents.get(file).copied().unwrap_or_default();
                let replayed = ids.partition_point(|id| *id < PageId { file: *file, number: end })
                    - ids.partition_point(|id| id.file < *file);
                if pages.earlier_pages_left(*file) != Some(0)
                    && (!found.contains(file) || stored as usize + replayed < end as usize)
                {
                    let message = format_args!(
                        "a file of {}, with relfilenode {}, is missing or cut short",
                        table.label(),
                        file.filenode
                    );
                    return Err(Error::new(ErrorKind::BadBackup, message).in_file(&base.path));
                }
            }
        }
        for id in pages.ids() {
            let missing = || {
                unknown_rows(format_args!(
                    "block {} of {} is neither whole in the backup nor in the WAL",
                    id.number,
                    parts[&id.file].label()
                ))
            };
            take(id, pages.page(id.file, id.number)?.ok_or_else(missing)?)?;
        }
        toast.damage().map_or(Ok(count), Err)
    }
}

/// Finds the table that has the name `typed` at the end of the WAL that was read. Fails if no table
/// or several tables have that name.
fn find<'d>(
    definitions: &'d Definitions,
    typed: &str,
    has_base: bool,
) -> Result<(View<'d>, &'d Class)> {
    let called = definitions.tables_called(typed);
    let current = called.iter().filter(|(_, lsns)| lsns.contains(&AT_THE_END)).filter_map(
        |(&(database, oid), _)| {
            let view = definitions.at(database, AT_THE_END);
            view.class(oid).map(|class| (view, class))
        },
    );
    let mut current = Vec::from_iter(current);
    let message = match (current.pop(), called.values().map(|lsns| lsns.end).max()) {
        (Some(only), _) if current.is_empty() => return Ok(only),
        (Some(last), _) => {
            let full_name = |(view, class): &(View<'_>, &Class)| {
                format!("{}.{}", view.database_name().unwrap_or_default(), view.spelled(class))
            };
            format!(
                "`{typed}` may be any of {}; give one of those",
                Vec::from_iter(current.iter().chain([&last]).map(full_name)).join(", ")
            )
        }
        (None, Some(end)) => format!(
            "the table `{typed}` was dropped or renamed at {end}; to get its rows, end the range at that LSN or earlier"
        ),
        (None, None) if has_base => format!(
            "there is no table `{typed}` at the target, or at any time since the backup; for one that was dropped earlier, give a target from before the drop, which the list of events has"
        ),
        (None, None) => return Err(no_such_table(typed, false)),
    };
    Err(Error::new(ErrorKind::BadNames, message))
}

/// The table `oid` and all its partitions or children that store rows, by their files. Each has its
/// columns cut down and reordered to match `whole`, the definition of `oid`.
fn parts_of(view: &View<'_>, whole: &Table, oid: Oid) -> Result<HashMap<Relation, Table>> {
    let (mut parts, mut seen, mut queue) = (HashMap::default(), HashSet::default(), vec![oid]);
    while let Some(oid) = queue.pop() {
        if !seen.insert(oid) {
            continue;
        }
        queue.extend(view.children(oid));
        let undefined = || {
            unknown_rows(format_args!("{} can't be read: {}", whole.label(), Unknown::Definition))
        };
        let class = view.class(oid).ok_or_else(undefined)?;
        let is_timescale_chunk = view.schema(class.schema) == Some(b"_timescaledb_internal");
        let why = match class.kind {
            b'p' => continue,
            b'f' => "is a foreign table, whose rows are on another server",
            _ if !class.is_logged => {
                "is unlogged or temporary, so its rows are in no backup and no WAL"
            }
            _ if !class.is_populated => "is a materialized view that has not been populated",
            _ if class.access_method != HEAP_ACCESS_METHOD => "is not stored as a heap",
            _ if is_timescale_chunk
                && view.classes().any(|it| it.name.starts_with(b"compress_hyper_")) =>
            {
                "may have rows that TimescaleDB has compressed"
            }
            _ => "",
        };
        if !why.is_empty() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format_args!("{} {why}", view.spelled(class)),
            ));
        }
        let mut part = Table::new(view, class);
        let own = whole
            .columns
            .iter()
            .map(|wanted| part.columns.iter().find(|it| it.name == wanted.name).cloned())
            .collect::<Option<_>>();
        (part.columns, part.key) = (
            own.filter(|_| whole.is_defined() && part.is_defined()).ok_or_else(undefined)?,
            whole.key.clone(),
        );
        parts.insert(part.file.ok_or_else(undefined)?, part);
    }
    Ok(parts)
}

/// Fails unless the WAL was read without damage up to the target LSN, none of it was written with
/// `wal_level = minimal`, and the backup had reached consistency by the target.
fn ensure_reached(survey: &Survey, backup: Option<&Base>) -> Result<()> {
    let damage = survey.outcome.problems().first().map(|problem| problem.error());
    damage
        .or(survey.outcome.shortfall.as_ref())
        .or(survey.damage.first())
        .cloned()
        .map_or(Ok(()), Err)?;
    if let Some(lsn) = survey.marks.minimal_level {
        return Err(Error::new(
            ErrorKind::MinimalWalLevel,
            "this WAL was written with wal_level = minimal, at which some rows are not logged",
        )
        .at(lsn.0));
    }
    let Some(Base { origin, path, .. }) = backup else { return Ok(()) };
    let has_ended = if origin.needs_end_record {
        survey.marks.finished_backups.contains(&origin.redo)
    } else {
        origin.end.is_none_or(|end| end <= survey.span.end)
    };
    let message = "the backup had not ended by the target, so its pages are not consistent there; give an earlier backup";
    if has_ended { Ok(()) } else { Err(Error::new(ErrorKind::BadBackup, message).in_file(path)) }
}

/// Calls `read` with the contents of the table named `typed`, as of the end of the scan's range.
/// The WAL is replayed over the pages of `backup`. With no backup, the table's file must have been
/// created within the WAL, and `later`, a newer backup or data directory, may supply the catalogs.
pub(crate) fn extract<T>(
    (wal, scan): (&WalSet, Scan<'_>),
    (backup, later): (Option<&Base>, Option<&Base>),
    typed: &str,
    read: impl FnOnce(&mut TableContents<'_>) -> Result<T>,
) -> Result<(Outcome, T)> {
    let start = backup.map_or(wal.start_lsn(), |base| base.origin.redo);
    let target = Lsn(scan.plan.end);
    if let Some(base) = backup.filter(|_| start < wal.start_lsn()) {
        return Err(Error::new(
            ErrorKind::Gap,
            format_args!("the backup starts at {start}, and the WAL only at {}", wal.start_lsn()),
        )
        .in_file(&base.path));
    }
    let survey = Survey::run(wal, scan, backup.or(later), start..target, Reach::Span)?;
    ensure_reached(&survey, backup)?;
    let (view, class) = find(&survey.definitions, typed, backup.is_some())?;
    let table = Table::new(&view, class);
    let parts = parts_of(&view, &table, class.oid)?;

    let files = Files::new(&survey.definitions, parts.keys().copied());
    let (mut pages, mut outcomes) = (HeapPages::new(), Outcomes::new(backup, start));
    let mut observer = OverBase { files: &files, base: backup, pages: BasePages::default() };
    let wants = |record: &Record<'_>| {
        Outcomes::wants(record)
            || heap_file_of(record).is_some_and(|file| files.at(file, Some(record.lsn())).is_some())
    };
    let outcome =
        scan.range(survey.span.clone()).keep_going(false).in_order(wal, &wants, &mut |record| {
            if outcomes.note(record)?.is_none() {
                pages.apply_with(record, &mut observer)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
    outcome.problems().first().map_or(Ok(()), |problem| Err(problem.error().clone()))?;
    if let Some((_, part)) = parts
        .iter()
        .find(|(file, _)| backup.is_none() && pages.earlier_pages_left(**file) != Some(0))
    {
        return Err(unknown_rows(format_args!(
            "{} is older than this WAL, so its rows need a base backup from before the target",
            part.label()
        ))
        .with_remedy(Remedy::Backup));
    }
    let toast = Toast::new(
        (wal, scan),
        survey.span.clone(),
        backup,
        &survey.definitions,
        parts.values().filter_map(|part| part.toast_file),
    );
    let mut contents = TableContents {
        table,
        parts,
        end: survey.span.end,
        base: backup,
        files: &files,
        pages,
        outcomes,
        toast: &toast,
    };
    Ok((outcome, read(&mut contents)?))
}
