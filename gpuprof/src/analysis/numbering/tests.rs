use super::{Ordinal, cuda_ordinals};
use crate::recording::{Device, DeviceAccess, Instance, Visibility};

/// Cards of these models. NVML lists them against the order of the bus.
fn cards(models: &str) -> Vec<Device> {
    let card = |(index, model): (u32, char)| Device {
        index,
        name: model.into(),
        uuid: format!("GPU-a{index}ff"),
        pci_address: format!("00000000:{:02X}:00.0", 0xb0 - index * 0x20),
        minor: Some(index + 4),
        ..Default::default()
    };
    (0..).zip(models.chars()).map(card).collect()
}

fn seeing(list: Option<&str>) -> Visibility {
    Visibility {
        visible_devices: list.map(String::from),
        reach: DeviceAccess::Same.into(),
        ..Default::default()
    }
}

/// A character for each GPU: its ordinal, `-` if it is hidden, or `?`.
fn numbers(visibility: &Visibility, devices: &[Device], held: &[u32]) -> String {
    let show = |ordinal| match ordinal {
        Ordinal::Is(number) => number.to_string(),
        Ordinal::Hidden => "-".into(),
        Ordinal::Unknown(_) => "?".into(),
    };
    cuda_ordinals(visibility, devices, held).into_values().map(show).collect()
}

#[test]
fn each_form_of_the_list_on_like_and_on_mixed_cards() {
    for (list, like, mixed) in [
        (None, "210", "???"),
        (Some(""), "---", "---"),
        (Some("-1"), "---", "---"),
        (Some("2,0"), "0-1", "???"),
        (Some("0,7,1"), "--0", "???"),
        (Some("0,0"), "???", "???"),
        (Some("0, 1"), "??0", "???"),
        (Some("GPU-a1ff,GPU-A0"), "10-", "10-"),
        (Some("GPU-a1,GPU-b,GPU-a0"), "-0-", "-0-"),
        (Some("GPU-a,GPU-a1"), "???", "???"),
        (Some("GPU-a1,0"), "?0?", "?0?"),
    ] {
        assert_eq!(numbers(&seeing(list), &cards("AAA"), &[]), like, "{list:?}");
        assert_eq!(numbers(&seeing(list), &cards("ABA"), &[]), mixed, "{list:?}");
        let by_bus = Visibility { device_order: Some("PCI_BUS_ID".into()), ..seeing(list) };
        assert_eq!(numbers(&by_bus, &cards("ABA"), &[]), like, "{list:?}");
    }
}

#[test]
fn cards_that_a_container_or_a_cgroup_hides_are_not_counted() {
    let within = |minors: &[u32]| Visibility {
        reach: DeviceAccess::Listed.into(),
        minors: minors.into(),
        ..seeing(None)
    };
    assert_eq!(numbers(&within(&[4, 6]), &cards("ABA"), &[]), "1-0");
    assert_eq!(numbers(&within(&[4, 9]), &cards("AAA"), &[]), "???");

    let confined = |list| Visibility { reach: DeviceAccess::Unknown.into(), ..seeing(Some(list)) };
    assert_eq!(numbers(&confined("0,1"), &cards("AAA"), &[1]), "???");
    assert_eq!(numbers(&confined("GPU-a2,GPU-a0"), &cards("AAA"), &[]), "1-0");
}

#[test]
fn a_context_settles_a_list_of_one_and_exposes_a_late_change() {
    assert_eq!(numbers(&seeing(Some("0")), &cards("ABA"), &[1]), "-0-");
    assert_eq!(numbers(&seeing(Some("0")), &cards("AAA"), &[1]), "???");
    let at_start = Visibility { is_from_start: true, ..seeing(None) };
    assert_eq!(numbers(&at_start, &cards("AAA"), &[1]), "???");
    assert_eq!(numbers(&at_start, &cards("A"), &[0]), "0");
}

#[test]
fn under_mig_and_mps_only_uuids_count() {
    let mut devices = cards("AAA");
    devices[0].is_partitioned = true;
    (devices[2].instance, devices[2].uuid) = (Some(Instance::default()), "MIG-77".into());
    assert_eq!(numbers(&seeing(Some("1")), &devices, &[]), "???");
    assert_eq!(numbers(&seeing(Some("MIG-77")), &devices, &[]), "--0");

    let mut devices = cards("AA");
    devices[1].serves_mps = true;
    assert_eq!(numbers(&seeing(None), &devices, &[1]), "??");
}
