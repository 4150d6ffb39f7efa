//! Checks the bindings, our constants and the simulated NVML against NVIDIA's own header.

use std::{fs, mem::offset_of, path::Path, process::Command};

use nvml_wrapper_sys::bindings as sys;

use super::{
    gpm::PaddedRequest, process_list::NOT_AVAILABLE, process_utilization::REQUEST_VERSION,
};
use crate::recording::{COMPUTE_MODES, THROTTLE_REASONS};

use crate::tools;

/// The header's names for the values that recordings hold as NVML gave them.
const RECORDED: [(&str, &str); 12] = [
    ("default", "NVML_COMPUTEMODE_DEFAULT"),
    ("exclusive thread", "NVML_COMPUTEMODE_EXCLUSIVE_THREAD"),
    ("prohibited", "NVML_COMPUTEMODE_PROHIBITED"),
    ("exclusive process", "NVML_COMPUTEMODE_EXCLUSIVE_PROCESS"),
    (
        "a clock setting",
        "nvmlClocksEventReasonApplicationsClocksSetting | nvmlClocksEventReasonDisplayClockSetting",
    ),
    ("the power cap", "nvmlClocksEventReasonSwPowerCap"),
    ("a hardware slowdown", "nvmlClocksThrottleReasonHwSlowdown"),
    ("another GPU's clock", "nvmlClocksEventReasonSyncBoost"),
    ("heat", "nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown"),
    ("the power supply", "nvmlClocksThrottleReasonHwPowerBrakeSlowdown"),
    ("the board's limit", "nvmlClocksEventReasonBoardLimit"),
    ("the reliability limit", "nvmlClocksEventReasonReliability"),
];

fn field_condition(name: &str, field: &str, offset: usize, size: usize) -> String {
    let has_offset = format!("__builtin_offsetof({name}, {field}) == {offset}");
    format!("{has_offset} && sizeof((({name} *)0)->{field}) == {size}")
}

/// C conditions that a struct of the bindings has the header's offsets, and sizes of fields.
macro_rules! fields {
    ($name:ident: $($field:ident)*) => {{
        // SAFETY: these structs hold only numbers and raw pointers.
        let value: sys::$name = unsafe { std::mem::zeroed() };
        let name = stringify!($name);
        vec![$(
            field_condition(
                name,
                stringify!($field),
                offset_of!(sys::$name, $field),
                size_of_val(&value.$field),
            ),
        )*]
    }};
}

/// The same, and that it has the header's size.
macro_rules! layout {
    ($name:ident: $($field:ident)*) => {{
        let size = format!("sizeof({}) == {}", stringify!($name), size_of::<sys::$name>());
        [fields!($name: $($field)*), vec![size]].concat()
    }};
}

/// The bindings were generated from an older header, so what gpuprof uses must not have changed.
fn struct_conditions() -> Vec<String> {
    let metrics = offset_of!(sys::nvmlGpmMetricsGet_t, metrics);
    [
        layout!(nvmlUtilization_t: gpu memory),
        layout!(nvmlMemory_t: total free used),
        layout!(nvmlMemory_v2_t: version total reserved free used),
        layout!(nvmlPciInfo_t: busIdLegacy domain bus device pciDeviceId pciSubSystemId busId),
        layout!(nvmlProcessInfo_v1_t: pid usedGpuMemory),
        layout!(nvmlProcessInfo_t: pid usedGpuMemory gpuInstanceId computeInstanceId),
        layout!(nvmlProcessUtilizationSample_t: pid timeStamp smUtil),
        layout!(nvmlProcessUtilizationInfo_v1_t: pid timeStamp smUtil),
        layout!(nvmlProcessesUtilizationInfo_t:
            version processSamplesCount lastSeenTimeStamp procUtilArray),
        layout!(nvmlGpmSupport_t: version isSupportedDevice),
        layout!(nvmlGpmMetric_t: metricId nvmlReturn value metricInfo),
        fields!(nvmlGpmMetricsGet_t: version numMetrics sample1 sample2),
        vec![
            format!("__builtin_offsetof(nvmlGpmMetricsGet_t, metrics) == {metrics}"),
            format!("sizeof(nvmlGpmMetricsGet_t) <= {}", size_of::<PaddedRequest>()),
        ],
    ]
    .concat()
}

fn constant_conditions() -> Vec<String> {
    let in_header = |name| RECORDED.iter().find(|known| known.0 == name).expect(name).1;
    let recorded = (0..).zip(COMPUTE_MODES).chain(THROTTLE_REASONS);
    let constants = recorded.map(|(value, name)| (in_header(name), value)).chain([
        ("(unsigned long long)NVML_VALUE_NOT_AVAILABLE", NOT_AVAILABLE),
        ("nvmlProcessesUtilizationInfo_v1", REQUEST_VERSION.into()),
        ("NVML_GPM_SUPPORT_VERSION", sys::NVML_GPM_SUPPORT_VERSION.into()),
        ("NVML_GPM_METRICS_GET_VERSION", sys::NVML_GPM_METRICS_GET_VERSION.into()),
    ]);
    constants.map(|(name, value)| format!("({name}) == {value}ull")).collect()
}

/// The machine code of a C file.
fn compile(file: &Path, flags: &[&str]) -> Vec<u8> {
    let object = tempfile::NamedTempFile::new().unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-c", "-D_GNU_SOURCE", "-DNVML_NO_UNVERSIONED_FUNC_DEFS", "-o"]);
    let outcome = compiler.arg(object.path()).arg(file).args(flags).output().unwrap();
    assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
    fs::read(object).unwrap()
}

#[test]
fn the_constants_and_structs_in_use_are_those_of_nvidias_header() {
    let Some(header) = tools::tool("headers/nvml.h") else { return };
    let conditions = constant_conditions().into_iter().chain(struct_conditions());
    let assertions =
        conditions.map(|condition| format!("_Static_assert({condition}, {condition:?});\n"));
    let file = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    fs::write(&file, String::from_iter(assertions)).unwrap();
    compile(file.path(), &["-include", header.to_str().unwrap()]);
}

/// A wrong prototype does not compile, and a wrong offset or constant changes the code.
#[test]
fn the_simulated_nvml_compiles_to_the_same_code_with_nvidias_header() {
    let Some(header) = tools::tool("headers/nvml.h") else { return };
    let real = [&format!("-DNVIDIAS_HEADER={header:?}"), "-Werror=missing-prototypes"];
    let files =
        fs::read_dir(tools::source("tests/simulated_gpu")).unwrap().map(|file| file.unwrap());
    let is_part = |name: &str| name.starts_with("nvml") && name.ends_with(".c");
    let parts = Vec::from_iter(files.filter(|file| is_part(&file.file_name().to_string_lossy())));
    assert!(!parts.is_empty());
    for part in parts.iter().map(fs::DirEntry::path) {
        assert!(compile(&part, &[]) == compile(&part, &real), "{part:?} differs");
    }
}
