//! From a shader to source text. CubeCL is only a compiler here, and never sees a device.

mod arguments;
mod cache;
#[cfg(feature = "cpp")]
mod cpp;
#[cfg(feature = "wgsl")]
mod wgsl;

pub(crate) use arguments::{Argument, Arguments, Format};
pub(crate) use cache::Cache;

use crate::shader::wait_for_inputs;
use crate::{Capabilities, Language, Source};
use cubecl::ir::metadata::{Info, SizedInfoField};
use cubecl::ir::{ContextExt, UIntKind, settings::Dim3};
use cubecl::prelude::*;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{any::Any, fmt::Debug, sync::Arc};

/// When a kernel starts, on a device that gives the choice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// After the kernel before it, so that its groups are spread evenly over an idle device.
    Late,
    /// While that one ends, which pays for short kernels. It waits before it does anything.
    Early,
    /// As early, and it calls [`wait_for_inputs`] itself, before it reads or writes any memory.
    Eager,
}

/// A kernel's code, and the choices that shape it. Equal values with equal arguments share one
/// compiled form, so it holds no size. The dtypes and lanes of its memory are among the arguments.
pub(crate) trait Shader: Any + Debug + Eq + Hash + Send + Sync {
    const START: Start = Start::Early;

    /// The name of its entry point, which must be a keyword or a built-in of no language.
    fn name(&self) -> &'static str;

    /// Takes the arguments in the order that the pass gave them, and expands a `#[cube]` function.
    /// It runs in exactly the groups that the plan asked for, which `CUBE_POS` numbers.
    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>);
}

/// A [`Shader`] of any type.
trait AnyShader: Any + Debug + Send + Sync {
    fn entry(&self) -> &'static str;
    fn start(&self) -> Start;
    fn expand(&self, scope: &Scope, arguments: &mut Arguments<'_>);
    fn equals(&self, other: &dyn Any) -> bool;
    fn feed(&self, hasher: &mut dyn Hasher);
}

impl<S: Shader> AnyShader for S {
    fn entry(&self) -> &'static str {
        self.name()
    }

    fn start(&self) -> Start {
        S::START
    }

    fn expand(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        self.define(scope, arguments);
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn feed(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}

#[derive(Clone, Debug)]
struct SharedShader(Arc<dyn AnyShader>);

impl PartialEq for SharedShader {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Eq for SharedShader {}

impl Hash for SharedShader {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.feed(hasher);
    }
}

/// All that decides a kernel's text on one device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub arguments: Vec<Argument>,
    pub group_size: u32,
    pub parameter_words: usize,
    /// Whether a `usize` has 64 bits, rather than 32.
    pub wide: bool,
    /// Whether it is told of a first group, and runs none before that one.
    pub skips_groups: bool,
    shader: SharedShader,
}

impl Recipe {
    pub fn new(shader: impl Shader, group_size: u32) -> Self {
        let shader = SharedShader(Arc::new(shader));
        Self {
            arguments: Vec::new(),
            group_size,
            parameter_words: 0,
            wide: false,
            skips_groups: false,
            shader,
        }
    }

    fn formats(&self) -> impl Iterator<Item = Format> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Memory(format) => Some(*format),
            _ => None,
        })
    }

    /// The kernel's text, or why there is none. CubeCL reports many failures by panicking.
    fn source(&self, target: &Capabilities) -> Result<Source, String> {
        catch_unwind(AssertUnwindSafe(|| self.emit(target))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked").into())
        })
    }

    fn emit(&self, target: &Capabilities) -> Result<Source, String> {
        let source = Source {
            text: String::new(),
            entry: self.shader.0.entry().into(),
            group_size: [self.group_size, 1, 1],
            writes: self.formats().map(|format| format.written).collect(),
            parameter_words: self.parameter_words,
            immediate: self.parameter_words * 4 <= target.max_immediate_bytes as usize,
            shared_bytes: 0,
            may_start_early: target.starts_kernels_early() && self.shader.0.start() != Start::Late,
        };
        let emit: Option<Emit> = match target.language {
            #[cfg(feature = "cpp")]
            Language::Cuda => Some(cpp::emit_cuda),
            #[cfg(feature = "cpp")]
            Language::Hip => Some(cpp::emit_hip),
            #[cfg(feature = "wgsl")]
            Language::Wgsl => Some(wgsl::emit),
            #[allow(unreachable_patterns)]
            Language::Cuda | Language::Hip | Language::Wgsl => None,
        };
        let emit = emit.ok_or("tensorport-gpu was built without the feature for its language")?;
        emit(self.definition(target), source)
    }

    /// This does the work of CubeCL's `KernelBuilder`, which reads any `cubecl.toml` or
    /// `burn.toml` that it finds, and panics at a broken one.
    fn definition(&self, target: &Capabilities) -> KernelDefinition {
        let addresses = if self.wide { AddressType::U64 } else { AddressType::U32 };
        let group = Dim3::new_1d(self.group_size);
        let settings = KernelSettings::new(group, ExecutionMode::Unchecked, addresses)
            .kernel_name(self.shader.0.entry());
        let scope = Scope::root(settings.clone());
        scope.ctx_mut().set_aux_ty(target.clone());
        for format in self.formats() {
            scope.global(format.binding, None, format.unit_type(&scope));
        }
        if self.shader.0.start() == Start::Early {
            wait_for_inputs::expand(&scope);
        }
        // A grid that is folded over several axes has groups to spare.
        let mut arguments = Arguments::new(&scope, self);
        let end = arguments.next_size();
        let needed = match self.skips_groups {
            true => is_within::expand(&scope, arguments.next_size(), end),
            false => is_before::expand(&scope, end),
        };
        if_expand(&scope, needed, |scope| {
            self.shader.0.expand(scope, &mut arguments.within(scope))
        });

        let ty = ElemType::UInt(UIntKind::U32);
        let words = SizedInfoField { ty, count: self.parameter_words, offset: 0 };
        let info = Info { scalars: vec![words], ..Info::default() };
        KernelDefinition { body: scope, info, settings }
    }
}

/// Fills in the text and the shared bytes of a source.
type Emit = fn(KernelDefinition, Source) -> Result<Source, String>;

#[cube]
fn is_before(end: usize) -> bool {
    CUBE_POS < end
}

#[cube]
fn is_within(first: usize, end: usize) -> bool {
    first <= CUBE_POS && CUBE_POS < end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Greedy;

    impl Shader for Greedy {
        fn name(&self) -> &'static str {
            "greedy"
        }

        fn define(&self, _scope: &Scope, arguments: &mut Arguments<'_>) {
            arguments.memory();
        }
    }

    #[test]
    fn a_panic_while_compiling_is_an_error() {
        let reason = Recipe::new(Greedy, 1).source(&Capabilities::new(Language::Cuda)).unwrap_err();
        assert_eq!(reason, "the pass gave None in place of memory");
    }
}
