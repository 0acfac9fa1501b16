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
            extendedKeyUsage = serverAuth, clientAuth\n";
        fs::write(folder.join("extensions"), extensions).unwrap();
        let openssl = |args: &str| {
            run(Command::new("openssl").current_dir(folder).args(args.split_whitespace()))
        };
        for (name, signer) in [
            ("authority", "-signkey authority.key"),
            ("server", "-CA authority.pem -CAkey authority.key"),
        ] {
            openssl(&format!(
                "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out {name}.key"
            ));
            openssl(&format!("req -new -key {name}.key -subj /CN={name} -out {name}.csr"));
            openssl(&format!(
                "x509 -req -in {name}.csr {signer} -sha256 -days 2 -set_serial {serial} \
                 -extfile extensions -extensions {name} -out {name}.pem",
                serial = fastrand::u32(1..),
            ));
        }
        Self { authority: folder.join("authority.pem"), port: Port::reserve() }
    }

    /// Another port, with the same certificates.
    pub(super) fn sharing(authority: &Path) -> Self {
        Self { authority: authority.into(), port: Port::reserve() }
    }

    /// The server's certificate and key, which do for a client too.
    pub fn identity_paths(&self) -> [PathBuf; 2] {
        ["server.pem", "server.key"].map(|name| self.authority.with_file_name(name))
    }

    pub(super) fn settings(&self) -> String {
        let (port, authority, [chain, key]) = (self.port(), &self.authority, self.identity_paths());
        format!(
            "tls-port {port}\ntls-cert-file {chain:?}\ntls-key-file {key:?}\ntls-ca-cert-file {authority:?}\ntls-auth-clients no"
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
