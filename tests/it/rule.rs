use crate::support::*;

fn rules(p: &Place, flags: &str, text: &str) -> Ran {
    p.write("maps/r.txt", text);
    p.run(&format!("rule {flags} -FILE maps/r.txt"))
}

#[test]
fn the_syntax_of_map_rules() {
    let p = place();
    p.write("maps/q.json", "{job: 'vet'} // relative to the rules");
    let text = r#"
        /* a comment with GET( in it */
        =put("MONGO", "-C c",
             "{""_id"": 1, ""job"": ""vet""}" + <CR> + <LF> + "{_id: 2}<LF>" + "{_id: 3}")
        = GET("mongo", "-C" + <SP> + "c -Q ""{""job"": {$exists: true}}"" -SDF -LSN 0");
        GET("MONGO", "-C c -Q {job: 'none'} -SDF")
        GET("MONGO", "-C c -Q file://q.json -COUNT")"#;
    rules(&p, "", text).prints("{\"_id\":1,\"job\":\"vet\"}\n\n1");
}

#[test]
fn flags_are_defaults() {
    let p = place();
    p.fill(3);
    p.insert("d", [doc! { "_id": "x" }]);
    rules(
        &p,
        "-C c -QTY 2 -ARG id=x",
        r#"GET("MONGO", "") GET("MONGO", "-QTY 1") GET("MONGO", "-C d -Q {_id: {$arg: 'id'}}")"#,
    )
    .prints("[{\"_id\":0},{\"_id\":1}]\n[{\"_id\":0}]\n[{\"_id\":\"x\"}]");
}

#[test]
fn a_three_argument_get_goes_by_its_data() {
    let p = place();
    rules(&p, "-C c", r#"GET("MONGO", "-Q {_id: 1}", "{_id: 1, n: 1}") GET("MONGO", "-Q {_id: 1}", "{$inc: {n: 1}}")"#)
        .prints("[{\"_id\":1,\"n\":1}]\n[{\"_id\":1,\"n\":2}]");
}

#[test]
fn a_nested_get_hands_over_bson() {
    let p = place();
    p.insert("c", [doc! { "_id": 1_i64, "x": { "$numberInt": "no" } }, doc! { "_id": 2.0 }]);
    rules(&p, "", r#"PUT("MONGO", "-C d", GET("MONGO", "-C c -QTY S"))"#).prints("");
    assert_eq!(p.raw("d"), p.raw("c"));
}

const FAILING: &str = r#"
    GET("MONGO", "-C a")
    PUT("MONGO", "-C a", "{_id: 1}")
    PUT("MONGO", "-C log -NOW", "{}")
    GET("MONGO", "-C a -EXPECT 1")
    PUT("MONGO", "-C a", "[{_id: 2}, {_id: 1}]")"#;

#[test]
fn a_failure_undoes_all_but_now_rules() {
    let p = place();
    let ran = rules(&p, "", FAILING)
        .fails(5, "rule 5 (line 6)")
        .says("not undone: rule 3 (line 4)")
        .hides("rule 2");
    assert_eq!((ran.stdout.as_str(), p.count("a"), p.count("log")), ("", 0, 1));
}

#[test]
fn scope_card_undoes_one_rule() {
    let p = place();
    rules(&p, "-SCOPE card", FAILING).fails(5, "not undone: rule 2");
    assert_eq!(p.stored("a"), [doc! { "_id": 1 }]);
}

#[test]
fn a_standalone_server_lists_what_was_applied() {
    let p = Place::on(standalone());
    rules(&p, "", FAILING)
        .fails(5, "not undone: rule 2")
        .says("rule 3")
        .says(r#"rule 5 (line 6) in part {"inserted":1"#);
    assert_eq!(p.count("a"), 2);
}

#[test]
fn a_claim_for_a_rule_that_fails_is_not_lost() {
    let [set, alone] = both();
    let text = r#"PUT("MONGO", "-C done", GET("MONGO", "-C c -Q {} -ONE -DELETE"))"#;
    for p in [&set, &alone] {
        p.fill(1);
        p.insert("done", [doc! { "_id": 0 }]);
    }
    rules(&set, "", text).fails(5, "Nothing was written");
    assert_eq!(set.count("c"), 1);
    rules(&alone, "", text).fails(5, "is saved in");
}

#[test]
fn everything_is_checked_before_anything_runs() {
    let p = place();
    for (second, code, words) in [
        (r#"GET("MONGO", "-C a -LSN 5")"#, 2, "-LSN cannot wait"),
        (r#"GET("MONGO", "-C a -PIPELINE [{$unionWith: 'b'}]")"#, 2, "$unionWith"),
        (r#"PUT("MONGO", "-C a -Q {} -DELETE -NOW")"#, 2, "-NOW"),
        (r#"PUT("MONGO", "-C a", "{broken")"#, 4, "rule 3"),
        (r#"PUT("MONGO", "-C a")"#, 2, "third argument"),
        (r#"GET("MONGO", "-C a -QYT 1")"#, 2, "-QTY"),
        (r#"GET("MONGO", "-C " + Name:Row)"#, 2, "map field Name:Row"),
        (r#"PUT("MONGO", "-C a", PACKAGE(Row))"#, 2, "function PACKAGE"),
        (r#"GET("FILE", "x")"#, 2, "MONGO"),
        (r#"GET("MONGO", "-C a)"#, 2, "line 2, column 14"),
    ] {
        rules(&p, "", &format!("PUT(\"MONGO\", \"-C log -NOW\", \"{{}}\") PUT(\"MONGO\", \"-C a\", \"{{}}\")\n{second}")).fails(code, words);
    }
    assert_eq!(p.count("log"), 0);
}
