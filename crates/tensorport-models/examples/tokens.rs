//! Prints the tokens of texts, and the text of tokens, by a GGUF file's tokenizer.
//!
//! ```sh
//! echo '"Hello"' | cargo run --example tokens model.gguf
//! ```
//!
//! Each line of input is a text or a list of ids in JSON, and each line of output is the other.
//! `xtask/peers/vocabularies.py` compares them with llama.cpp's.

use serde_json::{Value, json};
use std::error::Error;
use tensorport_models::{ModelFiles, Tokenizer};

fn main() -> Result<(), Box<dyn Error>> {
    let files = ModelFiles::gguf(std::env::args().nth(1).ok_or("name a GGUF file")?);
    let tokenizer = Tokenizer::load(&files)?;
    for line in std::io::stdin().lines() {
        let other = match serde_json::from_str(&line?)? {
            Value::String(text) => json!(tokenizer.encode(&text, true)?),
            ids => json!(tokenizer.decode(&serde_json::from_value::<Vec<u32>>(ids)?)),
        };
        println!("{other}");
    }
    Ok(())
}
