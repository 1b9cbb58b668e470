//! Runs jobs on several threads, and merges their results in job order. A job may yield several
//! results.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::sync::lock;

/// How far the workers may get ahead of the merging.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) threads: usize,
    /// The most jobs that may be running or waiting to be merged.
    pub(crate) jobs: usize,
    /// The higher limit that replaces `jobs` while every result that waits to be merged takes
    /// little memory (`Waiting::is_light`). It keeps a thread that is briefly descheduled from
    /// holding up the others.
    pub(crate) light_jobs: usize,
    /// Workers pause while the results that wait to be merged hold more bytes than this.
    pub(crate) bytes: usize,
}

/// A result that may have to wait until earlier jobs are merged.
pub(crate) trait Waiting {
    /// Whether the result takes so little memory that `Limits::light_jobs` applies.
    fn is_light(&self) -> bool;
}

/// For jobs that return no result, because they update their input in place.
impl Waiting for () {
    fn is_light(&self) -> bool {
        true
    }
}

/// One job's unmerged results, each with its size in bytes.
struct JobResults<R> {
    results: VecDeque<(R, usize)>,
    is_done: bool,
}

struct Queue<R, M> {
    /// An entry for each job, starting with the oldest that is not fully merged.
    slots: VecDeque<JobResults<R>>,
    /// The number of jobs that are fully merged.
    merged: usize,
    bytes: usize,
    /// The merge callback. A thread takes it out while merging, so only one thread merges at a
    /// time.
    merge: Option<M>,
    is_stopped: bool,
}

struct Shared<R, M> {
    queue: Mutex<Queue<R, M>>,
    room: Condvar,
    limits: Limits,
}

impl<R: Waiting, M: FnMut(R) -> ControlFlow<()>> Shared<R, M> {
    fn wait_while<'a>(
        &'a self,
        queue: MutexGuard<'a, Queue<R, M>>,
        must: impl Fn(&Queue<R, M>) -> bool,
    ) -> MutexGuard<'a, Queue<R, M>> {
        self.room
            .wait_while(queue, |queue| !queue.is_stopped && must(queue))
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until the limits allow another job, and returns its number. `None` if the run has
    /// stopped.
    fn begin(&self) -> Option<usize> {
        let mut queue = self.wait_while(lock(&self.queue), |queue| {
            let Limits { jobs, light_jobs, bytes, .. } = self.limits;
            let mut waiting = queue.slots.iter().flat_map(|slot| &slot.results);
            let has_room = queue.slots.len() < jobs
                || (queue.slots.len() < light_jobs && waiting.all(|(result, _)| result.is_light()));
            !has_room || queue.bytes > bytes
        });
        queue.slots.push_back(JobResults { results: VecDeque::new(), is_done: false });
        (!queue.is_stopped).then(|| queue.merged + queue.slots.len() - 1)
    }

    /// Queues a job's next result, or marks the job finished if `result` is `None`. Then merges the
    /// results that are next in order, unless another thread is already merging.
    fn give(&self, job: usize, result: Option<(R, usize)>) -> ControlFlow<()> {
        let (mut queue, is_done) = (lock(&self.queue), result.is_none());
        queue.bytes += result.as_ref().map_or(0, |(_, bytes)| *bytes);
        let index = job - queue.merged;
        queue.slots[index].results.extend(result);
        queue.slots[index].is_done = is_done;
        if let Some(mut merge) = queue.merge.take() {
            while let Some(slot) = if queue.is_stopped { None } else { queue.slots.front_mut() } {
                if let Some((result, bytes)) = slot.results.pop_front() {
                    drop(queue);
                    let flow = merge(result);
                    queue = lock(&self.queue);
                    queue.bytes -= bytes;
                    queue.is_stopped |= flow.is_break();
                } else if slot.is_done {
                    queue.slots.pop_front();
                    queue.merged += 1;
                } else {
                    break;
                }
                self.room.notify_all();
            }
            queue.merge = Some(merge);
        }
        if !is_done {
            // The job that the merge is waiting for must never block here, or the run would
            // deadlock.
            let is_awaited =
                |queue: &Queue<R, M>| queue.merged == job && queue.slots[0].results.is_empty();
            queue = self
                .wait_while(queue, |queue| queue.bytes > self.limits.bytes && !is_awaited(queue));
        }
        if queue.is_stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// The callback to which a job passes each result, with its size in bytes. `Break` tells the job to
/// stop.
pub(crate) type Give<'a, R> = dyn FnMut(R, usize) -> ControlFlow<()> + 'a;

/// Runs until `next` has no more jobs or `merge` breaks. The calling thread is one of the workers.
pub(crate) fn run<J, R: Waiting + Send>(
    limits: Limits,
    next: impl FnMut() -> Option<J> + Send,
    work: impl Fn(J, &mut Give<'_, R>) + Sync,
    merge: impl FnMut(R) -> ControlFlow<()> + Send,
) {
    let next = Mutex::new(next);
    let queue = Queue {
        slots: VecDeque::new(),
        merged: 0,
        bytes: 0,
        merge: Some(merge),
        is_stopped: false,
    };
    let shared = Shared { queue: Mutex::new(queue), room: Condvar::new(), limits };
    let worker = || {
        // Wake the other threads on exit, and stop them if a fold panicked, so that they do not
        // wait for ever.
        let _stop = OnDrop(|| {
            lock(&shared.queue).is_stopped |= std::thread::panicking();
            shared.room.notify_all();
        });
        loop {
            let mut next = lock(&next);
            let Some(number) = shared.begin() else { return };
            let job = next();
            drop(next);
            let is_last = job.is_none();
            if let Some(job) = job {
                work(job, &mut |result, bytes| shared.give(number, Some((result, bytes))));
            }
            if shared.give(number, None).is_break() || is_last {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..limits.threads.min(limits.jobs) {
            // If a thread cannot be spawned, the threads that did start do all the work.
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::{Duration, Instant};

    use super::*;

    /// A test result: a job number and a part number. Results of the first ten jobs count as light
    /// (taking little memory), so that more jobs may run ahead.
    impl Waiting for (usize, usize) {
        fn is_light(&self) -> bool {
            self.0 < 10
        }
    }

    #[test]
    fn others_pass_a_stalled_job_until_too_many_wait_or_one_is_heavy() {
        for (light_jobs, expected) in [(8, 8), (20, 11)] {
            let (mut jobs, begun, merged) = (0..30, AtomicUsize::new(0), AtomicUsize::new(0));
            let work = |job: usize, give: &mut Give<'_, _>| {
                begun.fetch_add(1, SeqCst);
                if job == 0 {
                    let deadline = Instant::now() + Duration::from_secs(60);
                    while begun.load(SeqCst) < expected && Instant::now() < deadline {
                        std::thread::yield_now();
                    }
                    // Give an extra job time to start, which would show that the limit is not
                    // enforced.
                    std::thread::sleep(Duration::from_millis(20));
                    assert_eq!(begun.load(SeqCst), expected);
                }
                let _ = give((job, 0), 0);
            };
            let limits = Limits { threads: 2, jobs: 4, light_jobs, bytes: 5 };
            run(
                limits,
                || jobs.next(),
                work,
                |(job, _)| {
                    assert_eq!(job, merged.fetch_add(1, SeqCst));
                    ControlFlow::Continue(())
                },
            );
            assert_eq!(merged.into_inner(), 30);
        }
    }

    #[test]
    fn results_come_in_order_and_few_wait() {
        for threads in [1, 2, 9] {
            let (mut jobs, mut merged, waiting) = (0..60, Vec::new(), AtomicUsize::new(0));
            let work = |job: usize, give: &mut Give<'_, _>| {
                for part in 0..job % 7 * 9 {
                    assert!(waiting.fetch_add(1, SeqCst) <= 5 + 2 * threads);
                    assert!(give((job, part), 1).is_continue());
                }
            };
            run(
                Limits { threads, jobs: threads + 2, light_jobs: 20, bytes: 5 },
                || jobs.next(),
                work,
                |result| {
                    std::thread::yield_now();
                    waiting.fetch_sub(1, SeqCst);
                    merged.push(result);
                    ControlFlow::Continue(())
                },
            );
            assert!(
                merged
                    .into_iter()
                    .eq((0..60).flat_map(|job| (0..job % 7 * 9).map(move |part| (job, part))))
            );
        }
    }
}
