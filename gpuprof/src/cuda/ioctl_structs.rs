//! Reads the structs that ioctls carry.
//!
//! NVIDIA changes them between drivers. The resource manager's requests hold their struct's size,
//! which picks the layout. Those for unified memory do not, so some need the driver's version.
//!
//! A failed ioctl usually returns 0, so its status is read from the struct. A request whose layout is
//! not known shows the operation alone.

use std::ops::Range;

use gpuprof_common::specs::{ArgCapture, ProbeSpec, capture_flag::INDIRECT};
use nix::errno::Errno;

use super::driver::uuid;
use crate::probes::{Pointee, word_at};

#[derive(Clone, Copy)]
enum Field {
    Class,
    Command,
    Size,
    /// The size, less one.
    Limit,
    /// Points to the parameters of the class.
    Parameters,
    /// Which of the heap's functions is meant.
    HeapFunction,
    Uuid,
}

struct Layout {
    request: u32,
    /// The driver branches that it holds for.
    branches: Range<u32>,
    status: u16,
    fields: &'static [(u16, Field)],
}

const ANY: Range<u32> = 0..u32::MAX;
/// From the first branch with open-source kernel modules.
const OPEN: Range<u32> = 515..u32::MAX;

const fn row(
    request: u32,
    branches: Range<u32>,
    status: u16,
    fields: &'static [(u16, Field)],
) -> Layout {
    Layout { request, branches, status, fields }
}

const fn from(branch: u32) -> Range<u32> {
    branch..u32::MAX
}

pub const INITIALIZE: u32 = 0x3000_0001;
/// Each context makes one of the first when it starts, and one of the second when it ends.
pub const REGISTER_ADDRESS_SPACE: u32 = 25;
pub const UNREGISTER_ADDRESS_SPACE: u32 = 26;

const ALLOC: &[(u16, Field)] = &[(12, Field::Class), (16, Field::Parameters)];
const RANGE: &[(u16, Field)] = &[(8, Field::Size)];
const GPU: &[(u16, Field)] = &[(0, Field::Uuid)];

#[rustfmt::skip]
static LAYOUTS: &[Layout] = &[
    row(0xc020_462b, 515..535,  24,   ALLOC),
    row(0xc020_462b, from(535), 28,   ALLOC),
    row(0xc028_462b, 515..525,  32,   ALLOC),
    row(0xc028_462b, 525..535,  36,   ALLOC),
    row(0xc030_462b, ANY,       40,   ALLOC),
    row(0xc020_462a, ANY,       28,   &[(8, Field::Command)]),
    row(0xc010_4629, ANY,       12,   &[]),
    row(0xc038_4627, ANY,       40,   &[(12, Field::Class), (32, Field::Limit)]),
    row(0xc0b8_464a, ANY,       20,   &[(8, Field::HeapFunction)]),
    row(0xc038_464e, ANY,       40,   &[(24, Field::Size)]),
    row(0xc020_464f, ANY,       24,   &[]),
    row(0xc038_4657, ANY,       48,   &[]),
    row(0xc040_4657, ANY,       56,   &[]),
    row(0xc028_4658, ANY,       32,   &[]),
    row(0xc030_4658, ANY,       40,   &[]),
    row(25,          OPEN,      28,   GPU),
    row(27,          OPEN,      48,   GPU),
    row(28,          515..590,  24,   &[]),
    row(28,          from(590), 8,    &[]),
    row(33,          515..550,  1196, RANGE),
    row(33,          from(550), 9260, RANGE),
    row(34,          515..590,  16,   RANGE),
    row(34,          from(590), 8,    &[]),
    row(37,          OPEN,      36,   GPU),
    row(51,          OPEN,      72,   RANGE),
    row(73,          OPEN,      16,   RANGE),
];

/// Every field lies within this many bytes, but for the status of the largest structs.
const HEAD: u16 = 184;
/// Where the parameters of a class of memory have its size.
const MEMORY_SIZE: u16 = 64;
const VIDEO_MEMORY: u32 = 0x40;
const SYSTEM_MEMORY: u32 = 0x3e;
const PINNED_PAGES: u32 = 0x71;
/// The heap's functions that take memory, with where they have its size.
const HEAP_ALLOCATE: (u32, usize) = (2, 88);
const HEAP_PIN: (u32, usize) = (27, 72);

const CLASSES: &[(&str, &[u32])] = &[
    ("client", &[0, 0x41]),
    ("device", &[0x80]),
    ("subdevice", &[0x2080]),
    ("video memory", &[VIDEO_MEMORY]),
    ("system memory", &[SYSTEM_MEMORY]),
    ("pinned pages", &[PINNED_PAGES]),
    ("address range", &[0x50a0, 0x70]),
    ("fabric memory", &[0xf8]),
    ("multicast memory", &[0xfd]),
    ("address space", &[0x90f1]),
    ("channel group", &[0xa06c]),
    ("context share", &[0x9067]),
    ("channel", &[0xc06f, 0xc36f, 0xc46f, 0xc56f, 0xc86f, 0xc96f, 0xca6f]),
    ("compute engine", &[0xc0c0, 0xc1c0, 0xc3c0, 0xc4c0, 0xc5c0, 0xc6c0, 0xc7c0]),
    ("compute engine", &[0xc9c0, 0xcbc0, 0xcdc0, 0xcec0]),
    ("copy engine", &[0xc0b5, 0xc1b5, 0xc3b5, 0xc5b5, 0xc6b5, 0xc7b5, 0xc8b5, 0xc9b5, 0xcab5]),
    ("doorbell", &[0xc361, 0xc461, 0xc561, 0xc661, 0xc761]),
    ("event", &[0x79]),
    ("debugger", &[0x83de]),
];

const COMMANDS: &[(&str, &[u32])] = &[
    ("schedule channel group", &[0xa06c_0101]),
    ("get doorbell token", &[0xc36f_0108]),
    ("memory info", &[0x2080_1301, 0x2080_1303]),
    ("list processes", &[0x2080_018d]),
    ("process info", &[0x2080_018e]),
    ("utilisation samples", &[0x2080_2096]),
    ("boost performance", &[0x2080_200a]),
];

const STATUSES: &[(&str, &[u32])] = &[
    ("insufficient resources", &[0x1a]),
    ("out of memory", &[0x51]),
    ("not supported", &[0x56]),
    ("in use", &[0x63]),
];

/// What an ioctl's struct held when it returned.
#[derive(Default)]
pub struct Outcome {
    /// The class that it made, or the control that it ran.
    pub object: Option<String>,
    pub bytes: Option<u64>,
    pub uuid: Option<String>,
    /// Zero unless it is known to have failed.
    pub status: u32,
    /// Whether that is the system call's error, so that the struct was never filled in.
    is_errno: bool,
}

impl Outcome {
    /// `None` unless the system call itself failed. ENOTTY only says that the file is no device.
    pub fn refused(result: i64) -> Option<Self> {
        let status = u32::try_from(result.checked_neg()?).ok()?;
        let has_failed = status != 0 && status != libc::ENOTTY as u32;
        has_failed.then(|| Self { status, is_errno: true, ..Self::default() })
    }

    /// `None` for a request of an unknown layout, or whose struct could not be read.
    pub fn read(request: u32, branch: Option<u32>, pointees: &[Pointee]) -> Option<Self> {
        let mut layouts = layouts_of(request);
        let layout = match branch {
            Some(branch) => layouts.find(|layout| layout.branches.contains(&branch))?,
            None => layouts.next().filter(|_| layouts.next().is_none())?,
        };
        let [head, ..] = spec(request).captures;
        let find = |wanted| {
            pointees.iter().find(|pointee| pointee.capture == wanted).map(|pointee| &*pointee.bytes)
        };
        let u32_at = |bytes: &[u8], at: u16| {
            bytes.get(at.into()..)?.first_chunk().copied().map(u32::from_le_bytes)
        };
        let head = find(head)?;
        let status =
            u32_at(head, layout.status).or_else(|| u32_at(find(far_status(layout.status))?, 0))?;

        let mut outcome = Self { status, ..Self::default() };
        let mut class = None;
        let from_limit = |at| word_at(head, at)?.checked_add(1);
        for &(at, field) in layout.fields {
            match field {
                Field::Class => {
                    class = u32_at(head, at);
                    outcome.object = class.map(|class| named(CLASSES, "class", class));
                }
                Field::Command => {
                    outcome.object = Some(named(COMMANDS, "control", u32_at(head, at)?))
                }
                Field::Size => outcome.bytes = word_at(head, at.into()),
                Field::Limit => outcome.bytes = from_limit(at.into()),
                Field::Uuid => outcome.uuid = uuid(head.get(at.into()..)?),
                Field::Parameters if matches!(class, Some(VIDEO_MEMORY | SYSTEM_MEMORY)) => {
                    outcome.bytes =
                        find(parameters(at)).and_then(|bytes| word_at(bytes, MEMORY_SIZE.into()));
                }
                Field::Parameters => {}
                Field::HeapFunction => match u32_at(head, at)? {
                    function if function == HEAP_ALLOCATE.0 => {
                        outcome.bytes = word_at(head, HEAP_ALLOCATE.1);
                    }
                    function if function == HEAP_PIN.0 => outcome.bytes = from_limit(HEAP_PIN.1),
                    _ => {}
                },
            }
        }
        Some(outcome)
    }

    pub fn failure(&self) -> Option<String> {
        (self.status != 0).then(|| match self.is_errno {
            true => format!("{:?}", Errno::from_raw(self.status as i32)),
            false => named(STATUSES, "status", self.status),
        })
    }
}

/// Each request that has a layout, and what to copy for it.
pub fn specs() -> impl Iterator<Item = (u32, ProbeSpec)> {
    LAYOUTS.iter().map(|layout| (layout.request, spec(layout.request)))
}

fn layouts_of(request: u32) -> impl Iterator<Item = &'static Layout> + Clone {
    LAYOUTS.iter().filter(move |layout| layout.request == request)
}

/// It serves every version, as the kernel may be asked before the version is known.
fn spec(request: u32) -> ProbeSpec {
    let layouts = layouts_of(request);
    let statuses = layouts.clone().map(|layout| layout.status);
    let length = match (request >> 16 & 0x3fff) as u16 {
        0 => statuses.clone().map(|at| at + 4).filter(|&end| end <= HEAD).max().unwrap_or(16),
        size => size,
    };
    let mut fields = layouts.flat_map(|layout| layout.fields);
    let pointer = fields.find(|(_, field)| matches!(field, Field::Parameters));
    let mut wanted = [ArgCapture { length, ..ArgCapture::default() }]
        .into_iter()
        .chain(pointer.map(|&(at, _)| parameters(at)))
        .chain(statuses.filter(|&at| at >= HEAD).map(far_status));
    ProbeSpec {
        captures: std::array::from_fn(|_| wanted.next().unwrap_or_default()),
        ..ProbeSpec::default()
    }
}

fn parameters(offset: u16) -> ArgCapture {
    ArgCapture { flags: INDIRECT, offset, length: MEMORY_SIZE + 8, ..ArgCapture::default() }
}

fn far_status(offset: u16) -> ArgCapture {
    ArgCapture { offset, length: 4, ..ArgCapture::default() }
}

fn named(table: &[(&str, &[u32])], fallback: &str, number: u32) -> String {
    let row = table.iter().find(|(_, numbers)| numbers.contains(&number));
    format!("{} ({number:#x})", row.map_or(fallback, |row| row.0))
}
