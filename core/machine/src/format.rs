//! The frame around everything that Ottla stores in a format of its own.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | magic, naming the kind of contents |
//! | 4 | format version, big-endian |
//! | 4 | length of the body |
//! | 4 | CRC32C of the three fields above and the body |
//! | any | the body, in postcard |

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

/// The bytes before the body.
pub const HEADER_BYTES: usize = 16;

/// One kind of stored contents, at the version that this build reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub magic: [u8; 4],
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    /// Cut short, never written, or changed since.
    #[error("it is damaged")]
    Damaged,
    #[error(
        "it has format version {found} and this build reads version {known}; \
         run the Ottla that wrote it"
    )]
    Version { found: u32, known: u32 },
}

impl Format {
    pub fn encode(self, value: &impl Serialize) -> Bytes {
        let mut frame = vec![0; HEADER_BYTES];
        postcard::to_extend(value, &mut frame)
            .expect("stored types have lengths that are known beforehand");
        let (header, body) = frame.split_at_mut(HEADER_BYTES);
        let (fields, checksum) = header.split_at_mut(HEADER_BYTES - 4);
        let mut cursor = &mut *fields;
        cursor.put_slice(&self.magic);
        cursor.put_u32(self.version);
        cursor.put_u32(u32::try_from(body.len()).expect("a stored value is under 4 GiB"));
        checksum.copy_from_slice(&checksum_of(fields, body).to_be_bytes());
        frame.into()
    }

    /// Decodes the frame at the start of the bytes, and gives the bytes after it too.
    pub fn decode<'a, T: Deserialize<'a>>(
        self,
        bytes: &'a [u8],
    ) -> Result<(T, &'a [u8]), FormatError> {
        let (header, rest) = bytes.split_at_checked(HEADER_BYTES).ok_or(FormatError::Damaged)?;
        let mut cursor = header.strip_prefix(&self.magic).ok_or(FormatError::Damaged)?;
        let (version, len, checksum) = (cursor.get_u32(), cursor.get_u32(), cursor.get_u32());
        let (body, rest) = rest.split_at_checked(len as usize).ok_or(FormatError::Damaged)?;
        if checksum != checksum_of(&header[..HEADER_BYTES - 4], body) {
            return Err(FormatError::Damaged);
        }
        if version != self.version {
            return Err(FormatError::Version { found: version, known: self.version });
        }
        Ok((postcard::from_bytes(body).map_err(|_| FormatError::Damaged)?, rest))
    }
}

fn checksum_of(fields: &[u8], body: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(fields), body)
}
