//! Where to connect and as whom. Text that may hold a password is a `SecretString`, and no
//! error made here repeats any part of it.

pub mod address;
pub mod google;
pub mod profile;
pub mod tls;
mod uri_options;

use std::time::Duration;

use mongodb::options::{ConnectionString, HostInfo};
use secrecy::SecretString;

/// The HTTP clients are built without a cryptography library of their own, and share this one.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is much quicker to build"
)]
pub fn choose_tls_provider() {
    // An error means that it has been chosen already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

#[derive(Clone, Debug, Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<SecretString>,
}

/// A server and a login, checked and ready for the driver. It has no `Debug` on purpose.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub uri: ConnectionString,
    /// A login by token, in place of the URI's.
    pub google: Option<google::GoogleLogin>,
    /// How long one command may wait for its reply.
    pub socket_timeout: Option<Duration>,
    /// A login mechanism that the URI asks for and this program lacks.
    pub unsupported_mechanism: Option<String>,
    /// A second database to try the login in, as mongo-tools users expect of `-d`.
    pub second_auth_database: Option<String>,
    /// How long to wait for a server that is not up yet.
    pub startup_wait: Option<Duration>,
}

impl Endpoint {
    /// The hosts alone, which are safe to show.
    pub fn hosts(&self) -> String {
        match &self.uri.host_info {
            HostInfo::HostIdentifiers(hosts) => {
                hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
            }
            HostInfo::DnsRecord(name) => name.clone(),
            _ => String::new(),
        }
    }

    /// Whether one connection can serve both.
    pub fn is_same_login(&self, other: &Self) -> bool {
        let bare = |target: &Self| {
            let mut uri = target.uri.clone();
            uri.default_database = None;
            uri
        };
        bare(self) == bare(other)
    }
}
