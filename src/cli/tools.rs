//! The connection flags of mongoexport and mongoimport, as URI options.

use clap::{Args, Command};
use secrecy::{ExposeSecret, SecretString};

use super::connection::{Connection, ConnectionFlags};
use super::values;
use crate::error::{Error, Result};
use crate::format::json::{Dialect, describe};
use crate::format::raw::{self, Value};
use crate::trace;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ToolFlags {
    /// Show only warnings and errors
    #[arg(long)]
    quiet: bool,
    #[arg(long, hide = true, aliases = ["v", "vv", "vvv", "vvvv", "vvvvv"], action = clap::ArgAction::Count)]
    verbose: u8,
    #[arg(long, hide = true, alias = "tls")]
    ssl: bool,
    #[arg(long, hide = true, alias = "tlscafile")]
    sslcafile: Option<String>,
    #[arg(long, hide = true, alias = "tlscertificatekeyfile")]
    sslpemkeyfile: Option<String>,
    #[arg(long, hide = true, alias = "tlscertificatekeyfilepassword")]
    sslpemkeypassword: Option<SecretString>,
    #[arg(long, hide = true)]
    sslcrlfile: Option<String>,
    #[arg(long, hide = true)]
    sslallowinvalidcertificates: bool,
    #[arg(long, hide = true)]
    sslallowinvalidhostnames: bool,
    #[arg(long, hide = true)]
    tlsinsecure: bool,
    #[arg(long, hide = true)]
    authenticationmechanism: Option<String>,
    #[arg(long, hide = true)]
    readpreference: Option<String>,
    #[arg(long, hide = true)]
    writeconcern: Option<String>,
}

/// Adds mongo-tools' names for the flags that every verb has.
pub fn with_aliases(command: Command) -> Command {
    command.mut_args(|arg| match arg.get_long() {
        Some("database") => arg.alias("d"),
        Some("user") => arg.alias("username"),
        Some("authdb") => arg.alias("authenticationdatabase"),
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
    let spelt = |value: Value| value.as_str().map_or_else(|| describe(value), str::to_owned);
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
                .map(|(name, tag)| format!("{}:{}", String::from_utf8_lossy(name), spelt(tag)))
                .collect::<Vec<_>>()
                .join(",")
        };
        match value.items().collect::<Vec<_>>()[..] {
            [] => options.push((*option, spelt(value))),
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
        if self.quiet {
            trace::be_quiet();
        }
        if let Some(place) =
            operands.iter().position(|word| word.starts_with("mongodb") && word.contains("://"))
            && connection.host.replace(operands.remove(place).into()).is_some()
        {
            return Err(Error::usage("the server is named twice: by a flag and by a URI"));
        }
        let on = |is_set: bool| is_set.then(|| "true".to_owned());
        let direct = [
            ("tls", on(self.ssl)),
            ("tlsCAFile", self.sslcafile),
            ("tlsCertificateKeyFile", self.sslpemkeyfile),
            (
                "tlsCertificateKeyFilePassword",
                self.sslpemkeypassword.map(|secret| secret.expose_secret().to_owned()),
            ),
            ("tlsCRLFile", self.sslcrlfile),
            ("tlsInsecure", on(self.tlsinsecure || self.sslallowinvalidcertificates)),
            (
                "tlsAllowInvalidHostnames",
                on(self.sslallowinvalidhostnames
                    && !self.tlsinsecure
                    && !self.sslallowinvalidcertificates),
            ),
            ("authMechanism", self.authenticationmechanism),
        ];
        let mut options: Vec<_> =
            direct.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        if let Some(text) = &self.readpreference {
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
        if let Some(text) = &self.writeconcern {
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
