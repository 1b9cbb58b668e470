//! The memory that files are read into. It is reused from chunk to chunk without being zeroed, so
//! only the part that has just been filled is meaningful.

use std::io::{self, Read};

pub(crate) type Buffer = Vec<u8>;

/// Reads at most `piece` bytes per call, until `*filled` reaches `limit` or the input ends.
/// Bytes read before an error are kept. The buffer grows only as data arrives, so an inflated
/// `limit` does not allocate memory.
pub(crate) fn read_into(
    buffer: &mut Buffer,
    input: &mut dyn Read,
    piece: usize,
    filled: &mut usize,
    limit: usize,
) -> io::Result<()> {
    let start = *filled;
    while *filled < limit {
        let end = (*filled + piece - (*filled - start) % piece).min(limit);
        if buffer.len() < end {
            buffer.resize((*filled * 2).clamp(end, limit), 0);
        }
        match input.read(&mut buffer[*filled..end]) {
            Ok(0) => break,
            Ok(count) => *filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
