//! Prints a decoder's logits, with no tokenizer.
//!
//! ```sh
//! cargo run --release --example logits -- cpu f32 model.gguf 5,17,42 7 9
//! ```
//!
//! The model is a GGUF file or a folder. Each further argument is one step's tokens, and gives one
//! line of logits. `xtask/peers/families.py` compares them with other libraries'.

use std::error::Error;
use std::path::Path;
use tensorport::{DType, Device};
use tensorport_models::{Llama, LlamaConfig, ModelFiles, Weights};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [device, dtype, model, steps @ ..] = &arguments[..] else {
        return Err("name a device, a dtype and a model".into());
    };
    let files = match Path::new(model).is_dir() {
        true => ModelFiles::folder(model),
        false => ModelFiles::gguf(model),
    };
    let weights = Weights::open(&files, dtype.parse::<DType>()?, &Device::open(device)?)?;
    let llama = Llama::new(&LlamaConfig::read(&files)?, &weights)?;
    let mut cache = llama.cache(0)?;
    for step in steps {
        let tokens: Vec<u32> = step.split(',').map(str::parse).collect::<Result<_, _>>()?;
        let capacity = cache.len() + tokens.len();
        llama.resize(&mut cache, capacity)?;
        println!("{:?}", llama.forward(&mut cache, &tokens)?.to_vec::<f32>()?);
    }
    Ok(())
}
