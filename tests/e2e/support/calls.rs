//! The table that `export --format calls` writes.

use std::collections::BTreeMap;

use super::{Truth, truth::as_logged};

#[derive(Debug)]
pub struct Call(BTreeMap<String, String>);

impl Call {
    pub fn get(&self, column: &str) -> &str {
        &self.0[column]
    }

    pub fn count(&self) -> u64 {
        self.get("calls").parse().unwrap()
    }

    /// A detail, as the simulated driver logs it.
    fn as_logged(&self, key: &str) -> String {
        let number = |column| {
            let in_brackets = self.get(column).rsplit_once('(').map_or("", |(_, end)| end);
            in_brackets.trim_end_matches(')').to_owned()
        };
        let is_control = self.get("function").ends_with("RM_CONTROL");
        match key {
            "bytes" => self.get("bytes_each").into(),
            "direction" => self.get("direction").replace(' ', "-"),
            "host" => self.get("host_memory").into(),
            "class" | "command" if is_control == (key == "command") => number("object"),
            "class" | "command" => String::new(),
            "status" => number("error"),
            "kernel" => self.get("kernel_in_full").into(),
            _ => self.get(key).into(),
        }
    }
}

#[derive(Debug)]
pub struct Calls(pub Vec<Call>);

impl Calls {
    pub fn parse(table: &str) -> Self {
        let mut lines = table.lines().map(|line| line.split('\t').map(String::from));
        let columns = lines.next().unwrap();
        Self(lines.map(|cells| Call(columns.clone().zip(cells).collect())).collect())
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Call> {
        self.0.iter().filter(move |call| call.get("kind") == kind)
    }

    /// The one row of a kind under a frame.
    #[track_caller]
    pub fn only(&self, kind: &str, frame: &str) -> &Call {
        let rows = self
            .0
            .iter()
            .filter(|call| call.get("kind") == kind && call.get("stack").contains(frame));
        let rows = Vec::from_iter(rows);
        assert_eq!(rows.len(), 1, "{kind} under {frame}: {rows:#?}");
        rows[0]
    }

    /// Checks that the calls of a kind are those logged: by thread, stack, function and `keys`.
    #[track_caller]
    pub fn assert_equal(&self, truth: &Truth, kind: &str, keys: &[&str]) {
        let mut surplus = BTreeMap::<Vec<String>, i64>::new();
        for entry in truth.of_kind(kind) {
            let who = [&entry.pid, &entry.tid, &entry.stack, &entry.name].map(String::clone);
            let details = keys.iter().map(|key| entry.get(key).to_owned());
            *surplus.entry(who.into_iter().chain(details).collect()).or_default() -= 1;
        }
        assert!(!surplus.is_empty(), "the driver logged no {kind}");
        for call in self.of_kind(kind) {
            let stack = as_logged(call.get("stack").split(';').filter(|frame| !frame.is_empty()));
            let who = [call.get("pid"), call.get("tid"), &stack, call.get("function")];
            let details = keys.iter().map(|key| call.as_logged(key));
            let key = who.map(String::from).into_iter().chain(details).collect();
            *surplus.entry(key).or_default() += call.count() as i64;
        }
        surplus.retain(|_, count| *count != 0);
        let rows = Vec::from_iter(surplus.iter().map(|(row, count)| format!("{count:+} {row:?}")));
        assert!(rows.is_empty(), "{kind} {keys:?}, beyond the driver's log:\n{}", rows.join("\n"));
    }
}
