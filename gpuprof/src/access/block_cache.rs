//! Caches small reads that go through a helper. Naming PyTorch's kernels takes thousands of them,
//! close together.

use std::{cell::RefCell, io, num::NonZeroUsize};

use lru::LruCache;

pub const BLOCK_BYTES: usize = 32 << 10;
const MAX_BLOCKS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

thread_local! {
    /// By the file's id and the block's position in it.
    static BLOCKS: RefCell<LruCache<(u64, u64), Vec<u8>>> = RefCell::new(LruCache::new(MAX_BLOCKS));
}

/// Fills `into` as far as the file goes. `fetch` reads the file itself, bypassing this cache.
pub fn read(
    file_id: u64,
    into: &mut [u8],
    position: u64,
    fetch: impl Fn(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<usize> {
    let fetch_block = |start| -> io::Result<_> {
        let mut block = vec![0; BLOCK_BYTES];
        let length = fetch(&mut block, start)?;
        block.truncate(length);
        Ok(block)
    };
    BLOCKS.with_borrow_mut(|blocks| {
        let mut filled = 0;
        while filled < into.len() {
            let next = position.saturating_add(filled as u64);
            let skipped = next as usize % BLOCK_BYTES;
            let start = next - skipped as u64;
            let block = blocks.try_get_or_insert((file_id, start), || fetch_block(start))?;
            let rest = block.get(skipped..).unwrap_or_default();
            let length = rest.len().min(into.len() - filled);
            into[filled..][..length].copy_from_slice(&rest[..length]);
            filled += length;
            if block.len() < BLOCK_BYTES {
                break;
            }
        }
        Ok(filled)
    })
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
