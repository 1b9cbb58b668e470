//! Views of hash index records (`hash_xlog.h`).

use super::fields::{Fields, c_struct, read};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::types::{Oid, Xid};

const XLH_SPLIT_META_UPDATE_MASKS: u8 = 1 << 0;
const XLH_SPLIT_META_UPDATE_SPLITPOINT: u8 = 1 << 1;

#[derive(Debug, PartialEq)]
pub(crate) enum Hash {
    InitMetaPage(InitMetaPage),
    /// `xl_hash_init_bitmap_page`
    InitBitmapPage {
        bitmap_size: u16,
    },
    /// `xl_hash_insert`
    Insert {
        offset: u16,
    },
    AddOverflowPage(AddOverflowPage),
    SplitAllocatePage(SplitAllocatePage),
    SplitComplete(SplitComplete),
    MovePageContents(MovePageContents),
    SqueezePage(SqueezePage),
    Delete(Delete),
    /// `xl_hash_update_meta_page`
    UpdateMetaPage {
        entries: f64,
    },
    VacuumOnePage(VacuumOnePage),
}

c_struct! {
    /// `xl_hash_init_meta_page`
    pub(crate) struct InitMetaPage {
        entries: f64,
        hash_function: Oid,
        fill_factor: u16,
    }

    /// `xl_hash_add_ovfl_page`
    pub(crate) struct AddOverflowPage {
        bitmap_size: u16,
        bitmap_page_found: bool,
    }

    /// `xl_hash_split_allocate_page`
    pub(crate) struct SplitAllocatePage {
        new_bucket: u32,
        old_bucket_flags: u16,
        new_bucket_flags: u16,
        flags: u8,
    }

    /// `xl_hash_split_complete`
    pub(crate) struct SplitComplete {
        old_bucket_flags: u16,
        new_bucket_flags: u16,
    }

    /// `xl_hash_move_page_contents`
    pub(crate) struct MovePageContents {
        entries: u16,
        writes_to_primary: bool,
    }

    /// `xl_hash_squeeze_page`
    pub(crate) struct SqueezePage {
        previous_block: u32,
        next_block: u32,
        entries: u16,
        writes_to_primary: bool,
        writes_to_previous: bool,
    }

    /// `xl_hash_delete`
    pub(crate) struct Delete {
        clears_dead_marking: bool,
        is_primary: bool,
    }
}

impl SplitAllocatePage {
    pub(crate) fn updates_masks(&self) -> bool {
        self.flags & XLH_SPLIT_META_UPDATE_MASKS != 0
    }

    pub(crate) fn updates_split_point(&self) -> bool {
        self.flags & XLH_SPLIT_META_UPDATE_SPLITPOINT != 0
    }
}

/// `xl_hash_vacuum_one_page`
#[derive(Debug, PartialEq)]
pub(crate) struct VacuumOnePage {
    pub(crate) conflict_horizon: Xid,
    /// The number of index tuples removed. Before version 16 it is stored as an int, whose upper
    /// half is zero.
    pub(crate) entries: u16,
    pub(crate) is_catalog: Option<bool>,
}

impl VacuumOnePage {
    pub(super) fn parse(record: &Record<'_>) -> Option<Self> {
        let mut fields = Fields::new(record.main_data());
        Some(Self {
            conflict_horizon: fields.next()?,
            entries: fields.next()?,
            is_catalog: fields.next_if(record.dialect().conflicts_name_catalogs)?,
        })
    }
}

impl Hash {
    pub(crate) fn parse(record: &Record<'_>) -> Result<Option<Self>> {
        let main = record.main_data();
        let view = match record.kind() {
            Kind::HashInitMetaPage => read(main).map(Self::InitMetaPage),
            Kind::HashInitBitmapPage => {
                read(main).map(|bitmap_size| Self::InitBitmapPage { bitmap_size })
            }
            Kind::HashInsert => read(main).map(|offset| Self::Insert { offset }),
            Kind::HashAddOverflowPage => read(main).map(Self::AddOverflowPage),
            Kind::HashSplitAllocatePage => read(main).map(Self::SplitAllocatePage),
            Kind::HashSplitComplete => read(main).map(Self::SplitComplete),
            Kind::HashMovePageContents => read(main).map(Self::MovePageContents),
            Kind::HashSqueezePage => read(main).map(Self::SqueezePage),
            Kind::HashDelete => read(main).map(Self::Delete),
            Kind::HashUpdateMetaPage => read(main).map(|entries| Self::UpdateMetaPage { entries }),
            Kind::HashVacuumOnePage => VacuumOnePage::parse(record).map(Self::VacuumOnePage),
            _ => return Ok(None),
        };
        record.view(view)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rmgr::example::record;

    #[test]
    fn a_vacuums_count_gives_up_half_its_room_in_version_16() {
        for (major, rest, is_catalog) in [(15, "03000000", None), (16, "0300 01", Some(true))] {
            let vacuum = record(major, "Hash/VACUUM_ONE_PAGE", &format!("0a000000 {rest}"), "");
            let expected = VacuumOnePage { conflict_horizon: Xid(10), entries: 3, is_catalog };
            assert_eq!(
                Hash::parse(&vacuum.as_record()).unwrap(),
                Some(Hash::VacuumOnePage(expected))
            );
        }
        let update = record(18, "Hash/UPDATE_META_PAGE", "0000000000003440", "");
        assert_eq!(
            Hash::parse(&update.as_record()).unwrap(),
            Some(Hash::UpdateMetaPage { entries: 20.0 })
        );
    }
}
