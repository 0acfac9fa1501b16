use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the ports that systems hand to clients, so no connection takes one by chance.
const RANGE: Range<u16> = 12_000..30_000;

/// A free TCP port on loopback that stays reserved while its server is down.
///
/// The reservation is the UDP port of the same number. Tests in other processes respect it too.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1_000)
            .find_map(|_| Self::try_reserve(fastrand::u16(RANGE)).ok())
            .expect("no free port on loopback")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    fn try_reserve(number: u16) -> std::io::Result<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        let trial = TcpSocket::new_v4()?;
        trial.set_reuseaddr(true)?;
        trial.bind((Ipv4Addr::LOCALHOST, number).into())?;
        Ok(Self { number, _reservation: reservation })
    }
}
