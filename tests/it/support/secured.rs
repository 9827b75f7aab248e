//! A server that demands a login and offers TLS, with certificates made on the spot.

use std::sync::LazyLock;

use bson::doc;
use mongodb::Client;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};

use super::{Mongod, Place, block_on};

/// It has every character that a URI or a placeholder could trip over.
pub const PASSWORD: &str = "p@ss/1 %$user:Zebra?#";
/// The part of it that no percent-encoding changes.
pub const TELLTALE: &str = "Zebra";

struct Secured {
    server: Mongod,
    authority: String,
    client: String,
}

fn named(unit: &str, name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, unit);
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn start() -> Secured {
    let mut params = named("tests", "authority", &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let issue = |params: CertificateParams| {
        let key = KeyPair::generate().unwrap();
        params.signed_by(&key, &authority).unwrap().pem() + &key.serialize_pem()
    };
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, content: String| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let mut server = Mongod::start(&[
        "--auth",
        "--tlsMode=preferTLS",
        "--tlsAllowConnectionsWithoutCertificates",
        &format!("--tlsCAFile={}", file("ca.pem", authority.pem())),
        &format!(
            "--tlsCertificateKeyFile={}",
            file("server.pem", issue(named("servers", "server", &["127.0.0.1"])))
        ),
    ]);
    server.admin(doc! { "createUser": "root", "pwd": "root", "roles": ["root"] }).unwrap();
    server.client =
        block_on(Client::with_uri_str(format!("mongodb://root:root@127.0.0.1:{}", server.port)))
            .unwrap();
    let roles = [doc! { "role": "readWriteAnyDatabase", "db": "admin" }];
    for (database, user) in [
        ("admin", doc! { "createUser": "ada", "pwd": PASSWORD, "roles": &roles[..] }),
        ("admin", doc! { "createUser": "pin", "pwd": "4321", "roles": &roles[..] }),
        ("own", doc! { "createUser": "bo", "pwd": "bo-Zebra", "roles": ["readWrite"] }),
        ("$external", doc! { "createUser": "CN=client,O=clients", "roles": &roles[..] }),
    ] {
        block_on(server.client.database(database).run_command(user)).unwrap();
    }
    Secured { server, authority: authority.pem(), client: issue(named("clients", "client", &[])) }
}

/// A place on that server. Its folder has `ca.pem`, `client.pem` and ada's `password`.
pub fn secured() -> Place<'static> {
    static SECURED: LazyLock<Secured> = LazyLock::new(start);
    let place = Place::on(&SECURED.server);
    place.write("ca.pem", &SECURED.authority);
    place.write("client.pem", &SECURED.client);
    place.write("password", format!("{PASSWORD}\n"));
    place
}
