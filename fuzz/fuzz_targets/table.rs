//! CSV: a table that passes the survey gives valid BSON.
#![no_main]

use mongopipe::format::raw;
use mongopipe::format::record::Record;
use mongopipe::format::table::column::{Columns, Typing};
use mongopipe::format::table::{self, Layout, Source};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let source = || Source::Text { text: Box::new(bytes), prefers_tabs: false };
    let (layout, mut columns) = (Layout::default(), Columns::new(Typing::default()));
    if table::survey(source(), &layout, &mut columns, drop).and_then(|()| columns.decide()).is_ok()
    {
        let read = table::records(source(), &layout, &columns, &mut |_, record| {
            if let Record::Document(document) = record {
                assert_eq!(raw::validate(document), Ok(()));
            }
            Ok(())
        });
        assert!(read.is_ok());
    }
});
