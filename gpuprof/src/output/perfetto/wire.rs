//! The fields of Perfetto's `perfetto_trace.proto` that we write.

use prost::Message;

/// Values of [`Event::kind`].
pub const BEGIN: i32 = 1;
pub const END: i32 = 2;
pub const COUNTER: i32 = 4;
/// Bits of [`Packet::flags`].
pub const CLEARS_INTERNED: u32 = 1;
pub const NEEDS_INTERNED: u32 = 2;
/// Values of [`Clock::id`]. Packets are on the second, unless they say otherwise.
pub const WALL_CLOCK: u32 = 1;
pub const TRACE_CLOCK: u32 = 6;
/// A value of [`Counter::unit`].
pub const BYTES: i32 = 3;

/// A trace is any number of these, each as field 1.
#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = "6")]
    pub clocks: Option<Clocks>,
    #[prost(uint64, optional, tag = "8")]
    pub time: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub event: Option<Event>,
    #[prost(message, optional, tag = "12")]
    pub texts: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    pub flags: u32,
    #[prost(message, optional, tag = "60")]
    pub track: Option<Track>,
}

#[derive(Message)]
pub struct Clocks {
    #[prost(message, repeated, tag = "1")]
    pub clocks: Vec<Clock>,
}

#[derive(Message)]
pub struct Clock {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint64, required, tag = "2")]
    pub time: u64,
}

#[derive(Clone, Message)]
pub struct Track {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<Counter>,
}

#[derive(Clone, Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Clone, Message)]
pub struct Thread {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Clone, Message)]
pub struct Counter {
    #[prost(int32, tag = "3")]
    pub unit: i32,
    #[prost(string, tag = "6")]
    pub unit_name: String,
}

/// Its texts are ids from [`InternedData`].
#[derive(Message)]
pub struct Event {
    #[prost(uint64, optional, tag = "3")]
    pub category: Option<u64>,
    #[prost(message, repeated, tag = "4")]
    pub details: Vec<Detail>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "10")]
    pub name: u64,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(double, optional, tag = "44")]
    pub value: Option<f64>,
}

#[derive(Message)]
pub struct Detail {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(uint64, optional, tag = "3")]
    pub number: Option<u64>,
    #[prost(uint64, optional, tag = "17")]
    pub text: Option<u64>,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Text>,
    #[prost(message, repeated, tag = "2")]
    pub names: Vec<Text>,
    #[prost(message, repeated, tag = "3")]
    pub detail_names: Vec<Text>,
    #[prost(message, repeated, tag = "29")]
    pub detail_values: Vec<Text>,
}

#[derive(Message)]
pub struct Text {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
}
