//! What the machine, or the container, gives this process.

use std::fs;
use std::path::Path;

use ottla_config::Host;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) fn describe() -> Host {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit_bytes = cgroup_memory_bytes(&cgroups, Path::new("/sys/fs/cgroup"));
    Host {
        // This heeds the affinity mask and the cgroup's quota.
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        memory_bytes: physical_memory_bytes().min(limit_bytes.unwrap_or(u64::MAX)),
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
    }
}

/// Raises the limit on open files as far as it goes, and gives it.
pub(crate) fn raise_descriptor_limit() -> usize {
    /// macOS may call its hard limit infinite, and yet refuse more than this.
    const OPEN_MAX: u64 = 10_240;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let granted = |&limit: &u64| {
        limit > current
            && setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum }).is_ok()
    };
    let limit = maximum.into_iter().chain([OPEN_MAX]).find(granted).unwrap_or(current);
    usize::try_from(limit).unwrap_or(usize::MAX)
}

fn physical_memory_bytes() -> u64 {
    // SAFETY: the call takes no pointer and changes nothing.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).map_or(u64::MAX, |pages| pages * rustix::param::page_size() as u64)
}

/// The tightest limit on this process's cgroup or any above it, in either version of cgroups.
///
/// A container often has its own group mounted as the root, which is among those above.
fn cgroup_memory_bytes(cgroups: &str, mount: &Path) -> Option<u64> {
    let hierarchies = cgroups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((mount.to_owned(), group, "memory.max")),
            "memory" => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    let files = hierarchies.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().map(move |group| root.join(group).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(cgroups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        cgroup_memory_bytes(cgroups, mount.path())
    }

    #[test]
    fn the_tightest_limit_above_the_process_counts() {
        let files = [
            ("pods/memory.max", "900\n"),
            ("pods/one/memory.max", "500\n"),
            ("pods/one/ottla/memory.max", "max\n"),
            ("pods/two/memory.max", "100\n"),
        ];
        assert_eq!(limit("0::/pods/one/ottla\n", &files), Some(500));
    }

    #[test]
    fn a_container_finds_its_version_1_limit_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "700\n")];
        assert_eq!(limit("5:cpu:/docker/1f\n4:memory:/docker/1f\n0::/\n", &files), Some(700));
    }

    #[test]
    fn a_group_without_a_limit_gives_none() {
        assert_eq!(limit("0::/\n", &[("memory.max", "max\n")]), None);
    }
}
