//! An entry as Redis holds it, format 2. Anything that does not parse is a miss.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};

use super::{Lifetime, StampedGuard, Token};
use crate::clock::{Clock, Moment, between, nanos};

pub(crate) const FORMAT: u8 = 2;

const NOT_FOUND: u8 = 0;
const PLAIN: u8 = 1;
const COMPRESSED: u8 = 2;

/// Below this, compression saves less than it costs.
const COMPRESS_FROM: usize = 4096;

/// LZ4 cannot shrink anything by more than this factor.
const BEST_RATIO: usize = 255;

pub(crate) struct Header {
    /// Of the tokens of the entry's own guards.
    pub digest: u64,
    pub life: Lifetime,
    /// See [`Measure::structure`](crate::codec::measure::Measure::structure).
    pub structure: u32,
}

pub(crate) struct Parsed<'a> {
    pub header: Header,
    /// The guards taken over from the cached reads that the value was built from.
    pub parts: Vec<(&'a str, Token)>,
    form: u8,
    body: &'a [u8],
}

pub(crate) fn write(
    header: &Header,
    parts: &[StampedGuard],
    value: Option<&[u8]>,
    clock: &Clock,
) -> Option<Vec<u8>> {
    let (form, body) = match value {
        None => (NOT_FOUND, Cow::default()),
        Some(value) if value.len() < COMPRESS_FROM => (PLAIN, value.into()),
        Some(value) => (COMPRESSED, Cow::from(lz4_flex::compress_prepend_size(value))),
    };
    let Lifetime { born, expires, load_time } = header.life;
    let expires_at = clock.wall() + between(clock.now(), expires);
    let mut out = Vec::with_capacity(32 + body.len());
    out.put_u8(FORMAT);
    out.put_u8(form);
    out.put_u64(header.digest);
    out.put_uint(expires_at.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis() as u64, 6);
    out.put_uint(between(born, expires).as_millis() as u64, 5);
    out.put_u16(u16::try_from(load_time.as_millis()).unwrap_or(u16::MAX));
    out.put_u32(header.structure);
    out.put_u16(parts.len().try_into().ok()?);
    for StampedGuard { guard, token, .. } in parts {
        out.put_u64(*token);
        out.put_u16(guard.name().len().try_into().ok()?);
        out.put_slice(guard.name().as_bytes());
    }
    out.put_slice(&body);
    Some(out)
}

/// Both clocks, read once for all the entries in a reply.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub moment: Moment,
    wall: SystemTime,
}

impl Now {
    pub fn on(clock: &Clock) -> Self {
        Self { moment: clock.now(), wall: clock.wall() }
    }
}

pub(crate) fn parse(mut bytes: &[u8], now: Now) -> Option<Parsed<'_>> {
    if bytes.try_get_u8().ok()? != FORMAT {
        return None;
    }
    let form = bytes.try_get_u8().ok()?;
    let digest = bytes.try_get_u64().ok()?;
    let expires_at =
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(bytes.try_get_uint(6).ok()?))?;
    let lifetime = nanos(Duration::from_millis(bytes.try_get_uint(5).ok()?));
    let load_time = Duration::from_millis(bytes.try_get_u16().ok()?.into());
    let structure = bytes.try_get_u32().ok()?;
    let mut parts = Vec::new();
    for _ in 0..bytes.try_get_u16().ok()? {
        let token = bytes.try_get_u64().ok()?;
        let length = bytes.try_get_u16().ok()?;
        parts.push((str::from_utf8(bytes.split_off(..usize::from(length))?).ok()?, token));
    }
    // A writer whose clock is ahead cannot give the entry more than its whole lifetime.
    let left = match expires_at.duration_since(now.wall) {
        Ok(left) => nanos(left).min(lifetime),
        Err(past) => -nanos(past.duration()),
    };
    let expires = now.moment.checked_add(left)?;
    let life = Lifetime { born: expires.checked_sub(lifetime)?, expires, load_time };
    Some(Parsed { header: Header { digest, life, structure }, parts, form, body: bytes })
}

impl<'a> Parsed<'a> {
    /// The encoded value, `Some(None)` for "not found", or `None` if it is damaged.
    pub fn value(&self) -> Option<Option<Cow<'a, [u8]>>> {
        match self.form {
            NOT_FOUND if self.body.is_empty() => Some(None),
            PLAIN => Some(Some(self.body.into())),
            COMPRESSED => {
                let (size, packed) = lz4_flex::block::uncompressed_size(self.body).ok()?;
                let plausible = size <= packed.len().saturating_mul(BEST_RATIO);
                Some(Some(plausible.then(|| lz4_flex::decompress(packed, size).ok())??.into()))
            }
            _ => None,
        }
    }
}
