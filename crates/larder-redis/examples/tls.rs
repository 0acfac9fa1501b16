//! Connects with a private authority and a client certificate, and then with no check of the server's.
//!
//! `scripts/check-native-tls` runs this, since rustls takes over wherever both libraries are built in.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use larder_core::store::{Connector, Fault, Listener};
use larder_redis::{RedisConnector, RedisTls, Topology};

struct Deaf;

impl Listener for Deaf {
    fn message(&self, _: &[u8]) {}

    fn cut(&self, _: &str) {}
}

async fn probe(url: &str, tls: &RedisTls) -> Result<Result<(), Fault>, Box<dyn Error>> {
    let single = Topology::Single { url: url.to_owned() };
    let connector = RedisConnector::new(single, "check", Duration::from_secs(20))?.tls(tls)?;
    Ok(async { connector.connect(Arc::new(Deaf), true).await?.probe().await }.await)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let [url, authority, chain, key] = &arguments[..] else {
        return Err("usage: tls URL AUTHORITY CERTIFICATE KEY".into());
    };
    let client = RedisTls::new().client_certificate(fs::read(chain)?, fs::read(key)?);
    let untrusted = probe(url, &client).await?;
    assert!(matches!(untrusted, Err(Fault::Unusable(_))), "{untrusted:?}");
    for tls in [
        client.clone().authority(fs::read(authority)?),
        client.danger_accept_invalid_certificates(true),
    ] {
        probe(url, &tls).await?.map_err(|fault| fault.to_string())?;
    }
    println!("TLS works");
    Ok(())
}
