//! Does gpuprof speak of stock PyTorch's tensors, steps and modules as the job itself does?

mod model;
mod shortages;
mod steps;
mod tensors;

use std::fs;

use serde_json::Value;

use crate::support::*;

const MIB: f64 = (1 << 20) as f64;

/// Records the cases of a workload that is built on `staged.py`.
struct Stage {
    /// It has imported PyTorch, and forks each case that is attached to late.
    server: Option<Running>,
    scene: Scene,
    python: Python,
    workload: &'static str,
}

impl Stage {
    fn new(workload: &'static str) -> Option<Self> {
        let (mut scene, python) = Scene::with_torch()?;
        scene.stop_logging();
        Some(Self { server: None, scene, python, workload })
    }

    fn attach_late(&mut self, case: &str) -> Run {
        self.attach_late_with(case, &[])
    }

    fn attach_late_with(&mut self, case: &str, flags: &[&str]) -> Run {
        self.attach_late_and(case, flags, |_, _| {})
    }

    /// `act` gets the job and the recorder, once the case has been let go on.
    fn attach_late_and(
        &mut self,
        case: &str,
        flags: &[&str],
        act: impl FnOnce(&mut Running, &Running),
    ) -> Run {
        let start = || self.scene.start(&self.python, &[self.workload]);
        let server = self.server.get_or_insert_with(start);
        server.send(format!("{case}\n").as_bytes());
        server.wait_for_stdout("attach now");
        let child = self.scene.read("case.pid");
        let mut recorder =
            Running::start(self.scene.gpuprof(&["record", "-p", &child]).args(flags));
        recorder.wait_for_stderr(UNDER_WAY);
        server.go();
        act(server, &recorder);
        server.wait_for_stdout("ended");
        self.read(case, true, recorder.succeed())
    }

    fn launch(&self, case: &str) -> Run {
        let _ = fs::remove_file(self.scene.path("truth.json"));
        let mut record = self.scene.gpuprof(&["record", "--"]);
        record.arg(&self.python.program).args(workload_arguments(&[self.workload, case]));
        let job = Running::start(&mut record).finish();
        assert!(self.scene.path("truth.json").exists(), "{case}: {}", job.stderr);
        self.read(case, false, job)
    }

    fn read(&self, case: &str, is_late: bool, recorder: Finished) -> Run {
        let truth: Value = serde_json::from_str(&self.scene.read("truth.json")).unwrap();
        let report_text = self.scene.run(&["report", "out.gpuprof"]).stdout;
        let how = if is_late { "attached late" } else { "launched" };
        Run {
            json: report(&self.scene, &["out.gpuprof"]),
            text: format!("{case}, {how}:\n{report_text}"),
            case: case.to_owned(),
            workload: self.workload,
            said: recorder.stderr,
            truth,
            is_late,
        }
    }
}

/// What gpuprof reported of a case, and what the case knew.
struct Run {
    json: Value,
    truth: Value,
    /// The report in words, under the case's name.
    text: String,
    /// What the recorder wrote to stderr.
    said: String,
    case: String,
    workload: &'static str,
    is_late: bool,
}

impl Run {
    fn list(&self, name: &str) -> &[Value] {
        self.json[name].as_array().unwrap()
    }

    fn find(&self, kind: &str) -> Option<&Value> {
        self.list("findings").iter().find(|finding| finding["kind"] == kind)
    }

    #[track_caller]
    fn finding(&self, kind: &str) -> &Value {
        let Some(finding) = self.find(kind) else { panic!("no {kind} in {}", self.text) };
        assert_eq!(finding["figures"]["pid"], self.truth["pid"], "{}", self.text);
        finding
    }

    #[track_caller]
    fn assert_no(&self, kinds: &[&str]) {
        for kind in kinds {
            assert!(self.find(kind).is_none(), "{kind} in {}", self.text);
        }
    }

    /// The number of the workload's line that ends in `# mark`.
    fn marked(&self, mark: &str) -> u64 {
        let text = fs::read_to_string(source("tests/workloads").join(self.workload)).unwrap();
        let index = text.lines().position(|line| line.ends_with(&format!("# {mark}")));
        index.unwrap() as u64 + 1
    }

    /// The number of a line in the report, if that is in the workload.
    fn number_of(&self, line: &Value) -> Option<u64> {
        line["line"].as_u64().filter(|_| {
            line["file"].as_str() == source("tests/workloads").join(self.workload).to_str()
        })
    }

    #[track_caller]
    fn assert_at(&self, line: &Value, mark: &str) {
        assert_eq!(self.number_of(line), Some(self.marked(mark)), "not at {mark}: {}", self.text);
    }

    /// The number of the innermost of a row's lines in the workload.
    fn line_of(&self, row: &Row) -> Option<u64> {
        let file = format!("({}:", self.workload.rsplit('/').next().unwrap());
        let number = |frame: &String| frame.split_once(&file)?.1.strip_suffix(')')?.parse().ok();
        row.frames.iter().rev().find_map(number)
    }

    fn rows_at<'a>(&self, view: &'a Folded, mark: &str) -> Vec<&'a Row> {
        let line = Some(self.marked(mark));
        view.0.iter().filter(|row| self.line_of(row) == line).collect()
    }

    /// Checks that one note has all of these words.
    #[track_caller]
    fn assert_note(&self, words: &[&str]) {
        let mut notes = self.list("notes").iter().map(|note| note.as_str().unwrap().to_lowercase());
        let has_words = |note: String| words.iter().all(|word| note.contains(&word.to_lowercase()));
        assert!(notes.any(has_words), "no note of {words:?} in {}", self.text);
    }
}

#[track_caller]
fn number(value: &Value) -> f64 {
    let Some(number) = value.as_f64() else { panic!("{value} is no number") };
    number
}
