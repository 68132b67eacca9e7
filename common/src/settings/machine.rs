//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's memory in bytes, or its cgroup's limit if that is lower.
pub(super) fn memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership);
    system.total_memory().min(limit.unwrap_or(u64::MAX))
}

/// The lowest limit on the process's group or on one above it. `sysinfo` reads only the topmost,
/// which is right in a container but misses a systemd unit's `MemoryMax`.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let lowest = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (hierarchy, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| {
            read_to_string(hierarchy.join(group).join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Path::new(group).ancestors().filter_map(limit).min()
    };
    membership.lines().filter_map(lowest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_holds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "900\n"),
            ("slice/memory.max", "500\n"),
            ("slice/unit/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let file = mount.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let limit = |membership| cgroup_limit(mount.path(), membership);
        assert_eq!(limit("0::/slice/unit\n"), Some(500));
        assert_eq!(limit("0::/\n"), Some(900));
        assert_eq!(limit("5:cpu:/a\n4:memory:/docker/1f\n"), Some(700));
        assert_eq!(limit(""), None);
    }
}
