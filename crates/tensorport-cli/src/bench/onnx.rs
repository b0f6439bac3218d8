//! `--model FILE.onnx`: one row, which is a whole run of the model.

use super::work::Work;
use crate::onnx::InputOptions;
use crate::output::note;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::time::Instant;
use tensorport::onnx::file::{Size, Type};
use tensorport::onnx::{Model, Port, Value};
use tensorport::{DType, Tensor};

#[derive(clap::Args)]
#[command(
    next_help_heading = "An ONNX model's inputs (by default, random floats and integers of 1)"
)]
pub struct OnnxInputs {
    /// The size of a symbol, as in batch=8, or the shape of an input, as in image=8x3x224x224.
    /// Other sizes are 1
    #[arg(long, value_name = "NAME=SIZE", value_delimiter = ',', value_parser = parse_shape)]
    #[arg(requires = "model")]
    shape: Vec<(String, Vec<usize>)>,

    /// Time the first call at each of several sizes of this symbol, and then a later one
    #[arg(
        long,
        value_name = "SYMBOL",
        requires = "model",
        conflicts_with = "input"
    )]
    new_lengths: Option<String>,

    #[command(flatten)]
    files: InputOptions,
}

type Shapes = BTreeMap<String, Vec<usize>>;

impl OnnxInputs {
    pub fn is_empty(&self) -> bool {
        self.shape.is_empty() && self.new_lengths.is_none() && self.files.is_empty()
    }

    /// The work, and the first float among its inputs and outputs.
    pub fn prepare(&self, model: Model) -> Result<(Work, DType)> {
        let mut inputs = self.files.read(&model)?;
        let mut shapes = Shapes::new();
        for port in model.inputs() {
            if let Some((_, Value::Tensor(given))) = inputs.iter().find(|it| it.0 == port.name()) {
                shapes.extend(symbols_of(port, given.shape()));
            }
        }
        for (name, shape) in &self.shape {
            match model.inputs().iter().find(|port| port.name() == name) {
                Some(port) => shapes.extend(symbols_of(port, shape)),
                None => expect_symbol(&model, name, shape)?,
            }
        }
        shapes.extend(self.shape.iter().cloned());
        let ports = model.inputs().iter().chain(model.outputs());
        let mut dtypes = ports.filter_map(|port| port.declared().element()?.dtype());
        let dtype = dtypes.find(|it| it.is_float()).unwrap_or(DType::F32);
        if let Some(symbol) = self.new_lengths.clone() {
            expect_symbol(&model, &symbol, &[1])?;
            return Ok((at_lengths(model, shapes, symbol), dtype));
        }
        for port in model.inputs() {
            if inputs.iter().all(|input| input.0 != port.name()) {
                let tensor = invent(port, &shapes, &model).with_context(|| port.to_string())?;
                note(format!(
                    "{}: {}{:?}",
                    port.name(),
                    tensor.dtype(),
                    tensor.shape()
                ));
                inputs.push((port.name().into(), tensor.into()));
            }
        }
        Ok((Work::Onnx(model.into(), inputs), dtype))
    }
}

fn at_lengths(model: Model, mut shapes: Shapes, symbol: String) -> Work {
    Work::Lengths(Box::new(move |length| {
        shapes.insert(symbol.clone(), vec![length]);
        let input = |port: &Port| Ok((port.name().to_owned(), invent(port, &shapes, &model)?));
        let inputs: Vec<_> = model.inputs().iter().map(input).collect::<Result<_>>()?;
        model.device().sync()?;
        let start = Instant::now();
        model.run(inputs)?;
        model.device().sync()?;
        Ok(start.elapsed())
    }))
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>)> {
    let (name, sizes) = text.rsplit_once('=').context("it must be NAME=SIZE")?;
    let sizes = sizes.split('x').map(|size| size.trim().parse());
    Ok((name.trim().into(), sizes.collect::<Result<_, _>>()?))
}

fn dims(port: &Port) -> Option<&[Size]> {
    match port.declared() {
        Type::Tensor { dims, .. } => dims.as_deref(),
        _ => None,
    }
}

/// The sizes that `shape` gives to the port's symbols.
fn symbols_of(port: &Port, shape: &[usize]) -> Shapes {
    let pairs = dims(port).unwrap_or_default().iter().zip(shape);
    (pairs.filter(|(dim, _)| matches!(dim, Size::Named(_))))
        .map(|(dim, &size)| (dim.to_string(), vec![size]))
        .collect()
}

fn expect_symbol(model: &Model, name: &str, shape: &[usize]) -> Result<()> {
    let mut all = model.inputs().iter().filter_map(dims).flatten();
    let has_name = |dim: &Size| match dim {
        Size::Named(text) => text == name || terms(text).any(|term| term == name),
        _ => false,
    };
    let inputs = Vec::from_iter(model.inputs().iter().map(Port::to_string));
    ensure!(
        all.any(has_name),
        "--shape {name}: there is no such symbol or input in {inputs:?}"
    );
    ensure!(shape.len() == 1, "--shape {name}: a symbol has one size");
    Ok(())
}

/// Exporters name some sizes by a sum, such as `past_sequence_length + 1`.
fn terms(name: &str) -> impl Iterator<Item = &str> {
    name.split('+').map(str::trim)
}

/// Ones are valid as ids, as positions and as a mask.
fn invent(port: &Port, shapes: &Shapes, model: &Model) -> Result<Tensor> {
    let given = |name: &str| shapes.get(name)?.first().copied();
    let term = |term: &str| given(term).or(term.parse().ok()).unwrap_or(1);
    let size = |dim: &Size| match dim {
        Size::Fixed(size) => *size,
        Size::Named(name) => {
            given(name).unwrap_or_else(|| terms(name).map(term).fold(0, usize::saturating_add))
        }
        Size::Unknown => 1,
    };
    let shape = match (shapes.get(port.name()), dims(port)) {
        (Some(shape), _) => shape.clone(),
        (None, Some(dims)) => dims.iter().map(size).collect(),
        (None, None) => bail!("give its --shape, or its --input file"),
    };
    let dtype = port.declared().element().and_then(|it| it.unpacked());
    Ok(match dtype.context("tensors lack its type")? {
        dtype if dtype.is_float() => Tensor::rand(shape, dtype, model.device())?,
        dtype => Tensor::ones(shape, dtype, model.device())?,
    })
}
