//! A walk over a value that estimates its memory and sums up its structure.

use std::fmt;

use serde::Serialize;
use serde::ser::{self, Serializer};
use xxhash_rust::xxh3::xxh3_64;

/// What an allocator spends on one allocation, beyond its size.
const ALLOCATION: usize = 16;

/// A `String`, a `Vec` or a map, apart from its content.
const HANDLE: usize = 24;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Measure {
    /// About how much memory the value holds.
    pub bytes: usize,
    /// A sum over field names and `Some`s. A decoded value whose sum differs from the encoded
    /// one's lost or gained something: a field of another release, or the `Some` of `Some(None)`.
    pub structure: u32,
    /// Whether the value is `None`.
    pub missing: bool,
}

impl Measure {
    pub fn of(value: &impl Serialize, size: usize) -> Option<Self> {
        let mut walk = Walk::default();
        value.serialize(&mut walk).ok()?;
        Some(Self {
            bytes: size.max(walk.inline) + ALLOCATION + walk.heap,
            structure: walk.structure,
            missing: walk.steps == 1 && walk.nones == 1,
        })
    }
}

#[derive(Default)]
struct Walk {
    /// The sizes of the fields and items themselves.
    inline: usize,
    /// What they point to.
    heap: usize,
    structure: u32,
    steps: usize,
    nones: usize,
}

impl Walk {
    fn note(&mut self, name: &str) {
        self.structure = self.structure.wrapping_add(xxh3_64(name.as_bytes()) as u32);
    }

    fn step(&mut self, inline: usize, heap: usize) -> Done {
        self.steps += 1;
        self.inline += inline;
        self.heap += heap;
        Ok(())
    }

    fn enter(&mut self, inline: usize, heap: usize) -> Result<&mut Self, Unserializable> {
        self.step(inline, heap).map(|()| self)
    }

    /// Maps keep spare room, and their entries are often wide enums.
    fn map_half<T: Serialize + ?Sized>(&mut self, half: &T) -> Done {
        self.structure = self.structure.wrapping_add(1);
        half.serialize(self.enter(0, HANDLE)?)
    }
}

#[derive(Debug)]
pub(crate) struct Unserializable;

impl fmt::Display for Unserializable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the value cannot be serialized")
    }
}

impl std::error::Error for Unserializable {}

impl ser::Error for Unserializable {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

type Done = Result<(), Unserializable>;
type Name = &'static str;

macro_rules! scalars {
    ($($method:ident($($argument:ty),*))+) => {$(
        fn $method(self, $(_: $argument),*) -> Done {
            self.step(0 $(+ size_of::<$argument>())*, 0)
        }
    )+};
}

macro_rules! compounds {
    ($($method:ident($($argument:ty),*) $inline:expr, $heap:expr;)+) => {$(
        fn $method(self, $(_: $argument),*) -> Result<Self, Unserializable> {
            self.enter($inline, $heap)
        }
    )+};
}

impl Serializer for &mut Walk {
    type Ok = ();
    type Error = Unserializable;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_unit() serialize_unit_struct(Name)
    }

    compounds! {
        serialize_seq(Option<usize>) HANDLE, ALLOCATION;
        serialize_map(Option<usize>) HANDLE, ALLOCATION + 8 * HANDLE;
        serialize_tuple(usize) 0, 0;
        serialize_tuple_struct(Name, usize) 0, 0;
        serialize_tuple_variant(Name, u32, Name, usize) 0, 0;
        serialize_struct(Name, usize) 0, 0;
        serialize_struct_variant(Name, u32, Name, usize) 0, 0;
    }

    fn serialize_str(self, text: &str) -> Done {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.step(HANDLE, bytes.len() + ALLOCATION)
    }

    /// Dates and decimals come this way. They own no memory, and formatting them is slow.
    fn collect_str<T: fmt::Display + ?Sized>(self, _: &T) -> Done {
        self.step(HANDLE, 0)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, _: Name) -> Done {
        self.step(size_of::<u32>(), 0)
    }

    fn serialize_none(self) -> Done {
        self.nones += 1;
        self.step(HANDLE, 0)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.structure = self.structure.wrapping_add(1);
        value.serialize(self.enter(0, 0)?)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Done {
        value.serialize(self.enter(0, 0)?)
    }
}

macro_rules! members {
    ($($compound:ident { $($method:ident($walk:ident, $($name:ident,)? ..$value:ident) $body:block)+ })+) => {$(
        impl ser::$compound for &mut Walk {
            type Ok = ();
            type Error = Unserializable;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: Name,)? $value: &T) -> Done {
                let $walk = &mut **self;
                $($walk.note($name);)?
                $body
            })+

            fn end(self) -> Done {
                Ok(())
            }
        }
    )+};
}

members! {
    SerializeSeq { serialize_element(walk, ..item) { item.serialize(walk) } }
    SerializeMap {
        serialize_key(walk, ..key) { walk.map_half(key) }
        serialize_value(walk, ..value) { walk.map_half(value) }
    }
    SerializeTuple { serialize_element(walk, ..item) { item.serialize(walk) } }
    SerializeTupleStruct { serialize_field(walk, ..field) { field.serialize(walk) } }
    SerializeTupleVariant { serialize_field(walk, ..field) { field.serialize(walk) } }
    SerializeStruct { serialize_field(walk, name, ..field) { field.serialize(walk) } }
    SerializeStructVariant { serialize_field(walk, name, ..field) { field.serialize(walk) } }
}
