//! The socket between gpuprof as the user started it and its recorder, which is root.
//!
//! sudo passes on no descriptor, and the user may not signal root, so the recorder connects back. It
//! stops when the socket closes. For a launch it sends variables, and gets a PID or an error.

use std::{
    env,
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::{ffi::OsStrExt, net},
    },
};

use rustix::net::sockopt::socket_peercred;
use tokio::{io::unix::AsyncFd, net::UnixListener};

use crate::capture::{self, ExtraVariables};

pub struct Listener {
    socket: UnixListener,
    pub name: String,
}

pub struct RecorderSocket {
    stream: net::UnixStream,
    /// The process at its other end.
    pub peer: u32,
}

impl Listener {
    pub fn new() -> io::Result<Self> {
        let name = format!("gpuprof-{:016x}", fastrand::u64(..));
        let socket = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(&name)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixListener::from_std(socket)?, name })
    }

    pub async fn accept(&self) -> io::Result<RecorderSocket> {
        loop {
            let stream = self.socket.accept().await?.0.into_std()?;
            stream.set_nonblocking(false)?;
            if let Ok(socket) = RecorderSocket::with_user(stream, 0) {
                return Ok(socket);
            }
        }
    }
}

impl RecorderSocket {
    /// The recorder's end. Returns once the other end has replied.
    pub fn connect(name: &str) -> io::Result<Self> {
        let stream = net::UnixStream::connect_addr(&net::SocketAddr::from_abstract_name(name)?)?;
        let user = env::var("SUDO_UID").ok().and_then(|id| id.parse().ok());
        let socket = Self::with_user(stream, user.unwrap_or(0))?;
        socket.receive().map(|_| socket)
    }

    /// Anyone can reach an abstract socket.
    fn with_user(stream: net::UnixStream, user: u32) -> io::Result<Self> {
        let peer = socket_peercred(&stream)?;
        match peer.uid.as_raw() == user {
            true => Ok(Self { stream, peer: peer.pid.as_raw_pid() as u32 }),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }

    /// Lets the recorder begin.
    pub fn send_ready(&self) -> io::Result<()> {
        self.send(0)
    }

    /// Has the other end launch the command, and returns its PID.
    pub fn ask_for_launch(&self, extra_variables: ExtraVariables) -> io::Result<u32> {
        let entries = extra_variables
            .iter()
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        let block = Vec::from_iter(entries.flatten().copied());
        self.send(block.len() as i32)?;
        (&self.stream).write_all(&block)?;
        let reply = self.receive()?;
        u32::try_from(reply).map_err(|_| io::Error::from_raw_os_error(reply.wrapping_neg()))
    }

    /// Fails if the recorder ends without asking.
    pub async fn launch_request(&self) -> io::Result<ExtraVariables> {
        self.readable().await?;
        let mut block = vec![0; self.receive()? as usize];
        (&self.stream).read_exact(&mut block)?;
        Ok(Vec::from_iter(capture::parse_variables(&block)))
    }

    pub fn report_launch(&self, outcome: Result<u32, &io::Error>) -> io::Result<()> {
        self.send(
            outcome.map_or_else(
                |error| -error.raw_os_error().unwrap_or(libc::EINVAL),
                |pid| pid as i32,
            ),
        )
    }

    /// Returns when the other end has sent something, or has closed.
    pub async fn readable(&self) -> io::Result<()> {
        // SAFETY: the stream owns its descriptor, and never changes it.
        let watched = unsafe { AsyncFd::register(self.stream.try_clone()?) }?;
        watched.readable().await.map(drop)
    }

    fn send(&self, number: i32) -> io::Result<()> {
        (&self.stream).write_all(&number.to_ne_bytes())
    }

    fn receive(&self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        (&self.stream).read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes))
    }
}
