//! The names behind a process's kernel handles. The driver reuses a handle, so a name must go with it.

use std::{cell::OnceCell, rc::Rc};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{cuda, recording::Frame};

struct Name {
    symbol: String,
    /// Most kernels that are looked up are never launched.
    frame: OnceCell<Frame>,
}

struct Handle {
    name: Option<Rc<Name>>,
    /// The module, library or kernel that it came from, if that was seen.
    owner: Option<u64>,
    /// The key of the context that it ends with, which is zero if unknown.
    context: Option<u32>,
}

#[derive(Default)]
pub struct Kernels(FxHashMap<u64, Handle>);

impl Kernels {
    /// Only known for a kernel that has a name. Ask before [`Self::frame`].
    pub fn is_first_launch(&self, handle: u64) -> bool {
        let name = self.0.get(&handle).and_then(|handle| handle.name.as_ref());
        name.is_some_and(|name| name.frame.get().is_none())
    }

    pub fn frame(&self, handle: u64) -> Option<Frame> {
        let name = self.0.get(&handle)?.name.as_ref()?;
        Some(name.frame.get_or_init(|| cuda::kernel_frame(&name.symbol)).clone())
    }

    /// `symbol` is `None` if it could not be read, which still ends any older name.
    pub fn named(
        &mut self,
        handle: u64,
        symbol: Option<String>,
        owner: Option<u64>,
        context: Option<u32>,
    ) {
        let symbol = symbol.filter(|symbol| !symbol.is_empty());
        let name = symbol.map(|symbol| Rc::new(Name { symbol, frame: OnceCell::new() }));
        match self.0.get_mut(&handle).filter(|_| owner.is_none()) {
            Some(known) => known.name = name.or(known.name.take()),
            None => drop(self.0.insert(handle, Handle { name, owner, context })),
        }
    }

    pub fn derived(&mut self, handle: u64, owner: u64, context: u32) {
        if handle != owner {
            let name = self.0.get(&owner).and_then(|owner| owner.name.clone());
            self.0.insert(handle, Handle { name, owner: Some(owner), context: Some(context) });
        }
    }

    pub fn unloaded(&mut self, owner: u64) {
        self.0.remove(&owner);
        let mut gone = FxHashSet::from_iter([owner]);
        while !gone.is_empty() {
            let is_gone = |_: &u64, handle: &mut Handle| {
                handle.owner.is_none_or(|owner| gone.contains(&owner))
            };
            gone = self.0.extract_if(is_gone).map(|(handle, _)| handle).collect();
        }
    }

    pub fn context_ended(&mut self, key: u32) {
        self.0.retain(|_, handle| {
            handle.context.is_none_or(|own| own != key && own != 0 && key != 0)
        });
    }
}
