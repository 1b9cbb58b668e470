//! Gathers the sources of relation names: a data directory or a base backup, and a `NameList` from
//! a server or a names file.

use std::path::Path;
use std::sync::Arc;

use super::branch;
use super::fold::CatalogFold;
use super::input::row::Followed;
use super::input::snapshot;
use super::input::snapshot::Snapshot;
use super::list::NameList;
use super::names::Names;
use crate::backup::DataFiles;
use crate::error::{Error, ErrorKind, Result, fail_at_machine_fault};
use crate::format::page::WalFormat;
use crate::read::fold::Fold;
use crate::read::outcome::Outcome;
use crate::read::scan::Scan;
use crate::source::set::WalSet;
use crate::types::Lsn;

/// Follows PostgreSQL's catalogs through WAL, to give [`Names`].
///
/// [`run`](Self::run) and [`run_with`](Self::run_with) read whatever WAL the names need. Memory use
/// grows with the size of the catalogs and the number of relation files.
#[derive(Clone, Debug)]
pub struct Catalog(pub(crate) CatalogFold);

/// Turns an error in reading a directory into a warning that the directory gives no names.
fn no_names_warning(error: &Error) -> Error {
    let message = format!("{}, so no names are taken from there", error.message());
    Error::new(ErrorKind::BadCatalog, message).in_file_if_any(error.path())
}

impl Catalog {
    /// Reads the catalogs of the data directory that `wal` is in, if it is in one.
    pub fn new(wal: &WalSet) -> Self {
        Self::open(wal, None, false).unwrap_or_else(|error| Self::after_failure(wal, error, false))
    }

    /// Reads the catalogs of a data directory, or of a base backup as a directory or a tar archive.
    /// A source that is damaged, of another cluster or on another branch of the timeline history
    /// gives fewer names or none, and [`Names::warnings`] says why.
    ///
    /// # Errors
    /// If the path cannot be read, or is neither a data directory nor a base backup.
    pub fn with_directory(wal: &WalSet, path: impl AsRef<Path>) -> Result<Self> {
        Self::open(wal, Some(path.as_ref()), false)
    }

    /// Like [`with_directory`](Self::with_directory), or like [`new`](Self::new) if there is no
    /// `path`. It also reads foreign keys, publications and the owners of sequences, and follows
    /// the catalogs to the end of the WAL whatever the range. [`WhatIf`](crate::whatif::WhatIf)
    /// needs all that before it gives SQL for an index or a table.
    ///
    /// # Errors
    /// As for `with_directory`.
    pub fn for_advice(wal: &WalSet, path: Option<&Path>) -> Result<Self> {
        match Self::open(wal, path, true) {
            Err(error) if path.is_none() => Ok(Self::after_failure(wal, error, true)),
            opened => opened,
        }
    }

    fn open(wal: &WalSet, path: Option<&Path>, is_for_advice: bool) -> Result<Self> {
        match path.map_or_else(|| wal.data_directory_path(), |path| Ok(Some(path)))? {
            Some(path) => Self::of_files(wal, &DataFiles::open(path)?, path, is_for_advice),
            None => Ok(Self::of(wal, Ok(None), is_for_advice)),
        }
    }

    pub(crate) fn of_files(
        wal: &WalSet,
        files: &DataFiles,
        path: &Path,
        is_for_advice: bool,
    ) -> Result<Self> {
        let snapshot = Snapshot::read(files, path, wal.format.dialect, is_for_advice)
            .and_then(|snapshot| branch::fit(snapshot, wal));
        fail_at_machine_fault(snapshot.as_ref().err())?;
        Ok(Self::of(wal, snapshot.map(Some), is_for_advice))
    }

    /// Takes names from the WAL alone, because a data directory or a backup could not be read.
    /// `error` says why, and becomes a warning unless this machine or an object store is at fault.
    pub(crate) fn after_failure(wal: &WalSet, error: Error, is_for_advice: bool) -> Self {
        Self::of(wal, Err(error), is_for_advice)
    }

    pub(crate) fn of(
        wal: &WalSet,
        snapshot: Result<Option<Snapshot>>,
        is_for_advice: bool,
    ) -> Self {
        let (snapshot, warnings) = match snapshot {
            Ok(snapshot) => (snapshot, Vec::new()),
            // An error that is the fault of this machine or of an object store, and not of the
            // input, is kept unchanged, so that `run` fails with it.
            Err(error) if error.is_machine_fault() => (None, vec![error]),
            Err(error) => (None, vec![no_names_warning(&error)]),
        };
        let mut fold = CatalogFold::starting_at(wal.format, snapshot, warnings, wal.start_lsn().0);
        Arc::make_mut(&mut fold.files).is_for_advice = is_for_advice;
        Self(fold)
    }

    /// Adds the names in a [`NameList`]. Where a relation's catalog rows are known too, the rows
    /// take precedence, because they give the relation's name at each LSN.
    ///
    /// # Errors
    /// If the list is another cluster's. Nothing is added then.
    pub fn list(&mut self, list: impl Into<Arc<NameList>>) -> Result<()> {
        let list = list.into();
        if let Some((theirs, ours)) = list.system_id.zip(self.0.sources.format.system_id())
            && theirs != ours
        {
            let message =
                format!("the names are of the cluster {theirs}, and the WAL is of another, {ours}");
            let error = Error::new(ErrorKind::ForeignCluster, message);
            return Err(error.in_file_if_any(list.path.as_deref()));
        }
        for entry in &list.entries {
            if let Some(catalog) = entry.oid.and_then(Followed::with_oid)
                && catalog.oid() != entry.relation.filenode
            {
                Arc::make_mut(&mut self.0.files).add(entry.relation, catalog);
            }
        }
        Arc::make_mut(&mut self.0.sources).list = Some(list);
        Ok(())
    }

    /// Returns the names within a scan's range. It skips damaged WAL without an error, and reads no
    /// records from a stream.
    ///
    /// # Errors
    /// If this machine or an object store fails, or did when the directory was read.
    pub fn run(self, wal: &WalSet, scan: Scan<'_>) -> Result<Names> {
        self.0.run(wal, scan)
    }

    /// Gives `fold` the records of `scan`, and returns the names too. If the scan has no range, one
    /// pass over the WAL usually does both.
    ///
    /// # Errors
    /// As for [`Scan::run`].
    pub fn run_with<F: Fold>(
        self,
        wal: &WalSet,
        scan: Scan<'_>,
        fold: &mut F,
    ) -> Result<(Outcome, Names)> {
        self.0.run_with(wal, scan, fold)
    }
}

impl NameList {
    /// Lists the relation files of a data directory or a base backup. If the directory has WAL, as
    /// a running server's does, the list is as of the end of that WAL. A path with only WAL gives
    /// the names that the catalog pages in that WAL show.
    ///
    /// # Errors
    /// If the path is none of these, or its control file is damaged.
    pub fn from_directory(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (files, wal) = (DataFiles::open(path), WalSet::open(path));
        // Report a damaged base backup as an error, so that it is not read as a plain WAL
        // directory.
        if let Some(error) =
            files.as_ref().err().filter(|error| error.kind() == ErrorKind::BadBackup)
        {
            return Err(error.clone());
        }
        fail_at_machine_fault(files.as_ref().err().into_iter().chain(wal.as_ref().err()))?;
        let catalog = match (files, &wal) {
            (Ok(files), _) => {
                let format = match &wal {
                    Ok(wal) => wal.format,
                    Err(_) => WalFormat::new(snapshot::dialect_of(&files, path)?.version, 1 << 24)?,
                };
                let snapshot = Snapshot::read(&files, path, format.dialect, false)?;
                CatalogFold::starting_at(format, Some(snapshot), Vec::new(), u64::MAX)
            }
            (Err(_), Ok(wal)) => Catalog::new(wal).0,
            (Err(error), Err(_)) => return Err(error),
        };
        let names = match &wal {
            Ok(wal) => {
                let redo =
                    catalog.sources.snapshot.as_ref().map_or(Lsn(0), |snapshot| snapshot.redo);
                catalog.run(wal, Scan::new().range(redo..))?
            }
            Err(_) => catalog.into_names(0..u64::MAX, false),
        };
        Ok(names.to_list())
    }
}
