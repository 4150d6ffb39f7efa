//! Reads strings and bytes objects. Every length comes from the target, so each is bounded.

use gpuprof_common::python::Memory;

use super::versions::Version;

const MAX_CHARACTERS: u64 = 4096;
/// A greater length means that the memory has been reused for something else.
const MAX_BYTES: u64 = 1 << 30;

/// Where an object keeps its length: just after its type.
fn length_field(version: &Version, object: u64) -> u64 {
    object.wrapping_add(u64::from(version.frames.object_type) + 8)
}

/// Reads a `str`. A byte that Python could not decode in a path comes out as `\xNN`.
pub fn read_string(version: &Version, address: u64, memory: &impl Memory) -> Option<String> {
    let length_at = length_field(version, address);
    let full_length = memory.word(length_at)?;
    let length = full_length.min(MAX_CHARACTERS) as usize;
    let state = memory.word(length_at.wrapping_add(16))? as u32 >> version.string_kind_bit;
    let width = state as usize & 7;
    let is_compact = state & 8 != 0;
    let is_ascii = state & 16 != 0;
    if !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let (ascii_header, header) = version.string_headers;
    let start = match (is_compact, is_ascii) {
        (true, true) => address.wrapping_add(ascii_header),
        (true, false) => address.wrapping_add(header),
        (false, _) => memory.word(address.wrapping_add(header))?,
    };
    let mut data = vec![0; length * width];
    memory.read(start, &mut data)?;

    let mut text = String::with_capacity(length);
    for unit in data.chunks_exact(width) {
        let code_point = unit.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte));
        match char::from_u32(code_point) {
            Some(character) => text.push(character),
            None if (0xdc80..=0xdcff).contains(&code_point) => {
                text.push_str(&format!("\\x{:02x}", code_point & 0xff));
            }
            None => text.push_str(&format!("\\u{code_point:04x}")),
        }
    }
    text.extend((full_length > MAX_CHARACTERS).then_some('…'));
    Some(text)
}

/// The address and length of the contents of a `bytes`.
pub fn locate_bytes(version: &Version, address: u64, memory: &impl Memory) -> Option<(u64, usize)> {
    let length_at = length_field(version, address);
    let length = memory.word(length_at).filter(|&length| length <= MAX_BYTES)?;
    Some((length_at.wrapping_add(16), length as usize))
}
