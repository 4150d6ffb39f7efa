//! Runs the C compiler and its tools for tests.

use std::{fmt::Write, fs, path::Path, process::Command};

/// The output of a command that must succeed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that each of these C expressions is true under `header`.
pub fn assert_all(header: &Path, facts: impl IntoIterator<Item = String>) {
    let mut program = format!("#include <stddef.h>\n#include {header:?}\n");
    for fact in facts {
        writeln!(program, "_Static_assert({fact}, \"{fact}\");").unwrap();
    }
    let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&source, program).unwrap();
    output_of(Command::new("cc").arg("-fsyntax-only").arg(source.path()));
}
