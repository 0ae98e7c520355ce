//! The buffer that a worker keeps from one operation to the next.

use std::io;

use memmap2::MmapMut;

/// A mapping of its own, so that it is aligned for direct I/O, costs only the pages that have been
/// used, and goes back to the system as soon as its worker retires.
#[derive(Default)]
pub(super) struct Scratch(Option<MmapMut>);

impl Scratch {
    pub(super) const BYTES: usize = 8 << 20;

    pub(super) fn bytes(&mut self) -> io::Result<&mut [u8]> {
        Ok(match &mut self.0 {
            Some(mapping) => mapping,
            none => none.insert(MmapMut::map_anon(Scratch::BYTES)?),
        })
    }
}
