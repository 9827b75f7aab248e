//! `--metrics`, of the verbs that keep running.

use clap::Args;

use super::values::{self, Form};

#[derive(Args)]
#[command(next_help_heading = "Monitoring")]
pub struct MetricsFlag {
    /// Serve Prometheus metrics there, such as 127.0.0.1:9216
    #[arg(long = "metrics", id = "metrics", value_name = "HOST:PORT", value_parser = address)]
    pub address: Option<String>,
}

fn address(text: &str) -> Form<String> {
    let parts =
        text.rsplit_once(':').filter(|(host, port)| !host.is_empty() && values::port(port).is_ok());
    parts.map(|_| text.into()).ok_or("expected HOST:PORT, such as 127.0.0.1:9216")
}
