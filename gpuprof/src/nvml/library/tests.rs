//! Holds what gpuprof and the simulated NVML believe of NVML against NVIDIA's own header.

use std::{fs, path::Path, process::Command};

use super::abi::{CONSTANTS, FUNCTIONS, STRUCTS};
use crate::recording::{COMPUTE_MODES, THROTTLE_REASONS};

use crate::tools;

pub struct Struct {
    pub name: &'static str,
    pub in_c: &'static str,
    pub size: usize,
    /// Each with its offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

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

fn type_in_c(name: &str) -> String {
    if let Some(target) = name.strip_prefix("*mut ") {
        return type_in_c(target) + " *";
    }
    match name {
        "c_char" => "char",
        "u32" => "unsigned int",
        "u64" => "unsigned long long",
        "Handle" => "nvmlDevice_t",
        "GpmSample" => "nvmlGpmSample_t",
        _ => STRUCTS.iter().find(|each| each.name == name).expect(name).in_c,
    }
    .into()
}

fn beliefs() -> Vec<String> {
    let modes = (0..).zip(COMPUTE_MODES);
    let recorded = modes
        .chain(THROTTLE_REASONS)
        .map(|(value, name)| (RECORDED.iter().find(|known| known.0 == name).expect(name).1, value));
    let constants = CONSTANTS.iter().copied().chain(recorded);
    let mut beliefs =
        Vec::from_iter(constants.map(|(name, value)| format!("({name}) == {value}ull")));
    for Struct { in_c, size, fields, .. } in STRUCTS {
        beliefs.push(format!("sizeof({in_c}) == {size}"));
        for (field, offset, size) in *fields {
            beliefs.push(format!("__builtin_offsetof({in_c}, {field}) == {offset}"));
            beliefs.push(format!("sizeof((({in_c} *)0)->{field}) == {size}"));
        }
    }
    for (name, arguments) in FUNCTIONS {
        let arguments = Vec::from_iter(arguments.iter().map(|name| type_in_c(name))).join(", ");
        let arguments = if arguments.is_empty() { "void" } else { &arguments };
        beliefs.push(format!(
            "__builtin_types_compatible_p(__typeof__({name}), unsigned int({arguments}))"
        ));
    }
    beliefs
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
fn our_constants_structs_and_prototypes_are_those_of_nvidias_header() {
    let Some(header) = tools::tool("headers/nvml.h") else { return };
    let assertions =
        beliefs().into_iter().map(|belief| format!("_Static_assert({belief}, {belief:?});\n"));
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
