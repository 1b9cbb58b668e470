//! CRC-32C with x86-64's instructions. States are as the CRC instruction has them: not inverted.
//!
//! The processor's own prefetching stops at each 4 kB page. So every loop here asks, as it reads a
//! cache line, for the one that will be summed a page later.

#![allow(unsafe_code)]

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::{
    __m128i, __m512i, _MM_HINT_T0, _mm_clmulepi64_si128, _mm_crc32_u64, _mm_cvtsi32_si128,
    _mm_cvtsi128_si64, _mm_extract_epi64, _mm_prefetch, _mm_set_epi64x, _mm_xor_si128,
    _mm512_broadcast_i32x4, _mm512_clmulepi64_epi128, _mm512_extracti32x4_epi32,
    _mm512_loadu_si512, _mm512_ternarylogic_epi64, _mm512_xor_si512, _mm512_zextsi128_si512,
};

/// From this length on, a call costs less than one chain of CRC instructions does.
pub(super) const LONG: usize = 192;

const AHEAD: usize = 4096;
const LINE: usize = 64;

pub(super) fn has_streams() -> bool {
    is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq")
}

pub(super) fn has_wide() -> bool {
    has_streams() && is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("vpclmulqdq")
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
fn prefetch(bytes: &[u8], offset: usize) {
    // SAFETY: a prefetch is a hint. It reads nothing and cannot fault, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(offset + AHEAD).cast()) }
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

/// One chain of CRC instructions. The odd bytes go first, in one step with no branch, since lengths
/// cannot be predicted.
///
/// # Safety
/// The processor must have SSE4.2.
#[inline(always)]
pub(super) unsafe fn chain(state: u32, bytes: &[u8]) -> u32 {
    let ((odd, words), mut state) = (bytes.as_rchunks::<8>(), u64::from(state));
    let first = match bytes.first_chunk() {
        Some(first) => u64::from_le_bytes(*first),
        None => odd.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    // Zeros in front leave a state of 0 as it is. Two shifts, since one could be by 64.
    let bits = 8 * odd.len();
    // SAFETY: the caller has checked.
    state = unsafe { step(0, (first ^ state) << 1 << (63 - bits)) } ^ state >> bits;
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
        prefetch(bytes, offset);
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
                    prefetch(block, stream * STREAM + index * 8);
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
        prefetch(rest, offset);
    }
    // SAFETY: this function is compiled for SSE4.2.
    unsafe { chain(state, rest) }
}

/// What moves 16 bytes this many bytes on.
#[target_feature(enable = "sse2")]
fn distance<const BYTES: usize>() -> __m128i {
    _mm_set_epi64x(const { power(8 * BYTES - 33) }, const { power(8 * BYTES + 31) })
}

#[target_feature(enable = "avx512f")]
#[inline]
fn load(line: &[u8; LINE]) -> __m512i {
    prefetch(line, 0);
    // SAFETY: the array has the 64 bytes that are read. Built from eight words, the compiler makes
    // this four loads and three shuffles.
    unsafe { _mm512_loadu_si512(line.as_ptr().cast()) }
}

/// Moves a sum so many bytes on, and adds it to what is there.
#[target_feature(enable = "avx512f,vpclmulqdq")]
#[inline]
fn fold<const BYTES: usize>(sum: __m512i, there: __m512i) -> __m512i {
    const XOR_OF_THREE: i32 = 0x96;
    let by = _mm512_broadcast_i32x4(distance::<BYTES>());
    _mm512_ternarylogic_epi64::<XOR_OF_THREE>(
        _mm512_clmulepi64_epi128::<0x00>(sum, by),
        _mm512_clmulepi64_epi128::<0x11>(sum, by),
        there,
    )
}

#[target_feature(enable = "sse4.2,pclmulqdq,avx512f,vpclmulqdq")]
pub(super) fn wide(mut state: u32, bytes: &[u8]) -> u32 {
    let mut rest = bytes;
    if let ([first, lines @ ..], after) = bytes.as_chunks::<LINE>() {
        let mut sum =
            _mm512_xor_si512(load(first), _mm512_zextsi128_si512(_mm_cvtsi32_si128(state as i32)));
        let mut last = lines;
        // With four sums, no multiply waits for the one before it.
        if let [second, third, fourth, lines @ ..] = lines {
            let (mut sums, fours) =
                ([sum, load(second), load(third), load(fourth)], lines.as_chunks::<4>());
            for four in fours.0 {
                for (sum, line) in sums.iter_mut().zip(four) {
                    *sum = fold::<{ 4 * LINE }>(*sum, load(line));
                }
            }
            let [first, second, third, fourth] = sums;
            sum = fold::<LINE>(
                fold::<{ 2 * LINE }>(first, third),
                fold::<{ 2 * LINE }>(second, fourth),
            );
            last = fours.1;
        }
        for line in last {
            sum = fold::<LINE>(sum, load(line));
        }
        let moved = |lane, by| {
            _mm_xor_si128(
                _mm_clmulepi64_si128::<0x00>(lane, by),
                _mm_clmulepi64_si128::<0x11>(lane, by),
            )
        };
        let sum = _mm_xor_si128(
            _mm_xor_si128(
                moved(_mm512_extracti32x4_epi32::<0>(sum), distance::<48>()),
                moved(_mm512_extracti32x4_epi32::<1>(sum), distance::<32>()),
            ),
            _mm_xor_si128(
                moved(_mm512_extracti32x4_epi32::<2>(sum), distance::<16>()),
                _mm512_extracti32x4_epi32::<3>(sum),
            ),
        );
        state = _mm_crc32_u64(
            _mm_crc32_u64(0, _mm_cvtsi128_si64(sum) as u64),
            _mm_extract_epi64::<1>(sum) as u64,
        ) as u32;
        rest = after;
    }
    prefetch(rest, 0);
    // SAFETY: this function is compiled for SSE4.2.
    unsafe { chain(state, rest) }
}
