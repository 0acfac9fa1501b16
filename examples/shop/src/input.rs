//! What requests may hold. A value of one of these types is within its limits.

use serde::Deserialize;

pub const MAX_BODY_BYTES: usize = 64 * 1024;
pub const USUAL_PAGE_SIZE: usize = 20;
const MAX_IDS: usize = 1_000;
const MAX_ORDER_ITEMS: usize = 100;

pub type Sku = Text<64>;
pub type Name = Text<200>;
pub type ReviewBody = Text<4_000>;
// The largest order's total, from these limits, fits in 64 bits.
pub type Cents = Within<0, 10_000_000_000>;
pub type Quantity = Within<1, 1_000_000>;
pub type Stock = Within<0, 1_000_000_000>;
pub type Rating = Within<1, 5>;
pub type PageSize = Within<1, 1_000>;

/// Trimmed text of 1 to `MAX` characters.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Text<const MAX: usize>(pub String);

impl<const MAX: usize> TryFrom<String> for Text<MAX> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if !(1..=MAX).contains(&text.chars().count()) {
            Err(format!("must have 1 to {MAX} characters"))
        } else if text.contains('\0') {
            Err("must not hold a NUL character".into())
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "i64")]
pub struct Within<const MIN: i64, const MAX: i64>(pub i64);

impl<const MIN: i64, const MAX: i64> TryFrom<i64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        if (MIN..=MAX).contains(&number) {
            Ok(Self(number))
        } else {
            Err(format!("must be from {MIN} to {MAX}"))
        }
    }
}

/// Above 0 and up to 100, with at most two decimals.
#[derive(Deserialize)]
#[serde(try_from = "f64")]
pub struct Percent {
    pub hundredths: i64,
}

impl TryFrom<f64> for Percent {
    type Error = &'static str;

    fn try_from(percent: f64) -> Result<Self, Self::Error> {
        let hundredths = (percent * 100.0).round();
        if (1.0..=10_000.0).contains(&hundredths) && hundredths / 100.0 == percent {
            Ok(Self { hundredths: hundredths as i64 })
        } else {
            Err("must be from 0.01 to 100, with at most two decimals")
        }
    }
}

/// Ids with commas between them.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct IdList(pub Vec<i64>);

impl TryFrom<String> for IdList {
    type Error = String;

    fn try_from(list: String) -> Result<Self, String> {
        let ids = list.split(',').map(str::trim).filter(|id| !id.is_empty());
        if ids.clone().count() > MAX_IDS {
            return Err(format!("must have at most {MAX_IDS} ids"));
        }
        let ids = ids.map(|id| id.parse().map_err(|_| format!("{id:?} is not an id")));
        ids.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    pub product_id: i64,
    pub quantity: Quantity,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<Item>")]
pub struct Items(pub Vec<Item>);

impl TryFrom<Vec<Item>> for Items {
    type Error = String;

    fn try_from(items: Vec<Item>) -> Result<Self, String> {
        if (1..=MAX_ORDER_ITEMS).contains(&items.len()) {
            Ok(Self(items))
        } else {
            Err(format!("must have 1 to {MAX_ORDER_ITEMS} items"))
        }
    }
}
