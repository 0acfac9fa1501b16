//! Whom to trust on a `rediss://` connection, and what to show it.

use std::fmt;

use larder_core::{Error, ErrorKind, Result};
use redis::{ConnectionAddr, ConnectionInfo};

/// Certificates for `rediss://` URLs. See `CacheBuilder::redis_tls`.
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct RedisTls {
    authority: Option<Vec<u8>>,
    client: Option<(Vec<u8>, Vec<u8>)>,
    accepts_invalid: bool,
}

impl RedisTls {
    /// Trusts the system's authorities, and shows no certificate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the authorities in this PEM text, in place of the system's.
    pub fn authority(self, pem: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(from_first_block(pem.as_ref())), ..self }
    }

    /// Shows this chain of certificates. Both are PEM text, and for native-tls the key is in PKCS #8.
    pub fn client_certificate(self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self {
            client: Some((from_first_block(chain.as_ref()), from_first_block(key.as_ref()))),
            ..self
        }
    }

    /// Accepts any certificate, as Heroku's self-signed ones need. The traffic is still encrypted, but whoever
    /// can get between the two can pose as Redis, and so read and forge what is cached.
    pub fn danger_accept_invalid_certificates(self, accepts_invalid: bool) -> Self {
        Self { accepts_invalid, ..self }
    }

    /// To those of the servers that use TLS, of which there must be one.
    pub(crate) fn apply(&self, servers: Vec<&mut ConnectionInfo>) -> Result<()> {
        let is_secure =
            |server: &&mut ConnectionInfo| matches!(server.addr(), ConnectionAddr::TcpTls { .. });
        let secure = Vec::from_iter(servers.into_iter().filter(is_secure));
        let (chain, key) = self.client.as_ref().map(|(chain, key)| (chain, key)).unzip();
        let parts = [
            ("authority", self.authority.as_ref()),
            ("client certificate", chain),
            ("client key", key),
        ];
        if let Some((what, _)) = parts.into_iter().find(|(_, pem)| pem.is_some_and(Vec::is_empty)) {
            return Err(invalid(&format!(
                "the {what} is no PEM text; give a file's content, from `-----BEGIN`"
            )));
        } else if secure.is_empty() {
            return Err(invalid("no URL begins with rediss://"));
        }
        for server in secure {
            let mut address = self.with_certificates(server)?;
            if let ConnectionAddr::TcpTls { insecure, .. } = &mut address {
                *insecure |= self.accepts_invalid;
                // The `redis` crate would leave the certificate out, and say nothing.
                if *insecure && self.client.is_some() && !cfg!(feature = "tls-rustls") {
                    return Err(invalid(
                        "native-tls shows no client certificate to a server that it does not check; \
                         give an `authority` in place of accepting any certificate, or use the `redis-tls-rustls` feature",
                    ));
                }
            }
            *server = server.clone().set_addr(address);
        }
        Ok(())
    }

    #[cfg(any(feature = "tls-rustls", feature = "tls-native-tls"))]
    fn with_certificates(&self, server: &ConnectionInfo) -> Result<ConnectionAddr> {
        let of_client =
            |(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key };
        let (client_tls, root_cert) = (self.client.clone().map(of_client), self.authority.clone());
        let client = redis::Client::build_with_tls(
            server.clone(),
            redis::TlsCertificates { client_tls, root_cert },
        );
        // Its message may quote a line of the key.
        let client = client
            .map_err(|_| invalid("a certificate or the key is damaged, or the two are swapped"))?;
        Ok(client.get_connection_info().addr().clone())
    }

    #[cfg(not(any(feature = "tls-rustls", feature = "tls-native-tls")))]
    fn with_certificates(&self, _: &ConnectionInfo) -> Result<ConnectionAddr> {
        Err(invalid(
            "it needs the `redis-tls-rustls` or `redis-tls-native-tls` feature of `larder`",
        ))
    }
}

/// Editors put a byte order mark before it, and `openssl` a description. Empty if there is none.
fn from_first_block(pem: &[u8]) -> Vec<u8> {
    const BEGIN: &[u8] = b"-----BEGIN";
    pem[pem.windows(BEGIN.len()).position(|it| it == BEGIN).unwrap_or(pem.len())..].to_vec()
}

fn invalid(cause: &str) -> Error {
    ErrorKind::Setup.error(format!("`redis_tls` is not valid: {cause}"))
}

// Not derived: it holds a key.
impl fmt::Debug for RedisTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisTls")
            .field("accepts_invalid", &self.accepts_invalid)
            .finish_non_exhaustive()
    }
}
