//! The connection flags of mongoexport and mongoimport, as URI options.

use clap::{Args, Command};
use secrecy::{ExposeSecret, SecretString};

use super::connection::{Connection, ConnectionFlags};
use super::values;
use crate::error::{Error, Result};
use crate::format::json::{Dialect, Style, Writer};
use crate::format::raw::{self, Value};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ToolFlags {
    #[arg(long, hide = true, aliases = ["v", "vv", "vvv", "vvvv", "vvvvv"], action = clap::ArgAction::Count)]
    verbose: u8,
    #[arg(long, hide = true, alias = "tls")]
    ssl: bool,
    #[arg(long, hide = true, alias = "tls-ca-file")]
    ssl_ca_file: Option<String>,
    #[arg(long, hide = true, alias = "tls-certificate-key-file")]
    ssl_pem_key_file: Option<String>,
    #[arg(long, hide = true, alias = "tls-certificate-key-file-password")]
    ssl_pem_key_password: Option<SecretString>,
    #[arg(long, hide = true)]
    ssl_crl_file: Option<String>,
    #[arg(long, hide = true)]
    ssl_allow_invalid_certificates: bool,
    #[arg(long, hide = true)]
    ssl_allow_invalid_hostnames: bool,
    #[arg(long, hide = true)]
    tls_insecure: bool,
    #[arg(long, hide = true)]
    authentication_mechanism: Option<String>,
    #[arg(long, hide = true)]
    read_preference: Option<String>,
    #[arg(long, hide = true)]
    write_concern: Option<String>,
}

/// Adds mongo-tools' names for the flags that every verb has.
pub fn with_aliases(command: Command) -> Command {
    command.mut_args(|arg| match arg.get_long() {
        Some("database") => arg.alias("d"),
        Some("user") => arg.alias("username"),
        Some("auth-db") => arg.alias("authentication-database"),
        Some("fields") => arg.alias("f"),
        _ => arg,
    })
}

/// A setting that is one word, or JSON whose keys are `names`' first halves.
fn settings(
    flag: &str,
    text: &str,
    names: &[(&str, &'static str)],
) -> Result<Vec<(&'static str, String)>> {
    let text = text.trim().trim_matches('"');
    if !text.starts_with('{') {
        return Ok(vec![(names[0].1, text.to_owned())]);
    }
    let written = |value: Value| {
        let mut text = Vec::new();
        // It has just been parsed from text, so it can be printed.
        let _ = Writer::new(Style::Relaxed).bare_value(value, &mut text);
        String::from_utf8_lossy_owned(text)
    };
    let document =
        values::parse(text, Dialect::Data).map_err(|error| Error::usage(error.message).at(flag))?;
    let mut options = Vec::new();
    for (key, value) in raw::elements(&document.bytes) {
        let known = names.iter().find(|(name, _)| name.as_bytes() == key);
        let (_, option) = known.ok_or_else(|| {
            Error::usage(format!("{flag} has the unknown key {}", String::from_utf8_lossy(key)))
        })?;
        let tags = |set: Value| {
            raw::elements(set.bytes)
                .map(|(name, tag)| format!("{}:{}", String::from_utf8_lossy(name), written(tag)))
                .collect::<Vec<_>>()
                .join(",")
        };
        match value.items().collect::<Vec<_>>()[..] {
            [] => options.push((*option, written(value))),
            [only] => options.push((*option, tags(only))),
            _ => {
                return Err(Error::usage(format!(
                    "{flag} takes one tag set; give several as readPreferenceTags in the URI"
                )));
            }
        }
    }
    Ok(options)
}

impl ToolFlags {
    /// Takes a URI out of `operands`, if the first is one.
    pub fn connect(
        self,
        mut connection: ConnectionFlags,
        operands: &mut Vec<String>,
    ) -> Result<Connection> {
        if let Some(place) =
            operands.iter().position(|word| word.starts_with("mongodb") && word.contains("://"))
            && connection.host.replace(operands.remove(place).into()).is_some()
        {
            return Err(Error::usage("the server is named twice: by a flag and by a URI"));
        }
        let on = |is_set: bool| is_set.then(|| "true".to_owned());
        let direct = [
            ("tls", on(self.ssl)),
            ("tlsCAFile", self.ssl_ca_file),
            ("tlsCertificateKeyFile", self.ssl_pem_key_file),
            (
                "tlsCertificateKeyFilePassword",
                self.ssl_pem_key_password.map(|secret| secret.expose_secret().to_owned()),
            ),
            ("tlsCRLFile", self.ssl_crl_file),
            ("tlsInsecure", on(self.tls_insecure || self.ssl_allow_invalid_certificates)),
            (
                "tlsAllowInvalidHostnames",
                on(self.ssl_allow_invalid_hostnames
                    && !self.tls_insecure
                    && !self.ssl_allow_invalid_certificates),
            ),
            ("authMechanism", self.authentication_mechanism),
        ];
        let mut options: Vec<_> =
            direct.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        if let Some(text) = &self.read_preference {
            options.extend(settings(
                "--readPreference",
                text,
                &[
                    ("mode", "readPreference"),
                    ("tagSets", "readPreferenceTags"),
                    ("maxStalenessSeconds", "maxStalenessSeconds"),
                ],
            )?);
        }
        if let Some(text) = &self.write_concern {
            options.extend(settings(
                "--writeConcern",
                text,
                &[("w", "w"), ("j", "journal"), ("fsync", "journal"), ("wtimeout", "wtimeoutMS")],
            )?);
        }
        connection.options =
            options.into_iter().map(|(name, value)| (name, value.into())).collect();
        connection.logs_in_like_tools = true;
        connection.check()
    }
}
