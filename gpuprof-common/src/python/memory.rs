/// Another process's address space.
pub trait Memory {
    /// Fills `into` from `address`, or fails as a whole.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    /// Reads one word.
    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        let mut word = 0;
        self.read(address, bytemuck::bytes_of_mut(&mut word))?;
        Some(word)
    }
}
