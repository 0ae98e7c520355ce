//! The `ottla` binary: a node, and the commands that talk to one.

mod commands;
mod driver;
mod host;
mod logging;
mod quorum;
mod settings;
mod start;
mod verify;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run a node
    Start(start::Start),
    /// Work on a stopped node's metadata quorum
    #[command(subcommand)]
    Quorum(quorum::Quorum),
    /// Find out whether settings lose messages, by simulating them under faults
    Verify(verify::Verify),
    #[command(flatten)]
    Client(commands::Command),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Start(start) => start.run(),
        Command::Quorum(quorum) => quorum.run(),
        Command::Verify(verify) => return verify.run(),
        Command::Client(command) => commands::run(command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
