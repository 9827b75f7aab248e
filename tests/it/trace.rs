use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn levels_files_and_appending() {
    let p = place();
    p.fill(1);
    let trace = |flags: &str| {
        p.run(&format!("get -C c {flags}"));
        p.read("m4mongo.mtr")
    };
    let info = trace("-T");
    assert!(
        info.contains("INFO get -COLLECTION c")
            && info.contains("connected to 127.0.0.1")
            && info.contains("1 returned")
    );
    assert!(!info.contains("VERBOSE") && info.lines().last().unwrap().contains("exit 0"));
    assert_eq!(p.path("m4mongo.mtr").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(trace("-traceverbose").contains("VERBOSE find"));
    assert_eq!(trace("-TE").lines().count(), 1);
    let failed = trace("-TE+ -NOPE");
    assert!(
        failed.contains("exit 0")
            && failed.contains("ERROR unknown flag")
            && failed.contains("exit 2")
    );
    assert!(trace("-T+V").starts_with(&failed));
    p.write("maps/keep", "");
    p.run("put -C c -MAPDIR maps -T other.log '{}'").ok();
    p.run("put -C c -T '{}'").ok();
    assert!(p.read("maps/other.log").contains(r#""inserted":1"#));
}

#[test]
fn another_file_is_never_overwritten() {
    let p = place();
    p.write("data.json", "{}");
    p.run("put -C c -T data.json").fails(2, "not a trace");
    p.run("put -C c -T+ data.json").exits(2);
    assert_eq!(p.read("data.json"), "{}");
}

#[test]
fn processes_that_append_together_keep_lines_whole() {
    let p = place();
    p.sh("for i in $(seq 16); do mongopipe get -C c -TV+ & done; wait").ok();
    let trace = p.read("m4mongo.mtr");
    assert_eq!(trace.matches("exit 0").count(), 16);
    for line in trace.lines() {
        let words: Vec<_> = line.split(' ').collect();
        assert!(
            words[0].starts_with('<')
                && words[0].ends_with(">:")
                && words[1].parse::<jiff::Timestamp>().is_ok(),
            "{line}"
        );
        assert_eq!(line.matches(">: ").count(), 1, "{line}");
    }
}
