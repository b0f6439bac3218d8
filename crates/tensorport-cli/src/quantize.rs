//! `tensorport quantize`

use crate::output::{print_json, print_line, progress_bar};
use crate::source::HubOptions;
use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::PathBuf;
use tensorport::Device;
use tensorport_gguf::TensorInfo;
use tensorport_models::{Quantization, quantize};

#[derive(clap::Args)]
pub struct Args {
    /// A folder, or an id on the Hugging Face hub
    model: PathBuf,

    /// The GGUF file to write
    output: PathBuf,

    /// Q8_0, Q4_0 or Q4_K_M
    #[arg(long = "type", default_value = "Q4_K_M", value_name = "TYPE")]
    quantization: Quantization,

    #[command(flatten)]
    hub: HubOptions,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let (kind, output, cpu) = (args.quantization, &args.output, Device::open("cpu")?);
    let tensors = args.hub.load(&args.model, |files| {
        // The bar starts after any download's.
        let mut bar = None;
        Ok(quantize(files, kind, output, &cpu, |written, total| {
            let bar = bar.get_or_insert_with(|| progress_bar("{bytes} of {total_bytes}"));
            bar.set_length(total);
            bar.set_position(written);
        })?)
    })?;

    let mut types = BTreeMap::<_, usize>::new();
    for tensor in &tensors {
        *types.entry(tensor.tensor_type().to_string()).or_default() += 1;
    }
    let total = |size: fn(&TensorInfo) -> usize| tensors.iter().map(size).sum::<usize>() as f64;
    let bits = 8.0 * total(TensorInfo::bytes) / total(TensorInfo::numel);
    let bytes = output.metadata()?.len();
    if json {
        return print_json(&json!({
            "output": output.to_string_lossy(), "type": kind.to_string(), "bytes": bytes,
            "bits_per_weight": bits, "tensors": types,
        }));
    }
    let types = Vec::from_iter(types.iter().map(|(name, count)| format!("{count} {name}")));
    let (output, bytes, types) = (output.display(), HumanBytes(bytes), types.join(", "));
    print_line(format!(
        "{output}: {bytes}, {bits:.2} bits a weight; tensors: {types}"
    ))
}
