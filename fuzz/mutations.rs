//! Changes that keep an input's structure. Most changes of bytes never get past the first check.

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

/// A number that is near `old`, small, or at the edge of some type.
fn number(old: u64, random: &mut Rng) -> u64 {
    match random.u8(..6) {
        0 => random.u64(..26),
        1 => old.wrapping_add_signed(random.i64(-2..3)),
        2 => old.wrapping_mul(random.u64(..2000)),
        3 => random.u64(..) >> random.u32(..64),
        _ => u64::MAX >> random.choice([0, 0, 1, 2, 11, 32, 33]).unwrap_or(0),
    }
}

/// Changes, drops, repeats or adds a field of a protobuf message, or of one within it.
pub fn protobuf(message: &[u8], depth: u32, random: &mut Rng) -> Option<Vec<u8>> {
    let mut rest = message;
    let mut fields = Vec::new();
    while !rest.is_empty() {
        let key = decode_varint(&mut rest).ok()?;
        let (value, length) = match key & 7 {
            0 => (decode_varint(&mut rest).ok()?, 0),
            2 => (0, decode_varint(&mut rest).ok()?),
            5 => (0, 4),
            _ => return None,
        };
        fields.push((key, value, rest.split_off(..length as usize)?.to_vec()));
    }
    let at = random.choice(0..fields.len())?;
    let to = random.usize(..fields.len());
    match (random.u8(..12), fields[at].0 & 7) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(to, fields[at].clone()),
        // The first two levels are a batch and its entries.
        (2 | 3, _) if depth >= 2 => {
            fields.push((random.u64(1..12) << 3, number(0, random), vec![]))
        }
        (_, 0) => fields[at].1 = number(fields[at].1, random),
        (_, 2) => fields[at].2 = protobuf(&fields[at].2, depth + 1, random)?,
        _ => {
            let floats = [0.0, -1.0, 1e-30, 1e9, f32::MAX, f32::INFINITY, f32::NAN];
            fields[at].2 = random.choice(floats)?.to_le_bytes().into();
        }
    }
    let mut changed = Vec::new();
    for (key, value, bytes) in fields {
        encode_varint(key, &mut changed);
        match key & 7 {
            0 => encode_varint(value, &mut changed),
            2 => encode_varint(bytes.len() as u64, &mut changed),
            _ => {}
        }
        changed.extend(bytes);
    }
    Some(changed)
}

/// Changes a number that is written in digits.
pub fn decimal(text: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut runs = Vec::from_iter(text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    let numbers = (0..runs.len()).filter(|&at| runs[at][0].is_ascii_digit());
    let at = random.choice(Vec::from_iter(numbers))?;
    let new = number(str::from_utf8(runs[at]).ok()?.parse().unwrap_or(0), random);
    // A trace's times are microseconds, and are kept as nanoseconds.
    let new = format!("{}{}", random.choice(["", "", "-"])?, new / random.choice([1, 1000])?);
    runs[at] = new.as_bytes();
    Some(runs.concat())
}

/// Changes an aligned word.
pub fn word(bytes: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut changed = bytes.to_vec();
    let word = random.choice(changed.as_chunks_mut().0)?;
    *word = number(u64::from_le_bytes(*word), random).to_le_bytes();
    Some(changed)
}
