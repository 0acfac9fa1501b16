//! The sizes of the structs in a value.
//!
//! A serializer cannot see the size of a struct in a list, to which it gets only a reference. A
//! deserializer is told the type that it makes.

use std::alloc::Layout;
use std::any::type_name;
use std::cell::RefCell;
use std::collections::HashMap;

use rmpv::Value;
use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};

/// By the name of the type.
pub(crate) type Layouts = HashMap<&'static str, Layout>;

/// Of the structs that decoding these bytes comes upon, as far as it gets.
pub(crate) fn layouts_in<T: DeserializeOwned>(mut encoded: &[u8]) -> Layouts {
    let layouts = RefCell::default();
    if let Ok(value) = rmpv::decode::read_value(&mut encoded) {
        drop(T::deserialize(Node { value: &value, layouts: &layouts }));
    }
    layouts.into_inner()
}

#[derive(Clone, Copy)]
struct Node<'a> {
    value: &'a Value,
    layouts: &'a RefCell<Layouts>,
}

type Name = &'static str;

impl<'a> Node<'a> {
    fn child(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    fn entries(
        self,
        entries: &'a [(Value, Value)],
    ) -> MapDeserializer<'a, impl Iterator<Item = (Self, Self)>, Error> {
        MapDeserializer::new(entries.iter().map(move |(k, v)| (self.child(k), self.child(v))))
    }

    fn any_struct<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.layouts.borrow_mut().insert(type_name::<V::Value>(), Layout::new::<V::Value>());
        self.deserialize_any(visitor)
    }
}

impl<'a> IntoDeserializer<'a> for Node<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Node<'a> {
    type Error = Error;

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple map identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Nil => visitor.visit_unit(),
            Value::Boolean(flag) => visitor.visit_bool(*flag),
            Value::Integer(number) => match number.as_u64() {
                Some(number) => visitor.visit_u64(number),
                None => visitor.visit_i64(number.as_i64().unwrap_or_default()),
            },
            Value::F32(number) => visitor.visit_f32(*number),
            Value::F64(number) => visitor.visit_f64(*number),
            Value::String(text) => visitor.visit_str(text.as_str().unwrap_or_default()),
            Value::Binary(bytes) => visitor.visit_bytes(bytes),
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| self.child(item))))
            }
            Value::Map(entries) => visitor.visit_map(self.entries(entries)),
            Value::Ext(..) => Err(Error::custom("an extension")),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(
        self,
        _: Name,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.any_struct(visitor)
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: Name,
        _: &[Name],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.any_struct(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: Name,
        _: &[Name],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::Map(variant) => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(variant)))
            }
            unit => visitor.visit_enum(unit.as_str().unwrap_or_default().into_deserializer()),
        }
    }
}
