//! A storage's elements, which are either plain or packed for one kind of kernel, and not both.
//!
//! Whoever reads them asks for a form, and holds it while they queue their work. The form changes
//! on demand, and the old buffer is freed with its last reader.

use crate::device::{Allocation, Prepared};
use crate::{DType, Device, Layout, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use tensorport_core::Buffer;

/// Fewer elements are never packed, which spares the smallest ops a lock.
const FEWEST_PACKED: usize = 1024;
/// Weights that had to be unpacked are packed again after this many calls with no plain read
/// among them, so that readers who take turns do not convert them each time.
const COOLDOWN: u8 = 16;
/// A file's quantised weights stay where they lie while the first plan is made, and for its first
/// call. Fresh memory for a whole model can take longer to get than a prompt takes to read.
const FIRST_CALL: u8 = 2;

pub(crate) enum Contents {
    Small(Allocation),
    Large(Packable),
}

pub(crate) struct Packable {
    device: Device,
    dtype: DType,
    len: usize,
    state: Mutex<State>,
}

struct State {
    form: Form,
    cooldown: u8,
}

#[derive(Clone)]
pub(crate) enum Form {
    Plain(Arc<Allocation>),
    Packed(Arc<Packed>),
}

/// A kernel's name for a packed form, and the view that it is made from.
pub(crate) type Format = (&'static str, Layout);

/// Whether `layout` names every one of `len` elements, each once or by broadcasting.
pub(crate) fn covers(layout: &Layout, len: usize) -> Result<bool> {
    let mut broadcast = (0..layout.rank()).filter(|&axis| layout.strides()[axis] == 0);
    let once = broadcast.try_fold(layout.clone(), |once, axis| once.slice(axis, 0..1, 1))?;
    Ok(once.numel() == len && !once.may_overlap())
}

pub(crate) struct Packed {
    pub(crate) format: Format,
    pub(crate) allocation: Allocation,
    pub(crate) original: Original,
}

/// How to get the plain elements back.
pub(crate) enum Original {
    /// These copies out of the packed buffer fill a plain one.
    Unpacked(Vec<Arc<Prepared>>),
    /// The plugin does not say where its form puts each element.
    Kept(Arc<Allocation>),
}

/// One form of the elements, which lasts as long as this does.
pub(crate) enum Held<'a> {
    Small(&'a Allocation),
    Large(Form),
}

impl Contents {
    #[inline(always)]
    pub(crate) fn new(allocation: Allocation) -> Self {
        match allocation.len() < FEWEST_PACKED {
            true => Self::Small(allocation),
            false => Self::Large(Packable::new(allocation)),
        }
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        match self {
            Self::Small(allocation) => allocation.buffer().dtype(),
            Self::Large(large) => large.dtype,
        }
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        match self {
            Self::Small(allocation) => allocation.device(),
            Self::Large(large) => &large.device,
        }
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Small(allocation) => allocation.len(),
            Self::Large(large) => large.len,
        }
    }

    /// Whether code outside the runtime has seen the buffer, and so may write it.
    pub(crate) fn is_shared(&self) -> bool {
        match self {
            Self::Small(allocation) => allocation.is_shared(),
            Self::Large(large) => large.state.lock().form.is_shared(),
        }
    }

    /// Whether an update may work in place. Packed elements are unpacked into a new buffer for it.
    pub(crate) fn is_writable(&self) -> bool {
        match self {
            Self::Small(allocation) => allocation.is_writable(),
            Self::Large(large) => {
                let state = large.state.lock();
                state.form.original().is_none_or(|it| it.is_writable())
            }
        }
    }

    pub(crate) fn is_packed(&self) -> bool {
        matches!(self, Self::Large(large) if matches!(large.state.lock().form, Form::Packed(_)))
    }

    /// The elements where layouts say that they are. Packed ones are unpacked.
    #[inline]
    pub(crate) fn plain(&self) -> Result<Held<'_>> {
        match self {
            Self::Small(allocation) => Ok(Held::Small(allocation)),
            Self::Large(large) => Ok(Held::Large(Form::Plain(large.plain()?))),
        }
    }

    /// The elements in `format` if that can be had, by `pack` if need be, and otherwise plain.
    pub(crate) fn packed(
        &self,
        format: &Format,
        pack: impl FnOnce(&Arc<Allocation>) -> Result<Option<Packed>>,
    ) -> Result<Held<'_>> {
        let Self::Large(large) = self else {
            return self.plain();
        };
        // Threads that start together wait here, rather than each make a copy.
        let mut state = large.state.lock();
        let State { form, cooldown } = &mut *state;
        match &*form {
            Form::Packed(packed) if packed.format == *format && !form.is_shared() => {}
            Form::Packed(_) => {
                drop(state);
                return self.plain();
            }
            Form::Plain(_) if *cooldown > 0 => *cooldown -= 1,
            // Another holder would keep the original alive beside the copy.
            Form::Plain(plain) if plain.is_shared() || Arc::strong_count(plain) > 1 => {}
            Form::Plain(plain) => {
                if let Some(packed) = pack(plain)? {
                    *form = Form::Packed(Arc::new(packed));
                }
            }
        }
        Ok(Held::Large(form.clone()))
    }

    /// Drops a packed form that stands beside the original, which is about to change.
    pub(crate) fn drop_copy(&mut self) {
        if let Self::Large(large) = self
            && let form = &mut large.state.get_mut().form
            && let Some(original) = form.original().cloned()
        {
            *form = Form::Plain(original);
        }
    }
}

impl Packable {
    #[inline(always)]
    fn new(allocation: Allocation) -> Self {
        let (device, dtype) = (allocation.device().clone(), allocation.buffer().dtype());
        let is_quantized_file = allocation.is_mapped() && dtype == DType::U8;
        let cooldown = if is_quantized_file { FIRST_CALL } else { 0 };
        let (len, form) = (allocation.len(), Form::Plain(Arc::new(allocation)));
        Self {
            device,
            dtype,
            len,
            state: Mutex::new(State { form, cooldown }),
        }
    }

    #[inline(always)]
    pub(crate) fn plain(&self) -> Result<Arc<Allocation>> {
        match &mut *self.state.lock() {
            State {
                form: Form::Plain(plain),
                cooldown: 0,
            } => Ok(plain.clone()),
            state => self.make_plain(state),
        }
    }

    #[cold]
    fn make_plain(&self, state: &mut State) -> Result<Arc<Allocation>> {
        let plain = match &state.form {
            Form::Plain(plain) => plain.clone(),
            Form::Packed(packed) => match &packed.original {
                Original::Kept(plain) => return Ok(plain.clone()),
                Original::Unpacked(copies) => Arc::new(self.unpack(packed, copies)?),
            },
        };
        *state = State {
            form: Form::Plain(plain.clone()),
            cooldown: COOLDOWN,
        };
        Ok(plain)
    }

    #[cold]
    fn unpack(&self, packed: &Packed, copies: &[Arc<Prepared>]) -> Result<Allocation> {
        let plain = self.device.allocate(self.dtype, self.len)?;
        for copy in copies {
            // SAFETY: its layouts were checked against both buffers' lengths, and `plain` is new.
            unsafe {
                self.device
                    .copy(copy, packed.allocation.buffer(), plain.buffer())?
            };
        }
        Ok(plain)
    }
}

impl Form {
    #[inline]
    fn original(&self) -> Option<&Arc<Allocation>> {
        match self {
            Self::Plain(plain) => Some(plain),
            Self::Packed(packed) => match &packed.original {
                Original::Kept(plain) => Some(plain),
                Original::Unpacked(_) => None,
            },
        }
    }

    fn is_shared(&self) -> bool {
        self.original().is_some_and(|original| original.is_shared())
    }
}

impl Held<'_> {
    /// What a launch gets as its input: the plain elements, unless packed ones replaced them.
    #[inline]
    pub(crate) fn allocation(&self) -> &Allocation {
        match self {
            Self::Small(allocation) => allocation,
            Self::Large(Form::Plain(plain)) => plain,
            Self::Large(form @ Form::Packed(packed)) => {
                form.original().map_or(&packed.allocation, Arc::as_ref)
            }
        }
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Buffer {
        self.allocation().buffer()
    }

    pub(crate) fn packed(&self) -> Option<&Buffer> {
        match self {
            Self::Large(Form::Packed(packed)) => Some(packed.allocation.buffer()),
            _ => None,
        }
    }
}
