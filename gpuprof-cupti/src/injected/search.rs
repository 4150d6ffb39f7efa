//! Finds libcupti.
//!
//! The job's own comes first: the loader would give it ours in place of any other of that name.

use core::ffi::{c_int, c_void};

use super::c::{self, Line, LoadedObject, Matches, RTLD_LAZY, RTLD_NOLOAD};

const AT_EXECFN: u64 = 31;
const NAMES: [&[u8]; 4] =
    [b"libcupti.so.13", b"libcupti.so.12", b"libcupti.so.11.8", b"libcupti.so"];
const IN_PACKAGES: [&[u8]; 2] = [b"/nvidia/*/lib", b"/torch/lib"];
const SITE_PACKAGES: &[u8] = b"/lib/python3*/*-packages";
const IN_TOOLKIT: [&[u8]; 2] = [b"/extras/CUPTI/lib64", b"/lib64"];
/// So many folders of packages are looked for among the loaded libraries.
const MOST_PACKAGE_FOLDERS: usize = 8;

pub struct Library {
    pub handle: *mut c_void,
    pub path: Line,
}

/// Tells `fail` why there is none.
pub fn find(fail: impl Fn(&[&[u8]])) -> Option<Library> {
    let own = find_loaded(&|path| {
        contains(path, b"/libcupti")
            .is_some_and(|at| path.iter().skip(at + 1).all(|&it| it != b'/'))
            .then_some(path)
    });
    if let Some(own) = own.and_then(|path| open(path, RTLD_NOLOAD)) {
        return Some(own);
    }
    if let Some(path) = c::variable(c"GPUPROF_LIBCUPTI") {
        return open(Line::of(&[path]), 0).or_else(|| {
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
    let found = runtime.and_then(|version| in_python(version.bytes())).or_else(|| in_python(b""));
    let found = found.or_else(|| NAMES.iter().find_map(|name| open(Line::of(&[name]), 0)));
    found.or_else(in_toolkit).or_else(|| {
        fail(&[b"no libcupti was found; try `pip install nvidia-cuda-cupti-cu12` (for CUDA 13, \
            nvidia-cuda-cupti), or give its path in GPUPROF_LIBCUPTI"]);
        None
    })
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
        let mut last = Line::of(&[]);
        (0..MOST_PACKAGE_FOLDERS).find_map(|_| {
            let after = |path: &[u8]| Some(contains(path, END)? + END.len() - 1);
            last = find_loaded(&|path| path.get(..after(path)?).filter(|it| *it > last.bytes()))?;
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
        || in_packages(Line::of(&[c::variable(c"HOME")?, b"/.local"]).bytes(), SITE_PACKAGES);
    on_path()
        .or_else(in_use)
        .or_else(in_environment)
        .or_else(of_user)
        .or_else(|| in_packages(b"/usr/local", SITE_PACKAGES))
}

fn in_toolkit() -> Option<Library> {
    let roots = [c::variable(c"CUDA_HOME"), c::variable(c"CUDA_PATH"), Some(b"/usr/local/cuda")];
    roots
        .into_iter()
        .flatten()
        .find_map(|root| IN_TOOLKIT.iter().find_map(|it| in_folder([root, it, b""], b"")))
}

fn open(path: Line, flags: c_int) -> Option<Library> {
    // SAFETY: the path is a C string, and libcupti is made to be loaded at any time.
    let handle = unsafe { c::dlopen(path.as_ptr(), RTLD_LAZY | flags) };
    (!handle.is_null()).then_some(Library { handle, path })
}

/// One that loads, and whose version starts so, from the folders that match a pattern.
fn in_folder([root, middle, end]: [&[u8]; 3], version: &[u8]) -> Option<Library> {
    let pattern = Line::of(&[root, middle, end, b"/libcupti*.so.", version, b"*"]);
    let mut matches = Matches::default();
    // SAFETY: `glob` gives `count` C strings, which last until `globfree`.
    unsafe {
        if c::glob(pattern.as_ptr(), 0, 0, &mut matches) != 0 {
            return None;
        }
        let paths = (0..matches.count).map(|index| c::bytes_at(*matches.paths.add(index)));
        let found = paths.map(|path| Line::of(&[path])).find_map(|path| open(path, 0));
        c::globfree(&mut matches);
        found
    }
}

type Pick<'a> = &'a dyn Fn(&[u8]) -> Option<&[u8]>;

/// The least that `pick` takes from the path of any loaded library.
fn find_loaded(pick: Pick) -> Option<Line> {
    extern "C" fn visit(object: &LoadedObject, _: usize, state: *mut c_void) -> c_int {
        // SAFETY: `state` is the pair below, and the loader keeps the path meanwhile.
        let ((pick, found), path) =
            unsafe { (&mut *state.cast::<(Pick, Option<Line>)>(), c::bytes_at(object.path)) };
        if let Some(part) =
            pick(path).filter(|part| found.as_ref().is_none_or(|it| *part < it.bytes()))
        {
            *found = Some(Line::of(&[part]));
        }
        0
    }
    let mut state: (Pick, Option<Line>) = (pick, None);
    // SAFETY: `visit` expects that state.
    unsafe { c::dl_iterate_phdr(visit, (&raw mut state).cast()) };
    state.1
}

/// Where `part` first occurs.
pub fn contains(text: &[u8], part: &[u8]) -> Option<usize> {
    (0..text.len()).find(|&at| text.get(at..).is_some_and(|rest| rest.starts_with(part)))
}
