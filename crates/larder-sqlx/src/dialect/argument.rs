//! The arguments of a query, as the database receives them.

use std::cell::Cell;

use larder_sql::analysis::Scalar;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::{Encode, Type, TypeInfo};

use super::Syntax;

/// It is read from what sqlx sends, so a type's own `Encode` has had its say.
#[derive(Clone, Debug)]
pub enum Argument {
    Null,
    One(Scalar),
    /// The elements of an array that are not NULL, and all that was sent.
    Many(Box<[Scalar]>, Box<[u8]>),
    /// Of a type whose equality may not be that of these bytes.
    Other(Box<[u8]>),
}

/// Reads a value as sqlx encodes it, since some can be encoded only once.
pub(crate) struct Reading<'r, A, DB: Syntax> {
    pub value: A,
    pub type_info: &'r DB::TypeInfo,
    /// Left as it is if the value is NULL.
    pub read: &'r Cell<Argument>,
}

impl<A: Type<DB>, DB: Syntax> Type<DB> for Reading<'_, A, DB> {
    fn type_info() -> DB::TypeInfo {
        A::type_info()
    }
}

impl<'q, A: Encode<'q, DB>, DB: Syntax> Encode<'q, DB> for Reading<'_, A, DB> {
    #[inline]
    fn encode_by_ref(&self, buffer: &mut DB::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let start = DB::bytes_in(buffer).map_or(0, <[u8]>::len);
        if self.value.encode_by_ref(buffer)?.is_null() {
            return Ok(IsNull::Yes);
        }
        let shown;
        let sent = match DB::bytes_in(buffer) {
            Some(bytes) => bytes.get(start..).unwrap_or_default(),
            None => {
                let mut alone = DB::new_buffer();
                let _ = self.value.encode_by_ref(&mut alone)?;
                shown = DB::buffered(alone);
                &shown
            }
        };
        let argument = DB::argument(self.type_info.name(), sent);
        self.read.set(argument.unwrap_or_else(|| Argument::Other(sent.into())));
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<DB::TypeInfo> {
        Some(self.type_info.clone())
    }

    fn size_hint(&self) -> usize {
        self.value.size_hint()
    }
}
