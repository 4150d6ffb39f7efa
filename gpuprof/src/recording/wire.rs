//! The protobuf messages that differ from the model: here, stacks and their names are numbers.

use prost::{Message, Oneof};

use crate::recording as model;

/// That of [`Batch::entries`], which are written and read one by one.
pub const ENTRIES_TAG: u32 = 1;

/// The contents of one zstd frame.
#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    /// `None` for a kind that a later gpuprof added.
    #[prost(
        oneof = "Body",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25"
    )]
    pub body: Option<Body>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Body {
    #[prost(message, tag = "1")]
    Segment(model::Segment),
    /// Defines the segment's next text, counting from 1. Text 0 is empty.
    #[prost(string, tag = "2")]
    Text(String),
    /// Defines the segment's next stack, counting from 1. Stack 0 is empty.
    #[prost(message, tag = "3")]
    Stack(Stack),
    #[prost(message, tag = "4")]
    Process(Box<model::Process>),
    #[prost(message, tag = "5")]
    Thread(model::Thread),
    #[prost(message, tag = "6")]
    Device(Box<model::Device>),
    #[prost(message, tag = "7")]
    Note(model::Note),
    #[prost(message, tag = "8")]
    Sum(Sum),
    #[prost(message, tag = "9")]
    Wait(Wait),
    #[prost(message, tag = "10")]
    Pause(model::Pause),
    #[prost(message, tag = "11")]
    DeviceReading(model::DeviceReading),
    #[prost(message, tag = "12")]
    ProcessReading(model::ProcessReading),
    #[prost(message, tag = "13")]
    Loss(model::Loss),
    #[prost(message, tag = "14")]
    Checkpoint(model::Checkpoint),
    #[prost(message, tag = "15")]
    Context(Context),
    #[prost(message, tag = "16")]
    Allocation(Allocation),
    #[prost(message, tag = "17")]
    Free(model::Free),
    #[prost(message, tag = "18")]
    Operation(Operation),
    #[prost(message, tag = "19")]
    Hole(model::Hole),
    #[prost(message, tag = "20")]
    Source(model::Source),
    #[prost(message, tag = "21")]
    Curve(model::Curve),
    #[prost(message, tag = "22")]
    TensorGroup(TensorGroup),
    #[prost(message, tag = "23")]
    TensorTotals(model::TensorTotals),
    #[prost(message, tag = "24")]
    TensorFailure(TensorFailure),
    #[prost(message, tag = "25")]
    StepMarks(model::StepMarks),
}

#[derive(Clone, PartialEq, Message)]
pub struct Stack {
    #[prost(uint32, tag = "1")]
    pub caller: u32,
    #[prost(int32, tag = "2")]
    pub kind: i32,
    #[prost(uint32, tag = "3")]
    pub name: u32,
    #[prost(uint32, tag = "4")]
    pub file: u32,
    #[prost(uint32, tag = "5")]
    pub line: u32,
    #[prost(uint32, tag = "6")]
    pub folders: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Site {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(int32, tag = "3")]
    pub activity: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sum {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(uint64, tag = "2")]
    pub first: u64,
    /// From `first` to `last`.
    #[prost(uint64, tag = "3")]
    pub spread: u64,
    #[prost(uint64, tag = "4")]
    pub count: u64,
    #[prost(uint64, tag = "5")]
    pub duration: u64,
    /// Left out when it is 1.
    #[prost(float, optional, tag = "6")]
    pub weight: Option<f32>,
    #[prost(message, optional, tag = "7")]
    pub detail: Option<model::Detail>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Wait {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, optional, tag = "3")]
    pub duration: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Context {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(message, required, tag = "2")]
    pub what: model::Context,
}

#[derive(Clone, PartialEq, Message)]
pub struct Allocation {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(message, required, tag = "2")]
    pub what: model::Allocation,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(message, required, tag = "2")]
    pub what: model::Operation,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorGroup {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(message, required, tag = "2")]
    pub what: model::TensorGroup,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorFailure {
    #[prost(message, required, tag = "1")]
    pub site: Site,
    #[prost(message, required, tag = "2")]
    pub what: model::TensorFailure,
}
