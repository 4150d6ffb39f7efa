//! Other people's readers of what gpuprof exports.

use std::path::PathBuf;

use crate::support::*;

pub struct Readers {
    pub scene: Scene,
    pprof: PathBuf,
    node: PathBuf,
    speedscope: PathBuf,
    python: PathBuf,
    perfetto: PathBuf,
}

impl Readers {
    pub fn new(scene: Scene) -> Option<Self> {
        Some(Self {
            scene,
            pprof: tool("pprof/pprof")?,
            node: tool("node/bin/node")?,
            speedscope: tool("speedscope")?,
            python: tool("python3.12/bin/python3")?,
            perfetto: tool("perfetto")?,
        })
    }

    /// Writes a file that is named as its format.
    pub fn export(&self, format: &str, arguments: &[&str]) {
        let mut export = self.scene.gpuprof(&["export", "--format", format, "-o", format]);
        Running::start(export.args(arguments)).succeed();
    }

    pub fn folded(&self, arguments: &[&str]) -> Folded {
        self.export("folded", arguments);
        Folded::parse(&self.scene.read("folded"))
    }

    /// What Google's pprof says of the last such export.
    pub fn pprof(&self, flags: &[&str]) -> String {
        let said =
            Running::start(self.scene.command(&self.pprof).args(flags).arg("pprof")).succeed();
        assert_eq!(said.stderr, "");
        said.stdout
    }

    /// The weight of the samples that pass `flags`, with times in microseconds.
    pub fn pprof_total(&self, flags: &[&str]) -> f64 {
        let top = self.pprof(&[&["-top", "-nodefraction=0", "-unit=us"], flags].concat());
        let amount = top.split_once("accounting for ").unwrap().1.split_once(',').unwrap().0;
        amount.trim_end_matches(char::is_alphabetic).parse().unwrap()
    }

    /// The unit and the total that it finds in a file.
    pub fn speedscope(&self, file: &str) -> (String, f64) {
        let mut node = self.scene.command(&self.node);
        node.arg(source("tests/readers/speedscope.js")).arg(&self.speedscope).arg(file);
        let said = Running::start(&mut node).succeed().stdout;
        let (unit, total) = said.trim().split_once('\t').unwrap();
        (unit.into(), total.parse().unwrap())
    }

    /// The first cell of each query's answer on the last such export, which must load cleanly.
    pub fn perfetto<const N: usize>(&self, queries: [&str; N]) -> [f64; N] {
        let faults = "select name, value from stats where severity != 'info' and value > 0 \
                      union all select name, dur from slice where dur < 0";
        let mut python = self.scene.command(&self.python);
        python.env("PYTHONPATH", &self.perfetto).arg(source("tests/readers/perfetto_sql.py"));
        python.arg(&self.node).arg("perfetto").args(queries).arg(faults);
        let said = Running::start(&mut python).succeed();
        assert_eq!(said.reports(&N.to_string()), [[""; 2]; 0]);
        std::array::from_fn(|index| {
            let cell = said.reports(&index.to_string())[0][0];
            cell.parse().unwrap_or_else(|_| panic!("{cell} from {}", queries[index]))
        })
    }
}
