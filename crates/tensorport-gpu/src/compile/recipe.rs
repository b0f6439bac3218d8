//! All that decides a kernel's text, and the making of that text.

#[cfg(feature = "cpp")]
use super::cpp;
use super::decoder::{Constant, Decoder};
#[cfg(feature = "wgsl")]
use super::wgsl;
use crate::shader::{Format, wait_for_inputs};
use crate::{Capabilities, Language, Source};
use cubecl::ir::metadata::{Info, SizedInfoField};
use cubecl::ir::{ContextExt, UIntKind, settings::Dim3};
use cubecl::prelude::*;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{any::TypeId, sync::Arc};

/// Whether a kernel uses programmatic dependent launch, on a device that has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum DependentLaunch {
    /// It starts after the kernel before it, so its groups are spread evenly over an idle device.
    Off,
    /// It starts while that one ends, which pays for short kernels, and waits before it does
    /// anything.
    WaitAtEntry,
    /// It starts as early, and calls [`wait_for_inputs`] itself before it reads or writes memory.
    WaitInBody,
}

/// A kernel's entry point. Two are equal if they expand the same function.
#[derive(Clone)]
pub(crate) struct Entry {
    pub name: &'static str,
    function: TypeId,
    expand: Arc<dyn Fn(&mut Decoder<'_>) + Send + Sync>,
}

impl Entry {
    pub fn new<F: Fn(&mut Decoder<'_>) + Send + Sync + 'static>(
        name: &'static str,
        expand: F,
    ) -> Self {
        Self {
            name,
            function: TypeId::of::<F>(),
            expand: Arc::new(expand),
        }
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function
    }
}

impl Eq for Entry {}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.function.hash(hasher);
    }
}

/// The key of a compiled kernel on one device. It holds no size.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub entry: Entry,
    pub constants: Vec<Constant>,
    pub formats: Vec<Format>,
    pub group_size: u32,
    pub dependent_launch: DependentLaunch,
    pub parameter_words: usize,
    /// Whether a `usize` has 64 bits, rather than 32.
    pub wide: bool,
    /// Whether it is told of a first group, and runs none before that one.
    pub skips_groups: bool,
}

impl Recipe {
    pub fn new(entry: Entry, constants: Vec<Constant>, group_size: u32) -> Self {
        Self {
            entry,
            constants,
            formats: Vec::new(),
            group_size,
            dependent_launch: DependentLaunch::WaitAtEntry,
            parameter_words: 0,
            wide: false,
            skips_groups: false,
        }
    }

    /// The kernel's text, or why there is none. CubeCL reports many failures by panicking.
    pub(super) fn source(&self, target: &Capabilities) -> Result<Source, String> {
        catch_unwind(AssertUnwindSafe(|| self.emit(target))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            Err(text
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("it panicked")
                .into())
        })
    }

    fn emit(&self, target: &Capabilities) -> Result<Source, String> {
        let source = Source {
            text: String::new(),
            entry: self.entry.name.into(),
            group_size: [self.group_size, 1, 1],
            writes: self.formats.iter().map(|format| format.written).collect(),
            parameter_words: self.parameter_words,
            immediate: self.parameter_words * 4 <= target.max_immediate_bytes as usize,
            shared_bytes: 0,
            dependent_launch: target.has_dependent_launch()
                && self.dependent_launch != DependentLaunch::Off,
        };
        let emit: Option<Emit> = match target.language {
            #[cfg(feature = "cpp")]
            Language::Cuda => Some(cpp::emit_cuda),
            #[cfg(feature = "cpp")]
            Language::Hip => Some(cpp::emit_hip),
            #[cfg(feature = "wgsl")]
            Language::Wgsl if target.packed_dot => Some(wgsl::emit::<true>),
            #[cfg(feature = "wgsl")]
            Language::Wgsl => Some(wgsl::emit::<false>),
            #[allow(unreachable_patterns)]
            Language::Cuda | Language::Hip | Language::Wgsl => None,
        };
        let emit = emit.ok_or("tensorport-gpu was built without the feature for its language")?;
        emit(self.definition(target), source)
    }

    /// This does the work of CubeCL's `KernelBuilder`, which reads any `cubecl.toml` or
    /// `burn.toml` that it finds, and panics at a broken one.
    fn definition(&self, target: &Capabilities) -> KernelDefinition {
        let addresses = if self.wide {
            AddressType::U64
        } else {
            AddressType::U32
        };
        let group = Dim3::new_1d(self.group_size);
        let settings = KernelSettings::new(group, ExecutionMode::Unchecked, addresses)
            .kernel_name(self.entry.name);
        let scope = Scope::root(settings.clone());
        scope.ctx_mut().set_aux_ty(target.clone());
        for format in &self.formats {
            scope.global(format.binding, None, format.unit_type(&scope));
        }
        if self.dependent_launch == DependentLaunch::WaitAtEntry {
            wait_for_inputs::expand(&scope);
        }
        let (formats, constants) = (self.formats.iter(), self.constants.iter());
        let mut decoder = Decoder {
            scope: &scope,
            formats,
            constants,
            wide: self.wide,
            next_word: 1,
        };
        // A grid that is spread over several axes has groups to spare.
        let end = decoder.size();
        let needed = match self.skips_groups {
            true => is_within::expand(&scope, decoder.size(), end),
            false => is_before::expand(&scope, end),
        };
        if_expand(&scope, needed, |scope| {
            (self.entry.expand)(&mut Decoder { scope, ..decoder })
        });

        let ty = ElemType::UInt(UIntKind::U32);
        let words = SizedInfoField {
            ty,
            count: self.parameter_words,
            offset: 0,
        };
        let info = Info {
            scalars: vec![words],
            ..Info::default()
        };
        KernelDefinition {
            body: scope,
            info,
            settings,
        }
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

    #[test]
    fn a_panic_while_compiling_is_an_error() {
        let recipe = Recipe::new(
            Entry::new("greedy", |decoder| _ = decoder.memory()),
            vec![],
            1,
        );
        let reason = recipe
            .source(&Capabilities::new(Language::Cuda))
            .unwrap_err();
        assert_eq!(reason, "a binding was encoded here");
    }
}
