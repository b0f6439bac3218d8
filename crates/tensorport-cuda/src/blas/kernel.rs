//! A GEMM whose descriptors and algorithm are chosen once.

use super::api::{self, Heuristic};
use super::problem::{Matrix, Problem};
use super::session::{Code, Descriptor, Session, WORKSPACE_BYTES};
use parking_lot::Mutex;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{ptr, slice};
use tensorport_core::{Buffer, DType, Kernel, Launch, Result};
use tensorport_cuhip::{Handle, Memory};

/// The values of alpha and beta, in the compute type.
static SINGLE: [f32; 2] = [0.0, 1.0];
static DOUBLE: [f64; 2] = [0.0, 1.0];

/// A GEMM with this many results needs no split-K. Given a workspace, the library would keep a
/// counter of tiles there, and clear it with a launch of its own before each call.
const FILLS_ANY_GPU: u64 = 1 << 23;
/// From operands of this many bytes on, the library's fastest f32 kernels need a workspace many times
/// their size.
const WORTH_ALL_WORKSPACE: u64 = 256 << 10;

pub(crate) struct Gemm {
    session: Arc<Session>,
    problem: Problem,
    /// Locked because it carries the bias's address, which differs from launch to launch.
    operation: Mutex<Descriptor>,
    layouts: [Descriptor; 4],
    choice: Heuristic,
}

impl Gemm {
    /// The library's best kernel for `problem`, if it has one.
    pub(crate) fn new(
        session: &Arc<Session>,
        problem: Problem,
        tf32: bool,
    ) -> Result<Option<Self>> {
        let (Some(data), Some(scale)) = (
            api::data_type(problem.dtype),
            api::data_type(problem.dtype.compute_dtype()),
        ) else {
            return Ok(None);
        };
        let operation = operation(session, &problem, scale, tf32)?;
        let [a, b, c, d] = problem
            .matrices
            .map(|matrix| layout(session, matrix, data, problem.batch));
        let layouts = [a?, b?, c?, d?];
        let preference = preference(session, &problem)?;

        let [a, b, c, d] = layouts.each_ref().map(|layout| layout.handle);
        let (mut choice, mut found) = (Heuristic::default(), 0);
        // SAFETY: every descriptor is alive, and there is room for the one result that is wanted.
        let status = session.queue.in_context(|| unsafe {
            let (library, operation, preference) =
                (session.handle, operation.handle, preference.handle);
            (session.calls.heuristic)(
                library,
                operation,
                a,
                b,
                c,
                d,
                preference,
                1,
                &mut choice,
                &mut found,
            )
        });
        if matches!(
            status,
            api::NOT_SUPPORTED | api::INVALID_VALUE | api::ARCH_MISMATCH
        ) {
            return Ok(None);
        }
        session.check(status)?;
        let (session, operation) = (session.clone(), Mutex::new(operation));
        Ok((found > 0 && choice.status == 0).then_some(Self {
            session,
            problem,
            operation,
            layouts,
            choice,
        }))
    }

    fn code(&self) -> Code {
        let (problem, algorithm) = (&self.problem, self.choice.algorithm);
        let transposed = [0, 1].map(|at| problem.matrices[at].transposed);
        (algorithm, problem.dtype, problem.epilogue, transposed)
    }

    /// Queues a launch on a stream that never runs.
    fn rehearse(&self) -> Result<()> {
        let (queue, bytes) = (&self.session.queue, self.choice.workspace_bytes);
        // Any aligned addresses do for the operands, but the driver checks one that is cleared.
        let workspace = (bytes > 0).then(|| Memory::new(queue, bytes)).transpose()?;
        let workspace_address = workspace.as_ref().map_or(0, Memory::address);
        let operand = |index: usize| Ok((index as u64 + 2) << 40);
        // SAFETY: nothing runs, so no address is followed.
        queue
            .rehearse(|stream| unsafe { self.matmul(&operand, 1 << 40, workspace_address, stream) })
    }

    fn alpha_or_beta(&self, one: bool) -> *const c_void {
        match self.problem.dtype {
            DType::F64 => ptr::from_ref(&DOUBLE[usize::from(one)]).cast(),
            _ => ptr::from_ref(&SINGLE[usize::from(one)]).cast(),
        }
    }

    /// # Safety
    /// As for [`Kernel::launch`], and the launch has the scratch memory that this asks for.
    pub(crate) unsafe fn launch_on(&self, launch: &Launch<'_>, stream: Handle) -> Result<()> {
        let input = |index: usize| Memory::address_to_read(launch.inputs()[index]);
        let d = Memory::address_of(launch.outputs()[0])?;
        let workspace = launch.scratch().first().map_or(Ok(0), Memory::address_of)?;
        // SAFETY: these are the addresses of a launch that suits this kernel.
        unsafe { self.matmul(&input, d, workspace, stream) }
    }

    /// # Safety
    /// The addresses are those of a launch that suits it, unless `stream` never runs.
    unsafe fn matmul(
        &self,
        input: &dyn Fn(usize) -> Result<u64>,
        d: u64,
        workspace: u64,
        stream: Handle,
    ) -> Result<()> {
        let (session, problem, choice) = (&self.session, &self.problem, &self.choice);
        let (a, b) = (input(1)?, input(0)?);
        let c = problem.residual.map_or(Ok(d), input)?;
        let (alpha, beta) = (
            self.alpha_or_beta(true),
            self.alpha_or_beta(problem.residual.is_some()),
        );
        let layouts = self.layouts.each_ref().map(|layout| layout.handle);

        let mut operation = self.operation.lock();
        if let Some((index, start)) = problem.bias {
            session.check(operation.set(&api::DESC_BIAS_POINTER, input(index)? + start))?;
        }
        problem.starts.iter().try_for_each(|start| {
            // SAFETY: the descriptors cover the positions of the request's layouts, which the
            // buffers hold, and the addresses are aligned as the heuristic was told.
            session.check(session.queue.in_context(|| unsafe {
                (session.calls.matmul)(
                    session.handle,
                    operation.handle,
                    alpha,
                    a + start[0],
                    layouts[0],
                    b + start[1],
                    layouts[1],
                    beta,
                    c + start[2],
                    layouts[2],
                    d + start[3],
                    layouts[3],
                    &choice.algorithm,
                    workspace,
                    choice.workspace_bytes,
                    stream,
                )
            }))
        })
    }
}

impl Kernel for Gemm {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (queue, bytes) = (&self.session.queue, self.choice.workspace_bytes);
        let own;
        let launch = if bytes > 0 && launch.scratch().is_empty() {
            own = [Buffer::new(
                DType::U32,
                bytes.div_ceil(4),
                Memory::new(queue, bytes)?,
            )];
            launch.with_scratch(&own)
        } else {
            *launch
        };
        // SAFETY: the launch has the request that the descriptors were made for, and a workspace.
        unsafe { self.launch_on(&launch, queue.stream()) }
    }

    /// The library loads an algorithm's code at its first launch, which takes about 2 ms.
    fn compile(&self) -> Result<()> {
        let is_new = self.session.loaded.lock().insert(self.code());
        // After a failure, the first launch loads the code or reports the cause.
        if is_new && let Err(error) = self.rehearse() {
            log::debug!("a kernel could not be loaded ahead: {error}");
        }
        Ok(())
    }

    fn is_compiled(&self) -> bool {
        self.session.loaded.lock().contains(&self.code())
    }

    fn scratch(&self, _is_packed: bool) -> &[usize] {
        let bytes = &self.choice.workspace_bytes;
        if *bytes > 0 {
            slice::from_ref(bytes)
        } else {
            &[]
        }
    }
}

fn operation(session: &Session, problem: &Problem, scale: c_int, tf32: bool) -> Result<Descriptor> {
    let calls = session.calls;
    let compute = match problem.dtype {
        DType::F64 => api::COMPUTE_64F,
        DType::F32 if tf32 => api::COMPUTE_32F_FAST_TF32,
        _ => api::COMPUTE_32F,
    };
    // SAFETY: it only writes the handle.
    let create = |out: &mut Handle| unsafe { (calls.operation_create)(out, compute, scale) };
    let mut operation = session.descriptor(create, calls.operation_set, calls.operation_destroy)?;
    session.check(operation.set(&api::DESC_TRANSA, problem.matrices[0].transposed.into()))?;
    session.check(operation.set(&api::DESC_TRANSB, problem.matrices[1].transposed.into()))?;
    session.check(operation.set(&api::DESC_EPILOGUE, problem.epilogue))?;
    if let Some((_, start)) = problem.bias {
        // The heuristic wants an address, though it never follows it.
        session.check(operation.set(&api::DESC_BIAS_POINTER, 256 + start))?;
    }
    Ok(operation)
}

fn layout(session: &Session, matrix: Matrix, data: c_int, batch: usize) -> Result<Descriptor> {
    let (
        calls,
        Matrix {
            rows,
            columns,
            leading,
            ..
        },
    ) = (session.calls, matrix);
    // SAFETY: it only writes the handle.
    let create =
        |out: &mut Handle| unsafe { (calls.layout_create)(out, data, rows, columns, leading) };
    let mut layout = session.descriptor(create, calls.layout_set, calls.layout_destroy)?;
    session.check(layout.set(&api::LAYOUT_BATCH_COUNT, batch as i32))?;
    session.check(layout.set(&api::LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride))?;
    Ok(layout)
}

fn preference(session: &Session, problem: &Problem) -> Result<Descriptor> {
    let calls = session.calls;
    // SAFETY: it only writes the handle.
    let create = |out: &mut Handle| unsafe { (calls.preference_create)(out) };
    let mut preference =
        session.descriptor(create, calls.preference_set, calls.preference_destroy)?;
    let bytes = problem.operand_bytes();
    let workspace = match problem.results() {
        FILLS_ANY_GPU.. => 0,
        _ if problem.dtype == DType::F32 && bytes >= WORTH_ALL_WORKSPACE => WORKSPACE_BYTES as u64,
        // A small model would otherwise need much more for its workspace than for its layers.
        _ => (bytes / 2).min(WORKSPACE_BYTES as u64),
    };
    session.check(preference.set(&api::PREF_MAX_WORKSPACE_BYTES, workspace))?;
    // The other ways to split a long sum round its parts to the output's dtype.
    session.check(preference.set(
        &api::PREF_REDUCTION_SCHEME_MASK,
        api::REDUCTION_SCHEME_COMPUTE_TYPE,
    ))?;
    for (matrix, attribute) in api::PREF_MIN_ALIGNMENT_BYTES.iter().enumerate() {
        session.check(preference.set(attribute, problem.alignment(matrix)))?;
    }
    Ok(preference)
}
