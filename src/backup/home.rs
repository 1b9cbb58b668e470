//! Where pgBackRest keeps a stanza's WAL and Barman a server's, and the records there without which
//! the tool's restore does not find a backup or its WAL.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::listed::{ListedBackup, Tool, broken, name_of};
use super::stored::read_record;
use crate::error::{Error, Result};
use crate::store::name::SegmentName;
use crate::store::paths;

/// The directory below which a tool looks for the WAL of one stanza or server, and nowhere else:
/// pgBackRest's `archive/STANZA`, or Barman's `SERVER`.
pub(crate) struct WalHome<'b> {
    backup: &'b ListedBackup,
    /// Without links, as `paths::resolved` gives it.
    pub(crate) path: PathBuf,
}

impl<'b> WalHome<'b> {
    /// `None` for the backups of other tools.
    pub(crate) fn of(backup: &'b ListedBackup) -> Option<Self> {
        let resolved = paths::resolved(&backup.path);
        let series = resolved.parent()?;
        let path = match backup.tool {
            Tool::PgBackRest => {
                series.parent()?.with_file_name("archive").join(series.file_name()?)
            }
            Tool::Barman | Tool::BarmanCloud => series.parent()?.to_owned(),
            _ => return None,
        };
        Some(Self { backup, path: paths::resolved(&path) })
    }

    /// The homes of the repository's other stanzas or servers, as far as they hold WAL and lie below
    /// one of `roots`.
    pub(crate) fn neighbours(&self, roots: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let parent = paths::directory_of(&self.path);
        let mut others = Vec::new();
        if roots.iter().any(|root| parent.starts_with(paths::resolved(root))) {
            for other in paths::list(parent)?.directories.iter().map(|it| paths::resolved(it)) {
                if other != self.path && self.holds_wal(&other)? {
                    others.push(other);
                }
            }
        }
        Ok(others)
    }

    /// Whether `home`, which is this one or a neighbour, has a directory of segments.
    pub(crate) fn holds_wal(&self, home: &Path) -> Result<bool> {
        let is_barman = self.backup.tool != Tool::PgBackRest;
        let wal = if is_barman { home.join("wals") } else { home.to_owned() };
        Ok(!paths::list(&wal)?.directories.is_empty())
    }

    /// Checks the tool's records. `files` are the WAL files that were found, here or elsewhere.
    pub(crate) fn faults<'f>(&self, files: impl Iterator<Item = &'f Path>) -> Result<HomeFaults> {
        let mut faults = HomeFaults::default();
        match self.backup.tool {
            _ if !paths::is_directory(&self.path)? => {}
            Tool::PgBackRest => {
                faults.lost_backup_info = lost(&self.backup.path.with_file_name("backup.info"))?;
                faults.lost_archive_info = lost(&self.path.join("archive.info"))?;
                if let Some(error) = &faults.lost_archive_info {
                    let own = files.filter(|file| paths::resolved(file).starts_with(&self.path));
                    faults.withheld.extend(own.map(|file| (name_of(file), error.clone())));
                }
            }
            Tool::Barman => faults.withheld = self.not_in_xlog_db(files)?,
            _ => {}
        }
        Ok(faults)
    }

    /// The segments and history files in `wals` that `xlog.db` lacks, each with its error. Barman's
    /// restore copies only the files that are listed there.
    fn not_in_xlog_db<'f>(
        &self,
        files: impl Iterator<Item = &'f Path>,
    ) -> Result<HashMap<String, Error>> {
        let (wals, server) = (self.path.join("wals"), name_of(&self.path));
        let mut xlog_db = None;
        // Later versions put the server's name in the file's name, and can keep it in another directory.
        for path in [wals.join("xlog.db"), wals.join(format!("{server}-xlog.db"))] {
            xlog_db = read_record(&path)?.map(|bytes| (path, bytes)).or(xlog_db);
        }
        let Some((path, bytes)) = xlog_db else { return Ok(HashMap::new()) };
        let (text, wals) = (String::from_utf8_lossy(&bytes), paths::resolved(&wals));
        let listed: HashSet<&str> =
            text.lines().filter_map(|line| line.split('\t').next()).collect();
        let unlisted = files.filter_map(|file| {
            let name = name_of(file);
            let is_segment = name.len() == 24 && SegmentName::of_file(&name).is_some();
            let is_unlisted = (is_segment || name.ends_with(".history"))
                && !listed.contains(&*name)
                && paths::resolved(file).starts_with(&wals);
            is_unlisted.then(|| {
                let why = format!("this file does not list {name}, so Barman's restore would leave that out; run barman rebuild-xlogdb {server}");
                (name, broken(&path, why))
            })
        });
        Ok(unlisted.collect())
    }
}

/// An error if one of pgBackRest's info files is missing, and so is the copy that it falls back on.
fn lost(info: &Path) -> Result<Option<Error>> {
    let is_lost =
        paths::file(info)?.is_none() && paths::file(&info.with_extension("info.copy"))?.is_none();
    let why = "this file and its copy are missing, and pgBackRest's restore needs one of them";
    Ok(is_lost.then(|| broken(info, why)))
}

/// What keeps a tool from restoring, although the backups and the WAL are there.
#[derive(Default)]
pub(crate) struct HomeFaults {
    /// Without `backup.info`, pgBackRest restores none of the stanza's backups.
    pub(crate) lost_backup_info: Option<Error>,
    /// Without `archive.info`, pgBackRest neither archives nor fetches WAL.
    pub(crate) lost_archive_info: Option<Error>,
    /// The names of the WAL files that the tool would not hand to the server, each with the cause.
    withheld: HashMap<String, Error>,
}

impl HomeFaults {
    /// Why the tool would not hand this WAL file to the server, or `None` if it would.
    pub(crate) fn withholds(&self, file: &Path) -> Option<&Error> {
        self.withheld.get(&*file.file_name()?.to_string_lossy())
    }
}
