//! Does jobs on several threads, and takes in their results in order.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

struct Queue<R, M> {
    /// Results that wait for their turn.
    ready: BTreeMap<usize, R>,
    started: usize,
    merged: usize,
    /// Absent while a thread is merging.
    merge: Option<M>,
    is_stopped: bool,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs until `next` has no more jobs or `merge` breaks. At most `window` jobs are under way or
/// waiting to be merged. The calling thread is one of the `threads`.
pub(crate) fn run<J, R: Send>(
    threads: usize,
    window: usize,
    next: impl FnMut() -> Option<J> + Send,
    work: impl Fn(J) -> R + Sync,
    merge: impl FnMut(R) -> ControlFlow<()> + Send,
) {
    let next = Mutex::new((0, next));
    let queue = Mutex::new(Queue {
        ready: BTreeMap::new(),
        started: 0,
        merged: 0,
        merge: Some(merge),
        is_stopped: false,
    });
    let room = Condvar::new();
    let worker = || {
        // Also on a panic in a fold, so that the other threads do not wait for ever.
        let _stop = OnDrop(|| {
            lock(&queue).is_stopped |= std::thread::panicking();
            room.notify_all();
        });
        loop {
            let is_full = |queue: &mut Queue<R, _>| {
                !queue.is_stopped && queue.started - queue.merged >= window
            };
            let mut state =
                room.wait_while(lock(&queue), is_full).unwrap_or_else(PoisonError::into_inner);
            if state.is_stopped {
                return;
            }
            state.started += 1;
            drop(state);
            let (index, job) = {
                let (count, next) = &mut *lock(&next);
                *count += 1;
                (*count - 1, next())
            };
            let Some(job) = job else {
                lock(&queue).started -= 1;
                return;
            };
            let result = work(job);
            let mut state = lock(&queue);
            state.ready.insert(index, result);
            let Some(mut merge) = state.merge.take() else { continue };
            while let Some(result) = {
                let turn = state.merged;
                state.ready.remove(&turn)
            } {
                drop(state);
                let flow = merge(result);
                state = lock(&queue);
                state.merged += 1;
                state.is_stopped |= flow.is_break();
                room.notify_all();
                if state.is_stopped {
                    return;
                }
            }
            state.merge = Some(merge);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads.min(window) {
            // If the system has no more threads, those that did start do the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
