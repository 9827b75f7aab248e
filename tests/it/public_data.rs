//! Public test sets, which are not part of the project. `docs/architecture.md` says where they are from.

use std::path::PathBuf;

use mongodb::options::{HostInfo, ServerAddress};
use mongopipe::connect::address::{Additions, Address};
use mongopipe::format::json::Style;
use mongopipe::format::raw;
use serde_json::Value;

use crate::json::{read, write};
use crate::support::*;

pub fn files(set: &str, extension: &str) -> Vec<PathBuf> {
    let folder =
        PathBuf::from(std::env::var("MONGOPIPE_TEST_DATA").expect("MONGOPIPE_TEST_DATA")).join(set);
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    assert!(!paths.is_empty(), "{set} has no .{extension} files");
    paths
}

fn cases(set: &str, list: &str) -> Vec<Value> {
    let suites = files(set, "json")
        .into_iter()
        .map(|path| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap());
    let cases: Vec<_> =
        suites.flat_map(|suite| suite[list].as_array().cloned().unwrap_or_default()).collect();
    assert!(!cases.is_empty());
    cases
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
#[ignore = "needs MONGOPIPE_TEST_DATA"]
fn bson_corpus_valid() {
    for case in cases("bson-corpus", "valid") {
        let bytes = |name: &str| case[name].as_str().map(|digits| hex::decode(digits).unwrap());
        let (bson, canonical) =
            (bytes("canonical_bson").unwrap(), case["canonical_extjson"].as_str().unwrap());
        for bson in [Some(bson.clone()), bytes("degenerate_bson")].into_iter().flatten() {
            raw::validate(&bson).unwrap();
            assert_eq!(json(&write(&bson, Style::Canonical).unwrap()), json(canonical), "{case}");
        }
        if let Some(relaxed) = case["relaxed_extjson"].as_str() {
            assert_eq!(json(&write(&bson, Style::Relaxed).unwrap()), json(relaxed), "{case}");
            assert_eq!(
                json(&write(&read(relaxed).unwrap(), Style::Relaxed).unwrap()),
                json(relaxed),
                "{case}"
            );
        }
        let exact = write(&bson, Style::Exact).unwrap();
        for text in [Some(canonical), case["degenerate_extjson"].as_str(), Some(&exact)]
            .into_iter()
            .flatten()
        {
            let parsed = read(text).unwrap_or_else(|error| panic!("{text}: {error}"));
            assert!(parsed == bson || case["lossy"] == true, "{case}");
        }
    }
}

#[test]
#[ignore = "needs MONGOPIPE_TEST_DATA"]
fn bson_corpus_errors() {
    for case in cases("bson-corpus", "parseErrors") {
        let text = case["string"].as_str().unwrap();
        let document = if text.starts_with('{') {
            text.to_owned()
        } else {
            format!(r#"{{"d": {{"$numberDecimal": "{text}"}}}}"#)
        };
        let is_extended_json_v1 = text == r#"{"a" : {"$date" : 42}}"#;
        assert_eq!(read(&document).is_ok(), is_extended_json_v1, "{case}");
    }
    for case in cases("bson-corpus", "decodeErrors") {
        let bson = hex::decode(case["bson"].as_str().unwrap()).unwrap();
        let printed = write(&bson, Style::Canonical);
        assert!(raw::validate(&bson).is_err() || printed.is_err(), "{case}");
    }
}

#[test]
#[ignore = "needs MONGOPIPE_TEST_DATA"]
fn connection_strings() {
    for case in cases("connection-string", "tests") {
        let parsed = Address::parse(&case["uri"].as_str().unwrap().into()).and_then(|address| {
            address.target(&Additions { login: address.login(), ..Additions::default() })
        });
        assert_eq!(parsed.is_ok(), case["valid"] == true, "{case}: {:?}", parsed.err());
        let Ok(target) = parsed else { continue };
        let HostInfo::HostIdentifiers(hosts) = &target.uri.host_info else { panic!("{case}") };
        let expected = case["hosts"].as_array().unwrap().iter().map(|host| ServerAddress::Tcp {
            host: host["host"].as_str().unwrap().into(),
            port: host["port"].as_u64().map(|port| port as u16),
        });
        assert_eq!(*hosts, expected.collect::<Vec<_>>(), "{case}");
        if case["auth"].is_object() {
            let credential = target.uri.credential.unwrap_or_default();
            assert_eq!(credential.username.as_deref(), case["auth"]["username"].as_str(), "{case}");
            assert_eq!(credential.password.as_deref(), case["auth"]["password"].as_str(), "{case}");
            assert_eq!(
                target.uri.default_database.as_deref(),
                case["auth"]["db"].as_str(),
                "{case}"
            );
        }
    }
}

#[test]
#[ignore = "needs MONGOPIPE_TEST_DATA"]
fn real_exports_are_stored_as_mongoimport_stores_them() {
    for file in files("collections", "json") {
        let p = place();
        p.write("in.json", std::fs::read(file).unwrap());
        p.sh("mongoimport --quiet $MONGOPIPE_URI -c theirs <in.json && mongopipe put -C ours <in.json").ok();
        p.sh("mongopipe get -C ours -QTY S -JSON exact | mongopipe put -C copy").ok();
        assert!(p.count("theirs") > 0);
        assert!(p.raw("ours") == p.raw("theirs") && p.raw("copy") == p.raw("theirs"));
    }
}

#[test]
#[ignore = "needs MONGOPIPE_TEST_DATA"]
fn csv_spectrum() {
    let p = place();
    for path in files("csv-spectrum", "csv") {
        // A copy of the set that has passed through git may have lost its carriage returns.
        let mut text = std::fs::read_to_string(&path).unwrap();
        if path.to_string_lossy().ends_with("_crlf.csv") && !text.contains('\r') {
            text = text.replace('\n', "\r\n");
        }
        p.write("t.csv", text);
        p.run("import -C c -DROP -COLUMNTYPES '*=string' t.csv").ok();
        let expected = json(&std::fs::read_to_string(path.with_extension("json")).unwrap());
        assert_eq!(serde_json::json!(p.bodies("c")), expected, "{}", path.display());
    }
}
