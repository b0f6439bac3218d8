//! A model that is ready to run.

mod options;
mod outputs;
mod overrides;
mod port;

pub use options::Options;
pub use outputs::{OutputKey, Outputs};
pub use port::Port;

use crate::error::{Error, Result};
use crate::file::Document;
use crate::program::{Block, Mode, Observer, build};
use crate::qdq;
use crate::segment::Settings;
use crate::value::{Operand, Value};
use overrides::Overrides;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tensorport_runtime::{Compiled, Device, Tensor};

/// An ONNX model on a device. Any number of threads may run it.
pub struct Model {
    /// Those that must be given, and then those that have a default.
    inputs: Vec<Port>,
    required: usize,
    positions: FxHashMap<String, usize>,
    outputs: Arc<[Port]>,
    metadata: BTreeMap<String, String>,
    block: Arc<Block>,
    overrides: Option<Overrides>,
    settings: Arc<Settings>,
}

impl Options {
    /// [`Model::open`], with these options.
    pub fn open(&self, path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        self.load(Document::open(path)?, device)
    }

    /// [`Model::from_bytes`], with these options.
    pub fn from_bytes(&self, bytes: impl Into<Vec<u8>>, device: &Device) -> Result<Model> {
        self.load(Document::from_bytes(bytes.into())?, device)
    }

    #[doc(hidden)]
    pub fn load(&self, document: Document, device: &Device) -> Result<Model> {
        document.expect_supported(|node| self.supports(node))?;
        let Document {
            mut graph,
            metadata,
            ..
        } = document;
        qdq::fuse(&mut graph, &|node| self.replaces(node));
        let inputs = graph.inputs.iter().chain(&graph.overridable);
        let inputs = Vec::from_iter(inputs.cloned().map(Port));
        // Axes with no name share a symbol for as long as they have one size.
        let declared = |port: &Port| Some((port.0.id, port.dims(|axis| format!("axis{axis}"))?));
        let settings = Arc::new(Settings {
            device: device.clone(),
            disabled: self.disabled.clone(),
            declared: inputs.iter().filter_map(declared).collect(),
            traces: 0.into(),
        });
        let (required, outputs) = (graph.inputs.len(), graph.outputs.clone());
        let (block, overrides) = if graph.overridable.is_empty() {
            (
                build(&graph, &[], &self.custom, &settings, None)?.into(),
                None,
            )
        } else {
            let overrides = Overrides::new(graph, self.custom.clone());
            (overrides.block(Vec::new(), &settings)?, Some(overrides))
        };
        Ok(Model {
            positions: inputs.iter().map(|it| it.name().into()).zip(0..).collect(),
            inputs,
            required,
            outputs: outputs.into_iter().map(Port).collect(),
            metadata,
            block,
            overrides,
            settings,
        })
    }
}

impl Model {
    /// Loads a file, and any external data beside it.
    pub fn open(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Options::new().open(path, device)
    }

    /// Loads a model that has no external data.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>, device: &Device) -> Result<Self> {
        Options::new().from_bytes(bytes, device)
    }

    /// The inputs that a run must give, but for those of an optional type.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs[..self.required]
    }

    /// The inputs that a run may give, in place of the file's own values for them.
    pub fn inputs_with_defaults(&self) -> &[Port] {
        &self.inputs[self.required..]
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The file's own keys and values, such as a list of labels.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Where it runs, and where its outputs are.
    pub fn device(&self) -> &Device {
        &self.settings.device
    }

    /// Runs it on inputs given by name, which may be on any device.
    ///
    /// Like any tensor op, it returns once the work is queued. It waits only where a node must read
    /// a computed value on the host.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Outputs> {
        self.run_observed(self.arrange(inputs)?, &|_, _, _| {})
    }

    /// Runs it, and gives each compiled function that it called, with the inputs of that call.
    /// These give the [graph](Compiled::module), the [plan](Compiled::plan) and the
    /// [profile](Compiled::profile). Most models have one. A loop's are listed once.
    pub fn segments(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Vec<(Compiled, Vec<Tensor>)>> {
        let (segments, seen) = (RefCell::new(Vec::new()), RefCell::new(FxHashSet::default()));
        self.run_observed(self.arrange(inputs)?, &|id, compiled, inputs| {
            if seen.borrow_mut().insert(id) {
                segments
                    .borrow_mut()
                    .push((compiled.clone(), inputs.to_vec()));
            }
        })?;
        Ok(segments.into_inner())
    }

    /// How often its segments have been traced, all together.
    pub fn traces(&self) -> usize {
        self.settings.traces.load(Relaxed)
    }

    /// The value for each of `self.inputs`, if it has one.
    fn arrange(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Vec<Option<Value>>> {
        let mut values = vec![None; self.inputs.len()];
        for (name, value) in inputs {
            let name = name.as_ref();
            let &at = self.positions.get(name).ok_or_else(|| Error::Input {
                name: name.into(),
                expected: match self.inputs() {
                    [] => "no inputs".into(),
                    inputs => format!("one of the names {}", outputs::names(inputs)),
                },
                found: "a name that the model does not have".into(),
            })?;
            if values[at].replace(value.into()).is_some() {
                return Err(self.inputs[at].refuse("two values for it".into()));
            }
        }
        Ok(values)
    }

    fn run_observed(&self, values: Vec<Option<Value>>, observe: Observer) -> Result<Outputs> {
        let (mut inputs, mut overridden) = (Vec::new(), Vec::new());
        for (at, (port, value)) in self.inputs.iter().zip(values).enumerate() {
            if at < self.required || value.is_some() {
                inputs.push(Operand::from(port.accept(value, self.device())?));
                overridden.extend(at.checked_sub(self.required));
            }
        }
        let block = match &self.overrides {
            Some(all) if !overridden.is_empty() => all.block(overridden, &self.settings)?,
            _ => self.block.clone(),
        };
        // Inside a compiled function, the model becomes a part of that.
        let is_traced = |input: &Operand| match input {
            Operand::Tensor(tensor) => tensor.is_traced(),
            Operand::Sequence(tensors) => tensors.iter().any(Tensor::is_traced),
            _ => false,
        };
        let mode = match inputs.iter().any(is_traced) {
            true => Mode::Traced,
            false => Mode::Segmented(observe),
        };
        let values = block.run(inputs, &[], mode)?.into_iter();
        Ok(Outputs {
            ports: self.outputs.clone(),
            values: values
                .map(|it| it.into_value(self.device()))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ports: &[Port]| Vec::from_iter(ports.iter().map(Port::to_string));
        f.debug_struct("Model")
            .field("inputs", &list(self.inputs()))
            .field("outputs", &list(self.outputs()))
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
