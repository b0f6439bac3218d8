//! What a shader knows of its device, and what CubeCL has no function for.

use crate::{Capabilities, Language};
use cubecl::ir::{ContextExt, dialect::general::ReadScalarOp};
use cubecl::prelude::*;

pub(crate) use call_op::{CallOp, TernaryCallOp};

mod call_op {
    use cubecl::ir::{CanMaterialize, Pure, prelude::*};
    use pliron::builtin::attributes::StringAttr;

    /// A call of a C++ function of one value.
    #[cube_op(
        name = "tensorport.call",
        format = "attr($function, $StringAttr) `(` $0 `)`"
    )]
    #[result_ty(argument)]
    #[op_traits(Pure, CanMaterialize)]
    pub struct CallOp {
        pub input: Value,
        pub function: StringAttr,
    }

    /// A call of a C++ function of three values.
    #[cube_op(
        name = "tensorport.ternary_call",
        format = "attr($function, $StringAttr) `(` $0 `, ` $1 `, ` $2 `)`"
    )]
    #[result_ty(argument)]
    #[op_traits(Pure, CanMaterialize)]
    pub struct TernaryCallOp {
        pub a: Value,
        pub b: Value,
        pub c: Value,
        pub function: StringAttr,
    }
}

/// The device that the shader is being compiled for.
#[cube]
pub(crate) fn target() -> comptime_type!(Capabilities) {
    intrinsic!(|scope| scope.ctx().aux_ty::<Capabilities>().clone())
}

/// Whether the shader goes to a graphics driver, whose floating point keeps few promises.
#[cube]
pub(crate) fn is_wgsl() -> comptime_type!(bool) {
    intrinsic!(|scope| scope.ctx().aux_ty::<Capabilities>().language == Language::Wgsl)
}

/// A word of the block that is passed by value.
#[cube]
pub(crate) fn parameter(#[comptime] at: usize) -> u32 {
    intrinsic!(|scope| {
        let read = ReadScalarOp::new(scope.ctx_mut(), u32::__expand_as_type(scope), at);
        scope.register_with_result(&read).into()
    })
}

/// `word`, though no compiler can tell, and so none simplifies what is done with it.
#[cube]
pub(crate) fn opaque(word: u32) -> u32 {
    word ^ parameter(0usize)
}

/// Calls a function of CUDA or HIP, or of our prelude to them.
#[cube]
pub(crate) fn call<In: CubePrimitive, Out: CubePrimitive>(
    #[comptime] function: &'static str,
    input: In,
) -> Out {
    intrinsic!(|scope| {
        let (ty, input) = (Out::__expand_as_type(scope), input.read_value(scope));
        let call = CallOp::new(scope.ctx_mut(), ty, input, function.to_string());
        scope.register_with_result(&call).into()
    })
}

/// [`call`] for a function of three words.
#[cube]
pub(super) fn call_ternary(#[comptime] function: &'static str, a: u32, b: u32, c: u32) -> u32 {
    intrinsic!(|scope| {
        let ty = u32::__expand_as_type(scope);
        let [a, b, c] = [a, b, c].map(|word| word.read_value(scope));
        let call = TernaryCallOp::new(scope.ctx_mut(), ty, a, b, c, function.to_string());
        scope.register_with_result(&call).into()
    })
}

/// Gathers values, outside a `#[cube]` function.
pub(crate) fn sequence<T: CubeType>(
    scope: &Scope,
    values: impl IntoIterator<Item = T::ExpandType>,
) -> SequenceExpand<T> {
    let mut sequence = Sequence::<T>::__expand_new(scope);
    values
        .into_iter()
        .for_each(|value| sequence.__expand_push_method(scope, value));
    sequence
}
