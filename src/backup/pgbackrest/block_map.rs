//! The map at the end of a block incremental file, which says where each of the file's blocks is.
//!
//! Blocks are stored in super blocks, each of which is compressed by itself. The map is a series of
//! entries, here called stretches, each of which lists super blocks that one backup stores. The
//! varint that starts a stretch or a super block has flags in its low three bits.

use std::collections::HashMap;

/// Flags the map's last stretch (a group of super blocks of one backup), or a stretch's last super
/// block.
const LAST: u64 = 1;
// Flags of the first stretch that refers to a backup: a bundle id or an offset follows.
const HAS_BUNDLE: u64 = 2;
const HAS_OFFSET: u64 = 4;
// Flags of a later stretch of the same backup. `RESUMES` continues that backup's previous super
// block, and with `ONLY_RESUMES` no other super block follows. Without `RESUMES`, the bit of
// `ONLY_RESUMES` means `HAS_OFFSET`.
const RESUMES: u64 = 2;
const ONLY_RESUMES: u64 = 4;
// Flags of a super block: its size follows, or the range of its blocks that the file uses follows.
const HAS_NEW_CAPACITY: u64 = 2;
const IS_PARTLY_USED: u64 = 4;

/// Consecutive blocks of the file that are also consecutive in one super block.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Run {
    /// The backup that has the super block, as an index into the manifest's `backup-reference`.
    pub(super) backup: usize,
    pub(super) bundle: Option<u64>,
    /// Where the super block is in the stored file or the bundle, and its stored length.
    pub(super) offset: u64,
    pub(super) stored_len: u64,
    /// The number of the run's first block within the super block.
    pub(super) first_block: u64,
    pub(super) blocks: u64,
}

struct Varints<'m>(&'m [u8]);

impl Varints<'_> {
    fn next(&mut self) -> Option<u64> {
        let len = self.0.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        let bytes = self.0.split_off(..len)?;
        Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
    }

    fn next_if(&mut self, flags: u64, flag: u64) -> Option<u64> {
        if flags & flag == 0 { Some(0) } else { self.next() }
    }
}

/// Decodes a map. `None` if it is damaged, or of a later version.
pub(super) fn parse(map: &[u8], block_len: u64, checksum_len: u64) -> Option<Vec<Run>> {
    let mut input = Varints(map);
    if input.next()? & 1 != 0 || checksum_len == 0 {
        return None;
    }
    // The map encodes each `Run` relative to the previous one in the same backup. So for each value
    // of `Run::backup`, keep the last `Run`, and how many blocks fit in one super block (a group of
    // blocks that is compressed together).
    let mut latest = HashMap::<usize, (Run, u64)>::new();
    let mut runs = Vec::<Run>::new();
    loop {
        let stretch = input.next()?;
        let backup = usize::try_from(stretch >> 3).ok()?;
        let known = latest.get(&backup).copied();
        let mut resumes = known.is_some() && stretch & RESUMES != 0;
        let (mut run, mut capacity) = match known {
            Some(known) => known,
            None => {
                let bundle = Some(input.next_if(stretch, HAS_BUNDLE)?).filter(|&id| id > 0);
                (Run { backup, bundle, ..Run::default() }, 1)
            }
        };
        if !resumes {
            run.offset = run.offset.checked_add(input.next_if(stretch, HAS_OFFSET)?)?;
        }
        loop {
            let flags = if std::mem::take(&mut resumes) {
                run.first_block = run.first_block.checked_add(run.blocks)?;
                IS_PARTLY_USED | if stretch & ONLY_RESUMES != 0 { LAST } else { 0 }
            } else {
                let word = input.next()?;
                run.offset = run.offset.checked_add(run.stored_len)?;
                run.first_block = 0;
                // Each super block's stored length, except the first, is encoded as a zigzag
                // difference from the previous super block's.
                run.stored_len = match runs.last().map(|before| before.stored_len) {
                    None | Some(0) => word >> 3,
                    Some(before) if word & 8 == 0 => before.checked_add(word >> 4)?,
                    Some(before) => before.checked_sub((word >> 4) + 1)?,
                };
                if word & HAS_NEW_CAPACITY != 0 {
                    let whole_blocks = input.next()?;
                    let more_bytes = input.next_if(whole_blocks, 1)?;
                    capacity = (whole_blocks >> 1).checked_add(more_bytes.div_ceil(block_len))?;
                }
                word
            };
            run.blocks = capacity;
            if flags & IS_PARTLY_USED != 0 {
                let count = input.next()?;
                run.blocks = (count >> 1) + 1;
                run.first_block = run.first_block.checked_add(input.next_if(count, 1)?)?;
            }
            input.0.split_off(..usize::try_from(run.blocks.checked_mul(checksum_len)?).ok()?)?;
            runs.push(run);
            if flags & LAST != 0 {
                break;
            }
        }
        latest.insert(backup, (run, capacity));
        if stretch & LAST != 0 {
            return input.0.is_empty().then_some(runs);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_block_splits_the_super_block_that_it_replaces_part_of() {
        // A super block of four blocks in a bundle, whose second block a later backup replaced, and
        // then another super block. Checksums take one byte, and are 0xEE here.
        #[rustfmt::skip]
        let map = [
            0,
            6, 3, 20, 100 << 3 & 0x7F | 0x87, 100 >> 4, 8, 0, 0xEE,
            1 << 3, 9 << 3 | 1, 0xEE,
            3, 3, 1, 0xEE, 0xEE, 2 << 3 | 1, 0xEE, 0xEE, 0xEE, 0xEE,
        ];
        let run = |backup, bundle, offset, stored_len, first_block, blocks| Run {
            backup,
            bundle,
            offset,
            stored_len,
            first_block,
            blocks,
        };
        let expected = vec![
            run(0, Some(3), 20, 100, 0, 1),
            run(1, None, 0, 95, 0, 1),
            run(0, Some(3), 20, 100, 2, 2),
            run(0, Some(3), 120, 101, 0, 4),
        ];
        assert_eq!(parse(&map, 8192, 1), Some(expected));
        assert!((0..map.len()).all(|len| parse(&map[..len], 8192, 1).is_none()));
    }
}
