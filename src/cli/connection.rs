//! The connection flags of every verb, and how they rank against profiles and the environment.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use secrecy::SecretString;

use super::values;
use crate::connect::address::{Additions, Address, IN_HANDLER};
use crate::connect::google::GoogleLogin;
use crate::connect::profile::{self, AuthType, Profile};
use crate::connect::{Endpoint, Login};
use crate::error::{Error, IoContext, Result};
use crate::mongo::Namespace;
use crate::runtime::retry::RetryPolicy;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// Host, host:port, or a mongodb:// or mongodb+srv:// URI. Default localhost
    #[arg(long, visible_aliases = ["h", "uri"], value_name = "HOST")]
    pub host: Option<SecretString>,
    /// Default 27017
    #[arg(long, value_name = "N", value_parser = values::port)]
    port: Option<u16>,
    /// Default: the URI's database
    #[arg(long, visible_alias = "db", value_name = "NAME")]
    database: Option<String>,
    /// The collection
    #[arg(long, visible_alias = "c", value_name = "NAME")]
    collection: Option<String>,
    /// Also fills $user and <username> in a URI
    #[arg(long, visible_alias = "u", value_name = "NAME")]
    user: Option<String>,
    /// Also fills $pswd and <password> in a URI
    #[arg(long, visible_alias = "pswd", value_name = "TEXT", conflicts_with = "pswd_file")]
    password: Option<SecretString>,
    /// Read the password from a file, which keeps it off the command line
    #[arg(long, value_name = "FILE")]
    pswd_file: Option<PathBuf>,
    /// The port or the password, whichever it can only be
    #[arg(long = "p", value_name = "VALUE")]
    port_or_password: Vec<SecretString>,
    /// The database that holds the user. Default: the URI's authSource, else admin
    #[arg(long, visible_alias = "auth-database", value_name = "NAME")]
    auth_db: Option<String>,
    /// A password (default), a Google service account's key, or Application Default Credentials
    #[arg(long, ignore_case = true)]
    auth_type: Option<AuthType>,
    /// The service account's JSON key
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// A host beside *.firestore.goog that may be given the Google token
    #[arg(long, value_name = "HOST")]
    token_host: Option<String>,
    /// Connection settings from profiles.toml
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Wait this long for a server that is starting
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    timeout: Option<Duration>,
    /// 'retryInterval=SECONDS, maxRetries=N'. Default: five quick tries with back-off
    #[arg(long, value_name = "POLICY", value_parser = values::retry)]
    retry: Option<RetryPolicy>,
    /// Trace to FILE, default m4mongo.mtr. V: verbose; E: errors only; +: append
    #[arg(long, value_name = "[FILE]")]
    trace: Option<String>,
    /// Show only warnings and errors
    #[arg(long)]
    quiet: bool,
    /// URI options that other flags stand for.
    #[arg(skip)]
    pub options: Vec<(&'static str, SecretString)>,
    /// As in mongo-tools, a user may live in the database that is being read or written.
    #[arg(skip)]
    pub logs_in_like_tools: bool,
    #[arg(skip)]
    pub may_lack_database: bool,
}

pub struct Connection {
    pub target: Endpoint,
    pub retry: RetryPolicy,
    pub database: String,
    pub collection: Option<String>,
}

impl Connection {
    pub fn namespace(&self) -> Result<Namespace> {
        let collection =
            self.collection.clone().ok_or_else(|| Error::usage("name the collection with -C"))?;
        Ok(Namespace { database: self.database.clone(), collection })
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first user, with the first password that is not meant for someone else.
fn strongest(logins: &[Login]) -> Login {
    let user = logins.iter().find_map(|login| login.user.clone());
    let fitting = logins.iter().filter(|login| login.user.is_none() || login.user == user);
    Login { password: fitting.filter_map(|login| login.password.clone()).next(), user }
}

impl ConnectionFlags {
    pub fn check(self) -> Result<Connection> {
        let profile = self.profile.as_deref().map(profile::load).transpose()?.unwrap_or_default();
        let parse = |text: Option<&SecretString>| text.map(Address::parse).transpose();
        let flag_address = parse(self.host.as_ref())?;
        let profile_address =
            parse(profile.host.as_ref()).map_err(|error| error.at("the profile"))?;
        let env_address = match parse(variable("MONGOPIPE_URI").map(SecretString::from).as_ref()) {
            Err(error) if flag_address.is_none() && profile_address.is_none() => {
                return Err(error.at("MONGOPIPE_URI"));
            }
            address => address.unwrap_or_default(),
        };
        if flag_address.is_none() && profile_address.is_none() {
            profile::refuse_if_empty("MONGOPIPE_URI")?;
            values::refuse_if(
                env_address.is_none() && profile.port.is_none() && variable(IN_HANDLER).is_some(),
                "a handler does not inherit the server of `watch`; name one with -H or -PROFILE",
            )?;
        }
        let localhost = Address::parse(&"localhost".into())?;
        let address = [&flag_address, &profile_address, &env_address]
            .into_iter()
            .flatten()
            .next()
            .unwrap_or(&localhost);
        let profile_port =
            profile.port.filter(|_| flag_address.is_none() || profile_address.is_none());

        // A stored login goes only to the place that it is stored with, so it depends on the
        // port. What `-P` means depends on the login in turn, so that goes by the likeliest port.
        let logins_at = |port: Option<u16>| -> Result<Vec<Login>> {
            let place = address.place(port.or(profile_port));
            let password = self
                .pswd_file
                .as_deref()
                .map(profile::read_password)
                .transpose()?
                .or(self.password.clone());
            let mut logins = vec![Login { user: self.user.clone(), password }];
            logins.extend(flag_address.iter().map(Address::login));
            if flag_address.is_none() || is_for(&profile, profile_address.as_ref(), &place) {
                logins.push(profile.login.clone());
                logins.extend(profile_address.iter().map(Address::login));
            }
            logins.push(Login {
                user: variable("MONGOPIPE_USER"),
                password: variable("MONGOPIPE_PASSWORD").map(Into::into),
            });
            logins.extend(
                env_address.iter().filter(|stored| stored.place(None) == place).map(Address::login),
            );
            Ok(logins)
        };
        let likely_port = self.port.or_else(|| self.port_or_password.iter().find_map(as_port));
        let mut logins = logins_at(likely_port)?;
        let settled = address.settles_port() || self.port.is_some();
        let (short_port, short_password) =
            sort_out(&self.port_or_password, &strongest(&logins), settled)?;
        if short_password.is_some() {
            logins[0].password = short_password;
        }
        let port = self.choose_port(short_port, address, flag_address.is_some())?.or(profile_port);

        let mut login = strongest(&logins);
        if self.logs_in_like_tools
            && self.user.is_some()
            && login.password.is_none()
            && std::io::stdin().is_terminal()
        {
            login.password =
                Some(rpassword::prompt_password("Password: ").cannot("read the password")?.into());
        }
        let is_profiles_host = flag_address.is_none()
            || is_for(&profile, profile_address.as_ref(), &address.place(port));
        let stored = is_profiles_host.then_some(&profile);
        let google = match (self.auth_type, self.key_file) {
            (None, None) => stored.map_or(Ok(None), |profile| {
                google_login(profile.auth_type, profile.key_file.clone())
            })?,
            (Some(AuthType::Key), None) => {
                google_login(self.auth_type, stored.and_then(|profile| profile.key_file.clone()))?
            }
            (auth_type, key_file) => google_login(auth_type, key_file)?,
        };
        let auth_database = self.auth_db.or(profile.auth_database);
        let names_auth_database = auth_database.is_some() || address.names_auth_database();
        let mut target = address.target(&Additions {
            login,
            port,
            auth_database,
            google,
            token_host: self.token_host.or(profile.token_host),
            options: self.options,
        })?;
        let database = self.database.or(profile.database).or(target.uri.default_database.clone());
        let database = database.or_else(|| {
            self.logs_in_like_tools.then(|| {
                crate::runtime::trace::note(
                    "no database is named, so it is test, as in mongo-tools",
                )
            })?;
            Some("test".into())
        });
        let database = database
            .or(self.may_lack_database.then(String::new))
            .ok_or_else(|| Error::usage("name the database with -DB, or in the URI"))?;
        target.startup_wait = self.timeout;
        let first_tried =
            target.uri.credential.as_ref().and_then(|credential| credential.source.as_ref());
        if self.logs_in_like_tools && !names_auth_database && first_tried != Some(&database) {
            target.second_auth_database = Some(database.clone());
        }
        Ok(Connection {
            target,
            retry: self.retry.unwrap_or_default(),
            database,
            collection: self.collection.or(profile.collection),
        })
    }

    fn choose_port(
        &self,
        short: Option<u16>,
        address: &Address,
        from_flag: bool,
    ) -> Result<Option<u16>> {
        match (self.port, short) {
            (Some(long), Some(short)) if long != short => {
                Err(Error::usage("-PORT and -P give different ports"))
            }
            (None, None) => Ok(None),
            _ if address.is_uri() && from_flag => Ok(None),
            _ if address.is_uri() => Err(Error::usage(
                "a port cannot be added to the URI of a profile or of MONGOPIPE_URI; give the host with -H too",
            )),
            (long, short) => {
                let port = long.or(short);
                if address.settles_port()
                    && !address.place(None).ends_with(&format!(":{}", port.unwrap_or_default()))
                {
                    return Err(Error::usage("the host has one port and -PORT another"));
                }
                Ok(port)
            }
        }
    }
}

fn google_login(
    auth_type: Option<AuthType>,
    key_file: Option<PathBuf>,
) -> Result<Option<GoogleLogin>> {
    match (auth_type, key_file) {
        (None | Some(AuthType::Scram), None) => Ok(None),
        (None | Some(AuthType::Key), Some(path)) => Ok(Some(GoogleLogin::Key(path))),
        (Some(AuthType::Default), None) => Ok(Some(GoogleLogin::Default)),
        _ => Err(Error::usage("-AUTHTYPE key and -KEYFILE go together")),
    }
}

/// A URL, or a host and port, is a profile with nothing else.
pub fn url_or_profile(text: &SecretString) -> Result<Profile> {
    match secrecy::ExposeSecret::expose_secret(text) {
        name if !name.contains([':', '/']) => profile::load(name),
        _ => Ok(Profile { host: Some(text.clone()), ..Profile::default() }),
    }
}

/// A second server, named by a URI, a host and port, or a profile. No flag or variable adds to its login.
pub fn on_its_own(text: &SecretString) -> Result<Endpoint> {
    let profile = url_or_profile(text)?;
    let address = Address::parse(&profile.host.unwrap_or_else(|| "localhost".into()))?;
    let google = google_login(profile.auth_type, profile.key_file)?;
    let login = strongest(&[profile.login, address.login()]);
    address.target(&Additions {
        login,
        port: profile.port,
        auth_database: profile.auth_database,
        google,
        token_host: profile.token_host,
        options: Vec::new(),
    })
}

fn is_for(profile: &Profile, address: Option<&Address>, place: &str) -> bool {
    address.is_none_or(|address| address.place(profile.port) == place)
}

fn as_port(value: &SecretString) -> Option<u16> {
    let text = secrecy::ExposeSecret::expose_secret(value);
    values::port(text).ok().filter(|_| !text.starts_with(['0', '+']))
}

/// The adapter's `-P` is both the port and the password.
fn sort_out(
    values: &[SecretString],
    login: &Login,
    port_is_settled: bool,
) -> Result<(Option<u16>, Option<SecretString>)> {
    let needs_password = login.user.is_some() && login.password.is_none();
    let ports: Vec<_> = values.iter().map(as_port).collect();
    match (values, &ports[..]) {
        ([], _) => Ok((None, None)),
        ([_], [Some(port)]) if !needs_password => Ok((Some(*port), None)),
        ([password], [port]) if needs_password && (port.is_none() || port_is_settled) => {
            Ok((None, Some(password.clone())))
        }
        ([_, password], [Some(port), None]) | ([password, _], [None, Some(port)])
            if needs_password =>
        {
            Ok((Some(*port), Some(password.clone())))
        }
        _ if needs_password => Err(Error::usage(
            "-P could be the port or the password here; write -PORT and -PSWD instead",
        )),
        _ => Err(Error::usage(
            "-P must be one valid port here, since there is no user or the password is given another way; write -PORT and -PSWD instead",
        )),
    }
}
