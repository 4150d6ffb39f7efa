//! Everything that differs between versions of CPython, on x86-64.

use gpuprof_common::python::{ABSENT, FrameLayout};

use super::lines::LineFormat;

#[derive(Debug)]
pub struct Version {
    /// Such as `3.12`, with a `t` for a free-threaded build.
    pub name: &'static str,
    pub frames: FrameLayout,
    pub lines: LineFormat,
    /// The usual value of the GIL-state key. A guess, to use until a thread can be measured.
    pub usual_key: i64,
    /// `_PyRuntime.interpreters.head`.
    pub first_interpreter: u64,
    /// `PyInterpreterState.next`.
    pub next_interpreter: u64,
    /// The head of an interpreter's list of threads.
    pub first_thread: u64,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub string_headers: (u64, u64),
    /// Where a string's `kind` bits begin in its `state`. `compact` and `ascii` follow them.
    pub string_kind_bit: u32,
}

/// `PyThreadState.next`, in every version.
pub const NEXT_THREAD: u64 = 8;

const V3_8: Version = Version {
    name: "3.8",
    frames: FrameLayout {
        thread_id: 176,
        thread_frame: 24,
        cframe_frame: ABSENT,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        instruction_unit: 1,
        frame_owner: ABSENT,
        frame_length: 112,
        object_type: 8,
        code_first_line: 40,
        code_file: 104,
        code_line_table: 120,
        code_version: ABSENT,
        code_bytecode: ABSENT,
        string_hash: 24,
    },
    lines: LineFormat::Increments,
    usual_key: 0,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    string_headers: (48, 72),
    string_kind_bit: 2,
};

const V3_9: Version = Version { name: "3.9", ..V3_8 };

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
        frame_previous: 48,
        frame_instruction: 56,
        frame_length: 72,
        code_first_line: 72,
        code_file: 112,
        code_line_table: 136,
        code_bytecode: 184,
        ..V3_10.frames
    },
    lines: LineFormat::Locations,
    first_interpreter: 40,
    first_thread: 16,
    ..V3_10
};

const V3_12: Version = Version {
    name: "3.12",
    frames: FrameLayout {
        thread_id: 136,
        cframe_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_owner: 70,
        code_first_line: 68,
        code_version: 92,
        code_bytecode: 192,
        ..V3_11.frames
    },
    first_thread: 72,
    string_headers: (40, 56),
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
    usual_key: 1,
    first_interpreter: 632,
    next_interpreter: 7264,
    first_thread: 7344,
    ..V3_12
};

const V3_13T: Version = Version {
    name: "3.13t",
    frames: FrameLayout {
        object_type: 24,
        code_first_line: 84,
        code_file: 128,
        code_line_table: 152,
        code_version: 108,
        code_bytecode: 216,
        string_hash: 40,
        ..V3_13.frames
    },
    string_headers: (56, 72),
    ..V3_13
};

pub static VERSIONS: [Version; 7] = [V3_8, V3_9, V3_10, V3_11, V3_12, V3_13, V3_13T];

/// The versions above, for messages.
pub const SUPPORTED: &str = "3.8 to 3.13";
