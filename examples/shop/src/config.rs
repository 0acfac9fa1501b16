//! The environment variables and the command line.

use std::ffi::OsString;

use larder::Freshness;

const USAGE: &str = "usage: shop [--take-over | --print-capture]; \
    the settings are the variables DATABASE_URL, REPLICA_URL, REDIS_URL, FRESHNESS, CACHE and LISTEN";

pub struct Config {
    pub database: DatabaseUrl,
    pub replica_url: Option<String>,
    pub redis_url: Option<String>,
    pub freshness: Freshness,
    /// Read from the database alone. Writes still invalidate, for the sake of other nodes.
    pub paused: bool,
    pub listen: String,
    /// Use this cache although the database has served another.
    pub take_over: bool,
    /// Print the SQL of the capture triggers instead of serving.
    pub print_capture: bool,
}

pub enum DatabaseUrl {
    Postgres(String),
    Sqlite(String),
}

impl Config {
    pub fn from_process() -> Result<Self, String> {
        let mut config = Self::from_variables(|name| std::env::var_os(name))?;
        for argument in std::env::args_os().skip(1) {
            match argument.to_str() {
                Some("--take-over") => config.take_over = true,
                Some("--print-capture") => config.print_capture = true,
                _ => return Err(USAGE.into()),
            }
        }
        Ok(config)
    }

    /// A variable that is blank counts as unset.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, String> {
        let variable = |name: &str| -> Result<Option<String>, String> {
            let value = lookup(name).unwrap_or_default();
            let text = value.to_str().ok_or_else(|| format!("{name} is not UTF-8"))?.trim();
            Ok((!text.is_empty()).then(|| text.to_owned()))
        };
        Ok(Self {
            database: database(variable("DATABASE_URL")?.as_deref().unwrap_or("sqlite:shop.db"))?,
            replica_url: variable("REPLICA_URL")?,
            redis_url: variable("REDIS_URL")?,
            freshness: freshness(variable("FRESHNESS")?.as_deref().unwrap_or("leased"))?,
            paused: !is_on(variable("CACHE")?.as_deref().unwrap_or("on"))?,
            listen: variable("LISTEN")?.unwrap_or_else(|| "127.0.0.1:3000".into()),
            take_over: false,
            print_capture: false,
        })
    }
}

fn database(url: &str) -> Result<DatabaseUrl, String> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    match scheme.to_lowercase().as_str() {
        "postgres" | "postgresql" => Ok(DatabaseUrl::Postgres(format!("postgres:{rest}"))),
        "sqlite" if rest.contains(":memory:") || rest.contains("mode=memory") => {
            Err("DATABASE_URL must name a SQLite file, which a pool's connections can share".into())
        }
        "sqlite" => Ok(DatabaseUrl::Sqlite(format!("sqlite:{rest}"))),
        // The URL is not quoted, since it may hold a password.
        _ => Err("DATABASE_URL must start with `postgres:` or `sqlite:`".into()),
    }
}

fn is_on(switch: &str) -> Result<bool, String> {
    match switch.to_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(format!("CACHE must be `on` or `off`, not {switch:?}")),
    }
}

fn freshness(name: &str) -> Result<Freshness, String> {
    match name.to_lowercase().as_str() {
        "leased" => Ok(Freshness::leased()),
        "checked" => Ok(Freshness::Checked),
        _ => Err(format!("FRESHNESS must be `leased` or `checked`, not {name:?}")),
    }
}
