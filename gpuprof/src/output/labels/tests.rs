use super::*;

#[test]
fn a_label_parses_back_to_the_category_of_its_node() {
    use FrameKind::*;
    let device = Device::default();
    let process = Process::default();
    let detail = Detail::default();
    let frames = [
        (Python, "step (a.py:3)", Category::Python),
        (Collector, "[python] step", Category::Python),
        (Operator, "[op] step", Category::Operator),
        (Native, "[native] step (a.py)", Category::Native),
        (Linux, "[linux] step", Category::Linux),
        (Cuda, "[cuda] step", Category::Cuda),
        (Ioctl, "[ioctl] step", Category::Cuda),
        (Object, "[object] step", Category::Cuda),
        (Kernel, "[kernel] step", Category::Kernel),
        (Failure, "[failed] step", Category::Failed),
        (Inferred, "[inferred] step", Category::Other),
        (Gap, "[step]", Category::Other),
        (NativeGap, "[step]", Category::Other),
    ];
    let check = |step: Node<'_>, category| {
        let label = node(step);
        assert_eq!(Category::of_node(step), category, "{label}");
        assert_eq!(Category::of_label(&label, |label| without_ids(label) != label), category);
    };
    for (kind, label, category) in frames {
        let step = Frame { file: "/src/a.py".into(), line: 3, ..Frame::named(kind, "step") };
        assert_eq!(frame(&step), label);
        check(Node::Frame(&step), category);
    }
    check(Node::Gpu(&device, GpuTimeSource::Measured), Category::Gpu);
    check(Node::Process(&process), Category::Other);
    check(Node::Wait(Activity::WaitingForGil), Category::Wait);
    check(Node::Wait(Activity::Unknown), Category::Other);
    check(Node::Copy(&detail), Category::Memory);
    check(Node::Memory(None), Category::Memory);
    check(Node::Holder(None), Category::Device);
    check(Node::Mark("memset"), Category::Memory);
    check(Node::Mark("idle"), Category::Idle);
    check(Node::Mark("not measured"), Category::Other);
}
