//! Which GPUs a process can see. A tag here is part of the format.

use prost::{Enumeration, Message};

/// What decides CUDA's numbers for the GPUs in one process.
#[derive(Clone, PartialEq, Message)]
pub struct Visibility {
    /// `CUDA_VISIBLE_DEVICES`.
    #[prost(string, optional, tag = "1")]
    pub visible_devices: Option<String>,
    /// `CUDA_DEVICE_ORDER`.
    #[prost(string, optional, tag = "2")]
    pub device_order: Option<String>,
    /// Whether those are only the values that it was started with, which it may have changed.
    #[prost(bool, tag = "3")]
    pub is_from_start: bool,
    /// A [`DeviceAccess`].
    #[prost(enumeration = "DeviceAccess", tag = "4")]
    pub reach: i32,
    /// With [`DeviceAccess::Listed`], each [`Device::minor`](super::Device::minor) that it has a device file for.
    #[prost(uint32, repeated, tag = "5")]
    pub minors: Vec<u32>,
}

impl Visibility {
    /// Its variables, in words.
    pub(crate) fn variables(&self) -> String {
        let list =
            self.visible_devices.as_ref().map_or(" is not set".into(), |list| format!("={list}"));
        let order = self.device_order.as_ref().map(|order| format!(", CUDA_DEVICE_ORDER={order}"));
        format!("CUDA_VISIBLE_DEVICES{list}{}", order.unwrap_or_default())
    }
}

/// Which cards a process may open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum DeviceAccess {
    /// Its cgroup may hide some.
    Unknown = 0,
    /// Those that the recorder may.
    Same = 1,
    /// Those in its container's own `/dev`.
    Listed = 2,
}
