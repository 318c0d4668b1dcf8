use anyhow::Result;
use clap_complete::Shell;

use crate::render::Stream;

/// Print the script that makes a shell complete memwhy's commands and options
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  echo 'eval \"$(memwhy completions bash)\"' >> ~/.bashrc
  memwhy completions zsh > \"${fpath[1]}/_memwhy\"
  memwhy completions fish > ~/.config/fish/completions/memwhy.fish";

pub fn main(arguments: Arguments, cli: &clap::Command) -> Result<u8> {
    // The generator would offer hidden verbs too.
    let verbs = cli.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned();
    let mut public = clap::Command::new("memwhy").version(env!("CARGO_PKG_VERSION")).subcommands(verbs);
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public, "memwhy", &mut script);
    Stream::Out.print(&String::from_utf8_lossy(&script))?;
    Ok(0)
}
