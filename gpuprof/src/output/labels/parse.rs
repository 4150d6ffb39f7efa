//! Reads the parts of a label back, where a folded file leaves nothing else.

use std::borrow::Cow;

use crate::{frameworks::is_python_frame_file, text::file_name};

/// Whether this label is the root of a GPU's time.
pub fn is_gpu(label: &str) -> bool {
    (label.starts_with("GPU ") || label.starts_with("GPUs: ")) && label.ends_with(')')
}

/// The function, file and line of a label that names a Python frame, ours or another tool's.
pub fn python_parts(label: &str) -> Option<(&str, &str, Option<u32>)> {
    let (function, place) = label.strip_suffix(')')?.split_once(" (")?;
    let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    let (file, line) = numbered.map_or((place, None), |(file, line)| (file, Some(line)));
    let has_suffix = is_python_frame_file(file);
    // Installed scripts have no suffix.
    let is_script = line.is_some() && !file_name(file).contains('.');
    (!label.starts_with('[') && (has_suffix || is_script)).then_some((function, file, line))
}

/// Drops ids, ranks and hosts from the label of a process, thread or GPU, so that workers merge.
pub fn without_ids(label: &str) -> Cow<'_, str> {
    let before = |marker| {
        let (name, id) = label.strip_suffix(')')?.rsplit_once(marker)?;
        id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'x').then_some(name)
    };
    if let Some(name) = before(" (pid ") {
        let name = without_rank_and_host(name);
        // A title such as `VLLM::Worker_TP3` is numbered, but `bzip2` and `stage_2.py` are names.
        if name.contains("::") { without_numbers(name).into() } else { name.into() }
    } else if let Some(name) = before(" (tid ") {
        // `threading` puts the function in brackets, and the kernel's name is often the program's.
        let (own, function) = name.split_at(name.find(" (").unwrap_or(name.len()));
        if own.starts_with("python") {
            name.into()
        } else {
            (without_numbers(own) + function).into()
        }
    } else if is_gpu(label)
        && let Some((_, rest)) = label.split_once(": ")
        && let Some((name, basis)) = rest.rsplit_once(" (")
        && without_rank_and_host(name) != name
    {
        format!("GPUs: {} ({basis}", without_rank_and_host(name)).into()
    } else {
        label.into()
    }
}

/// Drops each number that ends a word, and the separator before it.
fn without_numbers(name: &str) -> String {
    let words = name.split_inclusive(|each: char| !each.is_alphanumeric());
    let mut kept = String::new();
    for word in words {
        let (word, joint) =
            word.split_at(word.trim_end_matches(|each: char| !each.is_alphanumeric()).len());
        let letters = word.trim_end_matches(|each: char| each.is_ascii_digit());
        if letters.is_empty() && !word.is_empty() {
            kept.truncate(kept.trim_end_matches(['-', '_', ' ', ':', '/', '#', '.']).len());
        }
        kept.extend([letters, joint]);
    }
    if kept.trim().is_empty() { "worker".into() } else { kept }
}

/// A label up to its rank or its host.
fn without_rank_and_host(label: &str) -> &str {
    let end = [", rank ", ", on "].iter().filter_map(|mark| label.find(mark)).min();
    &label[..end.unwrap_or(label.len())]
}

#[cfg(test)]
mod tests {
    #[test]
    fn workers_lose_their_ids_ranks_and_hosts() {
        for (label, merged) in [
            ("python3.12 stage_2.py (pid 41)", "python3.12 stage_2.py"),
            ("python, rank 3 (pid 41)", "python"),
            ("python, rank 3, on node2 (pid 41)", "python"),
            ("torchrun, on node2 (pid 40)", "torchrun"),
            ("GPU 1: NVIDIA H100, on node2 (measured)", "GPUs: NVIDIA H100 (measured)"),
            ("VLLM::Worker_TP3 (pid 41)", "VLLM::Worker_TP"),
            ("Thread-3 (step2) (tid 7)", "Thread (step2)"),
            ("ThreadPoolExecutor-0_12 (tid 7)", "ThreadPoolExecutor"),
            ("rank 3 (tid 7)", "rank"),
            ("h2d-4-copier (tid 7)", "h2d-copier"),
            ("17 (tid 7)", "worker"),
            ("GPU 1: NVIDIA H100 (measured)", "GPU 1: NVIDIA H100 (measured)"),
            ("layer_2 (a.py:3)", "layer_2 (a.py:3)"),
        ] {
            assert_eq!(super::without_ids(label), merged);
        }
    }
}
