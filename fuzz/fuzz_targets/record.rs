//! The record decoder: any bytes after a sound header.
#![no_main]

use walstat_fuzz::builder::Builder;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [version, rmgr, info, pad, body @ ..] = data else { return };
    // Padding lets a short input announce an image of any size.
    let body = [body, &vec![0; usize::from(*pad) * 33]].concat();
    let mut wal = Builder::default();
    wal.push(*rmgr, *info, 1, &body);
    walstat_fuzz::exercise(wal.bytes, *version);
});
