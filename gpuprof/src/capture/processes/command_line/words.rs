//! What stays of a command line: the program, its script or module, the names of flags, numbers,
//! and paths that exist.
//!
//! After one dash only the first letter is surely a name, so `-pabc` gives `-p***`. A value shaped like
//! a flag is taken for one. A title from `setproctitle` keeps its first word.

use crate::frameworks::launchers::runs_module;
use crate::{
    frameworks::multiprocessing_helper,
    text::{MASK, file_name},
};

/// Python's one-letter options that take no value.
const SWITCHES: &str = "bBdEiIOPqRsSuvx";

type Exists<'a> = &'a mut dyn FnMut(&str) -> bool;

pub fn mask(command: &[String], exists: Exists<'_>) -> Vec<String> {
    let mut words = Vec::from_iter(command.iter().map(String::as_str));
    // A process that has given itself a title has all its words in the first.
    let title = words.first().filter(|first| first.contains(char::is_whitespace) && !exists(first));
    let Some(title) = title.map(|title| Vec::from_iter(title.split(char::is_whitespace))) else {
        return mask_words(&words, exists);
    };
    let length = title.len();
    words.splice(..1, title);
    let mut masked = mask_words(&words, exists);
    let title = masked[..length].join(" ");
    masked.splice(..length, [title]);
    masked
}

/// One word for each.
fn mask_words(words: &[&str], exists: Exists<'_>) -> Vec<String> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let mut masked = vec![program.to_string()];
    if is_name(file_name(program)) && file_name(program).starts_with("python") {
        masked.extend(mask_interpreter_words(arguments, exists));
    }
    let mut awaits_module = masked.last().is_some_and(|last| runs_module(last));
    let start = masked.len();
    for (index, word) in words.iter().enumerate().skip(start) {
        let flag = Some(words[index - 1]).filter(|last| index > start && takes_value(last));
        let is_module = awaits_module && matches!(flag, Some("-m" | "--module")) && is_name(word);
        awaits_module &= !is_module && !word.ends_with(".py");
        masked.push(match is_module {
            true => word.to_string(),
            false => mask_argument(word, flag.is_some(), exists),
        });
    }
    masked
}

/// Python's own options, up to and with its script, module or code.
fn mask_interpreter_words(arguments: &[&str], exists: Exists<'_>) -> Vec<String> {
    let mut masked = Vec::new();
    let mut arguments = arguments.iter();
    while let Some(&word) = arguments.next() {
        let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
            masked.push(word.into());
            break;
        };
        let rest = letters.trim_start_matches(|letter| SWITCHES.contains(letter));
        let (option, attached) = match rest.split_at_checked(1) {
            _ if rest.is_empty() => {
                masked.push(word.into());
                continue;
            }
            Some((option @ ("m" | "c" | "W" | "X"), attached)) => (option, attached),
            _ if word == "--check-hash-based-pycs" => ("", ""),
            _ => {
                masked.push(mask_argument(word, false, exists));
                continue;
            }
        };
        let mask_option = |value: &str| match (option, multiprocessing_helper(value)) {
            ("m", _) => value.into(),
            ("c", Some(helper)) => format!("from {helper} import {MASK}"),
            _ => MASK.to_owned(),
        };
        if attached.is_empty() {
            masked.push(word.into());
            masked.extend(arguments.next().copied().map(mask_option));
        } else {
            masked.push(word[..word.len() - attached.len()].to_owned() + &mask_option(attached));
        }
        if ["m", "c"].contains(&option) {
            break;
        }
    }
    masked
}

fn takes_value(word: &str) -> bool {
    let is_long = word.strip_prefix("--").is_some_and(is_name);
    is_long || word.len() == 2 && word.strip_prefix('-').is_some_and(is_name)
}

fn mask_argument(word: &str, follows_flag: bool, exists: Exists<'_>) -> String {
    if takes_value(word) || ["-", "--"].contains(&word) {
        return word.into();
    }
    let name_length = match word.split_once('=') {
        Some((name, _)) if takes_value(name) => name.len() + 1,
        // A setting, as Hydra and `env` take them. A flag's value may hold a `=`, and base64 ends in some.
        Some((name, value))
            if is_name(name.trim_start_matches(['+', '~']))
                && !follows_flag
                && !value.trim_start_matches('=').is_empty() =>
        {
            name.len() + 1
        }
        // In `-pabc`, the letters may be the value of `-p`.
        _ if word.get(..2).is_some_and(takes_value) => 2,
        _ => 0,
    };
    let (name, value) = word.split_at(name_length);
    let is_kept = value.is_empty() || value.split(',').all(is_number) || exists(value);
    [name, if is_kept { value } else { MASK }].concat()
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each))
}

fn is_number(text: &str) -> bool {
    text.contains(|each: char| each.is_ascii_digit())
        && text.replace('_', "").parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    fn masked(command: &str) -> String {
        let words = Vec::from_iter(command.split('|').map(String::from));
        super::mask(&words, &mut |path| path.starts_with("/real")).join("|")
    }

    #[test]
    fn values_go_in_each_spelling() {
        for command in [
            "python|gone.py|--a|SECRET|--b=SECRET|-c|SECRET|-dSECRET|-e=SECRET|+f.g=SECRET|SECRET",
            "python3.12|-uB|-W|SECRET|-XSECRET|-um|pkg.train|-m|SECRET|--|SECRET",
            "python|-mpkg|SECRET",
            "python|-c|SECRET|SECRET",
            "python|-IcSECRET|SECRET",
            "python|-|SECRET",
            "python|--check-hash-based-pycs|SECRET|gone.py",
            "python|-c|from multiprocessing.spawn import SECRET|--multiprocessing-fork",
            "python|/bin/torchrun|--rdzv-id|SECRET|-m|pkg.train|-m|SECRET",
            "python|-m|torch.distributed.run|/real/train.py|-m|SECRET",
            "bash|-c|SECRET",
            "/real/my env/python|job.py|SECRET",
        ] {
            for secret in ["abc", "a b", "/no/such", "YWJj==", "1.2.3.4", "nan", "é"] {
                let masked = masked(&command.replace("SECRET", secret));
                assert_eq!(masked, command.replace("SECRET", "***"), "{secret}");
            }
        }
        assert_eq!(masked("a|--pass|ab=cd|--x y|-pab=cd"), "a|--pass|***|***|-p***");
    }

    #[test]
    fn numbers_and_paths_stay() {
        let command = "a|--lr|1e-4|-1|-j8|--gpus=0,1|n=1_000|/real|--in=/real/a=b|-I/real||--x=";
        assert_eq!(masked(command), command);
    }

    #[test]
    fn a_title_is_a_command_line() {
        assert_eq!(masked("python job.py --db abc -n 2||abc"), "python job.py --db *** -n 2||***");
        assert_eq!(masked("VLLM::Worker_TP3"), "VLLM::Worker_TP3");
        assert_eq!(masked(" |abc"), " |***");
    }
}
