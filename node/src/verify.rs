//! `ottla verify`, which is the simulator's work. A node does not link that.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

const SIMULATOR: &str = "ottla-sim";
const INSTALL: &str = "RUSTFLAGS='--cfg madsim' cargo install --locked --path sim";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Verify {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Verify {
    /// Returns only if it cannot become the simulator. Status 1 would say that messages are lost.
    pub(crate) fn run(self) -> ExitCode {
        let beside = std::env::current_exe().map(|own| own.with_file_name(SIMULATOR));
        let program = beside.ok().filter(|path| path.is_file()).unwrap_or(SIMULATOR.into());
        let error = Command::new(&program).arg("verify").args(self.arguments).exec();
        match error.kind() {
            ErrorKind::NotFound => eprintln!(
                "error: verify needs {SIMULATOR}, which is neither beside ottla nor on the PATH. \
                 In Ottla's source tree, install it with:\n  {INSTALL}"
            ),
            _ => eprintln!("error: cannot run {program:?}: {error}"),
        }
        ExitCode::from(2)
    }
}
