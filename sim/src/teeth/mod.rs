//! Shows that the simulator can fail: plants each bug in a copy of the tree, and hunts it.

mod edits;

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use clap::Args;
use clap::builder::PossibleValuesParser;

use self::edits::{EDITS, Edit};

/// What building the simulator reads. Cargo wants every member of the workspace to be there.
const SOURCES: &[&str] =
    &["Cargo.toml", "Cargo.lock", ".cargo", "core", "client", "node", "sim", "tests"];

#[derive(Args)]
pub(crate) struct Options {
    /// The edits to plant [default: all]
    #[arg(value_parser = PossibleValuesParser::new(EDITS.iter().map(|edit| edit.name)))]
    edits: Vec<String>,
}

/// Says whether every edit was caught in time.
pub(crate) fn run(options: &Options) -> io::Result<bool> {
    let copy = root().join("target/teeth");
    let mut out = io::stdout();
    for source in SOURCES {
        mirror(&root().join(source), &copy.join(source))?;
    }
    let is_chosen =
        |name| options.edits.is_empty() || options.edits.iter().any(|edit| edit == name);
    let mut all_caught = true;
    for edit in EDITS.iter().filter(|edit| is_chosen(edit.name)) {
        let Edit { name, within_seeds, .. } = edit;
        match hunt(edit, &copy)? {
            Some((seed, why)) => writeln!(out, "{name}: caught by seed {seed}: {why}")?,
            None => {
                all_caught = false;
                writeln!(out, "{name}: NOT caught in {within_seeds} seeds")?;
            }
        }
    }
    Ok(all_caught)
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the simulator is in a workspace")
}

/// The first seed that fails with the edit, and its violation in one line.
fn hunt(edit: &Edit, copy: &Path) -> io::Result<Option<(u64, String)>> {
    let path = copy.join(edit.path);
    let source = fs::read_to_string(&path)?;
    fs::write(&path, edit.apply(&source).map_err(io::Error::other)?)?;
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["run", "--quiet", "--profile=quick", "--package=ottla-sim", "--target-dir=target"])
        .args(["--", "run", "--seeds", &format!("0..{}", edit.within_seeds)])
        .args(["--nodes", &edit.nodes.to_string()])
        .current_dir(copy)
        .stderr(Stdio::piped())
        .output();
    fs::write(&path, source)?;
    let output = output?;
    let report = String::from_utf8_lossy(&output.stdout);
    let failure = report.split_once("\nseed ").and_then(|(_, rest)| rest.split_once(" failed:\n"));
    let is_reason = |line: &&str| !line.starts_with("panicked at");
    match failure.and_then(|(seed, why)| seed.parse().ok().zip(why.lines().find(is_reason))) {
        Some((seed, why)) => Ok(Some((seed, why.to_owned()))),
        None if output.status.success() => Ok(None),
        None => Err(io::Error::other(format!(
            "the copy with {} did not build or run:\n{}",
            edit.name,
            String::from_utf8_lossy(&output.stderr)
        ))),
    }
}

/// Makes one tree equal to another. A file that is equal already keeps its time, so that Cargo
/// rebuilds only what has changed.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        let contents = fs::read(from)?;
        if fs::read(to).is_ok_and(|old| old == contents) {
            return Ok(());
        }
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        return fs::write(to, contents);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(to)? {
        let entry = entry?;
        if !from.join(entry.file_name()).exists() {
            let remove = if entry.path().is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(entry.path())?;
        }
    }
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        mirror(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_edit_still_applies() {
        for edit in EDITS {
            let source = fs::read_to_string(root().join(edit.path)).expect(edit.path);
            assert_ne!(edit.apply(&source).unwrap(), source);
        }
    }
}
