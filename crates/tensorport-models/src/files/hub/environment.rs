//! The environment's variables, with the meanings that Python's client gives them.

use super::retry::Failure;
use crate::files::File;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use ureq::Proxy;
use ureq::http::Uri;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A longer time-out means "never", and could overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn cache_folder() -> PathBuf {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or_else(|| home().join("hub"))
}

pub(super) fn is_offline() -> bool {
    is_true(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub(super) fn allows_symlinks() -> bool {
    !is_true(&["HF_HUB_DISABLE_SYMLINKS"])
}

pub(super) fn endpoint() -> String {
    let endpoint = text(&["HF_ENDPOINT"]);
    endpoint
        .as_deref()
        .unwrap_or("https://huggingface.co")
        .trim_end_matches('/')
        .into()
}

pub(super) fn user_agent() -> String {
    let origin = text(&["HF_HUB_USER_AGENT_ORIGIN"]).map(|origin| format!("; origin/{origin}"));
    format!(
        "tensorport/{}{}",
        env!("CARGO_PKG_VERSION"),
        origin.unwrap_or_default()
    )
}

pub(super) fn token() -> Result<Option<String>, Failure> {
    if is_true(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
        return Ok(None);
    }
    let path = path(&["HF_TOKEN_PATH"]).unwrap_or_else(|| home().join("token"));
    match text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
        None if path.exists() => {
            let saved = File { path, bytes: None }
                .text()
                .map_err(Failure::permanent)?;
            Ok(trimmed(&saved))
        }
        given => Ok(given),
    }
}

pub(super) fn timeout(variable: &str) -> Result<Duration, Failure> {
    match text(&[variable]).map(|seconds| seconds.parse()) {
        None | Some(Ok(0)) => Ok(DEFAULT_TIMEOUT),
        Some(Ok(seconds)) => Ok(Duration::from_secs(seconds).min(LONGEST_TIMEOUT)),
        Some(Err(_)) => Err(Failure::permanent(format!(
            "{variable} is not a whole number of seconds"
        ))),
    }
}

/// The proxy of `url`'s own scheme. Left to itself, ureq takes any scheme's proxy for all.
pub(super) fn proxy(url: &Uri) -> Result<Option<Proxy>, Failure> {
    if Proxy::try_from_env().is_some_and(|proxy| proxy.is_no_proxy(url)) {
        return Ok(None);
    }
    let address = match url.scheme_str() {
        Some("https") => text(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]),
        _ => text(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"]),
    };
    address
        .map(|address| Proxy::new(&address))
        .transpose()
        .map_err(Failure::permanent)
}

fn home() -> PathBuf {
    path(&["HF_HOME"]).unwrap_or_else(|| {
        path(&["XDG_CACHE_HOME"])
            .unwrap_or_else(|| expand("~/.cache"))
            .join("huggingface")
    })
}

/// The value of the first of `variables` that is not empty.
fn first(variables: &[&str]) -> Option<OsString> {
    variables
        .iter()
        .filter_map(env::var_os)
        .find(|value| !value.is_empty())
}

fn text(variables: &[&str]) -> Option<String> {
    trimmed(&first(variables)?.to_string_lossy())
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .map(String::from)
}

fn is_true(variables: &[&str]) -> bool {
    text(variables).is_some_and(|it| matches!(&*it.to_lowercase(), "1" | "on" | "yes" | "true"))
}

fn path(variables: &[&str]) -> Option<PathBuf> {
    Some(
        first(variables)?
            .into_string()
            .map_or_else(PathBuf::from, |path| expand(&path)),
    )
}

/// Expands `~` and `$NAME`, which no shell has done in a Dockerfile or a service's settings.
fn expand(path: &str) -> PathBuf {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let variable = |name: &str| env::var(name).ok();
    shellexpand::full_with_context_no_errors(path, home, variable)
        .into_owned()
        .into()
}
