//! The contract of [`DiskOp`], on real files.

use std::fs;
use std::ops::Range;

use bytes::Bytes;
use ottla_machine::{BLOCK_BYTES, DirectoryEntry, DiskError, DiskErrorKind, DiskOutput, FilePath};
use tempfile::TempDir;

use super::*;
use crate::driver::IOV_MAX;
use crate::driver::tests::pattern;

struct Fixture {
    directory: TempDir,
    file_system: FileSystem,
    scratch: Scratch,
}

impl Fixture {
    fn new() -> Fixture {
        let directory = tempfile::tempdir().unwrap();
        Fixture { directory, file_system: FileSystem::new(16), scratch: Scratch::default() }
    }

    fn path(&self, name: &str) -> FilePath {
        self.directory.path().join(name).into()
    }

    fn try_run(&mut self, op: DiskOp) -> Result<DiskOutput, DiskError> {
        self.file_system.run(op, &mut self.scratch)
    }

    fn run(&mut self, op: DiskOp) -> DiskOutput {
        self.try_run(op).unwrap()
    }

    fn fail(&mut self, op: DiskOp) -> DiskError {
        self.try_run(op).err().expect("the operation fails")
    }

    fn write(&mut self, name: &str, contents: &[u8]) {
        let (path, chunks) = (self.path(name), vec![Bytes::copy_from_slice(contents)]);
        self.run(DiskOp::Write { path, position: 0, chunks, mode: WriteMode::Cached });
    }

    fn inspect(&mut self, name: &str, range: Range<u64>) -> Result<Vec<u8>, DiskError> {
        let inspector: ottla_machine::Inspector = Box::new(|bytes| Box::new(bytes.to_vec()));
        match self.try_run(DiskOp::Inspect { path: self.path(name), range, inspector })? {
            DiskOutput::Inspected { value, .. } => Ok(*value.downcast().unwrap()),
            _ => panic!("an inspection gives a value"),
        }
    }

    fn read(&mut self, name: &str) -> Vec<u8> {
        self.inspect(name, 0..u64::MAX).unwrap()
    }
}

#[test]
fn each_mode_writes_any_number_of_chunks_end_to_end() {
    let contents = pattern(Scratch::BYTES + 3 * BLOCK_BYTES);
    let mut chunks: Vec<_> = contents.chunks(1999).map(|chunk| contents.slice_ref(chunk)).collect();
    chunks.push(Bytes::new());
    assert!(chunks.len() > 2 * IOV_MAX);

    for mode in [WriteMode::Cached, WriteMode::Synced, WriteMode::Through] {
        let mut disk = Fixture::new();
        let (path, position) = (disk.path("log"), BLOCK_BYTES as u64);
        disk.run(DiskOp::Allocate { path: path.clone(), len: position + contents.len() as u64 });

        disk.run(DiskOp::Write { path, position, chunks: chunks.clone(), mode });

        assert!(disk.read("log") == [&[0; BLOCK_BYTES], &contents[..]].concat(), "{mode:?}");
    }
}

#[test]
fn a_write_that_direct_io_refuses_goes_through_the_cache() {
    let mut disk = Fixture::new();
    disk.write("log", b"......");

    let (path, chunks) = (disk.path("log"), vec![Bytes::from_static(b"odd")]);
    disk.run(DiskOp::Write { path, position: 1, chunks, mode: WriteMode::Through });

    assert_eq!(disk.read("log"), b".odd..");
}

#[test]
fn an_inspection_sees_as_much_of_its_range_as_the_file_has() {
    let (mut disk, contents) = (Fixture::new(), pattern(9_000_000));
    disk.write("log", &contents);

    assert!(contents.len() - 4097 > Scratch::BYTES, "long ranges are mapped");
    assert!(disk.inspect("log", 5..8_900_001).unwrap() == contents[5..8_900_001]);
    assert!(disk.inspect("log", 4097..u64::MAX).unwrap() == contents[4097..]);
    assert_eq!(disk.inspect("log", 8_999_990..10_000_000).unwrap(), contents[8_999_990..]);
    assert_eq!(disk.inspect("log", 7..9).unwrap(), contents[7..9]);
    assert_eq!(disk.inspect("log", 9_000_001..10_000_000).unwrap(), b"");
}

#[test]
fn a_missing_file_is_named_and_not_created() {
    let mut disk = Fixture::new();

    let error = disk.inspect("absent", 0..1).unwrap_err();

    assert_eq!(error.kind, DiskErrorKind::NotFound);
    assert!(error.message.starts_with(&format!("cannot read {:?}: ", disk.path("absent"))));
    assert!(!disk.path("absent").exists());
}

#[test]
fn allocation_never_shortens_and_truncation_does() {
    let mut disk = Fixture::new();
    disk.write("log", b"abc");

    for len in [5, 1, 0] {
        disk.run(DiskOp::Allocate { path: disk.path("log"), len });
    }
    assert_eq!(disk.read("log"), b"abc\0\0");

    disk.run(DiskOp::Truncate { path: disk.path("log"), len: 2 });
    assert_eq!(disk.read("log"), b"ab");
}

#[test]
fn a_path_names_a_new_file_after_its_directory_is_removed_or_renamed() {
    let removal = |disk: &Fixture| DiskOp::Remove { path: disk.path("t-0") };
    let rename = |disk: &Fixture| DiskOp::Rename { from: disk.path("t-0"), to: disk.path("gone") };
    for op in [removal, rename] {
        let mut disk = Fixture::new();
        // As text, "t-0.x" sorts between "t-0" and "t-0/log".
        disk.write("t-0.x", b"neighbour");
        disk.run(DiskOp::CreateDirectory { path: disk.path("t-0") });
        disk.write("t-0/log", b"old records");
        assert_eq!(disk.read("t-0/log"), b"old records");

        disk.run(op(&disk));
        disk.run(DiskOp::CreateDirectory { path: disk.path("t-0") });
        disk.write("t-0/log", b"new");

        assert_eq!(disk.read("t-0/log"), b"new");
        assert_eq!(fs::read(disk.path("t-0/log")).unwrap(), b"new");
    }
}

#[test]
fn a_rename_replaces_a_file_that_is_open() {
    let mut disk = Fixture::new();
    disk.write("state", b"old");
    disk.write("state.tmp", b"new");
    assert_eq!(disk.read("state"), b"old");

    disk.run(DiskOp::Rename { from: disk.path("state.tmp"), to: disk.path("state") });

    assert_eq!(disk.read("state"), b"new");
}

#[test]
fn a_listing_tells_files_from_directories_and_omits_what_was_removed() {
    let mut disk = Fixture::new();
    disk.run(DiskOp::CreateDirectory { path: disk.path("a/deep") });
    disk.write("b", b"four");
    disk.write("c", b"");
    disk.run(DiskOp::Remove { path: disk.path("c") });
    disk.run(DiskOp::Remove { path: disk.path("c") });

    let DiskOutput::Entries(mut entries) = disk.run(DiskOp::List { path: disk.path("") }) else {
        panic!("a listing gives entries");
    };

    entries.sort();
    let entry =
        |name: &str, is_directory, len| DirectoryEntry { name: name.into(), is_directory, len };
    assert_eq!(entries, [entry("a", true, 0), entry("b", false, 4)]);
}

#[test]
fn a_sync_of_few_paths_or_many_reaches_the_last() {
    for count in [2, 100] {
        let mut disk = Fixture::new();
        let mut paths = vec![disk.path("")];
        for name in (0..count).map(|name| name.to_string()) {
            disk.write(&name, b"record");
            paths.push(disk.path(&name));
        }
        disk.run(DiskOp::Sync { paths: paths.clone() });

        paths.push(disk.path("absent"));
        assert_eq!(disk.fail(DiskOp::Sync { paths }).kind, DiskErrorKind::NotFound);
    }
}

#[test]
fn a_lock_is_refused_while_another_holds_it() {
    let (mut holder, mut other) = (Fixture::new(), Fixture::new());
    let path = holder.path(".lock");
    holder.run(DiskOp::Lock { path: path.clone() });

    assert_eq!(other.fail(DiskOp::Lock { path }).kind, DiskErrorKind::Locked);
}

#[test]
fn space_is_that_of_the_file_system() {
    let mut disk = Fixture::new();

    let DiskOutput::Space(space) = disk.run(DiskOp::Space { path: disk.path("") }) else {
        panic!("asking for space gives space");
    };

    assert!(0 < space.usable_bytes && space.usable_bytes <= space.total_bytes);
}
