use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Port;
use crate::process::run;

/// A server's TLS port, with a certificate for 127.0.0.1 from a throwaway authority.
#[derive(Debug)]
pub struct TlsEndpoint {
    authority: PathBuf,
    port: Port,
}

impl TlsEndpoint {
    pub(super) fn create(folder: &Path) -> Self {
        let extensions = "[authority]\n\
            basicConstraints = critical, CA:TRUE\n\
            [server]\n\
            subjectAltName = IP:127.0.0.1, DNS:localhost\n\
            extendedKeyUsage = serverAuth\n";
        fs::write(folder.join("extensions"), extensions).unwrap();
        let openssl = |args: &str| {
            run(Command::new("openssl").current_dir(folder).args(args.split_whitespace()))
        };
        for (name, signer) in [
            ("authority", "-signkey authority.key"),
            ("server", "-CA authority.pem -CAkey authority.key"),
        ] {
            openssl(&format!("ecparam -genkey -name prime256v1 -noout -out {name}.key"));
            openssl(&format!("req -new -key {name}.key -subj /CN={name} -out {name}.csr"));
            openssl(&format!(
                "x509 -req -in {name}.csr {signer} -sha256 -days 2 -set_serial {serial} \
                 -extfile extensions -extensions {name} -out {name}.pem",
                serial = fastrand::u32(1..),
            ));
        }
        Self { authority: folder.join("authority.pem"), port: Port::reserve() }
    }

    pub(super) fn settings(&self) -> String {
        format!(
            "tls-port {}\ntls-cert-file server.pem\ntls-key-file server.key\ntls-auth-clients no",
            self.port()
        )
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The `rediss:` URL, without a password.
    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.port())
    }

    /// The file with the certificate that a client must trust.
    pub fn authority_path(&self) -> &Path {
        &self.authority
    }

    pub fn authority_pem(&self) -> Vec<u8> {
        fs::read(&self.authority).unwrap()
    }
}
