//! A backup as its tool lists it, before any of its files are opened.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind};
use crate::types::{Lsn, Oid, Timeline, Timestamp};

/// The program that made a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tool {
    /// pgBackRest
    PgBackRest,
    /// Barman
    Barman,
    /// `barman-cloud-backup`, which CloudNativePG uses.
    BarmanCloud,
    /// WAL-G
    WalG,
    /// `pg_basebackup`, or anything else that leaves a data directory or tar archives of one.
    PgBasebackup,
    /// A tool whose layout walstat cannot read.
    Unknown,
}

impl Tool {
    /// The tool's name, as its makers spell it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::PgBackRest => "pgBackRest",
            Self::Barman => "Barman",
            Self::BarmanCloud => "barman-cloud",
            Self::WalG => "WAL-G",
            Self::PgBasebackup => "pg_basebackup",
            Self::Unknown => "unknown",
        }
    }
}

/// Whether a backup depends on earlier backups, in its tool's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackupKind {
    /// The backup has every file.
    Full,
    /// pgBackRest's backup of the changes since the last full backup.
    Differential,
    /// A backup of the changes since an earlier backup of any kind.
    Incremental,
    /// WAL-G's incremental backup.
    Delta,
}

impl BackupKind {
    /// A stable name in lower case, such as `incremental`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Differential => "differential",
            Self::Incremental => "incremental",
            Self::Delta => "delta",
        }
    }
}

/// What the backup tool's metadata says about whether a backup can be used.
#[derive(Clone, Debug)]
pub(crate) enum State {
    Usable,
    /// Barman's `WAITING_FOR_WALS`: the files are copied, but their WAL may not have arrived.
    Waiting,
    /// The backup is still running or has failed. The error gives the evidence for that.
    Unfinished(Error),
    /// walstat cannot read the backup or its metadata, so the backup may or may not be usable. The
    /// error says why.
    Unreadable(Error),
}

/// A backup as its tool lists it.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct ListedBackup {
    /// The tool that made the backup.
    #[getset(get_copy = "pub")]
    pub(crate) tool: Tool,
    /// The backup's directory, or its tar archive.
    pub(crate) path: PathBuf,
    pub(crate) label: String,
    /// Whether the backup depends on earlier backups.
    #[getset(get_copy = "pub")]
    pub(crate) kind: BackupKind,
    /// The path of the backup that this one was made from. That backup may be gone.
    pub(super) parent: Option<PathBuf>,
    /// The start LSN and timeline of the parent backup, which is all that `pg_basebackup` records
    /// about the parent.
    pub(super) parent_start: Option<(Lsn, Timeline)>,
    pub(crate) state: State,
    pub(crate) start: Option<Lsn>,
    pub(crate) stop: Option<Lsn>,
    pub(crate) timeline: Option<Timeline>,
    pub(crate) system_id: Option<u64>,
    /// Whether the tool's records say that its stanza has gone on to another cluster, as it does
    /// after `pg_upgrade`.
    pub(crate) is_of_former_cluster: bool,
    /// A time by which the backup had ended, according to the tool.
    pub(crate) stop_time: Option<Timestamp>,
    /// The text of `backup_label`, if the tool's metadata has a copy.
    pub(super) label_text: Option<String>,
    /// The name that Barman's server had when the backup was made.
    pub(super) recorded_server: Option<String>,
    /// The tablespaces that the tool's metadata names.
    pub(super) tablespaces: Vec<Oid>,
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// An error that says why a backup cannot be restored.
pub(super) fn broken(path: &Path, why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::BadBackup, why).in_file(path)
}

/// An error that says why walstat cannot tell whether a backup can be restored.
pub(super) fn unreadable(path: &Path, why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, why).in_file(path)
}

impl ListedBackup {
    /// A usable full backup about which nothing else is known.
    pub(super) fn new(tool: Tool, path: &Path) -> Self {
        Self {
            tool,
            path: path.to_owned(),
            label: name_of(path),
            kind: BackupKind::Full,
            parent: None,
            parent_start: None,
            state: State::Usable,
            start: None,
            stop: None,
            timeline: None,
            system_id: None,
            is_of_former_cluster: false,
            stop_time: None,
            label_text: None,
            recorded_server: None,
            tablespaces: Vec::new(),
        }
    }

    pub(super) fn unfinished(self, evidence: impl fmt::Display) -> Self {
        let why = format_args!("the backup is still running, or has failed: {evidence}");
        Self { state: State::Unfinished(broken(&self.path, why)), ..self }
    }

    pub(super) fn unreadable(self, cause: Error) -> Self {
        Self { state: State::Unreadable(cause), ..self }
    }

    /// Where the backup is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The backup's name as its tool spells it. For `pg_basebackup` it is the directory's name.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// The label of the backup that this one was made from.
    pub fn parent(&self) -> Option<String> {
        self.parent.as_deref().map(name_of)
    }

    /// The name of pgBackRest's stanza or of Barman's server.
    pub fn server(&self) -> Option<String> {
        let resolved = crate::store::paths::resolved(&self.path);
        let series = resolved.parent()?;
        match self.tool {
            Tool::PgBackRest => Some(name_of(series)),
            // In Barman's own layout the directory has the server's present name, whereas
            // `backup.info` keeps the old name of a server that has been renamed.
            Tool::Barman | Tool::BarmanCloud if series.ends_with("base") => {
                series.parent().map(name_of)
            }
            _ => self.recorded_server.clone(),
        }
    }

    /// Whether the tool's metadata shows that the backup was finished. False if the metadata cannot
    /// be read.
    pub fn is_finished(&self) -> bool {
        matches!(self.state, State::Usable | State::Waiting)
    }

    /// Whether the two backups are in the same stanza, server or directory, so that the newer
    /// supersedes the older. Backups of `pg_basebackup` must also not be of different clusters.
    pub(crate) fn is_in_series_with(&self, other: &Self) -> bool {
        self.path.parent() == other.path.parent()
            && (self.tool != Tool::PgBasebackup || self.is_of_cluster(other.system_id))
    }

    /// Whether the backup may be of the cluster with this system identifier. True if either
    /// identifier is unknown.
    pub(crate) fn is_of_cluster(&self, system_id: Option<u64>) -> bool {
        self.system_id.zip(system_id).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Whether the backup ends at or before `lsn`. If its stop LSN is unknown, its start LSN is
    /// compared instead.
    pub(crate) fn ends_by(&self, lsn: Lsn) -> bool {
        self.stop.or(self.start).is_some_and(|end| end <= lsn)
    }
}
