//! A command line in one string, and the small languages of flag values.
#![no_main]

use mongopipe::format::path::Path;
use mongopipe::format::table::moment::Pattern;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = mongopipe::cli::words::split(text);
    let _ = text.parse::<Path>();
    let _ = text.parse::<Pattern>().map(|pattern| pattern.read("2024-01-31 09:30:00Z"));
});
