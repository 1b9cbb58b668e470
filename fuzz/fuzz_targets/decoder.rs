//! The push decoder: pieces of any size must give the records, and the error, that one piece does.
#![no_main]

use walstat::{Decoder, Lsn, WalFormat};
use walstat_fuzz::DamagedWal;

/// Each record's position and checksum, and the position of the error that ended them.
type Decoded = (Vec<(Lsn, u32)>, Option<Lsn>);

fn decode(mut bytes: &[u8], sizes: &[u16]) -> Option<Decoded> {
    let (format, start) = WalFormat::from_segment(bytes).ok()?;
    let (mut decoder, mut records) = (Decoder::new(format, start).unwrap(), Vec::new());
    for size in sizes.iter().map(|&size| size.into()).chain([bytes.len()]) {
        let mut piece;
        (piece, bytes) = bytes.split_at(bytes.len().min(size));
        while !piece.is_empty() {
            match decoder.decode(&mut piece) {
                Ok(record) => {
                    records.extend(record.map(|r| (r.lsn(), crc32c::crc32c(r.as_bytes()))))
                }
                Err(error) => return Some((records, error.lsn())),
            }
        }
    }
    Some((records, None))
}

libfuzzer_sys::fuzz_target!(|input: (Vec<u16>, DamagedWal)| {
    let bytes = input.1.bytes();
    assert_eq!(decode(&bytes, &input.0), decode(&bytes, &[]));
});
