//! What the hub says about one model: its commits, its files, and which files it lacks.

use super::blob::Blob;
use super::cache::is_commit;
use super::client::{Client, Response, header};
use super::listing::{Listing, TreeEntry};
use super::retry::{Failure, Kind, retry};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// A file that every model has, and one that none has.
pub(super) const ALWAYS_PRESENT: &str = "config.json";
const NEVER_PRESENT: &str = ".no-such-file";

/// A longer listing costs more than asking about each file.
const MOST_PAGES: usize = 20;

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const PATH: &AsciiSet = &SEGMENT.remove(b'/');

const COMMIT: &str = "x-repo-commit";
/// The first is the file's own, on a redirect to where it is stored.
const ETAGS: [&str; 2] = ["x-linked-etag", "etag"];

pub(super) enum Answer {
    Present(Blob),
    /// The hub itself says that this commit has no such file.
    Absent,
    /// A 404 that may not be the hub's last word.
    NotFound,
}

pub(super) struct Api<'a> {
    pub(super) client: &'a Client,
    pub(super) model: &'a str,
}

impl Api<'_> {
    pub(super) fn file_url(&self, revision: &str, name: &str) -> String {
        let revision = utf8_percent_encode(revision, SEGMENT);
        let name = utf8_percent_encode(name, PATH);
        self.client
            .url(&format!("{}/resolve/{revision}/{name}", self.model))
    }

    /// Whether anything answers a single request.
    pub(super) fn is_reachable(&self, commit: &str) -> bool {
        let answer = self
            .client
            .head(&self.file_url(commit, ALWAYS_PRESENT), &[COMMIT]);
        !answer.is_err_and(|failure| failure.kind == Kind::Unreachable)
    }

    /// The commit that `revision` names, which comes with the answer about any file.
    pub(super) fn commit(&self, revision: &str, name: &str) -> Result<String, Failure> {
        for name in [name, ALWAYS_PRESENT] {
            let response = retry(|| self.client.head(&self.file_url(revision, name), &[COMMIT]))?;
            match header(&response, COMMIT) {
                Some(commit) if is_commit(commit) => return Ok(commit.into()),
                None if response.status() == 404 => {}
                _ => {
                    let reason = "the answer names no valid commit; check HF_ENDPOINT and proxies";
                    return Err(Failure::permanent(reason));
                }
            }
        }
        Err(no_such_model())
    }

    /// The files of a commit, if the hub lists them. Some mirrors do not, so nothing rests on it.
    pub(super) fn listing(&self, commit: &str) -> Option<Listing> {
        let first = format!("api/models/{}/tree/{commit}?recursive=true", self.model);
        let (mut url, mut entries) = (self.client.url(&first), Vec::<TreeEntry>::new());
        for _ in 0..MOST_PAGES {
            let page = retry(|| match self.client.get(&url, 0) {
                Err(failure) if matches!(failure.kind, Kind::RetryAfter(_)) => Err(failure),
                answer => Ok(answer.ok()),
            });
            let mut page = page.ok()?.filter(|page| page.status() == 200)?;
            let body = page.body_mut().read_to_vec().ok()?;
            entries.append(&mut serde_json::from_slice(&body).ok()?);
            match next_page(&page) {
                Some(next) => url = next.into(),
                None => return Listing::new(entries),
            }
        }
        None
    }

    /// Asks about one file.
    ///
    /// A bare 404 is how a mirror says "absent", and also how a proxy fails. It stands only if the
    /// server has no better way to say so, serves the commit otherwise, and gives the 404 again.
    pub(super) fn file(&self, commit: &str, name: &str) -> Result<Answer, Failure> {
        let ask = |name| retry(|| self.ask(commit, name));
        match ask(name)? {
            Answer::NotFound => {}
            answer => return Ok(answer),
        }
        if matches!(ask(NEVER_PRESENT)?, Answer::Absent) {
            return retry(|| match self.ask(commit, name)? {
                Answer::NotFound => Err(stray_404()),
                answer => Ok(answer),
            });
        }
        // This answer too may be a proxy's passing fault.
        for _ in 0..2 {
            if let Answer::Present(_) = ask(ALWAYS_PRESENT)? {
                return ask(name);
            }
        }
        Err(no_such_model())
    }

    fn ask(&self, commit: &str, name: &str) -> Result<Answer, Failure> {
        let response = self.client.head(&self.file_url(commit, name), &ETAGS)?;
        let (status, header) = (response.status(), |name| header(&response, name));
        if header(COMMIT).is_some_and(|served| served != commit) {
            return Err(Failure::permanent(format!(
                "the hub serves another commit than {commit}"
            )));
        }
        if status == 404 {
            return Ok(match (header("x-error-code"), header(COMMIT)) {
                (Some("EntryNotFound"), Some(_)) => Answer::Absent,
                _ => Answer::NotFound,
            });
        }
        let length = header("content-length").filter(|_| status.is_success());
        let size = header("x-linked-size")
            .or(length)
            .and_then(|size| size.parse().ok());
        let etag = ETAGS.into_iter().find_map(header).unwrap_or_default();
        Ok(Answer::Present(Blob::from_etag(
            etag,
            size,
            &format!("{commit}/{name}"),
        )))
    }
}

pub(super) fn stray_404() -> Failure {
    Failure::transient("a 404 came for a file that the hub does not say is absent")
}

fn no_such_model() -> Failure {
    Failure::permanent("the hub has no such model, or no such revision of it")
}

/// The URL in `Link: <URL>; rel="next"`.
fn next_page(page: &Response) -> Option<&str> {
    let mut links = header(page, "link")?
        .split('<')
        .filter_map(|link| link.split_once('>'));
    links
        .find(|(_, relation)| relation.contains("next"))
        .map(|(url, _)| url)
}
