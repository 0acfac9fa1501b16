//! Reads Redis URLs. No error quotes one, since it may hold a password.

use std::time::Duration;

use deadpool_redis::Config;
use larder_core::{Error, ErrorKind, Result};
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

pub(crate) const REDIS_PORT: u16 = 6379;

/// Below the idle limits of common load balancers and NAT gateways.
const KEEPALIVE: Duration = Duration::from_secs(30);

const ESCAPE: &str = "percent-encode any / ? # or % in the password";

/// Reads `text`, which errors call `what`.
pub(crate) fn parse(what: &str, text: &str, default_port: u16) -> Result<ConnectionInfo> {
    let text = text.trim();
    if text.is_empty() {
        return Err(invalid(what, "it is empty"));
    }
    let Some(mut url) = redis::parse_redis_url(text) else {
        let form = "expected redis://[user:password@]host[:port][/database], or rediss:// for TLS";
        return Err(invalid(what, &format!("{form}; {ESCAPE}")));
    };
    if !url.scheme().ends_with("unix") {
        // The start of such a password has been taken for the host and port.
        let tail = [Some(url.path()), url.query(), url.fragment()];
        if tail.into_iter().flatten().any(|part| part.contains('@')) {
            return Err(invalid(what, ESCAPE));
        }
        if url.port().is_none() {
            // Fails only without a host, which is reported below.
            let _ = url.set_port(Some(default_port));
        }
    }
    let server = url.into_connection_info().map_err(|error| match error.to_string() {
        cause if cause.contains("feature is not enabled") => invalid(
            what,
            "TLS needs the `redis-tls-rustls` or `redis-tls-native-tls` feature of `larder`",
        ),
        cause => invalid(what, cause.split(" - ").next().unwrap_or_default()),
    })?;
    tuned(what, server)
}

/// Its `pool` is left out, since a node holds a fixed few connections.
pub(crate) fn of_config(config: Config) -> Result<ConnectionInfo> {
    const WHAT: &str = "the deadpool configuration";
    match (config.url, config.connection) {
        (Some(url), None) => parse(WHAT, &url, REDIS_PORT),
        (None, connection) => tuned(WHAT, connection.unwrap_or_default().into()),
        (Some(_), Some(_)) => Err(invalid(WHAT, "it has both a `url` and a `connection`")),
    }
}

fn tuned(what: &str, server: ConnectionInfo) -> Result<ConnectionInfo> {
    if server.redis_settings().db() < 0 {
        return Err(invalid(what, "the database number is negative"));
    }
    if matches!(server.addr(), ConnectionAddr::TcpTls { .. }) {
        choose_cryptography();
    }
    let settings = server.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
    Ok(server.set_redis_settings(settings).set_tcp_settings(tcp))
}

/// Reads the URLs of sentinels or cluster nodes, which have no numbered databases.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(crate) fn parse_all(
    kind: &str,
    urls: &[String],
    default_port: u16,
) -> Result<Vec<ConnectionInfo>> {
    if urls.is_empty() {
        return Err(ErrorKind::Setup.error(format!("give the URL of at least one {kind}")));
    }
    let parse_one = |(at, url): (usize, &String)| {
        let what = format!("the URL of {kind} {}", at + 1);
        let server = parse(&what, url, default_port)?;
        if server.redis_settings().db() != 0 {
            return Err(invalid(&what, &format!("a {kind} takes no database number")));
        }
        Ok(server)
    };
    urls.iter().enumerate().map(parse_one).collect()
}

/// The settings of `template`, for a server at another address.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(crate) fn moved(template: &ConnectionInfo, host: String, port: u16) -> ConnectionInfo {
    template.clone().set_addr(match template.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    })
}

pub(crate) fn invalid(what: &str, cause: &str) -> Error {
    ErrorKind::Setup.error(format!("{what} is not valid: {cause}"))
}

/// rustls panics unless it has exactly one provider. One that the application installed stays.
fn choose_cryptography() {
    #[cfg(feature = "tls-rustls")]
    #[allow(deprecated, reason = "ring is also what sqlx's `tls-rustls` builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
