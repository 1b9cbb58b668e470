//! Views of the Heap2 records for pruning, freezing and the visibility map, and of those that let
//! logical decoding follow catalog changes (`heapam_xlog.h`). The Heap2 records for multi-inserts
//! and row locks are in the `heap` module.

use super::fields::{Array, Field, Fields, ItemPointer, c_struct, read};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::format::version::PruneFormat;
use crate::types::{Lsn, Oid, Relation, Xid};

const XLHP_IS_CATALOG_REL: u16 = 1 << 1;
const XLHP_HAS_CONFLICT_HORIZON: u16 = 1 << 3;
const XLHP_HAS_FREEZE_PLANS: u16 = 1 << 4;
const XLHP_HAS_REDIRECTIONS: u16 = 1 << 5;
const XLHP_HAS_DEAD_ITEMS: u16 = 1 << 6;
const XLHP_HAS_NOW_UNUSED_ITEMS: u16 = 1 << 7;
const XLHP_VM_ALL_VISIBLE: u16 = 1 << 8;
const XLHP_VM_ALL_FROZEN: u16 = 1 << 9;

pub(crate) const VISIBILITYMAP_ALL_VISIBLE: u8 = 0x01;
pub(crate) const VISIBILITYMAP_ALL_FROZEN: u8 = 0x02;

#[derive(Debug)]
pub(crate) enum Heap2<'r> {
    /// Pruning or freezing. Version 17 merged the two into one record, and the separate records of
    /// older versions are parsed into the same struct.
    Prune(Prune<'r>),
    /// `xl_heap_vacuum`, in versions 14 to 16. The offsets are `None` if an FPI replaces them.
    Vacuum {
        unused_count: u16,
        unused: Option<Array<'r, u16>>,
    },
    CleanupInfo(CleanupInfo),
    Visible(Visible),
    NewCid(NewCid),
    Rewrite(Rewrite),
}

/// `xl_heap_prune`, or `xl_heap_clean` or `xl_heap_freeze_page`.
#[derive(Debug, Default)]
pub(crate) struct Prune<'r> {
    pub(crate) conflict_horizon: Option<Xid>,
    pub(crate) is_catalog: Option<bool>,
    /// The bits that the record sets in the visibility map, from version 19.
    pub(crate) visibility_flags: u8,
    /// The changes to the page. `None` if a full-page image replaces the block data.
    pub(crate) changes: Option<PageChanges<'r>>,
}

#[derive(Debug, Default)]
pub(crate) struct PageChanges<'r> {
    pub(crate) freezes: Vec<Freeze<'r>>,
    pub(crate) redirected: Array<'r, Redirection>,
    pub(crate) dead: Array<'r, u16>,
    pub(crate) unused: Array<'r, u16>,
}

/// A freeze plan, and the offsets of the tuples that it applies to.
#[derive(Debug)]
pub(crate) struct Freeze<'r> {
    pub(crate) xmax: Xid,
    pub(crate) infomask2: u16,
    pub(crate) infomask: u16,
    pub(crate) offsets: Array<'r, u16>,
}

c_struct! {
    pub(crate) struct Redirection {
        from: u16,
        to: u16,
    }

    /// `xlhp_freeze_plan`, or in version 16 `xl_heap_freeze_plan`.
    struct FreezePlan {
        xmax: Xid,
        infomask2: u16,
        infomask: u16,
        flags: u8,
        rows: u16,
    }

    /// `xl_heap_cleanup_info`, in version 13.
    pub(crate) struct CleanupInfo {
        relation: Relation,
        conflict_horizon: Xid,
    }

    /// `xl_heap_visible`, before version 19.
    pub(crate) struct Visible {
        conflict_horizon: Xid,
        flags: u8,
    }

    /// `xl_heap_new_cid`: the command ids of a catalog row.
    pub(crate) struct NewCid {
        top_xid: Xid,
        cmin: u32,
        cmax: u32,
        combo_cid: u32,
        relation: Relation,
        row: ItemPointer,
    }

    /// `xl_heap_rewrite_mapping`
    pub(crate) struct Rewrite {
        mapped_xid: Xid,
        database: Oid,
        table_oid: Oid,
        file_offset: u64,
        mapping_count: u32,
        start_lsn: Lsn,
    }
}

impl<'r> Heap2<'r> {
    pub(crate) fn parse(record: &Record<'r>) -> Result<Option<Self>> {
        let main = record.main_data();
        let view = match (record.kind(), record.dialect().prune_format) {
            (Kind::HeapPrune, PruneFormat::Separate) => Prune::of_pruning(record).map(Self::Prune),
            (Kind::HeapVacuum, PruneFormat::Separate) => {
                let unused = block_data(record).map(Array::new);
                read(main).map(|unused_count| Self::Vacuum { unused_count, unused })
            }
            (Kind::HeapPrune | Kind::HeapVacuum, _) => Prune::of_combined(record).map(Self::Prune),
            (Kind::HeapFreeze, _) => Prune::of_freezing(record).map(Self::Prune),
            (Kind::HeapCleanupInfo, _) => read(main).map(Self::CleanupInfo),
            (Kind::HeapVisible, _) => read(main).map(Self::Visible),
            (Kind::HeapNewCid, _) => read(main).map(Self::NewCid),
            (Kind::HeapRewrite, _) => read(main).map(Self::Rewrite),
            _ => return Ok(None),
        };
        record.view(view)
    }
}

/// The heap page's data, or `None` if a full-page image replaces it.
fn block_data<'r>(record: &Record<'r>) -> Option<&'r [u8]> {
    record.block(0).map(|block| block.data()).filter(|data| !data.is_empty())
}

impl<'r> Prune<'r> {
    fn of_combined(record: &Record<'r>) -> Option<Self> {
        let mut main = Fields::new(record.main_data());
        let flags: u16 = match record.dialect().prune_format {
            PruneFormat::CombinedWithVisibility => main.next()?,
            _ => {
                let _reason: u8 = main.next()?;
                main.next::<u8>()?.into()
            }
        };
        let has = |flag| flags & flag != 0;
        let visible = if has(XLHP_VM_ALL_VISIBLE) { VISIBILITYMAP_ALL_VISIBLE } else { 0 };
        let frozen = if has(XLHP_VM_ALL_FROZEN) { VISIBILITYMAP_ALL_FROZEN } else { 0 };
        let has_horizon = has(XLHP_HAS_CONFLICT_HORIZON);
        let mut view = Self {
            conflict_horizon: if has_horizon { Some(main.unaligned()?) } else { None },
            is_catalog: Some(has(XLHP_IS_CATALOG_REL)),
            visibility_flags: visible | frozen,
            changes: None,
        };
        let Some(mut data) = block_data(record).map(Fields::new) else { return Some(view) };
        let plans = part(&mut data, has(XLHP_HAS_FREEZE_PLANS))?;
        view.changes = Some(PageChanges {
            redirected: part(&mut data, has(XLHP_HAS_REDIRECTIONS))?,
            dead: part(&mut data, has(XLHP_HAS_DEAD_ITEMS))?,
            unused: part(&mut data, has(XLHP_HAS_NOW_UNUSED_ITEMS))?,
            freezes: freezes(plans, data)?,
        });
        Some(view)
    }

    fn of_pruning(record: &Record<'r>) -> Option<Self> {
        let mut main = Fields::new(record.main_data());
        let conflict_horizon = Some(main.next()?);
        let (redirected_count, dead_count): (u16, u16) = (main.next()?, main.next()?);
        let is_catalog = main.next_if(record.dialect().conflicts_name_catalogs)?;
        let mut view = Self { conflict_horizon, is_catalog, ..Self::default() };
        let Some(mut data) = block_data(record).map(Fields::new) else { return Some(view) };
        view.changes = Some(PageChanges {
            freezes: Vec::new(),
            redirected: data.array(redirected_count)?,
            dead: data.array(dead_count)?,
            unused: Array::new(data.rest()),
        });
        Some(view)
    }

    fn of_freezing(record: &Record<'r>) -> Option<Self> {
        let mut main = Fields::new(record.main_data());
        let (conflict_horizon, count): (_, u16) = (Some(main.next()?), main.next()?);
        let is_catalog = main.next_if(record.dialect().conflicts_name_catalogs)?;
        let mut view = Self { conflict_horizon, is_catalog, ..Self::default() };
        let Some(mut data) = block_data(record).map(Fields::new) else { return Some(view) };
        let freezes = if record.dialect().shares_freeze_plans {
            freezes(data.array(count)?, data)?
        } else {
            (0..count).map(|_| freeze_of_one_row(&mut data)).collect::<Option<_>>()?
        };
        view.changes = Some(PageChanges { freezes, ..PageChanges::default() });
        Some(view)
    }
}

/// `xlhp_freeze_plans` or `xlhp_prune_items`: a 16-bit count, and that many items.
fn part<'r, T: Field>(data: &mut Fields<'r>, is_there: bool) -> Option<Array<'r, T>> {
    let count: u16 = data.next_if(is_there)?.unwrap_or(0);
    if is_there {
        data.align(T::ALIGN);
    }
    data.array(count)
}

/// Pairs each freeze plan with its tuples' offsets, which `offsets` lists plan by plan.
fn freezes<'r>(plans: Array<'r, FreezePlan>, mut offsets: Fields<'r>) -> Option<Vec<Freeze<'r>>> {
    let freeze = |FreezePlan { xmax, infomask2, infomask, rows, .. }| {
        Some(Freeze { xmax, infomask2, infomask, offsets: offsets.array(rows)? })
    };
    plans.iter().map(freeze).collect()
}

/// `xl_heap_freeze_tuple`, before version 16.
fn freeze_of_one_row<'r>(data: &mut Fields<'r>) -> Option<Freeze<'r>> {
    let freeze = Freeze {
        xmax: data.next()?,
        offsets: data.array(1_u8)?,
        infomask2: data.next()?,
        infomask: data.next()?,
    };
    let _flags: u8 = data.next()?;
    Some(freeze)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rmgr::example::record;

    fn summary(major: u8, name: &str, main: &str, data: &str) -> String {
        let record = record(major, name, main, data);
        let Ok(Some(Heap2::Prune(prune))) = Heap2::parse(&record.as_record()) else { panic!() };
        let PageChanges { freezes, redirected, dead, unused } = prune.changes.unwrap();
        let frozen: Vec<_> =
            freezes.iter().map(|freeze| (freeze.infomask, freeze.offsets)).collect();
        let redirected: Vec<_> = redirected.iter().map(|it| (it.from, it.to)).collect();
        format!(
            "{:?} {} {frozen:?} {redirected:?} {dead:?} {unused:?}",
            prune.conflict_horizon.map(Xid::get),
            prune.visibility_flags
        )
    }

    #[test]
    fn the_frozen_rows_offsets_come_after_all_else() {
        let data = "0100ffff 00000000 0300 0009 00ff 0200  0100 0100 0200  0100 0300  0500 0600";
        assert_eq!(
            summary(17, "Heap2/PRUNE_VACUUM_SCAN", "00 78 0a000000", data),
            "Some(10) 0 [(2304, [5, 6])] [(1, 2)] [3] []"
        );
        assert_eq!(
            summary(19, "Heap2/PRUNE_VACUUM_SCAN", "7003", data),
            "None 3 [(2304, [5, 6])] [(1, 2)] [3] []"
        );
    }

    #[test]
    fn older_records_are_viewed_as_the_combined_one() {
        assert_eq!(
            summary(13, "Heap2/CLEAN", "0a000000 0100 0100", "0100 0200 0300 0400"),
            "Some(10) 0 [] [(1, 2)] [3] [4]"
        );
        let rows = "00000000 0500 0300 0009 00ff  00000000 0600 0300 000b 00ff";
        assert_eq!(
            summary(15, "Heap2/FREEZE_PAGE", "0a000000 0200", rows),
            "Some(10) 0 [(2304, [5]), (2816, [6])] [] [] []"
        );
    }
}
