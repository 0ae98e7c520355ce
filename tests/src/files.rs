//! Looking into a log directory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::wait;

/// The `.log` files of one partition in the log directory `data`, oldest first.
pub fn segments(data: &Path, topic: &str, partition: i32) -> Result<Vec<PathBuf>> {
    let directory = data.join(format!("{topic}-{partition}"));
    let mut files = Vec::new();
    if directory.exists() {
        for entry in fs::read_dir(directory)? {
            files.push(entry?.path());
        }
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "log"));
    files.sort();
    Ok(files)
}

/// Waits until a deleted topic's files are gone from the log directory `data`.
pub fn wait_until_removed(data: &Path, topic: &str) -> Result<()> {
    // Ottla first renames a partition's directory, and Kafka first adds to its name.
    let is_left = |name: &str| name.starts_with(topic) || name.ends_with(".deleted");
    wait::until("a deleted topic's files to go", || {
        let names: Vec<_> = fs::read_dir(data)?.collect::<Result<_, _>>()?;
        Ok(!names.iter().any(|entry| is_left(&entry.file_name().to_string_lossy())))
    })
}
