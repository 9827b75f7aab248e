//! URI options that other drivers take and this one does not: each is translated, noted or refused.

use std::time::Duration;

use super::address::encode;
use crate::error::{Error, Result};
use crate::runtime::trace;

/// Names in lower case, values percent-encoded.
pub struct UriOptions(Vec<(String, String)>);

#[derive(Default)]
pub struct Adapted {
    /// The options for the driver.
    pub query: String,
    pub socket_timeout: Option<Duration>,
    pub unsupported_mechanism: Option<String>,
}

impl UriOptions {
    pub fn parse(query: &str) -> Result<Self> {
        // Java's driver separates options with either character.
        let options = query.split(['&', ';']).filter(|option| !option.is_empty()).map(|option| {
            let (name, value) = option.split_once('=').ok_or_else(|| {
                Error::usage("the URI is not valid: an option is not name=value. A ? in a password is written %3F")
            })?;
            Ok((standard_name(name), value.to_owned()))
        });
        let mut options: Vec<_> = options.collect::<Result<_>>()?;
        // `ssl=true&tls=true` is one option said twice.
        let mut seen = Vec::new();
        options.retain(|option| {
            !seen.contains(option) && {
                seen.push(option.clone());
                true
            }
        });
        Ok(Self(options))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, name: &str, value: &str) {
        let name = standard_name(name);
        self.0.retain(|(key, _)| *key != name);
        self.0.push((name, encode(value)));
    }

    pub fn remove_login(&mut self) {
        self.0.retain(|(name, _)| !name.starts_with("auth"));
    }

    fn mechanism(&self) -> String {
        self.get("authmechanism").unwrap_or_default().replace("%2D", "-").to_uppercase()
    }

    pub fn logs_in_by_certificate(&self) -> bool {
        self.mechanism() == "MONGODB-X509"
    }

    /// Other mechanisms keep their users in `$external`, which the driver knows.
    pub fn needs_auth_source(&self) -> bool {
        let mechanism = self.mechanism();
        self.get("authsource").is_none() && (mechanism.is_empty() || mechanism.starts_with("SCRAM"))
    }

    pub fn adapt(self) -> Result<Adapted> {
        let mut adapted = Adapted::default();
        let mechanism = self.mechanism();
        let mut kept = Vec::new();
        for (name, value) in self.0 {
            let lower = value.to_lowercase();
            let without_effect =
                || trace::info(format_args!("the URI option {name} has no effect here"));
            match (name.as_str(), lower.as_str()) {
                ("sockettimeoutms", _) => {
                    let invalid = |_| {
                        Error::usage("the URI is not valid: socketTimeoutMS must be a whole number")
                    };
                    let millis = Some(value.parse().map_err(invalid)?).filter(|millis| *millis > 0);
                    adapted.socket_timeout = millis.map(Duration::from_millis);
                }
                ("authmechanism", _) if matches!(mechanism.as_str(), "GSSAPI" | "MONGODB-AWS") => {
                    adapted.unsupported_mechanism = Some(mechanism.clone());
                }
                ("w", "0") => {
                    trace::info(format_args!(
                        "w=0 is raised to w=1: counts need the server's answer"
                    ));
                    kept.push("w=1".to_owned());
                }
                ("fsync", "true") => kept.push("journal=true".to_owned()),
                ("slaveok", "true") => kept.push("readpreference=secondaryPreferred".to_owned()),
                ("uuidrepresentation", "standard" | "unspecified") => without_effect(),
                ("uuidrepresentation", _) => trace::warn(
                    "uuidRepresentation is ignored: UUID() is subtype 4, and legacy UUIDs stay as stored",
                ),
                ("tlsallowinvalidhostnames", "true") => trace::warn(
                    "tlsAllowInvalidHostnames is ignored: the server's name is still checked against its certificate",
                ),
                (
                    "tlsdisableocspendpointcheck" | "tlsdisablecertificaterevocationcheck",
                    "false",
                )
                | ("tlscrlfile", _) => {
                    return Err(Error::usage(format!(
                        "the URI option {name} asks for certificate revocation checks, which mongopipe cannot make"
                    )));
                }
                (
                    "maxlifetimems"
                    | "waitqueuemultiple"
                    | "streamtype"
                    | "serverselectiontryonce"
                    | "socketcheckintervalms"
                    | "timeoutms"
                    | "safe"
                    | "fsync"
                    | "slaveok"
                    | "tlsallowinvalidhostnames"
                    | "tlsdisableocspendpointcheck"
                    | "tlsdisablecertificaterevocationcheck",
                    _,
                ) => without_effect(),
                ("tls" | "retrywrites" | "retryreads" | "journal" | "directconnection", _) => {
                    kept.push(format!("{name}={lower}"));
                }
                _ => kept.push(format!("{name}={value}")),
            }
        }
        adapted.query = kept.join("&");
        Ok(adapted)
    }
}

fn standard_name(name: &str) -> String {
    match name.to_lowercase().as_str() {
        "ssl" => "tls",
        "wtimeout" => "wtimeoutms",
        "j" => "journal",
        "sslinvalidhostnameallowed" => "tlsallowinvalidhostnames",
        name => name,
    }
    .to_owned()
}
