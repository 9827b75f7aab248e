//! Standard input and standard output.

use std::io::{self, IsTerminal, Read};

use super::local::Stream;
use super::{Output, Storage};
use crate::runtime::{platform, trace};

pub struct Standard;

impl Storage for Standard {
    fn name(&self) -> String {
        "standard input".into()
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        if io::stdin().is_terminal() {
            trace::note("reading standard input; Ctrl-D ends it");
        }
        Ok(Box::new(io::stdin()))
    }

    fn create(&self) -> io::Result<Box<dyn Output>> {
        Ok(Box::new(Stream(platform::stdout()?)))
    }
}
