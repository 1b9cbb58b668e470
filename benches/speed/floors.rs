//! The least that any reader of the WAL has to do, on two threads.

use std::cell::RefCell;
use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use crate::measure::segments;

pub const LIMIT_FLAG: &str = "--touch-every-line-of";
pub const READ_FLAG: &str = "--only-read";
pub const TUNED_READ_FLAG: &str = "--only-read-tuned";

fn on_two_threads(wal: &Path, each: impl Fn(File) -> Result<()> + Sync) -> Result<()> {
    let (files, next) = (segments(wal)?, AtomicUsize::new(0));
    let work = || {
        while let Some(path) = files.get(next.fetch_add(1, Ordering::Relaxed)) {
            each(File::open(path)?)?;
        }
        Ok(())
    };
    // This thread only waits. If it worked too, a new thread on its core would start milliseconds late.
    std::thread::scope(|scope| {
        let threads = [scope.spawn(work), scope.spawn(work)];
        threads.into_iter().try_for_each(|thread| thread.join().expect("the work does not panic"))
    })
}

/// The limit: maps each segment, reads a word of every cache line with a prefetch 4 kB ahead, and unmaps it.
#[allow(unsafe_code)]
pub fn touch_every_line(wal: &Path) -> Result<()> {
    on_two_threads(wal, |file| {
        // SAFETY: nothing changes the benchmark's files.
        let (map, mut sum) = (unsafe { memmap2::Mmap::map(&file)? }, 0_u64);
        for line in map.as_chunks::<64>().0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a prefetch is a hint, and cannot fault.
            unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(
                    line.as_ptr().wrapping_add(4096).cast(),
                );
            }
            sum ^= u64::from_le_bytes(line.as_chunks().0[0]);
        }
        black_box(sum);
        Ok(())
    })
}

/// Reads 128 kB at a time, as `cat` does.
pub fn only_read(wal: &Path) -> Result<()> {
    on_two_threads(wal, |mut file| {
        let mut buffer = vec![0; 128 << 10];
        while file.read(&mut buffer)? > 0 {}
        Ok(())
    })
}

/// The fastest reading that is known: a megabyte at a time, into one aligned buffer a thread.
pub fn only_read_tuned(wal: &Path) -> Result<()> {
    const LEN: usize = 1 << 20;
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; LEN + 64]));
    on_two_threads(wal, |mut file| {
        BUFFER.with_borrow_mut(|buffer| {
            let lead = buffer.as_ptr().addr().wrapping_neg() % 64;
            while file.read(&mut buffer[lead..][..LEN])? > 0 {}
            Ok(())
        })
    })
}
