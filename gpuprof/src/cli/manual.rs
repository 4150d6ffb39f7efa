//! The man page and shell completions, made from the definition of the command line.

use std::io;

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::outputs;

/// What `--help` does not say. The commands take the place of [`COMMANDS`].
const PAGE: &str = include_str!("manual.roff");
const COMMANDS: &str = "{{commands}}\n";

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn completions(arguments: &Completions, command_line: Command) -> Result<()> {
    let mut command_line = command_line.disable_help_subcommand(true);
    // Through a buffer, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command_line, "gpuprof", &mut script);
    Ok(outputs::print(&script)?)
}

pub fn man(command_line: Command) -> Result<()> {
    let mut all = command_line.disable_help_subcommand(true);
    all.build();
    let sections = all.get_subcommands().map(section).collect::<io::Result<String>>()?;
    let page = PAGE.replace("{{version}}", env!("CARGO_PKG_VERSION")).replace(COMMANDS, &sections);
    Ok(outputs::print(page.as_bytes())?)
}

/// One command's part of the page.
fn section(command: &Command) -> io::Result<String> {
    let usage = command.clone().render_usage().to_string().replace('-', "\\-");
    let usage = usage.trim_start_matches("Usage: ").replace('\n', "\n.br\n");
    // The page lists these once, for all commands.
    let own = command.clone().mut_args(|argument| {
        let is_hidden =
            argument.is_hide_set() || argument.is_global_set() || argument.get_id() == "help";
        argument.hide(is_hidden)
    });
    let man = Man::new(own);
    let mut body = Vec::new();
    man.render_description_section(&mut body)?;
    man.render_options_section(&mut body)?;

    let name = command.get_name().to_uppercase();
    let mut section = format!(".SH GPUPROF {name}\n\\fB{usage}\\fR\n.PP\n");
    for line in String::from_utf8_lossy(&body).lines() {
        match line.strip_prefix(".SH ") {
            Some("DESCRIPTION" | "OPTIONS") => {}
            Some(heading) => section += &format!(".SS {heading}\n"),
            None => section += &format!("{line}\n"),
        }
    }
    Ok(section)
}
