//! What checks the page of `report --html`: Chromium, Node and a few packages from npm.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{debian, tools};

const PAGE: &str = "gpuprof/src/output/page";
const DRIVER: &str = "tests/browser/driver.cjs";

const PACKAGES: &[&str] =
    &["@types/node@22.20.8", "playwright-core@1.66.1", "prettier@3.10.3", "typescript@7.1.2"];

const TYPE_CHECKS: &[&str] = &[
    "--allowJs",
    "--checkJs",
    "--strict",
    "--noEmit",
    "--noUnusedLocals",
    "--noUnusedParameters",
    "--target",
    "es2023",
];

pub fn fetch(shell: &Shell) -> Result<()> {
    tools::npm(shell, "browser", PACKAGES)?;
    debian::install(shell, &[("chromium", "chromium")])
}

pub fn lint(shell: &Shell) -> Result<()> {
    let packages = tools::npm(shell, "browser", PACKAGES)?;
    let _node = shell.push_env("PATH", tools::path_with_node(shell)?);
    let programs = packages.join("node_modules/.bin");
    cmd!(
        shell,
        "{programs}/prettier --print-width=100 --check {PAGE}/script {PAGE}/style {DRIVER}"
    )
    .run()?;
    cmd!(shell, "{programs}/tsc {TYPE_CHECKS...} {PAGE}/script/main.js {PAGE}/vendor/prism.d.ts")
        .run()?;

    // tsc looks for packages only in the folders around a file.
    let work = shell.create_temp_dir()?;
    shell.copy_file(DRIVER, work.path())?;
    std::os::unix::fs::symlink(packages.join("node_modules"), work.path().join("node_modules"))?;
    let _inside = shell.push_dir(work.path());
    Ok(cmd!(
        shell,
        "{programs}/tsc {TYPE_CHECKS...} --module node20 --types node --skipLibCheck driver.cjs"
    )
    .run()?)
}
