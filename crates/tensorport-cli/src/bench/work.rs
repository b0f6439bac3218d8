//! One call of a benchmark, ready to be repeated.

use super::lengths;
use anyhow::Result;
use tensorport::onnx::{Model, Value};
use tensorport::{Compiled, Plan, Profile, Tensor, compile};
use tensorport_models::{Decoder, KvCache, Llama};

pub type Function = Box<dyn Fn(&[Tensor]) -> tensorport::Result<Tensor> + Send + Sync>;

pub enum Work {
    Eager(Function, Vec<Tensor>),
    Compiled(Compiled, Vec<Tensor>),
    Decoding(Box<Decoding>),
    /// A whole model, which `call` runs at the first of its lengths.
    Lengths(lengths::Model),
    Onnx(Box<Model>, Vec<(String, Value)>),
}

/// Steps of a language model, each of which waits for its token as generating must.
pub struct Decoding {
    pub llama: Llama,
    pub cache: KvCache,
    /// The next step's input. Its last is replaced by each step's result.
    pub tokens: Vec<u32>,
    /// How much of a full cache is kept, to go on from.
    pub kept: usize,
    pub compiled: bool,
}

impl Work {
    pub fn new(compiled: bool, inputs: Vec<Tensor>, function: Function) -> Self {
        match compiled {
            true => Self::Compiled(
                compile(move |x: Vec<Tensor>| Ok(vec![function(&x)?])),
                inputs,
            ),
            false => Self::Eager(function, inputs),
        }
    }

    /// Gives the result, if that is a tensor.
    pub fn call(&mut self) -> Result<Option<Tensor>> {
        match self {
            Self::Eager(function, inputs) => Ok(Some(function(inputs)?)),
            Self::Compiled(plan, inputs) => Ok(plan.call(inputs.iter().cloned())?.pop()),
            Self::Decoding(decoder) => decoder.step().map(Some),
            Self::Lengths(model) => model(lengths::FIRST).map(|_| None),
            Self::Onnx(model, inputs) => Ok(model.run(borrowed(inputs)).map(|_| None)?),
        }
    }

    pub fn is_compiled(&self) -> bool {
        match self {
            Self::Eager(..) => false,
            Self::Compiled(..) | Self::Lengths(..) | Self::Onnx(..) => true,
            Self::Decoding(decoder) => decoder.compiled,
        }
    }

    /// A language model's steps have plans of their own.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        let functions = match self {
            Self::Compiled(function, inputs) => return Ok(vec![function.plan(inputs)?]),
            Self::Onnx(model, inputs) => model.segments(borrowed(inputs))?,
            _ => Vec::new(),
        };
        let plans = functions.iter().map(|(it, inputs)| it.plan(inputs));
        Ok(plans.collect::<Result<_, _>>()?)
    }

    pub fn profile(&mut self) -> Result<Option<Profile>> {
        Ok(match self {
            Self::Eager(..) | Self::Lengths(..) => None,
            Self::Compiled(plan, inputs) => Some(plan.profile(inputs.iter().cloned())?),
            Self::Onnx(model, inputs) => {
                let segments = model.segments(borrowed(inputs))?.into_iter();
                let profiles = segments.map(|(plan, inputs)| plan.profile(inputs));
                Some(profiles.collect::<Result<_, _>>()?)
            }
            Self::Decoding(decoder) => {
                decoder.make_room();
                Some(decoder.llama.profile(&mut decoder.cache, &decoder.tokens)?)
            }
        })
    }
}

fn borrowed(inputs: &[(String, Value)]) -> impl Iterator<Item = (&str, Value)> {
    inputs.iter().map(|(name, value)| (&**name, value.clone()))
}

impl Decoding {
    fn make_room(&mut self) {
        if self.cache.len() == self.cache.capacity() {
            self.cache.truncate(self.kept);
        }
    }

    fn step(&mut self) -> Result<Tensor> {
        self.make_room();
        let forward = if self.compiled {
            Decoder::forward
        } else {
            Decoder::forward_eager
        };
        let logits = forward(&self.llama, &mut self.cache, &self.tokens)?;
        self.tokens.pop();
        self.tokens
            .push(logits.argmax(0)?.item::<i64>()?.try_into()?);
        Ok(logits)
    }
}
