//! Reads the catalogs' pages from a data directory or a base backup.
//!
//! The files of a backup or of a running server are not a consistent snapshot. So each page is
//! treated as a full-page image at its own LSN, which the WAL from the redo point on brings up to
//! date.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::change::CatalogFiles;
use super::row::{Followed, PageId, PageTuple, rows_of};
use crate::backup::{DataFiles, Piece};
use crate::error::{Error, ErrorKind, Result, fail_at_machine_fault};
use crate::format::block::Image;
use crate::format::version::Dialect;
use crate::limits::{HISTORY_BYTES, LABEL_BYTES};
use crate::pgdata::control::ControlFile;
use crate::pgdata::data_file::{DataFile, PAGES_IN_SEGMENT, Slru};
use crate::pgdata::label::BackupLabel;
use crate::pgdata::settings::{ConfigFiles, Settings, text_of, within_backup};
use crate::pgdata::timeline::TimelineHistory;
use crate::rmgr::heap::checksum::passes_checksum;
use crate::rmgr::heap::{Hint, Page};
use crate::rmgr::relmap::RelMap;
use crate::store::io::Stream;
use crate::types::{Lsn, Oid, Relation, Timeline, Xid};

/// A segment of `pg_xact` has two bits for each of this many transactions.
const XIDS_IN_SEGMENT: u32 = 1 << 20;
/// How many `pg_xact` segments are kept on the first pass through a tar archive, before it is known
/// which are needed. This can save another pass.
const COMMIT_LOGS_AT_A_GUESS: usize = 128;

/// A bad page may be merely torn by a write during the copy only if its LSN is less than this many
/// bytes past the redo point. No backup spans that much WAL, so a higher LSN is garbage.
const LONGEST_BACKUP: u64 = 1 << 44;

/// Limits the passes over the directory's files. Each of these lookups can need another pass: the
/// relation map locates pg_class, pg_class locates pg_namespace, and the tuples' xids determine the
/// `pg_xact` segments to read.
const MOST_PASSES: usize = 4;

#[derive(Debug)]
pub(crate) struct SnapshotPage {
    pub(crate) lsn: u64,
    pub(crate) id: PageId,
    pub(crate) rows: Vec<PageTuple>,
}

/// The catalog pages and settings of a data directory or a base backup. It is not an MVCC snapshot.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) path: PathBuf,
    pub(crate) control: ControlFile,
    /// The redo point: every change logged before this LSN is in the pages.
    pub(crate) redo: Lsn,
    pub(crate) timeline: Timeline,
    /// The history of `timeline`, if the directory has its history file.
    pub(crate) history: Option<TimelineHistory>,
    pub(crate) settings: Settings,
    /// Whether every database has the files of pg_constraint, pg_depend and the publication
    /// catalogs, which are needed to advise making a table unlogged.
    pub(crate) has_catalogs_for_advice: bool,
    /// Whether the directory's timeline diverges from the WAL's, so that its pages from after the
    /// fork were discarded.
    pub(crate) is_cut_at_fork: bool,
    /// The catalog pages, sorted by page LSN.
    pub(crate) pages: Vec<SnapshotPage>,
    pub(crate) mappings: Vec<(Oid, Relation)>,
    pub(crate) files: CatalogFiles,
    pub(crate) warnings: Vec<Error>,
}

fn bad(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::BadCatalog, message)
}

fn head(input: Stream<'_>, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(len).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The `Dialect` (PostgreSQL version and its layouts) of a cluster, from its control file.
pub(crate) fn dialect_of(files: &DataFiles, path: &Path) -> Result<&'static Dialect> {
    let mut reading = SnapshotReader::default();
    let failures = files.read(0, &|file| file == DataFile::Control, &mut |piece| {
        reading.take_control(piece.label, piece.input)
    });
    let unknown = || {
        bad("this development build's control file has an unknown layout, so its version is unknown; to read relation names from it, give its WAL too").in_file(path)
    };
    reading.sound_control(path, &failures)?.dialect.ok_or_else(unknown)
}

/// A catalog page that is truncated, malformed or fails its checksum.
struct BadPage {
    file: PathBuf,
    lsn: u64,
}

/// What has been collected so far from a directory's files.
#[derive(Default)]
struct SnapshotReader {
    control: Option<ControlFile>,
    label: Option<BackupLabel>,
    mappings: Vec<(Oid, Relation)>,
    commit_logs: HashMap<u32, Vec<u8>>,
    histories: BTreeMap<Timeline, TimelineHistory>,
    /// The text of each configuration file, by its path within the backup. It is filled only if the
    /// backup is not a plain directory.
    configuration: BTreeMap<PathBuf, String>,
    /// The database OID and the catalog of each catalog file that was found.
    catalogs: HashSet<(Oid, Followed)>,
    /// Each page, with its file's path if it fails its checksum. Such pages are judged later, since
    /// the control file may be read last, and only it says whether checksums are enabled.
    pages: Vec<(SnapshotPage, Option<PathBuf>)>,
    bad_pages: Vec<BadPage>,
}

impl Snapshot {
    /// Reads a directory's catalogs. It fails if the directory is unusable, and reports lesser
    /// damage in `warnings`.
    pub(crate) fn read(
        data: &DataFiles,
        path: &Path,
        dialect: &'static Dialect,
        is_for_advice: bool,
    ) -> Result<Self> {
        let (mut reading, mut warnings) = (SnapshotReader::default(), Vec::new());
        let mut files = CatalogFiles { is_for_advice, ..CatalogFiles::default() };
        let (mut new_files, mut new_logs) = (HashSet::default(), HashSet::default());
        for pass in 0..MOST_PASSES {
            let logs_left =
                std::cell::Cell::new(if data.is_sequential() { COMMIT_LOGS_AT_A_GUESS } else { 0 });
            let wants = |file| match file {
                DataFile::Relation { file, .. } => {
                    files.get(file).is_some_and(|catalog| catalog != Followed::Attribute)
                        && (pass == 0 || new_files.contains(&file))
                }
                DataFile::Configuration => pass == 0 && data.directory().is_none(),
                DataFile::Slru(Slru::Xact, _) if pass == 0 => {
                    logs_left.replace(logs_left.get().saturating_sub(1)) > 0
                }
                DataFile::Slru(slru, segment) => {
                    slru == Slru::Xact && new_logs.contains(&(segment as u32))
                }
                _ => pass == 0,
            };
            let mut take = |piece: Piece<'_>| reading.take(piece, &files, dialect);
            let failures = data.read(dialect.catalog_version, &wants, &mut take);
            fail_at_machine_fault(&failures)?;
            if pass == 0 {
                reading.sound_control(path, &failures)?;
            }
            for failure in failures {
                if !warnings.iter().any(|known| failure.is_same_as(known)) {
                    warnings.push(failure);
                }
            }
            // Record a missing `pg_xact` segment as empty, so that it is not looked for again.
            for segment in new_logs {
                reading.commit_logs.entry(segment).or_default();
            }
            new_logs = reading.look_up_transactions();
            new_files.clear();
            for (file, catalog) in reading.rewritten_catalogs() {
                if files.add(file, catalog) && catalog != Followed::Attribute {
                    new_files.insert(file);
                }
            }
            if new_files.is_empty() && new_logs.is_empty() {
                break;
            }
        }
        let control = reading.sound_control(path, &[])?;
        let is_class = |page: &BadPage| page.file.ends_with("1259");
        if (dialect.is_development || control.is_development())
            && reading.bad_pages.iter().any(is_class)
        {
            return Err(bad(format_args!(
                "this development build's pg_class is not laid out as that of PostgreSQL {}",
                dialect.version
            ))
            .in_file(path));
        }
        let (redo, timeline) = match &reading.label {
            Some(label) => (label.start, label.timeline),
            None if control.is_standby() => (control.redo, control.newest_timeline()),
            // After a promotion, the control file names the old timeline until the next checkpoint.
            None => {
                let newest = reading.histories.iter().rfind(|(_, history)| {
                    history.span(control.checkpoint_timeline).contains(&control.redo.0)
                });
                (
                    control.redo,
                    newest.map_or(control.checkpoint_timeline, |(timeline, _)| *timeline),
                )
            }
        };
        let mut settings = Settings::read(&match data.directory() {
            Some(data) if reading.label.is_none() && !crate::store::paths::is_url(data) => {
                ConfigFiles::Server(data)
            }
            Some(data) => ConfigFiles::Backup(data),
            None => ConfigFiles::Members(&reading.configuration),
        });
        settings.since = settings.since.filter(|_| !control.is_standby());
        let mut databases =
            reading.mappings.iter().map(|(_, file)| file.database).filter(|it| *it != Oid(0));
        let has_catalogs_for_advice = databases.all(|database| {
            Followed::for_advice(dialect)
                .all(|catalog| reading.catalogs.contains(&(database, catalog)))
        });
        let mut pages = Vec::new();
        for (page, fails_checksum) in reading.pages {
            match fails_checksum.filter(|_| control.has_checksums) {
                Some(file) => reading.bad_pages.push(BadPage { file, lsn: page.lsn }),
                None => pages.push(page),
            }
        }
        pages.sort_by_key(|page| (page.lsn, page.id.file, page.id.number));

        // A page that is written while it is copied may be torn. That is not damage, because the
        // WAL after the redo point has a full-page image of it.
        let may_be_torn = |page: &BadPage| {
            !control.is_shut_down()
                && (redo.0..redo.0.saturating_add(LONGEST_BACKUP)).contains(&page.lsn)
        };
        let mut damaged = BTreeMap::<&Path, u32>::new();
        for page in reading.bad_pages.iter().filter(|page| !may_be_torn(page)) {
            *damaged.entry(&page.file).or_default() += 1;
        }
        for (file, count) in damaged {
            warnings.push(bad(format_args!("this catalog is damaged in {count} of its pages, so some tables may have no name")).in_file(file));
        }
        Ok(Self {
            path: path.to_owned(),
            control,
            redo,
            timeline,
            history: reading.histories.remove(&timeline),
            settings,
            has_catalogs_for_advice,
            is_cut_at_fork: false,
            pages,
            mappings: reading.mappings,
            files,
            warnings,
        })
    }

    /// The highest page LSN among the catalog pages, or the redo point if that is later.
    pub(crate) fn latest_lsn(&self) -> Lsn {
        self.redo.max(Lsn(self.pages.last().map_or(0, |page| page.lsn)))
    }

    /// Discards the pages written after `fork`, where the directory's history diverges from the
    /// WAL's.
    pub(crate) fn cut_at(&mut self, fork: Lsn) {
        self.pages.retain(|page| page.lsn <= fork.0);
        let kept = HashSet::from_iter(self.pages.iter().map(|page| page.id.file));
        self.mappings.retain(|(_, file)| file.is_catalog() || kept.contains(file));
        self.files.rewritten.retain(|file, _| kept.contains(file));
        (self.redo, self.settings, self.is_cut_at_fork) =
            (self.redo.min(fork), Settings::default(), true);
    }
}

impl SnapshotReader {
    /// The control file, if one was read and has no flaw. `failures` may say why none was read.
    fn sound_control(&self, path: &Path, failures: &[Error]) -> Result<ControlFile> {
        match (&self.control, failures) {
            (Some(control), _) => control.clone().checked(),
            (None, [failure, ..]) => Err(failure.clone()),
            (None, []) => Err(bad("there is no global/pg_control in it").in_file(path)),
        }
    }

    fn take_control(&mut self, label: &Path, input: Stream<'_>) -> Result<()> {
        self.control =
            Some(ControlFile::parse(&head(input, Image::PAGE_SIZE as u64)?, &label.into())?);
        Ok(())
    }

    fn take(
        &mut self,
        Piece { file, name, label, first_page, input }: Piece<'_>,
        files: &CatalogFiles,
        dialect: &Dialect,
    ) -> Result<()> {
        match file {
            DataFile::Control => self.take_control(label, input)?,
            DataFile::Label => {
                self.label =
                    Some(BackupLabel::parse(&head(input, LABEL_BYTES + 1)?, &label.into())?)
            }
            DataFile::Configuration => {
                self.configuration.extend(within_backup(name.as_ref()).zip(text_of(input)))
            }
            // A damaged history file is ignored. The directory is then not used for WAL of another
            // timeline.
            DataFile::History(timeline) => {
                let history = TimelineHistory::parse(&head(input, HISTORY_BYTES + 1)?, timeline);
                self.histories.extend(history.ok().map(|history| (timeline, history)));
            }
            DataFile::Slru(_, segment) => {
                self.commit_logs
                    .insert(segment as u32, head(input, u64::from(XIDS_IN_SEGMENT / 4))?);
            }
            DataFile::Map { tablespace, database } => {
                let bytes = head(input, Image::PAGE_SIZE as u64)?;
                let damaged = || bad("the relation map (pg_filenode.map) is damaged");
                let map = RelMap::of_file(database, tablespace, &bytes).ok_or_else(damaged)?;
                self.mappings.extend(map.mappings());
            }
            DataFile::Relation { file, segment } => {
                if let Some(catalog) = files.get(file) {
                    self.catalogs.insert((file.database, catalog));
                    let number =
                        segment.saturating_mul(PAGES_IN_SEGMENT).saturating_add(first_page);
                    self.take_pages(PageId { catalog, file, number }, label, input, dialect)?;
                }
            }
        }
        Ok(())
    }

    fn take_pages(
        &mut self,
        first: PageId,
        label: &Path,
        mut input: Stream<'_>,
        dialect: &Dialect,
    ) -> Result<()> {
        let mut bytes = Vec::with_capacity(Image::PAGE_SIZE);
        for number in first.number..first.number.saturating_add(PAGES_IN_SEGMENT) {
            bytes.clear();
            if input.by_ref().take(Image::PAGE_SIZE as u64).read_to_end(&mut bytes)? == 0 {
                break;
            }
            // An all-zero page is normal: PostgreSQL extends a file with zeros.
            if bytes.iter().all(|&byte| byte == 0) {
                continue;
            }
            let whole = bytes.first_chunk();
            match whole.and_then(|page| Some((page, rows_of(first.catalog, dialect, page)?))) {
                Some((page, (lsn, mut rows))) => {
                    if first.catalog.is_for_advice() {
                        rows.retain(|stored| !stored.row.is_irrelevant());
                        rows.shrink_to_fit();
                    }
                    let fails_checksum = (!passes_checksum(page, number)).then(|| label.to_owned());
                    let id = PageId { number, ..first };
                    self.pages.push((SnapshotPage { lsn, id, rows }, fails_checksum));
                }
                None => {
                    let lsn = whole.and_then(Page::parse).map_or(0, |page| page.lsn().0);
                    self.bad_pages.push(BadPage { file: label.to_owned(), lsn });
                }
            }
        }
        Ok(())
    }

    /// Looks up in `pg_xact` each xmin and xmax that the hint bits leave unknown. Returns the
    /// numbers of the `pg_xact` segments that are needed but have not been read.
    fn look_up_transactions(&mut self) -> HashSet<u32> {
        let mut missing = HashSet::default();
        let rows = self.pages.iter_mut().flat_map(|(page, _)| &mut page.rows);
        for hint in rows.flat_map(|stored| [&mut stored.writer, &mut stored.remover]) {
            let Hint::Unknown(Some(Xid(xid))) = *hint else { continue };
            let Some(log) = self.commit_logs.get(&(xid / XIDS_IN_SEGMENT)) else {
                missing.insert(xid / XIDS_IN_SEGMENT);
                continue;
            };
            let byte = log.get((xid % XIDS_IN_SEGMENT / 4) as usize);
            // `TRANSACTION_STATUS_COMMITTED` and `TRANSACTION_STATUS_ABORTED`
            match byte.map(|byte| byte >> (xid % 4 * 2) & 3) {
                Some(1) => *hint = Hint::Committed,
                Some(2) => *hint = Hint::Invalid,
                _ => {}
            }
        }
        missing
    }

    fn rewritten_catalogs(&self) -> impl Iterator<Item = (Relation, Followed)> {
        let pages = self.pages.iter().map(|(page, _)| page);
        let classes = pages.filter(|page| page.id.catalog == Followed::Class);
        let listed = classes.flat_map(|page| {
            page.rows.iter().filter_map(|PageTuple { row, .. }| {
                Some((row.oid()?, Relation { filenode: row.storage()?.1, ..page.id.file }))
            })
        });
        let all =
            self.mappings.iter().copied().chain(listed).filter(|(_, file)| !file.is_catalog());
        all.filter_map(|(oid, file)| Some((file, Followed::with_oid(oid)?)))
    }
}
