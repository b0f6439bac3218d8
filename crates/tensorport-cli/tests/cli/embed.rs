//! `tensorport embed`

use crate::support::{TEXTS, assert_fails, embed, json_of, succeeds};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;
use tensorport::{Device, safetensors};
use tensorport_models::ModelFiles;

/// `embed --file in.txt`, in a folder where that file holds `bytes`.
fn embed_file(folder: &TempDir, bytes: impl AsRef<[u8]>, words: &str) -> Command {
    fs::write(folder.path().join("in.txt"), bytes).unwrap();
    let mut command = embed(&format!("--file in.txt {words}"));
    command.current_dir(folder);
    command
}

fn numbers(result: &Value) -> Vec<f32> {
    serde_json::from_value::<Vec<Vec<f32>>>(result["embeddings"].clone())
        .unwrap()
        .concat()
}

#[test]
fn embed_prints_similarities_and_says_where_it_ran() {
    let (table, stderr) = succeeds(embed("").args(TEXTS));
    let rows = format!(
        " 1  1.000  0.539  {}\n 2  0.539  1.000  {}\n",
        TEXTS[0], TEXTS[1]
    );
    assert_eq!(table, format!("        1      2\n{rows}"));
    assert!(
        stderr.starts_with("Using cpu (") && stderr.lines().count() == 1,
        "{stderr}"
    );
}

#[test]
fn row_n_is_line_n_however_the_file_is_saved() {
    let lines = ["", TEXTS[0], " \t", "Ça coûte 12 €", ""];
    let expected = json_of(embed("").args(lines));
    assert_eq!(
        (&expected["device"], &expected["truncated"]),
        (&json!("cpu"), &json!(0))
    );
    assert!((numbers(&expected)[384] - 0.098_007_4).abs() < 1e-4);

    let folder = TempDir::new().unwrap();
    let ended = |ending: &str| lines.join(ending) + ending;
    let marked = format!("\u{feff}{}", ended("\r\n"));
    let utf16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [ended("\n").into(), ended("\r").into(), marked.into(), utf16] {
        assert_eq!(json_of(&mut embed_file(&folder, bytes, "")), expected);
    }
    for words in ["--file -", "-"] {
        let stdin = File::open(folder.path().join("in.txt")).unwrap();
        assert_eq!(json_of(embed(words).stdin(stdin)), expected);
    }

    let (vectors, _) = succeeds(&mut embed_file(&folder, "a\n\nno ending", ""));
    assert_eq!(
        Vec::from_iter(vectors.lines().map(|line| line.split(' ').count())),
        [384; 3]
    );
    assert_eq!(
        json_of(&mut embed_file(&folder, "", ""))["embeddings"],
        json!([])
    );
}

#[test]
fn a_pipe_is_answered_line_by_line() {
    let mut command = embed("--file -");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut rows = BufReader::new(child.stdout.take().unwrap()).lines();
    for piece in ["first\r", "\nsecond\n"] {
        stdin.write_all(piece.as_bytes()).unwrap();
        assert_eq!(rows.next().unwrap().unwrap().split(' ').count(), 384);
    }
    drop(stdin);
    assert!(rows.next().is_none() && child.wait().unwrap().success());
}

#[test]
fn a_long_line_is_cut_and_counted_or_refused() {
    let folder = TempDir::new().unwrap();
    // Its characters have three bytes, so the reader's buffers end inside them.
    let mut command = embed_file(&folder, "東".repeat(2 << 20) + "\ncat", "--json");
    let (stdout, stderr) = succeeds(&mut command);
    assert!(
        stderr.contains("1 of 2 texts was cut at the model's limit of 256 tokens"),
        "{stderr}"
    );
    let result: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(result, json_of(embed("").args([&"東".repeat(300), "cat"])));
    assert_eq!(result["truncated"], 1);

    let late = format!("cat\n{}dog", " ".repeat(5 << 20));
    assert_fails(
        &mut embed_file(&folder, late, ""),
        "in.txt: line 2 is longer than 4.00 MiB",
    );
}

#[test]
fn output_holds_the_vectors_as_npy_or_safetensors() {
    let (folder, text) = (TempDir::new().unwrap(), "a cat\n\na dog\n");
    let expected = numbers(&json_of(&mut embed_file(&folder, text, "")));

    let summary = json_of(&mut embed_file(&folder, text, "--output out.safetensors"));
    assert_eq!(
        (&summary["rows"], &summary["width"]),
        (&json!(3), &json!(384))
    );
    let cpu = Device::open("cpu").unwrap();
    let saved =
        &safetensors::load(folder.path().join("out.safetensors"), &cpu).unwrap()["embeddings"];
    assert_eq!(
        (saved.shape(), saved.to_vec().unwrap()),
        (&[3, 384][..], expected.clone())
    );

    for (text, rows) in [(text, 3), ("", 0)] {
        assert_eq!(
            succeeds(&mut embed_file(&folder, text, "--output out.npy")).0,
            ""
        );
        let saved = fs::read(folder.path().join("out.npy")).unwrap();
        let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, 384)}}");
        assert_eq!(&saved[..10], b"\x93NUMPY\x01\0\x76\0");
        assert_eq!(str::from_utf8(&saved[10..128]).unwrap().trim_end(), fields);
        let bytes = expected[..rows * 384]
            .iter()
            .flat_map(|it| it.to_le_bytes());
        assert_eq!(saved[128..], Vec::from_iter(bytes));
    }
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_old_output() {
    let folder = TempDir::new().unwrap();
    let old = folder.path().join("old.npy");
    fs::write(&old, "old").unwrap();
    for (end, cause) in [
        (&b"caf\xe9\n"[..], "line 301: it is not valid UTF-8"),
        (b"\xe6\x9d", "line 301: it is not valid UTF-8"),
        (b"a\0b\0", "line 301: it holds a NUL"),
    ] {
        let bytes = [&[b'\n'; 300], end].concat();
        assert_fails(&mut embed_file(&folder, bytes, "--output old.npy"), cause);
    }
    // These are found before the model is sought.
    for (output, cause) in [
        ("a.csv", "must end in .npy"),
        ("absent/a.npy", "cannot write absent"),
    ] {
        assert_fails(
            &mut embed_file(&folder, "", &format!("--model ./x --output {output}")),
            cause,
        );
    }
    assert_fails(
        embed("--file old.npy --output ./old.npy").current_dir(&folder),
        "is the input",
    );
    let appending = File::options().append(true).open(&old).unwrap();
    assert_fails(embed("--file").arg(&old).stdout(appending), "is the input");
    assert_eq!(fs::read(old).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

/// MiniLM with no Normalize, and these settings.
fn copy_minilm(folder: &Path, settings: Value) {
    let minilm = ModelFiles::hub("sentence-transformers/all-MiniLM-L6-v2").unwrap();
    fs::create_dir(folder.join("1_Pooling")).unwrap();
    for name in [
        "config.json",
        "tokenizer.json",
        "model.safetensors",
        "1_Pooling/config.json",
    ] {
        fs::copy(minilm.path(name).unwrap().unwrap(), folder.join(name)).unwrap();
    }
    let modules = json!([
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ]);
    fs::write(folder.join("modules.json"), modules.to_string()).unwrap();
    fs::write(
        folder.join("config_sentence_transformers.json"),
        settings.to_string(),
    )
    .unwrap();
}

#[test]
fn a_models_prompts_and_similarity_are_its_own() {
    let (folder, table) = (TempDir::new().unwrap(), succeeds(embed("").args(TEXTS)).0);
    copy_minilm(folder.path(), json!({"prompts": {"query": "find: "}}));
    let edited = |words: &str| {
        let mut command = embed(words);
        command.arg("--model").arg(folder.path());
        command
    };
    // The vectors are longer than MiniLM's, and their cosines are the same.
    assert_eq!(succeeds(edited("").args(TEXTS)).0, table);
    assert_eq!(
        json_of(&mut edited("--prompt query cat")),
        json_of(edited("").arg("find: cat"))
    );
    assert_fails(&mut edited("--prompt other cat"), "it has document, query");
}
