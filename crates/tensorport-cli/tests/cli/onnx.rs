//! The commands that take an ONNX model.

use crate::onnx_text::{counting, cpu, file, graph, initializer};
use crate::support::{TEXTS, assert_fails, column, embed, json_of, run, succeeds, tensorport};
use crate::tiny::Tiny;
use serde_json::{Value, json};
use std::io::{Cursor, Write};
use std::{env, fs};
use tensorport::onnx::cases::{Case, Outcome};
use tensorport::onnx::file::proto::Message;
use tensorport::{DType, DeviceOptions, Tensor, safetensors};
use tensorport_conformance::{Sample, open_or_skip};

const JOIN: &str = "a:f32[rows,3] b:f32[more,3] -> y:f32[?,3]; y = Concat a b axis=0";

/// A folder with `m.onnx`.
fn folder(text: &str) -> Tiny {
    let tiny = Tiny::with(8, 8, |_| ());
    tiny.write("m.onnx", file(graph(text, &[]), 21));
    tiny
}

fn npy(fields: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{{fields}}}\n");
    let len = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &len[..], header.as_bytes(), data].concat()
}

/// The numbers from 0 to 5, in two rows.
fn six() -> Vec<u8> {
    let fields = "'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)";
    npy(fields, &counting(&[6]).to_bytes().unwrap())
}

fn read_npy(tiny: &Tiny, name: &str) -> (Vec<u64>, Vec<f32>) {
    let file = npyz::NpyFile::new(fs::File::open(tiny.0.path().join(name)).unwrap()).unwrap();
    (file.shape().into(), file.into_vec().unwrap())
}

#[test]
fn run_gives_one_result_from_every_kind_of_file() {
    let (tiny, x) = (folder(JOIN), counting(&[2, 3]));
    tiny.write("x.npy", six());
    let by_column = [0f32, 3., 1., 4., 2., 5.].map(f32::to_be_bytes).concat();
    let fields = "'descr': '>f4', 'fortran_order': True, 'shape': (2, 3)";
    tiny.write("big=fortran.npy", npy(fields, &by_column));
    tiny.write("x.pb", initializer("b", &x).encode_to_vec());
    let tensors = [("a", &x), ("b", &x), ("extra", &x)];
    safetensors::save(tiny.0.path().join("x.safetensors"), tensors).unwrap();
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in [("a.npy", six()), ("b.npy", six()), ("extra.npy", vec![1])] {
        (archive.start_file(name, zip::write::SimpleFileOptions::default())).unwrap();
        archive.write_all(&contents).unwrap();
    }
    tiny.write("x.npz", archive.finish().unwrap().into_inner());

    for (at, inputs) in [
        "a=x.npy --input b=big=fortran.npy",
        "a=x.pb --input x.pb",
        "x.npz",
        "x.safetensors",
        "a=x.npz --input b=x.safetensors",
    ]
    .iter()
    .enumerate()
    {
        let report = json_of(&mut tiny.run(&format!("run m.onnx --input {inputs} --output {at}")));
        assert_eq!(report["outputs"][0]["shape"], json!([4, 3]));
        let twice = x.to_vec::<f32>().unwrap().repeat(2);
        assert_eq!(read_npy(&tiny, &format!("{at}/y.npy")), (vec![4, 3], twice));
    }
    let (printed, _) = succeeds(&mut tiny.run("run . --input x.npz"));
    assert!(printed.starts_with("y:\n[[0"), "{printed}");
}

#[test]
fn run_names_what_is_wrong_with_an_input() {
    let tiny = folder(JOIN);
    let with = |fields: &str| npy(&format!("'fortran_order': False, {fields}"), &[0; 24]);
    let nested = format!("'descr': '<f4', 'shape': {}", "(".repeat(5000));
    tiny.write("y.npy", six());
    for (contents, cause) in [
        (
            with("'descr': '<f8', 'shape': (1, 3)"),
            "`a`: expected f32[rows, 3], found f64[1, 3]",
        ),
        (
            with("'descr': '<f4', 'shape': (1000000000000, 3)"),
            "truncated",
        ),
        (with("'descr': '|O', 'shape': (1, 3)"), "NumPy's type `|O`"),
        (with(&nested), "not numbers"),
        (
            b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(),
            "claims 4294967295 bytes",
        ),
        (b"1,2,3".into(), "not a .npy file"),
    ] {
        tiny.write("a.npy", contents);
        assert_fails(
            &mut tiny.run("run m.onnx --input a=a.npy --input b=y.npy"),
            cause,
        );
    }
    for (words, cause) in [
        ("m.onnx --input a=y.npy", "input `b`"),
        ("m.onnx --input c=y.npy", "input `c`"),
        ("m.onnx --input y.npy", "as NAME=FILE"),
        ("m.onnx --input a=y.csv", "must end in"),
        (
            "m.onnx --input a=y.npy --input b=y.npy --output .",
            "it is an input",
        ),
        ("owner/absent.onnx", "cannot be read"),
    ] {
        assert_fails(&mut tiny.run(&format!("run {words}")), cause);
    }
    assert_eq!(fs::read(tiny.0.path().join("y.npy")).unwrap(), six());
}

#[test]
fn each_output_gets_a_file_of_its_own_inside_the_folder() {
    let tiny = folder(
        "x -> ../up .._up both; ../up = Identity x; .._up = Transpose x
         both = SequenceConstruct x x",
    );
    tiny.write("x.npy", six());
    let report = json_of(&mut tiny.run("run m.onnx --input x.npy --output out"));
    let files = [
        "out/.._up-0.npy",
        "out/.._up.npy",
        "out/both.0.npy",
        "out/both.1.npy",
    ];
    let written = column(&report["outputs"], "file");
    let written = written
        .iter()
        .map(|it| it.as_str().unwrap().replace('\\', "/"));
    assert_eq!(Vec::from_iter(written), files);
    assert_eq!(files.map(|name| read_npy(&tiny, name).0[0]), [2, 3, 2, 2]);
}

#[test]
fn inspect_lists_the_facts_the_ops_and_what_is_unsupported() {
    let tiny = folder("x:i64[batch,2] -> z; y = Reshape x [-1]; z = my.Odd y");
    let report = json_of(&mut tiny.run("inspect m.onnx"));
    assert_eq!(report["inputs"][0]["shape"], json!(["batch", 2]));
    assert_eq!(column(&report["ops"], "name"), ["Reshape", "Odd"]);
    assert_eq!(column(&report["ops"], "supported"), [true, false]);
    let (text, _) = succeeds(&mut tiny.run("inspect m.onnx"));
    assert!(
        text.contains("x  i64[batch, 2]") && text.ends_with("Odd (my, version 1)\n"),
        "{text}"
    );
    assert_eq!(json_of(&mut folder(JOIN).run("inspect ."))["runs"], true);
}

#[test]
fn bench_takes_the_sizes_of_symbols() {
    let tiny = folder(JOIN);
    let mut command = tiny.run("bench --model m.onnx --shape rows=5,b=2x3 --profile --json");
    let (stdout, stderr) = succeeds(&mut command);
    assert!(
        stderr.contains("a: f32[5, 3]\nb: f32[2, 3]") && stderr.contains("in all"),
        "{stderr}"
    );
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert!(report["rows"][0]["load_us"].is_number());
    assert_fails(
        &mut tiny.run("bench --model m.onnx --shape row=5"),
        "no such symbol",
    );
}

#[test]
fn check_tells_a_wrong_output_from_a_right_one() {
    let tiny = folder(JOIN);
    for (case, scale) in [("near", 1.0005), ("far", 1.002)] {
        let (set, x) = (format!("cases/{case}/test_data_set_0"), counting(&[3]));
        fs::create_dir_all(tiny.0.path().join(&set)).unwrap();
        let model = file(graph("x -> y; y = Identity x", &[]), 21);
        tiny.write(&format!("cases/{case}/model.onnx"), model);
        for (name, tensor) in [("input", x.clone()), ("output", x.mul(scale).unwrap())] {
            tiny.write(
                &format!("{set}/{name}_0.pb"),
                initializer("", &tensor).encode_to_vec(),
            );
        }
    }
    let (code, stdout, _) = run(&mut tiny.run("check --onnx cases"));
    assert_eq!(code, Some(1));
    assert!(
        stdout.contains("far: test_data_set_0: output `y`: 2 of 3 elements"),
        "{stdout}"
    );
    assert_eq!(
        json_of(&mut tiny.run("check --onnx cases --case n*"))["passed"],
        1
    );
    tiny.write("cases/far/data.json", "\u{feff}{\"rtol\": 0.01}");
    assert_eq!(
        json_of(&mut tiny.run("check --onnx cases/far"))["passed"],
        1
    );
    assert_fails(
        &mut tiny.run("check --onnx model"),
        "no folder with a model.onnx",
    );
}

#[test]
fn a_sample_of_the_node_cases_that_pass_on_the_cpu_passes_on_wgpu() {
    let Some(folder) = env::var_os("TENSORPORT_ONNX_CASES") else {
        let skipped = "onnx: SKIPPED the node cases on wgpu: TENSORPORT_ONNX_CASES is not set";
        return writeln!(std::io::stderr(), "{skipped}").unwrap();
    };
    if open_or_skip("wgpu", &DeviceOptions::new()).is_some() {
        let cases = Sample::from_env()
            .unwrap()
            .pick(Case::find(folder.as_ref()).unwrap())
            .filter(|case| case.run(&cpu()) == Outcome::Passed);
        let mut command = tensorport("check --device wgpu --onnx");
        command
            .arg(folder)
            .args(cases.map(|case| format!("--case={}", case.name)));
        let (code, stdout, stderr) = run(&mut command);
        assert_eq!(code, Some(0), "{stdout}{stderr}");
    }
}

fn vectors(command: &mut std::process::Command) -> Vec<Vec<f32>> {
    serde_json::from_value(json_of(command)["embeddings"].clone()).unwrap()
}

#[test]
fn embed_pools_a_files_token_states_unless_it_pools_them_itself() {
    let tiny = Tiny::with(8, 8, |_| ());
    for name in ["model/model.safetensors", "model/config.json"] {
        fs::remove_file(tiny.0.path().join(name)).unwrap();
    }
    tiny.write("model/tokenizer_config.json", "{}");
    let export = |outputs: &str| {
        let text = format!(
            "input_ids:i64[b,n] attention_mask:i32[b,n] -> {outputs}; states = Gather table input_ids
             sentence_embedding = Gather states 1 axis=1; logits = Identity states"
        );
        let mut graph = graph(&text, &[]);
        let table = Tensor::arange(0, 259, 1, DType::F32, &cpu()).unwrap();
        graph
            .initializer
            .push(initializer("table", &table.unsqueeze(1).unwrap()));
        tiny.write("model/encoder.onnx", file(graph, 21));
        tiny.run("embed --model model # %&'")
    };
    // The tokens are `<s>`, which is 257, and each character, where `#` is 2.
    assert_eq!(vectors(&mut export("states")), [[129.5], [68.0]]);
    assert_eq!(
        vectors(&mut export("states sentence_embedding")),
        [[2.0], [4.0]]
    );
    assert_fails(&mut export("logits"), "are no embeddings");
    assert_fails(export("states").args(["--dtype", "f16"]), "its own float");
}

#[test]
fn minilm_gives_the_same_vectors_from_onnx() {
    let own = vectors(embed("").args(TEXTS));
    let exported = vectors(tensorport("embed --model Xenova/all-MiniLM-L6-v2").args(TEXTS));
    for (own, exported) in own.iter().zip(&exported) {
        // That repository lists no modules, so nothing normalises its vectors.
        let length = exported.iter().map(|it| it * it).sum::<f32>().sqrt();
        assert_eq!(exported.len(), 384);
        assert!(
            own.iter()
                .zip(exported)
                .all(|(a, b)| (a - b / length).abs() < 1e-4)
        );
    }
}

#[test]
fn embed_counts_positions_as_the_family_does() {
    let tiny = Tiny::with(8, 8, |_| ());
    fs::remove_file(tiny.0.path().join("model/model.safetensors")).unwrap();
    let class = r#"{"tokenizer_class": "TokenizersBackend"}"#;
    tiny.write("model/tokenizer_config.json", class);
    let text = "input_ids:i64[b,n] attention_mask:i64[b,n] position_ids:i64[b,n] -> states
        floats = Cast position_ids to=1; states = Unsqueeze floats [2]";
    tiny.write("model/encoder.onnx", file(graph(text, &[]), 21));
    // The mean of the positions of `<s>` and one character.
    for (family, mean) in [("distilbert", 0.5), ("xlm-roberta", 2.5)] {
        tiny.write(
            "model/config.json",
            format!(r#"{{"model_type": "{family}"}}"#),
        );
        assert_eq!(
            vectors(&mut tiny.run("embed --model model # #")),
            [[mean]; 2]
        );
    }
}
