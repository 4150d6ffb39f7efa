//! The stacks of a synthetic program, shaped like those of a PyTorch job.

use gpuprof::records::{Frame, FrameKind, Stack};

const PACKAGES: &str = "/opt/venv/lib/python3.12/site-packages";
const FUNCTIONS: u64 = 3000;
const NATIVE_FUNCTIONS: u64 = 4000;
/// A line that calls an operator is sampled in many places under it.
const STACKS_PER_LINE: usize = 6;
const KERNELS: u64 = 200;

/// The same numbers in every run.
pub struct Random(u64);

impl Random {
    pub fn new() -> Self {
        Self(0x9e37_79b9_7f4a_7c15)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) % limit
    }

    /// Favours the first: a hundredth of them get a fifth of the picks.
    pub fn pick<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        let even = self.below(1 << 30) as f64 / f64::from(1 << 30);
        &all[(even.powi(3) * all.len() as f64) as usize]
    }
}

/// What one kind of thread runs.
pub struct Program {
    /// Where it is sampled.
    pub samples: Vec<Stack>,
    /// Where it launches kernels.
    pub launches: Vec<Stack>,
    pub all_reduce: Stack,
    root: Stack,
}

impl Program {
    pub fn new(name: &str, [samples, launches]: [usize; 2], random: &mut Random) -> Self {
        let root = Stack::default().push(python("<module>", "/srv/job/train.py", 400));
        let root = root.push(python(name, "/srv/job/train.py", 200));
        // A tree, since stacks share their callers.
        let mut callers = vec![(0..6).fold(root.clone(), |stack, _| call(&stack, random))];
        while callers.len() < samples / STACKS_PER_LINE / 4 {
            let caller = &callers[random.below(callers.len() as u64) as usize];
            // Native code calls back into Python, as autograd does.
            let is_called_back = random.below(10) == 0;
            let caller = if is_called_back {
                chain(caller, FrameKind::Native, random)
            } else {
                caller.clone()
            };
            callers.push((0..=random.below(4)).fold(caller, |stack, _| call(&stack, random)));
        }
        let line = |random: &mut Random| {
            call(&callers[random.below(callers.len() as u64) as usize], random)
        };
        let mut stacks = Vec::new();
        while stacks.len() < samples {
            let line = line(random);
            let first = stacks.len();
            let operator = chain(&line, FrameKind::Native, random);
            stacks.extend([line, chain(&operator, FrameKind::Linux, random)]);
            stacks.resize_with(first + STACKS_PER_LINE, || {
                chain(&operator, FrameKind::Native, random)
            });
        }
        let launch = |_| {
            let name = format!("elementwise_kernel_{}", random.below(KERNELS));
            let file = format!("void at::native::{name}<4, float>(int, float*)").into();
            let call = into_native(&line(random), random).push(cuda("cuLaunchKernel"));
            call.push(Frame {
                kind: FrameKind::Kernel,
                name: name.into(),
                file,
                line: 0,
                folders: 0,
            })
        };
        let launches = (0..launches).map(launch).collect();
        let all_reduce = root
            .push(cuda("cuLaunchKernel"))
            .push(Frame::named(FrameKind::Kernel, "ncclDevKernel_AllReduce"));
        Self { samples: stacks, launches, all_reduce, root }
    }

    pub fn own_line(&self, function: &str, line: u32) -> Stack {
        self.root.push(python(function, "/srv/job/data.py", line.into()))
    }

    /// A line that waits, or makes one driver call.
    pub fn place(&self, number: usize, function: Option<&str>) -> Stack {
        let line = self.samples[number * STACKS_PER_LINE].to_python_line();
        function.map_or_else(|| line.clone(), |function| line.push(cuda(function)))
    }
}

fn python(name: &str, file: &str, line: u64) -> Frame {
    Frame {
        kind: FrameKind::Python,
        name: name.into(),
        file: file.into(),
        line: line as u32,
        folders: 0,
    }
}

fn cuda(function: &str) -> Frame {
    Frame::named(FrameKind::Cuda, function)
}

/// One function in five is the user's own.
fn call(caller: &Stack, random: &mut Random) -> Stack {
    let function = random.below(FUNCTIONS);
    let file = match function % 5 {
        0 => format!("/srv/job/models/part_{}.py", function % 200),
        _ => format!("{PACKAGES}/torch/nn/modules/part_{}.py", function % 200),
    };
    let line = function / 200 * 40 + 1 + random.below(12);
    caller.push(python(&format!("forward_{function}"), &file, line))
}

/// Through a binding and the dispatcher, to an operator.
fn into_native(line: &Stack, random: &mut Random) -> Stack {
    chain(&chain(line, FrameKind::Native, random), FrameKind::Native, random)
}

/// Two to nine frames.
fn chain(caller: &Stack, kind: FrameKind, random: &mut Random) -> Stack {
    let first = random.below(NATIVE_FUNCTIONS / 10) * 10;
    (first..first + 2 + first / 10 % 8).fold(caller.clone(), |stack, function| {
        stack.push(match kind {
            FrameKind::Linux => Frame::named(kind, format!("handle_fault_{}", function % 300)),
            _ => Frame::native(
                Some(format!("at::_ops::operator_{function}::redispatch").into()),
                Some(format!("{PACKAGES}/torch/lib/libtorch_cpu.so").into()),
            ),
        })
    })
}
