//! Views of the small records that more than one analysis reads. They are not public.

use nom::Parser;
use nom::bytes::complete::take;

use crate::error::Result;
use crate::format::parse::{self, Parsed, le_u8, le_u32, le_u64};
use crate::format::record::Record;
use crate::types::{Oid, Relation, Xid};

/// Runs a parser on a record's main data.
pub(crate) fn view<'r, T>(
    record: &Record<'r>,
    parser: impl FnOnce(&'r [u8]) -> Parsed<'r, T>,
) -> Result<T> {
    parser(record.main_data()).map(|(_, view)| view).map_err(|_| record.bad_payload())
}

/// `Standby/RUNNING_XACTS`, which a busy server writes every 15 seconds.
pub(crate) struct RunningXacts<'r> {
    pub(crate) next: Xid,
    pub(crate) oldest: Xid,
    pub(crate) latest_completed: Xid,
    pub(crate) xids: &'r [u8],
    pub(crate) subxids: &'r [u8],
    pub(crate) has_more_subxids: bool,
}

impl<'r> RunningXacts<'r> {
    pub(crate) fn parse(input: &'r [u8]) -> Parsed<'r, Self> {
        let (input, (count, sub_count, overflow, _)) =
            (le_u32, le_u32, le_u8, take(3_usize)).parse(input)?;
        let (input, (next, oldest, latest_completed)) =
            (parse::xid, parse::xid, parse::xid).parse(input)?;
        let (input, xids) = parse::array(input, count, 4)?;
        let (input, subxids) = parse::array(input, sub_count, 4)?;
        Ok((
            input,
            Self { next, oldest, latest_completed, xids, subxids, has_more_subxids: overflow != 0 },
        ))
    }
}

/// `Storage/TRUNCATE`
pub(crate) struct FileTruncate {
    pub(crate) pages_left: u32,
    pub(crate) relation: Relation,
    pub(crate) flags: u32,
}

impl FileTruncate {
    pub(crate) fn parse(input: &[u8]) -> Parsed<'_, Self> {
        let fields = (le_u32, parse::relation, le_u32);
        fields
            .map(|(pages_left, relation, flags)| Self { pages_left, relation, flags })
            .parse(input)
    }
}

/// `Heap/TRUNCATE`, which is written only for logical decoding.
pub(crate) struct TableTruncate<'r> {
    pub(crate) database: Oid,
    pub(crate) flags: u8,
    pub(crate) oids: &'r [u8],
}

impl<'r> TableTruncate<'r> {
    pub(crate) fn parse(input: &'r [u8]) -> Parsed<'r, Self> {
        let (input, (database, count, flags, _)) =
            (parse::oid, le_u32, le_u8, take(3_usize)).parse(input)?;
        let (input, oids) = parse::array(input, count, 4)?;
        Ok((input, Self { database, flags, oids }))
    }
}

/// `Heap2/NEW_CID`: the command ids of a catalog row, for logical decoding.
pub(crate) struct NewCid {
    /// cmin, cmax and the combined id.
    pub(crate) commands: (u32, u32, u32),
    pub(crate) relation: Relation,
    pub(crate) page: u32,
    pub(crate) offset: u16,
}

impl NewCid {
    pub(crate) fn parse(input: &[u8]) -> Parsed<'_, Self> {
        let fields = (parse::xid, (le_u32, le_u32, le_u32), parse::relation, le_u32, parse::le_u16);
        // A page number in a row pointer has its high half first.
        let view = |(_, commands, relation, page, offset)| Self {
            commands,
            relation,
            page: u32::rotate_left(page, 16),
            offset,
        };
        fields.map(view).parse(input)
    }
}

/// `LogicalMessage/MESSAGE`
pub(crate) struct Message<'r> {
    pub(crate) database: Oid,
    pub(crate) is_transactional: bool,
    /// With its closing zero byte.
    pub(crate) prefix: &'r [u8],
    pub(crate) payload: &'r [u8],
}

impl<'r> Message<'r> {
    pub(crate) fn parse(input: &'r [u8]) -> Parsed<'r, Self> {
        let (input, (database, transactional, _)) =
            (parse::oid, le_u8, take(3_usize)).parse(input)?;
        let len = || le_u64.map(|len| usize::try_from(len).unwrap_or(usize::MAX));
        let (input, (prefix_len, payload_len)) = (len(), len()).parse(input)?;
        let (input, (prefix, payload)) = (take(prefix_len), take(payload_len)).parse(input)?;
        Ok((input, Self { database, is_transactional: transactional != 0, prefix, payload }))
    }
}
