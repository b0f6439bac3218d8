//! The vocabulary cases in llama.cpp's source, whose root `TENSORPORT_LLAMA_CPP` names.

use std::io::{Write, stderr};
use std::path::Path;
use std::{env, fs};
use tensorport_models::{ModelFiles, Tokenizer};

/// Those whose model and pre-tokenizer are supported.
const NAMES: [&str; 11] = [
    "command-r",
    "deepseek-coder",
    "deepseek-llm",
    "gpt-2",
    "llama-bpe",
    "llama-spm",
    "mpt",
    "phi-3",
    "qwen2",
    "refact",
    "starcoder",
];

#[test]
fn the_vocabulary_cases_of_llama_cpp_pass() {
    let Some(root) = env::var_os("TENSORPORT_LLAMA_CPP") else {
        let _ = writeln!(
            stderr(),
            "SKIPPED llama.cpp's vocabulary cases: TENSORPORT_LLAMA_CPP is not set"
        );
        return;
    };
    for name in NAMES {
        let path = Path::new(&root).join(format!("models/ggml-vocab-{name}.gguf"));
        let tokenizer = Tokenizer::load(&ModelFiles::gguf(&path)).unwrap();
        let read = |ending| fs::read_to_string(path.with_added_extension(ending)).unwrap();
        let (texts, ids) = (read("inp"), read("out"));
        let texts = Vec::from_iter(texts.split_terminator("\n__ggml_vocab_test__\n"));
        assert!(
            texts.len() > 40 && texts.len() == ids.lines().count(),
            "{name}"
        );
        for (text, ids) in texts.into_iter().zip(ids.lines()) {
            let ids = Vec::from_iter(ids.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
            assert_eq!(
                tokenizer.encode(text, false).unwrap(),
                ids,
                "{name}: {text:?}"
            );
            assert_eq!(tokenizer.decode(&ids), text, "{name}");
        }
    }
}
