//! Logins by Google token. Neither Google nor a server that takes `MONGODB-OIDC` can run here, so the
//! token endpoint is a mock, and a TLS proxy answers the login before a real mongod.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivateKeyDer;

use crate::support::http::Http;
use crate::support::proxy::message;
use crate::support::*;

/// Returns its port and the tokens that it has been shown. The first token expires at the first insert.
fn login_proxy(p: &Place) -> (u16, Arc<Mutex<Vec<String>>>) {
    mongopipe::connect::choose_tls_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    p.write("ca.pem", issued.cert.pem());
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let config = Arc::new(
        rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, behind, tokens) = (
        listener.local_addr().unwrap().port(),
        p.server.port,
        Arc::new(Mutex::new(Vec::<String>::new())),
    );
    let seen = tokens.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut client, seen) = (
                rustls::StreamOwned::new(
                    rustls::ServerConnection::new(config.clone()).unwrap(),
                    stream,
                ),
                seen.clone(),
            );
            std::thread::spawn(move || -> std::io::Result<()> {
                let mut server = TcpStream::connect(("127.0.0.1", behind))?;
                loop {
                    let request = message(&mut client)?;
                    let command = Document::from_reader(&request[21..]).unwrap();
                    let own = match command.keys().next().unwrap().as_str() {
                        "saslStart" => {
                            assert_eq!(command.get_str("mechanism").unwrap(), "MONGODB-OIDC");
                            let payload = Document::from_reader(
                                &command.get_binary_generic("payload").unwrap()[..],
                            )
                            .unwrap();
                            seen.lock().unwrap().push(payload.get_str("jwt").unwrap().into());
                            Some(
                                doc! { "ok": 1, "done": true, "conversationId": 1, "payload": command.get("payload") },
                            )
                        }
                        "insert"
                            if seen
                                .lock()
                                .unwrap()
                                .iter()
                                .collect::<std::collections::HashSet<_>>()
                                .len()
                                < 2 =>
                        {
                            Some(doc! { "ok": 0, "code": 391, "errmsg": "expired" })
                        }
                        _ => None,
                    };
                    match own.map(|reply| reply.to_vec().unwrap()) {
                        Some(body) => client.write_all(
                            &[
                                &(21 + body.len() as u32).to_le_bytes()[..],
                                &[0; 4],
                                &request[4..8],
                                &2013u32.to_le_bytes(),
                                &[0; 5],
                                &body,
                            ]
                            .concat(),
                        )?,
                        None => server
                            .write_all(&request)
                            .and_then(|()| client.write_all(&message(&mut server)?))?,
                    }
                }
            });
        }
    });
    (port, tokens)
}

/// Its tokens are so short-lived that each request for one gets a new one.
fn token_endpoint(p: &Place) -> Http {
    let http = Http::serve(|number| {
        ("200 OK", format!(r#"{{"access_token": "Zebra-{number}", "expires_in": 1}}"#))
    });
    let key = p.sh("openssl genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048").ok().stdout;
    p.write("key.json", serde_json::json!({ "type": "service_account", "project_id": "p", "private_key": key, "client_email": "sync@p.example", "token_uri": http.url }).to_string());
    http
}

#[test]
fn a_token_logs_in_and_is_renewed() {
    let p = place();
    let http = token_endpoint(&p);
    p.write(
        "profiles.toml",
        "[cloud]\nauth_type = 'key'\nkey_file = 'key.json'\ntoken_host = '127.0.0.1'",
    );
    // The default login is always given its key file, so that it never looks for a metadata host.
    for (variables, login) in [
        ("", "-AUTHTYPE key -KEYFILE key.json -TOKENHOST 127.0.0.1"),
        ("GOOGLE_APPLICATION_CREDENTIALS=key.json", "-AUTHTYPE default -TOKENHOST 127.0.0.1"),
        ("", "-PROFILE cloud"),
    ] {
        let (port, tokens) = login_proxy(&p);
        let uri = format!(
            "mongodb://<username>:<password>@127.0.0.1:{port}/{}?tls=true&tlsCAFile=ca.pem&authMechanism=SCRAM-SHA-256&retryWrites=false",
            p.database
        );
        p.sh(&format!("echo '{{}}' | {variables} mongopipe import -H '{uri}' {login} -C c -TV && cat m4mongo.mtr")).ok().hides("Zebra");
        let tokens = tokens.lock().unwrap();
        assert!(
            tokens.first() != tokens.last()
                && tokens.iter().all(|token| token.starts_with("Zebra-"))
        );
    }
    assert_eq!(p.count("c"), 3);
    assert!(http.requests()[0].body.contains("jwt-bearer"));
}

#[test]
fn a_token_goes_nowhere_else() {
    let p = place();
    let http = token_endpoint(&p);
    for (options, allowance, cause) in [
        ("tls=true", "", "*.firestore.goog"),
        ("tls=true", "-TOKENHOST localhost", "*.firestore.goog"),
        ("tls=false", "-TOKENHOST 127.0.0.1", "TLS"),
        ("tls=true&tlsInsecure=true", "-TOKENHOST 127.0.0.1", "checked certificate"),
        ("tls=true&replicaSet=rs", "-TOKENHOST 127.0.0.1", "one host"),
    ] {
        p.run(&format!("get -H \"$MONGOPIPE_URI?{options}\" -KEYFILE key.json {allowance} -C c"))
            .fails(2, cause);
    }
    assert!(http.requests().is_empty());
    p.write("bad.json", r#"{"private_key": ["Zebra"]}"#);
    p.run("get -H \"$MONGOPIPE_URI?tls=true\" -KEYFILE bad.json -TOKENHOST 127.0.0.1 -C c")
        .fails(3, "Google token")
        .hides("Zebra");
}

#[test]
fn a_workload_identity_file_is_refused_by_name() {
    let p = place();
    p.write("key.json", r#"{"type": "external_account", "token_url": "http://127.0.0.1:1/Zebra"}"#);
    for (variable, login) in [
        ("GOOGLE_APPLICATION_CREDENTIALS=key.json", "-AUTHTYPE default"),
        ("", "-KEYFILE key.json"),
    ] {
        p.sh(&format!("{variable} mongopipe get -H \"$MONGOPIPE_URI?tls=true\" {login} -TOKENHOST 127.0.0.1 -C c"))
            .fails(2, "workload identity federation")
            .hides("Zebra");
    }
}
