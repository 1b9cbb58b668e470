//! Stores the row operations (inserts, updates, deletes, locks, pruning) of the tables that a
//! change may affect, so that they can be simulated repeatedly, with a summary of each table.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use bytemuck::checked::try_pod_read_unaligned;
use foldhash::{HashMap, HashSet};

use super::logical::LogicalExtras;
use crate::error::{Error, Result};
use crate::limits::BUFFER_MEMORY_BYTES;
use crate::predict::whatif::survey::Survey;
use crate::redo::Tape;
use crate::rows::RowSource;
use crate::rows::writes::{Action, Facts, Form, Operation, Part, Role, Sink, Step, Unit, Units};
use crate::sync::lock;

/// An update that replaces a TOAST value is a small change if less than this share of the value is
/// new.
const SMALL_CHANGE: f64 = 0.1;

/// The updates that replaced one column's TOAST value and no other's.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::predict::whatif) struct Rewrites {
    pub(in crate::predict::whatif) bytes: u64,
    /// `samples` counts the rewrites whose new value was compared with the old one. `small` counts
    /// those of them in which less than `SMALL_CHANGE` of the value was new.
    samples: u64,
    small: u64,
    /// Summed over the rewrites counted in `small`: (the bytes of the new values, the bytes of them
    /// that were not in the old values).
    small_lens: (u64, u64),
}

impl Rewrites {
    /// The fraction of the sampled TOAST rewrites that changed only a small part of the value.
    pub(in crate::predict::whatif) fn small_share(&self) -> f64 {
        self.small as f64 / self.samples.max(1) as f64
    }

    /// The fraction of a TOAST value's bytes that is new, in the rewrites that changed little of
    /// it.
    pub(in crate::predict::whatif) fn changed_share(&self) -> f64 {
        self.small_lens.1 as f64 / self.small_lens.0.max(1) as f64
    }

    /// The mean number of new bytes in a rewrite that changed little of its TOAST value, up to
    /// 1000.
    pub(super) fn changed_len(&self) -> u16 {
        (self.small_lens.1 / self.small.max(1)).min(1000) as u16
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::predict::whatif) struct Summary {
    pub(in crate::predict::whatif) is_traced: bool,
    pub(in crate::predict::whatif) updates: u64,
    pub(in crate::predict::whatif) no_ops: u64,
    /// The WAL bytes of the row locks that came just before no-op updates of their rows.
    pub(super) no_op_lock_bytes: u64,
    /// The updates whose tuples or column definitions are unknown: (their number, their WAL bytes).
    pub(in crate::predict::whatif) unknown: (u64, u64),
    /// The number of non-HOT updates, keyed by a bit mask of the indexes whose columns they
    /// changed. Mask 0 means that no index prevented HOT.
    pub(in crate::predict::whatif) not_hot: BTreeMap<u64, u64>,
    pub(in crate::predict::whatif) rewrites: BTreeMap<i16, Rewrites>,
    pub(in crate::predict::whatif) identity_bytes: u64,
    /// The tuples that inserts and updates wrote: (their number, their total bytes).
    tuples: (u64, u64),
    /// The WAL bytes of all the table's operations, including its indexes and TOAST.
    pub(super) bytes: u64,
}

impl Summary {
    pub(in crate::predict::whatif) fn mean_tuple_len(&self) -> f64 {
        self.tuples.1.max(32) as f64 / self.tuples.0.max(1) as f64
    }
}

/// Statistics on the entries that were added to the leaf pages of one B-tree relfilenode.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entries {
    /// The insert records that had no FPI and split no page: (their number, their total bytes).
    plain: (u64, u64),
    /// The highest block number that got an entry.
    pub(super) last_page: u32,
    /// For the entries of newly inserted rows: (the block of the latest entry, the number of
    /// entries, the number that went to a different block than the entry before).
    new_keys: (u32, u64, u64),
}

impl Entries {
    pub(super) fn record_len(&self) -> f64 {
        // With no record to measure, assume 64 bytes: a B-tree insert record for an integer key.
        if self.plain.0 == 0 { 64.0 } else { self.plain.1 as f64 / self.plain.0 as f64 }
    }
}

pub(in crate::predict::whatif) struct Trace {
    pub(in crate::predict::whatif) units: Units,
    pub(in crate::predict::whatif) summaries: Vec<Summary>,
    /// Each B-tree's insert statistics, keyed by file number (an index into `Survey::files`).
    pub(super) entries: HashMap<u32, Entries>,
    pub(super) logical: LogicalExtras,
    /// The real redo points within the range.
    pub(in crate::predict::whatif) redo_points: Vec<u64>,
    /// The pages, as (file number, block number), that have had an FPI since the last redo point.
    imaged: HashSet<(u32, u32)>,
    tape: Mutex<Tape>,
}

impl Sink for Trace {
    fn operation(&mut self, operation: &Operation) -> Result<()> {
        let facts = Facts { step_count: operation.steps.len() as u32, ..operation.facts };
        let summary = &mut self.summaries[facts.unit as usize];
        let bytes = operation.steps.iter().map(Step::wal_bytes).sum::<u64>();
        summary.bytes += bytes;
        summary.identity_bytes += u64::from(facts.identity_len);
        summary.tuples = (
            summary.tuples.0 + u64::from(facts.rows.max((facts.lens[1] > 0).into())),
            summary.tuples.1 + u64::from(facts.lens[1]),
        );
        if facts.action.is_lock() && facts.is_no_op {
            summary.no_op_lock_bytes += bytes;
        } else if facts.action == Action::Update {
            summary.updates += 1;
            summary.no_ops += u64::from(facts.is_no_op);
            if !facts.is_known {
                summary.unknown = (summary.unknown.0 + 1, summary.unknown.1 + bytes);
            } else if !facts.is_hot {
                *summary.not_hot.entry(facts.blockers).or_default() += 1;
            }
        }
        for (rewrite, bytes) in operation.toast_bytes().filter(|_| facts.rewritten != 0) {
            let own = summary.rewrites.entry(rewrite.column).or_default();
            own.bytes += bytes;
            own.samples += u64::from(rewrite.sample.is_some());
            if let Some((len, new)) =
                rewrite.sample.filter(|&(len, new)| (new as f64) < SMALL_CHANGE * len as f64)
            {
                (own.small, own.small_lens) =
                    (own.small + 1, (own.small_lens.0 + len, own.small_lens.1 + new));
            }
        }
        for step in &operation.steps {
            if step.role == Role::IndexEntry {
                let entries = self.entries.entry(step.file).or_default();
                entries.last_page = entries.last_page.max(step.page);
                if facts.action == Action::Insert {
                    let (page, count, jumps) = entries.new_keys;
                    entries.new_keys = (step.page, count + 1, jumps + u64::from(page != step.page));
                }
                // Leave out page splits, recognized by length: a split logs about half a page, and
                // an ordinary insert record is much shorter.
                if step.image == 0 && step.bytes < 700 {
                    entries.plain = (entries.plain.0 + 1, entries.plain.1 + u64::from(step.bytes));
                }
            }
            // A checkpoint that starts in the range but ends after it has no checkpoint record
            // here. If a page gets a second FPI after the last known redo point, such a checkpoint
            // must have started, so take this LSN as its redo point.
            let is_late_image = step.image > 0
                && step.form != Form::Always
                && self.redo_points.last().is_none_or(|&last| last < facts.lsn);
            if is_late_image && !self.imaged.insert((step.file, step.page)) {
                self.redo_points.push(facts.lsn);
                self.imaged = HashSet::from_iter([(step.file, step.page)]);
            }
        }
        let tape = self.tape.get_mut().unwrap_or_else(PoisonError::into_inner);
        tape.append(bytemuck::bytes_of(&facts))?;
        tape.append(bytemuck::cast_slice(&operation.steps))
    }
}

impl Trace {
    /// Replays the range, and stores the operations of the tables that `is_wanted` accepts.
    /// `tries_replica` says whether a scenario may have `wal_level = replica`, which takes a
    /// further pass.
    pub(in crate::predict::whatif) fn record(
        source: &RowSource<'_>,
        survey: &Survey,
        is_wanted: &dyn Fn(&Unit) -> bool,
        tries_replica: bool,
    ) -> Result<Self> {
        let changing = Vec::from_iter(
            survey
                .files
                .iter()
                .map(|(file, stats)| (*file, stats.rows.updated + stats.rows.deleted > 0)),
        );
        let units = source.units(&[], &changing)?;
        let summaries = Vec::from_iter(
            units
                .all
                .iter()
                .map(|unit| Summary { is_traced: is_wanted(unit), ..Summary::default() }),
        );
        let is_traced = Vec::from_iter(summaries.iter().map(|it| it.is_traced));
        let start = survey.outcome.range().unwrap_or_default().start.0;
        let redo_points =
            survey.checkpoints.all.iter().map(|it| it.redo).filter(|&redo| redo >= start).collect();
        let (entries, logical, imaged) = Default::default();
        let mut trace = Self {
            units: Units::default(),
            summaries,
            entries,
            logical,
            redo_points,
            imaged,
            tape: Mutex::new(Tape::new(BUFFER_MEMORY_BYTES)),
        };
        if tries_replica {
            source.scan.run(source.wal, &mut trace.logical)?;
        }
        if is_traced.contains(&true) {
            source.trace_writes((&units, &changing), &|unit| is_traced[unit], false, &mut trace)?;
        }
        Ok(Self { units, imaged: HashSet::default(), ..trace })
    }

    /// Whether the keys of index number `bit` of the table `unit` look random: most inserted rows
    /// put their entry on a different leaf page than the previous row did.
    pub(in crate::predict::whatif) fn has_scattered_keys(&self, unit: &Unit, bit: u8) -> bool {
        let files = unit.files.iter().filter(|&&file| {
            self.units.owners[file as usize].is_some_and(|(_, part)| part == Part::Index(bit))
        });
        files
            .filter_map(|file| self.entries.get(file))
            .any(|Entries { new_keys: (_, count, jumps), .. }| 2 * jumps > *count + 2)
    }

    /// Calls `visit` with the stored row operations, some thousands at a time, in the order in
    /// which they were completed. The second slice has their block references (`Step`s) back to
    /// back: `Facts::step_count` of them for each operation.
    pub(super) fn for_each_block(&self, mut visit: impl FnMut(&[Facts], &[Step])) -> Result<()> {
        /// The bytes of stored operations in one call of `visit`: few enough to stay in a core's
        /// cache, and enough to be worth starting the threads that simulate them.
        const BLOCK_BYTES: u64 = 1 << 20;
        let damaged = |_| Error::temporary_file(std::io::ErrorKind::InvalidData.into());
        let mut tape = lock(&self.tape);
        let (mut position, mut bytes) = (0, Vec::new());
        while position < tape.len() {
            let (mut operations, mut steps) = (Vec::new(), Vec::new());
            let block_end = tape.len().min(position + BLOCK_BYTES);
            while position < block_end {
                let mut take = |len: usize, bytes: &mut Vec<u8>| {
                    bytes.clear();
                    position += len as u64;
                    tape.read(position - len as u64..position, bytes)
                };
                take(size_of::<Facts>(), &mut bytes)?;
                let facts: Facts = try_pod_read_unaligned(&bytes).map_err(damaged)?;
                take(facts.step_count as usize * size_of::<Step>(), &mut bytes)?;
                for step in bytes.chunks_exact(size_of::<Step>()) {
                    steps.push(try_pod_read_unaligned(step).map_err(damaged)?);
                }
                operations.push(facts);
            }
            visit(&operations, &steps);
        }
        Ok(())
    }
}
