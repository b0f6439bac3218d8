//! One request to the hub: its token, time-outs and redirects, and what a refusal means.

use super::environment;
use super::retry::{Failure, Kind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use ureq::http::{self, HeaderValue, Method, Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const MOST_REDIRECTS: usize = 20;

pub(super) type Response = http::Response<Body>;

pub(super) struct Client {
    agent: Agent,
    endpoint: Uri,
    authorization: Option<HeaderValue>,
    user_agent: HeaderValue,
    head_timeout: Duration,
    get_timeout: Duration,
}

impl Client {
    pub(super) fn from_env() -> Result<Self, Failure> {
        if environment::is_offline() {
            return Err(Failure::permanent(
                "HF_HUB_OFFLINE is set (or TRANSFORMERS_OFFLINE)",
            ));
        }
        let endpoint = parse_url(&environment::endpoint())
            .ok_or_else(|| Failure::permanent("HF_ENDPOINT is not an http or https URL"))?;
        #[allow(
            deprecated,
            reason = "it lacks only post-quantum keys, and is far smaller than aws-lc"
        )]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(crypto));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            // ureq would drop the headers of a redirect, and send the token to another port.
            .max_redirects(0);
        let bearer = |token| header_value(format!("Bearer {token}"), "the token");
        Ok(Self {
            agent: config.build().new_agent(),
            endpoint,
            authorization: environment::token()?.map(bearer).transpose()?,
            user_agent: header_value(environment::user_agent(), "HF_HUB_USER_AGENT_ORIGIN")?,
            head_timeout: environment::timeout("HF_HUB_ETAG_TIMEOUT")?,
            get_timeout: environment::timeout("HF_HUB_DOWNLOAD_TIMEOUT")?,
        })
    }

    /// The URL of `path` on the hub.
    pub(super) fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.endpoint.to_string().trim_end_matches('/'))
    }

    /// Follows redirects only until an answer has one of the `wanted` headers.
    pub(super) fn head(&self, url: &str, wanted: &[&str]) -> Result<Response, Failure> {
        self.follow(Method::HEAD, url, 0, wanted)
    }

    /// Asks for the bytes from `offset` on.
    pub(super) fn get(&self, url: &str, offset: u64) -> Result<Response, Failure> {
        self.follow(Method::GET, url, offset, &[])
    }

    fn follow(
        &self,
        method: Method,
        url: &str,
        offset: u64,
        wanted: &[&str],
    ) -> Result<Response, Failure> {
        let mut next = parse_url(url);
        for _ in 0..MOST_REDIRECTS {
            let url = next.ok_or_else(|| Failure::permanent("the hub's URL for it is invalid"))?;
            let response = self.send(&method, &url, offset)?;
            let goes_on = response.status().is_redirection()
                && wanted
                    .iter()
                    .all(|&name| !response.headers().contains_key(name));
            match header(&response, "location") {
                Some(location) if goes_on => next = join(&url, location),
                _ => return self.refusal(&url, &response).map_or(Ok(response), Err),
            }
        }
        Err(Failure::permanent(format!(
            "it is redirected more than {MOST_REDIRECTS} times"
        )))
    }

    fn send(&self, method: &Method, url: &Uri, offset: u64) -> Result<Response, Failure> {
        let mut request = (Request::builder().method(method).uri(url))
            .header("user-agent", &self.user_agent)
            // Sizes and ranges must count the file's own bytes.
            .header("accept-encoding", "identity");
        if let Some(token) = self.authorization.as_ref().filter(|_| self.is_hub(url)) {
            request = request.header("authorization", token);
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let timeout = if method == Method::HEAD {
            self.head_timeout
        } else {
            self.get_timeout
        };
        let request = (self
            .agent
            .configure_request(request.body(()).map_err(Failure::permanent)?))
        .proxy(environment::proxy(url)?)
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_per_write(Some(timeout))
        .timeout_per_read(Some(timeout));
        self.agent.run(request.build()).map_err(|error| Failure {
            reason: format!("{} does not answer: {}", host(url), describe(error)),
            kind: Kind::Unreachable,
        })
    }

    fn is_hub(&self, url: &Uri) -> bool {
        (url.scheme(), url.authority()) == (self.endpoint.scheme(), self.endpoint.authority())
    }

    /// A file's 404 and a range's 416 are answers, which the caller reads.
    fn refusal(&self, url: &Uri, response: &Response) -> Option<Failure> {
        let answered = format!("{} answered {}", host(url), response.status());
        let access = match self.authorization {
            Some(_) => "the token is not valid for it",
            None => "needs a token in HF_TOKEN",
        };
        let unknown = format!("the hub has no such model, or it is private and {access}");
        let reason = match (response.status().as_u16(), header(response, "x-error-code")) {
            (200..=399, _) => return None,
            (_, Some("RepoNotFound")) => unknown,
            (_, Some("RevisionNotFound")) => "the model has no such revision".into(),
            (_, Some("GatedRepo")) => {
                format!("the model is gated and {access}; ask for access on its page")
            }
            (404 | 416, _) => return None,
            (401 | 403, _) if self.is_hub(url) => format!("{answered}: {unknown}"),
            (408 | 429 | 500.., _) => {
                let kind = retry_after(response).map_or(Kind::Transient, Kind::RetryAfter);
                return Some(Failure {
                    reason: answered,
                    kind,
                });
            }
            _ => answered,
        };
        Some(Failure::permanent(reason))
    }
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(super) fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => "timed out".into(),
        ureq::Error::Io(error) => error.to_string(),
        // Its own message quotes the URL.
        ureq::Error::BadUri(_) => "the URL is invalid".into(),
        other => other.to_string(),
    }
}

/// `Retry-After` in seconds or as a date, or else the hub's `RateLimit: "api";r=0;t=55`.
fn retry_after(response: &Response) -> Option<Duration> {
    let reset = || {
        header(response, "ratelimit")?
            .split_once(";r=0;t=")
            .map(|(_, reset)| reset)
    };
    let value = header(response, "retry-after").or_else(reset)?;
    match value.parse::<f64>() {
        Ok(seconds) => Some(Duration::from_secs(seconds.ceil() as u64)),
        Err(_) => httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok(),
    }
}

fn header_value(text: String, source: &str) -> Result<HeaderValue, Failure> {
    let value = HeaderValue::try_from(text)
        .ok()
        .filter(|value| value.to_str().is_ok());
    value.ok_or_else(|| Failure::permanent(format!("{source} is not one line of ASCII text")))
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default()
}

fn parse_url(text: &str) -> Option<Uri> {
    text.parse()
        .ok()
        .filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))
}

/// Where a redirect from `base` leads (RFC 3986, section 5.2).
fn join(base: &Uri, location: &str) -> Option<Uri> {
    let (scheme, authority) = (base.scheme_str()?, base.authority()?);
    let (path, query) = location.split_at(location.find('?').unwrap_or(location.len()));
    let url = match path {
        _ if path.contains("://") => location.into(),
        _ if path.starts_with("//") => format!("{scheme}:{location}"),
        _ if path.starts_with('/') => format!("{scheme}://{authority}{location}"),
        "" => format!("{scheme}://{authority}{}{query}", base.path()),
        _ => {
            let mut segments: Vec<_> = base.path().split('/').skip(1).collect();
            segments.pop();
            for segment in path.split('/') {
                match segment {
                    "." => {}
                    ".." => drop(segments.pop()),
                    name => segments.push(name),
                }
            }
            format!("{scheme}://{authority}/{}{query}", segments.join("/"))
        }
    };
    parse_url(&url)
}
