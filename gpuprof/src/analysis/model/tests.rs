use super::{ModelLines, with_model_frames};
use crate::{
    analysis::{Profile, ProfileOptions, StackForm},
    frameworks::Ownership,
    output::labels,
    recording::{Frame, FrameKind, Stack},
};

const SITE: &str = "/env/lib/python3.12/site-packages";

fn python(name: &str, file: &str, line: u32) -> Frame {
    Frame { file: file.into(), line, ..Frame::named(FrameKind::Python, name) }
}

fn native(function: &str) -> Frame {
    Frame::native(Some(function.into()), Some("libtorch_cpu.so".into()))
}

fn stack(outermost_first: impl IntoIterator<Item = Frame>) -> Stack {
    outermost_first.into_iter().fold(Stack::default(), |stack, frame| stack.push(frame))
}

fn recorded() -> Stack {
    stack([
        native("main"),
        python("__call__", "/job/train.py", 3),
        Frame::named(FrameKind::Range, "forward"),
        python("inner", "/usr/lib/python3.12/contextlib.py", 81),
        python("wrapper", &format!("{SITE}/transformers/utils/generic.py"), 9),
        python("encode", &format!("{SITE}/transformers/bert.py"), 7),
        python("_call_impl", &format!("{SITE}/torch/nn/modules/module.py"), 1),
        Frame::named(FrameKind::Module, "Linear"),
        python("forward", &format!("{SITE}/torch/nn/modules/linear.py"), 2),
        native("at::_ops::linear::call"),
        native("at::_ops::addmm::call"),
        native("torch::autograd::VariableType::addmm"),
        native("at::_ops::addmm::redispatch"),
        Frame::named(FrameKind::Cuda, "cuLaunchKernel"),
    ])
}

fn shown(recorded: &Stack, own: &[&str]) -> String {
    let ownership = Ownership::new(own.iter().map(|&choice| choice.into()).collect());
    let options = ProfileOptions { form: StackForm::Model, ownership, ..ProfileOptions::default() };
    labels::stack(&Profile::new(options).shown(with_model_frames(recorded)))
}

#[test]
fn a_model_is_shown_under_the_users_and_other_libraries_lines() {
    assert_eq!(
        shown(&recorded(), &[]),
        "__call__ (train.py:3);[range] forward;encode (transformers/bert.py:7);[module] Linear;\
         [op] aten::linear;[op] aten::addmm;[cuda] cuLaunchKernel"
    );
    let claimed = shown(&recorded(), &["torch.nn.modules.linear"]);
    assert!(claimed.contains("Linear;forward (torch/nn/modules/linear.py:2);[op]"), "{claimed}");
}

#[test]
fn the_analysis_finds_the_same_frames_as_without_the_model() {
    assert_eq!(with_model_frames(&recorded()).hiding_native(), recorded().hiding_native());
}

#[test]
fn a_thread_with_no_python_frames_has_its_operators_or_else_its_native_frames() {
    let recorded = stack([
        native("torch::autograd::generated::MmBackward0::apply"),
        native("at::_ops::mm::call"),
        native("at::_ops::mm::redispatch"),
    ]);
    assert_eq!(shown(&recorded, &[]), "[op] MmBackward0;[op] aten::mm");
    assert_eq!(Profile::default().shown(with_model_frames(&recorded)), recorded);
}

#[test]
fn an_estimate_gets_only_the_frames_that_all_calls_under_it_share() {
    let main = || python("main", "a.py", 1);
    let call = |class: &str, line, operators: [&str; 2]| {
        let outer = [
            main(),
            Frame::named(FrameKind::Range, "step"),
            Frame::named(FrameKind::Module, class),
            python("forward", "a.py", line),
        ];
        let operators = operators.map(|name| Frame::named(FrameKind::ModelOperator, name));
        stack(outer.into_iter().chain(operators).chain([Frame::named(FrameKind::Cuda, "launch")]))
    };
    let calls = [
        call("Block", 5, ["linear", "mm"]),
        call("Block", 5, ["linear", "add"]),
        call("Head", 6, ["relu", "clamp"]),
    ];
    let lines = [5, 6, 0].map(|line| stack([main(), python("forward", "a.py", line)]));
    let found = ModelLines::new(lines.iter(), calls.iter());
    assert_eq!(
        lines.each_ref().map(|line| labels::stack(found.of(line))),
        [
            "main (a.py:1);[range] step;[module] Block;forward (a.py:5);[op] linear",
            "main (a.py:1);[range] step;[module] Head;forward (a.py:6);[op] relu;[op] clamp",
            "main (a.py:1);[range] step;forward (a.py)",
        ]
    );
}
