//! Map rules.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = mongopipe::cli::rule_syntax::parse(text);
});
