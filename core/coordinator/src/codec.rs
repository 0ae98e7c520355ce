//! Kafka's layout of the records in its internal topics, which tools read for themselves.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use ottla_wire::{Timestamp, TopicId, varint};
use uuid::Uuid;

/// The longest string that every layout can hold.
pub(crate) const MAX_TEXT_BYTES: usize = i16::MAX as usize;

pub(crate) type Text = Arc<str>;

pub(crate) trait Field: Sized {
    fn put(&self, writer: &mut Writer);
    fn take(reader: &mut Reader<'_>) -> Option<Self>;
}

/// A flexible layout has varints for lengths, and ends each struct with its tagged fields.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    Fixed,
    Flexible,
}

pub(crate) struct Writer {
    layout: Layout,
    bytes: Vec<u8>,
}

pub(crate) struct Reader<'a> {
    layout: Layout,
    rest: &'a [u8],
}

/// A key begins with its record's type, and a value with its version.
pub(crate) fn encode(prefix: i16, layout: Layout, field: &impl Field) -> Vec<u8> {
    let mut writer = Writer::new(layout);
    writer.bytes.put_i16(prefix);
    field.put(&mut writer);
    writer.bytes
}

pub(crate) fn decode<T: Field>(prefix: i16, layout: Layout, bytes: &[u8]) -> Option<T> {
    T::take(&mut Reader { layout, rest: bytes.strip_prefix(&prefix.to_be_bytes())? })
}

/// Lays a struct's fields out in this order. The last may be tagged, with tag 0.
macro_rules! fields {
    ($name:ident { $($field:ident),* $(; $tagged:ident)? }) => {
        impl $crate::codec::Field for $name {
            fn put(&self, writer: &mut $crate::codec::Writer) {
                $(self.$field.put(writer);)*
                writer.put_tag($crate::codec::fields!(@tag $(self.$tagged)?));
            }

            fn take(reader: &mut $crate::codec::Reader<'_>) -> Option<$name> {
                $(let $field = $crate::codec::Field::take(reader)?;)*
                let _tag = reader.take_tag()?;
                $(let $tagged = match _tag {
                    Some(mut tag) => Some($crate::codec::Field::take(&mut tag)?),
                    None => None,
                };)?
                Some($name { $($field,)* $($tagged)? })
            }
        }
    };
    (@tag) => { None::<&i8> };
    (@tag $tagged:expr) => { $tagged.as_ref() };
}
pub(crate) use fields;

impl Writer {
    /// With room for what a commit writes.
    fn new(layout: Layout) -> Writer {
        Writer { layout, bytes: Vec::with_capacity(128) }
    }

    pub(crate) fn put_tag(&mut self, field: Option<&impl Field>) {
        match field {
            _ if self.layout == Layout::Fixed => {}
            None => self.bytes.push(0),
            Some(field) => {
                let mut inner = Writer::new(self.layout);
                field.put(&mut inner);
                self.bytes.extend([1, 0]);
                varint::put_unsigned(&mut self.bytes, inner.bytes.len() as u64);
                self.bytes.append(&mut inner.bytes);
            }
        }
    }

    /// A fixed layout gives the length so many bytes.
    fn put_len(&mut self, len: Option<usize>, width: usize) {
        let len = len.map_or(-1, |len| len as i64);
        match self.layout {
            Layout::Fixed => self.bytes.put_int(len, width),
            Layout::Flexible => varint::put_unsigned(&mut self.bytes, (len + 1) as u64),
        }
    }

    fn put_text(&mut self, text: Option<&str>) {
        assert!(text.is_none_or(|text| text.len() <= MAX_TEXT_BYTES), "requests are checked");
        self.put_len(text.map(str::len), 2);
        self.bytes.extend(text.unwrap_or_default().as_bytes());
    }
}

impl<'a> Reader<'a> {
    /// Reads the tagged fields, and gives the one with tag 0.
    pub(crate) fn take_tag(&mut self) -> Option<Option<Reader<'a>>> {
        let mut found = None;
        for _ in 0..if self.layout == Layout::Flexible { self.take_varint()? } else { 0 } {
            let (tag, len) = (self.take_varint()?, self.take_varint()?);
            let field = Reader { layout: self.layout, rest: self.rest.split_off(..len)? };
            found = found.or((tag == 0).then_some(field));
        }
        Some(found)
    }

    fn take_varint(&mut self) -> Option<usize> {
        varint::take_unsigned(&mut self.rest, 5)?.try_into().ok()
    }

    fn take_len(&mut self, width: usize) -> Option<Option<usize>> {
        Some(match self.layout {
            Layout::Fixed => self.rest.split_off(..width)?.get_int(width).try_into().ok(),
            Layout::Flexible => self.take_varint()?.checked_sub(1),
        })
    }
}

macro_rules! numbers {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            fn put(&self, writer: &mut Writer) {
                writer.bytes.extend(self.to_be_bytes());
            }

            fn take(reader: &mut Reader<'_>) -> Option<$integer> {
                let bytes = reader.rest.split_off(..size_of::<$integer>())?;
                Some(<$integer>::from_be_bytes(bytes.try_into().ok()?))
            }
        }
    )*};
}
numbers!(i8, i32, i64, u128);

impl Field for Timestamp {
    fn put(&self, writer: &mut Writer) {
        self.0.put(writer);
    }

    fn take(reader: &mut Reader<'_>) -> Option<Timestamp> {
        Field::take(reader).map(Timestamp)
    }
}

impl Field for TopicId {
    fn put(&self, writer: &mut Writer) {
        self.0.as_u128().put(writer);
    }

    fn take(reader: &mut Reader<'_>) -> Option<TopicId> {
        Field::take(reader).map(|bits| TopicId(Uuid::from_u128(bits)))
    }
}

impl Field for Text {
    fn put(&self, writer: &mut Writer) {
        writer.put_text(Some(self));
    }

    fn take(reader: &mut Reader<'_>) -> Option<Text> {
        Field::take(reader).flatten()
    }
}

impl Field for Option<Text> {
    fn put(&self, writer: &mut Writer) {
        writer.put_text(self.as_deref());
    }

    fn take(reader: &mut Reader<'_>) -> Option<Option<Text>> {
        let Some(len) = reader.take_len(2)? else { return Some(None) };
        Some(Some(str::from_utf8(reader.rest.split_off(..len)?).ok()?.into()))
    }
}

impl Field for Bytes {
    fn put(&self, writer: &mut Writer) {
        writer.put_len(Some(self.len()), 4);
        writer.bytes.extend_from_slice(self);
    }

    fn take(reader: &mut Reader<'_>) -> Option<Bytes> {
        let len = reader.take_len(4)??;
        reader.rest.split_off(..len).map(Bytes::copy_from_slice)
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, writer: &mut Writer) {
        writer.put_len(Some(self.len()), 4);
        self.iter().for_each(|item| item.put(writer));
    }

    fn take(reader: &mut Reader<'_>) -> Option<Vec<T>> {
        (0..reader.take_len(4)??).map(|_| T::take(reader)).collect()
    }
}

/// A struct in a field that may be null, where it is not.
impl<T: Field> Field for Box<T> {
    fn put(&self, writer: &mut Writer) {
        1i8.put(writer);
        T::put(self, writer);
    }

    fn take(reader: &mut Reader<'_>) -> Option<Box<T>> {
        i8::take(reader).and_then(|_| T::take(reader)).map(Box::new)
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn put(&self, writer: &mut Writer) {
        self.0.put(writer);
        self.1.put(writer);
    }

    fn take(reader: &mut Reader<'_>) -> Option<(A, B)> {
        Some((A::take(reader)?, B::take(reader)?))
    }
}
