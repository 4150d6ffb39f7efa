//! Probes two small libraries in one process. It needs root and a C compiler.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
};

use gpuprof_common::{
    events::{Header, Registers},
    maps::Target,
};

use super::{Bpf, Event, ProbedFiles, Step};
use crate::{
    access, clock,
    native::Mappings,
    probes::{Installed, Library, Parameter, Role, cc, row},
    recording::{MILLISECOND, SECOND},
    text, tools,
};

static OUTER: Library = Library {
    name: "libouter",
    api: "outer",
    file_prefix: "libouter.so",
    soname: None,
    split_symbol: None,
    local_symbols: &[],
    functions: &[
        row("outer_step", 1..=1, Role::Enclosing, &[]),
        row("outer_lookup", 1..=1, Role::Name, &[Parameter::Skip, Parameter::Text]),
    ],
};

static INNER: Library = Library {
    name: "libinner",
    api: "inner",
    file_prefix: "libinner.so",
    soname: None,
    split_symbol: None,
    local_symbols: &[],
    functions: &[
        row("inner_work", 1..=1, Role::Enclosing, &[]),
        row("inner_lookup", 1..=1, Role::Name, &[Parameter::Text]),
    ],
};

static LIBRARIES: &[&Library] = &[&OUTER, &INNER];

const INNER_SOURCE: &str = r#"
    #include <string.h>
    #include <unistd.h>
    void inner_work(void) { usleep(2000); }
    int inner_lookup(const char *name) { return strlen(name) == 0; }"#;

const OUTER_SOURCE: &str = r#"
    void inner_work(void);
    void outer_step(void) { inner_work(); inner_work(); }
    int outer_lookup(int unused, const char *name) { return *name == 0; }"#;

/// It waits with both libraries mapped, and then calls them before and after a fork.
const PROGRAM_SOURCE: &str = r#"
    #include <stdio.h>
    #include <sys/wait.h>
    #include <unistd.h>
    void outer_step(void);
    int outer_lookup(int unused, const char *name);
    int inner_lookup(const char *name);
    int main(void) {
        inner_lookup("at the start");
        puts("mapped");
        fflush(stdout);
        getchar();
        for (int step = 0; step < 3; step++) outer_step();
        outer_lookup(0, "in libouter");
        inner_lookup("in the parent");
        if (fork() == 0) _exit(inner_lookup("in the child"));
        wait(NULL);
    }"#;

fn compile(folder: &Path, output: &str, source: &str, flags: &[&str]) {
    fs::write(folder.join("source.c"), source).unwrap();
    let mut command = Command::new("cc");
    command.current_dir(folder).args(["source.c", "-L.", "-Wl,-rpath,$ORIGIN", "-o", output]);
    cc::output_of(command.args(flags));
}

#[test]
fn two_libraries_are_probed_in_one_process() {
    if !nix::unistd::geteuid().is_root() {
        return tools::skip("eBPF needs root");
    }
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    compile(folder, "libinner.so", INNER_SOURCE, &["-shared", "-fPIC"]);
    compile(folder, "libouter.so", OUTER_SOURCE, &["-shared", "-fPIC", "-linner"]);
    compile(folder, "program", PROGRAM_SOURCE, &["-louter", "-linner"]);
    let open = |name| access::open_own(&folder.join(name)).unwrap();

    // One library is probed before the start, and the other once it is mapped.
    let (mut bpf, mut events) = Bpf::start_for(LIBRARIES, SECOND).unwrap();
    let mut probed = ProbedFiles::new(LIBRARIES);
    let files = vec![("libinner.so".into(), open("libinner.so"))];
    probed.probe_installed(vec![Installed { library: &INNER, files }], &mut bpf);
    bpf.follow(std::process::id(), Target::LAUNCHER).unwrap();
    let mut command = Command::new(folder.join("program"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    bpf.forget(std::process::id());
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();

    let mappings = Mappings::read(child.id()).unwrap();
    assert!(!probed.cover(&mappings));
    let outer = mappings.iter().find(|mapping| OUTER.matches(mapping.name())).unwrap();
    assert!(probed.probe_mapped(child.id(), outer, &open("libouter.so"), &mut bpf).unwrap());
    assert!(probed.cover(&mappings));
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(child.wait().unwrap().success());

    let mut open_calls = Vec::new();
    let mut durations = BTreeMap::<_, Vec<u64>>::new();
    let mut texts = Vec::new();
    let end = clock::monotonic();
    let mut handle = |header: &Header, event: Event<'_>| match event {
        Event::Step(Step::Call(call)) => {
            let Registers { ip, sp, .. } = call.stack_event.registers;
            let export = probed.export_at(mappings.find(ip).unwrap(), ip).unwrap();
            open_calls.push((export.function.name, sp, header.time));
        }
        Event::Step(Step::Return(done)) => {
            let (name, sp, start) = open_calls.pop().unwrap();
            assert_eq!(done.sp, sp);
            durations.entry(name).or_default().push(header.time - start);
        }
        Event::Contents(_, bytes) => texts.push(text::from_c_buffer(bytes)),
        _ => {}
    };
    while events.drain(end, &mut handle) < end {}
    bpf.stop();

    let counts = Vec::from_iter(durations.iter().map(|(&name, times)| (name, times.len())));
    assert_eq!(
        counts,
        [("inner_lookup", 3), ("inner_work", 6), ("outer_lookup", 1), ("outer_step", 3)]
    );
    assert!(durations["inner_work"].iter().all(|&time| time >= 2 * MILLISECOND));
    assert!(durations["outer_step"].iter().all(|&time| time >= 4 * MILLISECOND));
    // Only a spec asks for these. The agent has not said where libinner is in either process, so the
    // program has recognised it as it was mapped, and has kept that beside libouter and across the fork.
    assert_eq!(texts, ["at the start", "in libouter", "in the parent", "in the child"]);
}
