use crate::support::*;

#[test]
fn spellings_of_one_command() {
    let p = place();
    p.insert("c", [doc! { "_id": 1, "s": "a b" }, doc! { "_id": 2 }]);
    p.write("q dir/q.json", utf16("{s: 'a b'}"));
    for line in [
        r#"GET -h 127.0.0.1 -p $PORT -db $DB -c c -q '{s: "a b"}' -sdf"#,
        r#"get --host=127.0.0.1 --port $PORT --database=$DB --Collection c --query '{s: "a b"}' --sdf"#,
        r#"get "-H 127.0.0.1:$PORT -DB $DB -C c -Q '{s: 'a b'}' -SDF""#,
        r#"get '-C c -Q "{"s": "a b"}"' -SDF"#,
        r#"get -C c -SDF -Q "'{s: \"a b\"}'""#,
        r#"get -C c -SDF -MAPDIR 'q dir' -Q file://q.json"#,
        r#"get -C c -SDF -Q "file://$PWD/q%20dir/q.json""#,
    ] {
        p.run(line).prints(r#"{"_id":1,"s":"a b"}"#);
    }
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let p = place();
    p.fill(2);
    p.write("empty.json", " \n");
    for (line, words) in [
        ("gte -C c", "`get`"),
        ("get -C c -QYT 1", "-QTY"),
        ("get -C c -DEL", "-DELETE"),
        ("get", "-C"),
        ("get -C c -C d", "twice"),
        ("get -C c -JSON loose", "relaxed"),
        ("get -C c -RETRY soon", "retryInterval"),
        ("get -C c -Q '{a: }'", "line 1, column 5"),
        ("get -C c -Q '[]'", "document"),
        ("get -C c -Q {a: 1}", "single quotes"),
        ("get -C c '{a: 1}'", "`put`"),
        ("get -C c -Q '{}' -UPDATE", "DATA"),
        ("put -C c -Q '{}' -UPDATE -DELETE", "cannot be used with"),
        ("put -C c -Q '{}' '{a: 1}'", "-UPDATE"),
        ("put -C c '{$set: {a: 1}}'", "-UPDATE"),
        ("put -C c empty.json", "file://"),
        ("put -C c -Q '{}' -DELETE -SKIP 1", "-SKIP"),
        ("put -C c -Q '{}' -DELETE -PIPELINE '[]'", "-PIPELINE"),
        // What an empty shell variable leaves behind.
        ("put -C c -DELETE", "-Q '{}' means every document"),
        ("put -C c -Q $UNSET -DELETE", "-Q needs a value"),
        (r#"put -C c -Q "$UNSET" -DELETE"#, "empty"),
        ("put -C c -Q ' ' -DELETE", "empty"),
        ("put -C c -Q file://empty.json -DELETE", "empty"),
        (r#"put -H "$UNSET" -C c -Q '{}' -DELETE"#, "empty"),
        (r#"put -DB "$UNSET" -C c -Q '{}' -DELETE"#, "empty"),
        (r#"get -H "mongodb://$user:$pswd@127.0.0.1:$PORT" -C c"#, "single quotes"),
        (r#"put -C c -Q '{}' -ONE -UPDATE "{\"$set\": {\"a\": 1}}""#, "single quotes"),
        (r#"put -C c -Q '{}' -UPDATE "{$set: {a: 1}}""#, "single quotes"),
        (r#"put -C c -DELETE -Q "{\"_id\": {\"$gt\": 0}}""#, "single quotes"),
    ] {
        p.run(line).fails(2, words);
    }
    assert_eq!(p.bodies("c"), [doc! {}, doc! {}]);
}

#[test]
fn dashes_hyphens_and_underscores_in_a_name_do_not_matter() {
    let p = place();
    for flag in ["--dry-run", "-DRYRUN", "--dryRun", "-dry_run", "---DRY-RUN"] {
        p.run(&format!("put -C c {flag} --trace-verbose --map-dir=. '{{}}'"))
            .ok()
            .counts(&[("inserted", 1)]);
    }
    assert_eq!(p.count("c"), 0);
    p.run("export -C c -DRYRUN").fails(2, "unknown flag -DRYRUN").hides("nearest");
}

#[test]
fn a_value_may_start_with_a_dash() {
    let p = place();
    p.run("put -C -odd '{}'").ok();
    p.run("put --collection=-DELETE '{}'").ok();
    assert_eq!((p.count("-odd"), p.count("-DELETE")), (1, 1));
}

#[test]
fn help_and_completions() {
    let p = place();
    for line in ["get --help", "put -h", "help rule", "get -C c -HELP"] {
        assert!(p.run(line).ok().stdout.contains("-DB, -DATABASE NAME"));
    }
    assert!(p.run("--help").ok().stdout.contains("Exit codes"));
    p.run("--version").prints(concat!("mongopipe ", env!("CARGO_PKG_VERSION")));
    let complete = "COMP_WORDS=(mongopipe get --qt); COMP_CWORD=2; _mongopipe mongopipe --qt get; echo $COMPREPLY";
    p.sh(&format!("mongopipe completions bash >c.bash && bash -c '. ./c.bash; {complete}'"))
        .prints("--qty");
    for shell in ["zsh", "fish", "powershell"] {
        assert!(p.run(&format!("completions {shell}")).ok().stdout.contains("dry-run"));
    }
}

#[test]
fn man_pages_come_from_the_flags() {
    let p = place();
    p.run("man man1").ok();
    assert!(
        p.read("man1/mongopipe-sync.1").contains("checkpoint\\-collection")
            && p.read("man1/mongopipe.1").contains("ingest")
    );
}
