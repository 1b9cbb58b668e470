//! Views of the records that end transactions and that tie subtransactions to them.
//!
//! ```
//! use walstat::{WalSet, xact::Xact};
//!
//! let wal = WalSet::open("testdata/single-insert")?;
//! let mut reader = wal.reader(..);
//! while let Some(record) = reader.next_record()? {
//!     if let Some(Xact::Commit(commit)) = Xact::parse(&record)? {
//!         println!("{} committed with {} subtransactions", commit.xid(), commit.subxids().count());
//!     }
//! }
//! # Ok::<(), walstat::Error>(())
//! ```

use nom::Parser;
use nom::bytes::complete::{take, take_till};
use nom::combinator::cond;
use nom::sequence::terminated;

use crate::error::Result;
use crate::format::ops::Op;
use crate::format::parse::{self, Parsed, RELATION_LEN, le_u8, le_u16, le_u32};
use crate::format::record::Record;
use crate::types::{Lsn, Oid, Relation, Timestamp, Xid};

pub(crate) const INVALIDATION_LEN: usize = 16;
const XID_LEN: usize = 4;

/// A record of the Transaction resource manager.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Xact<'r> {
    /// `COMMIT` or `COMMIT_PREPARED`.
    Commit(Completion<'r>),
    /// `ABORT` or `ABORT_PREPARED`. `ROLLBACK TO SAVEPOINT` writes one for its subtransaction.
    Abort(Completion<'r>),
    /// `PREPARE`: the first phase of two-phase commit.
    Prepare(Prepare<'r>),
    /// `ASSIGNMENT`: subtransactions that belong to a top-level transaction.
    Assignment(Assignment<'r>),
}

impl<'r> Xact<'r> {
    /// The view of a record, or `None` for a type that has none. Later releases may add views.
    ///
    /// # Errors
    /// If the record is shorter than the parts that it announces.
    #[inline]
    pub fn parse(record: &Record<'r>) -> Result<Option<Self>> {
        let view = match record.op() {
            Op::Commit => Completion::parse(record).map(|(_, view)| Self::Commit(view)),
            Op::Abort => Completion::parse(record).map(|(_, view)| Self::Abort(view)),
            Op::Prepare => Prepare::parse(record).map(|(_, view)| Self::Prepare(view)),
            Op::Assignment => Assignment::parse(record).map(|(_, view)| Self::Assignment(view)),
            _ => return Ok(None),
        };
        view.map(Some).map_err(|_| record.bad_payload())
    }
}

/// Whether a commit or an abort has room for more than a time, flags and a database. Most have
/// not, and so end just their own xid and drop nothing.
#[inline(always)]
pub(crate) fn is_elaborate_end(record: &Record<'_>) -> bool {
    // Below `wal_level = logical` there is no database, and a subtransaction fits in its place.
    const DATABASE_ONLY: [u8; 4] = [1, 0, 0, 0];
    matches!(record.op(), Op::Commit | Op::Abort)
        && match record.main_data().len() {
            8 => false,
            20 => record.main_data()[8..12] != DATABASE_ONLY,
            _ => true,
        }
}

/// A commit or an abort.
#[derive(Clone, Copy, Debug)]
pub struct Completion<'r> {
    xid: Xid,
    time: Timestamp,
    pub(crate) xinfo: u32,
    /// Database and tablespace.
    pub(crate) place: Option<(Oid, Oid)>,
    subxids: &'r [u8],
    dropped: &'r [u8],
    pub(crate) dropped_stats: &'r [u8],
    pub(crate) invalidations: &'r [u8],
    was_prepared: bool,
    gid: Option<&'r [u8]>,
    remote: Option<(Lsn, Timestamp)>,
}

impl<'r> Completion<'r> {
    /// After the time comes a word of flags, then the parts that it announces: not in bit order.
    #[inline]
    fn parse(record: &Record<'r>) -> Parsed<'r, Self> {
        let (input, time) = parse::timestamp(record.main_data())?;
        let (input, xinfo) = cond(record.info() & 0x80 != 0, le_u32).parse(input)?;
        let xinfo = xinfo.unwrap_or(0);
        let has = |bit: u8| xinfo >> bit & 1 != 0;
        let list = |input, bit, size| match has(bit) {
            true => parse::counted_array(input, size),
            false => Ok((input, &[][..])),
        };
        let (input, place) = cond(has(0), (parse::oid, parse::oid)).parse(input)?;
        let (input, subxids) = list(input, 1, XID_LEN)?;
        let (input, dropped) = list(input, 2, RELATION_LEN)?;
        let (input, dropped_stats) = list(input, 8, record.layout.dialect.dropped_stat_len)?;
        let (input, invalidations) = list(input, 3, INVALIDATION_LEN)?;
        let (input, prepared) = cond(has(4), parse::xid).parse(input)?;
        let (input, gid) =
            cond(has(4) && has(7), terminated(take_till(|b| b == 0), le_u8)).parse(input)?;
        let (input, remote) = cond(has(5), (parse::lsn, parse::timestamp)).parse(input)?;
        let (xid, was_prepared) = (prepared.unwrap_or(Xid(record.layout.xid)), prepared.is_some());
        let view = Self {
            xid,
            time,
            xinfo,
            place,
            subxids,
            dropped,
            dropped_stats,
            invalidations,
            was_prepared,
            gid,
            remote,
        };
        Ok((input, view))
    }

    /// The transaction that ends. For a prepared one, this is not the record's own xid.
    pub fn xid(&self) -> Xid {
        self.xid
    }

    /// When it ended, by the server's clock.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The database. A commit always has it at `wal_level = logical`.
    pub fn database(&self) -> Option<Oid> {
        self.place.map(|(database, _)| database)
    }

    /// The subtransactions that end with it. Those that were rolled back earlier are not listed.
    pub fn subxids(&self) -> impl Iterator<Item = Xid> + Clone + use<'r> {
        parse::items(self.subxids, XID_LEN, parse::xid)
    }

    /// The files that it removes: of relations dropped, truncated or rewritten, or for an abort,
    /// of those that it had created.
    pub fn dropped_relations(&self) -> impl Iterator<Item = Relation> + Clone + use<'r> {
        parse::items(self.dropped, RELATION_LEN, parse::relation)
    }

    /// Whether this is the second phase of a two-phase commit.
    pub fn was_prepared(&self) -> bool {
        self.was_prepared
    }

    /// The name given to `PREPARE TRANSACTION`. It is logged only at `wal_level = logical`.
    pub fn gid(&self) -> Option<&'r [u8]> {
        self.gid
    }

    /// On a subscriber, where the transaction ended in the publisher's WAL.
    pub fn origin_lsn(&self) -> Option<Lsn> {
        self.remote.map(|(lsn, _)| lsn)
    }

    /// On a subscriber, when the transaction ended on the publisher.
    pub fn origin_time(&self) -> Option<Timestamp> {
        self.remote.map(|(_, time)| time)
    }
}

/// The first phase of a two-phase commit.
#[derive(Clone, Copy, Debug)]
pub struct Prepare<'r> {
    xid: Xid,
    database: Oid,
    time: Timestamp,
    gid: &'r [u8],
    subxids: &'r [u8],
    pub(crate) drop_on_commit: &'r [u8],
    pub(crate) drop_on_abort: &'r [u8],
    pub(crate) stats_on_commit: &'r [u8],
    pub(crate) stats_on_abort: &'r [u8],
    pub(crate) invalidations: &'r [u8],
    pub(crate) invalidates_init_file: bool,
    pub(crate) remote: (Lsn, Timestamp),
}

impl<'r> Prepare<'r> {
    /// A header of counts, then the gid and each array, padded to 8 bytes.
    fn parse(record: &Record<'r>) -> Parsed<'r, Self> {
        let stat_len = record.layout.dialect.dropped_stat_len;
        let (input, (_, xid, database, time, _owner)) =
            (take(8_usize), parse::xid, parse::oid, parse::timestamp, parse::oid)
                .parse(record.main_data())?;
        let (input, (subxids, on_commit, on_abort)) = (le_u32, le_u32, le_u32).parse(input)?;
        let (input, stats) = cond(stat_len != 0, (le_u32, le_u32)).parse(input)?;
        let (commit_stats, abort_stats) = stats.unwrap_or_default();
        let (input, (invalidations, init_file, _, gid_len)) =
            (le_u32, le_u8, le_u8, le_u16).parse(input)?;
        let (mut input, remote) = (parse::lsn, parse::timestamp).parse(input)?;
        let mut padded = |count: u32, size| {
            let (rest, bytes) = parse::array(input, count, size)?;
            input = rest.get(bytes.len().wrapping_neg() % 8..).unwrap_or_default();
            Ok(bytes)
        };
        let gid = padded(gid_len.into(), 1)?;
        let view = Self {
            xid,
            database,
            time,
            gid: gid.strip_suffix(&[0]).unwrap_or(gid),
            subxids: padded(subxids, XID_LEN)?,
            drop_on_commit: padded(on_commit, RELATION_LEN)?,
            drop_on_abort: padded(on_abort, RELATION_LEN)?,
            stats_on_commit: padded(commit_stats, stat_len)?,
            stats_on_abort: padded(abort_stats, stat_len)?,
            invalidations: padded(invalidations, INVALIDATION_LEN)?,
            invalidates_init_file: init_file != 0,
            remote,
        };
        Ok((input, view))
    }

    /// The transaction.
    pub fn xid(&self) -> Xid {
        self.xid
    }

    /// The database.
    pub fn database(&self) -> Oid {
        self.database
    }

    /// When it was prepared, by the server's clock.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// The name given to `PREPARE TRANSACTION`.
    pub fn gid(&self) -> &'r [u8] {
        self.gid
    }

    /// The subtransactions that are prepared with it.
    pub fn subxids(&self) -> impl Iterator<Item = Xid> + Clone + use<'r> {
        parse::items(self.subxids, XID_LEN, parse::xid)
    }
}

/// Subtransactions and the top-level transaction that they belong to.
#[derive(Clone, Copy, Debug)]
pub struct Assignment<'r> {
    top_xid: Xid,
    subxids: &'r [u8],
}

impl<'r> Assignment<'r> {
    fn parse(record: &Record<'r>) -> Parsed<'r, Self> {
        let (input, top_xid) = parse::xid(record.main_data())?;
        let (input, subxids) = parse::counted_array(input, XID_LEN)?;
        Ok((input, Self { top_xid, subxids }))
    }

    /// The top-level transaction.
    pub fn top_xid(&self) -> Xid {
        self.top_xid
    }

    /// Its subtransactions since the last such record.
    pub fn subxids(&self) -> impl Iterator<Item = Xid> + Clone + use<'r> {
        parse::items(self.subxids, XID_LEN, parse::xid)
    }
}
