//! Reads and patches a recording's bytes, by the format's documented tags.

use prost::Message;

use super::Contents;

#[derive(Message)]
struct Batch {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(message, optional, tag = "1")]
    segment: Option<Segment>,
    #[prost(string, optional, tag = "2")]
    text: Option<String>,
    #[prost(message, optional, tag = "3")]
    stack: Option<Stack>,
    #[prost(message, optional, tag = "7")]
    note: Option<Note>,
    #[prost(message, optional, tag = "9")]
    wait: Option<Wait>,
    #[prost(message, optional, tag = "20")]
    source: Option<Source>,
}

#[derive(Message)]
struct Segment {
    #[prost(uint64, tag = "2")]
    unix_origin: u64,
}

#[derive(Message)]
struct Stack {
    #[prost(uint32, tag = "1")]
    caller: u32,
    #[prost(uint32, tag = "3")]
    name: u32,
}

#[derive(Message)]
struct Note {
    #[prost(string, tag = "2")]
    text: String,
}

#[derive(Message)]
struct Wait {
    #[prost(message, required, tag = "1")]
    site: Site,
}

#[derive(Message)]
struct Site {
    #[prost(uint32, tag = "2")]
    stack: u32,
    #[prost(int32, tag = "3")]
    activity: i32,
}

#[derive(Message)]
struct Source {
    #[prost(string, tag = "1")]
    file: String,
    #[prost(uint32, tag = "2")]
    first_line: u32,
    #[prost(string, repeated, tag = "3")]
    lines: Vec<String>,
}

/// What [`Contents::read`] gives, with none of gpuprof's code.
pub fn decode_by_tags(file: &[u8]) -> Contents {
    let mut contents = Contents::default();
    let mut texts = vec![String::new()];
    let mut stacks = vec![Vec::new()];
    for entry in unpacked_frames(file).flat_map(|frame| Batch::decode(&*frame).unwrap().entries) {
        texts.extend(entry.text);
        contents.notes.extend(entry.note.map(|note| note.text));
        if let Some(Stack { caller, name }) = entry.stack {
            let frame = texts[name as usize].clone();
            stacks.push([&[frame], &stacks[caller as usize][..]].concat());
        }
        if let Some(Wait { site }) = entry.wait {
            contents.waits.push((site.activity, stacks[site.stack as usize].clone()));
        }
        if let Some(Source { file, first_line, lines }) = entry.source {
            contents.add_source(file, first_line, lines);
        }
    }
    contents
}

/// Each whole frame of a recording, decompressed.
pub fn unpacked_frames(file: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut rest = file.get(12..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (length, after) = rest.split_first_chunk()?;
        let (frame, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        rest = after;
        Some(zstd::decode_all(frame).unwrap())
    })
}

/// The recording as a host would have made it whose clock was so many seconds ahead.
pub fn with_clock_ahead(file: &[u8], seconds: f64) -> Vec<u8> {
    let mut changed = file[..12].to_vec();
    let mut rest = &file[12..];
    while let Some((length, frames)) = rest.split_first_chunk() {
        let frame;
        (frame, rest) = frames.split_at(u32::from_le_bytes(*length) as usize);
        let mut plain = zstd::decode_all(frame).unwrap();
        if let Some(Segment { unix_origin }) =
            Batch::decode(&*plain).unwrap().entries.remove(0).segment
        {
            let ahead = unix_origin.strict_add_signed((seconds * 1e9) as i64);
            let [old, new] =
                [unix_origin, ahead].map(|unix_origin| Segment { unix_origin }.encode_to_vec());
            let at = plain.windows(old.len()).position(|bytes| bytes == old).unwrap();
            plain[at..][..old.len()].copy_from_slice(&new);
        }
        let frame = zstd::encode_all(&*plain, 1).unwrap();
        changed.extend([&(frame.len() as u32).to_le_bytes(), &*frame].concat());
    }
    changed
}
