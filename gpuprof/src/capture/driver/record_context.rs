//! Where the parts of this stage write their records.

use crate::capture::sink::RecordBuffer;

/// Where to write what happens to a process at one moment.
pub struct RecordContext<'a> {
    /// Its key.
    pub process: u32,
    pub time: u64,
    pub sink: &'a mut RecordBuffer,
}
