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

/// Room for these spares most hits a second allocation.
const USUAL_ARGUMENTS: usize = 4;
const USUAL_BYTES: usize = 64;

pub(crate) struct Bound<DB: Dialect> {
    pub sql: SqlStr,
    sent: Result<DB::Arguments>,
    pub values: SmallVec<[Argument; 2]>,
    pub key: KeyText,
    /// Where the application wrote it. A warning gives that, since SQL may hold values.
    pub location: &'static Location<'static>,
}

impl<DB: Dialect> Bound<DB> {
    #[inline]
    #[track_caller]
    pub fn new(sql: SqlStr) -> Self {
        let (values, key) = Default::default();
        Self { sql, sent: Ok(DB::Arguments::default()), values, key, location: Location::caller() }
    }

    #[inline]
    pub fn bind<'q, A: Encode<'q, DB> + Type<DB>>(&mut self, argument: A) {
        if let Err(error) = self.try_bind(argument) {
            self.sent = Err(sqlx::Error::Encode(error).into());
        }
    }

    #[inline]
    fn try_bind<'q, A: Encode<'q, DB> + Type<DB>>(
        &mut self,
        argument: A,
    ) -> Result<(), BoxDynError> {
        let Ok(sent) = &mut self.sent else { return Ok(()) };
        let (type_info, read) =
            (&argument.produces().unwrap_or_else(A::type_info), Cell::new(Argument::Null));
        if sent.len() == 0 {
            sent.reserve(USUAL_ARGUMENTS, USUAL_BYTES);
        }
        sent.add(Reading::<A, DB> { value: argument, type_info, read: &read })?;
        let value = read.into_inner();
        // Postgres's name of a type that is known by its number.
        self.key.text(Some(type_info.name()).filter(|it| *it != "?").unwrap_or(type_name::<A>()));
        spell(&value, &mut self.key);
        self.values.push(value);
        Ok(())
    }

    /// Fails if an argument could not be encoded.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.sent.as_ref().map(drop).map_err(Clone::clone)
    }

    pub fn to_sql(&self) -> Result<Sql<DB>> {
        let arguments = self.sent.clone()?;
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
        Argument::One(Scalar::Bytes(bytes)) => ("b", bytes),
        Argument::Many(_, bytes) | Argument::Other(bytes) => ("o", bytes),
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
            key: self.key.clone(),
            location: self.location,
        }
    }
}
