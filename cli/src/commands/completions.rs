//! `trt completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::console::say;

/// Print a shell's completion script
///
/// For bash: trt completions bash > ~/.local/share/bash-completion/completions/trt
#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Through a buffer, because the generator panics if its output is closed.
        let mut script = Vec::new();
        clap_complete::generate(
            self.shell,
            &mut crate::all_flags::<crate::Cli>(),
            "trt",
            &mut script,
        );
        say!("{}", String::from_utf8_lossy(&script).trim_end())
    }
}
