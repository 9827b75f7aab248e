//! CSV: a table that passes the survey gives valid BSON.
#![no_main]

use mongopipe::format::raw;
use mongopipe::format::record::Record;
use mongopipe::format::table::CSV;
use mongopipe::format::{Member, Reading, Survey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let member = || Member { name: String::new(), format: &CSV, bytes: Box::new(bytes), number: 0 };
    let mut survey = Survey::new(Reading::default());
    if (CSV.survey)(member(), &mut survey)
        .and_then(|()| survey.columns.decide(&mut survey.remarks))
        .is_ok()
    {
        let read = (CSV.read)(member(), &survey.into(), &mut |_, record: Record| {
            if let Record::Document(document) = record {
                assert_eq!(raw::validate(document), Ok(()));
            }
            Ok(())
        });
        assert!(read.is_ok());
    }
});
