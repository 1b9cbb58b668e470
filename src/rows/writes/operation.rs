//! An operation is one change to a row, or one lock, with all the heap, TOAST and index records
//! that it wrote. Its `Facts` and `Step`s are plain data, so that they can be stored as bytes.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::format::kind::Kind;
use crate::format::page::align8;
use crate::format::record::Record;
use crate::rmgr::btree::Btree;
use crate::types::Fork;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum Action {
    /// Records that belong to no change of a row, such as a vacuum's, or an image for a hint bit.
    #[default]
    Other,
    Insert,
    Update,
    Delete,
    LockKeyShare,
    LockShare,
    LockNoKeyUpdate,
    LockUpdate,
    Prune,
    /// The second pass of a vacuum, which frees the dead line pointers.
    Vacuum,
    /// The commit of a transaction whose only writes were no-op updates of this table.
    IdleCommit,
}

impl Action {
    pub(crate) fn is_lock(self) -> bool {
        matches!(
            self,
            Self::LockKeyShare | Self::LockShare | Self::LockNoKeyUpdate | Self::LockUpdate
        )
    }
}

/// What a record does for its operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum Role {
    Heap,
    /// It changes the TOAST relation or its index.
    Toast,
    /// It adds the entry to a leaf page of a B-tree.
    IndexEntry,
    /// It does anything else to an index.
    Index,
}

/// When a record's block reference carries an FPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(crate) enum Form {
    /// Only if this is the page's first change after a redo point, which is the usual rule.
    Change,
    /// Never, since the record initializes the page.
    StartsPage,
    /// Never, since the block is registered with `REGBUF_NO_IMAGE`, as the heap page of an
    /// `XLOG_HEAP2_VISIBLE` may be.
    Mention,
    Always,
    /// The record is an `XLOG_FPI_FOR_HINT`, which would not be written at all if no FPI were due.
    Hint,
}

/// One block reference of one WAL record.
#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Step {
    /// The file's index in the list of files that was given to `RowSource::units`.
    pub(crate) file: u32,
    /// The page's number, with the top bit set for a fork other than the main one.
    pub(crate) page: u32,
    /// For a record's first block reference, the record's aligned length in bytes without its FPIs.
    /// For its other block references, 0.
    pub(crate) bytes: u32,
    /// The stored length of the page's image, or 0.
    pub(crate) image: u16,
    pub(crate) role: Role,
    pub(crate) form: Form,
}

impl Step {
    pub(crate) const OTHER_FORK: u32 = 1 << 31;

    /// Appends a `Step` to `out` for each block reference of a record. `role` says whether the file
    /// is a heap, TOAST or an index. `Role::Index` becomes `Role::IndexEntry` for a B-tree leaf
    /// insert.
    pub(super) fn add_all(record: &Record<'_>, file: u32, role: Role, out: &mut Vec<Self>) {
        const XLOG_BTREE_INSERT_UPPER_OR_META: [u8; 2] = [0x10, 0x20];
        let adds_entry = match record.kind() {
            Kind::BtreeInsert => !XLOG_BTREE_INSERT_UPPER_OR_META.contains(&record.opcode()),
            Kind::BtreeSplit => {
                matches!(Btree::parse(record), Ok(Some(Btree::Split(split))) if split.level == 0)
            }
            _ => false,
        };
        let mut bytes = align8(record.total_len().into()) as u32 - record.fpi_len();
        for block in record.blocks() {
            let image =
                block.image().filter(|image| image.is_applied()).map_or(0, |_| block.image_len());
            let form = match record.kind() {
                _ if block.will_init() && image == 0 => Form::StartsPage,
                Kind::ImageForHint => Form::Hint,
                Kind::HeapVisible if block.fork() == Fork::MAIN && image == 0 => Form::Mention,
                Kind::GinSplit | Kind::GinVacuumPage | Kind::HashSplitPage => Form::Always,
                _ => Form::Change,
            };
            let role = if role == Role::Index && adds_entry && bytes > 0 {
                Role::IndexEntry
            } else {
                role
            };
            let page =
                block.number() | if block.fork() == Fork::MAIN { 0 } else { Self::OTHER_FORK };
            out.push(Self { file, page, bytes: std::mem::take(&mut bytes), image, role, form });
        }
    }

    pub(crate) fn wal_bytes(&self) -> u64 {
        u64::from(self.bytes) + u64::from(self.image)
    }
}

/// How full a heap page was just before the first change to its rows in the range. It is all zeros
/// if the page's contents are not known, or if an earlier operation has already given its fill.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Fill {
    /// The bytes of the live tuples, and of those that wait to be pruned.
    pub(crate) live: u16,
    pub(crate) dead: u16,
    /// The number of line pointers, and of the unused ones among them.
    pub(crate) pointers: u16,
    pub(crate) unused: u16,
}

/// What is known of a row change or lock, besides its block references. In each array of two, index
/// 0 is about the old tuple and index 1 about the new tuple.
#[derive(Clone, Copy, Debug, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(crate) struct Facts {
    pub(crate) lsn: u64,
    /// A bit for each index of the table that prevented HOT, because one of its columns changed.
    /// All bits are set for a non-HOT update whose rows or indexes are not known.
    pub(crate) blockers: u64,
    /// The table's index in `Units::all`.
    pub(crate) unit: u32,
    /// The file's index in the list of files that was given to `RowSource::units`.
    pub(crate) file: u32,
    pub(crate) xid: u32,
    /// An estimate of the pruning horizon: the xid of the open transaction that wrote first, or 0
    /// if there is none. Tuples that older xids removed can be pruned.
    pub(crate) horizon: u32,
    pub(crate) pages: [u32; 2],
    /// The bytes of the old row or key that are logged for logical decoding.
    pub(crate) identity_len: u32,
    pub(crate) step_count: u32,
    pub(crate) offsets: [u16; 2],
    /// The space that the tuples take on their pages.
    pub(crate) lens: [u16; 2],
    pub(crate) fills: [Fill; 2],

    /// How many rows an insert adds.
    pub(crate) rows: u16,
    /// The bytes that an update's record takes to log the whole new tuple. For `Action::IdleCommit`,
    /// the aligned length of the commit record.
    pub(crate) data_len: u16,
    /// The bytes of the prefix and suffix that the new tuple shares with the old tuple. An update
    /// within one page can leave them out of `data_len`, whether or not the real update did.
    pub(crate) shared_len: u16,
    /// What `identity_len` would be with `REPLICA IDENTITY DEFAULT`.
    pub(crate) key_len: u16,
    /// If an update replaces exactly one TOAST value, that column's attribute number. Otherwise 0.
    pub(crate) rewritten: i16,
    pub(crate) action: Action,
    pub(crate) is_hot: bool,
    /// Whether an update's old and new tuples, and the table's columns and indexes, are all known.
    pub(crate) is_known: bool,
    /// Whether an update changed no value. For a lock, whether such an update of its row came next.
    pub(crate) is_no_op: bool,
    pub(crate) was_heap_only: bool,
    pub(crate) is_logical: bool,
    /// Whether the row has TOAST values or has just been compressed, so that an update first locks
    /// it even if it stays on its page.
    pub(crate) has_toast: bool,
    pub(crate) padding: [u8; 7],
}

/// A TOAST value that an update replaces or removes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rewrite {
    pub(crate) column: i16,
    /// The length of the new value's chunks.
    pub(crate) stored_len: usize,
    /// If the old and new values were compared: the new value's length in bytes, and how many of
    /// those bytes are not in the old value.
    pub(crate) sample: Option<(u64, u64)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Operation {
    pub(crate) facts: Facts,
    pub(crate) steps: Vec<Step>,
    /// The attribute numbers of the columns that got other values.
    pub(crate) changed: Vec<i16>,
    /// What prevented HOT: pairs of an index's bit number in `Facts::blockers` and the attribute
    /// number of a changed column of that index.
    pub(crate) blocking: Vec<(u8, i16)>,
    pub(crate) rewrites: Vec<Rewrite>,
    /// Whether an update's new tuple is over `TOAST_TUPLE_THRESHOLD` or has a compressed value, so
    /// that the update may have run the toaster although it stored nothing in the TOAST relation.
    pub(super) may_have_toasted: bool,
}

impl Operation {
    /// Divides the WAL bytes of the operation's TOAST records among the values that it replaced, in
    /// proportion to the new values' stored sizes.
    pub(crate) fn toast_bytes(&self) -> impl Iterator<Item = (&Rewrite, u64)> {
        let bytes: u64 =
            self.steps.iter().filter(|step| step.role == Role::Toast).map(Step::wal_bytes).sum();
        let weight = |rewrite: &Rewrite| rewrite.stored_len as u128 + 1;
        let total: u128 = self.rewrites.iter().map(weight).sum();
        self.rewrites
            .iter()
            .map(move |rewrite| (rewrite, (u128::from(bytes) * weight(rewrite) / total) as u64))
    }
}
