//! Names for the kernel's functions.

use std::{
    sync::{Arc, OnceLock},
    thread,
};

/// Prefixes of the functions that capture a stack, which are left out of it.
const OWN_FRAMES: [&str; 5] = ["bpf_", "__bpf_", "__traceiter_", "srso_", "perf_trace_"];

#[derive(Default)]
struct Table {
    /// Each function's address, and the start and end of its name in `names`. Sorted.
    functions: Vec<(u64, u32, u32)>,
    names: String,
}

/// The kernel takes a while to list its symbols, so that starts early, on another thread.
#[derive(Default)]
pub struct KernelSymbols(Arc<OnceLock<Table>>);

impl KernelSymbols {
    pub fn start_reading() -> Self {
        let table = Arc::new(OnceLock::new());
        let shared = table.clone();
        // Without the thread, the first look-up reads it.
        let _ = thread::Builder::new().spawn(move || _ = shared.get_or_init(read_kallsyms));
        Self(table)
    }

    /// The names of the functions in a stack, innermost first. Hidden addresses have none.
    pub fn names<'a>(&'a self, addresses: &'a [u64]) -> impl Iterator<Item = &'a str> {
        let name = |&address: &u64| {
            let Table { functions, names } = self.0.get_or_init(read_kallsyms);
            let after = functions.partition_point(|function| function.0 < address);
            let &(_, start, end) = functions.get(after.checked_sub(1)?)?;
            Some(&names[start as usize..end as usize])
        };
        // The listing was made before our own program was loaded, which so gets a neighbour's name.
        let named: Vec<_> = addresses.iter().filter_map(name).collect();
        let is_own = |name: &&str| OWN_FRAMES.iter().any(|start| name.starts_with(start));
        let own = named.iter().take(6).rposition(is_own).map_or(0, |last| last + 1);
        named.into_iter().skip(own)
    }
}

fn read_kallsyms() -> Table {
    let mut table = Table::default();
    for line in std::fs::read_to_string("/proc/kallsyms").unwrap_or_default().lines() {
        let mut fields = line.split_ascii_whitespace();
        if let (Some(address), Some("t" | "T" | "w" | "W"), Some(name)) =
            (fields.next(), fields.next(), fields.next())
            && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
            && !name.starts_with("__pfx_")
        {
            let start = table.names.len() as u32;
            table.names += name.split('.').next().unwrap_or(name);
            table.functions.push((address, start, table.names.len() as u32));
        }
    }
    table.functions.sort_unstable();
    table
}
