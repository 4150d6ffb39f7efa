//! Finds libcupti.
//!
//! The job's own comes first, since a second one could not work beside it. The order is: one that
//! is loaded, `GPUPROF_LIBCUPTI`, NVIDIA's or PyTorch's wheels or the conda environment,
//! `LD_LIBRARY_PATH`, the toolkit (`CUDA_HOME`, `CUDA_PATH`, `/usr/local/cuda`), the system's.

use core::{
    ffi::{c_int, c_void},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use super::{
    c::{self, CText, Matches, RTLD_LAZY, RTLD_NOLOAD},
    objects,
};

const AT_EXECFN: u64 = 31;
const IN_SYSTEM: [&[u8]; 2] = [b"/usr/lib/*-linux-gnu", b"/usr/lib64"];
const IN_PACKAGES: [&[u8]; 2] = [b"/nvidia/*/lib", b"/torch/lib"];
const SITE_PACKAGES: &[u8] = b"/lib/python3*/*-packages";
const IN_TOOLKIT: [&[u8]; 2] = [b"/extras/CUPTI/lib64", b"/lib64"];
/// At most this many folders of packages are looked for among the loaded libraries.
const MAX_PACKAGE_FOLDERS: usize = 8;
/// How many milliseconds a fork waits for a count to end.
const MAX_FORK_WAITS: u32 = 500;

pub struct Library {
    pub handle: *mut c_void,
    pub path: CText,
    /// Whether the job had loaded it already.
    pub is_jobs_own: bool,
}

/// Tells `fail` why there is none.
pub fn find(fail: impl Fn(&[&[u8]])) -> Option<Library> {
    let own = find_loaded(&|path| is_cupti(path).then_some(path));
    if let Some(own) = own.and_then(|path| open(path, RTLD_NOLOAD)) {
        return Some(own);
    }
    if let Some(path) = c::variable(c"GPUPROF_LIBCUPTI") {
        return open(CText::of(&[path]), 0).or_else(|| {
            // SAFETY: the text lasts until this thread next uses the loader.
            let error = unsafe { c::bytes_at(c::dlerror()) };
            fail(&[b"cannot load GPUPROF_LIBCUPTI (", error, b"); correct that variable"]);
            None
        });
    }
    const RUNTIME: &[u8] = b"/libcudart.so.";
    let runtime =
        find_loaded(&|path| path.get(contains(path, RUNTIME)? + RUNTIME.len()..)?.get(..2));
    // Several versions may be installed, and the one that goes with the job's runtime suits its driver.
    let version = runtime.as_ref().map(CText::bytes);
    let search =
        |place: fn(&[u8]) -> Option<Library>| version.and_then(place).or_else(|| place(b""));
    search(in_python).or_else(|| search(outside_python)).or_else(|| {
        fail(&[b"no libcupti was found; try `pip install nvidia-cuda-cupti-cu12` (for CUDA 13, \
            nvidia-cuda-cupti), or give its path in GPUPROF_LIBCUPTI"]);
        None
    })
}

fn is_cupti(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"libcupti"))
}

/// How many libcuptis the process has.
pub fn count_loaded() -> usize {
    // A child that was forked during the count would find the loader locked for ever.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    static IS_GUARDED: AtomicBool = AtomicBool::new(false);
    extern "C" fn before_fork() {
        FORKS.fetch_add(1, SeqCst);
        // Not for long: the count may wait for a thread that holds the loader and wants our GIL.
        for _ in (0..MAX_FORK_WAITS).take_while(|_| IS_COUNTING.load(SeqCst)) {
            c::usleep(1000);
        }
    }
    extern "C" fn after_fork() {
        FORKS.fetch_sub(1, SeqCst);
    }
    if !IS_GUARDED.swap(true, SeqCst) {
        c::__register_atfork(before_fork, after_fork, after_fork, 0);
    }
    IS_COUNTING.store(true, SeqCst);
    while FORKS.load(SeqCst) > 0 {
        IS_COUNTING.store(false, SeqCst);
        c::usleep(1000);
        IS_COUNTING.store(true, SeqCst);
    }
    let mut count = 0;
    objects::for_each(|object| count += usize::from(is_cupti(object.path())));
    IS_COUNTING.store(false, SeqCst);
    count
}

fn in_python(version: &[u8]) -> Option<Library> {
    let in_packages = |root: &[u8], packages: &[u8]| {
        IN_PACKAGES.iter().find_map(|folder| in_folder([root, packages, folder], version))
    };
    let on_path = || {
        let mut folders = c::variable(c"PYTHONPATH")?.split(|&byte| byte == b':');
        folders.find_map(|folder| in_packages(folder, b""))
    };
    let in_use = || {
        const END: &[u8] = b"-packages/";
        // The folders are taken in the order of their names, so that each comes once.
        let mut last = CText::of(&[]);
        (0..MAX_PACKAGE_FOLDERS).find_map(|_| {
            let after = |path: &[u8]| Some(contains(path, END)? + END.len() - 1);
            last = find_loaded(&|path| {
                path.get(..after(path)?).filter(|folder| *folder > last.bytes())
            })?;
            in_packages(last.bytes(), b"")
        })
    };
    // SAFETY: the kernel has put the program's path there.
    let program = unsafe { c::bytes_at(c::getauxval(AT_EXECFN) as *const _) };
    let beside_program = contains(program, b"bin/python").and_then(|at| program.get(..at));
    let beside_program = beside_program.map(|root| if root.is_empty() { b"." } else { root });
    let in_environment = || {
        let roots = [beside_program, c::variable(c"VIRTUAL_ENV"), c::variable(c"CONDA_PREFIX")];
        roots.into_iter().flatten().find_map(|root| {
            in_packages(root, SITE_PACKAGES).or_else(|| in_folder([root, b"/lib", b""], version))
        })
    };
    let of_user =
        || in_packages(CText::of(&[c::variable(c"HOME")?, b"/.local"]).bytes(), SITE_PACKAGES);
    on_path()
        .or_else(in_use)
        .or_else(in_environment)
        .or_else(of_user)
        .or_else(|| in_packages(b"/usr/local", SITE_PACKAGES))
}

/// Never by its bare name, since the loader would then give the job that file for its own.
fn outside_python(version: &[u8]) -> Option<Library> {
    let on_path = c::variable(c"LD_LIBRARY_PATH").unwrap_or_default().split(|&byte| byte == b':');
    let roots = [c::variable(c"CUDA_HOME"), c::variable(c"CUDA_PATH"), Some(b"/usr/local/cuda")];
    let in_toolkit = roots.into_iter().flatten().flat_map(|root| IN_TOOLKIT.map(|end| [root, end]));
    let whole = |folder| [folder, b"".as_slice()];
    let mut folders = on_path.map(whole).chain(in_toolkit).chain(IN_SYSTEM.map(whole));
    folders.find_map(|[root, end]| in_folder([root, end, b""], version))
}

fn open(path: CText, flags: c_int) -> Option<Library> {
    // SAFETY: the path is a C string, and libcupti is made to be loaded at any time.
    let handle = unsafe { c::dlopen(path.as_ptr(), RTLD_LAZY | flags) };
    (!handle.is_null()).then_some(Library { handle, path, is_jobs_own: flags == RTLD_NOLOAD })
}

/// One that loads, and whose version starts so, from the folders that match a pattern.
fn in_folder([root, middle, end]: [&[u8]; 3], version: &[u8]) -> Option<Library> {
    let pattern = CText::of(&[root, middle, end, b"/libcupti*.so.", version, b"*"]);
    let mut matches = Matches::default();
    // SAFETY: `glob` gives `count` C strings, which last until `globfree`.
    unsafe {
        if c::glob(pattern.as_ptr(), 0, 0, &mut matches) != 0 {
            return None;
        }
        let paths = (0..matches.count).map(|index| c::bytes_at(*matches.paths.add(index)));
        let found = paths.map(|path| CText::of(&[path])).find_map(|path| open(path, 0));
        c::globfree(&mut matches);
        found
    }
}

type Extract<'a> = &'a dyn Fn(&[u8]) -> Option<&[u8]>;

/// The first, in sorted order, of the parts that `extract` takes from the loaded libraries' paths.
fn find_loaded(extract: Extract) -> Option<CText> {
    let mut found: Option<CText> = None;
    objects::for_each(|object| {
        let is_least = |part: &&[u8]| found.as_ref().is_none_or(|least| *part < least.bytes());
        if let Some(part) = extract(object.path()).filter(is_least) {
            found = Some(CText::of(&[part]));
        }
    });
    found
}

/// Where `part` first occurs.
pub fn contains(text: &[u8], part: &[u8]) -> Option<usize> {
    (0..text.len()).find(|&at| text.get(at..).is_some_and(|rest| rest.starts_with(part)))
}
