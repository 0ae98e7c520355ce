//! The system's errors in the core's terms.

use std::io::{self, ErrorKind};
use std::path::Path;

use ottla_machine::{DiskError, DiskErrorKind};

pub(super) trait OrDiskError<T> {
    /// The error reads "cannot `action` `path`", and is never [`DiskErrorKind::Full`].
    fn or_cannot(self, action: &str, path: &Path) -> Result<T, DiskError>;

    /// The same for an operation that takes room, and that can safely be tried again.
    fn or_cannot_grow(self, action: &str, path: &Path) -> Result<T, DiskError>;
}

impl<T> OrDiskError<T> for io::Result<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|error| describe(action, path, &error, DiskErrorKind::Other))
    }

    fn or_cannot_grow(self, action: &str, path: &Path) -> Result<T, DiskError> {
        self.map_err(|error| describe(action, path, &error, DiskErrorKind::Full))
    }
}

fn describe(action: &str, path: &Path, error: &io::Error, no_room: DiskErrorKind) -> DiskError {
    let kind = match error.kind() {
        ErrorKind::NotFound => DiskErrorKind::NotFound,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => no_room,
        _ => DiskErrorKind::Other,
    };
    DiskError { kind, message: format!("cannot {action} {path:?}: {error}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lack_of_room_is_a_full_disk_for_a_write_and_a_failure_for_a_sync() {
        for code in [libc::ENOSPC, libc::EDQUOT] {
            let failed = || Err::<(), _>(io::Error::from_raw_os_error(code));

            let write = failed().or_cannot_grow("write", Path::new("log")).unwrap_err();
            let sync = failed().or_cannot("sync", Path::new("log")).unwrap_err();

            assert_eq!((write.kind, sync.kind), (DiskErrorKind::Full, DiskErrorKind::Other));
        }
    }
}
