//! Matrix products and linear layers through cuBLASLt.

mod api;
mod kernel;
mod problem;
mod session;

use api::Calls;
use kernel::Product;
use parking_lot::Mutex;
use problem::{Misfit, Problem};
use session::Session;
use std::any::Any;
use std::sync::{Arc, OnceLock};
use tensorport_core::{DType, Error, Kernel, Launch, Offer, Op, Request, Result};
use tensorport_cuhip::{Card, Handle, OwnKernels, Queue, Search};

const COST: &str =
    "matrix products use the portable kernels, and large ones take several times as long";

fn search(card: &Card) -> Search {
    Search {
        title: "cuBLASLt",
        variable: "TENSORPORT_CUBLASLT",
        files: Search::versions("libcublasLt.so.#", "cublasLt64_#.dll", card.releases()),
        companion: None,
        remedy: match card.releases() {
            [12] => "install CUDA 12's toolkit or `pip install nvidia-cublas-cu12`",
            _ => "install the CUDA toolkit or `pip install nvidia-cublas`",
        },
    }
}

/// A note for the user, if cuBLASLt is missing.
pub(crate) fn absence(card: &Card) -> Option<String> {
    search(card).locate().err().map(|reason| format!("{reason}: {COST}"))
}

/// Loads the library, which is large, the first time that a product needs it.
fn calls(card: &Card) -> Option<&'static Calls> {
    static CALLS: OnceLock<Option<Calls>> = OnceLock::new();
    let load = || {
        let calls = search(card).load().and_then(|library| Calls::resolve(&library, 0));
        calls.inspect_err(|reason| log::warn!("{reason}: {COST}")).ok()
    };
    CALLS.get_or_init(load).as_ref()
}

/// cuBLASLt on one open device.
pub(crate) struct Blas {
    card: &'static Card,
    queue: Arc<Queue>,
    tf32: bool,
    /// Whether the portable kernels use its tensor cores.
    has_cores: bool,
    session: Mutex<Option<Arc<Session>>>,
}

impl Blas {
    pub(crate) fn new(card: &'static Card, queue: Arc<Queue>, tf32: bool) -> Self {
        let has_cores = card.info().limits.get("compute-capability") >= Some(&80);
        Self { card, queue, tf32, has_cores, session: Mutex::new(None) }
    }

    fn session(&self) -> Result<Option<Arc<Session>>> {
        let mut session = self.session.lock();
        if let (None, Some(calls)) = (&*session, calls(self.card)) {
            *session = Some(Arc::new(Session::new(calls, &self.queue)?));
        }
        Ok(session.clone())
    }
}

/// The library takes the host about three times as long to launch as a portable kernel does, which
/// a layer with up to this many multiplications cannot win back.
const SMALL_LAYER: usize = 1 << 27;
/// Beyond this depth the library gains by sharing each sum among groups.
const SHALLOW_LAYER: usize = 2048;

/// Whether it is a layer that a portable kernel runs about as fast, starts sooner, and has every
/// epilogue for: one row, as in decoding, or a small one on tensor cores.
fn is_better_portable(request: &Request, has_cores: bool) -> bool {
    let (Op::Linear { .. }, [x, weight, ..]) = (&request.op, &request.inputs[..]) else {
        return false;
    };
    let (&[rows, depth], &[columns, _]) = (x.layout.shape(), weight.layout.shape()) else {
        return false;
    };
    let is_aligned = depth.is_multiple_of(8) && x.layout.is_dense() && weight.layout.is_dense();
    let products = rows.max(32).saturating_mul(columns.max(32)).saturating_mul(depth);
    let is_small = depth <= SHALLOW_LAYER && products <= SMALL_LAYER;
    is_aligned && x.dtype != DType::F64 && (rows == 1 || is_small && has_cores && x.dtype.is_half())
}

impl OwnKernels for Blas {
    // Declining an epilogue makes the runtime ask for the product and finish with a `Map`, which
    // is much faster than the portable kernel that would do both.
    fn prepare(&self, request: &Request) -> Result<Option<Offer>> {
        // Cards before Ampere have no instructions for bf16, and the library promises them none.
        let lacks_dtype = !self.has_cores && request.operands().any(|it| it.dtype == DType::BF16);
        if lacks_dtype || is_better_portable(request, self.has_cores) {
            return Ok(None);
        }
        let problem = match Problem::new(request) {
            Ok(problem) => problem,
            Err(Misfit::Product) => return Ok(None),
            Err(Misfit::Epilogue(reason)) => {
                return Ok(self.session()?.map(|_| Offer::decline(reason)));
            }
        };
        let Some(session) = self.session()? else { return Ok(None) };
        let has_epilogue = problem.has_epilogue();
        Ok(match Product::new(&session, problem, self.tf32)? {
            Some(product) => Some(Offer::kernel(product)),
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
        let product = (kernel as &dyn Any).downcast_ref::<Product>();
        let product = product
            .ok_or_else(|| Error::invalid_argument("record", "the kernel is another device's"))?;
        // SAFETY: the caller's duties are the same. A recorded launch has its scratch memory.
        unsafe { product.launch_on(launch, stream) }
    }
}
