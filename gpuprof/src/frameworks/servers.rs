//! Tells a wait for a client, or for a person at a prompt, from other waits.

use super::{
    functions::{ANY, Function, is_one_of, passes_through, python_frames},
    roles::PLUMBING,
};
use crate::recording::{Site, Stack};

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
    let asker = || python_frames(&site.stack).find(|frame| !is_one_of(frame, &PLUMBING));
    site.activity.is_blocked() && asker().is_some_and(|frame| is_one_of(frame, libraries))
}
