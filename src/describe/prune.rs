//! Pruning, vacuuming and freezing of heap pages. Version 17 made one record of the three, and the
//! older ones are described as that one would be.

use nom::Parser;
use nom::bytes::complete::take;
use nom::combinator::cond;

use super::Described;
use super::sink::Sink;
use crate::format::ops::Op;
use crate::format::parse::{self, Parsed, le_u8, le_u16};
use crate::format::record::Record;
use crate::types::Xid;

const PLAN_LEN: usize = 12;

/// How some rows are frozen, and which.
struct Plan<'r> {
    xmax: Xid,
    infomask2: u16,
    infomask: u16,
    offsets: &'r [u8],
}

#[derive(Default)]
struct Changes<'r> {
    plans: Vec<Plan<'r>>,
    redirected: &'r [u8],
    dead: &'r [u8],
    unused: &'r [u8],
}

pub(super) fn horizon(xid: Xid, out: &mut impl Sink) {
    out.put("snapshotConflictHorizon: ", "conflict_horizon", xid);
}

/// Plans, each with a count of the offsets that it takes from `offsets` in turn.
fn plans<'r>(plans: &'r [u8], mut offsets: &'r [u8]) -> Result<Vec<Plan<'r>>, nom::Err<()>> {
    let plan = |bytes| {
        let (_, (xmax, infomask2, infomask, _, count)) =
            (parse::xid, le_u16, le_u16, take(2_usize), le_u16).parse(bytes)?;
        let own;
        (offsets, own) = parse::array(offsets, count.into(), 2)?;
        Ok(Plan { xmax, infomask2, infomask, offsets: own })
    };
    plans.chunks(PLAN_LEN).map(plan).collect()
}

/// Before version 16, each row has a plan of its own.
fn plan_of_one(bytes: &[u8]) -> Parsed<'_, Plan<'_>> {
    let fields = (parse::xid, take(2_usize), le_u16, le_u16);
    fields
        .map(|(xmax, offsets, infomask2, infomask)| Plan { xmax, infomask2, infomask, offsets })
        .parse(bytes)
}

fn combined_changes(flags: u8, mut data: &[u8]) -> Result<Changes<'_>, nom::Err<()>> {
    let mut part = |bit: u8, padding: usize, size| {
        if flags >> bit & 1 == 0 {
            return Ok(&[][..]);
        }
        let (rest, (count, _)) = (le_u16, take(padding)).parse(data)?;
        let bytes;
        (data, bytes) = parse::array(rest, count.into(), size)?;
        Ok(bytes)
    };
    let (plan_bytes, redirected, dead, unused) =
        (part(4, 2, PLAN_LEN)?, part(5, 0, 4)?, part(6, 0, 2)?, part(7, 0, 2)?);
    Ok(Changes { plans: plans(plan_bytes, data)?, redirected, dead, unused })
}

pub(super) fn describe(record: &Record<'_>, out: &mut impl Sink) -> Described {
    let (main, data) = (
        record.main_data(),
        record.block(0).map(|block| block.data()).filter(|data| !data.is_empty()),
    );
    let is_modern = record.layout.dialect.decodes_on_standby;
    let (conflict, is_catalog, changes) = match record.op() {
        Op::Prune => {
            let (rest, (_reason, flags)) = (le_u8, le_u8).parse(main)?;
            let (_, conflict) = cond(flags & 0x08 != 0, parse::xid).parse(rest)?;
            (conflict, Some(flags & 0x02), data.map(|data| combined_changes(flags, data)))
        }
        Op::PruneOnly => {
            let (_, (conflict, redirected, dead, is_catalog)) =
                (parse::xid, le_u16, le_u16, cond(is_modern, le_u8)).parse(main)?;
            let changes = |data| {
                let (unused, (redirected, dead)) =
                    (take(4 * usize::from(redirected)), take(2 * usize::from(dead))).parse(data)?;
                Ok(Changes { plans: Vec::new(), redirected, dead, unused })
            };
            (Some(conflict), is_catalog, data.map(changes))
        }
        Op::FreezeOnly => {
            let (_, (conflict, count, is_catalog)) =
                (parse::xid, le_u16, cond(is_modern, le_u8)).parse(main)?;
            let changes = |data| {
                let (offsets, bytes) = parse::array(data, count.into(), PLAN_LEN)?;
                let plans = if is_modern {
                    plans(bytes, offsets)?
                } else {
                    parse::items(bytes, PLAN_LEN, plan_of_one).collect()
                };
                Ok(Changes { plans, ..Changes::default() })
            };
            (Some(conflict), is_catalog, data.map(changes))
        }
        Op::VacuumOnly => {
            out.put("nunused: ", "unused_count", le_u16(main)?.1);
            data.into_iter().for_each(|unused| out.offsets(", unused: ", "unused", unused));
            return Ok(());
        }
        Op::CleanupInfo => (Some((parse::relation, parse::xid).parse(main)?.1.1), None, None),
        _ => return Ok(()),
    };
    conflict.into_iter().for_each(|xid| horizon(xid, out));
    out.is_catalog(is_catalog);
    changes.transpose()?.into_iter().for_each(|changes| changes.describe(out));
    Ok(())
}

impl Changes<'_> {
    fn describe(&self, out: &mut impl Sink) {
        out.put(", nplans: ", "plan_count", self.plans.len());
        out.put(", nredirected: ", "redirected_count", self.redirected.len() / 4);
        out.put(", ndead: ", "dead_count", self.dead.len() / 2);
        out.put(", nunused: ", "unused_count", self.unused.len() / 2);
        if !self.plans.is_empty() {
            out.array(", plans: ", "plans", &self.plans, |out, plan| {
                out.object("", |out| {
                    out.put("{ xmax: ", "xmax", plan.xmax);
                    out.put(", infomask: ", "infomask", plan.infomask);
                    out.put(", infomask2: ", "infomask2", plan.infomask2);
                    out.put(", ntuples: ", "rows", plan.offsets.len() / 2);
                    out.offsets(", offsets: ", "offsets", plan.offsets);
                    out.say(" }");
                });
            });
        }
        if !self.redirected.is_empty() {
            let pairs = parse::items(self.redirected, 4, |bytes| (le_u16, le_u16).parse(bytes));
            out.array(", redirected: ", "redirected", pairs, |out, (from, to)| {
                out.object("", |out| {
                    out.put("", "from", from);
                    out.put("->", "to", to);
                });
            });
        }
        for (words, name, offsets) in
            [(", dead: ", "dead", self.dead), (", unused: ", "unused", self.unused)]
        {
            if !offsets.is_empty() {
                out.offsets(words, name, offsets);
            }
        }
    }
}
