//! The commands that need no model, and what all commands share.

use crate::support::{assert_fails, column, embed, json_of, succeeds, tensorport};

#[test]
fn devices_accounts_for_every_plugin_and_writes_nothing_to_stderr() {
    let (text, stderr) = succeeds(&mut tensorport("devices"));
    assert_eq!(stderr, "");
    assert!(
        text.lines()
            .any(|line| line.starts_with("cpu ") && line.ends_with("<- auto")),
        "{text}"
    );

    let listing = json_of(&mut tensorport("devices"));
    let names = [
        column(&listing["devices"], "name"),
        column(&listing["unavailable"], "plugin"),
    ]
    .concat();
    for plugin in ["cpu", "cuda", "metal", "ndarray", "rocm", "wgpu"] {
        assert!(
            names
                .iter()
                .any(|name| name.as_str().unwrap().starts_with(plugin)),
            "{plugin}"
        );
    }
    assert!(
        column(&listing["unavailable"], "reason")
            .iter()
            .all(|it| it.as_str().unwrap().len() > 10)
    );
}

#[test]
fn a_typo_in_a_list_of_devices_is_pointed_out() {
    let (_, stderr) = succeeds(&mut embed("--device cdua,cpu text"));
    assert!(
        stderr.contains("warning: no device is called `cdua`; the names are"),
        "{stderr}"
    );
}

#[test]
fn check_counts_its_cases() {
    let report = json_of(&mut tensorport("check --op relu --dtype f32"));
    assert!(report["passed"].as_u64().unwrap() > 0);
    assert_eq!(report["failed"], 0);
}

#[test]
fn bench_times_the_rows_that_it_is_given() {
    let result = json_of(&mut tensorport("bench tiny-add chain"));
    assert_eq!(result["device"], "cpu");
    assert_eq!(column(&result["rows"], "name"), ["tiny-add", "chain"]);
    assert_eq!(column(&result["rows"], "compiled"), [false, true]);
    assert!(
        column(&result["rows"], "median_us")
            .iter()
            .all(|time| time.as_f64().unwrap() > 0.0)
    );
}

#[test]
fn bench_takes_data_from_a_file_and_saves_its_result() {
    use tensorport::{Device, Tensor, safetensors};
    let (folder, cpu) = (tempfile::tempdir().unwrap(), Device::open("cpu").unwrap());
    let x = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3], &cpu).unwrap();
    let data = folder.path().join("small.safetensors");
    safetensors::save(&data, [("input.0", x)]).unwrap();
    succeeds(tensorport("bench sum-rows --data").arg(&data));
    let saved = safetensors::load(folder.path().join("small.result.safetensors"), &cpu).unwrap();
    assert_eq!(saved["result"].to_vec::<f32>().unwrap(), [6.0, 15.0]);
    assert_fails(
        tensorport("bench tiny-add --data").arg(&data),
        "has no `input.1`",
    );
    assert_fails(
        tensorport("bench copy copy --data").arg(&data),
        "2 rows need as many",
    );
}

#[test]
fn every_error_exits_1_with_one_message() {
    let cases = [
        ("embed", "required"),
        ("embedd text", "embedd"),
        ("embed text --dtype i32", "it must be auto, f32"),
        ("embed text --device cdua", "the names are"),
        ("embed text --device cuda:99", "is unavailable"),
        (
            "embed text --model ./absent",
            "neither a folder nor a model id",
        ),
        ("embed text --model src", "config.json"),
        ("embed text --model Cargo.toml", "is a file"),
        ("embed --file absent.txt", "absent.txt"),
        ("generate text --temperature -1", "temperature"),
        ("generate text --top-p 2", "top-p"),
        ("classify Cargo.toml", "Cargo.toml: it is no JPEG or PNG"),
        ("check --op absent", "`absent` is not a valid op"),
        ("bench absent", "absent"),
    ];
    for (words, cause) in cases {
        assert_fails(&mut tensorport(words), cause);
    }
    assert!(
        succeeds(&mut tensorport("--help"))
            .0
            .contains("Usage: tensorport")
    );
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for mut command in [
        tensorport("devices"),
        embed("text"),
        tensorport("bench --json tiny-add"),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let (_, stderr) = succeeds(command.stdout(writer));
        assert!(
            stderr.lines().all(|line| line.starts_with("Using ")),
            "{stderr}"
        );
    }
}
