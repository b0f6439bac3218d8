//! Why a step of a download failed, and trying it again where that can help.

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The window of the hub's rate limits.
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone)]
pub(super) struct Failure {
    /// It names a host at most, since a URL may hold a password or a signature.
    pub(super) reason: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// No answer came.
    Unreachable,
    /// The next answer may be better.
    Transient,
    /// The server said how long to wait.
    RetryAfter(Duration),
    Permanent,
}

impl Failure {
    pub(super) fn transient(reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            kind: Kind::Transient,
        }
    }

    pub(super) fn permanent(reason: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            kind: Kind::Permanent,
        }
    }

    /// Says first why the hub was needed.
    pub(super) fn after(self, need: &str) -> Self {
        Self {
            reason: format!("{need}, and {}", self.reason),
            ..self
        }
    }

    /// For `map_err`: a failure to read or write `path` in the cache.
    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::permanent(format!("{}: {error}", path.display()))
    }
}

/// Exponential back-off, for a bounded number of failures.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Sleeps until the next attempt is due, or gives `failure` back if there is to be none.
    pub(super) fn wait(&mut self, failure: Failure) -> Result<(), Failure> {
        let reason = &failure.reason;
        let pause = match failure.kind {
            Kind::Permanent => return Err(failure),
            _ if self.failures == RETRIES => return Err(failure),
            Kind::RetryAfter(pause) if pause > LONGEST_PAUSE => {
                let reason = format!("{reason}, and asks for a wait of {} s", pause.as_secs());
                return Err(Failure::permanent(reason));
            }
            Kind::RetryAfter(pause) => pause,
            Kind::Unreachable | Kind::Transient => FIRST_PAUSE * (1 << self.failures),
        };
        log::warn!("{reason}; trying again in {:.1} s", pause.as_secs_f32());
        self.failures += 1;
        thread::sleep(pause);
        Ok(())
    }
}

pub(super) fn retry<T>(mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let mut backoff = Backoff::default();
    loop {
        match attempt() {
            Err(failure) => backoff.wait(failure)?,
            done => return done,
        }
    }
}
