//! The one error type, with the file and LSN where it arose.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::types::{Lsn, Timeline, Timestamp};

/// A result whose error is walstat's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an error, for programs to match on. The error's text is for people, and may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused a read or a write.
    Io,
    /// The input holds no WAL.
    NotWal,
    /// The WAL's version, byte order, page size or compression cannot be read by this build.
    Unsupported,
    /// The file is encrypted.
    Encrypted,
    /// The input mixes the WAL of several clusters.
    ForeignCluster,
    /// The input exceeds one of the limits in [`limits`](crate::limits).
    Limit,
    /// A timeline's history is missing, malformed or at odds with the WAL.
    Timeline,
    /// A segment is missing.
    Gap,
    /// A file is shorter than its contents need.
    Truncated,
    /// A compressed file cannot be decompressed.
    BadCompression,
    /// A page header is invalid.
    BadPage,
    /// A record's header or block references are invalid.
    BadRecord,
    /// A record fails its CRC.
    BadCrc,
    /// A record passes its CRC, but its contents do not fit its type.
    BadPayload,
    /// The WAL ends in mid-record, or sooner than expected.
    EarlyEnd,
    /// A calibration profile is malformed, or newer than this release.
    BadProfile,
    /// The caller's own implementation of [`Fold`](crate::Fold) ended the scan with
    /// [`Error::other`].
    Other,
    /// Some files were found but not read, such as WAL of another timeline or cluster. The
    /// [`Inventory`](crate::inventory::Inventory) lists them, with the reasons.
    LeftOut,
    /// An uncompressed file is longer than a segment.
    Oversized,
    /// A segment exists, but not under the name or in the directory where `restore_command` would
    /// look for it.
    Misnamed,
    /// Two copies of a segment hold different records.
    CopiesDiffer,
    /// WAL was written at `wal_level = minimal`, and archive recovery cannot continue past it.
    MinimalWalLevel,
    /// A base backup or its label is malformed, or lacks WAL that it needs.
    BadBackup,
    /// `pg_control` is damaged, or the WAL lacks the checkpoint or other position that `pg_control`
    /// requires.
    BadControlFile,
    /// The newest WAL is older than the maximum age that the caller set, or its age cannot be told.
    Stale,
    /// A file that maps relfilenodes to names is malformed, or relation names could not be read
    /// from a server, or a name that the caller gave cannot be resolved.
    BadNames,
    /// A catalog in a data directory or a backup is missing or damaged, or may be out of date.
    BadCatalog,
    /// A hypothetical change given to [`whatif`](crate::whatif) names an unknown table, or the
    /// server would refuse the change.
    BadChange,
    /// An object store could not be reached, or failed to return an object. This does not mean that
    /// the WAL is damaged.
    ObjectStore,
    /// A requested time is not in the WAL, or occurs twice because a clock was set back.
    Clock,
    /// The requested range of LSNs or times starts after its end, or contains no record.
    BadRange,
    /// A transaction began before the oldest available WAL, so only part of it was read.
    EarlierTransaction,
    /// Restoring a backup needs a server setting or a directory that the backup does not include.
    RestoreNeeds,
    /// A row or a value that is needed cannot be known from this input.
    UnknownRows,
    /// A transaction did not commit in this WAL, or did something that cannot be undone with SQL.
    BadTransaction,
    /// A server refused a connection or a command, as for lack of a privilege, or libpq is missing.
    Server,
    /// A server could not be reached, or the connection to it was lost. A later attempt may
    /// succeed.
    Connection,
    /// The WAL is from a development build, a beta or a fork of PostgreSQL, so walstat assumes that
    /// it has the format of a nearby released version.
    DevelopmentBuild,
    /// A replication slot or the archiver keeps more WAL in `pg_wal` than `max_wal_size`.
    WalHeld,
}

impl ErrorKind {
    /// A stable name in snake case, such as `bad_crc`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Io => "io",
            Self::NotWal => "not_wal",
            Self::Unsupported => "unsupported",
            Self::Encrypted => "encrypted",
            Self::ForeignCluster => "foreign_cluster",
            Self::Limit => "limit",
            Self::Timeline => "timeline",
            Self::Gap => "gap",
            Self::Truncated => "truncated",
            Self::BadCompression => "bad_compression",
            Self::BadPage => "bad_page",
            Self::BadRecord => "bad_record",
            Self::BadCrc => "bad_crc",
            Self::BadPayload => "bad_payload",
            Self::EarlyEnd => "early_end",
            Self::BadProfile => "bad_profile",
            Self::Other => "other",
            Self::LeftOut => "left_out",
            Self::Oversized => "oversized",
            Self::Misnamed => "misnamed",
            Self::CopiesDiffer => "copies_differ",
            Self::MinimalWalLevel => "minimal_wal_level",
            Self::BadBackup => "bad_backup",
            Self::BadControlFile => "bad_control_file",
            Self::Stale => "stale",
            Self::BadNames => "bad_names",
            Self::BadCatalog => "bad_catalog",
            Self::BadChange => "bad_change",
            Self::ObjectStore => "object_store",
            Self::Clock => "clock",
            Self::BadRange => "bad_range",
            Self::EarlierTransaction => "earlier_transaction",
            Self::RestoreNeeds => "restore_needs",
            Self::UnknownRows => "unknown_rows",
            Self::BadTransaction => "bad_transaction",
            Self::Server => "server",
            Self::Connection => "connection",
            Self::DevelopmentBuild => "development_build",
            Self::WalHeld => "wal_held",
        }
    }
}

/// What the caller could do about an error or a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Follow this timeline, with [`OpenOptions::timeline`](crate::OpenOptions::timeline).
    Timeline(Timeline),
    /// Choose which cluster's WAL to read, with
    /// [`OpenOptions::cluster`](crate::OpenOptions::cluster). The value is the system identifier to
    /// pass, or `None` if no particular cluster is suggested.
    Cluster(Option<u64>),
    /// Give a data directory, a base backup or a [`NameList`](crate::catalog::NameList), so that the
    /// names of relations and databases can be looked up.
    Names,
    /// Give a data directory or a base backup, for the definitions of tables' columns.
    Definitions,
    /// Give a base backup that was taken before the point in time whose rows are wanted.
    Backup,
    /// The segment exists only as a `.partial` file. If `restore_command` fetches such files, set
    /// the option that says so.
    Partial,
    /// Give a start LSN or a start time, because the default start cannot be used.
    Start,
    /// Do not ask to skip damaged WAL, as [`Query::keep_going`](crate::Query::keep_going) does.
    StopAtDamage,
    /// Give a different start or end time. As a hint, the value is the time at which the WAL's
    /// first transaction ends, if that was looked up and found.
    OtherTimes(Option<Timestamp>),
}

/// A failure, with its cause and, where known, its file and LSN.
///
/// Its text is complete by itself. Its [`source`](std::error::Error::source) is the I/O error, if
/// there was one.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

/// A failure of an object store, wrapped in an [`io::Error`] so that it can pass through readers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct StoreFailure {
    pub(crate) message: String,
    /// The object is in a storage class that cannot be read, such as Glacier.
    pub(crate) is_cold: bool,
}

impl StoreFailure {
    #[cfg(feature = "object-store")]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_cold: false }
    }

    fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    pub(crate) fn is_in(error: &io::Error) -> bool {
        Self::within(error).is_some()
    }
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    lsn: Option<Lsn>,
    io: Option<Arc<io::Error>>,
    is_machine_fault: bool,
    remedy: Option<Remedy>,
    warnings: Vec<Error>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = self.path() {
            write!(f, "{}: ", path.display())?;
        }
        if let Some(lsn) = self.lsn() {
            write!(f, "at {lsn}: ")?;
        }
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.io_error()?)
    }
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Details {
            kind,
            message,
            path: None,
            lsn: None,
            io: None,
            is_machine_fault: false,
            remedy: None,
            warnings: Vec::new(),
        }))
    }

    /// For a [`Fold`](crate::Fold) to say that a record's contents are malformed.
    pub fn bad_payload(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::BadPayload, message)
    }

    /// For a [`Fold`](crate::Fold) to end a scan with a failure of its own.
    pub fn other(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        Self::from(error).in_file(path)
    }

    /// A failure to make, write or read a temporary file.
    pub(crate) fn temporary_file(cause: io::Error) -> Self {
        let mut error = Self::io(&std::env::temp_dir(), cause);
        error.0.message = format!(
            "cannot use a temporary file here: {}; set TMPDIR to a directory with more room",
            error.0.message
        );
        error.0.is_machine_fault = true;
        error
    }

    /// A failure to get an answer from a server, which must not be taken for damaged WAL.
    pub(crate) fn of_server(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let mut error = Self::new(kind, message);
        error.0.is_machine_fault = true;
        error
    }

    /// Whether the cause lies in this machine, a server or an object store rather than in the WAL:
    /// for example a lack of memory or of file descriptors, or a lost connection. A later attempt
    /// may succeed.
    pub fn is_machine_fault(&self) -> bool {
        self.0.is_machine_fault
    }

    /// Whether an object store refused an object because it is in cold storage.
    pub(crate) fn is_cold_object(&self) -> bool {
        self.io_error().and_then(StoreFailure::within).is_some_and(|failure| failure.is_cold)
    }

    /// Whether two errors have the same message, file and LSN.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.lsn(), self.message(), self.path()) == (other.lsn(), other.message(), other.path())
    }

    /// Sets the error's file, unless it already has a file.
    pub(crate) fn in_file(mut self, path: &Path) -> Self {
        self.0.path.get_or_insert_with(|| path.to_owned());
        self
    }

    /// Sets the error's file, as [`in_file`](Self::in_file) does, if there is one to set.
    pub(crate) fn in_file_if_any(mut self, path: Option<&Path>) -> Self {
        self.0.path = self.0.path.or(path.map(Path::to_owned));
        self
    }

    /// Sets the error's LSN, unless it already has an LSN.
    pub(crate) fn at(mut self, lsn: u64) -> Self {
        self.0.lsn.get_or_insert(Lsn(lsn));
        self
    }

    pub(crate) fn with_remedy(mut self, remedy: impl Into<Option<Remedy>>) -> Self {
        self.0.remedy = remedy.into();
        self
    }

    pub(crate) fn with_warnings(mut self, warnings: impl IntoIterator<Item = Self>) -> Self {
        self.0.warnings.extend(warnings);
        self
    }

    /// What the caller could do about this error, if an option would help.
    pub fn remedy(&self) -> Option<Remedy> {
        self.0.remedy
    }

    /// The warnings that came before this error, and may explain it.
    pub fn warnings(&self) -> &[Self] {
        &self.0.warnings
    }

    /// The class of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in words, without the file and LSN.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file at fault. A member of a tar archive is named `ARCHIVE/MEMBER`.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The start of the record or page at fault.
    pub fn lsn(&self) -> Option<Lsn> {
        self.0.lsn
    }

    /// The operating system's error, when the kind is [`ErrorKind::Io`].
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        // The `io::Error` may only wrap a walstat error that had to pass through an `io::Read`
        // implementation. If so, return the original.
        let cause = match cause.downcast::<Self>() {
            Ok(error) => return error,
            Err(cause) => cause,
        };
        let is_object_store = StoreFailure::is_in(&cause);
        let mut error =
            Self::new(if is_object_store { ErrorKind::ObjectStore } else { ErrorKind::Io }, &cause);
        error.0.is_machine_fault = is_object_store || cause.kind() == io::ErrorKind::OutOfMemory;
        #[cfg(unix)]
        if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
            error.0.is_machine_fault = true;
        }
        error.0.io = Some(Arc::new(cause));
        error
    }
}

/// Fails with the first of `errors` that was caused by this machine, a server or an object store,
/// so that such a failure is not mistaken for damaged WAL.
pub(crate) fn fail_at_machine_fault<'e>(errors: impl IntoIterator<Item = &'e Error>) -> Result<()> {
    errors.into_iter().find(|error| error.is_machine_fault()).cloned().map_or(Ok(()), Err)
}
