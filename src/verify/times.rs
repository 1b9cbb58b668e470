//! Finds the commit times that each contiguous run of segments in an inventory covers, by reading
//! the segments at its two ends.

use std::collections::BTreeMap;

use super::copies::set_of;
use super::milestones::{Milestones, Reach};
use crate::error::Result;
use crate::read::scan::Scan;
use crate::source::inventory::{File, Inventory};
use crate::source::set::WalSet;
use crate::types::Lsn;

/// How many segments are searched for a commit at each end of a gapless run of segments. If none
/// has a commit, the run's times are left unknown.
const SEGMENTS_SEARCHED: usize = 16;

pub(super) fn inventory_with_times(wal: &WalSet) -> Result<Inventory> {
    let mut inventory = wal.inventory.clone();
    for (index, cluster) in inventory.clusters.iter_mut().enumerate() {
        let Ok(format) = cluster.format.clone() else { continue };
        let mut by_place = BTreeMap::<_, &File>::new();
        let is_own = |file: &&File| file.cluster == Some(index) && file.holds_wal();
        for file in wal.inventory.files.iter().filter(is_own) {
            let place = (file.timeline(), file.range().map(|range| range.start));
            let known = by_place.entry(place).or_insert(file);
            if file.left_out.is_none() || known.stored.name.is_partial {
                *known = file;
            }
        }
        for branch in &mut cluster.timelines {
            // A timeline's first segment starts with a copy of its parent's records, so the search
            // starts at the switch point.
            let fork = branch.fork_lsn().unwrap_or_default();
            for stretch in &mut branch.stretches {
                let place = |lsn: Lsn| (Some(branch.timeline), Some(lsn));
                let files = by_place
                    .range(place(stretch.range.start)..place(stretch.range.end))
                    .map(|(_, file)| *file);
                let reach = |file: &File| -> Result<Reach> {
                    let set = set_of(&[file], format, wal.mode);
                    let mut milestones = Milestones::new();
                    let scan =
                        Scan::new().threads(1).context(fork.max(set.start_lsn())..Lsn(u64::MAX));
                    if !file.stored.is_cold() {
                        scan.run(&set, &mut milestones)?;
                    }
                    Ok(milestones.total())
                };
                let first = search(files.clone(), |file| Ok(reach(file)?.first_commit))?;
                let last = search(files.rev(), |file| Ok(reach(file)?.last_commit))?;
                stretch.commit_times = first.zip(last).map(|(first, last)| first..=last);
            }
        }
    }
    Ok(inventory)
}

fn search<'a, T>(
    files: impl Iterator<Item = &'a File>,
    find: impl Fn(&File) -> Result<Option<T>>,
) -> Result<Option<T>> {
    files.take(SEGMENTS_SEARCHED).map(find).find_map(Result::transpose).transpose()
}
