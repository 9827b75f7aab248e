//! A database and a folder of its own for each test, and the program under test.

pub mod cluster;
pub mod http;
pub mod mirror;
pub mod monetdb;
pub mod proxy;
pub mod secured;
pub mod server;
pub mod workbook;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use bson::RawDocumentBuf;
pub use bson::{Bson, Document, doc};
use futures_util::TryStreamExt;
pub use server::{Mongod, block_on, replica_set, standalone};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_mongopipe");

pub const INGEST: &str = "ingest -INPUTDIRECTORY in -OUTPUTDIRECTORY out -SETTLETIME 0 -ONCE";

pub struct Place<'a> {
    pub server: &'a Mongod,
    pub database: String,
    /// What the program finds in `MONGOPIPE_URI`.
    pub uri: String,
    folder: TempDir,
}

/// A fresh database on the shared replica set.
pub fn place() -> Place<'static> {
    Place::on(replica_set())
}

/// The same test on the replica set and on the standalone server.
pub fn both() -> [Place<'static>; 2] {
    [place(), Place::on(standalone())]
}

impl<'a> Place<'a> {
    pub fn on(server: &'a Mongod) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let database = format!("t{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let uri = format!("mongodb://127.0.0.1:{}/{database}", server.port);
        Self { server, database, uri, folder: TempDir::new().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// A script for `sh`, in the test's folder, where `mongopipe` is the program under test.
    pub fn shell(&self, script: &str) -> Command {
        let programs = std::path::Path::new(PROGRAM).parent().unwrap().display();
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(self.folder.path())
            .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()))
            .env("MONGOPIPE_URI", &self.uri)
            .env("MONGOPIPE_PROFILES", self.path("profiles.toml"))
            .env("XDG_STATE_HOME", self.path("state"))
            .env("PORT", self.server.port.to_string())
            .env("DB", &self.database)
            .env_remove("MONGOPIPE_USER")
            .env_remove("MONGOPIPE_PASSWORD")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn sh(&self, script: &str) -> Ran {
        Running { child: Some(self.shell(script).spawn().unwrap()), script: script.into() }.wait()
    }

    /// Runs the program with arguments as a shell would split them.
    pub fn run(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    pub fn start(&self, arguments: &str) -> Running {
        let script = format!("exec mongopipe {arguments}");
        Running { child: Some(self.shell(&script).stdin(Stdio::piped()).spawn().unwrap()), script }
    }

    /// Kills the program at ever later moments, until a run ends by itself.
    pub fn kill_until_done(&self, arguments: &str, step_millis: u64) -> Ran {
        for round in 1.. {
            let mut running = self.start(arguments);
            let millis = step_millis as f64 * 1.35f64.powi(round);
            std::thread::sleep(Duration::from_millis(millis as u64));
            if running.has_ended() {
                return running.wait();
            }
        }
        unreachable!()
    }

    /// Starts the program with its messages in the file `log`, and waits until they hold `words`.
    pub fn start_until(&self, arguments: &str, words: &str) -> Running {
        self.write("log", "");
        let mut running = self.start(&format!("{arguments} 2>log"));
        eventually(words, || self.read("log").contains(words) || running.has_ended());
        assert!(self.read("log").contains(words), "{}", self.read("log"));
        running
    }

    pub fn update(&self, collection: &str, filter: Document, change: impl Into<Bson>) {
        let reply = self.command(
            doc! { "update": collection, "updates": [{ "q": filter, "u": change.into() }] },
        );
        assert!(!reply.contains_key("writeErrors"), "{reply}");
    }

    pub fn delete(&self, collection: &str, filter: Document) {
        self.command(doc! { "delete": collection, "deletes": [{ "q": filter, "limit": 0 }] });
    }

    pub fn rename(&self, from: &str, to: &str) {
        let name = |collection| format!("{}.{collection}", self.database);
        self.server
            .admin(doc! { "renameCollection": name(from), "to": name(to), "dropTarget": true })
            .unwrap();
    }

    pub fn index_names(&self, collection: &str) -> Vec<String> {
        block_on(
            self.server
                .client
                .database(&self.database)
                .collection::<Document>(collection)
                .list_index_names(),
        )
        .unwrap()
    }

    pub fn command(&self, command: Document) -> Document {
        block_on(self.server.client.database(&self.database).run_command(command)).unwrap()
    }

    pub fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) {
        let collection =
            self.server.client.database(&self.database).collection::<Document>(collection);
        block_on(collection.insert_many(documents)).unwrap();
    }

    /// Documents `{_id: 0}` up to `{_id: count - 1}`, in the collection `c`.
    pub fn fill(&self, count: i32) {
        self.insert("c", (0..count).map(|id| doc! { "_id": id }));
    }

    /// A collection's bytes, in `_id` order, read with the driver alone.
    pub fn raw(&self, collection: &str) -> Vec<RawDocumentBuf> {
        let collection =
            self.server.client.database(&self.database).collection::<RawDocumentBuf>(collection);
        block_on(async {
            collection.find(doc! {}).sort(doc! { "_id": 1 }).await?.try_collect().await
        })
        .unwrap()
    }

    pub fn stored(&self, collection: &str) -> Vec<Document> {
        self.raw(collection).into_iter().map(|document| document.try_into().unwrap()).collect()
    }

    /// The documents without their `_id`.
    pub fn bodies(&self, collection: &str) -> Vec<Document> {
        let without_id =
            |document: Document| document.into_iter().filter(|(key, _)| key != "_id").collect();
        self.stored(collection).into_iter().map(without_id).collect()
    }

    /// The same in the order of an integer field. The ids of two runs in one second are in no order.
    pub fn bodies_by(&self, collection: &str, field: &str) -> Vec<Document> {
        let mut bodies = self.bodies(collection);
        bodies.sort_by_key(|body| body.get_i32(field).unwrap());
        bodies
    }

    pub fn count(&self, collection: &str) -> u64 {
        let collection =
            self.server.client.database(&self.database).collection::<Document>(collection);
        block_on(collection.count_documents(doc! {})).unwrap()
    }
}

/// A program that is killed if the test ends first.
pub struct Running {
    child: Option<Child>,
    script: String,
}

impl Running {
    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child().try_wait().unwrap().is_some()
    }

    pub fn feed(&mut self, text: &str) {
        self.child().stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn send(&mut self, signal: &str) {
        send_signal(self.child().id().into(), signal);
    }

    pub fn signal(mut self, name: &str) -> Ran {
        self.send(name);
        // Kept open, so that the signal ends the program and not the end of its input.
        let _input = self.child().stdin.take();
        self.wait()
    }

    pub fn wait(mut self) -> Ran {
        let output = self.child.take().unwrap().wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            script: self.script.clone(),
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub struct Ran {
    script: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "\n$ {:.500}\nexit {:?}\nstdout: {:.1500}\nstderr: {:.1500}",
            self.script, self.code, self.stdout, self.stderr
        )
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Succeeds and prints exactly these lines.
    #[track_caller]
    pub fn prints(self, lines: &str) -> Self {
        assert_eq!(self.stdout.trim_suffix('\n'), lines, "{self}");
        self.ok()
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "expected {words:?}{self}");
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> Self {
        self.exits(code).says(words)
    }

    #[track_caller]
    pub fn hides(self, secret: &str) -> Self {
        assert!(
            !self.stdout.contains(secret) && !self.stderr.contains(secret),
            "shows {secret:?}{self}"
        );
        self
    }

    /// The summary line has these counts.
    #[track_caller]
    pub fn counts(self, expected: &[(&str, u64)]) -> Self {
        let summary: serde_json::Value =
            serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self}"));
        for (name, count) in expected {
            assert_eq!(summary[name].as_u64(), Some(*count), "{name}{self}");
        }
        self
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// JSON Lines made by `line` from the numbers below `count`.
pub fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

pub fn utf16(text: &str) -> Vec<u8> {
    std::iter::once(0xFEFF).chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

pub fn date(text: &str) -> Bson {
    bson::DateTime::parse_rfc3339_str(text).unwrap().into()
}

pub fn decimal(text: &str) -> Bson {
    Bson::Decimal128(text.parse().unwrap())
}

pub fn zip_of(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{line:.200}")))
        .collect()
}

pub fn send_signal(process: i64, name: &str) {
    Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap();
}

/// Returns once the process has stopped, which is a moment after the signal.
pub fn freeze(process: i64) {
    send_signal(process, "STOP");
    eventually("it has stopped", || {
        let state = Command::new("ps").args(["-o", "stat=", "-p", &process.to_string()]).output();
        state.unwrap().stdout.trim_ascii().starts_with(b"T")
    });
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// Runs when the test ends, also by a panic.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
