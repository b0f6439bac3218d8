//! From a checkpoint to a quantised GGUF file.

mod mix;

pub use mix::Quantization;

use crate::generate::gguf_metadata;
use crate::{Error, LlamaConfig, ModelFiles, Precision, Result, Weights};
use mix::Mix;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;
use tensorport_gguf::{TensorInfo, Writer, encode};
use tensorport_runtime::{DType, Device, Tensor};

/// The version of ggml's block formats.
const QUANTIZATION_VERSION: u32 = 2;
/// About this many weights are held as f32 at once.
const SLAB: usize = 1 << 22;

/// Writes a language model's checkpoint, with its tokenizer and chat template, as a GGUF file, and
/// lists the file's tensors.
///
/// They pass through `device` one at a time, and `on_progress` gets how many of their bytes are
/// written and their total. The file appears only when it is whole. It may replace a GGUF file,
/// but no other.
///
/// ```no_run
/// use tensorport::Device;
/// use tensorport_models::{ModelFiles, Quantization, quantize};
///
/// let files = ModelFiles::hub("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let cpu = Device::open("cpu")?;
/// quantize(&files, Quantization::Q4_K_M, "smollm2.gguf", &cpu, |_, _| ())?;
/// # Ok::<(), tensorport_models::Error>(())
/// ```
pub fn quantize(
    files: &ModelFiles<'_>,
    quantization: Quantization,
    output: impl AsRef<Path>,
    device: &Device,
    mut on_progress: impl FnMut(u64, u64),
) -> Result<Vec<TensorInfo>> {
    if files.as_gguf()?.is_some() {
        return Err(Error::input(
            "the model is a GGUF file already; quantise the checkpoint that it was made from",
        ));
    }
    let output = output.as_ref();
    let unwritable = |error| Error::file(output, format!("it cannot be written: {error}"));
    let destination = Destination::open(output).map_err(unwritable)?;

    files.model_config()?.require::<String>("model_type")?;
    let config = LlamaConfig::read(files)?;
    let mut metadata = config.gguf_metadata()?;
    metadata.push(("general.file_type".into(), quantization.file_type().into()));
    metadata.push((
        "general.quantization_version".into(),
        QUANTIZATION_VERSION.into(),
    ));
    metadata.extend(gguf_metadata(files, config.vocabulary())?);

    let weights = Weights::open(files, Precision::Auto, device)?;
    let tensors = config.gguf_tensors(&weights)?;
    let shapes = tensors.iter().map(|it| (&*it.name, &*it.shape));
    let mix = Mix::new(quantization, shapes.clone());
    let infos = shapes.map(|(name, shape)| TensorInfo::new(name, shape, mix.type_of(name, shape)));
    let infos: Vec<_> = infos.collect::<Result<_, _>>().map_err(Error::input)?;

    let sink = BufWriter::new(destination.file.as_file());
    let mut writer = Writer::new(sink, &metadata, &infos).map_err(unwritable)?;
    let (mut written, total) = (0, infos.iter().map(|it| it.bytes() as u64).sum());
    for (tensor, info) in tensors.iter().zip(&infos) {
        for slab in slabs(&tensor.load()?)? {
            let bytes = encode(&slab?, info.tensor_type()).map_err(|cause| {
                Error::input(format!("cannot quantise `{}`: {cause}", info.name()))
            })?;
            writer.write(&bytes).map_err(unwritable)?;
            written += bytes.len() as u64;
            on_progress(written, total);
        }
    }
    writer.finish().map_err(unwritable)?;
    destination.commit().map_err(unwritable)?;
    Ok(infos)
}

/// A tensor's values, some whole rows at a time.
fn slabs(tensor: &Tensor) -> Result<impl Iterator<Item = Result<Vec<f32>>> + use<>> {
    let width = tensor.shape().last().map_or(1, |&width| width.max(1));
    let (rows, step) = (tensor.numel() / width, SLAB.div_ceil(width));
    let matrix = tensor.reshape([rows, width])?;
    Ok((0..rows).step_by(step).map(move |first| {
        let slab = matrix.narrow(0, first, step.min(rows - first))?;
        Ok(slab.to_dtype(DType::F32)?.to_vec()?)
    }))
}

/// A temporary file beside the one that it is to become.
struct Destination {
    file: NamedTempFile,
    path: PathBuf,
}

impl Destination {
    fn open(path: &Path) -> io::Result<Self> {
        // A symbolic link stays, and its target is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let replaced = fs::metadata(&path).ok();
        // No file of a checkpoint is GGUF, so this protects the input too.
        if replaced.as_ref().is_some_and(|it| !it.is_file()) || !is_gguf_or_nothing(&path)? {
            return Err(io::Error::other("it exists, and is no GGUF file"));
        }
        let folder = path.parent().unwrap_or(&path);
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix("quantize-").suffix(".partial");
        let file = builder.make_in(folder, |path| File::create_new(path))?;
        if let Some(replaced) = replaced {
            // Some file systems have no permissions.
            let _ = file.as_file().set_permissions(replaced.permissions());
        }
        Ok(Self { file, path })
    }

    fn commit(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        self.file.persist(self.path)?;
        Ok(())
    }
}

fn is_gguf_or_nothing(path: &Path) -> io::Result<bool> {
    let mut magic = Vec::new();
    if path.exists() {
        File::open(path)?.take(4).read_to_end(&mut magic)?;
    }
    Ok(matches!(&magic[..], b"" | b"GGUF"))
}
