//! PyTorch's operators, as native stacks show them.

/// Each call of an operator goes through `at::_ops::NAME_OVERLOAD::call`.
const SCOPE: &str = "at::_ops::";
const METHODS: [&str; 2] = ["::call", "::redispatch"];
/// The overloads in lower case, last first, of the operators that use NVIDIA's libraries.
const OVERLOADS: [&str; 2] = ["_out", "_dtype"];

/// The operator's name, as `torch.profiler` gives it, if this demangled function dispatches one.
pub fn operator_of_function(function: &str) -> Option<String> {
    let rest = function.strip_prefix(SCOPE)?;
    let name = METHODS.iter().find_map(|method| rest.strip_suffix(method))?;
    // No operator has a capital letter, and most overloads start with one.
    let name = match name.find(|letter: char| letter.is_ascii_uppercase()) {
        Some(capital) => name[..capital].rsplit_once('_')?.0,
        None => name,
    };
    let name = OVERLOADS.iter().fold(name, |name, end| name.strip_suffix(end).unwrap_or(name));
    Some(format!("aten::{name}"))
}

#[cfg(test)]
mod tests {
    use super::operator_of_function;

    #[test]
    fn an_operator_is_named_without_its_overload() {
        for (function, operator) in [
            ("at::_ops::mm::call", Some("aten::mm")),
            ("at::_ops::addmm_dtype_out::redispatch", Some("aten::addmm")),
            ("at::_ops::add__Tensor::call", Some("aten::add_")),
            ("at::_ops::convolution_backward::call", Some("aten::convolution_backward")),
            ("at::native::matmul", None),
        ] {
            assert_eq!(operator_of_function(function).as_deref(), operator);
        }
    }
}
