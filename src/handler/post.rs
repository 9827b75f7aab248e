//! An HTTP POST for each call, on a kept connection. The URL and headers may hold secrets, and are never shown.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};

use super::Failure;
use crate::error::{Error, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Webhook {
    client: Client,
    url: Url,
}

impl Webhook {
    /// Each header is `Name: value`.
    pub fn new(url: &str, headers: &[String]) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::usage("-POST takes a URL that starts with http:// or https://")
        })?;
        let mut map = HeaderMap::new();
        for header in headers {
            let parsed = header.split_once(':').and_then(|(name, value)| {
                name.trim().parse::<HeaderName>().ok().zip(value.trim().parse::<HeaderValue>().ok())
            });
            let (name, value) =
                parsed.ok_or_else(|| Error::usage("-HEADER takes 'Name: value', on one line"))?;
            map.insert(name, value);
        }
        map.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        crate::connect::choose_tls_provider();
        // A redirect would turn the POST into a GET, which succeeds without the event.
        let client = Client::builder()
            .default_headers(map)
            .user_agent("mongopipe")
            .redirect(reqwest::redirect::Policy::none());
        // Plain HTTP must work on a system that has no certificates.
        let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
        Ok(Self {
            client: client.build().map_err(|error| {
                Error::local(format!("cannot set up HTTP: {}", innermost(&error)))
            })?,
            url,
        })
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    pub(super) async fn send(&self, body: &[u8]) -> Result<(), Failure> {
        let sent = self.client.post(self.url.clone()).body(body.to_vec()).send().await;
        let mut response = sent.map_err(|error| innermost(&error.without_url()))?;
        // Only a connection that has been read to the end is kept.
        while let Ok(Some(_)) = response.chunk().await {}
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let asked =
            response.headers().get(RETRY_AFTER).and_then(|value| pause_in(value.to_str().ok()?));
        Err(Failure {
            cause: format!("HTTP {status}"),
            busy_for: asked.or((status == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::ZERO)),
        })
    }
}

/// `Retry-After` is seconds or a date.
fn pause_in(text: &str) -> Option<Duration> {
    let until_date = || {
        Some(
            jiff::Timestamp::now()
                .duration_until(jiff::fmt::rfc2822::parse(text).ok()?.timestamp())
                .try_into()
                .unwrap_or_default(),
        )
    };
    text.trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
        .map(|pause| pause.min(LONGEST_PAUSE))
}

fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}
