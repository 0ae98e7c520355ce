//! Lists the probes in `core/`, so that a run can name those that it never reached.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../core");
    let mut probes = BTreeSet::new();
    collect(Path::new("../core"), &mut probes)?;
    let out = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&out).join("probes.txt"), Vec::from_iter(probes).join("\n"))
}

fn collect(path: &Path, probes: &mut BTreeSet<String>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| collect(&entry?.path(), probes));
    }
    if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path)?;
        let calls = source.split("probe!(").skip(1);
        let names = calls.filter_map(|call| call.trim_start().strip_prefix('"')?.split_once('"'));
        probes.extend(names.map(|(name, _)| name.to_owned()));
    }
    Ok(())
}
