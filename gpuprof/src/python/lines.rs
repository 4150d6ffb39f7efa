//! Decodes CPython's three formats of line table.

#[derive(Clone, Copy, Debug)]
pub enum LineFormat {
    /// Up to 3.9: pairs of a step in the bytecode and the step in line that takes effect there.
    Increments,
    /// 3.10: pairs of a length of bytecode and the step to its line.
    Ranges,
    /// From 3.11: entries of varying size, which also hold columns.
    Locations,
}

/// Instructions after this many changes of line have no line.
const MAX_RANGES: usize = 1 << 17;

/// The line of each range of a code object's bytecode.
#[derive(Debug)]
pub struct Lines {
    first_line: u32,
    /// Each range's end, as a byte offset, and its line. A range with no line takes the previous
    /// one's.
    ranges: Vec<(u32, u32)>,
}

impl Lines {
    /// `table` may be torn or cut short. `is_whole` says that it was not cut.
    pub fn decode(format: LineFormat, first_line: u32, table: &[u8], is_whole: bool) -> Self {
        let mut ranges: Vec<(u32, u32)> = Vec::new();
        let mut end = 0u32;
        let mut line = first_line;
        let mut add = |length: u32, line: u32| {
            end = end.saturating_add(length);
            let is_full = ranges.len() == MAX_RANGES;
            match ranges.last_mut() {
                _ if is_full => {}
                Some(last) if last.1 == line => last.0 = end,
                _ if length > 0 => ranges.push((end, line)),
                _ => {}
            }
        };
        let pairs = table.as_chunks().0.iter().map(|&[length, step]| (length.into(), step as i8));
        match format {
            LineFormat::Increments => {
                for (length, step) in pairs {
                    add(length, line);
                    line = line.wrapping_add_signed(step.into());
                }
                if is_whole {
                    add(u32::MAX, line);
                }
            }
            LineFormat::Ranges => {
                for (length, step) in pairs {
                    if step != NO_LINE {
                        line = line.wrapping_add_signed(step.into());
                    }
                    add(length, line);
                }
            }
            LineFormat::Locations => {
                // Only an entry's first byte has its top bit set.
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    let Some(step) = location_step(entry) else { break };
                    line = line.wrapping_add_signed(step);
                    add((u32::from(entry[0] & 7) + 1) * 2, line);
                }
            }
        }
        Self { first_line, ranges }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.ranges)
    }

    /// The line of the instruction at this byte offset, if the table reaches that far.
    pub fn line_at(&self, instruction: i32) -> Option<u32> {
        let Ok(offset) = u32::try_from(instruction) else { return Some(self.first_line) };
        let index = self.ranges.partition_point(|&(end, _)| end <= offset);
        self.ranges.get(index).map(|&(_, line)| line)
    }
}

const NO_LINE: i8 = i8::MIN;

/// How far one entry of a location table moves the line.
fn location_step(entry: &[u8]) -> Option<i32> {
    match entry[0] >> 3 & 0xf {
        form @ 10..=12 => Some(i32::from(form) - 10),
        13 | 14 => signed_varint(&entry[1..]),
        _ => Some(0),
    }
}

/// Six bits a byte, lowest first, with bit 6 set on all but the last. Bit 0 is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let length = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)? + 1;
    let value = bytes[..length].iter().rfold(0u32, |high, byte| high << 6 | u32::from(byte & 0x3f));
    let magnitude = (value >> 1) as i32;
    Some(if value & 1 == 0 { magnitude } else { -magnitude })
}
