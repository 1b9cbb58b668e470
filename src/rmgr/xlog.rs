//! Views of the XLOG resource manager's records (`pg_control.h`, `xlog_internal.h`).

use std::fmt;

use super::fields::{Fields, c_struct, read, stored_as, until_nul};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::format::version::Dialect;
use crate::types::{Lsn, Oid, Timeline, Timestamp, Xid};

const XLOG_CHECKPOINT_SHUTDOWN: u8 = 0x00;

/// A record of the XLOG resource manager.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Xlog<'r> {
    /// `CHECKPOINT_ONLINE` or `CHECKPOINT_SHUTDOWN`, which is written when a checkpoint ends.
    Checkpoint(Checkpoint),
    /// `CHECKPOINT_REDO`, from version 17: marks the redo point of an online checkpoint.
    CheckpointRedo(CheckpointRedo),
    /// `PARAMETER_CHANGE`: the server has started with a new value for a setting that matters to
    /// standbys.
    ParameterChange(ParameterChange),
    /// `RESTORE_POINT`
    RestorePoint(RestorePoint<'r>),
    /// `END_OF_RECOVERY`: a promotion.
    EndOfRecovery(EndOfRecovery),
    /// `BACKUP_END`, with the start LSN of the base backup that has ended.
    BackupEnd(Lsn),
    /// `FPW_CHANGE`, with the new value of `full_page_writes`.
    FullPageWrites(bool),
    /// `NEXTOID`, with the first OID that has not been preallocated.
    NextOid(Oid),
    /// `OVERWRITE_CONTRECORD`: a crash lost the continuation of the previous record, and this
    /// record was written in its place.
    OverwriteContrecord(OverwriteContrecord),
    /// `LOGICAL_DECODING_STATUS_CHANGE`, from version 19, with whether decoding is now possible.
    LogicalDecoding(bool),
}

impl<'r> Xlog<'r> {
    /// Parses a record, or returns `None` if this enum has no variant for the record's type. Later
    /// releases of walstat may add variants.
    ///
    /// # Errors
    /// If the record is too short for its type.
    pub fn parse(record: &Record<'r>) -> Result<Option<Self>> {
        let (main, dialect) = (record.main_data(), record.dialect());
        let view = match record.kind() {
            Kind::Checkpoint => {
                let is_shutdown = record.info() & 0xF0 == XLOG_CHECKPOINT_SHUTDOWN;
                Checkpoint::parse(main, dialect, is_shutdown).map(Self::Checkpoint)
            }
            Kind::CheckpointRedo => read(main).map(Self::CheckpointRedo),
            Kind::ParameterChange => read(main).map(Self::ParameterChange),
            Kind::RestorePoint => RestorePoint::parse(main).map(Self::RestorePoint),
            Kind::EndOfRecovery => EndOfRecovery::parse(main, dialect).map(Self::EndOfRecovery),
            Kind::BackupEnd => read(main).map(Self::BackupEnd),
            Kind::FullPageWritesChange => read(main).map(Self::FullPageWrites),
            Kind::NextOid => read(main).map(Self::NextOid),
            Kind::OverwriteContrecord => read(main).map(Self::OverwriteContrecord),
            Kind::LogicalDecodingChange => read(main).map(Self::LogicalDecoding),
            _ => return Ok(None),
        };
        record.view(view)
    }
}

/// A value of `wal_level` (`WalLevel`). It prints as the setting is spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WalLevel(pub(crate) u32);

stored_as! { WalLevel: u32 => WalLevel; }

impl WalLevel {
    /// Logs only what crash recovery needs. Archive recovery and standbys cannot replay past such
    /// WAL.
    pub const MINIMAL: Self = Self(0);
    /// Logs what archive recovery and physical standbys need.
    pub const REPLICA: Self = Self(1);
    /// What `REPLICA` logs, plus what logical decoding needs.
    pub const LOGICAL: Self = Self(2);
}

impl fmt::Display for WalLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["minimal", "replica", "logical"].get(self.0 as usize).unwrap_or(&"?"))
    }
}

/// `CheckPoint`
#[derive(Clone, Copy, Debug, getset::CopyGetters)]
pub struct Checkpoint {
    /// Whether this is a shutdown checkpoint, taken at a shutdown or at the end of recovery, rather
    /// than an online checkpoint.
    #[getset(get_copy = "pub")]
    is_shutdown: bool,
    /// The checkpoint's redo point: the LSN at which recovery from this checkpoint starts.
    #[getset(get_copy = "pub")]
    redo_lsn: Lsn,
    /// The timeline.
    #[getset(get_copy = "pub")]
    timeline: Timeline,
    /// The previous timeline. It differs from `timeline` only if this checkpoint begins a new
    /// timeline.
    #[getset(get_copy = "pub")]
    previous_timeline: Timeline,
    /// The value of `full_page_writes`.
    #[getset(get_copy = "pub")]
    full_page_writes: bool,
    /// The value of `wal_level`, from version 17.
    #[getset(get_copy = "pub")]
    wal_level: Option<WalLevel>,
    pub(crate) logical_decoding: Option<bool>,
    pub(crate) next_full_xid: u64,
    pub(crate) next_oid: Oid,
    pub(crate) next_multixact: u32,
    pub(crate) next_multixact_offset: u64,
    pub(crate) oldest_xid: Xid,
    pub(crate) oldest_xid_database: Oid,
    pub(crate) oldest_multixact: u32,
    pub(crate) oldest_multixact_database: Oid,
    unix_seconds: i64,
    pub(crate) oldest_commit_time_xid: Xid,
    pub(crate) newest_commit_time_xid: Xid,
    pub(crate) oldest_running_xid: Xid,
}

impl Checkpoint {
    pub(crate) fn parse(main: &[u8], dialect: &Dialect, is_shutdown: bool) -> Option<Self> {
        let mut fields = Fields::new(main);
        Some(Self {
            is_shutdown,
            redo_lsn: fields.next()?,
            timeline: fields.next()?,
            previous_timeline: fields.next()?,
            full_page_writes: fields.next()?,
            wal_level: fields.next_if(dialect.checkpoints_have_wal_level)?,
            logical_decoding: fields.next_if(dialect.switches_logical_decoding)?,
            next_full_xid: fields.next()?,
            next_oid: fields.next()?,
            next_multixact: fields.next()?,
            next_multixact_offset: fields.next_widened(dialect.has_wide_multixact_offsets)?,
            oldest_xid: fields.next()?,
            oldest_xid_database: fields.next()?,
            oldest_multixact: fields.next()?,
            oldest_multixact_database: fields.next()?,
            unix_seconds: fields.next()?,
            oldest_commit_time_xid: fields.next()?,
            newest_commit_time_xid: fields.next()?,
            oldest_running_xid: fields.next()?,
        })
    }

    /// When the checkpoint started, to the second.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_unix_micros(self.unix_seconds.saturating_mul(1_000_000))
    }

    /// The next xid to be assigned at the time of the checkpoint (`nextXid`), without its epoch.
    pub fn next_xid(&self) -> Xid {
        Xid(self.next_full_xid as u32)
    }
}

c_struct! {
    /// `xl_checkpoint_redo`
    pub struct CheckpointRedo {
        /// The value of `wal_level`.
        pub wal_level: WalLevel,
    }

    /// `xl_parameter_change`: the primary's values of the settings that matter to a standby.
    pub struct ParameterChange {
        /// `max_connections`
        pub max_connections: u32,
        /// `max_worker_processes`
        pub max_worker_processes: u32,
        /// `max_wal_senders`
        pub max_wal_senders: u32,
        /// `max_prepared_transactions`
        pub max_prepared_transactions: u32,
        /// `max_locks_per_transaction`
        pub max_locks_per_transaction: u32,
        /// `wal_level`
        pub wal_level: WalLevel,
        /// `wal_log_hints`
        pub wal_log_hints: bool,
        /// `track_commit_timestamp`
        pub track_commit_timestamp: bool,
    }

    /// `xl_overwrite_contrecord`
    pub struct OverwriteContrecord {
        /// The LSN of the record that was never finished.
        pub overwritten_lsn: Lsn,
        /// When the server found the unfinished record.
        pub time: Timestamp,
    }
}

/// `xl_restore_point`: a name for `recovery_target_name`.
#[derive(Clone, Copy, Debug, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct RestorePoint<'r> {
    /// When the restore point was created.
    time: Timestamp,
    /// The name given to `pg_create_restore_point`, in the encoding of that session's database.
    name: &'r [u8],
}

impl<'r> RestorePoint<'r> {
    fn parse(main: &'r [u8]) -> Option<Self> {
        let mut fields = Fields::new(main);
        Some(Self { time: fields.next()?, name: until_nul(fields.rest()) })
    }
}

/// `xl_end_of_recovery`
#[derive(Clone, Copy, Debug, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct EndOfRecovery {
    /// When the standby was promoted.
    time: Timestamp,
    /// The new timeline.
    timeline: Timeline,
    /// The timeline that the new timeline forks from.
    previous_timeline: Timeline,
    /// The value of `wal_level`, from version 17.
    wal_level: Option<WalLevel>,
}

impl EndOfRecovery {
    fn parse(main: &[u8], dialect: &Dialect) -> Option<Self> {
        let mut fields = Fields::new(main);
        Some(Self {
            time: fields.next()?,
            timeline: fields.next()?,
            previous_timeline: fields.next()?,
            wal_level: fields.next_if(dialect.checkpoints_have_wal_level)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rmgr::example::record;

    #[test]
    fn a_checkpoint_gains_fields_in_versions_17_and_19() {
        for (major, middle, offset) in [
            (16, "01ffffff ffffffff", "09000000"),
            (17, "01ffffff 02000000", "09000000"),
            (19, "01ffffff 02000000 01ffffff ffffffff", "0900000000000000"),
        ] {
            // `CheckPoint.time` is aligned to 8 bytes, so padding precedes it in the versions where
            // `nextMultiOffset` has 32 bits.
            let padding = if major < 19 { "ffffffff" } else { "" };
            let main = format!(
                "2800000000000000 03000000 02000000 {middle} 0a00000001000000 00400000 01000000 {offset}
                 03000000 05000000 01000000 05000000 {padding} 81436d3800000000 00000000 00000000 07000000"
            );
            let checkpoint = record(major, "XLOG/CHECKPOINT_SHUTDOWN", &main, "");
            let Ok(Some(Xlog::Checkpoint(view))) = Xlog::parse(&checkpoint.as_record()) else {
                panic!()
            };
            assert_eq!(
                (view.redo_lsn(), view.timeline(), view.next_xid()),
                (Lsn(40), Timeline(3), Xid(10))
            );
            assert_eq!((view.next_multixact_offset, view.oldest_running_xid), (9, Xid(7)));
            assert_eq!((view.time(), view.is_shutdown()), (Timestamp(1_000_000), true));
            assert_eq!(view.wal_level(), (major > 16).then_some(WalLevel::LOGICAL));
        }
    }

    #[test]
    fn a_restore_points_name_ends_at_a_zero() {
        let point = record(18, "XLOG/RESTORE_POINT", "0900000000000000 6100ff", "");
        let Ok(Some(Xlog::RestorePoint(view))) = Xlog::parse(&point.as_record()) else { panic!() };
        assert_eq!((view.time(), view.name()), (Timestamp(9), &b"a"[..]));
    }
}
