//! How much of a value its `Serialize` exposes.
//!
//! Serializing a value twice cannot reveal what serializing hides. But a serializer is handed each
//! field by reference, and so sees its type and where it lies. Hand-written code shows as a scalar
//! that comes from an unknown type or from outside its struct, and a skipped field as bytes of the
//! struct that no field accounts for. Whatever is not recognised counts as hand-written.

use std::alloc::Layout;
use std::any::type_name;
use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use serde::ser::{self, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use super::layouts::Layouts;
use super::measure::Unserializable;

/// Types that serialize as their content does.
const WRAPPERS: [&str; 7] = [
    "&",
    "alloc::boxed::Box<",
    "alloc::sync::Arc<",
    "alloc::rc::Rc<",
    "alloc::borrow::Cow<'_, ",
    "alloc::borrow::Cow<",
    JSON,
];

const JSON: &str = "sqlx_core::types::json::Json<";

/// Types that serialize all that they hold. rust_decimal does unless it makes a float.
const LOSSLESS: [&str; 25] = [
    "alloc::string::",
    "alloc::vec::",
    "core::option::",
    "alloc::collections::",
    "std::collections::",
    "core::marker::",
    "core::net::",
    "core::num::nonzero::",
    "core::ops::range::",
    "core::result::",
    "core::time::",
    "std::path::",
    "std::time::",
    "bigdecimal::",
    "bytes::",
    "chrono::",
    "indexmap::",
    "ipnet::",
    "ipnetwork::",
    "jiff::",
    DECIMAL,
    "serde_json::",
    "time::",
    "url::",
    "uuid::",
];

const DECIMAL: &str = "rust_decimal::";

/// What serializing a value showed.
#[derive(Default)]
pub(crate) struct Coverage {
    /// Whether hand-written code made any scalar.
    pub is_custom: bool,
    pub hidden: Hidden,
    /// Listed only on request.
    pub scalars: Option<Vec<Scalar>>,
    fields: usize,
    /// Of structs that are behind pointers.
    layouts: Layouts,
}

/// Whether the value has a field that was not serialized.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hidden {
    #[default]
    No,
    /// One would fit in the padding, or the size of a struct is unknown.
    Maybe,
    Yes,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scalar {
    /// Of its text, so that a number equals itself in any type.
    pub hash: u64,
    pub made_by: MadeBy,
    /// Tells which scalars belong to the same field, as the items of a list do.
    pub field: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MadeBy {
    /// A field that is a number, a flag or a string, and so spelled as the database spells it.
    PlainField,
    LosslessType,
    /// A NULL for a field that `skip_serializing_if` left out.
    Omission,
    CustomCode,
}

pub(crate) const NULL: u64 = 0;

/// Times are spelled in several ways, and count by the moment that they name.
pub(crate) fn hash_text(text: &str) -> u64 {
    let may_be_time = (19..40).contains(&text.len()) && text.as_bytes()[4] == b'-';
    let time = may_be_time.then(|| humantime::parse_rfc3339_weak(text).ok()).flatten();
    match time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()) {
        Some(since) => xxh3_64(&since.as_nanos().to_le_bytes()),
        None => xxh3_64(text.as_bytes()),
    }
}

impl Coverage {
    /// `None` if the value does not serialize.
    pub fn of(value: &impl Serialize) -> Option<Self> {
        Self::default().walk(value)
    }

    pub fn with_layouts(value: &impl Serialize, layouts: Layouts) -> Option<Self> {
        Self { layouts, ..Self::default() }.walk(value)
    }

    /// Of the field that `picker` serializes, by a call that shows its type.
    pub fn of_field(picker: &impl Serialize) -> Option<Self> {
        let mut coverage = Self::default();
        picker.serialize(Walk { coverage: &mut coverage, place: Place::of(&(), false, 0) }).ok()?;
        Some(coverage)
    }

    pub fn scalars_of(value: &impl Serialize) -> Option<Vec<Scalar>> {
        Self { scalars: Some(Vec::new()), ..Self::default() }.walk(value)?.scalars
    }

    /// Whether what was serialized is all that the value holds.
    pub fn is_complete(&self) -> bool {
        !self.is_custom && self.hidden == Hidden::No
    }

    fn walk(mut self, value: &impl Serialize) -> Option<Self> {
        let root = Place { is_root: true, ..Place::of(value, false, 0) };
        value.serialize(Walk { coverage: &mut self, place: root }).ok()?;
        Some(self)
    }
}

/// The value that is being serialized.
struct Place {
    /// Without wrappers.
    type_name: &'static str,
    is_lossless: bool,
    /// Its addresses, unless it is behind a pointer.
    memory: Option<Range<usize>>,
    alignment: usize,
    /// Whether hand-written code made it, or something that holds it.
    is_made_up: bool,
    /// Whether it is a part of a lossless type, such as a number in a date or a byte in a list.
    is_part: bool,
    is_root: bool,
    field: usize,
}

impl Place {
    fn of<T: ?Sized>(value: &T, is_made_up: bool, field: usize) -> Self {
        let (mut name, mut is_inline) = (type_name::<T>(), true);
        while let Some(wrapper) = WRAPPERS.iter().find(|wrapper| name.starts_with(**wrapper)) {
            name = &name[wrapper.len()..];
            name = name.strip_suffix('>').filter(|_| *wrapper != "&").unwrap_or(name);
            is_inline &= *wrapper == JSON;
        }
        let after_word = name.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
        let is_built_in = !after_word.starts_with("::");
        Self {
            type_name: name,
            is_lossless: is_built_in || LOSSLESS.iter().any(|path| name.starts_with(path)),
            memory: is_inline.then(|| memory_of(value)),
            alignment: align_of_val(value),
            is_made_up,
            is_part: false,
            is_root: false,
            field,
        }
    }

    fn is_option(&self) -> bool {
        self.type_name.starts_with("core::option::")
    }

    fn made_by(&self) -> MadeBy {
        let name = self.type_name;
        let is_plain = self.is_option() || name == type_name::<String>() || !name.contains("::");
        match (self.is_custom(), is_plain && !self.is_part) {
            (true, _) => MadeBy::CustomCode,
            (false, true) => MadeBy::PlainField,
            (false, false) => MadeBy::LosslessType,
        }
    }

    fn is_custom(&self) -> bool {
        self.is_made_up || !self.is_lossless
    }
}

fn memory_of<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start + size_of_val(value)
}

struct Walk<'a> {
    coverage: &'a mut Coverage,
    place: Place,
}

type Done = Result<(), Unserializable>;
type Name = &'static str;

impl<'a> Walk<'a> {
    fn scalar(self, hash: impl FnOnce() -> u64) -> Done {
        self.coverage.is_custom |= self.place.is_custom();
        if let Some(scalars) = &mut self.coverage.scalars {
            let made_by = self.place.made_by();
            scalars.push(Scalar { hash: hash(), made_by, field: self.place.field });
        }
        Ok(())
    }

    /// For what a derive writes whole, although its type is the application's.
    fn derived(mut self) -> Self {
        self.place.is_lossless = true;
        self
    }

    fn items(self) -> Result<Compound<'a>, Unserializable> {
        // Also when there are none, since that may be the mask.
        self.coverage.is_custom |= self.place.is_custom();
        Ok(Compound { walk: self, exposed: Some(0), span: None })
    }

    fn fields(self) -> Result<Compound<'a>, Unserializable> {
        Ok(Compound { walk: self, exposed: Some(0), span: None })
    }

    /// A variant takes an unknown share of its enum's size.
    fn variant_fields(self) -> Result<Compound<'a>, Unserializable> {
        Ok(Compound { walk: self, exposed: None, span: None })
    }
}

struct Compound<'a> {
    walk: Walk<'a>,
    /// The bytes that the fields so far account for, if that is known.
    exposed: Option<usize>,
    /// The addresses from the first of them to the last.
    span: Option<Range<usize>>,
}

impl Compound<'_> {
    fn item<T: Serialize + ?Sized>(&mut self, item: &T) -> Done {
        let Walk { coverage, place } = &mut self.walk;
        let is_part = place.is_part || !place.is_option();
        let place = Place { is_part, ..Place::of(item, place.is_custom(), place.field) };
        item.serialize(Walk { coverage, place })
    }

    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let Walk { coverage, place } = &mut self.walk;
        let Range { start, end } = memory_of(value);
        let is_inside = match &place.memory {
            _ if place.is_lossless => true,
            Some(memory) => memory.start <= start && end <= memory.end,
            // A struct that deserializes cannot hold a borrowed string.
            None => !matches!(type_name::<T>(), "str" | "&str"),
        };
        self.exposed = self.exposed.filter(|_| is_inside).map(|bytes| bytes + (end - start));
        let span = self.span.take().unwrap_or(start..end);
        self.span = Some(span.start.min(start)..span.end.max(end));
        // The numbers in a date, or in a tuple inside a list, come from one column.
        let is_of_one_column = place.is_lossless && !place.is_root;
        let field = if is_of_one_column {
            place.field
        } else {
            coverage.fields += 1;
            coverage.fields
        };
        let is_part = place.is_part || is_of_one_column;
        let place = Place { is_part, ..Place::of(value, place.is_made_up || !is_inside, field) };
        value.serialize(Walk { coverage, place })
    }

    /// The keys of a map are names, unless they are of a type that could mask them.
    fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        if Place::of(key, false, 0).is_lossless { Ok(()) } else { self.item(key) }
    }

    fn omit(&mut self) {
        self.exposed = None;
        if let Some(scalars) = &mut self.walk.coverage.scalars {
            scalars.push(Scalar { hash: NULL, made_by: MadeBy::Omission, field: 0 });
        }
    }

    fn end_fields(self) -> Done {
        let Walk { coverage, place } = self.walk;
        let inline =
            |memory: Range<usize>| Layout::from_size_align(memory.len(), place.alignment).ok();
        let layout = place.memory.map_or(coverage.layouts.get(place.type_name).copied(), inline);
        // Fields that lie farther apart than their struct is long are not its own.
        let layout =
            layout.filter(|layout| self.span.as_ref().is_none_or(|it| it.len() <= layout.size()));
        let unexposed = |(layout, bytes): (Layout, usize)| {
            (layout.size().saturating_sub(bytes), layout.align())
        };
        let hidden = match layout.zip(self.exposed).map(unexposed) {
            _ if place.is_lossless => Hidden::No,
            Some((0, _)) => Hidden::No,
            Some((bytes, alignment)) if bytes >= alignment => Hidden::Yes,
            _ => Hidden::Maybe,
        };
        coverage.hidden = coverage.hidden.max(hidden);
        Ok(())
    }
}

macro_rules! scalars_by_text {
    ($($method:ident($scalar:ty))+) => {$(
        fn $method(self, scalar: $scalar) -> Done {
            self.scalar(|| hash_text(&scalar.to_string()))
        }
    )+};
}

macro_rules! compounds {
    ($($method:ident($($argument:ty),*) => $begin:ident;)+) => {$(
        fn $method(self, $(_: $argument),*) -> Result<Compound<'a>, Unserializable> {
            self.$begin()
        }
    )+};
}

impl<'a> Serializer for Walk<'a> {
    type Ok = ();
    type Error = Unserializable;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars_by_text! {
        serialize_char(char) serialize_f32(f32)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    compounds! {
        serialize_seq(Option<usize>) => items;
        serialize_map(Option<usize>) => items;
        serialize_tuple(usize) => fields;
        serialize_tuple_struct(Name, usize) => fields;
        serialize_struct(Name, usize) => fields;
        serialize_tuple_variant(Name, u32, Name, usize) => variant_fields;
        serialize_struct_variant(Name, u32, Name, usize) => variant_fields;
    }

    fn serialize_bool(self, flag: bool) -> Done {
        self.serialize_u8(flag.into())
    }

    fn serialize_f64(mut self, number: f64) -> Done {
        self.place.is_lossless &= !self.place.type_name.starts_with(DECIMAL);
        self.scalar(|| hash_text(&number.to_string()))
    }

    fn serialize_str(self, text: &str) -> Done {
        self.scalar(|| hash_text(text))
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, text: &T) -> Done {
        self.scalar(|| hash_text(&text.to_string()))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.scalar(|| xxh3_64(bytes))
    }

    fn serialize_none(self) -> Done {
        self.scalar(|| NULL)
    }

    fn serialize_unit(self) -> Done {
        self.scalar(|| NULL)
    }

    fn serialize_unit_struct(self, _: Name) -> Done {
        let is_empty = self.place.memory.as_ref().is_some_and(Range::is_empty);
        (if is_empty { self.derived() } else { self }).scalar(|| NULL)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, variant: Name) -> Done {
        self.derived().scalar(|| hash_text(variant))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.items()?.item(value)
    }

    /// A derive writes a struct so only if it has no other field.
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Done {
        self.fields()?.field(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> Done {
        self.fields()?.field(value)
    }
}

macro_rules! with_fields {
    ($($compound:ident::$method:ident($($name:ty)?) { $($more:tt)* })+) => {$(
        impl ser::$compound for Compound<'_> {
            type Ok = ();
            type Error = Unserializable;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Done {
                self.field(value)
            }

            fn end(self) -> Done {
                self.end_fields()
            }

            $($more)*
        }
    )+};
}

with_fields! {
    SerializeTuple::serialize_element() {}
    SerializeTupleStruct::serialize_field() {}
    SerializeTupleVariant::serialize_field() {}
    SerializeStructVariant::serialize_field(Name) {}
    SerializeStruct::serialize_field(Name) {
        fn skip_field(&mut self, _: Name) -> Done {
            self.omit();
            Ok(())
        }
    }
}

impl ser::SerializeSeq for Compound<'_> {
    type Ok = ();
    type Error = Unserializable;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Done {
        self.item(item)
    }

    fn end(self) -> Done {
        Ok(())
    }
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = Unserializable;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        self.key(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.item(value)
    }

    fn end(self) -> Done {
        Ok(())
    }
}
