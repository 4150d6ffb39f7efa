//! Turns a kernel's symbol into a name that can be read.

mod demangled;
mod shorten;

use shorten::{MAX_SHORT_LENGTH, with_distinctive_words, without_scopes};

use crate::{
    demangle::{self, Detail},
    recording::{Frame, FrameKind},
    text,
};

/// The most bytes in a symbol, and in the name that it gives.
const MAX_LENGTH: usize = 32 << 10;

/// The kernel's frame, with the short name and the full one. `symbol` may be demangled already.
pub fn kernel_frame(symbol: &str) -> Frame {
    let symbol = &*text::cut(symbol.into(), MAX_LENGTH);
    if !symbol.starts_with("_Z") {
        let short = demangled::shorten(symbol);
        return Frame { file: symbol.into(), ..Frame::named(FrameKind::Kernel, short) };
    }
    let bare = demangle::cpp(symbol, Detail::Name, MAX_LENGTH).map(|name| without_scopes(&name));
    let short = bare.clone().filter(|name| name.len() <= MAX_SHORT_LENGTH);
    let short = short.or_else(|| abridge(symbol)).or(bare).unwrap_or_else(|| symbol.to_owned());
    let full = demangle::cpp(symbol, Detail::Full, MAX_LENGTH);
    let full = full.unwrap_or_else(|| symbol.to_owned());
    Frame { file: full.into(), ..Frame::named(FrameKind::Kernel, short) }
}

/// The function's own name and the first distinctive words after it. This needs no demangling, which
/// fails on the names that nvcc gives to lambdas.
fn abridge(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_Z")?;
    let is_nested = rest.starts_with('N');
    let mut function = None;
    while let Some((word, after)) = split_word(rest.trim_start_matches(['N', 'L']))
        && (function.is_none() || is_nested)
    {
        (function, rest) = (Some(word), after);
    }
    Some(if rest.starts_with('I') {
        with_distinctive_words(function?, words(rest))
    } else {
        function?.into()
    })
}

/// Takes an identifier, which a symbol writes with its length in front.
fn split_word(text: &str) -> Option<(&str, &str)> {
    let word = text.trim_start_matches(|first: char| first.is_ascii_digit());
    word.split_at_checked(text[..text.len() - word.len()].parse().ok()?)
}

/// The identifiers in part of a symbol, other than scopes.
fn words(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            let before;
            (before, rest) = rest.split_at(rest.find(|letter: char| letter.is_ascii_digit())?);
            let after_number = rest.trim_start_matches(|letter: char| letter.is_ascii_digit());
            let has_two_digits = rest.len() - after_number.len() > 1;
            // Other numbers are values, as in `Li128E`, or count something, as in `S1_` and `S1A_`.
            let is_other = match (before.as_bytes(), after_number.as_bytes()) {
                ([.., b'L', b'a'..=b'z'] | [.., b'L', _, b'n'] | [.., b'_' | b'E'], [b'E', ..]) => {
                    true
                }
                (_, [b'E', next, ..]) => !next.is_ascii_lowercase(),
                _ if after_number.starts_with("_INTERNAL_") => false,
                (_, [b'_', b'_', ..] | [b'_', b'G', b'L', ..]) => false,
                ([.., b'S' | b'T'], [b'_', ..]) => true,
                (_, [b'_', b'a'..=b'z', b'a'..=b'z', b'a'..=b'z', ..]) => !has_two_digits,
                (_, [b'_', ..] | [b'A'..=b'Z', b'_', ..]) => true,
                _ => false,
            };
            let Some((word, after)) = split_word(rest).filter(|_| !is_other) else {
                rest = after_number;
                continue;
            };
            rest = after;
            let is_scope =
                after.trim_start_matches('L').starts_with(|letter: char| letter.is_ascii_digit());
            if !is_scope && word.len() > 2 {
                return Some(word);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::kernel_frame;

    fn short(symbol: &str) -> String {
        kernel_frame(symbol).name.to_string()
    }

    #[test]
    fn a_name_loses_its_scopes_and_parameters_and_the_full_one_keeps_them() {
        let symbol = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEE\
                      St5arrayIPcLm3EEEEviT0_T1_";
        assert_eq!(
            short(symbol),
            "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, 3>>"
        );
        let full = kernel_frame(symbol).file;
        assert!(full.starts_with("void at::native::vectorized_elementwise_kernel<4, at::native::"));
        assert!(full.contains(">(int, "), "{full}");
        assert_eq!(short("_ZN12_GLOBAL__N_14spinEl"), "spin");
        assert_eq!(short("_ZN8__main__3addB2v1B4cw51Ei"), "add");
    }

    #[test]
    fn a_name_that_is_not_mangled_stays_whole() {
        let long = "ampere_sgemm_128x64_nn".repeat(9);
        for name in ["f", "i", "triton_poi_fused_add_0", "_Z", "_Z99short", &long] {
            assert_eq!(short(name), name);
        }
    }

    #[test]
    fn a_long_name_keeps_the_words_that_name_its_operation() {
        let symbol = "_ZN2at6native29vectorized_elementwise_kernelILi128ENS0_13BinaryFunctorIfff\
                      NS0_15binary_internal10MulFunctorIfEEEESt5arrayIPcLm3EELb0EEEviT0_T1_";
        assert_eq!(short(symbol), "vectorized_elementwise_kernel<BinaryFunctor, MulFunctor, …>");
    }

    #[test]
    fn a_demangled_name_gets_the_short_name_of_its_symbol() {
        let pairs = [
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEE\
                 St5arrayIPcLm3EEEEviT0_T1_",
                "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add\
                 <float>, std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>)",
            ),
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi128ENS0_13BinaryFunctorIfff\
                 NS0_15binary_internal10MulFunctorIfEEEESt5arrayIPcLm3EELb0EEEviT0_T1_",
                "void at::native::vectorized_elementwise_kernel<128, at::native::BinaryFunctor\
                 <float, float, float, at::native::binary_internal::MulFunctor<float> >, \
                 std::array<char*, 3ul>, false>(int)",
            ),
            ("_ZN12_GLOBAL__N_14spinEl", "(anonymous namespace)::spin(long)"),
            ("_Z3padILN2at4ModeE2EEvv", "void pad<(at::Mode)2>()"),
        ];
        for (symbol, demangled) in pairs {
            assert_eq!(short(demangled), short(symbol));
            assert_eq!(&*kernel_frame(demangled).file, demangled);
        }
    }

    #[test]
    fn a_symbol_that_cannot_be_demangled_still_gives_its_function() {
        assert_eq!(short("_ZN2at6nativeL6reduceI$$$"), "reduce<…>");
        assert_eq!(&*kernel_frame("_Z6reduce$").file, "_Z6reduce$");
    }
}
