//! One dispatch of a shader, and its arguments.

use super::{Planned, Slot, View, decline};
use crate::compile::{Argument, Format, Recipe, Shader};
use crate::{Capabilities, Dispatch, Language, Pipeline};
use std::{ops::Range, sync::OnceLock};

/// The most words that every API passes by value, of which a pointer takes two.
const MOST_PARAMETERS: usize = 1000;

enum Value {
    Memory { view: View, lanes: usize, written: bool },
    Size(isize),
    Word(u32),
    Scalar(usize),
    Count(usize),
}

/// A shader and its arguments. [`Shader::define`] takes them in the same order, from the methods of
/// [`Arguments`](crate::compile::Arguments) that have the same names.
pub(crate) struct Pass {
    recipe: Recipe,
    values: Vec<Value>,
    /// The largest number that the shader holds in a `usize`.
    reach: usize,
    /// As [`Dispatch::work`], for all of its groups.
    pub(super) work: u64,
}

/// A pass as the driver needs it.
pub(super) struct Step {
    pub recipe: Recipe,
    pub pipeline: OnceLock<Pipeline>,
    pub groups: [u32; 3],
    pub work: u64,
    pub bindings: Vec<(Slot, Range<u64>)>,
    pub parameters: Vec<u32>,
    /// For each of the launch's scalars that is used, its position and that of its two words.
    pub scalars: Vec<(usize, usize)>,
}

impl Pass {
    /// A pass whose groups have `group_size` threads, along one axis.
    pub fn new(shader: impl Shader, group_size: usize) -> Self {
        Self {
            recipe: Recipe::new(shader, group_size as u32),
            values: Vec::new(),
            reach: 0,
            work: 0,
        }
    }

    fn push(&mut self, value: Value) -> &mut Self {
        self.values.push(value);
        self
    }

    /// Memory that is read, `lanes` elements at a time: see [`View::has_lanes`].
    pub fn read(&mut self, view: &View, lanes: usize) -> &mut Self {
        self.memory(view, lanes, false)
    }

    /// Memory that is written and may be read, `lanes` elements at a time.
    pub fn write(&mut self, view: &View, lanes: usize) -> &mut Self {
        self.memory(view, lanes, true)
    }

    fn memory(&mut self, view: &View, lanes: usize, written: bool) -> &mut Self {
        self.reach(view.layout.span().len()).loads([view.layout.numel()]);
        self.push(Value::Memory { view: view.clone(), lanes, written })
    }

    /// Says that the shader computes a `usize` this large, so that it gets 64 bits if need be.
    /// Sizes, shapes, memory and the number of threads say so themselves.
    pub fn reach(&mut self, largest: usize) -> &mut Self {
        self.reach = self.reach.max(largest);
        self
    }

    /// Says that the shader does as many multiply-adds as the product of `sizes`.
    pub fn multiply_adds(&mut self, sizes: impl IntoIterator<Item = usize>) -> &mut Self {
        let count = sizes.into_iter().fold(1, |count, size| (size as u64).saturating_mul(count));
        self.work = self.work.saturating_add(count);
        self
    }

    /// Says that the shader loads as many elements as the product of `sizes`. Memory counts one
    /// access to each of its elements by itself.
    pub fn loads(&mut self, sizes: impl IntoIterator<Item = usize>) -> &mut Self {
        self.multiply_adds(sizes.into_iter().chain([Dispatch::ACCESS_WORK as usize]))
    }

    pub fn size(&mut self, size: usize) -> &mut Self {
        self.stride(size as isize)
    }

    /// A size that may be negative. In the shader it wraps, as do sums and products of it.
    pub fn stride(&mut self, stride: isize) -> &mut Self {
        self.reach(stride.unsigned_abs()).push(Value::Size(stride))
    }

    pub fn word(&mut self, word: u32) -> &mut Self {
        self.push(Value::Word(word))
    }

    /// The launch's scalar at this position.
    pub fn scalar(&mut self, at: usize) -> &mut Self {
        self.push(Value::Scalar(at))
    }

    /// A number that is known while the shader is compiled. Each one makes another shader.
    pub fn count(&mut self, count: usize) -> &mut Self {
        self.push(Value::Count(count))
    }

    /// A size by which the shader divides.
    pub fn divisor(&mut self, size: usize) -> &mut Self {
        let divisor = size.clamp(1, 1 << 31) as u64;
        let shift = divisor.next_power_of_two().trailing_zeros();
        let multiplier = (((1 << shift) - divisor) << 32) / divisor + 1;
        self.size(size).word(multiplier as u32).word(shift)
    }

    /// The sizes of one axis or more. Each rank makes another shader: see
    /// [`pad_rank`](super::pad_rank).
    pub fn shape(&mut self, shape: &[usize]) -> &mut Self {
        self.size(shape.iter().product()).count(shape.len() - 1);
        shape[1..].iter().rev().fold(self, |pass, &size| pass.divisor(size))
    }

    pub fn strides(&mut self, strides: &[isize]) -> &mut Self {
        self.count(strides.len());
        strides.iter().fold(self, |pass, &stride| pass.stride(stride))
    }

    /// The dispatch that runs these of its groups. The groups before them start too, and end at
    /// once, so that every shader finds its place in the grid as usual.
    pub(super) fn step(
        &self,
        target: &Capabilities,
        groups: Range<usize>,
        work: u64,
    ) -> Planned<Step> {
        let threads = groups.end.saturating_mul(self.recipe.group_size as usize);
        // Offsets within a binding and the last group's idle threads add a little.
        let wide = self.reach.max(threads) >= (1 << 31) - (1 << 20);
        if wide && !target.has_int64() {
            return decline("its indices need more than 31 bits");
        }
        let mut step = Step {
            recipe: self.recipe.clone(),
            pipeline: OnceLock::new(),
            groups: grid(groups.end, target.max_groups)?,
            work,
            bindings: Vec::new(),
            // Every shader's first word is a zero that no compiler can see.
            parameters: vec![0],
            scalars: Vec::new(),
        };
        step.recipe.wide = wide;
        step.recipe.skips_groups = groups.start > 0;
        step.push_size(groups.end as isize);
        if step.recipe.skips_groups {
            step.push_size(groups.start as isize);
        }
        for value in &self.values {
            step.push(value, target)?;
        }
        if step.bindings.len() > target.max_bindings as usize {
            let (needed, most) = (step.bindings.len(), target.max_bindings);
            return decline(format!("it needs {needed} buffers, and a kernel may bind {most}"));
        }
        if step.parameters.len() + 2 * step.bindings.len() > MOST_PARAMETERS {
            return decline("its sizes, strides and scalars are too many to pass by value");
        }
        step.parameters.resize(step.parameters.len().next_multiple_of(4), 0);
        step.recipe.parameter_words = step.parameters.len();
        Ok(step)
    }
}

impl Step {
    fn push_size(&mut self, size: isize) {
        self.parameters.push(size as u32);
        if self.recipe.wide {
            self.parameters.push((size as i64 >> 32) as u32);
        }
    }

    fn push(&mut self, value: &Value, target: &Capabilities) -> Planned {
        let argument = match *value {
            Value::Memory { ref view, lanes, written } => {
                Argument::Memory(self.bind(view, lanes, written, target)?)
            }
            Value::Size(size) => {
                self.push_size(size);
                Argument::Size
            }
            Value::Word(word) => {
                self.parameters.push(word);
                Argument::Word
            }
            Value::Scalar(at) => {
                self.scalars.push((at, self.parameters.len()));
                self.parameters.extend([0, 0]);
                Argument::Scalar
            }
            Value::Count(count) => Argument::Count(count),
        };
        self.recipe.arguments.push(argument);
        Ok(())
    }

    fn bind(
        &mut self,
        view: &View,
        lanes: usize,
        written: bool,
        target: &Capabilities,
    ) -> Planned<Format> {
        let extent = view.extent(target.binding_alignment);
        let (bytes, most) = (extent.end - extent.start, target.max_binding_bytes);
        if bytes > most {
            return decline(format!("an operand spans {bytes} bytes, and a binding holds {most}"));
        }
        self.push_size((view.layout.offset() - extent.start as usize / view.width()) as isize);
        self.bindings.push((view.slot, extent));
        let smallest = if target.language == Language::Wgsl { 4 } else { 1 };
        let unit = view.dtype.bytes_for(lanes).clamp(smallest, 16);
        Ok(Format { binding: self.bindings.len() - 1, dtype: view.dtype, lanes, unit, written })
    }
}

/// A grid of at least `groups` groups, and as few more as may be.
fn grid(groups: usize, most: [u32; 3]) -> Planned<[u32; 3]> {
    let [across, down, deep] = most.map(|most| most as usize);
    let lines = groups.max(1).div_ceil(across);
    let z = lines.div_ceil(down);
    if z > deep {
        return decline(format!("it needs {groups} groups, more than a grid holds"));
    }
    let y = lines.div_ceil(z);
    Ok([groups.max(1).div_ceil(y * z), y, z].map(|count| count as u32))
}
