//! `global/pg_control` (`ControlFileData`): where recovery starts, and how far it has to get.

use std::path::Path;
use std::sync::Arc;

use byteorder::{ByteOrder, LE};

use crate::error::{Error, ErrorKind, Result};
use crate::format::page::WalFormat;
use crate::format::version::Dialect;
use crate::rmgr::xlog::{Checkpoint, WalLevel};
use crate::store::file::StoredFile;
use crate::store::io::IoMode;
use crate::store::paths;
use crate::types::{Lsn, Timeline, Timestamp};

// The byte offsets of the fields that are in the same place in every supported version. The offsets
// that differ between versions are in `Dialect::control`.
const SYSTEM_IDENTIFIER: usize = 0;
const CATALOG_VERSION_NO: usize = 12;
const STATE: usize = 16;
const CHECKPOINT: usize = 32;
const CHECKPOINT_COPY_REDO: usize = 40;
const CHECKPOINT_COPY_TIMELINE: usize = 48;

/// `PG_CONTROL_MAX_SAFE_SIZE`
const MOST_BYTES: usize = 512;
/// The catalog version of PostgreSQL 12.
const LAST_UNSUPPORTED_CATALOG_VERSION: u32 = 201909212;

// These offsets count from `minRecoveryPoint`.
const MIN_RECOVERY_POINT_TLI: usize = 8;
const WAL_LEVEL: usize = 36;
const MAX_CONNECTIONS: usize = 44;

/// The settings that a server in recovery needs to have at least as high as the primary had them,
/// in the order in which `pg_control` and a `PARAMETER_CHANGE` record have them.
pub(crate) const STANDBY_SETTINGS: [&str; 5] = [
    "max_connections",
    "max_worker_processes",
    "max_wal_senders",
    "max_prepared_transactions",
    "max_locks_per_transaction",
];

// Values of PostgreSQL's `DBState`.
const DB_SHUTDOWNED: u32 = 1;
const DB_SHUTDOWNED_IN_RECOVERY: u32 = 2;
const DB_IN_ARCHIVE_RECOVERY: u32 = 5;

/// What `global/pg_control` says about a cluster and its last checkpoint.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct ControlFile {
    pub(crate) path: Arc<Path>,
    /// The cluster's system identifier.
    #[getset(get_copy = "pub")]
    pub(crate) system_id: u64,
    /// Where the last completed checkpoint's record starts.
    pub(crate) checkpoint: Lsn,
    pub(crate) redo: Lsn,
    /// When the last completed checkpoint started. `None` if the file is damaged.
    pub(crate) checkpoint_time: Option<Timestamp>,
    pub(crate) checkpoint_timeline: Timeline,
    /// `minRecoveryPoint`, the LSN that recovery must reach for the data to be consistent, with its
    /// timeline.
    pub(crate) min_recovery: Option<(Lsn, Timeline)>,
    pub(crate) wal_level: WalLevel,
    /// The values of the [`STANDBY_SETTINGS`].
    pub(crate) standby_settings: [u32; 5],
    state: u32,
    pub(crate) catalog_version: u32,
    /// The PostgreSQL release whose `pg_control` layout the file has. `None` if the file is
    /// damaged, or is from a development build whose layout matches no release.
    pub(crate) dialect: Option<&'static Dialect>,
    /// Whether the cluster has data checksums.
    #[getset(get_copy = "pub")]
    pub(crate) has_checksums: bool,
    /// Why the server would reject the file, or why it is not of a supported version.
    pub(crate) flaw: Option<Error>,
}

impl ControlFile {
    /// Reads a `pg_control` file, which may be compressed or in an object store.
    ///
    /// # Errors
    /// If it cannot be read, fails its CRC check, or is of an unknown version.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(&paths::existing_file(path.as_ref())?, IoMode::Read)?.checked()
    }

    /// Parses the contents of a `pg_control` file.
    ///
    /// # Errors
    /// If it fails its CRC check, or is of an unknown version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes, &Path::new("pg_control").into())?.checked()
    }

    pub(crate) fn checked(self) -> Result<Self> {
        self.flaw.clone().map_or(Ok(self), Err)
    }

    /// Where the last completed checkpoint's record starts.
    pub fn checkpoint_lsn(&self) -> Lsn {
        self.checkpoint
    }

    /// The redo point of the last completed checkpoint, where crash recovery starts.
    pub fn redo_lsn(&self) -> Lsn {
        self.redo
    }

    /// The timeline of the last completed checkpoint.
    pub fn timeline(&self) -> Timeline {
        self.checkpoint_timeline
    }

    /// The LSN that recovery must reach for the data to be consistent (`minRecoveryPoint`). `None`
    /// if it is not set.
    pub fn min_recovery_point(&self) -> Option<Lsn> {
        self.min_recovery.map(|(lsn, _)| lsn)
    }

    /// The later of the checkpoint's timeline and the minimum recovery point's.
    pub(crate) fn newest_timeline(&self) -> Timeline {
        self.checkpoint_timeline
            .max(self.min_recovery.map_or(Timeline(0), |(_, timeline)| timeline))
    }

    pub(crate) fn read(file: &StoredFile, mode: IoMode) -> Result<Self> {
        let mut control = Self::parse(&file.head(mode)?, &file.label)?;
        // A read can be torn by a running server's concurrent write, so retry a flawed file.
        for _ in 0..3 {
            if control.flaw.is_some() {
                std::thread::yield_now();
                control = Self::parse(&file.head(mode)?, &file.label)?;
            }
        }
        Ok(control)
    }

    pub(crate) fn parse(bytes: &[u8], path: &Arc<Path>) -> Result<Self> {
        let broken = |why| Error::new(ErrorKind::BadControlFile, why).in_file(path);
        let u32_at = |offset: usize| bytes.get(offset..offset + 4).map_or(0, LE::read_u32);
        let u64_at = |offset: usize| bytes.get(offset..offset + 8).map_or(0, LE::read_u64);
        if bytes.len() < CHECKPOINT_COPY_TIMELINE {
            return Err(broken("the control file is truncated"));
        }
        let checkpoint_timeline = Timeline(u32_at(CHECKPOINT_COPY_TIMELINE));
        let mut control = Self {
            path: Arc::clone(path),
            system_id: u64_at(SYSTEM_IDENTIFIER),
            checkpoint: Lsn(u64_at(CHECKPOINT)),
            redo: Lsn(u64_at(CHECKPOINT_COPY_REDO)),
            checkpoint_time: None,
            checkpoint_timeline,
            min_recovery: None,
            wal_level: WalLevel::REPLICA,
            standby_settings: [0; 5],
            state: u32_at(STATE),
            catalog_version: u32_at(CATALOG_VERSION_NO),
            dialect: None,
            has_checksums: false,
            flaw: None,
        };
        let has_crc_at =
            |offset: usize| bytes.get(..offset).map(crc32c::crc32c) == Some(u32_at(offset));
        let fitting = Dialect::releases().filter(|release| has_crc_at(release.control.crc));
        let nearest =
            fitting.min_by_key(|release| release.catalog_version.abs_diff(control.catalog_version));
        // A development build may have moved the later fields, and with them the CRC.
        let has_own_layout = || {
            control.is_development()
                && (CHECKPOINT_COPY_TIMELINE..MOST_BYTES).step_by(4).any(has_crc_at)
        };
        let Some(dialect) =
            nearest.filter(|_| control.catalog_version > LAST_UNSUPPORTED_CATALOG_VERSION)
        else {
            control.flaw = match control.catalog_version {
                ..=LAST_UNSUPPORTED_CATALOG_VERSION => {
                    Some(broken("the control file is damaged, or of an unknown version"))
                }
                _ if has_own_layout() => None,
                _ => Some(broken("the control file fails its CRC check")),
            };
            return Ok(control);
        };
        let offsets = &dialect.control;
        control.dialect = Some(dialect);
        control.checkpoint_time = Checkpoint::parse(&bytes[CHECKPOINT_COPY_REDO..], dialect, false)
            .map(|copy| copy.time());
        control.has_checksums = u32_at(offsets.data_checksum_version) == 1;
        let at = offsets.min_recovery_point;
        control.min_recovery =
            Some((Lsn(u64_at(at)), Timeline(u32_at(at + MIN_RECOVERY_POINT_TLI))))
                .filter(|(lsn, _)| *lsn != Lsn(0));
        control.wal_level = WalLevel(u32_at(at + WAL_LEVEL));
        control.standby_settings =
            std::array::from_fn(|index| u32_at(at + MAX_CONNECTIONS + 4 * index));
        Ok(control)
    }

    /// Whether the file is sound but its catalog version matches no PostgreSQL release, as for a
    /// development build, a beta or a modified PostgreSQL.
    pub(crate) fn is_development(&self) -> bool {
        self.flaw.is_none() && Dialect::from_catalog_version(self.catalog_version).is_none()
    }

    /// Fails if the file is not from a PostgreSQL release. Call it before a task whose wrong result
    /// would do harm. `task` completes the error message, as in "judge a restore".
    pub(crate) fn ensure_released(&self, task: &str) -> Result<()> {
        let message = format_args!(
            "the catalog version, {}, is that of a development build, a beta or a fork, of which walstat does not know enough to {task}",
            self.catalog_version
        );
        if self.is_development() {
            Err(Error::new(ErrorKind::Unsupported, message).in_file(&self.path))
        } else {
            Ok(())
        }
    }

    /// Whether this is the control file of the cluster that wrote WAL of this format.
    pub(crate) fn is_of(&self, format: &WalFormat) -> bool {
        (self.dialect == Some(format.dialect) || self.is_development() || format.is_development())
            && format.system_id().is_none_or(|id| id == self.system_id)
    }

    /// Whether the server is in archive recovery, or was shut down during it.
    pub fn is_standby(&self) -> bool {
        matches!(self.state, DB_SHUTDOWNED_IN_RECOVERY | DB_IN_ARCHIVE_RECOVERY)
    }

    /// Whether the server was shut down cleanly.
    pub fn is_shut_down(&self) -> bool {
        matches!(self.state, DB_SHUTDOWNED | DB_SHUTDOWNED_IN_RECOVERY)
    }
}
