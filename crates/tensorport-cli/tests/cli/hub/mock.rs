//! A hub that has one model, `a/b`, and an empty cache for it.

use super::model::{self, Files, TEXT, WEIGHTS};
use super::server::{Reply, Request, Server};
use crate::support::{json_of, tensorport};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use tempfile::TempDir;

/// Two commits with other weights. `main` is the first, and `refs/pr/1` the second.
pub const COMMITS: [&str; 2] = [
    "0000000000000000000000000000000000000abc",
    "1111111111111111111111111111111111111abc",
];
pub static FILES: LazyLock<[Files; 2]> = LazyLock::new(|| [0, 1].map(model::seeded));
pub static ANSWERS: LazyLock<[Value; 2]> = LazyLock::new(|| FILES.each_ref().map(model::answer));

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// Whether it lists a commit's files.
    pub lists: bool,
    /// Whether its 404s say what is missing.
    pub explains: bool,
}

pub const FULL: Dialect = Dialect {
    lists: true,
    explains: true,
};
pub const LISTING_MIRROR: Dialect = Dialect {
    lists: true,
    explains: false,
};
pub const MINIMAL: Dialect = Dialect {
    lists: false,
    explains: true,
};
pub const BARE: Dialect = Dialect {
    lists: false,
    explains: false,
};
pub const DIALECTS: [Dialect; 4] = [FULL, LISTING_MIRROR, MINIMAL, BARE];

type Tamper = Box<dyn FnMut(&Request, Reply) -> Reply + Send>;

struct State {
    main: usize,
    tamper: Tamper,
}

pub struct Hub {
    pub server: Server,
    pub home: TempDir,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn start(dialect: Dialect) -> Self {
        Self::serving(dialect, FILES.clone())
    }

    /// A hub whose two commits have these files.
    pub fn serving(dialect: Dialect, files: [Files; 2]) -> Self {
        let state = Arc::new(Mutex::new(State {
            main: 0,
            tamper: Box::new(|_, reply| reply),
        }));
        let shared = state.clone();
        let server = Server::start(move |request| {
            let mut state = shared.lock().unwrap();
            let reply = answer(dialect, &files, state.main, request);
            (state.tamper)(request, reply)
        });
        Self {
            server,
            home: tempfile::tempdir().unwrap(),
            state,
        }
    }

    pub fn move_main(&self) {
        self.state.lock().unwrap().main = 1;
    }

    /// Passes every reply through `tamper`, in place of the last one.
    pub fn tamper(&self, tamper: impl FnMut(&Request, Reply) -> Reply + Send + 'static) {
        self.state.lock().unwrap().tamper = Box::new(tamper);
    }

    /// Changes the next `times` replies to a GET of `file`.
    pub fn spoil(
        &self,
        file: &'static str,
        times: usize,
        fault: impl Fn(Reply) -> Reply + Send + 'static,
    ) {
        let mut left = 0..times;
        self.tamper(
            move |request, reply| match request.is("GET", file) && left.next().is_some() {
                true => fault(reply),
                false => reply,
            },
        );
    }

    pub fn mend(&self) {
        self.tamper(|_, reply| reply);
    }

    /// `embed` of the model.
    pub fn embed(&self, words: &str) -> Command {
        let mut command = self.command(&format!("embed --model a/b {words}"));
        command.arg(TEXT);
        command
    }

    /// The binary, with none of this machine's settings for downloads.
    pub fn command(&self, words: &str) -> Command {
        let mut command = tensorport(words);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            let words = ["HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE", "_PROXY"];
            if words.iter().any(|word| upper.contains(word)) {
                command.env_remove(name);
            }
        }
        command
            .env("HF_ENDPOINT", &self.server.url)
            .env("HF_HOME", self.home.path());
        command
    }

    pub fn offline(&self) -> Command {
        let mut command = self.embed("");
        command.env("HF_HUB_OFFLINE", "1");
        command
    }

    /// Runs `embed`, which must give the first commit's answer.
    #[track_caller]
    pub fn assert_works(&self) {
        assert_gives(&mut self.embed(""), 0);
    }

    pub fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--a--b").join(path)
    }

    /// The first commit's `file`, in one of the cache's folders.
    pub fn entry(&self, folder: &str, file: &str) -> PathBuf {
        self.cached(folder).join(COMMITS[0]).join(file)
    }

    pub fn listing(&self) -> PathBuf {
        self.cached(&format!(".tensorport/{}.json", COMMITS[0]))
    }

    pub fn blob(&self, file: &str) -> PathBuf {
        self.cached("blobs").join(etag(file, &FILES[0][file]))
    }

    /// The `Range` of each GET of `file` since the requests were last taken, or "" for none.
    pub fn take_ranges(&self, file: &str) -> Vec<String> {
        let gets = self
            .server
            .take_requests()
            .into_iter()
            .filter(|it| it.is("GET", file));
        gets.map(|request| request.header("range").unwrap_or_default().into())
            .collect()
    }
}

#[track_caller]
pub fn assert_gives(command: &mut Command, commit: usize) {
    assert_eq!(json_of(command), ANSWERS[commit], "{command:?}");
}

pub fn etag(name: &str, bytes: &[u8]) -> String {
    let hash = match name {
        WEIGHTS => Sha256::digest(bytes).to_vec(),
        _ => Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()).to_vec(),
    };
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn answer(dialect: Dialect, files: &[Files; 2], main: usize, request: &Request) -> Reply {
    let missing = |code, commit: Option<&str>| match (dialect.explains, commit) {
        (false, _) => Reply::new(404),
        (true, None) => Reply::new(404).header("x-error-code", code),
        (true, Some(it)) => Reply::new(404)
            .header("x-error-code", code)
            .header("x-repo-commit", it),
    };
    let find = |revision: &str| match revision {
        "main" => Some(main),
        "refs%2Fpr%2F1" => Some(1),
        _ => COMMITS.iter().position(|&commit| commit == revision),
    };
    if let Some(rest) = request.path.strip_prefix("/api/models/a/b/tree/") {
        let index = rest
            .strip_suffix("?recursive=true")
            .and_then(find)
            .filter(|_| dialect.lists);
        return index.map_or(Reply::new(404), |index| listing(&files[index]));
    }
    let Some(rest) = request.path.strip_prefix("/a/b/resolve/") else {
        return missing("RepoNotFound", None);
    };
    let (revision, name) = rest.split_once('/').unwrap();
    let Some(index) = find(revision) else {
        return missing("RevisionNotFound", None);
    };
    let name = &*percent_decode_str(name).decode_utf8().unwrap();
    let Some(bytes) = files[index].get(name) else {
        return missing("EntryNotFound", Some(COMMITS[index]));
    };
    let reply = match request.header("range") {
        None => Reply::new(200).body(&**bytes),
        Some(range) => {
            let start: usize = range["bytes=".len()..]
                .trim_end_matches('-')
                .parse()
                .unwrap();
            let range = format!("bytes {start}-{}/{}", bytes.len() - 1, bytes.len());
            Reply::new(206)
                .header("content-range", range)
                .body(&bytes[start..])
        }
    };
    reply
        .header("x-repo-commit", COMMITS[index])
        .header("etag", format!("{:?}", etag(name, bytes)))
}

fn listing(files: &Files) -> Reply {
    let entries = files.iter().map(|(&name, bytes)| {
        let size = bytes.len();
        let lfs = (name == WEIGHTS).then(|| json!({"oid": etag(name, bytes), "size": size}));
        json!({"type": "file", "path": name, "oid": etag("", bytes), "size": size, "lfs": lfs})
    });
    Reply::new(200).body(entries.collect::<Value>().to_string())
}
