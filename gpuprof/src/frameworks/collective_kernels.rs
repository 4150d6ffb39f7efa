//! Tells the kernels that talk to other GPUs by their names.

use crate::{recording::Frame, text::file_name};

/// A word of the name, or a run of words, starts with one of these. Case and `_` do not count.
const COLLECTIVES: [&str; 9] = [
    "allgather",
    "allreduce",
    "alltoall",
    "crossdevicereduce",
    "deepep",
    "msccl",
    "nccl",
    "nvshmem",
    "reducescatter",
];
/// Inductor names a kernel after the graph nodes that it came from, but the kernel only computes.
const GENERATED: [&str; 7] = [
    "triton_for_fused",
    "triton_per_fused",
    "triton_poi_fused",
    "triton_red_fused",
    "triton_spl_fused",
    "triton_tem_fused",
    "triton_unk_fused",
];

/// A kernel with no name is told by its library's.
pub fn is_collective(kernel: &Frame) -> bool {
    let library = || file_name(&kernel.file).trim_start_matches("lib");
    let name = if kernel.name.is_empty() { library() } else { &kernel.name };
    let has_part_at = |at: usize| {
        COLLECTIVES.iter().any(|part| {
            let letters = name.bytes().skip(at).filter(|&letter| letter != b'_');
            letters.map(|letter| letter.to_ascii_lowercase()).take(part.len()).eq(part.bytes())
        })
    };
    !GENERATED.iter().any(|start| name.starts_with(start)) && word_starts(name).any(has_part_at)
}

/// In `snake_case` or `CamelCase`.
fn word_starts(name: &str) -> impl Iterator<Item = usize> {
    let pairs = std::iter::once(b'_').chain(name.bytes()).zip(name.bytes());
    pairs.enumerate().filter_map(|(at, (before, letter))| {
        let is_start = !before.is_ascii_alphabetic() || letter.is_ascii_uppercase();
        (is_start && letter != b'_').then_some(at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::FrameKind;

    #[test]
    fn a_collectives_name_inside_another_does_not_make_a_kernel_one() {
        let is = |name: &str| is_collective(&Frame::named(FrameKind::Kernel, name));
        for name in [
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            "vllm::cross_device_reduce_1stage",
            "c10d::one_shot_all_reduce_kernel",
            "oneShotAllReduceKernel",
            "triton_all_gather_kernel",
        ] {
            assert!(is(name), "{name}");
        }
        for name in [
            "triton_poi_fused_all_reduce_0",
            "triton_red_fused_all_gather_into_tensor_sum_3",
            "triton_per_fused_mean_reduce_scatter_tensor_1",
            "triton_tem_fused_all_reduce_mm_2",
            "small_reduce_kernel",
            "syncClear",
        ] {
            assert!(!is(name), "{name}");
        }
        let unnamed =
            Frame { file: "/lib/libnccl.so.2".into(), ..Frame::named(FrameKind::Kernel, "") };
        assert!(is_collective(&unnamed));
    }
}
