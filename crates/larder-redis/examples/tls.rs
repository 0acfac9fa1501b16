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
    let [mutual, open, authority, chain, key] = &arguments[..] else {
        return Err("usage: tls MUTUAL-URL OPEN-URL AUTHORITY CERTIFICATE KEY".into());
    };
    let client = RedisTls::new().client_certificate(fs::read(chain)?, fs::read(key)?);
    let trusting = RedisTls::new().authority(fs::read(authority)?);
    let untrusted = probe(mutual, &client).await?;
    assert!(matches!(untrusted, Err(Fault::Unusable(_))), "{untrusted:?}");
    assert!(probe(mutual, &trusting).await?.is_err(), "the server asks for no certificate");
    for (url, tls) in [
        (mutual, client.clone().authority(fs::read(authority)?)),
        (open, RedisTls::new().danger_accept_invalid_certificates(true)),
    ] {
        probe(url, &tls).await?.map_err(|fault| fault.to_string())?;
    }
    let unchecked = probe(mutual, &client.danger_accept_invalid_certificates(true)).await;
    assert!(unchecked.is_err_and(|error| error.to_string().contains("no client certificate")));
    println!("TLS works");
    Ok(())
}
