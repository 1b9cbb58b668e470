//! Views of GiST index records (`gistxlog.h`).

use super::btree::ReusePage;
use super::fields::{c_struct, read};
use super::hash::VacuumOnePage;
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::types::Lsn;

#[derive(Debug, PartialEq)]
pub(crate) enum Gist {
    PageUpdate(PageUpdate),
    /// `gistxlogDelete`, which has the same layout as `xl_hash_vacuum_one_page`.
    Delete(VacuumOnePage),
    /// `gistxlogPageReuse`, which has the same layout as `xl_btree_reuse_page`.
    PageReuse(ReusePage),
    PageSplit(PageSplit),
    PageDelete(PageDelete),
}

c_struct! {
    /// `gistxlogPageUpdate`
    pub(crate) struct PageUpdate {
        deleted_count: u16,
        inserted_count: u16,
    }

    /// `gistxlogPageSplit`
    pub(crate) struct PageSplit {
        old_right_link: u32,
        old_nsn: Lsn,
        is_leaf: bool,
        page_count: u16,
        marks_follow_right: bool,
    }

    /// `gistxlogPageDelete`
    pub(crate) struct PageDelete {
        delete_full_xid: u64,
        downlink_offset: u16,
    }
}

impl Gist {
    pub(crate) fn parse(record: &Record<'_>) -> Result<Option<Self>> {
        let main = record.main_data();
        let view = match record.kind() {
            Kind::GistPageUpdate => read(main).map(Self::PageUpdate),
            Kind::GistDelete => VacuumOnePage::parse(record).map(Self::Delete),
            Kind::GistPageReuse => ReusePage::parse(record, true).map(Self::PageReuse),
            Kind::GistPageSplit => read(main).map(Self::PageSplit),
            Kind::GistPageDelete => read(main).map(Self::PageDelete),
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
    fn a_splits_fields_are_padded_twice() {
        let split =
            record(18, "Gist/PAGE_SPLIT", "09000000 ffffffff 0800000000000000 01ff 0200 01", "");
        let expected = PageSplit {
            old_right_link: 9,
            old_nsn: Lsn(8),
            is_leaf: true,
            page_count: 2,
            marks_follow_right: true,
        };
        assert_eq!(Gist::parse(&split.as_record()).unwrap(), Some(Gist::PageSplit(expected)));
    }
}
