//! PostgreSQL's own LZ compression.
//!
//! A control byte governs eight items, low bit first: 0 is a literal byte, 1 a match. A match has
//! 12 bits of distance and 4 of length less 3; at the top length, a third byte adds to it.

/// Returns the number of bytes written, or `None` if the input is malformed or does not fit.
pub(crate) fn decompress(input: &[u8], out: &mut [u8]) -> Option<usize> {
    let mut input = input.iter().map(|&byte| usize::from(byte));
    let mut written = 0;
    while let Some(control) = input.next() {
        for bit in 0..8 {
            let Some(first) = input.next() else { break };
            if control >> bit & 1 == 0 {
                *out.get_mut(written)? = first as u8;
                written += 1;
                continue;
            }
            let distance = (first >> 4) << 8 | input.next()?;
            let len = 3 + (first & 0xF) + if first & 0xF == 0xF { input.next()? } else { 0 };
            if distance == 0 || distance > written || len > out.len() - written {
                return None;
            }
            // Byte by byte, because a match may overlap what it writes.
            for at in written..written + len {
                out[at] = out[at - distance];
            }
            written += len;
        }
    }
    Some(written)
}
