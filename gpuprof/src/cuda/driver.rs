//! Recognises the driver's file, and formats the UUIDs that it gives.

use crate::probes::LIBCUDA;

pub fn is_driver(file_name: &str) -> bool {
    LIBCUDA.matches(file_name)
}

/// Formats a GPU's UUID as NVML does.
pub fn uuid(bytes: &[u8]) -> Option<String> {
    let hex = format!("{:032x}", u128::from_be_bytes(*bytes.first_chunk()?));
    Some(format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-")))
}
