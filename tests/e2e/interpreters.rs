//! Is every kind of interpreter found and read?

use std::{collections::BTreeSet, fs};

use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::*;

/// Threads blocked before the attach are read by the agent, later ones by the eBPF program.
#[test]
fn every_interpreter_gives_its_own_tracebacks() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    scene.set("LC_ALL", "C");
    let mut loop_stacks = BTreeSet::new();
    for python in all_pythons(&scene) {
        let outcome = scene.record(&python, &["blocked.py"], &[]);
        let wall = scene.view("wall");
        let threads = outcome.job.reports("thread");
        assert_eq!(threads.len(), 20);
        for thread in threads {
            let [when, tid, traceback] = thread[..] else { panic!("{thread:?}") };
            let found = wall.heaviest(|row| row.id("tid") == Some(tid)).frames[2..].join(";");
            let truth = format!("{traceback};[wait] lock").replace("\\udce9", "\\xe9");
            assert_eq!(found, truth, "{python:?}, {when} the attach");
            if found.contains("in_loop") {
                loop_stacks.insert(found);
            }
        }
    }
    assert_eq!(loop_stacks.len(), 1, "{loop_stacks:?}");
}

python_matrix!(
    every_interpreter_is_read_from_its_start_when_launched,
    Load::Busy,
    sample: ["3.6", "3.10", "3.14t"]
);

fn every_interpreter_is_read_from_its_start_when_launched(python: Python) {
    let scene = need!(Scene::as_root());
    scene.launch(&python, &["busy.py", "0.3"]);
    let line = frame_at("<module>", "busy.py", "burns");
    assert_near(
        &format!("{python:?}"),
        scene.view("cpu").weight(&[&line, "burn"]),
        0.3 * SECOND,
        0.06 * SECOND,
    );
}

// The recorder has 0.1 s to read the brief thread's name.
python_matrix!(
    threads_have_the_names_that_threading_gives_them,
    Load::Timed,
    sample: ["3.6", "3.9", "3.12", "3.13t", "3.15"]
);

fn threads_have_the_names_that_threading_gives_them(python: Python) {
    let scene = need!(Scene::as_root());
    let mut job = scene.start(&python, &["named.py"]);
    let recorder = scene.attach(&job, &[]);
    job.go();
    job.wait_for_stdout("ready");
    recorder.signal(nix::sys::signal::SIGINT);
    recorder.succeed();

    let wall = scene.view("wall");
    let job = job.succeed();
    assert_eq!(job.reports("name").len(), 3);
    for thread in job.reports("name") {
        let label = &wall.heaviest(|row| row.id("tid") == Some(thread[0])).frames[1];
        assert_eq!(*label, format!("{} (tid {})", thread[1], thread[0]), "{python:?}");
    }
}

#[test]
fn a_renamed_library_that_a_c_program_loads_later_is_found() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    let library = need!(tool("python3.12/lib/libpython3.12.so"));
    scene.set("PYTHONHOME", library.ancestors().nth(2).unwrap());
    fs::copy(library, scene.path("engine.bin")).unwrap();
    scene.compile("host.c", &["-o", "host", "-ldl", "-pthread"]);

    for keys_in_use in ["0", "5", "40"] {
        let mut host = scene.command(scene.path("host"));
        let job = Running::start(
            host.args(["./engine.bin", keys_in_use]).args(workload_arguments(&["busy.py", "0.5"])),
        );
        let recorder = scene.attach(&job, &[]);
        fs::write(scene.path("go"), "").unwrap();
        job.succeed();
        recorder.succeed();
        fs::remove_file(scene.path("go")).unwrap();
        let wall = scene.view("wall");
        assert!(wall.weight(&["[native] main (host)", "[wait] sleep"]) > 0.0, "{wall}");
        assert_near(
            keys_in_use,
            scene.view("cpu").weight(&["<module> (busy.py", "burn"]),
            0.5 * SECOND,
            0.1 * SECOND,
        );
    }
}

/// A copy of an interpreter, at `python` in the scene.
fn copy_of(scene: &mut Scene, version: &str) -> Option<Python> {
    let original = Python::conda(version)?.program;
    scene.set("PYTHONHOME", original.ancestors().nth(2).unwrap());
    scene.copy_program(original, "python");
    Some(Python::at(scene.path("python")))
}

#[test]
fn an_interpreter_that_was_deleted_or_replaced_is_still_read() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    for is_replaced in [false, true] {
        let python = need!(copy_of(&mut scene, "3.12"));
        let job = scene.start(&python, &["busy.py", "0.3"]);
        fs::remove_file(&python.program).unwrap();
        if is_replaced {
            scene.copy_program(need!(Python::conda("3.9")).program, "python");
        }
        let recorder = scene.attach(&job, &[]);
        job.succeed();
        assert!(recorder.succeed().stderr.contains("(Python 3.12, 1 thread)"));
        assert_near("CPU time", scene.view("cpu").weight(&["burn"]), 0.3 * SECOND, 0.06 * SECOND);
    }
}

#[test]
fn a_version_with_no_table_gets_native_stacks_and_a_reason() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    let python = need!(copy_of(&mut scene, "3.12"));
    let mut bytes = fs::read(&python.program).unwrap();
    let file = object::File::parse(bytes.as_slice()).unwrap();
    let version = file.dynamic_symbols().find(|symbol| symbol.name() == Ok("Py_Version")).unwrap();
    let section = file.section_by_index(version.section_index().unwrap()).unwrap();
    let at = section.file_range().unwrap().0 + version.address() - section.address();
    bytes[at as usize + 2] = 99;
    scene.write_program("python", bytes);

    let summary = scene.record(&python, &["busy.py", "0.3"], &[]).summary;
    assert!(summary.contains("no Python frames: it runs Python 3.99"), "{summary}");
    let native =
        scene.view("cpu").weight(&["[native] Py_BytesMain", "[native] _PyEval_EvalFrameDefault"]);
    assert_near("CPU time", native, 0.3 * SECOND, 0.06 * SECOND);
}

python_matrix!(a_module_is_named_by_its_class, Load::Busy, sample: ["3.8", "3.10", "3.14t"]);

fn a_module_is_named_by_its_class(python: Python) {
    let scene = need!(Scene::as_root());
    scene.record(&python, &["module_classes.py"], &[]);
    let cpu = scene.native_view("cpu");
    let frames =
        &cpu.heaviest(|row| row.frames.iter().any(|frame| frame.starts_with("burn "))).frames;
    let modules = Vec::from_iter(frames.iter().filter(|frame| frame.starts_with("[module]")));
    assert_eq!(modules, ["[module] Network", "[module] Layer"], "{python:?}");
}
