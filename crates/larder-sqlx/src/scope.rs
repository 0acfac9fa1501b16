//! Who a handle reads and writes as.

use std::collections::BTreeMap;
use std::fmt;

use larder_core::{ErrorKind, Result};

const MOST_SETTINGS: usize = 100;

const ROLE: &str = "role";
const SEARCH_PATH: &str = "search_path";

/// A role and settings, such as those that name a tenant. See [`Db::scoped`](crate::Db::scoped).
///
/// Two scopes share entries exactly if they are equal, so leave out what changes with each request.
///
/// ```
/// let scope = larder::Scope::new().role("member").set("app.tenant", 7);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Scope(BTreeMap<String, String>);

impl Scope {
    /// One that sets nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs as this role, which the pool's user must be a member of.
    pub fn role(self, role: impl fmt::Display) -> Self {
        self.set(ROLE, role)
    }

    /// Runs with this setting, as after `SET LOCAL`. The value is bound, so it may be any text.
    pub fn set(mut self, name: impl AsRef<str>, value: impl fmt::Display) -> Self {
        self.0.insert(name.as_ref().trim().to_ascii_lowercase(), value.to_string());
        self
    }

    /// Sets `search_path` to these schemas. Unlike [`set`](Self::set), it takes no comma in a name for a list.
    pub fn search_path(self, schemas: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let quoted =
            schemas.into_iter().map(|it| format!("\"{}\"", it.as_ref().replace('"', "\"\"")));
        self.set(SEARCH_PATH, Vec::from_iter(quoted).join(", "))
    }

    pub(crate) fn within(self, outer: &Self) -> Self {
        Self(outer.0.clone().into_iter().chain(self.0).collect())
    }

    /// The role comes last, since it may lack the right to set the others.
    pub(crate) fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.0.iter().filter(|(name, _)| *name != ROLE);
        others
            .chain(self.0.get_key_value(ROLE))
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, setting: &str) -> bool {
        self.0.contains_key(setting)
    }

    pub(crate) fn role_name(&self) -> Option<&str> {
        self.0.get(ROLE).map(String::as_str)
    }

    pub(crate) fn path(&self) -> Option<&str> {
        self.0.get(SEARCH_PATH).map(String::as_str)
    }

    /// What decides which table a name means, and whether its policies apply.
    pub(crate) fn for_catalogue(&self) -> Self {
        let kept = [ROLE, SEARCH_PATH].into_iter().filter_map(|name| self.0.get_key_value(name));
        Self(kept.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// That, with only the names of the other settings. It is all that the guards of a read depend on.
    pub(crate) fn kind(&self) -> Self {
        self.for_catalogue()
            .within(&Self(self.0.keys().map(|it| (it.clone(), String::new())).collect()))
    }

    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) fn check(&self) -> Result<()> {
        let is_refused = |name: &&String| {
            name.starts_with("larder.")
                || name.starts_with("transaction_")
                || ["session_authorization", "session_replication_role"].contains(&name.as_str())
        };
        let cause = match self.0.keys().find(is_refused) {
            Some(name) => format!("a scope cannot set `{name}`"),
            None if self.0.len() > MOST_SETTINGS => {
                format!("a scope may have at most {MOST_SETTINGS} settings")
            }
            None if self.role_name() == Some("none") => {
                "a scope's role cannot be `none`, which Postgres takes for the pool's own"
                    .to_owned()
            }
            None => return Ok(()),
        };
        Err(ErrorKind::Setup.error(cause))
    }
}

// Not derived: a value may be a token.
impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.0.keys()).finish()
    }
}
