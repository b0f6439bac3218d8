//! One run of a kernel over a grid.

use super::argument::{Access, Argument, Arguments, Encoder, LaunchScalar, Value};
use super::{Planned, Slot, decline};
use crate::compile::{DependentLaunch, Entry, Recipe};
use crate::{Capabilities, Dispatch, Language, Pipeline, shader::Format};
use cubecl::prelude::{CubeType, Scope};
use std::{ops::Range, sync::OnceLock};

/// The threads in a group, unless a kernel has reason to differ. Every device allows this many.
pub(crate) const GROUP_SIZE: usize = 256;

/// The most words that every API passes by value, of which a pointer takes two.
const MOST_PARAMETERS: usize = 1000;

/// A kernel and its arguments.
pub(crate) struct Pass {
    recipe: Recipe,
    values: Vec<Value>,
    reach: usize,
    /// As [`Dispatch::work`], for all of its groups.
    pub(super) work: u64,
}

/// A pass as the driver needs it.
pub(super) struct PlannedDispatch {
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
    /// `body` is the `expand` of a `#[cube]` function. It runs in exactly the groups that the plan
    /// asks for, which `CUBE_POS` numbers, and each has `group_size` threads along one axis.
    /// The `name` must be a keyword or a built-in of no language.
    pub fn new<A: Arguments + 'static>(
        name: &'static str,
        body: impl Fn(&Scope, &<A::Device as CubeType>::ExpandType) + Send + Sync + 'static,
        group_size: usize,
        arguments: A,
    ) -> Self {
        let mut encoder = Encoder::new();
        A::Device::encode(arguments, &mut encoder);
        let Encoder {
            values,
            constants,
            reach,
            elements,
        } = encoder;
        let entry = Entry::new(name, move |decoder| {
            body(decoder.scope, &A::Device::decode(decoder))
        });
        let recipe = Recipe::new(entry, constants, group_size as u32);
        Self {
            recipe,
            values,
            reach,
            work: 0,
        }
        .loads([elements])
    }

    /// The default is [`DependentLaunch::WaitAtEntry`].
    pub fn dependent_launch(mut self, choice: DependentLaunch) -> Self {
        self.recipe.dependent_launch = choice;
        self
    }

    /// Says that the kernel does as many multiply-adds as the product of `sizes`.
    pub fn multiply_adds(mut self, sizes: impl IntoIterator<Item = usize>) -> Self {
        let count = sizes
            .into_iter()
            .fold(1, |count, size| (size as u64).saturating_mul(count));
        self.work = self.work.saturating_add(count);
        self
    }

    /// Says that the kernel loads as many elements as the product of `sizes`. One access to each
    /// element of its memory is counted already.
    pub fn loads(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.multiply_adds(sizes.into_iter().chain([Dispatch::ACCESS_WORK as usize]))
    }

    /// The dispatch that runs these of its groups. The groups before them start too, and end at
    /// once, so that every shader finds its place in the grid as usual.
    pub(super) fn dispatch(
        &self,
        target: &Capabilities,
        groups: Range<usize>,
        work: u64,
    ) -> Planned<PlannedDispatch> {
        let threads = groups.end.saturating_mul(self.recipe.group_size as usize);
        // Offsets within a binding and the last group's idle threads add a little.
        let wide = self.reach.max(threads) >= (1 << 31) - (1 << 20);
        if wide && !target.has_int64() {
            return decline("its indices need more than 31 bits");
        }
        let is_memory = |value: &&Value| matches!(value, Value::Memory(_));
        let bindings = self.values.iter().filter(is_memory).count();
        let mut dispatch = PlannedDispatch {
            recipe: self.recipe.clone(),
            pipeline: OnceLock::new(),
            groups: grid(groups.end, target.max_groups)?,
            work,
            bindings: Vec::with_capacity(bindings),
            parameters: Vec::with_capacity(self.values.len() + 8),
            scalars: Vec::new(),
        };
        // Every shader's first word is a zero that no compiler can see.
        dispatch.parameters.push(0);
        dispatch.recipe.formats.reserve(bindings);
        dispatch.recipe.wide = wide;
        dispatch.recipe.skips_groups = groups.start > 0;
        dispatch.push_size(groups.end as isize);
        if dispatch.recipe.skips_groups {
            dispatch.push_size(groups.start as isize);
        }
        for value in &self.values {
            dispatch.push(value, target)?;
        }
        if dispatch.bindings.len() > target.max_bindings as usize {
            let (needed, most) = (dispatch.bindings.len(), target.max_bindings);
            return decline(format!(
                "it needs {needed} buffers, and a kernel may bind {most}"
            ));
        }
        if dispatch.parameters.len() + 2 * dispatch.bindings.len() > MOST_PARAMETERS {
            return decline("its sizes, strides and scalars are too many to pass by value");
        }
        dispatch
            .parameters
            .resize(dispatch.parameters.len().next_multiple_of(4), 0);
        dispatch.recipe.parameter_words = dispatch.parameters.len();
        Ok(dispatch)
    }
}

impl PlannedDispatch {
    fn push_size(&mut self, size: isize) {
        self.parameters.push(size as u32);
        if self.recipe.wide {
            self.parameters.push((size as i64 >> 32) as u32);
        }
    }

    fn push(&mut self, value: &Value, target: &Capabilities) -> Planned {
        match *value {
            Value::Memory(ref access) => self.bind(access, target)?,
            Value::Size(size) => self.push_size(size),
            Value::Word(word) => self.parameters.push(word),
            Value::Scalar(LaunchScalar(at)) => {
                self.scalars.push((at, self.parameters.len()));
                self.parameters.extend([0, 0]);
            }
        }
        Ok(())
    }

    fn bind(&mut self, access: &Access, target: &Capabilities) -> Planned {
        let Access {
            ref view,
            vec_size,
            written,
        } = *access;
        let extent = view.extent(target.binding_alignment);
        let (bytes, most) = (extent.end - extent.start, target.max_binding_bytes);
        if bytes > most {
            return decline(format!(
                "an operand spans {bytes} bytes, and a binding holds {most}"
            ));
        }
        self.push_size((view.layout.offset() - extent.start as usize / view.width()) as isize);
        self.bindings.push((view.slot, extent));
        let smallest = if target.language == Language::Wgsl {
            4
        } else {
            1
        };
        let unit = view.dtype.bytes_for(vec_size).clamp(smallest, 16);
        let binding = self.bindings.len() - 1;
        self.recipe.formats.push(Format {
            binding,
            dtype: view.dtype,
            vec_size,
            unit,
            written,
        });
        Ok(())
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
