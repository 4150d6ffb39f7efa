//! Headless Chromium, through `tests/browser/driver.cjs`.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use super::{skip, source, tool};

/// Dropping it fails the test if a page logged anything, threw, or asked for any address.
pub struct Browser {
    driver: Child,
    answers: BufReader<ChildStdout>,
}

impl Browser {
    pub fn start() -> Option<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let mut candidates = env::split_paths(&path).map(|folder| folder.join("chromium"));
        let Some(chromium) = candidates.find(|program| program.is_file()) else {
            skip("chromium is missing; run `cargo xtask setup`");
            return None;
        };
        let mut command = Command::new(tool("node/bin/node")?);
        command.arg(source("tests/browser/driver.cjs")).arg(chromium);
        command.env("NODE_PATH", tool("browser/node_modules")?);
        let mut driver = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Some(Self { answers: BufReader::new(driver.stdout.take().unwrap()), driver })
    }

    /// `action` is an array of the name of one of the driver's, and its arguments.
    #[track_caller]
    pub fn act(&mut self, action: Value) -> Value {
        writeln!(self.driver.stdin.as_mut().unwrap(), "{action}").unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).expect("the driver has ended");
        assert!(answer["error"].is_null(), "{action}: {}", answer["error"]);
        answer["value"].take()
    }

    pub fn open(&mut self, page: &Path) {
        self.act(json!(["open", page]));
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.act(json!(["click", selector]));
    }

    /// Presses the mouse at one share of an element's width, and lets go at another.
    pub fn drag(&mut self, selector: &str, [from, to]: [f64; 2], pixels_down: u32) {
        self.act(json!(["point", selector, from, pixels_down]));
        self.act(json!(["mouseDown"]));
        self.act(json!(["point", selector, to, pixels_down]));
        self.act(json!(["mouseUp"]));
    }

    pub fn press(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| drop(self.act(json!(["press", key]))));
    }

    /// Of all that match, a line for each.
    pub fn text(&mut self, selector: &str) -> String {
        let texts = self.act(json!(["texts", selector]));
        Vec::from_iter(texts.as_array().unwrap().iter().filter_map(Value::as_str)).join("\n")
    }

    #[track_caller]
    pub fn assert_shows(&mut self, selector: &str, words: &str) {
        let text = self.text(selector);
        assert!(text.contains(words), "no {words:?} in {selector}: {text}");
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.act(json!(["evaluate", expression]))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let faults = (!std::thread::panicking()).then(|| self.act(json!(["faults"])));
        // This closes its input, at whose end it closes Chromium.
        let _ = self.driver.wait();
        faults.inspect(|faults| assert_eq!(*faults, json!([])));
    }
}
