//! A process for each call. Event data reaches it through its input and environment, never its command.

use std::io::{Seek, Write};

use super::{Call, Failure};
use crate::connect::address::IN_HANDLER;
use crate::runtime::platform::{self, ProcessTree};

const CREDENTIALS: [&str; 5] = [
    "MONGOPIPE_URI",
    "MONGOPIPE_USER",
    "MONGOPIPE_PASSWORD",
    "MONGOPIPE_MONETDB_PASSWORD",
    "GOOGLE_APPLICATION_CREDENTIALS",
];

pub(super) async fn run(command: &str, call: &Call<'_>) -> Result<(), Failure> {
    let run = async {
        // From a file rather than a pipe, so that it gets the whole body even if this program is killed.
        let mut body = tempfile::tempfile()?;
        body.write_all(call.body)?;
        body.rewind()?;
        let mut shell = platform::shell(command);
        for name in CREDENTIALS {
            shell.env_remove(name);
        }
        shell.env(IN_HANDLER, "1");
        ProcessTree(shell.envs(call.variables.iter().cloned()).stdin(body).spawn()?).0.wait().await
    };
    match run.await {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(status.to_string().into()),
        Err(error) => Err(format!("cannot run it: {error}").into()),
    }
}
