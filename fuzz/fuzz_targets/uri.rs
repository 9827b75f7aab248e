//! URIs and their placeholders. They are only parsed, and no error shows the password.
#![no_main]

use mongopipe::connect::Login;
use mongopipe::connect::address::{Additions, Address};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let login = Login { user: Some("ada".into()), password: Some("p@ss/Zq8Kx3Vw7".into()) };
    let additions = Additions { login, ..Additions::default() };
    for uri in [text.to_owned(), format!("mongodb://{text}")] {
        if let Err(error) =
            Address::parse(&uri.into()).and_then(|address| address.target(&additions))
        {
            assert!(!error.message.contains("Zq8Kx3Vw7") || text.contains("Zq8Kx3Vw7"));
        }
    }
});
