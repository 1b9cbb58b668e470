//! CRC-32C with x86-64's instructions. States are as the CRC instruction has them: not inverted.
//!
//! The processor's own prefetching stops at each 4 kB page. So every loop here asks, as it reads a
//! cache line, for the one that will be summed a page later.

#![allow(unsafe_code)]

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::{
    __m128i, __m256i, __m512i, _MM_HINT_T0, _mm_clmulepi64_si128, _mm_crc32_u64, _mm_cvtsi128_si64,
    _mm_extract_epi64, _mm_prefetch, _mm_set_epi64x, _mm_xor_si128, _mm256_clmulepi64_epi128,
    _mm256_extracti128_si256, _mm256_loadu_si256, _mm256_set_epi64x, _mm256_setzero_si256,
    _mm256_xor_si256, _mm512_clmulepi64_epi128, _mm512_extracti32x4_epi32, _mm512_loadu_si512,
    _mm512_maskz_loadu_epi64, _mm512_maskz_mov_epi64, _mm512_maskz_set1_epi64,
    _mm512_setzero_si512, _mm512_ternarylogic_epi64, _mm512_xor_si512,
};
use std::mem::take;

/// From this length on, a call costs less than one chain of CRC instructions does.
pub(super) const LONG: usize = 192;

const AHEAD: usize = 4096;
const LINE: usize = 64;
/// The words of a line.
const WORDS: usize = LINE / 8;
/// With so many sums at once, no wide multiply waits for the one before it.
const LINES: usize = 4;

pub(super) fn has_streams() -> bool {
    is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq")
}

pub(super) fn has_mixed() -> bool {
    has_streams() && is_x86_feature_detected!("avx2") && is_x86_feature_detected!("vpclmulqdq")
}

pub(super) fn has_wide() -> bool {
    has_mixed() && is_x86_feature_detected!("avx512f")
}

/// x to this power, modulo the polynomial, with its bits reflected.
const fn power(mut exponent: usize) -> i64 {
    let mut remainder = 1_u32 << 31;
    while exponent > 0 {
        remainder = remainder >> 1 ^ if remainder & 1 == 1 { 0x82F6_3B78 } else { 0 };
        exponent -= 1;
    }
    remainder as i64
}

#[inline(always)]
fn prefetch(start: *const u8, offset: usize) {
    // SAFETY: a prefetch is a hint. It reads nothing and cannot fault, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset + AHEAD).cast()) }
}

/// Assembly rather than an intrinsic, because those inline only into functions that are compiled for
/// SSE4.2, and the record loop is compiled into each caller's portable code.
///
/// # Safety
/// The processor must have SSE4.2.
#[inline(always)]
unsafe fn step(mut state: u64, word: u64) -> u64 {
    // SAFETY: the caller has checked for the instruction, which changes nothing but the state.
    unsafe {
        std::arch::asm!("crc32 {0:r}, {1:r}", inout(reg) state, in(reg) word, options(pure, nomem, nostack, preserves_flags));
    }
    state
}

/// Sums the first bytes, so that only whole words are left. It is one step with no branch, since
/// lengths cannot be predicted.
///
/// # Safety
/// The processor must have SSE4.2.
#[inline(always)]
unsafe fn odd_bytes(state: u32, bytes: &[u8]) -> (u64, &[[u8; 8]]) {
    let ((odd, words), state) = (bytes.as_rchunks::<8>(), u64::from(state));
    let first = match bytes.first_chunk() {
        Some(first) => u64::from_le_bytes(*first),
        None => odd.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    // Zeros in front leave a state of 0 as it is. Two shifts, since one could be by 64.
    let bits = 8 * odd.len();
    // SAFETY: the caller has checked.
    (unsafe { step(0, (first ^ state) << 1 << (63 - bits)) } ^ state >> bits, words)
}

/// One chain of CRC instructions.
///
/// # Safety
/// The processor must have SSE4.2.
#[inline(always)]
pub(super) unsafe fn chain(state: u32, bytes: &[u8]) -> u32 {
    // SAFETY: the caller has checked.
    let (mut state, words) = unsafe { odd_bytes(state, bytes) };
    for word in words {
        // SAFETY: the same.
        state = unsafe { step(state, u64::from_le_bytes(*word)) };
    }
    state as u32
}

/// Whether a record's header holds the checksum that it leads to. With the checksum as its last four
/// bytes, any sound input ends in one state.
///
/// # Safety
/// The processor must have SSE4.2.
#[inline(always)]
pub(super) unsafe fn ends_well(state: u32, header: &[u8; 24]) -> bool {
    const RESIDUE: u64 = 0xB798_B438;
    let words = header.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    // SAFETY: the caller has checked.
    words.fold(state.into(), |state, word| unsafe { step(state, word) }) == RESIDUE
}

/// Asks for the lines that lie a page after a short piece.
#[inline(always)]
pub(super) fn prefetch_short(bytes: &[u8]) {
    for offset in (0..LONG).step_by(LINE) {
        prefetch(bytes.as_ptr(), offset);
    }
}

/// The CRC instruction takes three cycles, but a new one can start in each.
#[target_feature(enable = "sse4.2,pclmulqdq")]
pub(super) fn streams(mut state: u32, bytes: &[u8]) -> u32 {
    const STREAM: usize = 2 * LINE;
    let past = |state: u64, power: i64| {
        _mm_clmulepi64_si128::<0>(_mm_set_epi64x(0, state as i64), _mm_set_epi64x(0, power))
    };
    let (blocks, rest) = bytes.as_chunks::<{ 3 * STREAM }>();
    for block in blocks {
        // No stream waits for the state, so the next block can start before this one is joined.
        let (mut states, words) = ([0; 3], block.as_chunks().0);
        for index in 0..STREAM / 8 {
            for (stream, state) in states.iter_mut().enumerate() {
                if index % (LINE / 8) == 0 {
                    prefetch(block.as_ptr(), stream * STREAM + index * 8);
                }
                *state =
                    _mm_crc32_u64(*state, u64::from_le_bytes(words[stream * STREAM / 8 + index]));
            }
        }
        let earlier = _mm_xor_si128(
            past(states[0], const { power(16 * STREAM - 33) }),
            past(states[1], const { power(8 * STREAM - 33) }),
        );
        let earlier = _mm_xor_si128(earlier, past(state.into(), const { power(24 * STREAM - 33) }));
        state = (_mm_crc32_u64(0, _mm_cvtsi128_si64(earlier) as u64) ^ states[2]) as u32;
    }
    for offset in (0..3 * STREAM).step_by(LINE) {
        prefetch(rest.as_ptr(), offset);
    }
    // SAFETY: this function is compiled for SSE4.2.
    unsafe { chain(state, rest) }
}

/// What moves each 16 bytes of a line on, by the distance given for it. At 0 they are dropped.
const fn distances(bytes: [usize; 4]) -> [u64; WORDS] {
    let (mut factors, mut lane) = ([0; WORDS], 0);
    while lane < bytes.len() {
        if bytes[lane] > 0 {
            factors[2 * lane] = power(8 * bytes[lane] + 31) as u64;
            factors[2 * lane + 1] = power(8 * bytes[lane] - 33) as u64;
        }
        lane += 1;
    }
    factors
}

/// What moves each 16 bytes of a block's line to the block's last 16.
const fn to_the_end(line: usize) -> [u64; WORDS] {
    let last = (LINES - 1 - line) * LINE;
    distances([last + 48, last + 32, last + 16, last])
}

/// The state that a sum stands for, once all of it has been moved to the last 16 bytes.
#[target_feature(enable = "sse4.2")]
#[inline]
fn state_of(sum: __m128i) -> u32 {
    _mm_crc32_u64(
        _mm_crc32_u64(0, _mm_cvtsi128_si64(sum) as u64),
        _mm_extract_epi64::<1>(sum) as u64,
    ) as u32
}

/// Moves half a line's sum on, and adds it to what is there.
#[target_feature(enable = "avx2,vpclmulqdq")]
#[inline]
fn fold_half(sum: __m256i, by: &[u64; WORDS / 2], there: __m256i) -> __m256i {
    // SAFETY: the array has the 32 bytes that are read.
    let by = unsafe { _mm256_loadu_si256(by.as_ptr().cast()) };
    _mm256_xor_si256(
        _mm256_xor_si256(_mm256_clmulepi64_epi128::<0x00>(sum, by), there),
        _mm256_clmulepi64_epi128::<0x11>(sum, by),
    )
}

/// Gives one line to the CRC instruction and the next to 256-bit multiplies, since Zen 3 runs both at
/// once. A line's state is added to the first bytes of the next, so no chain waits for another.
#[target_feature(enable = "sse4.2,pclmulqdq,avx2,vpclmulqdq")]
pub(super) fn mixed(state: u32, bytes: &[u8]) -> u32 {
    let (head, blocks) = bytes.as_rchunks::<{ 2 * LINE }>();
    prefetch(head.as_ptr(), 0);
    prefetch(head.as_ptr(), LINE);
    // SAFETY: this function is compiled for SSE4.2.
    let mut state = unsafe { chain(state, head) };
    if blocks.is_empty() {
        return state;
    }
    let (mut sums, by) = ([_mm256_setzero_si256(); 2], const { distances([2 * LINE; 4]) });
    for block in blocks {
        prefetch(block.as_ptr(), 0);
        prefetch(block.as_ptr(), LINE);
        let (first, second) = block.split_at(LINE);
        let words = first.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mut carried =
            words.fold(take(&mut state).into(), |state, word| _mm_crc32_u64(state, word));
        for (sum, half) in sums.iter_mut().zip(second.as_chunks::<{ LINE / 2 }>().0) {
            // SAFETY: the array has the 32 bytes that are read.
            let half = unsafe { _mm256_loadu_si256(half.as_ptr().cast()) };
            let there =
                _mm256_xor_si256(half, _mm256_set_epi64x(0, 0, 0, take(&mut carried) as i64));
            *sum = fold_half(*sum, &by.as_chunks().0[0], there);
        }
    }
    let by = const { to_the_end(LINES - 1) };
    let (by, zero) = (by.as_chunks().0, _mm256_setzero_si256());
    let sum = fold_half(sums[0], &by[0], fold_half(sums[1], &by[1], zero));
    state_of(_mm_xor_si128(
        _mm_xor_si128(_mm256_extracti128_si256::<0>(sum), _mm256_extracti128_si256::<1>(sum)),
        _mm256_extracti128_si256::<1>(sums[1]),
    ))
}

/// Moves a sum on, and adds it to what is there.
#[target_feature(enable = "avx512f,vpclmulqdq")]
#[inline]
fn fold(sum: __m512i, by: &[u64; WORDS], there: __m512i) -> __m512i {
    const XOR_OF_THREE: i32 = 0x96;
    // SAFETY: the array has the 64 bytes that are read.
    let by = unsafe { _mm512_loadu_si512(by.as_ptr().cast()) };
    _mm512_ternarylogic_epi64::<XOR_OF_THREE>(
        _mm512_clmulepi64_epi128::<0x00>(sum, by),
        _mm512_clmulepi64_epi128::<0x11>(sum, by),
        there,
    )
}

/// Sums blocks of four lines, counted from the end. The first is filled up with zeros in front, so
/// that the loop's end is the only branch that depends on the length.
#[target_feature(enable = "sse4.2,pclmulqdq,avx512f,vpclmulqdq")]
pub(super) fn wide(state: u32, bytes: &[u8]) -> u32 {
    const BLOCK_WORDS: usize = LINES * WORDS;
    // SAFETY: this function is compiled for SSE4.2.
    let (state, words) = unsafe { odd_bytes(state, bytes) };
    let Some(last) = words.len().checked_sub(1) else { return state as u32 };
    let (head, blocks) = words.split_at(last % BLOCK_WORDS + 1);
    let absent = BLOCK_WORDS - head.len();
    let mut sums = [_mm512_setzero_si512(); LINES];
    for (index, sum) in sums.iter_mut().enumerate() {
        let line = head.as_ptr().wrapping_sub(absent).wrapping_add(index * WORDS);
        let mask = |bits: u32| (bits << absent >> (index * WORDS)) as u8;
        prefetch(line.cast(), 0);
        // SAFETY: the mask has only the words of `head`, and no other is touched.
        let line = unsafe { _mm512_maskz_loadu_epi64(mask(u32::MAX), line.cast()) };
        *sum = _mm512_xor_si512(line, _mm512_maskz_set1_epi64(mask(1), state as i64));
    }
    for block in blocks.as_chunks::<BLOCK_WORDS>().0 {
        for (sum, line) in sums.iter_mut().zip(block.as_chunks::<WORDS>().0) {
            prefetch(line.as_ptr().cast(), 0);
            // SAFETY: the array has the 64 bytes that are read.
            let line = unsafe { _mm512_loadu_si512(line.as_ptr().cast()) };
            *sum = fold(*sum, &const { distances([LINES * LINE; 4]) }, line);
        }
    }
    let mut sum = _mm512_maskz_mov_epi64(0b1100_0000, sums[LINES - 1]);
    for (line, by) in sums
        .into_iter()
        .zip(&const { [to_the_end(0), to_the_end(1), to_the_end(2), to_the_end(3)] })
    {
        sum = fold(line, by, sum);
    }
    state_of(_mm_xor_si128(
        _mm_xor_si128(_mm512_extracti32x4_epi32::<0>(sum), _mm512_extracti32x4_epi32::<1>(sum)),
        _mm_xor_si128(_mm512_extracti32x4_epi32::<2>(sum), _mm512_extracti32x4_epi32::<3>(sum)),
    ))
}
