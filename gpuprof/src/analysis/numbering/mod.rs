//! Works out CUDA's numbers for the GPUs in one process. Where that is not certain, it says so.
//!
//! UUIDs in `CUDA_VISIBLE_DEVICES` are certain, though of MIG instances only the first. Indexes are
//! certain under `PCI_BUS_ID` order or if all cards are one model. They are not with mixed cards, MIG,
//! MPS or a cgroup that may hide cards; but a list of one, with a context on one GPU, is `cuda:0`.
//! A context on a GPU that the list hides shows that the list changed after CUDA read it. Other such
//! changes cannot be seen.

use std::collections::BTreeMap;

use crate::recording::{Device, DeviceAccess, Metric, Visibility};

const BY_BUS: &str = "PCI_BUS_ID";

/// What one process calls one GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ordinal {
    /// The N of `cuda:N`.
    Is(u32),
    /// The process cannot use this GPU.
    Hidden,
    /// It cannot be known, for this reason.
    Unknown(&'static str),
}

type Outcome<T> = Result<T, &'static str>;

/// The ordinal of each of `devices`, which must be all there are, by [`Device::index`].
///
/// `held` has the index of each GPU on which the process is known to have had a context.
pub fn cuda_ordinals(
    visibility: &Visibility,
    devices: &[Device],
    held: &[u32],
) -> BTreeMap<u32, Ordinal> {
    let names_one = visibility.visible_devices.as_ref().is_some_and(|list| !list.contains(','));
    let (order, rest) = match (visible_in_order(visibility, devices), held) {
        // With only one GPU to choose from, the one in use is the first.
        (_, &[gpu]) if devices.len() == 1 && visibility.reach() == DeviceAccess::Same => {
            (vec![gpu], Ok(()))
        }
        _ if visibility.is_from_start => {
            (Vec::new(), Err("its variables may have changed since it started"))
        }
        ((_, Err(_)), &[gpu]) if names_one => (vec![gpu], Ok(())),
        ((order, Ok(())), _) if held.iter().any(|gpu| !order.contains(gpu)) => {
            (Vec::new(), Err("CUDA_VISIBLE_DEVICES was changed after CUDA had started"))
        }
        (found, _) => found,
    };
    let ordinal = |device: &Device| match order.iter().position(|&gpu| gpu == device.index) {
        Some(place) => Ordinal::Is(place as u32),
        None => rest.map_or_else(Ordinal::Unknown, |()| Ordinal::Hidden),
    };
    devices.iter().map(|device| (device.index, ordinal(device))).collect()
}

/// CUDA's first GPUs, as far as they are certain, and why there may be more.
fn visible_in_order(visibility: &Visibility, devices: &[Device]) -> (Vec<u32>, Outcome<()>) {
    let all = enumerate(visibility, devices);
    let Some(list) = &visibility.visible_devices else {
        return (all.clone().unwrap_or_default(), all.map(drop));
    };
    let entries: Vec<_> = list.split(',').collect();
    let mut order = Vec::new();
    for entry in &entries {
        let found = match entry.parse::<i64>() {
            _ if entry.is_empty() || *entry == "NoDevFiles" => Ok(None),
            Ok(..0) => Ok(None),
            _ if is_uuid(entry) != is_uuid(entries[0]) => {
                Err("CUDA_VISIBLE_DEVICES mixes indexes and UUIDs")
            }
            Ok(index) => {
                all.as_ref().map(|all| all.get(index as usize).copied()).map_err(|why| *why)
            }
            Err(_) if !order.is_empty() && list.contains("MIG-") => {
                Err("drivers differ in how many MIG instances they show")
            }
            Err(_) if is_uuid(entry) => find_by_uuid(entry, visibility, devices),
            Err(_) => Err("CUDA_VISIBLE_DEVICES is not well formed"),
        };
        match found {
            Ok(Some(gpu)) if order.contains(&gpu) => {
                return (Vec::new(), Err("CUDA_VISIBLE_DEVICES names a GPU twice"));
            }
            Ok(Some(gpu)) => order.push(gpu),
            // CUDA ignores all that follows an entry which names no GPU.
            Ok(None) => break,
            Err(why) => return (order, Err(why)),
        }
    }
    (order, Ok(()))
}

fn is_uuid(entry: &str) -> bool {
    entry.starts_with("GPU-") || entry.starts_with("MIG-")
}

fn find_by_uuid(prefix: &str, visibility: &Visibility, devices: &[Device]) -> Outcome<Option<u32>> {
    let is_named =
        |device: &&Device| device.uuid.to_lowercase().starts_with(&prefix.to_lowercase());
    let sees_all = visibility.reach() == DeviceAccess::Same
        && devices.iter().all(|device| !device.uuid.is_empty() && !device.is_partitioned);
    match Vec::from_iter(devices.iter().filter(is_named))[..] {
        [device] if device.is_partitioned => Err("CUDA chooses among the card's MIG instances"),
        [device] => Ok(Some(device.index)),
        [] if sees_all => Ok(None),
        [] => Err("CUDA_VISIBLE_DEVICES names a GPU that NVML does not show here"),
        _ => Err("a UUID in CUDA_VISIBLE_DEVICES is too short to name one GPU"),
    }
}

/// The cards that the process may open, in the order that indexes refer to.
fn enumerate(visibility: &Visibility, devices: &[Device]) -> Outcome<Vec<u32>> {
    let with_minor = |&minor: &u32| devices.iter().find(|device| device.minor == Some(minor));
    let mut cards: Vec<_> = match visibility.reach() {
        DeviceAccess::Same => devices.iter().collect(),
        DeviceAccess::Listed => Option::from_iter(visibility.minors.iter().map(with_minor))
            .ok_or("its container has GPUs that NVML does not show here")?,
        DeviceAccess::Unknown => return Err("its cgroup may hide some cards"),
    };
    if cards.iter().any(|card| card.is_partitioned || card.instance.is_some()) {
        return Err("with MIG on, only a UUID is certain");
    } else if cards.iter().any(|card| card.serves_mps) {
        return Err("an MPS server can renumber the cards");
    }
    let is_one_model = cards
        .windows(2)
        .all(|pair| pair[0].name == pair[1].name && pair[0].memory_bytes == pair[1].memory_bytes);
    let is_by_bus = visibility.device_order.as_deref() == Some(BY_BUS);
    let is_unnamed = |card: &&Device| card.gap(Metric::Name).is_some();
    if cards.len() > 1 {
        if cards.iter().any(|card| card.pci_address.is_empty())
            || !is_by_bus && cards.iter().any(is_unnamed)
        {
            return Err("NVML does not tell enough of each card");
        } else if !is_by_bus && !is_one_model {
            return Err("the cards differ, and CUDA puts first the one that it thinks fastest");
        }
    }
    cards.sort_by_key(|card| card.pci_address.to_uppercase());
    Ok(cards.iter().map(|card| card.index).collect())
}

#[cfg(test)]
mod tests;
