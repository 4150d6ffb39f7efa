//! Spares a helper most small reads. Naming PyTorch's kernels takes thousands, close together.

use std::{cell::RefCell, collections::VecDeque, io};

pub const BLOCK_BYTES: usize = 32 << 10;
const MOST_BLOCKS: usize = 32;

thread_local! {
    /// The last one used comes first.
    static BLOCKS: RefCell<VecDeque<Block>> = const { RefCell::new(VecDeque::new()) };
}

struct Block {
    file: u64,
    start: u64,
    bytes: Vec<u8>,
}

/// Fills `into` as far as the file goes. `fetch` reads the file that has the number `file`.
pub fn read(
    file: u64,
    into: &mut [u8],
    position: u64,
    fetch: impl Fn(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < into.len() {
        let next = position.saturating_add(filled as u64);
        let skipped = next as usize % BLOCK_BYTES;
        let start = next - skipped as u64;
        let known = BLOCKS.with_borrow_mut(|blocks| {
            blocks
                .remove(blocks.iter().position(|block| (block.file, block.start) == (file, start))?)
        });
        let block = match known {
            Some(block) => block,
            None => {
                let mut bytes = vec![0; BLOCK_BYTES];
                let length = fetch(&mut bytes, start)?;
                bytes.truncate(length);
                Block { file, start, bytes }
            }
        };
        let rest = block.bytes.get(skipped..).unwrap_or_default();
        let length = rest.len().min(into.len() - filled);
        into[filled..][..length].copy_from_slice(&rest[..length]);
        filled += length;
        let is_last = block.bytes.len() < BLOCK_BYTES;
        BLOCKS.with_borrow_mut(|blocks| {
            blocks.truncate(MOST_BLOCKS - 1);
            blocks.push_front(block);
        });
        if is_last {
            break;
        }
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::{BLOCK_BYTES, read};

    #[test]
    fn reads_cross_blocks_and_end_with_their_own_file() {
        for (file, period) in [(1, 251), (2, 241)] {
            let bytes =
                Vec::from_iter((0..2 * BLOCK_BYTES + 9).map(|index| (index % period) as u8));
            let from = |position: usize| bytes.get(position..).unwrap_or_default();
            for position in [0, BLOCK_BYTES - 7, 5, 2 * BLOCK_BYTES - 1, bytes.len(), 1 << 40] {
                let mut got = [0; 100];
                let fetch = |into: &mut [u8], start| from(start as usize).read(into);
                let length = read(file, &mut got, position as u64, fetch).unwrap();
                assert_eq!(got[..length], from(position)[..from(position).len().min(100)]);
            }
        }
    }
}
