//! Everything that differs between major versions, except the record types, which are in `ops`.

use std::sync::Mutex;

use super::ops::{self, OpEntry, OpTable};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use crate::types::{PgVersion, Rmgr};

/// The masks of the flags in a full-page image's `bimg_info` (`xlogrecord.h`). A mask is 0 if the
/// version lacks that flag.
#[derive(Debug)]
pub(crate) struct ImageBits {
    pub(crate) apply: u8,
    pub(crate) pglz: u8,
    pub(crate) lz4: u8,
    pub(crate) zstd: u8,
}

impl ImageBits {
    pub(crate) fn has_several_methods(&self) -> bool {
        self.lz4 != 0
    }
}

/// The masks of the `xlp_info` flags that differ between versions (`xlog_internal.h`).
#[derive(Debug)]
pub(crate) struct PageFlags {
    /// `XLP_FIRST_IS_OVERWRITE_CONTRECORD`
    pub(crate) overwrites: u16,
    /// For a development build, the bit that may mean either `XLP_FIRST_IS_OVERWRITE_CONTRECORD` or
    /// `XLP_BKP_REMOVABLE`, and otherwise 0. It is read as the overwrite flag unless the page has
    /// `XLP_FIRST_IS_CONTRECORD`, since a page cannot both continue and overwrite a record.
    pub(crate) ambiguous: u16,
    /// `XLP_ALL_FLAGS`
    pub(crate) all: u16,
}

/// How heap pages' pruning is logged (`heapam_xlog.h`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PruneFormat {
    /// Pruning, vacuuming and freezing have a record each.
    Separate,
    /// One record covers pruning, vacuuming and freezing, and has a reason and 8 bits of flags.
    Combined,
    /// The combined record has 16 bits of flags, and also sets the page's visibility map bits.
    CombinedWithVisibility,
}

/// The offsets in `ControlFileData` that differ between versions.
#[derive(Debug)]
pub(crate) struct ControlOffsets {
    /// The offset of `minRecoveryPoint`. `minRecoveryPointTLI` comes directly after it.
    pub(crate) min_recovery_point: usize,
    pub(crate) data_checksum_version: usize,
    pub(crate) crc: usize,
}

/// What differs between versions in the layout of system catalog rows. Offsets are in bytes from
/// the start of a row's column data.
#[derive(Debug)]
pub(crate) struct CatalogLayout {
    /// `Natts_pg_class`
    pub(crate) class_columns: u16,
    /// The offset of `pg_class.reltoastrelid`. The later columns are at a fixed distance from it.
    pub(crate) reltoastrelid: usize,
    pub(crate) datconnlimit: usize,
    /// The offset of `indisexclusion`. `indisvalid` is three bytes further.
    pub(crate) indisexclusion: usize,
    /// The offset of `conrelid`. `confrelid` is four OIDs further.
    pub(crate) conrelid: usize,
    /// Whether the version has `DETACH PARTITION CONCURRENTLY`, and so the column
    /// `pg_inherits.inhdetachpending`.
    pub(crate) detaches_concurrently: bool,
    /// Whether the version has the catalog `pg_publication_namespace`.
    pub(crate) publishes_schemas: bool,
}

/// How the output functions of types differ between versions.
#[derive(Debug)]
pub(crate) struct TextForms {
    pub(crate) has_infinite_intervals: bool,
    /// A `"char"` above 127 is written as a backslash and three octal digits.
    pub(crate) escapes_high_chars: bool,
    /// The part of a `pg_lsn` after the slash is padded with zeros to eight digits.
    pub(crate) pads_lsns: bool,
    /// A number in a `jsonpath` is put in parentheses if an accessor follows it.
    pub(crate) encloses_path_numbers: bool,
}

/// The details of the WAL format and of server behavior in one major version.
#[derive(derive_more::Debug)]
#[debug("PostgreSQL {version}")]
pub(crate) struct Dialect {
    pub(crate) version: PgVersion,
    /// `XLOG_PAGE_MAGIC`, from `xlog_internal.h`.
    pub(crate) magic: u16,
    /// Whether `magic` matches no release, as in a development build. All else is then assumed to
    /// be as in the released `version`.
    pub(crate) is_development: bool,
    pub(crate) page_flags: PageFlags,
    pub(crate) image: ImageBits,
    /// Whether extensions may register resource managers, with ids from 128 up (`rmgr.h`).
    pub(crate) custom_rmgrs: bool,
    /// The size in bytes of `xl_xact_stats_item` (`xact.h`), or 0 in the versions that do not log
    /// dropped statistics entries.
    pub(crate) dropped_stat_len: usize,
    /// At `wal_level = logical`, TOAST inserts are flagged, a subtransaction's first record names
    /// its top-level transaction, and decoding can stream.
    pub(crate) streams_logical_changes: bool,
    /// B-tree records for page deletion and page reuse have 64-bit xids (`nbtxlog.h`).
    pub(crate) btree_has_full_xids: bool,
    /// Records that can conflict with a standby's queries have `isCatalogRel`.
    pub(crate) conflicts_name_catalogs: bool,
    /// In a freeze record, tuples that are frozen alike share one freeze plan. In older versions
    /// each tuple has its own entry.
    pub(crate) shares_freeze_plans: bool,
    pub(crate) prune_format: PruneFormat,
    /// SLRU pages, such as the commit log's, have 64-bit page numbers.
    pub(crate) has_wide_slru_pages: bool,
    /// Checkpoint records include `wal_level` (`pg_control.h`).
    pub(crate) checkpoints_have_wal_level: bool,
    /// Logical decoding can be turned on at `wal_level = replica`, and checkpoints say if it is.
    pub(crate) switches_logical_decoding: bool,
    /// `MultiXactOffset` has 64 bits.
    pub(crate) has_wide_multixact_offsets: bool,
    /// `heapam_xlog.h`: in-place updates carry cache invalidations.
    pub(crate) inplace_invalidates: bool,
    /// Logical decoding streams an in-progress transaction only if it has a change to send to the
    /// subscriber, not just internal changes (`RBTXN_HAS_STREAMABLE_CHANGE`).
    pub(crate) streams_only_with_rows: bool,
    /// Logical decoding adds an update to the reorder buffer even if the record lacks
    /// `XLH_UPDATE_CONTAINS_NEW_TUPLE`, as the update of a catalog row does.
    pub(crate) queues_updates_without_rows: bool,
    /// When redo drops or truncates a small relation, it looks up that relation's buffers instead
    /// of scanning all of shared buffers.
    pub(crate) looks_up_dropped_buffers: bool,
    /// COPY extends a file by many pages at once.
    pub(crate) extends_in_bulk: bool,
    /// An update can still be HOT if it changes a column that only BRIN indexes cover.
    pub(crate) has_hot_with_brin: bool,
    /// The identity and serial sequences of an unlogged table are unlogged too.
    pub(crate) has_unlogged_sequences: bool,
    /// A replication slot's state file records that the slot was invalidated, and may still hold a
    /// `restart_lsn`. Older versions mark invalidation only by clearing `restart_lsn`.
    pub(crate) slots_record_invalidation: bool,
    /// The default of `checkpoint_completion_target`.
    pub(crate) completion_target: f64,
    /// `sizeof(ReorderBufferChange)`: the fixed bytes that logical decoding counts for each change.
    pub(crate) decoded_change_len: u32,
    /// `CATALOG_VERSION_NO` (`catversion.h`), which is part of the directory name in a tablespace.
    pub(crate) catalog_version: u32,
    pub(crate) control: ControlOffsets,
    pub(crate) catalogs: CatalogLayout,
    pub(crate) text: TextForms,
    ops: OpTable,
}

const fn dialect(major: u8, magic: u16, catalog_version: u32) -> Dialect {
    Dialect {
        version: PgVersion(major),
        magic,
        is_development: false,
        page_flags: match major {
            ..=18 => PageFlags { overwrites: 0x8, ambiguous: 0, all: 0xF },
            _ => PageFlags { overwrites: 0x4, ambiguous: 0, all: 0x7 },
        },
        image: match major {
            ..=14 => ImageBits { apply: 0x04, pglz: 0x02, lz4: 0, zstd: 0 },
            _ => ImageBits { apply: 0x02, pglz: 0x04, lz4: 0x08, zstd: 0x10 },
        },
        custom_rmgrs: major >= 15,
        dropped_stat_len: match major {
            ..=14 => 0,
            15..=17 => 12,
            _ => 16,
        },
        streams_logical_changes: major >= 14,
        btree_has_full_xids: major >= 14,
        conflicts_name_catalogs: major >= 16,
        shares_freeze_plans: major >= 16,
        prune_format: match major {
            ..=16 => PruneFormat::Separate,
            17..=18 => PruneFormat::Combined,
            _ => PruneFormat::CombinedWithVisibility,
        },
        has_wide_slru_pages: major >= 17,
        checkpoints_have_wal_level: major >= 17,
        switches_logical_decoding: major >= 19,
        has_wide_multixact_offsets: major >= 19,
        inplace_invalidates: major >= 18,
        streams_only_with_rows: major >= 16,
        queues_updates_without_rows: major < 19,
        looks_up_dropped_buffers: major >= 14,
        extends_in_bulk: major >= 16,
        has_hot_with_brin: major >= 16,
        has_unlogged_sequences: major >= 15,
        slots_record_invalidation: major >= 16,
        completion_target: if major >= 14 { 0.9 } else { 0.5 },
        decoded_change_len: match major {
            ..=18 => 80,
            _ => 88,
        },
        catalog_version,
        control: match major {
            ..=17 => {
                ControlOffsets { min_recovery_point: 136, data_checksum_version: 252, crc: 288 }
            }
            18 => ControlOffsets { min_recovery_point: 136, data_checksum_version: 252, crc: 292 },
            _ => ControlOffsets { min_recovery_point: 144, data_checksum_version: 268, crc: 308 },
        },
        catalogs: CatalogLayout {
            class_columns: if major >= 18 { 34 } else { 33 },
            reltoastrelid: if major >= 18 { 112 } else { 108 },
            datconnlimit: if major >= 15 { 80 } else { 208 },
            indisexclusion: if major >= 15 { 15 } else { 14 },
            conrelid: if major >= 18 { 80 } else { 76 },
            detaches_concurrently: major >= 14,
            publishes_schemas: major >= 15,
        },
        text: TextForms {
            has_infinite_intervals: major >= 17,
            escapes_high_chars: major >= 15,
            pads_lsns: major >= 19,
            encloses_path_numbers: major >= 15,
        },
        ops: ops::table(major),
    }
}

static DIALECTS: [Dialect; 7] = [
    dialect(13, 0xD106, 202007201),
    dialect(14, 0xD10D, 202107181),
    dialect(15, 0xD110, 202209061),
    dialect(16, 0xD113, 202307071),
    dialect(17, 0xD116, 202406281),
    dialect(18, 0xD118, 202506291),
    dialect(19, 0xD122, 202610061),
];

/// Version 18's magic number. In a development build with a higher one, bit 0x4 of `xlp_info` may
/// mean `XLP_FIRST_IS_OVERWRITE_CONTRECORD` instead of `XLP_BKP_REMOVABLE`.
const LAST_MAGIC_WITH_BKP_REMOVABLE: u16 = 0xD118;

/// The page magic numbers of unsupported old versions, so that the error can name the version.
const OTHER_MAGICS: [(u16, &str); 9] = [
    (0xD066, "9.1"),
    (0xD071, "9.2"),
    (0xD075, "9.3"),
    (0xD07E, "9.4"),
    (0xD087, "9.5"),
    (0xD093, "9.6"),
    (0xD097, "10"),
    (0xD098, "11"),
    (0xD101, "12"),
];

/// Whether some version, released or not, could have this magic number.
pub(crate) fn is_wal_magic(magic: u16) -> bool {
    (0xD060..0xD200).contains(&magic)
}

fn unsupported(what: std::fmt::Arguments<'_>) -> Error {
    let [oldest, .., newest] = &DIALECTS;
    let (oldest, newest) = (oldest.version, newest.version);
    let message =
        format!("{what}; walstat reads little-endian WAL of PostgreSQL {oldest} to {newest}");
    Error::new(ErrorKind::Unsupported, message)
}

impl Dialect {
    pub(crate) fn from_version(version: PgVersion) -> Result<&'static Self> {
        let dialect = DIALECTS.iter().find(|dialect| dialect.version == version);
        dialect.ok_or_else(|| unsupported(format_args!("PostgreSQL {version} is not supported")))
    }

    pub(crate) fn from_catalog_version(catalog_version: u32) -> Option<&'static Self> {
        DIALECTS.iter().find(|dialect| dialect.catalog_version == catalog_version)
    }

    pub(crate) fn with_magic(magic: u16) -> Option<&'static Self> {
        DIALECTS.iter().find(|dialect| dialect.magic == magic)
    }

    pub(crate) fn releases() -> impl Iterator<Item = &'static Self> {
        DIALECTS.iter()
    }

    /// A copy of this release's dialect, for reading the WAL of a development build whose page
    /// magic number is `magic`.
    pub(crate) fn for_magic(&self, magic: u16) -> &'static Self {
        // Records need a `&'static Dialect`, so each copy is leaked and cached here. The leak is
        // bounded: a magic number gets at most two copies, one for each neighbouring release.
        static MADE: Mutex<Vec<&Dialect>> = Mutex::new(Vec::new());
        let mut made = lock(&MADE);
        if let Some(known) = made.iter().find(|it| (it.version, it.magic) == (self.version, magic))
        {
            return known;
        }
        let ambiguous = if magic > LAST_MAGIC_WITH_BKP_REMOVABLE { 0x4 } else { 0 };
        let page_flags = PageFlags { overwrites: 0x8, ambiguous, all: 0xF };
        let rules = dialect(self.version.0, magic, self.catalog_version);
        let new = Box::leak(Box::new(Self { is_development: true, page_flags, ..rules }));
        made.push(new);
        new
    }

    /// The dialects to try for a development build: those of the releases just before and just
    /// after its magic number, the nearer first. Empty if the build is older than version 13's
    /// development.
    pub(crate) fn neighbours(magic: u16) -> impl Iterator<Item = &'static Self> {
        let [.., (last_unsupported, _)] = OTHER_MAGICS;
        let mut pair = [
            DIALECTS.iter().find(|it| it.magic > magic),
            DIALECTS.iter().rfind(|it| it.magic < magic),
        ];
        pair.sort_by_key(|release| release.map(|it| it.magic.abs_diff(magic)));
        let is_supported = magic > last_unsupported && is_wal_magic(magic);
        pair.into_iter()
            .flatten()
            .filter(move |_| is_supported)
            .map(move |release| release.for_magic(magic))
    }

    /// A message that gives a development build's magic number, and the release whose format is
    /// assumed for it. `None` for a released version.
    pub(crate) fn describe_development(&self) -> Option<String> {
        let release = Self::from_version(self.version).ok().filter(|_| self.is_development)?;
        Some(format!(
            "this WAL's magic number, {:04X}, is that of a development build, a beta or a fork, so it is read by the rules of PostgreSQL {} ({:04X})",
            self.magic, release.version, release.magic
        ))
    }

    /// Fails if the WAL is from a development build, whose format is only assumed. Call it before
    /// work where a wrong result would do harm. `task` names that work in the error message.
    pub(crate) fn ensure_released(&self, task: &str) -> Result<()> {
        let Some(build) = self.describe_development() else { return Ok(()) };
        let message = format!("{build}; that is not certain enough to {task}");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub(crate) fn from_magic(magic: u16) -> Result<&'static Self> {
        if let Some(dialect) = Self::with_magic(magic).or_else(|| Self::neighbours(magic).next()) {
            return Ok(dialect);
        }
        Err(match OTHER_MAGICS.iter().find(|(other, _)| *other == magic) {
            Some((_, name)) => unsupported(format_args!("this is WAL of PostgreSQL {name}")),
            None if is_wal_magic(magic) => unsupported(format_args!(
                "this is WAL of an unknown or beta PostgreSQL version (magic number {magic:04X})"
            )),
            None if is_wal_magic(magic.swap_bytes()) => {
                unsupported(format_args!("this is WAL from a big-endian machine"))
            }
            None => Error::new(
                ErrorKind::NotWal,
                format!("not WAL: the first page has invalid magic number {magic:04X}"),
            ),
        })
    }

    #[inline(always)]
    pub(crate) fn entry(&self, rmgr: Rmgr, info: u8) -> &OpEntry {
        match self.ops.get(usize::from(rmgr.0)) {
            Some(entries) => &entries[usize::from(info >> 4)],
            None => &OpEntry::UNKNOWN,
        }
    }

    #[inline(always)]
    pub(crate) fn has_rmgr(&self, rmgr: Rmgr) -> bool {
        usize::from(rmgr.0) < Rmgr::BUILT_IN
            || (self.custom_rmgrs && rmgr.0 >= Rmgr::FIRST_CUSTOM)
            || self.is_development
    }
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.magic == other.magic
    }
}

impl Eq for Dialect {}
