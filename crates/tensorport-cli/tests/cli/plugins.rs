//! Plugins that the command was not built with.

#[path = "../../../tensorport-abi/tests/abi/support.rs"]
mod libraries;

use crate::support::{column, json_of};
use std::{env::consts::EXE_SUFFIX, process::Command};

#[test]
fn a_program_builds_the_command_with_its_own_plugin() {
    let program = libraries::example(&format!("with_abacus{EXE_SUFFIX}"));
    let command = |words: &str| {
        let mut command = Command::new(&program);
        command
            .args(words.split(' '))
            .env("TENSORPORT_DEVICE", "cpu");
        command
    };
    let names = column(&json_of(&mut command("devices"))["devices"], "name");
    assert!(
        names.contains(&"abacus:1".into()) && names.contains(&"cpu".into()),
        "{names:?}"
    );
    let report = json_of(&mut command("check --device abacus --op relu --dtype f32"));
    assert_eq!(
        (&report["device"], &report["failed"]),
        (&"abacus:0".into(), &0.into())
    );
}

#[cfg(unix)]
mod shared {
    use super::libraries::{build_c, library_file};
    use crate::support::{TEXTS, assert_fails, column, embed, json_of, succeeds, tensorport};
    use serde_json::{Value, from_value};
    use std::{env::join_paths, fs, process::Command};
    use tempfile::TempDir;

    /// Whether `devices` lists the C example, and its reasons for the libraries that did not load.
    fn listed(command: &mut Command) -> (bool, Vec<String>) {
        let listing = json_of(command);
        let failures = listing["unavailable"].as_array().unwrap().iter();
        let failures = failures.filter(|it| it["plugin"].as_str().unwrap().starts_with("library "));
        (
            column(&listing["devices"], "name").contains(&"plain-c".into()),
            failures
                .map(|it| it["reason"].as_str().unwrap().into())
                .collect(),
        )
    }

    #[test]
    fn a_plugin_in_c_is_listed_checked_and_timed_and_runs_minilm() {
        let folder = TempDir::new().unwrap();
        let library = build_c("examples/c/plugin.c", folder.path(), "-O2");
        let on_it = |mut command: Command| {
            command
                .arg("--plugin")
                .arg(&library)
                .env("TENSORPORT_STRICT", "1");
            json_of(command.args(["--device", "plain-c"]))
        };
        let mut devices = tensorport("devices");
        assert_eq!(
            listed(devices.env("TENSORPORT_PLUGINS", &library)),
            (true, vec![])
        );
        let mut twice = tensorport("devices --plugin");
        assert_eq!(
            listed(twice.arg(&library).env("TENSORPORT_PLUGINS", &library)),
            (true, vec![])
        );
        assert!(on_it(tensorport("check --op relu --dtype f32"))["passed"].as_u64() > Some(0));
        assert_eq!(on_it(tensorport("bench tiny-add"))["device"], "plain-c");

        let minilm = || {
            let mut command = embed("");
            command.args(TEXTS);
            command
        };
        let numbers = |mut result: Value| {
            from_value::<Vec<Vec<f32>>>(result["embeddings"].take())
                .unwrap()
                .concat()
        };
        let [found, expected] = [on_it(minilm()), json_of(&mut minilm())].map(numbers);
        assert_eq!(found.len(), 2 * 384);
        assert!(
            found
                .iter()
                .zip(expected)
                .all(|(a, b)| (a - b).abs() < 1e-5)
        );
    }

    #[test]
    fn a_library_that_does_not_load_is_a_reason_in_devices_and_stops_other_commands() {
        let folders = [(); 2].map(|()| TempDir::new().unwrap());
        let text = folders[0].path().join("notes.txt");
        fs::write(&text, "no library\n".repeat(20)).unwrap();
        let source = "tests/abi/altered.c";
        let cases = [
            (
                build_c(source, folders[0].path(), "-DNAME=next -DMAJOR=2"),
                "version 2.0 of the ABI",
            ),
            (
                build_c(source, folders[1].path(), "-DNO_ENTRY"),
                "does not export `tensorport_plugin`",
            ),
            (text, "it is no shared library"),
        ];
        for (path, cause) in &cases {
            let (_, reasons) = listed(tensorport("devices --plugin").arg(path));
            assert!(
                matches!(&reasons[..], [reason] if reason.contains(cause)),
                "{reasons:?}"
            );
            assert_fails(tensorport("bench tiny-add --plugin").arg(path), cause);
        }
        let all = join_paths(cases.iter().map(|it| &it.0)).unwrap();
        assert_eq!(
            listed(tensorport("devices").env("TENSORPORT_PLUGINS", &all))
                .1
                .len(),
            3
        );
        let (_, stderr) = succeeds(tensorport("bench tiny-add").env("TENSORPORT_PLUGINS", all));
        assert_eq!(stderr.matches("warning: library ").count(), 3, "{stderr}");
    }

    #[test]
    fn nothing_is_loaded_from_the_current_folder_or_the_search_path_by_a_bare_name() {
        let folder = TempDir::new().unwrap();
        build_c("examples/c/plugin.c", folder.path(), "");
        let (bare, relative) = (
            library_file("plugin"),
            format!("./{}", library_file("plugin")),
        );
        let devices = |words: &str, variable: &str| {
            let mut command = tensorport(&format!("devices {words}"));
            command
                .env("LD_LIBRARY_PATH", folder.path())
                .current_dir(&folder);
            let (is_loaded, reasons) = listed(command.env("TENSORPORT_PLUGINS", variable));
            (is_loaded, reasons.concat())
        };
        let refusal = format!("a bare name is never searched for; give a path such as {relative}");
        assert_eq!(devices(&format!("--plugin {bare}"), ""), (false, refusal));
        for path in [&bare, &relative] {
            let refusal = "TENSORPORT_PLUGINS takes only absolute paths";
            assert_eq!(devices("", path), (false, refusal.into()));
        }
        assert_eq!(devices("", "::"), (false, String::new()));
        assert_eq!(
            devices(&format!("--plugin {relative}"), ""),
            (true, String::new())
        );
    }
}
