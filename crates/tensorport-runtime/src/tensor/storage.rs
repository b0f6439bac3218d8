//! What views share: a device's memory, or a placeholder for it while a function is traced.

use super::{Contents, Faults, Held, Lineage, Placeholder, Tensor};
use crate::device::Allocation;
use crate::{DType, Device, Error, Origin, Result};
use std::{hash::Hash, sync::Arc};

pub(crate) enum Storage {
    Real(Memory),
    Traced(Placeholder),
}

pub(crate) struct Memory {
    pub(crate) contents: Contents,
    pub(crate) origin: Origin,
    pub(crate) faults: Faults,
    pub(crate) lineage: Lineage,
}

impl Memory {
    /// Memory that the device writes, with no fault and no known lineage.
    #[inline]
    pub(crate) fn new(allocation: Allocation) -> Self {
        let (faults, lineage) = Default::default();
        Self {
            contents: Contents::new(allocation),
            origin: Origin::FromDevice,
            faults,
            lineage,
        }
    }

    #[inline]
    pub(crate) fn plain(&self) -> Result<Held<'_>> {
        self.contents.plain()
    }

    /// Forgets what was true of the old contents.
    pub(crate) fn mark_written(&mut self) {
        self.origin = Origin::FromDevice;
        self.lineage = Lineage::default();
        self.contents.drop_copy();
    }
}

impl Storage {
    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Real(memory) => memory.contents.dtype(),
            Self::Traced(placeholder) => placeholder.dtype,
        }
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        match self {
            Self::Real(memory) => memory.contents.device(),
            Self::Traced(placeholder) => &placeholder.device,
        }
    }
}

impl Tensor {
    #[inline]
    pub(crate) fn placeholder(&self) -> Option<&Placeholder> {
        match &*self.storage {
            Storage::Traced(placeholder) => Some(placeholder),
            Storage::Real(_) => None,
        }
    }

    /// Names the contents of its storage, as an ingredient of a [`Lineage`].
    pub(crate) fn lineage(&self) -> Option<u128> {
        match &*self.storage {
            Storage::Real(memory) => Some(memory.lineage.get_or_unique()),
            Storage::Traced(_) => None,
        }
    }

    /// A new tensor, marked as what `recipe` makes.
    pub(crate) fn with_lineage(mut self, recipe: impl Hash) -> Self {
        if let Some(memory) = self.own_memory() {
            memory.lineage = Lineage::new(recipe);
        }
        self
    }

    /// Whether code outside the runtime has seen its buffer, and so may write it.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(&*self.storage, Storage::Real(memory) if memory.contents.is_shared())
    }

    /// The memory, or an error that names `op` if the tensor is traced and so has none.
    #[inline]
    pub(crate) fn memory(&self, op: &'static str) -> Result<&Memory> {
        match &*self.storage {
            Storage::Real(memory) => Ok(memory),
            Storage::Traced(placeholder) => Err(Error::Trace {
                op,
                reason: placeholder.why_unreadable(),
            }),
        }
    }

    /// The memory, if writing to it could be seen through no other handle.
    pub(crate) fn own_memory(&mut self) -> Option<&mut Memory> {
        match Arc::get_mut(&mut self.storage)? {
            Storage::Real(memory) if memory.contents.is_writable() => Some(memory),
            _ => None,
        }
    }

    /// Whether an update may write through this view. For a traced one, the plan decides.
    pub(crate) fn is_writable(&mut self) -> bool {
        !self.layout.may_overlap() && (self.placeholder().is_some() || self.own_memory().is_some())
    }
}
