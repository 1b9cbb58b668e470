//! The record checksum: CRC-32C of the body, then of the header up to the checksum itself.

/// Where the checksum lies in the header, and so how much of the header it covers.
pub(crate) const CRC_OFFSET: usize = 20;

/// Above this the `crc32c` crate's three interleaved streams win; below it, its call costs more
/// than the checksum does.
#[cfg(target_arch = "x86_64")]
const INLINE_UP_TO: usize = 512;
#[cfg(target_arch = "x86_64")]
const PREFETCH_AHEAD: usize = 2048;

/// A way to compute checksums, chosen once for this processor.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Crc {
    #[cfg(target_arch = "x86_64")]
    has_sse42: bool,
}

impl Crc {
    pub(crate) fn detect() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            has_sse42: std::arch::is_x86_feature_detected!("sse4.2"),
        }
    }

    /// The checksum of earlier bytes, which is 0 for none, and then of these.
    #[inline(always)]
    pub(crate) fn append(self, earlier: u32, bytes: &[u8]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.has_sse42 && bytes.len() <= INLINE_UP_TO {
            return !self.append_inline(!earlier, bytes);
        }
        crc32c::crc32c_append(earlier, bytes)
    }

    /// Assembly rather than intrinsics, because those inline only into functions that are compiled
    /// for SSE4.2, and the record loop is compiled into each caller's portable code.
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    #[inline(always)]
    fn append_inline(self, state: u32, bytes: &[u8]) -> u32 {
        let mut state = u64::from(state);
        macro_rules! step {
            ($instruction:literal, $value:expr) => {
                // SAFETY: the one caller has checked `has_sse42`, and each instruction changes
                // nothing but the state. A prefetch is a hint, and cannot fault.
                unsafe {
                    std::arch::asm!(
                        $instruction,
                        inout(reg) state,
                        in(reg) $value,
                        options(pure, nomem, nostack, preserves_flags),
                    )
                }
            };
        }
        // Short records are a chain of dependent loads, and the processor's own prefetching stops
        // at each 4 kB page. So ask now for what will be summed a few dozen records on.
        step!("prefetcht0 [{1:r}] /* {0:r} */", bytes.as_ptr().addr().wrapping_add(PREFETCH_AHEAD));
        let (pairs, mut rest) = bytes.as_chunks::<16>();
        for pair in pairs {
            let pair = u128::from_le_bytes(*pair);
            step!("crc32 {0:r}, {1:r}", pair as u64);
            step!("crc32 {0:r}, {1:r}", (pair >> 64) as u64);
        }
        if let Some((word, after)) = rest.split_first_chunk::<8>() {
            step!("crc32 {0:r}, {1:r}", u64::from_le_bytes(*word));
            rest = after;
        }
        if let Some((word, after)) = rest.split_first_chunk::<4>() {
            step!("crc32 {0:e}, {1:e}", u32::from_le_bytes(*word));
            rest = after;
        }
        if let Some((word, after)) = rest.split_first_chunk::<2>() {
            step!("crc32 {0:e}, {1:x}", u16::from_le_bytes(*word));
            rest = after;
        }
        if let Some(&byte) = rest.first() {
            step!("crc32 {0:e}, {1:l}", u32::from(byte));
        }
        state as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_agrees_with_the_crate() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..1100).map(|_| random.u8(..)).collect();
        let (header, rest) = bytes.split_at(CRC_OFFSET);
        let crc = Crc::detect();
        for skew in 0..8 {
            for len in 0..1050 {
                let body = &rest[skew..skew + len];
                let expected = crc32c::crc32c(&[body, header].concat());
                assert_eq!(crc.append(crc.append(0, body), header), expected);
            }
        }
    }
}
