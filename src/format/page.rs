//! Page headers, and the facts about a cluster that they carry.
//!
//! Every 8 kB page starts with a 24-byte header: `xlp_magic` (u16), `xlp_info` (u16), `xlp_tli`
//! (u32), `xlp_pageaddr` (u64), `xlp_rem_len` (u32) and padding. A segment's first page has a long
//! header, with 16 more bytes: system id (u64), segment size (u32) and page size (u32).

use byteorder::{ByteOrder, LE};
use nom::Parser;

use super::fault::Fault;
use super::parse::{le_u32, le_u64};
use super::version::{self, Dialect};
use crate::error::{Error, ErrorKind, Result};
use crate::limits;
use crate::types::{Lsn, PgVersion};

/// The size of a WAL page, and of a data page.
pub(crate) const PAGE: u64 = 8192;
pub(crate) const SHORT_HEADER: usize = 24;
pub(crate) const LONG_HEADER: usize = 40;
pub(crate) const MIN_SEGMENT: u32 = 1 << 20;

/// LSNs at or above this value are rejected, so that adding a length to an LSN cannot overflow.
pub(crate) const ADDRESS_CEILING: u64 = u64::MAX - (1 << 33);

const XLP_FIRST_IS_CONTRECORD: u16 = 0x1;
const XLP_LONG_HEADER: u16 = 0x2;
/// All the `xlp_info` bits that are valid in some PostgreSQL version. `Dialect::page_flags` has the
/// bits of one version.
const ANY_VERSIONS_FLAGS: u16 = 0xF;

#[inline(always)]
pub(crate) const fn align8(n: u64) -> u64 {
    (n + 7) & !7
}

#[inline(always)]
pub(crate) const fn page_start(position: u64) -> u64 {
    position & !(PAGE - 1)
}

/// The length of the header of the page that starts at `page`. `segment_len` is a power of two.
#[inline(always)]
pub(crate) const fn page_header_len(page: u64, segment_len: u64) -> usize {
    if page & (segment_len - 1) == 0 { LONG_HEADER } else { SHORT_HEADER }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PageHeader {
    magic: u16,
    info: u16,
    pub(crate) timeline: u32,
    pub(crate) address: u64,
    pub(crate) remaining: u32,
    /// System id, segment size and page size. They mean something only in a long header.
    long: Option<(u64, u32, u32)>,
}

impl PageHeader {
    #[inline(always)]
    pub(crate) fn parse(input: &[u8]) -> Option<Self> {
        let (short, rest) = input.split_first_chunk::<SHORT_HEADER>()?;
        Some(Self {
            magic: LE::read_u16(short),
            info: LE::read_u16(&short[2..]),
            timeline: LE::read_u32(&short[4..]),
            address: LE::read_u64(&short[8..]),
            remaining: LE::read_u32(&short[16..]),
            long: (le_u64, le_u32, le_u32).parse(rest).ok().map(|(_, long)| long),
        })
    }

    /// Whether the page starts with the rest of an earlier record.
    pub(crate) fn continues(&self) -> bool {
        self.info & XLP_FIRST_IS_CONTRECORD != 0
    }

    /// Whether the page has `XLP_FIRST_IS_OVERWRITE_CONTRECORD`: the previous record should have
    /// continued on this page, but a crash lost the rest of it, and new WAL starts here instead.
    pub(crate) fn overwrites(&self, dialect: &Dialect) -> bool {
        let flags = &dialect.page_flags;
        self.info & flags.overwrites != 0 || (self.info & flags.ambiguous != 0 && !self.continues())
    }

    pub(crate) fn system_id(&self) -> Option<u64> {
        self.long.map(|(id, ..)| id)
    }

    /// The system id and segment size, if this is a long header of any version.
    pub(crate) fn cluster(&self) -> Option<(u64, u32)> {
        let (system_id, segment_size, _) = self.long?;
        (self.starts_a_segment() && is_segment_size(segment_size))
            .then_some((system_id, segment_size))
    }

    /// The PostgreSQL version that has this page's magic number, or `None` if no supported release
    /// has it.
    pub(crate) fn version(&self) -> Option<PgVersion> {
        Dialect::with_magic(self.magic).map(|dialect| dialect.version)
    }

    /// Whether this could be a segment's first page header in any PostgreSQL version or byte order.
    pub(crate) fn starts_a_segment(&self) -> bool {
        let fits = |magic, info| {
            version::is_wal_magic(magic)
                && info & (XLP_LONG_HEADER | !ANY_VERSIONS_FLAGS) == XLP_LONG_HEADER
        };
        fits(self.magic, self.info) || fits(self.magic.swap_bytes(), self.info.swap_bytes())
    }
}

/// What must be known to read a cluster's WAL: its version and its segment size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, getset::CopyGetters)]
pub struct WalFormat {
    pub(crate) dialect: &'static Dialect,
    /// The size of a segment file, in bytes.
    #[getset(get_copy = "pub")]
    segment_size: u32,
    /// The cluster's system identifier, if the format was read from a segment.
    #[getset(get_copy = "pub")]
    system_id: Option<u64>,
}

impl WalFormat {
    /// The format of a server with this version and `wal_segment_size`.
    ///
    /// # Errors
    /// If the version is not supported, or the size is not a power of two from 1 MiB to 1 GiB.
    pub fn new(version: PgVersion, segment_size: u32) -> Result<Self> {
        let dialect = Dialect::from_version(version)?;
        if !is_segment_size(segment_size) {
            let message =
                format!("segment size {segment_size} is not a power of two from 1 MiB to 1 GiB");
            return Err(Error::new(ErrorKind::BadPage, message));
        }
        Ok(Self { dialect, segment_size, system_id: None })
    }

    /// Reads the format and the segment's own position from the first 40 bytes of a segment.
    ///
    /// # Errors
    /// If the bytes do not start a segment of a supported version.
    pub fn from_segment(bytes: &[u8]) -> Result<(Self, Lsn)> {
        let header = PageHeader::parse(bytes);
        let Some((header, (system_id, segment_size, page_size))) =
            header.zip(header.and_then(|h| h.long))
        else {
            let message =
                format!("not WAL, or truncated: {} bytes cannot hold a page header", bytes.len());
            return Err(Error::new(ErrorKind::NotWal, message));
        };
        if header.magic == 0 && header.address == 0 {
            return Err(Error::new(
                ErrorKind::NotWal,
                "holds no WAL: the first page header is all zeros",
            ));
        }
        let dialect = Dialect::from_magic(header.magic)?;
        if !header.starts_a_segment() {
            let message = format!("not the start of a segment: {}", Fault::InfoBits(header.info));
            return Err(Error::new(ErrorKind::BadPage, message));
        }
        if u64::from(page_size) != PAGE {
            let message =
                format!("the WAL page size is {page_size}; walstat reads only the default, {PAGE}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let format = Self {
            dialect,
            system_id: Some(system_id),
            ..Self::new(dialect.version, segment_size)?
        };
        if format.segment_start(header.address) != header.address || !is_addressable(header.address)
        {
            return Err(Fault::PageAddress(Lsn(header.address)).into());
        }
        Ok((format, Lsn(header.address)))
    }

    /// Whether the WAL's magic number matches no PostgreSQL release, as with a development build, a
    /// beta or a fork of PostgreSQL.
    pub fn is_development(&self) -> bool {
        self.dialect.is_development
    }

    /// The major version that wrote the WAL. For a development build, it is the released version
    /// whose format the WAL is assumed to have.
    pub fn version(&self) -> PgVersion {
        self.dialect.version
    }

    #[inline(always)]
    pub(crate) fn segment_len(&self) -> u64 {
        self.segment_size.into()
    }

    #[inline(always)]
    pub(crate) fn segment_start(&self, position: u64) -> u64 {
        position & !(self.segment_len() - 1)
    }

    #[inline(always)]
    pub(crate) fn header_len(&self, page: u64) -> usize {
        page_header_len(page, self.segment_len())
    }

    /// The length of the page header to skip before a record at `position`: 0 unless a page starts
    /// there.
    pub(crate) fn header_len_before(&self, position: u64) -> usize {
        if page_start(position) == position { self.header_len(position) } else { 0 }
    }

    /// Parses and validates the page header at the start of `bytes`. `page` is the LSN that the
    /// page should have. `timeline` is the previous page's timeline, and this page's may not be
    /// lower.
    #[inline]
    pub(crate) fn check_page(
        &self,
        bytes: &[u8],
        page: u64,
        timeline: u32,
    ) -> Result<PageHeader, Fault> {
        let header = PageHeader::parse(bytes).ok_or(Fault::ZeroPage)?;
        if header.magic != self.dialect.magic {
            let is_blank = header.magic == 0 && header.address == 0;
            return Err(if is_blank { Fault::ZeroPage } else { Fault::Magic(header.magic) });
        }
        let is_first = self.segment_start(page) == page;
        if header.info & !self.dialect.page_flags.all != 0
            || (header.info & XLP_LONG_HEADER != 0) != is_first
        {
            return Err(Fault::InfoBits(header.info));
        }
        let is_ours = |(id, segment, page)| {
            self.system_id.is_none_or(|ours| ours == id)
                && segment == self.segment_size
                && u64::from(page) == PAGE
        };
        if is_first && !header.long.is_some_and(is_ours) {
            return Err(Fault::OtherCluster);
        }
        if header.address != page {
            let behind = page.checked_sub(header.address);
            return Err(match behind {
                Some(behind) if behind % self.segment_len() == 0 => {
                    Fault::StalePage(Lsn(header.address))
                }
                _ => Fault::PageAddress(Lsn(header.address)),
            });
        }
        if header.timeline < timeline {
            return Err(Fault::TimelineFalls { found: header.timeline, before: timeline });
        }
        Ok(header)
    }

    /// Fast check of a page that is not a segment's first. Returns the page's timeline if its
    /// header would pass [`check_page`](Self::check_page) and continues a record with `remaining`
    /// bytes left.
    #[inline(always)]
    pub(crate) fn continuation(
        &self,
        header: &[u8; SHORT_HEADER],
        page: u64,
        timeline: u32,
        remaining: u32,
    ) -> Option<u32> {
        let (header, flags) = (PageHeader::parse(header)?, &self.dialect.page_flags);
        let decisive = !flags.all | flags.overwrites | XLP_LONG_HEADER | XLP_FIRST_IS_CONTRECORD;
        let is_sound = header.magic == self.dialect.magic
            && header.info & decisive == XLP_FIRST_IS_CONTRECORD
            && header.address == page
            && header.remaining == remaining
            && header.timeline >= timeline
            && self.segment_start(page) != page;
        is_sound.then_some(header.timeline)
    }

    /// Whether `bytes`, read at LSN `start`, begin a recycled segment that still holds an earlier
    /// segment's WAL. An old address on the first page could be mere damage, so the second page
    /// must be invalid too.
    pub(crate) fn is_recycled(&self, bytes: &[u8], start: u64) -> bool {
        let second = bytes.get(PAGE as usize..).unwrap_or_default();
        start == self.segment_start(start)
            && matches!(self.check_page(bytes, start, 0), Err(Fault::StalePage(_)))
            && self.check_page(second, start + PAGE, 0).is_err()
    }

    /// The error for WAL of another cluster, which says how `other` differs from this format.
    pub(crate) fn foreign(&self, other: &Self) -> Error {
        let describe = |format: &Self| {
            format!("system id {} ({:?})", format.system_id.unwrap_or_default(), format.dialect)
        };
        let (ours, theirs) = (describe(self), describe(other));
        let message = format!(
            "this is WAL of another cluster: {theirs}, not {ours}; give the path of one cluster's WAL"
        );
        Error::new(ErrorKind::ForeignCluster, message)
    }
}

/// Whether `bytes` could be the start of a segment in any PostgreSQL version or byte order.
pub(crate) fn starts_a_segment(bytes: &[u8]) -> bool {
    PageHeader::parse(bytes).is_some_and(|header| header.starts_a_segment())
}

pub(crate) fn is_addressable(position: u64) -> bool {
    position < ADDRESS_CEILING
}

pub(crate) fn is_segment_size(size: u32) -> bool {
    size.is_power_of_two() && (MIN_SEGMENT..=limits::SEGMENT_BYTES).contains(&size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_continuation_is_just_what_the_full_check_takes_for_one() {
        for major in 13..=19 {
            let format = WalFormat::new(PgVersion::new(major), MIN_SEGMENT).unwrap();
            let mut taken = 0;
            for page in [format.segment_len(), format.segment_len() + PAGE] {
                let mut sound = [0; SHORT_HEADER];
                LE::write_u16_into(
                    &[format.dialect.magic, XLP_FIRST_IS_CONTRECORD],
                    &mut sound[..4],
                );
                LE::write_u32_into(&[2, page as u32, 0, 100], &mut sound[4..20]);
                for bit in 0..8 * SHORT_HEADER {
                    let mut bytes = sound;
                    bytes[bit / 8] ^= 1 << (bit % 8);
                    let expected = format.check_page(&bytes, page, 2).ok().filter(|header| {
                        header.continues()
                            && !header.overwrites(format.dialect)
                            && header.remaining == 100
                    });
                    let found = format.continuation(&bytes, page, 2, 100);
                    assert_eq!(found, expected.map(|header| header.timeline), "{major}, {bit}");
                    taken += u32::from(found.is_some());
                }
            }
            // The single-bit flips that leave the header valid: 32 in the padding, 31 that raise
            // the timeline, and `XLP_BKP_REMOVABLE` in the versions that have it.
            assert!((63..=64).contains(&taken), "{major}: {taken}");
        }
    }
}
