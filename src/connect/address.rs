//! A host list or a URI, and how it joins with a login to make an [`Endpoint`].
//!
//! The text is split here, since the `url` crate cannot read several hosts and the driver's
//! parser can panic on a stray `%`. The driver then checks what has been put together.

use mongodb::error::ErrorKind;
use mongodb::options::{ConnectionString, Tls};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};

use super::google::{self, GoogleLogin};
use super::uri_options::UriOptions;
use super::{Endpoint, Login};
use crate::error::{Error, Result};

/// Set for a handler, which is not told its parent's server and must not take localhost for it.
pub const IN_HANDLER: &str = "MONGOPIPE_IN_HANDLER";
const USER_PLACEHOLDERS: [&str; 3] = ["$user", "<username>", "<db_username>"];
const PASSWORD_PLACEHOLDERS: [&str; 3] = ["$pswd", "<password>", "<db_password>"];
const ENCODING_HINT: &str = "In a URI, the characters @ : / ? # [ ] % of a user name or password \
    must be percent-encoded (@ is %40). Or write $user:$pswd there and give -USER and -PSWD";

pub struct Address {
    is_uri: bool,
    scheme: &'static str,
    /// As written: percent-encoded, or placeholders.
    user: Option<String>,
    password: Option<SecretString>,
    hosts: String,
    database: String,
    options: SecretString,
}

/// What flags and profiles add to an address.
#[derive(Default)]
pub struct Additions {
    pub login: Login,
    pub port: Option<u16>,
    pub auth_database: Option<String>,
    pub google: Option<GoogleLogin>,
    /// A host beside Firestore's that may be given the Google token.
    pub token_host: Option<String>,
    /// URI options that replace the address's own.
    pub options: Vec<(&'static str, SecretString)>,
}

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn has_placeholder(text: &str) -> bool {
    USER_PLACEHOLDERS.iter().chain(&PASSWORD_PLACEHOLDERS).any(|name| text.contains(name))
}

fn is_encoded(text: &str) -> bool {
    let escapes_are_whole = text.split('%').skip(1).all(|after| {
        after.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    });
    escapes_are_whole
        && !text.contains(['@', ':', '/', '?', '#', '[', ']'])
        && percent_decode_str(text).decode_utf8().is_ok()
}

fn has_port(host: &str) -> bool {
    host.rsplit(']').next().is_some_and(|after_brackets| after_brackets.contains(':'))
}

impl Address {
    pub fn parse(text: &SecretString) -> Result<Self> {
        let text = text.expose_secret().trim();
        match text.split_once("://") {
            Some(("mongodb", rest)) => Self::from_uri("mongodb", rest),
            Some(("mongodb+srv", rest)) => Self::from_uri("mongodb+srv", rest),
            Some(_) => Err(Error::usage("a URI must start with mongodb:// or mongodb+srv://")),
            None if text.contains(['@', '?']) => {
                Err(Error::usage("a host with a login or options must start with mongodb://"))
            }
            None => Ok(Self::from_hosts(text)),
        }
    }

    /// `host`, `host:port`, several of those, `set/hosts` as in mongo-tools, or a socket's path.
    fn from_hosts(text: &str) -> Self {
        let (options, hosts) = match text.split_once('/') {
            _ if text.ends_with(".sock") => (String::new(), text.replace('/', "%2F")),
            Some((set, hosts)) => (format!("replicaSet={}", encode(set)), hosts.to_owned()),
            None if text.parse::<std::net::Ipv6Addr>().is_ok() => {
                (String::new(), format!("[{text}]"))
            }
            None => (String::new(), text.to_owned()),
        };
        let (user, password, database) = (None, None, String::new());
        Self {
            is_uri: false,
            scheme: "mongodb",
            user,
            password,
            hosts,
            database,
            options: options.into(),
        }
    }

    fn from_uri(scheme: &'static str, rest: &str) -> Result<Self> {
        let (path, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, path) =
            path.rsplit_once('@').map_or((None, path), |(login, path)| (Some(login), path));
        let (user, password) = match login.map(|login| login.split_once(':')) {
            Some(Some((user, password))) => (Some(user), Some(password)),
            _ => (login, None),
        };
        if user == Some("") {
            return Err(Error::usage(
                "the URI has an empty user name. If the shell replaced $user, put the URI in single quotes",
            ));
        }
        if !user.into_iter().chain(password).all(is_encoded) {
            return Err(Error::usage("the URI's login is not valid").then(ENCODING_HINT));
        }
        let (hosts, database) = path.split_once('/').unwrap_or((path, ""));
        Ok(Self {
            is_uri: true,
            scheme,
            user: user.map(str::to_owned),
            password: password.map(Into::into),
            hosts: hosts.to_owned(),
            database: database.to_owned(),
            options: options.into(),
        })
    }

    pub fn is_uri(&self) -> bool {
        self.is_uri
    }

    pub fn names_auth_database(&self) -> bool {
        self.options.expose_secret().to_lowercase().contains("authsource=")
    }

    pub fn settles_port(&self) -> bool {
        self.is_uri || self.hosts.split(',').all(has_port)
    }

    /// The hosts with their ports, for telling whether two addresses are the same place.
    pub fn place(&self, port: Option<u16>) -> String {
        let takes_port =
            |host: &str| !has_port(host) && !host.ends_with(".sock") && self.scheme == "mongodb";
        let port = port.filter(|_| !self.is_uri).unwrap_or(27017);
        let hosts = self.hosts.split(',');
        let hosts = hosts
            .map(|host| if takes_port(host) { format!("{host}:{port}") } else { host.to_owned() });
        hosts.collect::<Vec<_>>().join(",")
    }

    /// The login that the URI spells out, leaving placeholders aside.
    pub fn login(&self) -> Login {
        let written = |text: &str| {
            let is_written = !text.is_empty() && !has_placeholder(text);
            is_written.then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
        };
        Login {
            user: self.user.as_deref().and_then(written),
            password: self
                .password
                .as_ref()
                .and_then(|text| written(text.expose_secret()))
                .map(Into::into),
        }
    }

    pub fn target(&self, additions: &Additions) -> Result<Endpoint> {
        let login = &additions.login;
        let mut options = UriOptions::parse(&fill(self.options.expose_secret(), login)?)?;
        for (name, value) in &additions.options {
            options.set(name, value.expose_secret());
        }
        if additions.google.is_some() {
            options.remove_login();
        }
        let user_info = if additions.google.is_some()
            || (options.logs_in_by_certificate() && self.user.is_none())
        {
            String::new()
        } else {
            self.user_info(login)?
        };
        if let Some(database) =
            additions.auth_database.as_ref().filter(|_| additions.google.is_none())
        {
            options.set("authSource", database);
        } else if !user_info.is_empty() && options.needs_auth_source() && self.scheme == "mongodb" {
            // The adapter's own default is admin; the URI standard's is the URI's database.
            let names_user = self.user.as_ref().is_some_and(|user| !user.contains("$user"));
            let database = percent_decode_str(&self.database).decode_utf8_lossy();
            options.set(
                "authSource",
                if names_user && !database.is_empty() { &database } else { "admin" },
            );
        }
        let adapted = options.adapt()?;
        let hosts =
            if additions.port.is_some() { self.place(additions.port) } else { self.hosts.clone() };
        let text =
            format!("{}://{user_info}{hosts}/{}?{}", self.scheme, self.database, adapted.query);
        let mut uri = ConnectionString::parse(text).map_err(|error| self.explain(&error.kind))?;
        if let Some(Tls::Enabled(options)) = &mut uri.tls {
            super::tls::prepare(options);
        }
        if additions.google.is_some() {
            google::check_recipient(&uri, additions.token_host.as_deref())?;
        }
        Ok(Endpoint {
            uri,
            socket_timeout: adapted.socket_timeout,
            unsupported_mechanism: adapted.unsupported_mechanism,
            google: additions.google.clone(),
            second_auth_database: None,
            startup_wait: None,
        })
    }

    /// `user:password@`, or nothing.
    fn user_info(&self, login: &Login) -> Result<String> {
        let part = |written: Option<&str>, given: Option<&str>| match written {
            Some(written) if has_placeholder(written) => fill(written, login).map(Some),
            _ => {
                Ok(given.map(encode).or(written.filter(|text| text.is_empty()).map(str::to_owned)))
            }
        };
        let password = self.password.as_ref().map(ExposeSecret::expose_secret);
        let user = part(self.user.as_deref(), login.user.as_deref())?;
        let password = part(password, login.password.as_ref().map(ExposeSecret::expose_secret))?;
        Ok(match (user, password) {
            (None, _) => String::new(),
            (Some(user), None) => format!("{user}@"),
            (Some(user), Some(password)) => format!("{user}:{password}@"),
        })
    }

    /// The driver quotes a bad host, and what it takes for a host may be part of a password.
    fn explain(&self, error: &ErrorKind) -> Error {
        let error = match error {
            ErrorKind::InvalidArgument { message, .. }
                if !message.starts_with("host identifier") =>
            {
                Error::usage(format!("the URI is not valid: {message}"))
            }
            _ => Error::usage(
                "the host is not valid: write host, host:port or [IPv6]:port, with a port from 1 to 65535",
            ),
        };
        if self.options.expose_secret().contains('@') { error.then(ENCODING_HINT) } else { error }
    }
}

/// Replaces placeholders in one pass, so that a value is never searched for more of them.
fn fill(mut text: &str, login: &Login) -> Result<String> {
    let password = login.password.as_ref().map(ExposeSecret::expose_secret);
    let kinds = [
        (USER_PLACEHOLDERS, login.user.as_deref(), "-USER or MONGOPIPE_USER"),
        (PASSWORD_PLACEHOLDERS, password, "-PSWD, -PSWDFILE or MONGOPIPE_PASSWORD"),
    ];
    let mut filled = String::new();
    'text: while let Some(next) = text.chars().next() {
        for (names, value, source) in kinds {
            if let Some(name) = names.iter().find(|name| text.starts_with(**name)) {
                let missing = || {
                    Error::usage(format!("the URI has {name}, but no value for it; give {source}"))
                };
                filled.push_str(&encode(value.ok_or_else(missing)?));
                text = &text[name.len()..];
                continue 'text;
            }
        }
        filled.push(next);
        text = &text[next.len_utf8()..];
    }
    Ok(filled)
}
