//! Views of GIN index records (`ginxlog.h`).

use super::fields::{BlockId, Fields, ItemPointer, c_struct, read, stored_as};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::types::{Relation, Xid};

const GIN_INSERT_ISDATA: u16 = 0x01;
const GIN_INSERT_ISLEAF: u16 = 0x02;
const GIN_SPLIT_ROOT: u16 = 0x04;

const GIN_SEGMENT_DELETE: u8 = 1;
const GIN_SEGMENT_INSERT: u8 = 2;
const GIN_SEGMENT_REPLACE: u8 = 3;
const GIN_SEGMENT_ADDITEMS: u8 = 4;

#[derive(Debug, PartialEq)]
pub(crate) enum Gin {
    /// `ginxlogCreatePostingTree`
    CreatePostingTree {
        list_bytes: u32,
    },
    /// `ginxlogInsert`
    Insert {
        flags: PageFlags,
        children: Option<Children>,
        change: Change,
    },
    Split(Split),
    /// `ginxlogVacuumDataLeafPage`
    VacuumDataLeafPage(Change),
    DeletePage(DeletePage),
    UpdateMetaPage(UpdateMetaPage),
    InsertListPage(InsertListPage),
    DeleteListPages(DeleteListPages),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PageFlags(u16);

stored_as! { PageFlags: u16 => PageFlags; }

impl PageFlags {
    /// Whether the page is in a posting tree rather than in the entry tree.
    pub(crate) fn is_data(self) -> bool {
        self.0 & GIN_INSERT_ISDATA != 0
    }

    pub(crate) fn is_leaf(self) -> bool {
        self.0 & GIN_INSERT_ISLEAF != 0
    }

    pub(crate) fn is_root_split(self) -> bool {
        self.0 & GIN_SPLIT_ROOT != 0
    }
}

/// The change to the page, parsed from block 0's data.
#[derive(Debug, PartialEq)]
pub(crate) enum Change {
    /// A full-page image replaces the block data.
    Image {
        is_applied: bool,
    },
    Entry(InsertEntry),
    /// `ginxlogRecompressDataLeaf`
    Segments(Vec<SegmentChange>),
    Downlink(InsertDownlink),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SegmentChange {
    pub(crate) segment: u8,
    pub(crate) action: SegmentAction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SegmentAction {
    Delete,
    Insert,
    Replace,
    AddItems(u16),
}

c_struct! {
    /// The left and right child pages of the split that an insert into an internal page completes.
    pub(crate) struct Children {
        left: BlockId,
        right: BlockId,
    }

    /// `ginxlogInsertEntry`
    pub(crate) struct InsertEntry {
        offset: u16,
        replaces: bool,
    }

    /// `ginxlogInsertDataInternal`
    pub(crate) struct InsertDownlink {
        offset: u16,
        child: BlockId,
        key: ItemPointer,
    }

    /// `ginxlogSplit`
    pub(crate) struct Split {
        relation: Relation,
        right_link: u32,
        left_child: u32,
        right_child: u32,
        flags: PageFlags,
    }

    /// `ginxlogDeletePage`
    pub(crate) struct DeletePage {
        parent_offset: u16,
        right_link: u32,
        delete_xid: Xid,
    }

    /// `GinMetaPageData`
    pub(crate) struct MetaPage {
        head: u32,
        tail: u32,
        tail_free_bytes: u32,
        pending_pages: u32,
        pending_rows: u64,
        total_pages: u32,
        entry_pages: u32,
        data_pages: u32,
        entries: u64,
        version: u32,
        padding: u32,
    }

    /// `ginxlogUpdateMeta`
    pub(crate) struct UpdateMetaPage {
        relation: Relation,
        meta: MetaPage,
        previous_tail: u32,
        new_right_link: u32,
        entries: i32,
    }

    /// `ginxlogInsertListPage`
    pub(crate) struct InsertListPage {
        right_link: u32,
        entries: i32,
    }

    /// `ginxlogDeleteListPages`
    pub(crate) struct DeleteListPages {
        meta: MetaPage,
        deleted_count: i32,
    }
}

impl Gin {
    pub(crate) fn parse(record: &Record<'_>) -> Result<Option<Self>> {
        let main = record.main_data();
        let view = match record.kind() {
            Kind::GinCreatePostingTree => {
                read(main).map(|list_bytes| Self::CreatePostingTree { list_bytes })
            }
            Kind::GinInsert => Self::insert(record),
            Kind::GinSplit => read(main).map(Self::Split),
            Kind::GinVacuumDataLeafPage => {
                change(record, segment_changes).map(Self::VacuumDataLeafPage)
            }
            Kind::GinDeletePage => read(main).map(Self::DeletePage),
            Kind::GinUpdateMetaPage => read(main).map(Self::UpdateMetaPage),
            Kind::GinInsertListPage => read(main).map(Self::InsertListPage),
            Kind::GinDeleteListPages => read(main).map(Self::DeleteListPages),
            _ => return Ok(None),
        };
        record.view(view)
    }

    fn insert(record: &Record<'_>) -> Option<Self> {
        let mut fields = Fields::new(record.main_data());
        let flags: PageFlags = fields.next()?;
        let children = fields.next_if(!flags.is_leaf())?;
        let change = change(record, |data| match (flags.is_data(), flags.is_leaf()) {
            (false, _) => read(data).map(Change::Entry),
            (true, true) => segment_changes(data),
            (true, false) => read(data).map(Change::Downlink),
        })?;
        Some(Self::Insert { flags, children, change })
    }
}

fn change(record: &Record<'_>, of_data: impl FnOnce(&[u8]) -> Option<Change>) -> Option<Change> {
    let block = record.block(0)?;
    match block.image() {
        Some(image) => Some(Change::Image { is_applied: image.is_applied() }),
        None => of_data(block.data()),
    }
}

fn segment_changes(data: &[u8]) -> Option<Change> {
    let (mut fields, mut changes) = (Fields::new(data), Vec::new());
    for _ in 0..fields.next::<u16>()? {
        let (segment, code) = (fields.next()?, fields.next()?);
        let action = match code {
            GIN_SEGMENT_DELETE => SegmentAction::Delete,
            GIN_SEGMENT_ADDITEMS => {
                let count: u16 = fields.next()?;
                fields.array::<ItemPointer>(count)?;
                SegmentAction::AddItems(count)
            }
            GIN_SEGMENT_INSERT => SegmentAction::Insert,
            GIN_SEGMENT_REPLACE => SegmentAction::Replace,
            _ => return None,
        };
        if matches!(action, SegmentAction::Insert | SegmentAction::Replace) {
            // `GinPostingList`
            let (_first, len): (ItemPointer, u16) = (fields.next()?, fields.next()?);
            fields.bytes(usize::from(len).next_multiple_of(2))?;
        }
        changes.push(SegmentChange { segment, action });
    }
    Some(Change::Segments(changes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rmgr::example::record;

    #[test]
    fn each_segments_action_says_how_much_follows_it() {
        let data = "0300  0503 000001000100 0100 7fff  0604 0100 000001000200  0701";
        let insert = record(18, "Gin/INSERT", "0300", data);
        let Ok(Some(Gin::Insert { children: None, change: Change::Segments(changes), .. })) =
            Gin::parse(&insert.as_record())
        else {
            panic!()
        };
        let expected = [
            (5, SegmentAction::Replace),
            (6, SegmentAction::AddItems(1)),
            (7, SegmentAction::Delete),
        ];
        assert_eq!(changes, expected.map(|(segment, action)| SegmentChange { segment, action }));
    }

    #[test]
    fn a_block_id_has_its_high_half_first() {
        let insert =
            record(18, "Gin/INSERT", "0100 01000200 00000300", "0400 00000500 00000600 0700");
        let Ok(Some(Gin::Insert {
            children: Some(children), change: Change::Downlink(link), ..
        })) = Gin::parse(&insert.as_record())
        else {
            panic!()
        };
        assert_eq!((children.left.number(), children.right.number()), (0x1_0002, 3));
        assert_eq!((link.child.number(), link.key.block.number(), link.key.offset), (5, 6, 7));
    }
}
