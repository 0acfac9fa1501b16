//! Turns what Redis and its client report into faults that quote no password or value.

use larder_core::store::Fault;
use redis::{ErrorKind, RedisError, ServerError, Value};

pub(crate) type Outcome<T> = Result<T, Fault>;

pub(crate) const VERSION_NEEDED: &str = "Larder needs Redis 7.0 or later, or Valkey";

/// The fault for an error reply.
pub(crate) fn of_reply(error: &ServerError) -> Fault {
    of_code(error.code(), error.details().unwrap_or_default())
}

/// The fault for an error of the client, on the connection to `server`.
pub(crate) fn of_client(server: &dyn std::fmt::Display, error: &RedisError) -> Fault {
    match (error.kind(), error.code()) {
        (ErrorKind::RESP3NotSupported, _) => without_resp3(),
        (ErrorKind::AuthenticationFailed, _) => of_code("WRONGPASS", ""),
        // Its text quotes the bytes that were received.
        (ErrorKind::Parse, _) => Fault::Lost(format!("{server} does not answer as Redis does")),
        (_, Some(code)) => of_code(code, error.detail().unwrap_or_default()),
        _ => {
            // The client's own words decide, since the server may be named anything.
            let error = error.to_string();
            let cause = format!("cannot reach Redis at {server}: {error}");
            match error.to_lowercase().contains("certificate") {
                true => Fault::Unusable(format!(
                    "{cause}; `redis_tls` takes an authority and a client certificate"
                )),
                false => Fault::Lost(cause),
            }
        }
    }
}

fn of_code(code: &str, detail: &str) -> Fault {
    // Redis echoes the arguments of a command that it does not know, and HELLO's hold the password.
    let detail = detail.split(", with args").next().unwrap_or_default();
    let unusable = |cause: &str| Fault::Unusable(cause.into());
    match code {
        "OOM" => Fault::Refused("Redis is out of memory".into()),
        "WRONGPASS" => unusable("Redis refused the user name or password"),
        "NOAUTH" => unusable("Redis asks for a password: use redis://user:password@host"),
        "NOPERM" => unusable(&format!("the ACL of the Redis user is too strict: {detail}")),
        "NOPROTO" => without_resp3(),
        "DENIED" => unusable("Redis is in protected mode and refuses clients on other hosts"),
        _ if detail.starts_with("unknown command") && detail.contains("HELLO") => without_resp3(),
        _ if [
            "unknown command",
            "DB index",
            "cluster mode",
            "cluster support",
            "no permissions",
        ]
        .iter()
        .any(|lasting| detail.contains(lasting)) =>
        {
            unusable(&format!("Redis cannot be used as it is set up: {detail}"))
        }
        _ => Fault::Lost(format!("Redis answered {code} {detail}")),
    }
}

fn without_resp3() -> Fault {
    Fault::Unusable(format!("the server does not speak RESP3; {VERSION_NEEDED}"))
}

pub(crate) fn refuse_if(is_full: bool) -> Outcome<()> {
    if is_full {
        Err(Fault::Refused("too many calls are waiting for Redis".into()))
    } else {
        Ok(())
    }
}

pub(crate) fn shut_down() -> Fault {
    Fault::Lost("the runtime has shut down".into())
}

pub(crate) fn unexpected() -> Fault {
    Fault::Lost("Redis gave a reply of the wrong shape".into())
}

/// The value, unless it is an error reply.
pub(crate) fn accepted(value: &Value) -> Outcome<&Value> {
    match value {
        Value::ServerError(error) => Err(of_reply(error)),
        value => Ok(value),
    }
}

/// Whether the server has no such command for anyone.
pub(crate) fn is_unknown_command(fault: &Fault) -> bool {
    matches!(fault, Fault::Unusable(cause) if cause.contains("unknown command"))
}

pub(crate) fn is_error(value: &Value, code: &str) -> bool {
    matches!(value, Value::ServerError(error) if error.code() == code)
}

/// For calls whose every failure ends the store.
pub(crate) fn lost(fault: Fault) -> Fault {
    Fault::Lost(fault.to_string())
}

/// For calls that may be refused. Only a new connection decides that a server is unusable.
pub(crate) fn refused_or_lost(fault: Fault) -> Fault {
    match fault {
        Fault::Unusable(cause) => Fault::Lost(cause),
        fault => fault,
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn the_name_of_a_server_does_not_make_its_absence_a_fault_of_tls() {
        let refused = RedisError::from(io::Error::from(io::ErrorKind::ConnectionRefused));
        assert!(matches!(of_client(&"certificate-cache:6379", &refused), Fault::Lost(_)));
    }
}
