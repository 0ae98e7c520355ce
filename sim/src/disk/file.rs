//! One file: what a reader sees, what the medium holds, and the changes between the two.

use std::ops::Range;

use bytes::Bytes;

use crate::Dice;

/// The unit in which a power cut keeps or loses a write.
pub(super) const SECTOR_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct File {
    cache: Vec<u8>,
    medium: Vec<u8>,
    /// Oldest first. A failed sync empties this without bringing the medium up to the cache.
    unsynced: Vec<Change>,
    /// Writes below this position need no more room.
    allocated: usize,
}

enum Change {
    Write { position: usize, bytes: Bytes, durable: bool },
    Resize(usize),
}

/// What becomes of an unsynced sector.
#[derive(Clone, Copy)]
enum Fate {
    Kept,
    Lost,
    Torn,
    Zeroed,
    Garbage,
}

impl Fate {
    /// The fates of one file's sectors. Most mixes are mild: recovery stops at the first damage,
    /// so it is the long survivors that reach its rare branches.
    fn mix(dice: &mut Dice) -> Vec<Fate> {
        let mut mix = vec![Fate::Kept; dice.pick(&[0, 1, 4, 30])];
        let harms = [Fate::Lost, Fate::Torn, Fate::Zeroed, Fate::Garbage];
        mix.extend(harms.into_iter().filter(|_| dice.chance(0.5)));
        if mix.is_empty() { vec![Fate::Lost] } else { mix }
    }
}

impl File {
    pub(super) fn contents(&self) -> &[u8] {
        &self.cache
    }

    pub(super) fn allocated(&self) -> usize {
        self.allocated
    }

    /// The length that is allocated, and that a power cut cannot shorten.
    pub(super) fn settled_len(&self) -> usize {
        let resizes = self.unsynced.iter().filter_map(|change| match change {
            Change::Resize(len) => Some(*len),
            Change::Write { .. } => None,
        });
        resizes.fold(self.medium.len().min(self.allocated), usize::min)
    }

    pub(super) fn write(&mut self, position: usize, bytes: Bytes) {
        if !bytes.is_empty() {
            put(&mut self.cache, position, &bytes);
            self.allocated = self.allocated.max(position + bytes.len());
            self.unsynced.push(Change::Write { position, bytes, durable: false });
        }
    }

    /// Makes these bytes durable, and no others.
    pub(super) fn write_through(&mut self, position: usize, bytes: Bytes) {
        put(&mut self.cache, position, &bytes);
        put(&mut self.medium, position, &bytes);
        if !self.unsynced.is_empty() {
            // An older write to the same place must not come back over this one.
            self.unsynced.push(Change::Write { position, bytes, durable: true });
        }
    }

    /// Growing a file this way leaves a hole, which reserves no room.
    pub(super) fn resize(&mut self, len: usize) {
        set_len(&mut self.cache, len);
        self.allocated = self.allocated.min(len);
        self.unsynced.push(Change::Resize(len));
    }

    pub(super) fn allocate(&mut self, len: usize) {
        if len > self.cache.len() {
            self.resize(len);
        }
        self.allocated = self.allocated.max(len);
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Write { position, bytes, .. } => put(&mut self.medium, position, &bytes),
                Change::Resize(len) => set_len(&mut self.medium, len),
            }
        }
        set_len(&mut self.medium, self.cache.len());
    }

    /// Some changes reach the medium, and the kernel marks all of them clean. Readers still see
    /// them, and the next sync succeeds without writing them.
    pub(super) fn fail_sync(&mut self, dice: &mut Dice) {
        if self.unsynced.is_empty() {
            return;
        }
        let mix = Fate::mix(dice);
        let mut image = self.medium.clone();
        let mut lengths = vec![image.len()];
        let mut len = image.len();
        for change in std::mem::take(&mut self.unsynced) {
            match change {
                Change::Write { position, bytes, durable } => {
                    len = len.max(position + bytes.len());
                    for sector in sectors(position..position + bytes.len()) {
                        let fate = if durable { Fate::Kept } else { dice.pick(&mix) };
                        let new = &bytes[sector.start - position..sector.end - position];
                        self.land(&mut image, sector, new, fate, dice);
                    }
                }
                Change::Resize(new_len) => {
                    len = new_len;
                    if dice.chance(0.5) {
                        image.truncate(len);
                    }
                }
            }
            lengths.push(len);
        }
        let (one, other) = (dice.pick(&lengths), dice.pick(&lengths));
        let between = dice.range(one.min(other)..=one.max(other));
        let on_a_sector = between.next_multiple_of(SECTOR_BYTES).min(one.max(other));
        let len = dice.pick(&[len, len, one, between, on_a_sector]);
        extend_with_leftovers(&mut image, len, dice);
        image.truncate(len);
        self.medium = image;
    }

    pub(super) fn cut_power(&mut self, dice: &mut Dice) {
        self.fail_sync(dice);
        self.cache.clone_from(&self.medium);
        self.allocated = self.cache.len();
    }

    /// Rot, which no sync protects against.
    pub(super) fn flip_bit(&mut self, position: usize, bit: u8) {
        for contents in [&mut self.cache, &mut self.medium] {
            if let Some(byte) = contents.get_mut(position) {
                *byte ^= 1 << bit;
            }
        }
    }

    /// Gives one sector of a write its fate. A synced byte that the write leaves as it was comes
    /// to no harm, or no file could be appended to in the middle of a sector.
    fn land(&self, image: &mut Vec<u8>, at: Range<usize>, new: &[u8], fate: Fate, dice: &mut Dice) {
        let mut landed = new.to_vec();
        match fate {
            Fate::Kept => {}
            Fate::Lost => return,
            Fate::Torn => landed.truncate(dice.range(0..new.len())),
            Fate::Zeroed => landed.fill(0),
            Fate::Garbage => dice.fill(&mut landed),
        }
        let synced = self.medium.get(at.start..).unwrap_or_default();
        for ((landed, new), synced) in landed.iter_mut().zip(new).zip(synced) {
            if new == synced {
                *landed = *new;
            }
        }
        extend_with_leftovers(image, at.start, dice);
        put(image, at.start, &landed);
    }
}

/// Cuts a range at the boundaries of sectors.
pub(super) fn sectors(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (range.start / SECTOR_BYTES..range.end.div_ceil(SECTOR_BYTES)).map(move |sector| {
        range.start.max(sector * SECTOR_BYTES)..range.end.min((sector + 1) * SECTOR_BYTES)
    })
}

fn put(contents: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    let end = position + bytes.len();
    set_len(contents, contents.len().max(end));
    contents[position..end].copy_from_slice(bytes);
}

/// `Vec::resize` goes byte by byte in a debug build, where it would be most of a test's time.
fn set_len(contents: &mut Vec<u8>, len: usize) {
    match len.checked_sub(contents.len()) {
        Some(more) => contents.extend_from_slice(&vec![0; more]),
        None => contents.truncate(len),
    }
}

/// Where a length got ahead of the data, a file shows zeros or whatever its blocks held before.
fn extend_with_leftovers(contents: &mut Vec<u8>, len: usize, dice: &mut Dice) {
    let old_len = contents.len();
    if len > old_len {
        set_len(contents, len);
        if dice.chance(0.3) {
            dice.fill(&mut contents[old_len..]);
        }
    }
}
