use std::collections::BTreeSet;

use super::*;

fn path(text: &str) -> FilePath {
    Path::new(text).into()
}

fn disk(seed: u64) -> Disk {
    Disk::new(&["/a".into(), "/b".into()], Dice::new(seed))
}

fn run(disk: &mut Disk, op: DiskOp) -> Result<DiskOutput, DiskErrorKind> {
    let operation = disk.start(op);
    let result = disk.take_effect(operation);
    disk.end(operation);
    result.map_err(|error| error.kind)
}

fn must(disk: &mut Disk, ops: impl IntoIterator<Item = DiskOp>) {
    ops.into_iter().for_each(|op| assert_eq!(run(disk, op).err(), None));
}

fn write(file: &str, position: u64, bytes: &[u8], mode: WriteMode) -> DiskOp {
    DiskOp::Write { path: path(file), position, chunks: vec![bytes.to_vec().into()], mode }
}

fn sync(file: &str) -> DiskOp {
    DiskOp::Sync { paths: vec![path(file)] }
}

fn inspect(file: &str) -> DiskOp {
    DiskOp::Inspect { path: path(file), range: 0..u64::MAX, inspector: Box::new(|_| Box::new(())) }
}

/// A disk on which `/a/f` durably holds these bytes.
fn disk_with(seed: u64, bytes: &[u8]) -> Disk {
    let mut disk = disk(seed);
    must(&mut disk, [write("/a/f", 0, bytes, WriteMode::Synced), sync("/a")]);
    disk
}

fn contents(disk: &mut Disk) -> Vec<u8> {
    disk.contents(Path::new("/a/f")).expect("the file exists").to_vec()
}

/// All the ways in which a story ends.
fn endings<T: Ord>(story: impl Fn(u64) -> T) -> BTreeSet<T> {
    (0..2000).map(story).collect()
}

fn names(disk: &Disk) -> String {
    disk.paths().iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_power_cut_never_harms_synced_bytes_even_in_a_sector_that_is_written_again() {
    let heads = endings(|seed| {
        let mut disk = disk_with(seed, &[1; 700]);
        let again = [[1; 188], [2; 188]].concat();
        must(&mut disk, [write("/a/f", 512, &again, WriteMode::Cached)]);
        disk.cut_power();
        contents(&mut disk)[..700].to_vec()
    });
    assert_eq!(heads, [vec![1; 700]].into());
}

#[test]
fn an_unsynced_sector_is_kept_lost_torn_zeroed_or_garbage() {
    let fates = endings(|seed| {
        let mut disk = disk_with(seed, &[1; 512]);
        must(&mut disk, [write("/a/f", 0, &[2; 512], WriteMode::Cached)]);
        disk.cut_power();
        match BTreeSet::from_iter(contents(&mut disk)).into_iter().collect::<Vec<_>>()[..] {
            [2] => "kept",
            [1] => "lost",
            [1, 2] => "torn",
            [0] => "zeroed",
            _ => "garbage",
        }
    });
    assert_eq!(fates, ["kept", "lost", "torn", "zeroed", "garbage"].into());
}

#[test]
fn a_later_sector_survives_without_an_earlier_one_and_a_length_without_either() {
    let shapes = endings(|seed| {
        let mut disk = disk_with(seed, &[]);
        must(&mut disk, [write("/a/f", 0, &[2; 1024], WriteMode::Cached)]);
        disk.cut_power();
        contents(&mut disk).chunks(512).map(|sector| sector == [2; 512]).collect::<Vec<_>>()
    });
    for shape in [&[][..], &[true], &[false, true], &[false, false], &[true, true]] {
        assert!(shapes.contains(shape), "{shape:?} is not among {shapes:?}");
    }
}

#[test]
fn an_unsynced_truncation_may_be_undone() {
    let endings = endings(|seed| {
        let mut disk = disk_with(seed, b"abcd");
        must(&mut disk, [DiskOp::Truncate { path: path("/a/f"), len: 2 }]);
        disk.cut_power();
        contents(&mut disk)
    });
    assert!(endings.contains(&b"ab"[..]) && endings.contains(&b"abcd"[..]));
    assert!(endings.iter().all(|contents| contents.starts_with(b"ab")));
}

#[test]
fn unsynced_names_are_undone_independently() {
    let trees = endings(|seed| {
        let mut disk = disk_with(seed, b"x");
        let rename = DiskOp::Rename { from: path("/a/f"), to: path("/a/g") };
        must(&mut disk, [rename, write("/a/new", 0, b"x", WriteMode::Synced), sync("/b")]);
        disk.cut_power();
        names(&disk)
    });
    assert_eq!(trees, ["/a/f", "/a/g", "/a/f /a/new", "/a/g /a/new"].map(String::from).into());
}

#[test]
fn a_synced_file_vanishes_with_a_directory_whose_own_name_is_unsynced() {
    let trees = endings(|seed| {
        let mut disk = disk(seed);
        let create = DiskOp::CreateDirectory { path: path("/a/d") };
        must(&mut disk, [create, write("/a/d/f", 0, b"x", WriteMode::Synced), sync("/a/d")]);
        disk.cut_power();
        names(&disk)
    });
    assert_eq!(trees, ["", "/a/d/f"].map(String::from).into());
}

#[test]
fn a_removal_holds_only_once_its_directory_is_synced() {
    let trees_after = |synced: &str| {
        endings(|seed| {
            let mut disk = disk_with(seed, b"x");
            must(&mut disk, [DiskOp::Remove { path: path("/a/f") }, sync(synced)]);
            disk.cut_power();
            names(&disk)
        })
    };
    assert_eq!(trees_after("/b"), ["", "/a/f"].map(String::from).into());
    assert_eq!(trees_after("/a"), [String::new()].into());
}

#[test]
fn a_kill_keeps_the_cache_and_any_part_of_a_write_in_flight() {
    let endings = endings(|seed| {
        let mut disk = disk_with(seed, b"");
        must(&mut disk, [write("/a/f", 0, b"a", WriteMode::Cached)]);
        disk.start(write("/a/f", 1, b"bc", WriteMode::Synced));
        disk.end_process();
        contents(&mut disk)
    });
    assert_eq!(endings, [b"a".to_vec(), b"ab".to_vec(), b"abc".to_vec()].into());
}

#[test]
fn after_a_failed_sync_the_cache_shows_what_no_later_sync_writes() {
    let survives = |rewritten: bool| {
        endings(|seed| {
            let mut disk = disk_with(seed, b"old");
            disk.fail(Failure::Sync, 0);
            let failed = run(&mut disk, write("/a/f", 0, b"new", WriteMode::Synced));
            assert_eq!(failed.err(), Some(DiskErrorKind::Other));
            disk.end_process();
            assert_eq!(contents(&mut disk), b"new");
            must(&mut disk, rewritten.then(|| write("/a/f", 0, b"new", WriteMode::Cached)));
            must(&mut disk, [sync("/a/f")]);
            disk.cut_power();
            contents(&mut disk) == b"new"
        })
    };
    assert_eq!(survives(false), [false, true].into());
    assert_eq!(survives(true), [true].into());
}

#[test]
fn a_failure_meets_one_operation_of_its_kind() {
    let mut disk = disk_with(0, b"x");
    disk.fail(Failure::Read, 1);
    must(&mut disk, [sync("/a/f"), inspect("/a/f")]);
    assert!(!disk.has_failed());
    assert_eq!(run(&mut disk, inspect("/a/f")).err(), Some(DiskErrorKind::Other));
    assert!(disk.has_failed());
    must(&mut disk, [inspect("/a/f")]);
}

#[test]
fn a_write_through_is_durable_over_an_older_cached_write() {
    let endings = endings(|seed| {
        let mut disk = disk_with(seed, &[0; BLOCK_BYTES]);
        let through = write("/a/f", 0, &[2; BLOCK_BYTES], WriteMode::Through);
        must(&mut disk, [write("/a/f", 0, &[1; 600], WriteMode::Cached), through]);
        disk.cut_power();
        contents(&mut disk)
    });
    assert_eq!(endings, [vec![2; BLOCK_BYTES]].into());
}

#[test]
fn a_full_volume_takes_part_of_a_write_and_all_that_was_allocated() {
    let mut disk = disk_with(0, b"");
    must(&mut disk, [DiskOp::Allocate { path: path("/a/kept"), len: 2048 }]);
    disk.fill(Path::new("/a"), 512);
    let append = || write("/a/f", 0, &[1; 1000], WriteMode::Cached);
    assert_eq!(run(&mut disk, append()).err(), Some(DiskErrorKind::Full));
    assert_eq!(contents(&mut disk), [1; 512]);
    must(&mut disk, ["/a/kept", "/b/f"].map(|file| write(file, 0, &[1; 2048], WriteMode::Synced)));
    must(&mut disk, [DiskOp::Remove { path: path("/a/kept") }, append()]);
}

#[test]
fn an_open_file_stays_readable_and_keeps_its_room_after_removal() {
    let mut disk = disk_with(0, b"abc");
    must(&mut disk, [write("/a/g", 0, b"", WriteMode::Cached)]);
    let Ok(DiskOutput::Inspected { file, .. }) = run(&mut disk, inspect("/a/f")) else {
        panic!("an inspection gives a file");
    };
    disk.fill(Path::new("/a"), 0);
    must(&mut disk, [DiskOp::Remove { path: path("/a/f") }]);
    assert_eq!(disk.read(&file, 1..3).unwrap(), b"bc");
    let append = || write("/a/g", 0, b"x", WriteMode::Cached);
    assert_eq!(run(&mut disk, append()).err(), Some(DiskErrorKind::Full));
    drop(file);
    must(&mut disk, [append()]);
}

#[test]
fn a_lock_is_held_until_the_process_ends() {
    let mut disk = disk(0);
    let lock = || DiskOp::Lock { path: path("/a/lock") };
    must(&mut disk, [lock()]);
    assert_eq!(run(&mut disk, lock()).err(), Some(DiskErrorKind::Locked));
    disk.end_process();
    must(&mut disk, [lock()]);
}

#[test]
#[should_panic(expected = "not in whole blocks")]
fn a_write_through_must_be_aligned() {
    disk_with(0, &[0; BLOCK_BYTES]).start(write("/a/f", 0, b"x", WriteMode::Through));
}

#[test]
#[should_panic(expected = "allocated and synced")]
fn a_write_through_must_lie_within_a_synced_length() {
    let mut disk = disk(0);
    must(&mut disk, [DiskOp::Allocate { path: path("/a/f"), len: BLOCK_BYTES as u64 }]);
    disk.start(write("/a/f", 0, &[1; BLOCK_BYTES], WriteMode::Through));
}

#[test]
#[should_panic(expected = "while inspecting it")]
fn a_file_must_not_be_shortened_while_it_is_inspected() {
    let mut disk = disk_with(0, b"abc");
    disk.start(inspect("/a/f"));
    disk.start(DiskOp::Truncate { path: path("/a/f"), len: 1 });
}
