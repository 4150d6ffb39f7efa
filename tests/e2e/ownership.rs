//! Whose code a line is: the same answer from recordings, traces, `diff` and `top`.

use std::{fs, path::PathBuf};

use serde_json::json;

use crate::support::*;

const SITE: &str = "env/lib/python3.11/site-packages";
const LIBRARY: &str = "import time

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(1000))
";
const TRAINER: &str = "import sys, kernels

def main():
    print('ready', flush=True)
    kernels.spin(float(sys.argv[1]))

if __name__ == '__main__':
    main()
";
const STARTER: &str = "from trainer.run import main\nmain()\n";
const OWN_LINE: &str = "main (trainer/run.py:5)";

/// Installs a package, a library that it calls, and a command that starts it. Beside them is a script.
fn install(scene: &mut Scene) -> PathBuf {
    let site = scene.path(SITE);
    fs::create_dir_all(site.join("trainer")).unwrap();
    fs::create_dir(scene.path("env/bin")).unwrap();
    fs::write(site.join("kernels.py"), LIBRARY).unwrap();
    fs::write(site.join("trainer/__init__.py"), "").unwrap();
    fs::write(site.join("trainer/run.py"), TRAINER).unwrap();
    fs::write(scene.path("env/bin/train"), STARTER).unwrap();
    fs::write(scene.path("script.py"), STARTER).unwrap();
    scene.set("PYTHONPATH", &site);
    site
}

fn record(scene: &Scene, output: &str, arguments: &[&str]) {
    let mut record = scene.gpuprof(&["record", "-o", output, "--"]);
    Running::start(record.arg(Python::system().program).args(arguments)).succeed();
}

fn hottest(scene: &Scene, arguments: &[&str]) -> String {
    report(scene, arguments)["lines"][0]["label"].as_str().unwrap().into()
}

#[test]
fn what_was_started_is_the_users_even_in_site_packages() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    let site = install(&mut scene);
    let paths = [site.join("trainer/run.py"), scene.path("env/bin/train")];
    let [script, command] = paths.each_ref().map(|path| path.to_str().unwrap());
    for start in [&["-m", "trainer.run"][..], &[script], &[command]] {
        record(&scene, "out", &[start, &["0.5"]].concat());
        assert_eq!(hottest(&scene, &["out.gpuprof"]), OWN_LINE, "{start:?}");
    }
    record(&scene, "short", &[command, "0.2"]);
    let diff = scene.run(&["diff", "short.gpuprof", "out.gpuprof", "--per", "run"]).stdout;
    assert!(diff.contains(&format!("  {OWN_LINE}")), "{diff}");
}

#[test]
fn own_adds_a_package_or_a_path_for_each_command() {
    share_cpus(Load::Busy);
    let mut scene = need!(Scene::as_root());
    let site = install(&mut scene);
    record(&scene, "short", &["script.py", "0.2"]);
    record(&scene, "out", &["script.py", "0.5"]);
    assert_eq!(hottest(&scene, &["out.gpuprof"]), "<module> (script.py:2)");
    let whole = site.join("trainer");
    for choice in ["trainer", "trainer.run", whole.to_str().unwrap(), &format!("./{SITE}/trainer")]
    {
        assert_eq!(hottest(&scene, &["out.gpuprof", "--own", choice]), OWN_LINE, "{choice}");
    }
    let both = hottest(&scene, &["out.gpuprof", "--own", "trainer", "--own", "kernels"]);
    assert_eq!(both, "spin (kernels.py:5)");
    scene
        .run(&["report", "out.gpuprof", "--own", "train"])
        .assert_error(&["--own train", "no rec"]);

    let job = Running::start(Python::system().run(&scene).args(["script.py", "60"]));
    let pid = job.pid().to_string();
    let diff = ["diff", "short.gpuprof", "out.gpuprof", "--per", "run"];
    for command in [&diff[..], &["top", "--plain", "-d", "2s", "-p", &pid]] {
        for (flags, is_own) in [(&[][..], false), (&["--own", "trainer"], true)] {
            let text = Running::start(scene.gpuprof(command).args(flags)).succeed().stdout;
            assert_eq!(text.contains("trainer/run.py:5"), is_own, "{text}");
            assert_eq!(text.contains("script.py:2"), !is_own, "{text}");
        }
    }
}

#[test]
fn in_a_trace_scipy_is_a_library_and_an_unknown_folder_is_the_users() {
    share_cpus(Load::Light);
    let scene = Scene::new();
    let span = |name: &str, ts: u32| json!({"ph": "X", "cat": "python_function", "name": name, "pid": 5, "tid": 5, "ts": ts, "dur": 9000 - 2 * ts});
    for (file, flags, line) in [
        ("scipy/ndimage/_filters.py", &[][..], "<module> (fit.py:1)"),
        ("fractions.py", &[], "<module> (fit.py:1)"),
        ("scipy/ndimage/_filters.py", &["--own", "scipy"], "blur (scipy/ndimage/_filters.py:7)"),
        ("pipeline/images.py", &[], "blur (images.py:7)"),
    ] {
        let events = [span("fit.py(1): <module>", 10), span(&format!("{file}(7): blur"), 20)];
        fs::write(scene.path("trace.json"), json!({"traceEvents": events}).to_string()).unwrap();
        assert_eq!(hottest(&scene, &[&["trace.json"], flags].concat()), line);
    }
}

#[test]
fn a_pyinstaller_bundles_own_code_is_the_users() {
    share_cpus(Load::Busy);
    let scene = need!(Scene::as_root());
    let pyinstaller = need!(tool("pyinstaller/bin/pyinstaller"));
    fs::create_dir(scene.path("app")).unwrap();
    fs::write(scene.path("app/__init__.py"), "").unwrap();
    let work = "import fractions\n\ndef add():\n    sum(map(fractions.Fraction, range(400_000)))\n";
    fs::write(scene.path("app/sums.py"), work).unwrap();
    fs::write(scene.path("start.py"), "import app.sums\napp.sums.add()\n").unwrap();
    let mut build = scene.command(pyinstaller);
    Running::start(build.env("HOME", scene.path("")).args(["--log-level=ERROR", "start.py"]))
        .succeed();

    Running::start(&mut scene.gpuprof(&["record", "--", "dist/start/start"])).succeed();
    let first = &report(&scene, &["out.gpuprof"])["lines"][0];
    assert_eq!((&first["file"], &first["line"]), (&json!("app/sums.py"), &json!(4)), "{first}");
    assert_eq!(first["inner"][0]["file"], "fractions.py");
}
