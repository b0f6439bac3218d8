//! `tensorport run`

use crate::onnx::{self, InputOptions, write_npy};
use crate::options::DeviceOption;
use crate::output::{cannot_write, print_json, print_untrusted};
use crate::source::HubOptions;
use anyhow::{Context, Result, ensure};
use same_file::is_same_file;
use serde_json::json;
use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tensorport::Tensor;
use tensorport::onnx::{Model, Outputs, Value};

/// File systems allow 255 bytes, some of which a suffix takes.
const LONGEST_STEM: usize = 240;

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file, or a folder or an id on the Hugging Face hub that has one
    model: PathBuf,

    #[command(flatten)]
    inputs: InputOptions,

    /// Write each output to this folder, as NAME.npy. Without it, the outputs are printed
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,

    #[command(flatten)]
    hub: HubOptions,

    #[command(flatten)]
    device: DeviceOption,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let device = args.device.open()?;
    let model = onnx::with_file(&args.model, &args.hub, |path| {
        Ok(Model::open(path, &device)?)
    })?;
    let (names, tensors): (Vec<_>, Vec<_>) = flatten(&model.run(args.inputs.read(&model)?)?);
    let files = match &args.output {
        Some(folder) => {
            let paths = Vec::from_iter(file_names(&names).iter().map(|name| folder.join(name)));
            for (input, path) in
                (args.inputs.paths(&model)).flat_map(|it| paths.iter().map(move |path| (it, path)))
            {
                let is_input = is_same_file(input, path).unwrap_or(false);
                ensure!(!is_input, "{}: it is an input", cannot_write(path));
            }
            write_all(&tensors, &paths, folder)?;
            paths
        }
        None => Vec::new(),
    };

    let mut outputs = Vec::new();
    for (at, (name, tensor)) in names.iter().zip(&tensors).enumerate() {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        let file = files.get(at).map(|path| path.to_string_lossy());
        if file.is_none() {
            // A fault, such as an index out of range, shows only when the values are read.
            tensor.to_bytes()?;
        }
        match (json, file) {
            (true, file) => {
                outputs.push(json!({"name": name, "dtype": dtype, "shape": shape, "file": file}));
            }
            (false, Some(file)) => print_untrusted(&format!("{file}: {dtype}{shape:?}\n"))?,
            (false, None) => print_untrusted(&format!("{name}:\n{tensor}\n"))?,
        }
    }
    match json {
        true => print_json(&json!({"device": device.to_string(), "outputs": outputs})),
        false => Ok(()),
    }
}

/// A sequence gives `NAME.0`, `NAME.1` and so on, and an empty optional nothing.
fn flatten(outputs: &Outputs) -> (Vec<String>, Vec<Tensor>) {
    let each = outputs.iter().flat_map(|(name, value)| match value {
        Value::Tensor(tensor) => vec![(name.into(), tensor.clone())],
        Value::Sequence(all) => ((0..).map(|at| format!("{name}.{at}")).zip(all.clone())).collect(),
        Value::None => Vec::new(),
    });
    each.unzip()
}

/// A different file name for each output. Those that need no change have the first choice.
fn file_names(names: &[String]) -> Vec<String> {
    let mut files = Vec::from_iter(names.iter().map(|name| safe_stem(name)));
    let mut order = Vec::from_iter(0..names.len());
    order.sort_by_key(|&at| files[at] != names[at]);
    let mut taken = HashSet::new();
    for at in order {
        // Other systems take names that differ only in case for one.
        let key = |stem: &str| match cfg!(target_os = "linux") {
            true => stem.to_string(),
            false => stem.to_lowercase(),
        };
        while !taken.insert(key(&files[at])) {
            files[at] += &format!("-{at}");
        }
        files[at] += ".npy";
    }
    files
}

fn safe_stem(name: &str) -> String {
    let forbidden = if cfg!(windows) { r#"/\<>:"|?*"# } else { r"/\" };
    let name = &name[..name.floor_char_boundary(LONGEST_STEM)];
    name.replace(|it: char| it.is_control() || forbidden.contains(it), "_")
}

/// No file in the folder changes until every output has been written whole.
fn write_all(tensors: &[Tensor], paths: &[PathBuf], folder: &Path) -> Result<()> {
    let write = |tensor| {
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        write_npy(tensor, &mut file)?;
        anyhow::Ok(file.into_temp_path())
    };
    fs::create_dir_all(folder).with_context(|| cannot_write(folder))?;
    let mut written = Vec::new();
    for (tensor, path) in tensors.iter().zip(paths) {
        ensure!(!path.is_dir(), "{}: it is a folder", cannot_write(path));
        written.push(write(tensor).with_context(|| cannot_write(path))?);
    }
    for (file, path) in written.into_iter().zip(paths) {
        file.persist(path).with_context(|| cannot_write(path))?;
    }
    Ok(())
}
