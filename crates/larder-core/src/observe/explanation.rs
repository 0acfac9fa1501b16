//! What `explain` returns.

use std::fmt;
use std::time::Duration;

/// What is cached for one row, key or query, where, and whether it counts. Its `Display` is for people.
///
/// It holds no cached value, but its names hold the key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What statistics and metrics call its model, index, family of keys or query.
    pub name: &'static str,
    /// The entry's name in the namespace.
    pub entry: String,
    /// False while reads go to the database whatever is cached.
    pub caching: bool,
    /// The cause and the cure, if they do so because Larder cannot be sure that a copy is right.
    pub uncached_because: Option<String>,
    /// The copy in this process.
    pub local: Option<CachedCopy>,
    /// The copy in Redis. Also `None` if Redis could not be asked.
    pub redis: Option<CachedCopy>,
    /// The names of the guards that every copy carries.
    pub guards: Vec<String>,
    /// For a query, what invalidates it: one for each use of a table.
    pub tables: Vec<TableExplanation>,
}

/// Which writes to one table invalidate a query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableExplanation {
    /// As `schema.table`.
    pub table: String,
    /// In plain words.
    pub invalidated_by: String,
    /// What would let fewer writes invalidate it, if Larder knows of something.
    pub advice: Option<String>,
}

impl TableExplanation {
    #[doc(hidden)]
    pub fn new(table: String, invalidated_by: String, advice: Option<String>) -> Self {
        Self { table, invalidated_by, advice }
    }
}

/// One tier's copy of an entry.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CachedCopy {
    /// Whether a read would be answered with it, and if not, why.
    pub validity: Validity,
    /// The time since it was loaded.
    pub age: Duration,
    /// The time until it expires.
    pub expires_in: Duration,
    /// Whether it says "not found".
    pub not_found: bool,
    /// The guards that it took over from the cached reads that it was built from.
    pub parts: Vec<String>,
}

/// Whether a copy counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validity {
    /// Every guard still has the token in its stamp, and it has not expired.
    Valid,
    /// Nothing has invalidated it, but its time is up.
    Expired,
    /// These guards have been deleted since it was loaded. The list is empty if one of its own
    /// has already been given a new token, since Redis keeps only a digest of those.
    Invalidated(Vec<String>),
    /// Its bytes are not an entry of this type.
    Corrupt,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "name:   {}", self.name)?;
        match &self.uncached_because {
            Some(cause) => writeln!(f, "entry:  {} (not cached: {cause})", self.entry)?,
            None if self.caching => writeln!(f, "entry:  {}", self.entry)?,
            None => writeln!(f, "entry:  {} (this node is not caching)", self.entry)?,
        }
        for (tier, copy) in [("local: ", &self.local), ("redis: ", &self.redis)] {
            match copy {
                Some(copy) => writeln!(f, "{tier} {copy}")?,
                None => writeln!(f, "{tier} nothing")?,
            }
        }
        write!(f, "guards: {}", self.guards.join(" "))?;
        for TableExplanation { table, invalidated_by, advice } in &self.tables {
            write!(f, "\ntable:  {table}: {invalidated_by}")?;
            advice.iter().try_for_each(|advice| write!(f, "; for more hits, {advice}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for CachedCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.validity {
            Validity::Corrupt => return f.write_str("corrupt"),
            Validity::Valid => write!(f, "valid for {:.1?}", self.expires_in)?,
            Validity::Expired => f.write_str("expired")?,
            Validity::Invalidated(guards) if guards.is_empty() => f.write_str("invalidated")?,
            Validity::Invalidated(guards) => write!(f, "invalidated by {}", guards.join(" "))?,
        }
        write!(f, ", {:.1?} old{}", self.age, if self.not_found { ", not found" } else { "" })?;
        if self.parts.is_empty() {
            Ok(())
        } else {
            write!(f, ", built from {}", self.parts.join(" "))
        }
    }
}
