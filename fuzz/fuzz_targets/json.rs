//! JSON and shell syntax: what parses is valid BSON, and survives the exact style.
#![no_main]

use mongopipe::format::json::{Dialect, JSON, Reader, Step, Style, Writer, parse_value};
use mongopipe::format::raw;
use mongopipe::format::record::Record;
use mongopipe::format::{Member, Reading, Survey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = str::from_utf8(bytes).map(|text| parse_value(text, Dialect::Query));
    for path in [None, "$..a".parse().ok()] {
        let survey = Survey::new(Reading { records: path, ..Reading::default() }).into();
        let member =
            Member { name: String::new(), format: &JSON, bytes: Box::new(bytes), number: 0 };
        let _ = (JSON.read)(member, &survey, &mut |_, record: Record| {
            let Record::Document(document) = record else { return Ok(()) };
            assert_eq!(raw::validate(document), Ok(()));
            let (mut text, mut again) = (Vec::new(), Vec::new());
            if Writer::new(Style::Exact).document(document, &mut text).is_ok() {
                let step = Reader::new(Box::new(&text[..])).next(&mut again);
                assert!(matches!(step, Ok(Step::Document { .. })));
                // A NaN does not keep its sign or payload.
                assert!(again == document || text.windows(3).any(|word| word == b"NaN"));
            }
            Ok(())
        });
    }
});
