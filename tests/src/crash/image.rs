//! A file system of our own, in a file, that can lose power, stall or fill up.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::fs::{major, minor, statvfs};
use tempfile::TempDir;

use super::tool::{self, run};

const TOOLS: [(&str, &str); 5] = [
    ("fsfreeze", "util-linux"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mount", "mount"),
    ("umount", "mount"),
    ("xfs_io", "xfsprogs"),
];

/// A loop-mounted ext4 image, unmounted and deleted when this is dropped.
pub(super) struct Image {
    file: PathBuf,
    mount_point: PathBuf,
    _directory: TempDir,
}

impl Image {
    pub(super) fn mount(mib: u64) -> Result<Self> {
        tool::require("mounting a disk image", &TOOLS)?;
        let directory = TempDir::with_prefix("ottla-image-")?;
        let home = directory.path().canonicalize()?;
        let (file, mount_point) = (home.join("image"), home.join("mount"));
        File::create(&file)?.set_len(mib << 20)?;
        fs::create_dir(&mount_point)?;
        // With no blocks reserved for root, the disk is as full to root as to anyone.
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(&file))?;
        let image = Self { file, mount_point, _directory: directory };
        image.attach()?;
        Ok(image)
    }

    pub(super) fn path(&self) -> &Path {
        &self.mount_point
    }

    pub(super) fn free_bytes(&self) -> Result<u64> {
        let usage = statvfs(&self.mount_point)?;
        Ok(usage.f_bavail * usage.f_frsize)
    }

    /// Stops the file system without writing anything out, its own journal included.
    pub(super) fn cut_power(&self) -> Result<()> {
        // The shutdown hits whichever file system holds the path.
        ensure!(self.is_mounted(), "{:?} is not our image's mount point", self.mount_point);
        run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(&self.mount_point))?;
        let cut = File::create(self.mount_point.join("probe")).is_err();
        ensure!(cut, "xfs_io did not shut the file system down; this kernel may not allow it");
        Ok(())
    }

    /// Makes every write to the file system wait until `act` has ended, in whatever way.
    pub(super) fn while_stalled<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<T> {
        // The freeze hits whichever file system holds the path.
        ensure!(self.is_mounted(), "{:?} is not our image's mount point", self.mount_point);
        run(Command::new("fsfreeze").arg("--freeze").arg(&self.mount_point))?;
        // A process that waits for a frozen file system cannot even be killed.
        let outcome = panic::catch_unwind(AssertUnwindSafe(act));
        run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.mount_point))?;
        outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    pub(super) fn remount(&self) -> Result<()> {
        run(Command::new("umount").arg(&self.mount_point))?;
        self.attach()
    }

    fn attach(&self) -> Result<()> {
        run(Command::new("mount").args(["-o", "loop"]).arg(&self.file).arg(&self.mount_point))
            .context("cannot mount a disk image; a container needs loop devices and CAP_SYS_ADMIN")
    }

    /// Whether the mount point lies on a loop device that is backed by our file.
    fn is_mounted(&self) -> bool {
        let backing = self.mount_point.metadata().and_then(|metadata| {
            let (major, minor) = (major(metadata.dev()), minor(metadata.dev()));
            fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/loop/backing_file"))
        });
        backing.is_ok_and(|backing| Path::new(backing.trim_end()) == self.file)
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // A file system that has been shut down may not even say what it is, so always try.
        let unmounted = run(Command::new("umount").arg(&self.mount_point));
        if let Err(error) = unmounted
            && self.is_mounted()
        {
            eprintln!("{:?} is still mounted: {error:#}", self.mount_point);
        }
    }
}
