//! Everything that differs between versions of CPython. x86-64 and arm64 have the same offsets.

use gpuprof_common::python::{ABSENT, FrameLayout};

use super::lines::LineFormat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    Fixed(u64),
    /// Read from the word at this position in `_Py_DebugOffsets`, as it moves in patch releases.
    InDebugOffsets(u64),
}

/// Where a thread keeps the address of its state while it has released the GIL.
#[derive(Clone, Copy, Debug)]
pub enum StateSlot {
    Key { default: i32 },
    ThreadLocal,
}

/// Where an instance of a Python class has its attributes.
#[derive(Clone, Copy, Debug)]
pub enum Attributes {
    /// In a dictionary, at its class's `tp_dictoffset`.
    AtOffset,
    /// Before the object are a pointer to a dictionary and one to an array of values.
    TwoPointers,
    /// Before the object is one pointer to either.
    TaggedPointer,
    /// An array of values follows the object, unless there is a dictionary.
    Inline { dictionary_before: u64 },
}

/// Which structure holds a field, and at what offset.
#[derive(Clone, Copy, Debug)]
pub enum Location {
    Runtime(u64),
    Interpreter(Offset),
}

/// Where the garbage collector keeps its state.
#[derive(Clone, Copy, Debug)]
pub struct CollectorLayout {
    /// `_gc_runtime_state`.
    pub state: Location,
    /// Its `collecting`.
    pub collecting: Offset,
    /// Its link to the oldest generation, in versions whose objects show that they are being
    /// marked.
    pub oldest_objects: Option<u64>,
}

#[derive(Debug)]
pub struct Version {
    /// Such as `3.12`, with a `t` for a free-threaded build.
    pub name: &'static str,
    pub frames: FrameLayout,
    pub lines: LineFormat,
    pub state_slot: StateSlot,
    /// `_PyRuntime.interpreters.head`.
    pub first_interpreter: Offset,
    /// `PyInterpreterState.next`.
    pub next_interpreter: Offset,
    /// The head of an interpreter's list of threads.
    pub first_thread: Offset,
    /// An interpreter's `sys.modules`.
    pub modules: Offset,
    /// The GIL, in versions whose headers give its offset.
    pub gil: Option<Location>,
    /// `None` where the headers do not give its offset, or no GIL tells which thread runs it.
    pub collector: Option<CollectorLayout>,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub string_headers: (u64, u64),
    /// Where a string's `kind` bits begin in its `state`. `compact` and `ascii` follow them.
    pub string_kind_bit: u32,
    /// Whether `PyDictKeysObject` has the form that came with 3.11.
    pub has_compact_keys: bool,
    pub attributes: Attributes,
    /// `ht_cached_keys`, in versions whose instances may have an array of values.
    pub class_keys: u64,
}

impl Version {
    /// Whether each Python frame has a call of the eval function to itself. If not, entry marks
    /// show which call runs which frames.
    pub fn has_c_frame_each(&self) -> bool {
        self.frames.code_bytecode == ABSENT
    }
}

const fn collector(
    state: Location,
    collecting: Offset,
    oldest_objects: Option<u64>,
) -> Option<CollectorLayout> {
    Some(CollectorLayout { state, collecting, oldest_objects })
}

const V3_6: Version = Version {
    name: "3.6",
    frames: FrameLayout {
        thread_id: 152,
        thread_next: 8,
        thread_frame: 24,
        cframe_frame: ABSENT,
        cframe_previous: ABSENT,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 120,
        instruction_unit: 1,
        frame_owner: ABSENT,
        frame_is_entry: ABSENT,
        frame_copy: ABSENT,
        frame_length: 128,
        object_type: 8,
        code_first_line: 36,
        code_file: 96,
        code_line_table: 112,
        code_version: ABSENT,
        code_bytecode: ABSENT,
        code_copies: ABSENT,
        string_hash: 24,
        padding: [0; _],
    },
    lines: LineFormat::Increments,
    state_slot: StateSlot::Key { default: 0 },
    first_interpreter: Offset::Fixed(0),
    next_interpreter: Offset::Fixed(0),
    first_thread: Offset::Fixed(8),
    modules: Offset::Fixed(16),
    gil: None,
    collector: None,
    string_headers: (48, 72),
    string_kind_bit: 2,
    has_compact_keys: false,
    attributes: Attributes::AtOffset,
    class_keys: 0,
};

const V3_7: Version = Version {
    name: "3.7",
    frames: FrameLayout {
        thread_id: 176,
        frame_instruction: 104,
        frame_length: 112,
        ..V3_6.frames
    },
    first_interpreter: Offset::Fixed(24),
    modules: Offset::Fixed(40),
    gil: Some(Location::Runtime(1264)),
    collector: collector(Location::Runtime(320), Offset::Fixed(312), None),
    ..V3_6
};

const V3_8: Version = Version {
    name: "3.8",
    frames: FrameLayout {
        code_first_line: 40,
        code_file: 104,
        code_line_table: 120,
        ..V3_7.frames
    },
    first_interpreter: Offset::Fixed(32),
    modules: Offset::Fixed(56),
    gil: Some(Location::Runtime(1152)),
    collector: collector(Location::Runtime(344), Offset::Fixed(200), Some(72)),
    ..V3_7
};

const V3_9: Version = Version {
    name: "3.9",
    modules: Offset::Fixed(856),
    gil: Some(Location::Runtime(352)),
    collector: collector(Location::Interpreter(Offset::Fixed(616)), Offset::Fixed(200), Some(72)),
    ..V3_8
};

const V3_10: Version = Version {
    name: "3.10",
    frames: FrameLayout { frame_instruction: 96, instruction_unit: 2, ..V3_9.frames },
    lines: LineFormat::Ranges,
    ..V3_9
};

const V3_11: Version = Version {
    name: "3.11",
    frames: FrameLayout {
        thread_id: 152,
        thread_frame: 56,
        cframe_frame: 8,
        cframe_previous: 16,
        frame_previous: 48,
        frame_instruction: 56,
        frame_is_entry: 68,
        frame_length: 72,
        code_first_line: 72,
        code_file: 112,
        code_line_table: 136,
        code_bytecode: 184,
        ..V3_10.frames
    },
    lines: LineFormat::Locations,
    first_interpreter: Offset::Fixed(40),
    first_thread: Offset::Fixed(16),
    modules: Offset::Fixed(888),
    gil: Some(Location::Runtime(360)),
    collector: collector(Location::Interpreter(Offset::Fixed(648)), Offset::Fixed(200), Some(72)),
    has_compact_keys: true,
    attributes: Attributes::TwoPointers,
    class_keys: 872,
    ..V3_10
};

const V3_12: Version = Version {
    name: "3.12",
    frames: FrameLayout {
        thread_id: 136,
        cframe_frame: 0,
        cframe_previous: ABSENT,
        frame_previous: 8,
        frame_code: 0,
        frame_owner: 70,
        frame_is_entry: ABSENT,
        code_first_line: 68,
        code_version: 92,
        code_bytecode: 192,
        ..V3_11.frames
    },
    first_thread: Offset::Fixed(72),
    modules: Offset::Fixed(944),
    gil: Some(Location::Interpreter(Offset::Fixed(1040))),
    collector: collector(Location::Interpreter(Offset::Fixed(112)), Offset::Fixed(200), Some(72)),
    string_headers: (40, 56),
    attributes: Attributes::TaggedPointer,
    class_keys: 880,
    ..V3_11
};

const V3_13: Version = Version {
    name: "3.13",
    frames: FrameLayout {
        thread_id: 152,
        thread_frame: 72,
        cframe_frame: ABSENT,
        code_bytecode: 200,
        ..V3_12.frames
    },
    state_slot: StateSlot::Key { default: 1 },
    first_interpreter: Offset::InDebugOffsets(40),
    next_interpreter: Offset::InDebugOffsets(64),
    first_thread: Offset::InDebugOffsets(72),
    modules: Offset::InDebugOffsets(88),
    gil: Some(Location::Interpreter(Offset::InDebugOffsets(120))),
    collector: collector(
        Location::Interpreter(Offset::InDebugOffsets(80)),
        Offset::InDebugOffsets(576),
        Some(72),
    ),
    attributes: Attributes::Inline { dictionary_before: 24 },
    ..V3_12
};

const V3_14: Version = Version {
    name: "3.14",
    frames: FrameLayout { frame_owner: 74, frame_length: 80, code_bytecode: 208, ..V3_13.frames },
    modules: Offset::InDebugOffsets(96),
    gil: Some(Location::Interpreter(Offset::InDebugOffsets(128))),
    collector: collector(
        Location::Interpreter(Offset::InDebugOffsets(88)),
        Offset::InDebugOffsets(656),
        Some(72),
    ),
    ..V3_13
};

const V3_15: Version = Version {
    name: "3.15",
    frames: FrameLayout { thread_id: 176, ..V3_14.frames },
    state_slot: StateSlot::ThreadLocal,
    collector: collector(
        Location::Interpreter(Offset::InDebugOffsets(88)),
        Offset::InDebugOffsets(760),
        Some(56),
    ),
    class_keys: 888,
    ..V3_14
};

/// In a free-threaded build, every object's header is 16 bytes longer.
const fn free_threaded(name: &'static str, version: Version) -> Version {
    let frames = version.frames;
    Version {
        name,
        frames: FrameLayout {
            object_type: frames.object_type + 16,
            code_first_line: frames.code_first_line + 16,
            code_file: frames.code_file + 16,
            code_line_table: frames.code_line_table + 16,
            code_version: frames.code_version + 16,
            code_bytecode: frames.code_bytecode + 16,
            string_hash: frames.string_hash + 16,
            ..frames
        },
        string_headers: (version.string_headers.0 + 16, version.string_headers.1 + 16),
        attributes: Attributes::Inline { dictionary_before: 8 },
        class_keys: version.class_keys + 16,
        collector: None,
        ..version
    }
}

/// From 3.14, each thread of such a build may also run its own copy of the bytecode.
const fn with_bytecode_copies(version: Version) -> Version {
    let frames = FrameLayout {
        frame_copy: 72,
        frame_owner: 78,
        code_copies: 224,
        code_bytecode: 232,
        ..version.frames
    };
    Version { frames, string_kind_bit: 8, ..version }
}

pub static VERSIONS: [Version; 13] = [
    V3_6,
    V3_7,
    V3_8,
    V3_9,
    V3_10,
    V3_11,
    V3_12,
    V3_13,
    V3_14,
    V3_15,
    free_threaded("3.13t", V3_13),
    with_bytecode_copies(free_threaded("3.14t", V3_14)),
    with_bytecode_copies(free_threaded("3.15t", V3_15)),
];

/// The versions above, for messages.
pub const SUPPORTED: &str = "3.6 to 3.15";
