use gpuprof_common::python::Memory;
use remoteprocess::ProcessMemory;

/// Reads another process without stopping it.
pub struct RemoteMemory(remoteprocess::Process);

impl RemoteMemory {
    pub fn new(pid: u32) -> Self {
        Self(remoteprocess::Process { pid: pid as i32 })
    }
}

impl Memory for RemoteMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read(address as usize, into).ok()
    }
}
