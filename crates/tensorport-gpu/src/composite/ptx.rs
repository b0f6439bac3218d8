//! NVIDIA's tensor cores and what feeds them, as inline PTX: `mma`, `ldmatrix` and `cp.async`.
//!
//! CubeCL's own matrix types need the toolkit's headers. Here halves are pairs in a word, and
//! shared memory is addressed in bytes. All 32 threads of a warp must make each call together.

use super::register_tiles::Quad;
use crate::shader::Memory;
use crate::{Capabilities, Language};
use cubecl::ir::{dialect::memory::IndexOp, pliron::value::Value};
use cubecl::prelude::*;
use tensorport_core::DType;

pub(super) const WARP: usize = 32;
/// The halves in one copy of 16 bytes.
pub(super) const VEC_SIZE: usize = 8;

/// Four 8 × 8 matrices of halves. A thread has two neighbours from row `lane / 4` of each.
pub(super) type Fragment = Vector<u32, Const<4>>;

/// Whether the device's tensor cores multiply this dtype.
pub(super) fn has_mma(device: &Capabilities, dtype: DType) -> bool {
    dtype.is_half() && has_tensor_cores(device)
}

/// Whether it has the instructions here, [`mma_bytes`] among them.
pub(super) fn has_tensor_cores(device: &Capabilities) -> bool {
    device.language == Language::Cuda && device.compute_capability >= 80
}

/// An instruction whose inputs are `$1` and so on, or start at `$0` if it has no result.
fn instruction(scope: &Scope, text: impl Into<String>, inputs: &[Value]) -> BuildAsmExpand {
    inputs
        .iter()
        .fold(BuildAsmExpand::new(text.into()), |asm, &input| {
            asm.push_input(
                scope,
                NativeExpand::<u32>::from(input),
                InputKind::In,
                RegSpec::Inferred,
            )
        })
}

fn result_of<T: CubePrimitive>(scope: &Scope, asm: BuildAsmExpand) -> NativeExpand<T> {
    let slot = NativeExpand::<T>::from(scope.create_local_mut(T::__expand_as_type(scope), None));
    asm.push_output(scope, &slot, RegSpec::Inferred)
        .register(scope);
    slot.read_value(scope).into()
}

/// The address of new shared memory.
#[cube]
pub(super) fn reserve(#[comptime] bytes: usize) -> u32 {
    let memory = Shared::<[Fragment]>::new_slice(bytes / 16);
    shared_address(&memory[0usize])
}

#[cube]
fn shared_address(first: &Fragment) -> u32 {
    intrinsic!(|scope| {
        let text = "{ .reg .u64 wide; cvta.to.shared.u64 wide, $1; cvt.u32.u64 $0, wide; }";
        result_of(scope, instruction(scope, text, &[first.value(scope)]))
    })
}

/// Starts to copy a vector of 16 bytes, or to write zeros if not `present`.
/// One that this group reads `again` is kept in the L1 cache.
#[cube]
pub(super) fn start_copy(
    to: u32,
    from: &Memory,
    position: usize,
    present: bool,
    #[comptime] again: bool,
) {
    let vector =
        (from.offset + select(present, position, 0usize)) / comptime![from.format.vec_size];
    copy_bytes(
        to,
        comptime![from.format.binding],
        vector,
        select(present, 16u32, 0u32),
        again,
    );
}

#[cube]
fn copy_bytes(
    to: u32,
    #[comptime] binding: usize,
    vector: usize,
    bytes: u32,
    #[comptime] again: bool,
) {
    intrinsic!(|scope| {
        let (array, vector) = (scope.kernel_arg(binding), vector.read_value(scope));
        let from = IndexOp::maybe_checked(scope.ctx_mut(), array, vector, false);
        let from = scope.register_with_result(&from);
        let inputs = [to.read_value(scope), from, bytes.read_value(scope)];
        let cache = if again { "ca" } else { "cg" };
        let text = format!("cp.async.{cache}.shared.global [$0], [$1], 16, $2;");
        instruction(scope, text, &inputs).register(scope)
    })
}

/// Waits until every thread of the group is here, and all of their copies have arrived.
#[cube]
pub(super) fn finish_copies() {
    wait_for_own_copies();
    sync_cube();
}

#[cube]
fn wait_for_own_copies() {
    intrinsic!(|scope| instruction(scope, "cp.async.wait_all;", &[]).register(scope))
}

/// [`Memory::load_words`] for a vector of 16 bytes that is read only once, and so should push
/// nothing else out of the caches.
#[cube]
pub(super) fn load_once(from: &Memory, position: usize) -> Sequence<u32> {
    let vector = (from.offset + position) / comptime![from.format.vec_size];
    let loaded = load_evict_first(comptime![from.format.binding], vector);
    let mut words = Sequence::<u32>::new();
    #[unroll]
    for word in 0..4usize {
        words.push(loaded.extract(word));
    }
    words
}

#[cube]
fn load_evict_first(#[comptime] binding: usize, vector: usize) -> Fragment {
    intrinsic!(|scope| {
        let (array, vector) = (scope.kernel_arg(binding), vector.read_value(scope));
        let from = IndexOp::maybe_checked(scope.ctx_mut(), array, vector, false);
        let from = scope.register_with_result(&from);
        let text = "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; \
            ld.global.L1::no_allocate.L2::cache_hint.v4.u32 $0, [$1], policy; }";
        result_of(scope, instruction(scope, text, &[from]))
    })
}

/// Writes two neighbours to shared memory.
#[cube]
pub(super) fn store_pair(to: u32, first: f32, second: f32) {
    intrinsic!(|scope| {
        let inputs = [
            to.read_value(scope),
            first.read_value(scope),
            second.read_value(scope),
        ];
        instruction(scope, "st.shared.v2.f32 [$0], {$1, $2};", &inputs).register(scope)
    })
}

/// Reads 1 or 4 neighbours from shared memory.
#[cube]
pub(super) fn load_floats(from: u32, #[comptime] vec_size: usize) -> Array<f32> {
    let mut values = Array::<f32>::new(vec_size);
    if vec_size == 4usize {
        let quad = load_shared::<Quad>(from, "ld.shared.v4.f32 $0, [$1];");
        #[unroll]
        for i in 0..vec_size {
            values[i] = quad.extract(i);
        }
    } else {
        values[0usize] = load_shared::<f32>(from, "ld.shared.f32 $0, [$1];");
    }
    values
}

#[cube]
pub(super) fn load_word(from: u32) -> u32 {
    load_shared::<u32>(from, "ld.shared.b32 $0, [$1];")
}

#[cube]
fn load_shared<T: CubePrimitive>(from: u32, #[comptime] text: &'static str) -> T {
    intrinsic!(|scope| result_of(scope, instruction(scope, text, &[from.read_value(scope)])))
}

/// The four words of a vector, or zeros if it is not `present`.
#[cube]
pub(super) fn fragment_of(words: &Sequence<u32>, present: bool) -> Fragment {
    let mut vector = Fragment::new(0u32);
    #[unroll]
    for word in 0..4usize {
        vector.insert(word, select(present, words[word], 0u32));
    }
    vector
}

/// Reads four matrices. Thread `8 × i + j` gives the address of row `j` of matrix `i`.
#[cube]
pub(super) fn load_fragment(row: u32, #[comptime] transposed: bool) -> Fragment {
    intrinsic!(|scope| {
        let turn = if transposed { ".trans" } else { "" };
        let text = format!("ldmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 $0, [$1];");
        result_of(scope, instruction(scope, text, &[row.read_value(scope)]))
    })
}

/// Adds `lhs` (16 × 16) times one half of `rhs` (16 × 8) to `sums[at..at + 4]`, which stand for
/// columns `lane % 4 × 2` and the next, in row `lane / 4` and then in the row 8 below.
#[cube]
pub(super) fn multiply_add(
    sums: &mut Array<f32>,
    #[comptime] at: usize,
    lhs: Fragment,
    rhs: Fragment,
    #[comptime] half: usize,
    #[comptime] dtype: DType,
) {
    let mut before = Quad::new(0f32);
    #[unroll]
    for i in 0..4usize {
        before.insert(i, sums[at + i]);
    }
    let after = mma(
        lhs,
        rhs.extract(2 * half),
        rhs.extract(2 * half + 1),
        before,
        dtype,
    );
    #[unroll]
    for i in 0..4usize {
        sums[at + i] = after.extract(i);
    }
}

/// How far below and beside its first sum a thread's sum at this position stands, where those of
/// each 16 rows of `width` columns come together.
pub(super) fn accumulator_coord(at: usize, width: usize) -> (usize, usize) {
    let (band, eighth) = (at / 4 / (width / 8), at / 4 % (width / 8));
    (16 * band + at % 4 / 2 * 8, 8 * eighth + at % 2)
}

#[cube]
fn mma(lhs: Fragment, near: u32, far: u32, sums: Quad, #[comptime] dtype: DType) -> Quad {
    intrinsic!(|scope| {
        let text = format!(
            "mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32 $0, $1, {{$2, $3}}, $4;"
        );
        let [near, far] = [near, far].map(|word| word.read_value(scope));
        let inputs = [lhs.read_value(scope), near, far, sums.read_value(scope)];
        result_of(scope, instruction(scope, text, &inputs).nomem())
    })
}

/// Adds 16 × 8 floats times 8 × 8 to `sums`, which stand as those of [`multiply_add`] do. A thread
/// has `lane % 4` along k and the one 4 further on: of row `lane / 4` and the row 8 below, and of
/// column `lane / 4`.
#[cube]
pub(super) fn mma_tf32(lhs: Fragment, near: u32, far: u32, sums: Quad) -> Quad {
    intrinsic!(|scope| {
        let text = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 $0, $1, {$2, $3}, $4;";
        let [near, far] = [near, far].map(|word| word.read_value(scope));
        let inputs = [lhs.read_value(scope), near, far, sums.read_value(scope)];
        result_of(scope, instruction(scope, text, &inputs).nomem())
    })
}

/// The sums of [`mma_bytes`], which stand as those of [`multiply_add`] do.
pub(super) type Dots = Vector<i32, Const<4>>;

/// Adds 16 × 16 signed bytes times 16 × 8 to `sums`. A thread has the four bytes from
/// `lane % 4 × 4` on along k: of row `lane / 4`, of the row 8 below, and of column `lane / 4`.
#[cube]
pub(super) fn mma_bytes(upper: u32, lower: u32, rhs: u32, sums: Dots) -> Dots {
    intrinsic!(|scope| {
        let text = "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 $0, {$1, $2}, {$3}, $4;";
        let [upper, lower, rhs] = [upper, lower, rhs].map(|word| word.read_value(scope));
        let inputs = [upper, lower, rhs, sums.read_value(scope)];
        result_of(scope, instruction(scope, text, &inputs).nomem())
    })
}

/// Rounds two neighbours to halves.
#[cube]
pub(super) fn pack(first: f32, second: f32, #[comptime] dtype: DType) -> u32 {
    intrinsic!(|scope| {
        let inputs = [second, first].map(|value| value.read_value(scope));
        let text = format!("cvt.rn.{dtype}x2.f32 $0, $1, $2;");
        result_of(scope, instruction(scope, text, &inputs).nomem().pure())
    })
}

/// `2ˣ` in one instruction, to two units in the last place.
#[cube]
pub(super) fn exp2(x: f32) -> f32 {
    intrinsic!(|scope| {
        let asm = instruction(scope, "ex2.approx.ftz.f32 $0, $1;", &[x.read_value(scope)]);
        result_of(scope, asm.nomem().pure())
    })
}
