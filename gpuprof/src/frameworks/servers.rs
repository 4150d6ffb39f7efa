//! Tells a wait for a client, or for a person at a prompt, from other waits.

use super::{
    functions::{ANY, Function, is_one_of, passes_through, python_frames},
    roles::WAIT_PRIMITIVES,
};
use crate::recording::{Activity, SECOND, Site, Stack};

const SERVERS: [Function; 18] = [
    ("_pyrepl/", ANY),
    ("aiohttp/web", ANY),
    ("cmd.py", ANY),
    ("code.py", ANY),
    ("grpc/_server.py", ANY),
    ("gunicorn/", ANY),
    ("http/server.py", ANY),
    ("hypercorn/", ANY),
    ("ipykernel/", ANY),
    ("pdb.py", ANY),
    ("prompt_toolkit/", ANY),
    ("ray/serve/", ANY),
    ("sanic/", ANY),
    ("socketserver.py", ANY),
    ("tornado/", ANY),
    ("uvicorn/", ANY),
    ("waitress/", ANY),
    ("zmq/", ANY),
];
const EVENT_LOOP: Function = ("asyncio/", ANY);
/// These listen too, in jobs that serve no one.
const SIDE_CHANNELS: [Function; 5] = [
    ("debugpy/", ANY),
    ("ipykernel/", ANY),
    ("multiprocessing/", ANY),
    ("ray/", ANY),
    ("wandb/", ANY),
];

/// A wait under one of these is for a reply from a remote server.
const CLIENTS: [Function; 6] = [
    ("botocore/", ANY),
    ("fsspec/", ANY),
    ("http/client.py", ANY),
    ("httpcore/", ANY),
    ("s3transfer/", ANY),
    ("urllib3/", ANY),
];
/// Input on stdin that keeps coming faster than this is piped data, not typing.
pub const TYPING_TIME: u64 = SECOND;

/// Whether a wait that has ended after `length` may have been for a request of the job's own.
pub fn may_bring_request(site: &Site, length: u64) -> bool {
    let listens = match site.activity {
        Activity::WaitingForRequest => length >= TYPING_TIME || !reads_stdin(site),
        Activity::WaitingForStream => {
            waits_in_server(site) || waits_in_event_loop(site) && is_in_server(&site.stack)
        }
        _ => false,
    };
    listens && !is_side_channel(&site.stack)
}

/// A wait for a request is either that, or in `accept`.
pub fn reads_stdin(site: &Site) -> bool {
    site.activity == Activity::WaitingForRequest
        && python_frames(&site.stack).next().is_some_and(|frame| &*frame.name != "accept")
}

pub fn is_in_client(stack: &Stack) -> bool {
    // A server parses the headers of a request with the client's module.
    passes_through(stack, &CLIENTS)
        && !passes_through(stack, &[("http/client.py", "parse_headers")])
}

/// Whether it waits on a queue, an event or a socket's wrapper, and not on a bare lock.
pub fn waits_for_message(site: &Site) -> bool {
    site.activity == Activity::WaitingForStream
        || python_frames(&site.stack).next().is_some_and(|frame| is_one_of(frame, &WAIT_PRIMITIVES))
}

pub fn waits_in_server(site: &Site) -> bool {
    is_asked_by(site, &SERVERS)
}

pub fn waits_in_event_loop(site: &Site) -> bool {
    is_asked_by(site, &[EVENT_LOOP])
}

pub fn is_in_server(stack: &Stack) -> bool {
    passes_through(stack, &SERVERS)
}

/// Whether a listener with this stack may hand its requests to another process.
pub fn is_front_end(stack: &Stack) -> bool {
    is_in_server(stack) || passes_through(stack, &[EVENT_LOOP, ("socket.py", ANY)])
}

pub fn is_side_channel(stack: &Stack) -> bool {
    passes_through(stack, &SIDE_CHANNELS)
}

/// Whether this is a wait that one of these libraries asked for.
fn is_asked_by(site: &Site, libraries: &[Function]) -> bool {
    let asker = || python_frames(&site.stack).find(|frame| !is_one_of(frame, &WAIT_PRIMITIVES));
    site.activity.is_blocked() && asker().is_some_and(|frame| is_one_of(frame, libraries))
}
