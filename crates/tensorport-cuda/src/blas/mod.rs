//! GEMMs and linear layers through cuBLASLt.

mod api;
mod kernel;
mod problem;
mod session;

use api::Calls;
use kernel::Gemm;
use parking_lot::Mutex;
use problem::{Misfit, Problem};
use session::Session;
use std::any::Any;
use std::sync::{Arc, OnceLock};
use tensorport_core::{DType, Error, Kernel, Launch, Offer, Op, Request, Result};
use tensorport_cuhip::{Gpu, Handle, OwnKernels, Queue, Search};

const COST: &str = "matmuls use the portable kernels, and large ones take several times as long";

fn search(gpu: &Gpu) -> Search {
    Search {
        title: "cuBLASLt",
        variable: "TENSORPORT_CUBLASLT",
        files: Search::versions("libcublasLt.so.#", "cublasLt64_#.dll", gpu.releases),
        companion: None,
        remedy: match gpu.releases {
            [12] => "install CUDA 12's toolkit or `pip install nvidia-cublas-cu12`",
            _ => "install the CUDA toolkit or `pip install nvidia-cublas`",
        },
    }
}

/// A note for the user, if cuBLASLt is missing.
pub(crate) fn absence(gpu: &Gpu) -> Option<String> {
    search(gpu)
        .locate()
        .err()
        .map(|reason| format!("{reason}: {COST}"))
}

/// Loads the library, which is large, the first time that a GEMM needs it.
fn calls(gpu: &Gpu) -> Option<&'static Calls> {
    static CALLS: OnceLock<Option<Calls>> = OnceLock::new();
    let load = || {
        let calls = search(gpu)
            .load()
            .and_then(|library| Calls::resolve(&library, 0));
        calls
            .inspect_err(|reason| log::warn!("{reason}: {COST}"))
            .ok()
    };
    CALLS.get_or_init(load).as_ref()
}

/// cuBLASLt on one open device.
pub(crate) struct Blas {
    gpu: &'static Gpu,
    queue: Arc<Queue>,
    tf32: bool,
    /// Whether the portable kernels use its tensor cores.
    has_tensor_cores: bool,
    session: Mutex<Option<Arc<Session>>>,
}

impl Blas {
    pub(crate) fn new(gpu: &'static Gpu, queue: Arc<Queue>, tf32: bool) -> Self {
        let has_tensor_cores = gpu.info.limits.get("compute-capability") >= Some(&80);
        Self {
            gpu,
            queue,
            tf32,
            has_tensor_cores,
            session: Mutex::new(None),
        }
    }

    fn session(&self) -> Result<Option<Arc<Session>>> {
        let mut session = self.session.lock();
        if let (None, Some(calls)) = (&*session, calls(self.gpu)) {
            *session = Some(Arc::new(Session::new(calls, &self.queue)?));
        }
        Ok(session.clone())
    }
}

/// The library takes the host about three times as long to launch as a portable kernel does, which
/// a layer with up to this many multiplications cannot win back.
const SMALL_LAYER: usize = 1 << 27;
/// Beyond this k, the library's split-K wins.
const SMALL_K: usize = 2048;

/// Whether it is a layer that a portable kernel runs about as fast, starts sooner, and has every
/// epilogue for: one row, as in decoding, or a small one on tensor cores.
fn is_better_portable(request: &Request, has_tensor_cores: bool) -> bool {
    let (Op::Linear { .. }, [x, weight, ..]) = (&request.op, &request.inputs[..]) else {
        return false;
    };
    let (&[m, k], &[n, _]) = (x.layout.shape(), weight.layout.shape()) else {
        return false;
    };
    let is_aligned = k.is_multiple_of(8) && x.layout.is_dense() && weight.layout.is_dense();
    let multiplications = m.max(32).saturating_mul(n.max(32)).saturating_mul(k);
    let is_small = k <= SMALL_K && multiplications <= SMALL_LAYER;
    is_aligned
        && x.dtype != DType::F64
        && (m == 1 || is_small && has_tensor_cores && x.dtype.is_half())
}

impl OwnKernels for Blas {
    // Declining an epilogue makes the runtime ask for the GEMM and finish with a `Map`, which
    // is much faster than the portable kernel that would do both.
    fn prepare(&self, request: &Request) -> Result<Option<Offer>> {
        // GPUs before Ampere have no instructions for bf16, and the library promises them none.
        let lacks_dtype =
            !self.has_tensor_cores && request.operands().any(|it| it.dtype == DType::BF16);
        if lacks_dtype || is_better_portable(request, self.has_tensor_cores) {
            return Ok(None);
        }
        let problem = match Problem::new(request) {
            Ok(problem) => problem,
            Err(Misfit::Gemm) => return Ok(None),
            Err(Misfit::Epilogue(reason)) => {
                return Ok(self.session()?.map(|_| Offer::decline(reason)));
            }
        };
        let Some(session) = self.session()? else {
            return Ok(None);
        };
        let has_epilogue = problem.has_epilogue();
        Ok(match Gemm::new(&session, problem, self.tf32)? {
            Some(gemm) => Some(Offer::kernel(gemm)),
            None => {
                has_epilogue.then(|| Offer::decline("cuBLASLt has no kernel with that epilogue"))
            }
        })
    }

    unsafe fn capture(
        &self,
        kernel: &dyn Kernel,
        launch: &Launch<'_>,
        stream: Handle,
    ) -> Result<()> {
        let gemm = (kernel as &dyn Any).downcast_ref::<Gemm>();
        let gemm = gemm
            .ok_or_else(|| Error::invalid_argument("record", "the kernel is another device's"))?;
        // SAFETY: a recorded launch suits its kernel, which the downcast proved to be this one, and
        // it carries the workspace.
        unsafe { gemm.launch_on(launch, stream) }
    }
}
