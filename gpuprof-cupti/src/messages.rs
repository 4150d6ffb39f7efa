//! What the library tells the agent. Times are on `CLOCK_MONOTONIC`.
//!
//! The agent may run as root and the job may write anything, so the agent trusts none of it.

use core::ffi::CStr;

/// Holds the name of the agent's abstract socket, and then its secret.
pub const AGENT_VARIABLE: &CStr = c"GPUPROF_AGENT";
/// The length of either part.
pub const HALF: usize = 32;

/// The one packet that the library sends, along with the file of its [`Ring`](crate::ring::Ring).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Hello {
    /// It shows that the sender descends from the job.
    pub secret: [u8; HALF],
    /// In its own namespace.
    pub pid: u32,
}

/// A message of fixed length.
///
/// # Safety
///
/// It must be `repr(C)` and a whole number of words long, with no padding and no invalid values.
pub unsafe trait Message: Copy {
    /// Tells it from the others.
    const KIND: u8;

    /// Its bytes.
    fn bytes(&self) -> &[u8] {
        // SAFETY: it has no padding.
        unsafe { core::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }

    /// The message that `bytes` start with, and the rest of them.
    fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (own, rest) = bytes.split_at_checked(size_of::<Self>())?;
        // SAFETY: there are enough bytes, and any are valid.
        Some((unsafe { own.as_ptr().cast::<Self>().read_unaligned() }, rest))
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* $kind:literal $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        #[allow(missing_docs, reason = "most fields are those of CUPTI's records")]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
        const _: () = assert!(size_of::<$name>().is_multiple_of(8));

        // SAFETY: the fields are integers, and the lines above check the rest.
        unsafe impl Message for $name {
            const KIND: u8 = $kind;
        }
    )*};
}

messages! {
    /// Gives a number to the bytes that follow it. Zero is no text.
    1 Text {
        id: u64,
    }

    /// A call of the driver or the runtime.
    2 Call {
        name: u64,
        start: u64,
        end: u64,
        /// Its id in its own namespace, or failing that the low half of its `pthread_t`.
        thread: u32,
        correlation: u32,
    }

    /// A kernel, a copy or a memset. Both times are zero if CUPTI has none for it.
    3 Operation {
        name: u64,
        start: u64,
        end: u64,
        bytes: u64,
        grid: [u32; 3],
        block: [u32; 3],
        device: u32,
        stream: u32,
        correlation: u32,
        /// One of [`crate::abi::kind`].
        kind: u8,
        direction: u8,
        source: u8,
        destination: u8,
    }

    /// Says which GPU an [`Operation::device`] is.
    4 Device {
        id: u64,
        name: u64,
        uuid: [u8; 16],
        /// Zeros unless it is a MIG instance.
        instance_uuid: [u8; 16],
    }

    /// Says in the bytes that follow why measuring could not start.
    5 Failure {}
}
