//! Finding the next byte of a string that needs attention, sixteen bytes at a time.

use wide::{i8x16, u8x16};

const LANES: usize = 16;

/// Whether bytes outside ASCII stop a copy.
pub const STOP_AT_NON_ASCII: bool = true;
pub const PASS_NON_ASCII: bool = false;

#[inline(always)]
fn stops<const NON_ASCII: bool>(chunk: &[u8; LANES], quote: u8) -> u32 {
    let bytes = u8x16::from_array(*chunk);
    let marks = bytes.simd_eq(u8x16::splat(quote)) | bytes.simd_eq(u8x16::splat(b'\\'));
    let low = if NON_ASCII {
        // As signed numbers, the bytes from 0x80 up are below a space too.
        i8x16::from_array(chunk.map(u8::cast_signed)).simd_lt(i8x16::splat(0x20)).to_bitmask()
    } else {
        bytes.min(u8x16::splat(0x1F)).simd_eq(bytes).to_bitmask()
    };
    marks.to_bitmask() | low
}

/// Copies `source` up to the first `quote`, backslash or control byte, and returns how far
/// that is. Whole chunks are stored and the excess cut off, which beats a `memcpy` call
/// for the short strings that most documents are made of.
#[inline(always)]
pub fn copy_plain<const NON_ASCII: bool>(source: &[u8], quote: u8, out: &mut Vec<u8>) -> usize {
    let mut rest = source;
    while let Some((chunk, after)) = rest.split_first_chunk::<LANES>() {
        let stops = stops::<NON_ASCII>(chunk, quote);
        let before = out.len();
        out.extend_from_slice(chunk);
        if stops != 0 {
            let plain = stops.trailing_zeros() as usize;
            out.truncate(before + plain);
            return source.len() - rest.len() + plain;
        }
        rest = after;
    }
    let is_plain = |byte: &&u8| {
        !matches!(**byte, 0..0x20 | b'\\') && **byte != quote && (!NON_ASCII || byte.is_ascii())
    };
    let plain = rest.iter().take_while(is_plain).count();
    out.extend_from_slice(&rest[..plain]);
    source.len() - rest.len() + plain
}
