//! Logins with a Google OAuth token, as Firestore takes them: `MONGODB-OIDC` with a machine callback.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use gcp_auth::{CustomServiceAccount, TokenProvider};
use mongodb::options::oidc::{Callback, IdpServerResponse};
use mongodb::options::{AuthMechanism, ConnectionString, Credential, HostInfo, ServerAddress, Tls};

use crate::error::{Error, Kind, Result};

const SCOPES: [&str; 1] = ["https://www.googleapis.com/auth/cloud-platform"];
const FIRESTORE: &str = ".firestore.goog";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GoogleLogin {
    /// A service account's key file.
    Key(PathBuf),
    /// Application Default Credentials.
    Default,
}

fn host_of(uri: &ConnectionString) -> Option<&str> {
    match &uri.host_info {
        HostInfo::HostIdentifiers(hosts) if let [ServerAddress::Tcp { host, .. }] = &hosts[..] => {
            Some(host)
        }
        _ => None,
    }
}

pub fn is_firestore(uri: &ConnectionString) -> bool {
    host_of(uri).is_some_and(|host| host.ends_with(FIRESTORE))
}

/// Whoever gets the token can act as its account, so it goes to one verified host that is meant to have it.
pub fn check_recipient(uri: &ConnectionString, other_host: Option<&str>) -> Result<()> {
    let is_verified =
        matches!(&uri.tls, Some(Tls::Enabled(tls)) if tls.allow_invalid_certificates != Some(true));
    let cause = match host_of(uri) {
        // Members that a server names could be anywhere.
        Some(_) if uri.replica_set.is_some() || uri.direct_connection == Some(false) => {
            "one host, not a replica set"
        }
        None => "one host, named in a mongodb:// URI",
        Some(host)
            if !is_firestore(uri)
                && !other_host.is_some_and(|other| other.eq_ignore_ascii_case(host)) =>
        {
            "*.firestore.goog, or the host that -TOKENHOST names"
        }
        Some(_) if !is_verified => "a server with TLS and a checked certificate (tls=true)",
        Some(_) => return Ok(()),
    };
    Err(Error::usage(format!("a Google token goes only to {cause}")))
}

/// The library takes any credentials file for a service account's key, and fails obscurely on others.
fn check_type(path: &Path) -> Result<()> {
    let file: Option<serde_json::Value> =
        std::fs::read(path).ok().and_then(|it| serde_json::from_slice(&it).ok());
    let what = match file.as_ref().and_then(|file| file["type"].as_str()) {
        Some("external_account" | "external_account_authorized_user") => {
            "workload identity federation"
        }
        Some("impersonated_service_account") => "an impersonated service account",
        Some("authorized_user") => "a user's login",
        _ => return Ok(()),
    };
    Err(Error::usage(format!("{} is a file for {what}, which is not supported", path.display()))
        .then("Give a service account's key, or leave the file out where gcloud or the machine has a login"))
}

impl GoogleLogin {
    /// Fetches a first token, so that a bad key is named as the cause. The provider renews it as it expires.
    pub async fn credential(&self) -> Result<Credential> {
        super::choose_tls_provider();
        // The library's JSON errors can quote the file.
        let failed = |error: gcp_auth::Error| match error {
            gcp_auth::Error::Json(cause, _) => {
                Error::new(Kind::Connect, format!("cannot get a Google token: {cause}"))
            }
            error => Error::new(Kind::Connect, format!("cannot get a Google token: {error}")),
        };
        let provider: Arc<dyn TokenProvider> = match self {
            Self::Key(path) => {
                check_type(path)?;
                Arc::new(CustomServiceAccount::from_file(path).map_err(failed)?)
            }
            Self::Default => {
                let file = std::env::var_os("GOOGLE_APPLICATION_CREDENTIALS");
                file.iter().try_for_each(|path| check_type(path.as_ref()))?;
                gcp_auth::provider().await.map_err(failed)?
            }
        };
        provider.token(&SCOPES).await.map_err(failed)?;
        let callback = Callback::machine(move |_| {
            let provider = provider.clone();
            async move {
                let token = provider
                    .token(&SCOPES)
                    .await
                    .map_err(|error| std::io::Error::other(failed(error)))?;
                Ok(IdpServerResponse::builder().access_token(token.as_str().to_owned()).build())
            }
            .boxed()
        });
        Ok(Credential::builder()
            .mechanism(AuthMechanism::MongoDbOidc)
            .source("$external".to_owned())
            .oidc_callback(callback)
            .build())
    }
}
