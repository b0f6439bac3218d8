//! What a plugin is told: a [`Request`] when it prepares a kernel, and a [`Launch`] at each call.

use crate::{Buffer, DType, Layout, Op, Scalar};

/// An input or an output, without its memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Operand {
    /// The dtype of its elements and of its buffer.
    pub dtype: DType,
    /// Where its elements lie in the buffer.
    pub layout: Layout,
}

impl Operand {
    /// An operand of this dtype and layout.
    #[inline]
    pub fn new(dtype: DType, layout: Layout) -> Self {
        Self { dtype, layout }
    }
}

/// An op and the exact dtypes and layouts of its operands.
///
/// The runtime has checked it against the rules on [`Op`], so a plugin need not. No operand is
/// empty. An input may have any layout. An output is dense, unless the op updates it.
///
/// ```
/// use tensorport_core::{DType, Layout, Op, Operand, Request};
///
/// let matrix = |shape: &[usize]| Layout::dense(shape).map(|it| Operand::new(DType::F32, it));
/// let inputs = vec![matrix(&[1, 2, 3])?, matrix(&[1, 3, 4])?];
/// let request = Request::new(Op::MatMul, inputs, vec![matrix(&[1, 2, 4])?]);
/// assert_eq!(request.operands().count(), 3);
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Request {
    /// What to compute.
    pub op: Op,
    /// The inputs, in the order that the op documents.
    pub inputs: Vec<Operand>,
    /// The outputs, in the order that the op documents.
    pub outputs: Vec<Operand>,
}

impl Request {
    /// A request to run `op` on such operands.
    pub fn new(op: Op, inputs: Vec<Operand>, outputs: Vec<Operand>) -> Self {
        Self {
            op,
            inputs,
            outputs,
        }
    }

    /// The same work on the same positions, at the lowest rank that the layouts allow. A plugin is
    /// only ever asked for this form.
    pub fn merged(&self) -> Self {
        let mut request = self.clone();
        let operands = request.inputs.iter_mut().chain(&mut request.outputs);
        request.op.merge_axes(
            operands.map(|it| &mut it.layout).collect(),
            self.inputs.len(),
        );
        request
    }

    /// The inputs and then the outputs.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain(&self.outputs)
    }
}

/// One call of a prepared kernel: the buffers, and the values that may differ from call to call.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    request: &'a Request,
    inputs: &'a [&'a Buffer],
    outputs: &'a [&'a Buffer],
    scalars: &'a [Scalar],
    status: Option<&'a Buffer>,
    packed: &'a [Option<Buffer>],
    scratch: &'a [Buffer],
}

impl<'a> Launch<'a> {
    /// A launch with one buffer for each operand of `request`.
    #[inline]
    pub fn new(request: &'a Request, inputs: &'a [&'a Buffer], outputs: &'a [&'a Buffer]) -> Self {
        Self {
            request,
            inputs,
            outputs,
            scalars: &[],
            status: None,
            packed: &[],
            scratch: &[],
        }
    }

    /// Sets [`scalars`](Self::scalars).
    #[inline]
    pub fn with_scalars(self, scalars: &'a [Scalar]) -> Self {
        Self { scalars, ..self }
    }

    /// Sets [`status`](Self::status).
    #[inline]
    pub fn with_status(self, status: Option<&'a Buffer>) -> Self {
        Self { status, ..self }
    }

    /// Sets [`packed`](Self::packed), by input.
    #[inline]
    pub fn with_packed(self, packed: &'a [Option<Buffer>]) -> Self {
        Self { packed, ..self }
    }

    /// Sets [`scratch`](Self::scratch).
    #[inline]
    pub fn with_scratch(self, scratch: &'a [Buffer]) -> Self {
        Self { scratch, ..self }
    }

    /// The request that the kernel was prepared for.
    #[inline]
    pub fn request(&self) -> &'a Request {
        self.request
    }

    /// The buffer of each input. Several may be the same.
    #[inline]
    pub fn inputs(&self) -> &'a [&'a Buffer] {
        self.inputs
    }

    /// The buffer of each output. None is also an input or another output.
    #[inline]
    pub fn outputs(&self) -> &'a [&'a Buffer] {
        self.outputs
    }

    /// The op's scalars, already in the dtypes that it documents.
    #[inline]
    pub fn scalars(&self) -> &'a [Scalar] {
        self.scalars
    }

    /// Where a gather or a scatter reports an index out of range, by setting the first `u32` to 1.
    /// Otherwise it leaves the slot alone.
    ///
    /// A [synchronous](crate::DeviceInfo::synchronous) device gets none, and returns
    /// [`Error::index_out_of_range`](crate::Error::index_out_of_range) instead.
    #[inline]
    pub fn status(&self) -> Option<&'a Buffer> {
        self.status
    }

    /// What [`Kernel::pack`](crate::Kernel::pack) made of an input, if the runtime kept it.
    #[inline]
    pub fn packed(&self, input: usize) -> Option<&'a Buffer> {
        self.packed.get(input)?.as_ref()
    }

    /// Whether any input is [packed](Self::packed).
    #[inline]
    pub fn is_packed(&self) -> bool {
        self.packed.iter().any(Option::is_some)
    }

    /// Buffers of `u32` that hold anything, at least as many and as large as
    /// [`Kernel::scratch`](crate::Kernel::scratch) asks for. A caller other than the runtime may
    /// lend none, and the kernel then finds its own.
    #[inline]
    pub fn scratch(&self) -> &'a [Buffer] {
        self.scratch
    }
}
