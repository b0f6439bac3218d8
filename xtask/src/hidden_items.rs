//! Checks that a bundled plugin has no power that an outside crate lacks.
//!
//! The crates that plugins depend on may hide only what their macros expand to, under a name that
//! starts with `__`. No plugin spells such a name, or needs an exact version of those crates.

use std::fs;
use std::path::{Path, PathBuf};

fn read(path: PathBuf) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().path())
}

/// The lines of Rust under `path`, trimmed and without comments.
fn code(path: PathBuf) -> Vec<String> {
    if path.is_dir() {
        return entries(&path).flat_map(code).collect();
    }
    if path.extension().is_none_or(|it| it != "rs") {
        return Vec::new();
    }
    let text = read(path);
    let lines = text.lines().map(str::trim);
    let code = lines.filter(|line| !line.starts_with("//"));
    code.map(Into::into).collect()
}

/// The name and the line of each of this project's crates that a manifest needs, tests apart.
fn dependencies(manifest: &str) -> Vec<(&str, &str)> {
    let tables = manifest.split("\n[").filter_map(|it| it.split_once('\n'));
    let needed =
        tables.filter(|(name, _)| name.ends_with("dependencies]") && !name.contains("dev-"));
    let lines = needed.flat_map(|(_, table)| table.lines());
    lines
        .filter(|line| line.starts_with("tensorport"))
        .filter_map(|line| Some((line.split([' ', '.']).next()?, line)))
        .collect()
}

#[test]
fn plugins_use_only_the_public_api() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates");
    let workspace = read(crates.join("../Cargo.toml"));
    let (mut plugins, mut faults) = (0, Vec::new());
    for folder in entries(&crates) {
        let own = code(folder.join("src"));
        if !own.iter().any(|line| line.contains("register_plugin!(")) {
            continue;
        }
        plugins += 1;
        let plugin = folder.file_name().unwrap().display();
        let is_foreign = |line: &&String| line.replace("crate::__", "").contains("::__");
        let spelt = own.iter().filter(is_foreign);
        faults.extend(spelt.map(|line| format!("{plugin} has `{line}`")));

        let manifest = read(folder.join("Cargo.toml"));
        for (name, line) in dependencies(&manifest) {
            let mut lines = dependencies(&workspace).into_iter().chain([(name, line)]);
            if lines.any(|(other, line)| other == name && line.contains("\"=")) {
                faults.push(format!("{plugin} needs an exact version of {name}"));
            }
            for pair in code(crates.join(name).join("src")).windows(2) {
                if pair[0].contains("doc(hidden)") && !pair[1].contains(" __") {
                    faults.push(format!("{plugin} needs {name}, which hides `{}`", pair[1]));
                }
            }
        }
    }
    assert!(plugins >= 8, "only {plugins} plugins were found");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
