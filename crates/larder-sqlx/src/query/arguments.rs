//! A statement with its arguments: as sqlx sends them, as they name an entry, and as values.

use std::any::type_name;
use std::cell::Cell;
use std::panic::Location;

use larder_core::{KeyPart, KeyText, Result};
use larder_sql::analysis::{Scalar, names_the_clock};
use smallvec::SmallVec;
use sqlx::error::BoxDynError;
use sqlx::{Arguments, Encode, SqlStr, Type, TypeInfo};

use crate::dialect::{Argument, Dialect, Reading, Sql};

pub(crate) struct Bound<DB: Dialect> {
    pub sql: SqlStr,
    /// Those that have been bound, if any has. Boxed, since a query is moved several times.
    sent: Option<Box<Result<DB::Arguments>>>,
    pub values: SmallVec<[Argument; 2]>,
    /// The types of the last values, which are [plain](crate::dialect::Syntax::read_plain) and not bound yet.
    unbound: SmallVec<[u8; 16]>,
    pub key: KeyText,
    /// Where the application wrote it. A warning gives that, since SQL may hold values.
    pub location: &'static Location<'static>,
}

impl<DB: Dialect> Bound<DB> {
    #[inline]
    #[track_caller]
    pub fn new(sql: SqlStr) -> Self {
        let (values, unbound, key) = Default::default();
        Self { sql, sent: None, values, unbound, key, location: Location::caller() }
    }

    #[inline]
    pub fn bind<'q, A: Encode<'q, DB> + Type<DB>>(&mut self, argument: A) {
        let type_info = &argument.produces().unwrap_or_else(A::type_info);
        let value = match DB::read_plain(&argument, type_info.name()) {
            Some((value, plain_type)) => {
                self.unbound.push(plain_type);
                value
            }
            None => self.bind_now(argument, type_info),
        };
        // Postgres's name of a type that is known by its number.
        self.key.text(Some(type_info.name()).filter(|it| *it != "?").unwrap_or(type_name::<A>()));
        spell(&value, &mut self.key);
        self.values.push(value);
    }

    fn bind_now<'q, A: Encode<'q, DB> + Type<DB>>(
        &mut self,
        value: A,
        type_info: &DB::TypeInfo,
    ) -> Argument {
        let (mut sent, read) = (
            self.sent.take().unwrap_or_else(|| Ok(Default::default()).into()),
            Cell::new(Argument::Null),
        );
        if let Ok(arguments) = &mut *sent {
            let bound = self
                .add_unbound(arguments)
                .and_then(|()| arguments.add(Reading::<A, DB> { value, type_info, read: &read }));
            if let Err(error) = bound {
                *sent = Err(sqlx::Error::Encode(error).into());
            }
        }
        self.unbound.clear();
        self.sent = Some(sent);
        read.into_inner()
    }

    fn add_unbound(&self, arguments: &mut DB::Arguments) -> Result<(), BoxDynError> {
        let values = &self.values[self.values.len() - self.unbound.len()..];
        values
            .iter()
            .zip(&self.unbound)
            .try_for_each(|(value, &it)| DB::add_plain(arguments, value, it))
    }

    /// Fails if an argument could not be encoded.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if let Some(Err(error)) = self.sent.as_deref() { Err(error.clone()) } else { Ok(()) }
    }

    pub fn to_sql(&self) -> Result<Sql<DB>> {
        let mut arguments = self.sent.as_deref().cloned().transpose()?.unwrap_or_default();
        self.add_unbound(&mut arguments).map_err(sqlx::Error::Encode)?;
        Ok(Sql { text: self.sql.as_str().to_owned(), arguments })
    }

    /// Whether the argument at this position is text such as `now`.
    pub fn names_the_clock(&self, position: usize) -> bool {
        let of_bytes = |bytes: &[u8]| names_the_clock(DB::SQL, &String::from_utf8_lossy(bytes));
        let of_scalar = |scalar: &Scalar| match scalar {
            Scalar::Integer(_) => false,
            Scalar::Text(text) => of_bytes(text.as_bytes()),
            Scalar::Bytes(bytes) => of_bytes(bytes),
        };
        match self.values.get(position) {
            None | Some(Argument::Null) => false,
            Some(Argument::One(value)) => of_scalar(value),
            Some(Argument::Many(values, _)) => values.iter().any(of_scalar),
            Some(Argument::Other(bytes)) => of_bytes(bytes),
        }
    }
}

/// Arguments that the database could tell apart get different text.
#[inline]
fn spell(argument: &Argument, out: &mut KeyText) {
    let (kind, bytes) = match argument {
        Argument::Null => return out.null(),
        Argument::One(Scalar::Integer(number)) => return number.spell(out),
        Argument::One(Scalar::Text(text)) => {
            out.text("t");
            return out.text(text);
        }
        Argument::One(Scalar::Bytes(bytes)) => ("b", &bytes[..]),
        Argument::Many(_, bytes) | Argument::Other(bytes) => ("o", &bytes[..]),
    };
    out.text(kind);
    bytes.spell(out);
}

impl<DB: Dialect> Clone for Bound<DB> {
    fn clone(&self) -> Self {
        Self {
            sql: self.sql.clone(),
            sent: self.sent.clone(),
            values: self.values.clone(),
            unbound: self.unbound.clone(),
            key: self.key.clone(),
            location: self.location,
        }
    }
}
