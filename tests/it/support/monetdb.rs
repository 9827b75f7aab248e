//! A real MonetDB server, and pymonetdb as a client that shares no code with the program.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

fn python() -> Command {
    Command::new(
        std::env::var("MONGOPIPE_MONETDB_PYTHON").expect("run the tests with scripts/test"),
    )
}

/// The server stops when its input closes, which is when the tests end.
static SERVER: LazyLock<(u16, Child)> = LazyLock::new(|| {
    let port = super::server::free_port();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/monetdb_server.py");
    let mut server = python()
        .args([script, &port.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    assert!(
        BufReader::new(server.stdout.as_mut().unwrap())
            .lines()
            .any(|line| line.unwrap() == "ready")
    );
    (port, server)
});

/// MonetDB aborts a transaction that changes the catalog beside another, so its tests take turns.
pub fn turn() -> std::sync::MutexGuard<'static, ()> {
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    TURN.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub fn url() -> String {
    format!("monetdb://tester:secret@127.0.0.1:{}/demo", SERVER.0)
}

const CLIENT: &str = r#"
import json, sys, pymonetdb
connection = pymonetdb.connect("demo", "127.0.0.1", int(sys.argv[1]), "tester", "secret", autocommit=True)
cursor = connection.cursor()
cursor.execute(sys.stdin.buffer.read().decode())
print(json.dumps(cursor.fetchall() if cursor.description else [], default=lambda value: value.hex() if isinstance(value, bytes) else str(value)))
"#;

/// The rows of the result, with what JSON lacks as text.
#[track_caller]
pub fn sql(statement: &str) -> serde_json::Value {
    let mut client = python()
        .args(["-c", CLIENT, &SERVER.0.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    client.stdin.take().unwrap().write_all(statement.as_bytes()).unwrap();
    let output = client.wait_with_output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{statement:.300}: {}", String::from_utf8_lossy(&output.stderr)))
}
