//! Follows each open transaction's run of consecutive single inserts, which could be batched.
//!
//! A subtransaction ends its parent's run. But below `wal_level = logical`, a subxid cannot be told
//! from a concurrent transaction until the parent commits. So when a new xid follows a
//! transaction's records, that transaction's later actions are queued until the new xid ends.

use std::num::NonZeroU8;

use foldhash::HashSet;

use super::batching::Batching;
use super::buffers::{Buffers, RunTotals};
use super::gather::Gathering;
use super::run::InsertGroup;
use super::size::Size;
use super::tally::Tally;
use crate::read::deferred::Sequential;
use crate::totals::by_relation::ByRelation;
use crate::txn::by_xid::ByXid;
use crate::types::Xid;

/// A transaction's actions are queued while it is unknown whether an xid that wrote in between is
/// its subtransaction. Beyond this many queued actions, such xids are assumed to be
/// subtransactions.
const MOST_WAITING: usize = 4096;

/// The most open xids that are tracked. No server has this many sessions, so nearly all of them
/// must be released subtransactions.
const MOST_OPEN: usize = 100_000;

/// An action of one transaction that extends or ends its run of inserts.
#[derive(Clone, Copy, Debug)]
pub(super) enum RunAction {
    Insert(InsertGroup),
    /// Any other change to rows.
    Change {
        points_into_toast: bool,
    },
    /// A subtransaction of this transaction begins, which ends the run.
    Boundary,
    /// A new xid begins, which ends the run only if the xid turns out to be a subtransaction.
    BoundaryIf(Xid),
}

/// The length in bytes of the commit record that ends the event's transaction. `None` unless the
/// transaction commits at this event with a plain commit record (no subxids or dropped files).
pub(super) type CommitLen = Option<NonZeroU8>;

#[derive(Clone, Debug)]
pub(super) enum TrackerEvent {
    Action { xid: Xid, action: RunAction, parents_are_named: bool, commit: CommitLen },
    Subtransaction { xid: Xid, top: Xid },
    End { xid: Xid, subxids: Box<[Xid]>, is_abort: bool, commit: CommitLen },
}

/// The state of one open transaction or subtransaction.
#[derive(Clone, Debug, Default)]
struct OpenTransaction {
    buffers: Buffers,
    /// Actions that are queued and not yet applied. With [`Batching::Across`], these are all of the
    /// transaction's inserts, for as long as it is small and insert-only.
    waiting: Vec<RunAction>,
    /// The rows inserted so far, or `u32::MAX` once the transaction cannot be merged with others.
    rows: u32,
    /// The xid that wrote last before this one began. That transaction may be waiting to learn
    /// whether this one is its subtransaction.
    interrupted: Option<Xid>,
}

impl OpenTransaction {
    #[inline]
    fn take(&mut self, action: RunAction, totals: &mut RunTotals) {
        if totals.batching == Batching::Across {
            return self.hold(action, totals);
        }
        if self.waiting.is_empty() && !matches!(action, RunAction::BoundaryIf(_)) {
            return self.apply(action, totals);
        }
        // The scan's worker threads merge consecutive equal inserts into one action. Merge them
        // here too, or reaching `MOST_WAITING` would depend on how the WAL was divided among the
        // threads.
        if let (Some(RunAction::Insert(last)), RunAction::Insert(next)) =
            (self.waiting.last_mut(), &action)
            && last.merge(next)
        {
            return;
        }
        self.wait(action);
        // A `BoundaryIf` is often removed again at once, when its xid is a one-row transaction that
        // commits, so it must not trigger the `MOST_WAITING` limit.
        if self.waiting.len() > MOST_WAITING && !matches!(action, RunAction::BoundaryIf(_)) {
            self.stop_waiting(|_| true, totals);
        }
    }

    fn wait(&mut self, action: RunAction) {
        // Reserve room for one action and not a `Vec`'s default of four, to save memory when a
        // million subtransactions each queue a single action.
        if self.waiting.capacity() == 0 {
            self.waiting.reserve_exact(1);
        }
        self.waiting.push(action);
    }

    fn hold(&mut self, action: RunAction, totals: &mut RunTotals) {
        self.rows = match action {
            RunAction::Insert(singles) => self.rows.saturating_add(singles.count.into()),
            _ => u32::MAX,
        };
        if self.rows < totals.batch_rows {
            return self.wait(action);
        }
        self.stop_waiting(|_| false, totals);
        self.apply(action, totals);
    }

    fn apply(&mut self, action: RunAction, totals: &mut RunTotals) {
        let points_into_toast = match action {
            RunAction::Insert(singles) => return self.buffers.insert(&singles, totals),
            RunAction::Change { points_into_toast } => points_into_toast,
            RunAction::Boundary | RunAction::BoundaryIf(_) => false,
        };
        if !totals.batching.spans_tables() {
            self.buffers.flush(&mut totals.tallies);
        }
        self.buffers.end_toast(points_into_toast, &mut totals.tallies);
    }

    fn stop_waiting(&mut self, is_subtransaction: impl Fn(Xid) -> bool, totals: &mut RunTotals) {
        for action in std::mem::take(&mut self.waiting) {
            if !matches!(action, RunAction::BoundaryIf(xid) if !is_subtransaction(xid)) {
                self.apply(action, totals);
            }
        }
    }

    /// Resolves the `BoundaryIf` for `xid`, which has ended with its own commit or abort record.
    fn learn(&mut self, xid: Xid, is_abort: bool, totals: &mut RunTotals) {
        let is_about_it =
            |action: &RunAction| matches!(action, RunAction::BoundaryIf(other) if *other == xid);
        let Some(index) = self.waiting.iter().rposition(is_about_it) else { return };
        // A parent writes nothing between SAVEPOINT and ROLLBACK TO, so an abort with no later
        // action of this transaction is taken for its subtransaction.
        if is_abort && index + 1 == self.waiting.len() {
            self.waiting[index] = RunAction::Boundary;
        } else {
            self.waiting.remove(index);
        }
        if index == 0 {
            std::mem::take(&mut self.waiting)
                .into_iter()
                .for_each(|action| self.take(action, totals));
        }
    }

    #[inline]
    fn close(&mut self, is_subtransaction: impl Fn(Xid) -> bool, totals: &mut RunTotals) {
        if !self.waiting.is_empty() {
            self.stop_waiting(is_subtransaction, totals);
        }
        self.buffers.close(&mut totals.tallies);
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tracker {
    pub(super) totals: RunTotals,
    gathering: Gathering,
    /// The transaction that wrote last. Keeping it out of the map spares most records a look-up.
    current: Option<Xid>,
    current_state: OpenTransaction,
    others: ByXid<OpenTransaction>,
}

impl Sequential for Tracker {
    type Event = TrackerEvent;

    #[inline]
    fn handle(&mut self, event: TrackerEvent) {
        match event {
            // Fast path: a new transaction that inserts one row and commits at once cannot be a
            // subtransaction or affect any other run of inserts, so it needs no tracked state.
            TrackerEvent::Action {
                xid,
                action: RunAction::Insert(singles),
                commit: Some(len),
                ..
            } if singles.count == 1
                && self.others.len() < MOST_OPEN
                && self.current != Some(xid)
                && !self.others.contains_key(&xid) =>
            {
                if self.totals.batching == Batching::Across && self.totals.batch_rows > 1 {
                    self.gathering.add([singles].into_iter(), len.get(), &mut self.totals);
                } else {
                    self.totals.tallies.entry(singles.relation).add_run(1);
                }
            }
            TrackerEvent::Action { xid, action, parents_are_named, commit } => {
                self.turn_to(xid, !parents_are_named);
                self.current_state.take(action, &mut self.totals);
                if commit.is_some() {
                    self.end(xid, &[], false, commit);
                }
            }
            TrackerEvent::Subtransaction { .. } if self.totals.batching.spans_tables() => {}
            TrackerEvent::Subtransaction { xid, top } => {
                // The direct parent of `xid` may be another subtransaction and not `top`. So unless
                // `top` wrote last, the xid that did gets a `BoundaryIf`, in case it is the parent.
                self.turn_to(xid, self.current != Some(top));
                if let Some(top) = self.others.get_mut(&top) {
                    top.take(RunAction::Boundary, &mut self.totals);
                }
            }
            TrackerEvent::End { xid, subxids, is_abort, commit } => {
                self.end(xid, &subxids, is_abort, commit)
            }
        }
    }
}

impl Tracker {
    pub(super) fn new(totals: RunTotals) -> Self {
        Self {
            totals,
            gathering: Gathering::default(),
            current: None,
            current_state: OpenTransaction::default(),
            others: ByXid::default(),
        }
    }

    #[inline]
    fn turn_to(&mut self, xid: Xid, may_be_subtransaction: bool) {
        if self.current == Some(xid) {
            return;
        }
        let known = if self.others.is_empty() { None } else { self.others.swap_remove(&xid) };
        let is_new = known.is_none();
        if is_new && self.others.len() >= MOST_OPEN {
            self.close_others();
        }
        let Some(last) = self.current.replace(xid) else {
            if let Some(known) = known {
                self.current_state = known;
            }
            return;
        };
        let mut state = std::mem::replace(&mut self.current_state, known.unwrap_or_default());
        let has_run = state.buffers.has_rows() || !state.waiting.is_empty();
        let may_be_subtransaction = may_be_subtransaction && !self.totals.batching.spans_tables();
        if is_new && may_be_subtransaction && has_run && last.precedes(xid) {
            state.take(RunAction::BoundaryIf(xid), &mut self.totals);
        }
        if is_new {
            self.current_state.interrupted = Some(last);
        }
        self.others.insert(last, state);
    }

    /// Ends the runs of all xids but the current one, as their parents' commits would.
    #[cold]
    fn close_others(&mut self) {
        for (_, mut state) in self.others.drain(..) {
            state.close(|_| true, &mut self.totals);
        }
    }

    fn end(&mut self, xid: Xid, subxids: &[Xid], is_abort: bool, commit: CommitLen) {
        if let Some(len) = commit.filter(|_| self.totals.batching == Batching::Across) {
            self.gather(xid, len);
        }
        let family: Option<HashSet<Xid>> =
            (!subxids.is_empty()).then(|| subxids.iter().copied().collect());
        let is_subtransaction = |xid| family.as_ref().is_some_and(|family| family.contains(&xid));
        let mut interrupted = None;
        for member in subxids.iter().chain([&xid]) {
            if self.current.take_if(|current| current == member).is_some() {
                self.current_state.close(is_subtransaction, &mut self.totals);
                self.current_state.rows = 0;
                interrupted = self.current_state.interrupted.take();
            } else if let Some(mut state) = self.others.swap_remove(member) {
                state.close(is_subtransaction, &mut self.totals);
                interrupted = state.interrupted;
            }
        }
        let Some(interrupted) = interrupted else { return };
        // Make the transaction that wrote before `xid` began the current one again, because it is
        // the most likely parent of the next new xid.
        if self.current.is_none() && self.others.contains_key(&interrupted) {
            self.turn_to(interrupted, false);
        }
        let is_current = self.current == Some(interrupted);
        let current = is_current.then_some(&mut self.current_state);
        if let Some(state) = current.or_else(|| self.others.get_mut(&interrupted)) {
            state.learn(xid, is_abort, &mut self.totals);
        }
    }

    fn gather(&mut self, xid: Xid, commit_len: NonZeroU8) {
        let current = (self.current == Some(xid)).then_some(&mut self.current_state);
        let state = current.or_else(|| self.others.get_mut(&xid));
        if let Some(state) = state.filter(|state| !state.waiting.is_empty()) {
            let inserts = state.waiting.drain(..).filter_map(|action| match action {
                RunAction::Insert(singles) => Some(singles),
                _ => None,
            });
            self.gathering.add(inserts, commit_len.get(), &mut self.totals);
        }
    }

    /// Ends every open run of inserts and forgets all open transactions, as a gap in the WAL
    /// requires.
    pub(super) fn close_all(&mut self) {
        self.totals.tallies = self.tallies_if_closed();
        (self.current, self.current_state, self.others, self.gathering.buffers) =
            Default::default();
    }

    /// The tallies that the tracker would hold if every open run ended now.
    pub(super) fn tallies_if_closed(&self) -> ByRelation<Tally> {
        let mut totals = self.totals.clone();
        for state in self.others.values().chain([&self.current_state]) {
            state.clone().close(|_| false, &mut totals);
        }
        self.gathering.buffers.clone().close(&mut totals.tallies);
        totals.tallies
    }

    /// The change in the number and size of commit records from merging small transactions.
    pub(super) fn commits(&self) -> Size {
        self.gathering.commits
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Relation;

    fn insert(xid: u32) -> TrackerEvent {
        let singles = InsertGroup {
            relation: Relation::default(),
            page: 0,
            overhead: Default::default(),
            data_len: 8,
            count: 1,
            flags: Default::default(),
            may_be_toast: false,
            points_into_toast: false,
        };
        TrackerEvent::Action {
            xid: Xid(xid),
            action: RunAction::Insert(singles),
            parents_are_named: false,
            commit: None,
        }
    }

    fn update(xid: u32) -> TrackerEvent {
        TrackerEvent::Action {
            xid: Xid(xid),
            action: RunAction::Change { points_into_toast: false },
            parents_are_named: false,
            commit: None,
        }
    }

    fn commit(xid: u32, subxids: &[u32]) -> TrackerEvent {
        TrackerEvent::End {
            xid: Xid(xid),
            subxids: subxids.iter().copied().map(Xid).collect(),
            is_abort: false,
            commit: None,
        }
    }

    fn count_runs(batching: Batching, events: impl IntoIterator<Item = TrackerEvent>) -> u64 {
        let totals = RunTotals {
            batching,
            batch_rows: 1000,
            partition_map: Default::default(),
            tallies: ByRelation::default(),
        };
        let mut tracker = Tracker::new(totals);
        events.into_iter().for_each(|event| tracker.handle(event));
        let tallies = tracker.tallies_if_closed();
        tallies.get(Relation::default()).unwrap().runs.iter().map(|(runs, _)| runs).sum()
    }

    #[test]
    fn a_subtransaction_ends_its_parents_run_and_a_concurrent_transaction_does_not() {
        let rows = || [insert(1), update(2), insert(1)].into_iter();
        assert_eq!(count_runs(Batching::Runs, rows().chain([commit(1, &[2])])), 2);
        assert_eq!(count_runs(Batching::Runs, rows().chain([commit(2, &[]), commit(1, &[])])), 1);
    }

    #[test]
    fn a_transactions_own_update_ends_its_run_unless_it_buffers_to_its_end() {
        let events = || [insert(1), update(1), insert(1), commit(1, &[])];
        assert_eq!(count_runs(Batching::Runs, events()), 2);
        assert_eq!(count_runs(Batching::Transactions, events()), 1);
    }
}
