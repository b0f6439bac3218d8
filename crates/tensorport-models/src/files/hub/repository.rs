//! One revision of one model: which files the cache can answer for, and which need the hub.

use super::DownloadProgress;
use super::api::{ALWAYS_PRESENT, Answer, Api};
use super::blob::{Blob, is_hash};
use super::cache::Cache;
use super::client::Client;
use super::environment::is_offline;
use super::listing::Listing;
use super::retry::Failure;
use super::snapshot::{Entry, Snapshot};
use super::transfer::Transfer;
use crate::files::catalog::is_gguf;
use crate::files::is_inside;
use crate::{Error, Result};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

const NOT_CACHED: &str = "it is not in the cache";

#[derive(Clone)]
pub(in crate::files) struct Repository {
    pub(in crate::files) id: String,
    pub(super) tag: Option<String>,
    revision: String,
    cache: Cache,
    pub(super) report: Arc<dyn Fn(DownloadProgress<'_>) + Send + Sync>,
    session: Arc<Session>,
}

/// What is settled at its first use. Clones share it, so all their files come from one commit.
#[derive(Default)]
struct Session {
    commit: OnceLock<String>,
    /// `None` once the hub has been asked, and gave none.
    listing: OnceLock<Option<Listing>>,
    client: OnceLock<Result<Client, Failure>>,
    is_reachable: OnceLock<bool>,
}

impl Repository {
    pub(super) fn open(id: &str) -> Result<Self> {
        let is_tag = |tag: &str| {
            !tag.is_empty()
                && is_inside(tag)
                && !tag.contains(|it: char| it.is_control() || it == '\\')
        };
        let (id, tag) = match id.split_once(':') {
            Some((id, tag)) if is_tag(tag) => (id, Some(tag)),
            _ => (id, None),
        };
        // In the cache, `--` stands for the slash.
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && part
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
                && !part.contains("--")
        };
        if !id.splitn(2, '/').all(is_name) {
            return Err(Error::input(format!(
                "`{id}` is not a model id, which is OWNER/NAME or OWNER/NAME:TAG"
            )));
        }
        Ok(Self {
            id: id.into(),
            tag: tag.map(String::from),
            revision: "main".into(),
            cache: Cache::of(id),
            report: Arc::new(|_| {}),
            session: Arc::default(),
        })
    }

    /// A file to ask about, to learn a commit. A repository of GGUF files may have no config.
    fn probe(&self) -> &str {
        match &self.tag {
            Some(name) if is_gguf(name) => name,
            Some(_) => ".gitattributes",
            None => ALWAYS_PRESENT,
        }
    }

    pub(super) fn choose(&mut self, revision: &str) -> Result<()> {
        // Git forbids all these, and they could lead out of the cache's folder of refs.
        if revision
            .split('/')
            .any(|part| part.is_empty() || part.starts_with('.'))
            || revision.contains(|it: char| it.is_control() || "\\:".contains(it))
        {
            return Err(Error::input(format!(
                "`{revision}` is not a branch, a tag or a commit"
            )));
        }
        (self.revision, self.session) = (revision.into(), Arc::default());
        Ok(())
    }

    /// Turns to the commit that the revision names on the hub, and leaves the cache's ref alone.
    pub(super) fn pin_latest(&mut self) -> Result<String> {
        let latest = self
            .api()
            .and_then(|api| api.commit(&self.revision, self.probe()));
        let latest = latest.map_err(|failure| self.error("an update", failure))?;
        self.session = Arc::new(Session {
            commit: latest.clone().into(),
            ..Session::default()
        });
        Ok(latest)
    }

    /// Makes later loads of this revision take `commit`.
    pub(super) fn adopt(&self, commit: &str) -> Result<()> {
        self.cache
            .write_ref(&self.revision, commit)
            .map_err(|it| self.error("an update", it))
    }

    /// Where the file is in the cache, or `None` if the model has no such file.
    pub(in crate::files) fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        if name.is_empty() || !is_inside(name) {
            return Err(Error::input(format!("`{name}` is outside the model")));
        }
        // The hub knows `a//b` and `a/./b` only as `a/b`.
        let parts: Vec<_> = Path::new(name)
            .iter()
            .map(|part| part.to_string_lossy())
            .collect();
        self.find(&parts.join("/"))
            .map_err(|failure| self.error(name, failure))
    }

    pub(in crate::files) fn is_out_of_reach(&self, name: &str) -> bool {
        self.snapshot(name).is_ok_and(|snapshot| {
            let listing = self.session.listing.get().and_then(Option::as_ref);
            matches!(snapshot.look_up(name, listing), Entry::Unknown)
                && !self.is_reachable(snapshot.commit)
        })
    }

    /// The names of all the model's files, if an earlier fetch has brought a listing.
    #[cfg(feature = "text")]
    pub(in crate::files) fn names(&self) -> Option<impl Iterator<Item = &str>> {
        Some(self.session.listing.get()?.as_ref()?.names())
    }

    /// The names of the model's files, and whether those are all. Without a listing they are the
    /// cache's, and the hub is asked for one unless those `suffice`.
    pub(super) fn known_names(
        &self,
        suffice: impl Fn(&[String]) -> bool,
    ) -> Result<(Vec<String>, bool), Failure> {
        let snapshot = self.snapshot(self.probe());
        let snapshot = snapshot.map_err(|failure| failure.after(NOT_CACHED))?;
        let (mut listing, mut cached) = (self.session.listing.get(), Vec::new());
        if listing.is_none_or(Option::is_none) {
            cached = snapshot.names();
            if !suffice(&cached) && !is_offline() {
                listing = Some(self.listing(&self.api()?, &snapshot));
            }
        }
        Ok(match listing.and_then(Option::as_ref) {
            Some(listing) => (listing.names().map(String::from).collect(), true),
            None => (cached, false),
        })
    }

    /// The hub is asked once.
    fn listing(&self, api: &Api<'_>, snapshot: &Snapshot<'_>) -> &Option<Listing> {
        self.session.listing.get_or_init(|| {
            api.listing(snapshot.commit)
                .inspect(|it| snapshot.note_listing(it))
        })
    }

    fn find(&self, name: &str) -> Result<Option<PathBuf>, Failure> {
        let snapshot = self
            .snapshot(name)
            .map_err(|failure| failure.after(NOT_CACHED))?;
        let listing = self.session.listing.get().and_then(Option::as_ref);
        let need = match snapshot.look_up(name, listing) {
            Entry::Certain(path) => return Ok(path),
            Entry::Likely(path) if !self.is_reachable(snapshot.commit) => return Ok(path),
            Entry::Likely(_) => "the cache's entry is unconfirmed".into(),
            Entry::Spoiled(path) => {
                let spoiled = format!("{} is spoiled", path.display());
                log::warn!("{spoiled}");
                spoiled
            }
            Entry::Unknown => NOT_CACHED.into(),
        };
        self.download(&snapshot, name)
            .map_err(|failure| failure.after(&need))
    }

    /// The commit in use: the one that was named, else the cache's, else the hub's.
    fn snapshot(&self, name: &str) -> Result<Snapshot<'_>, Failure> {
        let (cache, revision) = (&self.cache, &self.revision);
        if let Some(commit) = self.session.commit.get() {
            return Ok(Snapshot { cache, commit });
        }
        let commit = match cache.read_ref(revision) {
            _ if is_hash(revision) => revision.clone(),
            Some(commit) => commit,
            None => {
                let commit = self.api()?.commit(revision, name)?;
                // A read-only cache may hold the commit's files all the same.
                let _ = cache.write_ref(revision, &commit);
                commit
            }
        };
        let commit = self.session.commit.get_or_init(|| {
            if let Some(listing) = (Snapshot {
                cache,
                commit: &commit,
            })
            .listing()
            {
                let _ = self.session.listing.set(Some(listing));
            }
            commit
        });
        Ok(Snapshot { cache, commit })
    }

    fn download(&self, snapshot: &Snapshot<'_>, name: &str) -> Result<Option<PathBuf>, Failure> {
        let api = self.api()?;
        let Some(blob) = self.blob(&api, snapshot, name)? else {
            return Ok(None);
        };
        let url = &api.file_url(snapshot.commit, name);
        let report = &|done, total| {
            (self.report)(DownloadProgress {
                file: name,
                done,
                total,
            })
        };
        let transfer = |partial: &Path| {
            Transfer {
                client: api.client,
                url,
                blob: blob.clone(),
                partial,
                report,
            }
            .run()
        };
        snapshot.store(name, &blob, transfer).map(Some)
    }

    /// What the hub says that the file holds, or `None` if it has no such file.
    fn blob(
        &self,
        api: &Api<'_>,
        snapshot: &Snapshot<'_>,
        name: &str,
    ) -> Result<Option<Blob>, Failure> {
        if let Some(listing) = self.listing(api, snapshot) {
            return Ok(listing.blob(name));
        }
        match api.file(snapshot.commit, name)? {
            Answer::Present(blob) => return Ok(Some(blob)),
            Answer::Absent => snapshot.note_absent(name),
            Answer::NotFound => snapshot.note_not_found(name),
        }
        Ok(None)
    }

    fn api(&self) -> Result<Api<'_>, Failure> {
        let client = self.session.client.get_or_init(Client::from_env);
        Ok(Api {
            client: client.as_ref().map_err(Failure::clone)?,
            model: &self.id,
        })
    }

    fn is_reachable(&self, commit: &str) -> bool {
        // Settings that are wrong count as reachable, so that they are reported.
        let ask = || !is_offline() && self.api().map_or(true, |api| api.is_reachable(commit));
        *self.session.is_reachable.get_or_init(ask)
    }

    pub(super) fn error(&self, file: &str, failure: Failure) -> Error {
        let model = match &*self.revision {
            "main" => self.id.clone(),
            revision => format!("{}@{revision}", self.id),
        };
        Error::Download {
            model,
            file: file.into(),
            reason: failure.reason,
        }
    }
}
