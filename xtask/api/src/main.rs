//! Holds each library crate to its `public-api.txt`: `api check|update DOC_FOLDER CRATE_FOLDER…`.
//!
//! Called in any other way, it stands in for rustdoc, and writes the JSON that those two read.

mod closed;

use anyhow::{Context, Result, ensure};
use public_api::PublicItem;
use regex_lite::{Captures, Regex};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

/// The compiler's own traits, which no program can name or which say nothing here.
const UNNAMEABLE: [&str; 3] = ["::Freeze for", "::UnsafeUnpin for", "::StructuralPartialEq for"];

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    let (update, docs, crates) = match &args[..] {
        [mode, docs, crates @ ..] if mode == "check" || mode == "update" => {
            (mode == "update", Path::new(docs), crates)
        }
        _ => return rustdoc(&args),
    };
    let (mut lost, mut unrecorded) = (0, 0);
    for folder in crates.iter().map(Path::new) {
        let name = folder.file_name().context("a crate's folder has no name")?.to_string_lossy();
        let today = lines(&docs.join(name.replace('-', "_")).with_extension("json"))?;
        let snapshot = folder.join("public-api.txt");
        let text = if snapshot.exists() { fs::read_to_string(&snapshot)? } else { String::new() };
        let recorded = BTreeSet::from_iter(text.lines().map(String::from));

        let gone = recorded.difference(&today).inspect(|line| println!("- {line}")).count();
        lost += gone;
        if update && gone == 0 {
            fs::write(snapshot, String::from_iter(today.iter().map(|line| format!("{line}\n"))))?;
        } else {
            unrecorded += today.difference(&recorded).inspect(|line| println!("+ {line}")).count();
        }
    }
    ensure!(lost == 0, "{lost} lines of the public API are gone or changed; programs rely on them");
    ensure!(unrecorded == 0, "{unrecorded} lines are new; `cargo xtask api --update` records them");
    Ok(())
}

/// JSON is an unstable output. Unlocking it for Cargo as well would rebuild every dependency.
fn rustdoc(args: &[String]) -> Result<()> {
    let mut rustdoc = Command::new("rustdoc");
    rustdoc.args(args).args(["-Zunstable-options", "--output-format=json"]);
    ensure!(rustdoc.env("RUSTC_BOOTSTRAP", "1").status()?.success(), "rustdoc failed");
    Ok(())
}

/// One line for each item. A trait's implementation stands for its methods.
fn lines(json: &Path) -> Result<BTreeSet<String>> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.with_context(|| format!("cannot read {}; it takes Rust 1.95", json.display()))?;
    let texts: HashMap<_, _> = api.items().map(|item| (item.id(), item.to_string())).collect();
    let is_implied = |item: &&PublicItem| {
        let parent = item.parent_id().and_then(|id| texts.get(&id));
        parent.is_some_and(|it| it.starts_with("impl") && it.contains(" for "))
            && !item.to_string().starts_with("pub type")
    };
    // Gaining an automatic trait breaks nobody, so its absence is not recorded.
    let is_promise = |line: &String| {
        !line.contains(" !core::") && !UNNAMEABLE.iter().any(|it| line.contains(it))
    };
    // Other crates' items are named by the private modules that hold them, which may change.
    let own = json.file_stem().context("the JSON has no name")?.to_string_lossy();
    let path = Regex::new(r"\b(\w+)::(?:[a-z_0-9]+::)+")?;
    let shorten = |found: &Captures<'_>| match found[1] == own {
        true => found[0].to_owned(),
        false => format!("{}::", &found[1]),
    };
    let lines =
        api.items().filter(|it| !is_implied(it)).map(ToString::to_string).filter(is_promise);
    let lines = lines.map(|line| path.replace_all(&line, shorten).into());
    Ok(lines.chain(closed::lines(&serde_json::from_slice(&fs::read(json)?)?)).collect())
}
