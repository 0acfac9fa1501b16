//! The forms of sqlx's types for Postgres.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::postgres::types::{
    Oid, PgBox, PgCiText, PgCircle, PgCube, PgHstore, PgInterval, PgLQuery, PgLSeg, PgLTree,
    PgLine, PgMoney, PgPath, PgPoint, PgPolygon, PgRange,
};

use super::HasForm;

macro_rules! as_tuples {
    ($($name:ident { $($field:tt $at:tt: $ty:ty),+ })+) => {$(
        impl HasForm for $name {
            type Form = ($($ty,)+);

            fn to_form(&self) -> Self::Form {
                ($(Clone::clone(&self.$field),)+)
            }

            fn of_form(form: Self::Form) -> Option<Self> {
                Some(Self { $($field: form.$at),+ })
            }
        }
    )+};
}

as_tuples! {
    Oid { 0 0: u32 }
    PgBox { upper_right_x 0: f64, upper_right_y 1: f64, lower_left_x 2: f64, lower_left_y 3: f64 }
    PgCiText { 0 0: String }
    PgCircle { x 0: f64, y 1: f64, radius 2: f64 }
    PgHstore { 0 0: BTreeMap<String, Option<String>> }
    PgInterval { months 0: i32, days 1: i32, microseconds 2: i64 }
    PgLSeg { start_x 0: f64, start_y 1: f64, end_x 2: f64, end_y 3: f64 }
    PgLine { a 0: f64, b 1: f64, c 2: f64 }
    PgMoney { 0 0: i64 }
    PgPoint { x 0: f64, y 1: f64 }
}

macro_rules! as_text {
    ($($name:ident)+) => {$(
        impl HasForm for $name {
            type Form = String;

            fn to_form(&self) -> String {
                self.to_string()
            }

            fn of_form(text: String) -> Option<Self> {
                if text.is_empty() { Some(Self::default()) } else { text.parse().ok() }
            }
        }
    )+};
}

as_text!(PgLQuery PgLTree);

impl<T: Clone + Serialize + DeserializeOwned> HasForm for PgRange<T> {
    type Form = (Bound<T>, Bound<T>);

    fn to_form(&self) -> Self::Form {
        (self.start.clone(), self.end.clone())
    }

    fn of_form((start, end): Self::Form) -> Option<Self> {
        Some(Self { start, end })
    }
}

impl HasForm for PgPath {
    type Form = (bool, Vec<(f64, f64)>);

    fn to_form(&self) -> Self::Form {
        (self.closed, self.points.to_form())
    }

    fn of_form((closed, points): Self::Form) -> Option<Self> {
        Some(Self { closed, points: Vec::of_form(points)? })
    }
}

impl HasForm for PgPolygon {
    type Form = Vec<(f64, f64)>;

    fn to_form(&self) -> Self::Form {
        self.points.to_form()
    }

    fn of_form(points: Self::Form) -> Option<Self> {
        Some(Self { points: Vec::of_form(points)? })
    }
}

/// The position of its variant, and its numbers.
impl HasForm for PgCube {
    type Form = (u8, Vec<Vec<f64>>);

    fn to_form(&self) -> Self::Form {
        match self {
            Self::Point(at) => (0, vec![vec![*at]]),
            Self::ZeroVolume(corner) => (1, vec![corner.clone()]),
            Self::OneDimensionInterval(from, to) => (2, vec![vec![*from, *to]]),
            Self::MultiDimension(corners) => (3, corners.clone()),
        }
    }

    fn of_form((variant, corners): Self::Form) -> Option<Self> {
        Some(match (variant, corners.first().map(Vec::as_slice)) {
            (0, Some(&[at])) => Self::Point(at),
            (1, Some(corner)) => Self::ZeroVolume(corner.to_vec()),
            (2, Some(&[from, to])) => Self::OneDimensionInterval(from, to),
            (3, _) => Self::MultiDimension(corners),
            _ => return None,
        })
    }
}
