//! PyTorch's operators and autograd's nodes, as native stacks show them.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

/// Each call of an operator goes through `at::_ops::NAME_OVERLOAD::call`.
const SCOPE: &str = "at::_ops::";
const METHODS: [&str; 2] = ["::call", "::redispatch"];
/// The overloads in lower case, up to any word with a capital and without a last `_out`.
const OVERLOADS: &str = "\
    a all array atol_rtol_float atol_rtol_tensor b beta bin_ct bins_tensor ccol_row_value \
    ccol_row_value_size center comp_plain_value comp_plain_value_size correction crow_col_value \
    crow_col_value_size decimals deprecated dim dim_dtype dim_int dim_max dim_min dim_values dims \
    dtype dtype_layout dx eigenvalues float float_float fullcoverage generator grad_input \
    indexing indices_size input int int_bins low low_dtype low_generator low_generator_dtype m \
    memory_format msg n_scalar no_stats ntonly ord_str other other_scalar out_ out_mode \
    out_rcond_tensor out_tol_tensor output output_mask p_str padding padding_idx periodic \
    periodic_alpha periodic_alpha_beta rcond_tensor result scalar scalararray scalarint \
    scalarrayarray scalarrayint sections self self_int self_scalar sign source sparse_dim src \
    stable start start_step step str_ord tensor_indices_or_sections tensor_lr tensor_qparams \
    tensorarray tensorarrayint tol_tensor two unary using_ints value value_reduce values \
    values_stable vec x x_scalar";
/// The schemas, as `NAME` or `NAME.OVERLOAD`, that those would cut in the wrong place.
const EXCEPTIONS: &str = "\
    _add_batch_dim _assert_scalar _cast_Byte _cast_Char _cast_Double _cast_Float _cast_Half \
    _cast_Int _cast_Long _cast_Short _fake_quantize_per_tensor_affine_cachemask_tensor_qparams \
    _flash_attention_forward.quantized _foreach_sign _functional_assert_scalar _nested_get_values \
    _remove_batch_dim _scaled_dot_product_flash_attention.quantized \
    _sparse_compressed_tensor_with_dims _sparse_coo_tensor_with_dims _sparse_mm.reduce _values \
    affine_grid_generator bernoulli.p cudnn_affine_grid_generator dense_dim dequantize.tensors \
    gru.data linalg_eigh.eigvals linalg_inv_ex.inverse lstm.data matrix_H \
    mkldnn_linear_backward_input moveaxis.intlist movedim.intlist norm_except_dim numpy_T \
    quantize_per_tensor.tensors random_.from random_.to rnn_relu.data rnn_tanh.data \
    scatter.reduce scatter.reduce_out scatter_.reduce sparse_coo_tensor.indices \
    sparse_coo_tensor.size sparse_dim split.sizes take_along_dim take_along_dim.out \
    tensor_split.indices to.device unique_dim";

const GENERATED_NODES: &str = "torch::autograd::generated::";
/// A collective is `NAME` and then the type of device, in this scope.
const COLLECTIVES: &str = "c10d::ops::(anonymous namespace)::";
/// Other functions that a trace has an operator for. A stack does not name a custom one's class.
const OTHERS: [(&str, &str); 6] = [
    ("torch::autograd::AccumulateGrad::apply", "torch::autograd::AccumulateGrad"),
    ("torch::autograd::CopyBackwards::apply", "torch::autograd::CopyBackwards"),
    ("torch::autograd::CopySlices::apply", "torch::autograd::CopySlices"),
    ("(anonymous namespace)::THPFunction_apply", "autograd.Function"),
    ("THPFunction_apply", "autograd.Function"),
    ("torch::autograd::PyNode::apply", "autograd.Function backward"),
];

/// The operator's name, as `torch.profiler` gives it, if this demangled function dispatches one.
pub fn operator_of_function(function: &str) -> Option<String> {
    let rest = function.strip_prefix(SCOPE)?;
    let name = METHODS.iter().find_map(|method| rest.strip_suffix(method))?;
    Some(format!("aten::{}", without_overload(name)))
}

/// As [`operator_of_function`], but also for collectives and the nodes of the autograd graph.
pub(super) fn operator_or_node(function: &str) -> Option<String> {
    if let Some(node) = function.strip_prefix(GENERATED_NODES) {
        return node.strip_suffix("::apply").map(String::from);
    }
    if let Some(collective) = function.strip_prefix(COLLECTIVES) {
        let name = ["CUDA", "CPU"].iter().find_map(|device| collective.strip_suffix(device))?;
        return Some(format!("c10d::{name}"));
    }
    let other = OTHERS.iter().find(|(known, _)| *known == function);
    other.map(|&(_, name)| name.into()).or_else(|| operator_of_function(function))
}

fn without_overload(joined: &str) -> &str {
    static KNOWN: LazyLock<FxHashSet<&str>> = LazyLock::new(|| OVERLOADS.split(' ').collect());
    static NAMES: LazyLock<FxHashMap<String, &str>> = LazyLock::new(|| {
        let name = |schema: &'static str| schema.split_once('.').map_or(schema, |(name, _)| name);
        EXCEPTIONS.split(' ').map(|schema| (schema.replace('.', "_"), name(schema))).collect()
    });
    if let Some(name) = NAMES.get(joined) {
        return name;
    }
    let name = before(joined, |rest| rest.starts_with(|first: char| first.is_ascii_uppercase()));
    before(name.strip_suffix("_out").unwrap_or(name), |rest| KNOWN.contains(rest))
}

/// `name` up to the first underscore that an overload follows.
fn before(name: &str, is_overload: impl Fn(&str) -> bool) -> &str {
    let end = name.match_indices('_').find(|&(index, _)| is_overload(&name[index + 1..]));
    end.map_or(name, |(index, _)| &name[..index])
}

#[cfg(test)]
mod tests {
    use super::{operator_of_function, operator_or_node};

    #[test]
    fn an_operator_is_named_as_a_trace_names_it() {
        for (function, operator) in [
            ("at::_ops::mm::call", Some("aten::mm")),
            ("at::_ops::addmm_dtype_out::redispatch", Some("aten::addmm")),
            ("at::_ops::add__Tensor::call", Some("aten::add_")),
            ("at::_ops::sum_dim_IntList::call", Some("aten::sum")),
            ("at::_ops::take_along_dim::call", Some("aten::take_along_dim")),
            ("torch::autograd::generated::MmBackward0::apply", Some("MmBackward0")),
            ("torch::autograd::generated::MmBackward0_apply_functional", None),
            ("c10d::ops::(anonymous namespace)::allreduce_CUDA", Some("c10d::allreduce_")),
            ("at::native::matmul", None),
        ] {
            assert_eq!(operator_or_node(function).as_deref(), operator);
        }
    }

    #[test]
    fn each_of_pytorchs_schemas_loses_its_overload_and_no_more() {
        let path = "torch-cuda/lib/python3.12/site-packages/torchgen/packaged/ATen/native/\
                    native_functions.yaml";
        let Some(path) = crate::tools::tool(path) else { return };
        let text = std::fs::read_to_string(path).unwrap();
        let schemas =
            text.lines().filter_map(|line| line.strip_prefix("- func: ")?.split_once('('));
        let schemas = Vec::from_iter(schemas.map(|(schema, _)| schema));
        assert!(schemas.len() > 2000);
        for schema in schemas {
            let function = format!("at::_ops::{}::call", schema.replace('.', "_"));
            let name = schema.split('.').next().unwrap();
            assert_eq!(operator_of_function(&function), Some(format!("aten::{name}")), "{schema}");
        }
    }
}
