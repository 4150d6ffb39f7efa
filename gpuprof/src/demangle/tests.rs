use std::{io::Write, process::Command};

use object::{Object, ObjectSymbol};
use proptest::prelude::*;

use super::{Detail, cpp};
use crate::tools;

const LONGEST: usize = 256 << 10;

fn full(symbol: &str) -> Option<String> {
    cpp(symbol, Detail::Full, LONGEST)
}

/// `c++filt` leaves out the space in `> >` after an empty pack, and the comma before one stays.
fn tidied(name: &str) -> String {
    name.replace(" >", ">").replace(", ,", ",")
}

fn by_cxxfilt(symbols: &[&str]) -> Vec<String> {
    let mut list = tempfile::NamedTempFile::new().unwrap();
    list.write_all(symbols.join("\n").as_bytes()).unwrap();
    let mut cxxfilt = Command::new("c++filt");
    let output = cxxfilt.arg("--no-verbose").stdin(list.reopen().unwrap()).output().unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(tidied).collect()
}

const SAMPLES: [&str; 20] = [
    "_Z1fPFviERA3_KiM1AKFvvEMS4_iPA2_A3_f",
    "_Z1fIJifEEvDpOT_",
    "_Z1fIiJEEvT_DpT0_",
    "_Z1fIRiEvOT_",
    "_Z1fIiEPFvvET_",
    "_Z1fILm3ELb1ELin2ELN1a4ModeE2EEvv",
    "_Z1fIiEDTcl1gfp_EET_",
    "_Z1fIiENSt9enable_ifIXsrSt7is_sameIT_fE5valueEvE4typeEv",
    "_Z1fIiEvP1AIXsr1BIT_EE5valueEE",
    "_Z1fILi2EEvP1AIXplT_Li1EEE",
    "_Z1fIXadL_ZN1a1gEiEEEvv",
    "_Z1fDv4_f",
    "_ZN1AIiEC2ERKS0_",
    "_ZN1AD0Ev",
    "_ZNK1AcvT_IiEEv",
    "_ZNO1AltIiEEbT_",
    "_ZN12_GLOBAL__N_11fB5cxx11ESs",
    "_ZZ1fIiEvT_ENKUlS0_E0_clIfEEDaS0_",
    "_ZZ1fvE1x_0",
    "_ZThn8_N1A1fEv",
];

#[test]
fn each_construct_reads_as_in_cxxfilt() {
    for (symbol, expected) in SAMPLES.iter().zip(by_cxxfilt(&SAMPLES)) {
        assert_eq!(full(symbol).as_deref().map(tidied), Some(expected), "{symbol}");
    }
}

#[test]
fn a_name_alone_has_no_signature_and_plain_numbers() {
    let name = |symbol| cpp(symbol, Detail::Name, LONGEST).unwrap();
    assert_eq!(name("_Z1fILm3ELN1a4ModeE2EEiT_"), "f<3, 2>");
    assert_eq!(name("_ZZ1fiENKUlvE_clEv"), "f(int)::{lambda()#1}::operator()");
}

#[test]
fn pytorchs_symbols_read_as_in_cxxfilt() {
    let library = "torch-cuda/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so";
    let Some(library) = tools::tool(library) else { return };
    let file = object::ReadCache::new(std::fs::File::open(library).unwrap());
    let file = object::File::parse(&file).unwrap();
    let functions = file.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text);
    let symbols =
        functions.step_by(20).filter_map(|symbol| symbol.name().ok()?.split(['.', '@']).next());
    let symbols = Vec::from_iter(symbols.filter(|symbol| symbol.starts_with("_Z")));

    let mut different = Vec::new();
    for (symbol, expected) in symbols.iter().zip(by_cxxfilt(&symbols)) {
        if expected != *symbol && tidied(&full(symbol).expect(symbol)) != expected {
            different.push(symbol);
        }
    }
    // The rest are such as the destructors of lambdas, which `c++filt` names wrongly.
    assert!(symbols.len() > 2000 && different.len() * 100 < symbols.len(), "{different:#?}");
}

/// A substitution's code, as `S_` or `S1A_`.
fn substitution(index: u32) -> String {
    let digit = |value| char::from_digit(value, 36).unwrap().to_ascii_uppercase();
    format!("S{}{}_", digit((index - 1) / 36), digit((index - 1) % 36))
}

#[test]
fn hostile_symbols_are_refused_on_a_small_stack() {
    let deep = |part: &str| format!("_Z1fI{}iEvv", part.repeat(10_000));
    let mut symbols =
        Vec::from(["P", "J", "St1aI", "FZ", "Z", "A_", "NUl", "Xng", "XL_Z1gI"].map(deep));
    // Each type is the one before it twice, and none has any text.
    let twice = |index| format!("DpFv{0}{0}T_E", substitution(index));
    let silent = |levels| {
        format!("_Z1fIJEEv1a1b1c{}", String::from_iter((1..levels).map(|level| twice(3 * level))))
    };
    assert_eq!(full(&silent(5)).unwrap(), "void f<>(a, b, c)");
    symbols.push(silent(30));
    // One parses flat but prints deep, and one is its own argument.
    symbols.push(format!("_ZN{}E", "1a".repeat(10_000)));
    symbols.push("_Z1fIPT_EvT_".into());

    let refuse_all = move || {
        for symbol in symbols {
            assert_eq!(full(&symbol), None, "{symbol:.60}");
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(refuse_all).unwrap().join().unwrap();
}

proptest! {
    #[test]
    fn a_damaged_symbol_never_panics_or_overruns(
        first in prop::sample::select(&SAMPLES[..]),
        second in prop::sample::select(&SAMPLES[..]),
        cuts in [0..40usize, 0..40],
        between in "[0-9A-Za-z_é]{0,3}",
    ) {
        let start = first.get(..cuts[0]).unwrap_or(first);
        let symbol = [start, &between, second.get(cuts[1]..).unwrap_or("")].concat();
        for detail in [Detail::Name, Detail::Full] {
            prop_assert!(cpp(&symbol, detail, 40).is_none_or(|name| name.len() <= 40));
        }
    }
}
