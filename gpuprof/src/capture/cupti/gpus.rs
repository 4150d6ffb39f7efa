//! Finds NVML's device for each of CUPTI's.

use rustc_hash::FxHashSet;

use crate::{
    capture::sink::RecordBuffer,
    recording::{Device, Record},
};

/// Far above any key that NVML's devices get.
const FIRST_OWN_KEY: u32 = 1 << 24;
const MOST_DEVICES: usize = 1024;

/// What is known of a GPU from inside one process.
#[derive(Clone, Default)]
pub struct Identity {
    pub name: Option<String>,
    /// It starts with `GPU-`, even for a MIG instance.
    pub uuid: Option<String>,
}

#[derive(Default)]
pub struct Gpus {
    known: Vec<Device>,
    /// Whether NVML has listed its devices, or failed to.
    pub is_listed: bool,
    numbers: FxHashSet<String>,
}

impl Gpus {
    pub fn add_reading(&mut self, record: &Record) {
        self.is_listed |= matches!(record, Record::Device(_) | Record::Note(_));
        if let Record::Device(device) = record
            && self.known.iter().all(|other| other.index != device.index)
        {
            self.add(device.clone());
        }
    }

    fn add(&mut self, device: Device) {
        self.numbers.insert(device.number());
        self.known.push(device);
    }

    /// Returns a [`Device::index`]. A GPU that NVML does not know gets a record of its own.
    pub fn key(&mut self, ordinal: u32, identity: &Identity, sink: &mut RecordBuffer) -> u32 {
        let with_uuid =
            |uuid: &String| self.known.iter().find(|device| device.uuid.get(4..) == uuid.get(4..));
        let found = match &identity.uuid {
            Some(uuid) => with_uuid(uuid),
            None => self
                .known
                .iter()
                .find(|device| device.uuid.is_empty() && device.cuda_number == Some(ordinal)),
        };
        let is_only = |device: &&Device| {
            self.known.len() == 1
                && device.cuda_number.is_none()
                && (device.uuid.is_empty() || identity.uuid.is_none())
        };
        if let Some(device) = found.or(self.known.first().filter(is_only)) {
            return device.index;
        }

        if let Some(last) = self.known.get(MOST_DEVICES) {
            return last.index;
        }
        let is_free = |number: &u32| !self.numbers.contains(&number.to_string());
        let number = (ordinal..u32::MAX).find(is_free).unwrap_or(ordinal);
        let uuid = identity.uuid.clone().unwrap_or_default();
        if number != ordinal || self.known.iter().any(|device| device.cuda_number.is_none()) {
            sink.note(format!(
                "GPU {number} is gpuprof's own number for cuda:{ordinal}, which NVML does not list"
            ));
        }
        let index = FIRST_OWN_KEY + self.known.len() as u32;
        let name = identity.name.clone().unwrap_or(Device::UNNAMED.into());
        let device = Device { index, name, uuid, cuda_number: Some(number), ..Device::default() };
        sink.push(Record::Device(device.clone()));
        self.add(device);
        index
    }
}
