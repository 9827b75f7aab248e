//! A connected deployment: reaching it quickly, or saying quickly why not.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use bson::doc;
use mongodb::options::{
    Acknowledgment, AuthMechanism, ClientOptions, ServerMonitoringMode, WriteConcern,
};
use mongodb::{Client, ClientSession};

use super::topology::{Contact, Role, SELECTION_TIMEOUT, UNINITIATED, reach};
use crate::connect::Endpoint;
use crate::error::{Error, Kind, Result, Retry};
use crate::runtime::retry::{self, RetryPolicy, WaitNotice};
use crate::runtime::trace;

const STARTUP_POLL: Duration = Duration::from_millis(200);

/// Every client of the run, so that [`close_all`] can reach them after the work is dropped.
static CLIENTS: Mutex<Vec<Client>> = Mutex::new(Vec::new());

pub struct Server {
    pub(super) client: Client,
    pub hosts: String,
    pub role: Role,
    pub wire_version: i32,
    /// Whether a round trip takes longer than the server takes to fill a usual reply.
    pub is_distant: bool,
    pub retry: RetryPolicy,
    pub(super) write_concern: WriteConcern,
    /// Whether the server answers a repeated write from its record of the first.
    pub(super) replays_writes: bool,
    pub(super) socket_timeout: Option<Duration>,
    /// Sessions between uses, each with its last write number. They never go back to the
    /// driver's pool, which would number their writes afresh.
    pub(super) idle_sessions: Mutex<Vec<(ClientSession, i64)>>,
    /// Sessions between transactions, so that a series of transactions has few session ids.
    pub(super) idle_transactions: Mutex<Vec<ClientSession>>,
}

impl Server {
    /// Connects to a deployment that can hold data.
    pub async fn connect(target: &Endpoint, retry: RetryPolicy) -> Result<Arc<Self>> {
        Self::connect_if(target, retry, |role| *role != Role::Uninitiated).await
    }

    /// Also connects to a member of a set that has not been initiated.
    pub async fn connect_to_any(target: &Endpoint, retry: RetryPolicy) -> Result<Arc<Self>> {
        Self::connect_if(target, retry, |_| true).await
    }

    async fn connect_if(
        target: &Endpoint,
        retry: RetryPolicy,
        is_usable: fn(&Role) -> bool,
    ) -> Result<Arc<Self>> {
        let (started, mut notice) = (Instant::now(), WaitNotice::default());
        let server = loop {
            let connecting =
                retry::explain_wait("a connection", Self::connect_once(target, retry, is_usable));
            match connecting.await {
                Err(error)
                    if error.is_transient()
                        && target.startup_wait.is_some_and(|wait| started.elapsed() < wait) =>
                {
                    trace::verbose(format_args!("waiting for the server: {error}"));
                    notice.give(started.elapsed(), &error);
                    tokio::time::sleep(STARTUP_POLL).await;
                }
                connected => break connected?,
            }
        };
        trace::info(format_args!(
            "connected to {} ({:?}) in {:.1?}",
            server.hosts,
            server.role,
            started.elapsed()
        ));
        CLIENTS.lock().unwrap_or_else(PoisonError::into_inner).push(server.client.clone());
        Ok(Arc::new(server))
    }

    async fn connect_once(
        target: &Endpoint,
        retry: RetryPolicy,
        is_usable: fn(&Role) -> bool,
    ) -> Result<Self> {
        let hosts = target.hosts();
        let failed = |error: Error| error.at(format_args!("cannot connect to {hosts}"));
        let mut options = client_options(target).await.map_err(failed)?;
        let (mut client, Contact { role, wire_version, round_trip }) =
            reach(options.clone()).await.map_err(failed)?;
        if !is_usable(&role) {
            return Err(failed(Error::disconnected(UNINITIATED)));
        }
        let mut login = log_in(&client, &options).await;
        if let (Err(first), Some(database)) = (&login, &target.second_auth_database)
            && first.kind == Kind::Connect
            && !first.is_transient()
            && let Some(credential) = &mut options.credential
        {
            credential.source = Some(database.clone());
            (client, ..) = reach(options.clone()).await.map_err(failed)?;
            login = log_in(&client, &options)
                .await
                .map_err(|_| first.clone().then(format_args!("It failed in {database} too")));
        }
        login.map_err(failed)?;
        let mut write_concern = options.write_concern.unwrap_or_default();
        write_concern.w.get_or_insert(Acknowledgment::Majority);
        Ok(Self {
            client,
            hosts,
            replays_writes: role != Role::Standalone && options.retry_writes != Some(false),
            role,
            wire_version,
            is_distant: round_trip > Duration::from_millis(4),
            retry,
            write_concern,
            socket_timeout: target.socket_timeout,
            idle_sessions: Mutex::default(),
            idle_transactions: Mutex::default(),
        })
    }

    pub fn is_router(&self) -> bool {
        self.role == Role::Router
    }

    pub fn has_transactions(&self) -> bool {
        self.role != Role::Standalone
    }

    async fn hello(&self) -> Result<bson::Document> {
        let admin = self.client.database("admin");
        let hello = admin.run_command(doc! { "hello": 1 }).into_future();
        Ok(retry::explain_wait("the server to answer (hello)", hello).await?)
    }

    /// Refuses to write through a lone secondary, after giving an election time to end.
    pub async fn require_primary(&self) -> Result<()> {
        let Role::Secondary(set) = &self.role else { return Ok(()) };
        let (hosts, mut retries) = (&self.hosts, self.retry.start());
        loop {
            let error = match self.hello().await {
                Ok(hello) if hello.get_bool("isWritablePrimary").unwrap_or_default() => {
                    return Ok(());
                }
                Ok(hello) if names_another_primary(&hello) => Error::new(
                    Kind::Connect,
                    format!(
                        "{hosts} is not the primary; to find it, use -H \
                         'mongodb://{hosts}/?replicaSet={set}'"
                    ),
                ),
                Ok(_) => Error::new(Kind::Connect, format!("the replica set {set} has no primary"))
                    .with_retry(Retry::Election),
                Err(error) if error.is_transient() => error,
                Err(error) => return Err(error),
            };
            retries.pause(error).await?;
        }
    }

    /// Waits until a set that has just been initiated has elected a primary that takes writes.
    pub async fn await_first_election(&self, patience: Duration) -> Result<()> {
        let elected = async {
            // The server closes its connections as it changes state, so a failure is no answer.
            while !self.hello().await.is_ok_and(|hello| {
                hello.get_bool("isWritablePrimary").unwrap_or_default()
                    || names_another_primary(&hello)
            }) {
                tokio::time::sleep(STARTUP_POLL / 4).await;
            }
        };
        let elected = retry::explain_wait("the new set to elect a primary", elected);
        tokio::time::timeout(patience, elected).await.map_err(|_| {
            Error::new(
                Kind::Connect,
                format!("the set is initiated, but has no primary after {patience:?}"),
            )
        })
    }
}

fn names_another_primary(hello: &bson::Document) -> bool {
    hello.get("primary").is_some_and(|primary| Some(primary) != hello.get("me"))
}

async fn client_options(target: &Endpoint) -> Result<ClientOptions> {
    if let Some(mechanism) = &target.unsupported_mechanism {
        return Err(Error::new(Kind::Connect, format!("{mechanism} logins are not supported")));
    }
    let mut options = ClientOptions::parse(target.uri.clone()).await?;
    if let Some(login) = &target.google {
        options.credential = Some(login.credential().await?);
    }
    options.app_name.get_or_insert_with(|| "mongopipe".into());
    options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
    // Streaming would open a second monitoring connection before the first command.
    options.server_monitoring_mode.get_or_insert(ServerMonitoringMode::Poll);
    // As in mongosh, mongo-tools and the Java driver, one host means that host. A set behind
    // Docker or a tunnel advertises names that cannot be reached from here.
    let is_srv = matches!(target.uri.host_info, mongodb::options::HostInfo::DnsRecord(_));
    if options.hosts.len() == 1
        && !is_srv
        && options.repl_set_name.is_none()
        && options.load_balanced != Some(true)
    {
        options.direct_connection.get_or_insert(true);
    }
    Ok(options)
}

/// Makes a failed login a failure to connect, rather than of the first command.
async fn log_in(client: &Client, options: &ClientOptions) -> Result<()> {
    let Some(credential) = &options.credential else { return Ok(()) };
    let user = credential
        .username
        .as_ref()
        .map_or("the certificate's or token's user".into(), |user| format!("user {user}"));
    let by_password = !matches!(
        credential.mechanism,
        Some(AuthMechanism::MongoDbX509 | AuthMechanism::MongoDbOidc)
    );
    if by_password && credential.password.as_ref().is_none_or(String::is_empty) {
        return Err(Error::usage(format!(
            "{user} has no password; give -PSWD, -PSWDFILE or MONGOPIPE_PASSWORD"
        )));
    }
    let anywhere = mongodb::options::ReadPreference::PrimaryPreferred { options: None };
    let admin = client.database("admin");
    let Err(failure) =
        admin.run_command(doc! { "ping": 1 }).selection_criteria(anywhere.into()).await
    else {
        return Ok(());
    };
    let error = Error::from(failure);
    if error.is_transient() {
        return Err(error);
    }
    let source = credential.source.as_deref().unwrap_or("admin");
    Err(Error::new(
        Kind::Connect,
        format!("the login of {user} failed in the authentication database {source}: {error}"),
    )
    .then("Check the password, or name the user's database with -AUTHDB"))
}

/// Lets the driver abort the transactions and kill the cursors that dropped work left open,
/// which would otherwise hold their locks and memory on the server.
pub async fn close_all() {
    let clients = std::mem::take(&mut *CLIENTS.lock().unwrap_or_else(PoisonError::into_inner));
    let closing = futures_util::future::join_all(
        clients.into_iter().map(|client| client.shutdown().into_future()),
    );
    let _ = tokio::time::timeout(Duration::from_millis(500), closing).await;
}
