//! Inputs that broke other tensor libraries, with answers that do not come from the oracle.
//!
//! The families of ops generalise each kind. Those that need a program are in `behaviour`, and
//! those that need much memory in `size`.

use crate::accumulator::Reducer;
use crate::call::Call;
use crate::case::{ALL, Cases, FLOATS, MODEL_FLOATS, NUMBERS, Refusal};
use crate::input::{Input, View, list, mask, x};
use crate::ops::attention::Attention;
use crate::ops::binary::{BinaryCall::*, BinaryOp};
use crate::ops::pool::{PoolCall::*, Resampling};
use crate::ops::reduce::{Reduction, reduce};
use crate::ops::unary::{UnaryCall::*, UnaryOp};
use crate::ops::{assign::AssignCall::*, conv::ConvCall::*, elementwise::ElementwiseCall::*};
use crate::ops::{indexing::IndexingCall::*, matmul::MatMulCall::*, movement::MovementCall::*};
use crate::ops::{norm::NormCall::*, sort::SortCall::*};
use crate::sliding::sliding;
use tensorport_core::DType::*;

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

pub(super) fn add(cases: &mut Cases) {
    shapes(cases);
    numbers(cases);
    windows(cases);
    refusals(cases);
}

fn ones(shape: &[usize]) -> Input {
    x(shape).all(1)
}

fn counting(shape: &[usize]) -> Input {
    x(shape).values(1..=shape.iter().product::<usize>() as i32)
}

fn shapes(cases: &mut Cases) {
    let inputs = [ones(&[3, 1, 2, 4]), ones(&[1, 5, 4, 6])];
    cases
        .add(NUMBERS, "edge-both-broadcast", MatMul, &inputs)
        .gives(&[3, 5, 2, 6], [4]);
    let inputs = [ones(&[2, 1, 2, 1, 2]), ones(&[2, 3])];
    cases
        .add(NUMBERS, "edge-rank-5", MatMul, &inputs)
        .gives(&[2, 1, 2, 1, 3], [2]);

    let inputs = [counting(&[1, 2]), mask(&[2, 2]).values([1, 0, 0, 1])];
    let fill = MaskedFill(9.0);
    cases
        .add(NUMBERS, "edge-smaller-than-mask", fill, &inputs)
        .gives(&[2, 2], [9, 2, 1, 9]);

    let inputs = [list([1, 2]), list([3, 4]).view(View::Offset)];
    cases
        .add(NUMBERS, "edge-offset-view", Stack(1), &inputs)
        .gives(&[2, 2], [1, 3, 2, 4]);
    let inputs = [counting(&[2, 2]), x(&[2, 2]).all(0)];
    let interleaved = [1, 0, 2, 0, 3, 0, 4, 0];
    cases
        .add(NUMBERS, "edge-logical-order", Stack(2), &inputs)
        .gives(&[2, 2, 2], interleaved);
    let inputs = [x(&[2, 2, 2]).values(interleaved).view(View::Permuted)];
    let reshape = Reshape(vec![2, 4]);
    cases
        .add(NUMBERS, "edge-logical-order", reshape, &inputs)
        .gives(&[2, 4], interleaved);

    for (label, lhs, rhs) in [("edge-0-against-1", 0, 1), ("edge-1-against-0", 1, 0)] {
        let inputs = [x(&[lhs]), x(&[rhs])];
        cases
            .add(NUMBERS, label, Binary(BinaryOp::Mul), &inputs)
            .gives(&[0], [0]);
    }
    let inputs = [x(&[2, 3]).all(0), x(&[2, 0])];
    cases
        .add(ALL, "edge-empty-piece", Cat(1), &inputs)
        .gives(&[2, 3], [0]);
    cases
        .add(
            ALL,
            "edge-empty-axis",
            reduce(Reduction::Sum, &[1]),
            &[x(&[2, 0])],
        )
        .gives(&[2], [0]);
    cases
        .add(&[Bool], "edge-all-false", Nonzero, &[list([0, 0, 0])])
        .gives(&[0, 1], [0]);

    let inputs = [x(&[3]).all(0), list([0, 0]).dtype(I64), ones(&[2])];
    let add = Scatter(0, Some(Reducer::Sum));
    cases
        .add(NUMBERS, "edge-repeated-index", add, &inputs)
        .gives(&[3], [2, 0, 0]);
    let inputs = [counting(&[6]), list([0, 2, 4]).dtype(I64), x(&[3]).all(9)];
    let assign = Scatter(0, None);
    cases
        .add(NUMBERS, "edge-neighbours", assign, &inputs)
        .gives(&[6], [9, 2, 9, 4, 9, 6]);

    let inputs = [
        ones(&[1, 1, 2, 4]),
        ones(&[1, 1, 3, 4]),
        ones(&[1, 1, 3, 1]),
    ];
    let inputs = [&inputs[..], &[mask(&[2, 3]).values([0, 0, 0, 1, 0, 1])]].concat();
    let attend = Attention {
        mask: true,
        ..Attention::default()
    };
    cases
        .add(FLOATS, "edge-masked-row", attend, &inputs)
        .gives(&[1, 1, 2, 1], [0, 1]);
}

fn numbers(cases: &mut Cases) {
    let inputs = [x(&[2, 3]).values([1.0, NAN, 3.0, -INFINITY, -INFINITY, -INFINITY])];
    cases
        .add(FLOATS, "edge-nan", reduce(Reduction::Max, &[1]), &inputs)
        .gives(&[2], [NAN, -INFINITY]);
    cases
        .add(FLOATS, "edge-nan", reduce(Reduction::Argmax, &[1]), &inputs)
        .gives(&[2], [1, 0]);
    let inputs = [list([NAN, -1.0, 2.0])];
    cases
        .add(FLOATS, "edge-nan", Clamp(0.0, 1.0), &inputs)
        .gives(&[3], [NAN, 0.0, 1.0]);

    let (tanh, inputs) = (Unary(UnaryOp::Tanh), [list([44, 45, 100, -100])]);
    cases
        .add(FLOATS, "edge-overflow", tanh, &inputs)
        .gives(&[4], [1, 1, 1, -1]);
    let (gelu, inputs) = (
        Unary(UnaryOp::GeluTanh),
        [list([10.5, 15.5, 20.625, -20.0])],
    );
    cases
        .add(FLOATS, "edge-overflow", gelu, &inputs)
        .gives(&[4], [10.5, 15.5, 20.625, 0.0]);

    let (pow, inputs) = (Binary(BinaryOp::Pow), [list([3, 3]), list([1, 19])]);
    cases
        .add(&[I32, U32, I64, U64], "edge-exact", pow, &inputs)
        .gives(&[2], [3, 1_162_261_467]);

    let (fmod, remainder) = (Binary(BinaryOp::Fmod), Binary(BinaryOp::Remainder));
    let (signed, inputs) = (&[I16, I32, I64, F32], [list([-1, -5, -769]), list([768])]);
    cases
        .add(signed, "edge-signed", fmod, &inputs)
        .gives(&[3], [-1, -5, -1]);
    cases
        .add(signed, "edge-signed", remainder.clone(), &inputs)
        .gives(&[3], [767, 763, 767]);
    let inputs = [list([-1e-20, -1.0, 5.0]), list([1.0, INFINITY, -3.0])];
    let extremes = cases.add(
        &[BF16, F32, F64],
        "edge-extremes",
        remainder.clone(),
        &inputs,
    );
    extremes.gives(&[3], [1.0, INFINITY, -1.0]);
    let (low, high) = (i128::from(i64::MIN), i128::from(i64::MAX));
    let inputs = [list([high - 1, low]), list([high, -1])];
    cases
        .add(&[I64], "edge-extremes", remainder, &inputs)
        .gives(&[2], [high - 1, 0]);

    let (softmax, inputs) = (
        Softmax {
            axis: 1,
            log: false,
        },
        [x(&[1, 4096]).all(0)],
    );
    cases
        .add(MODEL_FLOATS, "edge-accumulator", softmax, &inputs)
        .gives(&[1, 4096], [1.0 / 4096.0]);
    cases
        .add(FLOATS, "edge-truncates", Cast(I32), &[list([-10.3])])
        .gives(&[1], [-10]);
    let inputs = [list([1e6 + 1.0, 1e6 + 2.0, 1e6 + 3.0])];
    cases
        .add(
            &[F32, F64],
            "edge-cancellation",
            reduce(Reduction::Var, &[0]),
            &inputs,
        )
        .gives(&[], [1]);
    let masked =
        [x(&[40_000])
            .values((0..40_000).map(|at| if at == 0 { f64::from(f32::MIN) } else { 1.0 }))];
    cases
        .add(
            &[F32],
            "edge-overflow",
            reduce(Reduction::Var, &[0]),
            &masked,
        )
        .gives(&[], [f64::INFINITY]);
}

fn windows(cases: &mut Cases) {
    let conv = |groups| Conv {
        sliding: sliding(2, 1, 0, 1),
        groups,
    };
    let inputs = [counting(&[1, 4, 1, 1]), ones(&[4, 2, 1, 1])];
    cases
        .add(FLOATS, "edge-groups", conv(2), &inputs)
        .gives(&[1, 4, 1, 1], [3, 3, 7, 7]);
    let inputs = [
        counting(&[1, 1, 2, 2]),
        counting(&[1, 1, 2, 2]).view(View::Sliced),
    ];
    cases
        .add(FLOATS, "edge-strided-weight", conv(1), &inputs)
        .gives(&[1, 1, 1, 1], [30]);

    let pool = MaxPool {
        size: vec![2],
        sliding: sliding(1, 2, 1, 1),
        ceil: true,
    };
    cases
        .add(FLOATS, "edge-ceil", pool, &[counting(&[1, 1, 5])])
        .gives(&[1, 1, 3], [1, 3, 5]);

    // In exact arithmetic, these would step to their next sample one output sooner.
    let runs = |lengths: &[usize]| {
        Vec::from_iter(
            (1..)
                .zip(lengths)
                .flat_map(|(sample, &length)| vec![sample; length]),
        )
    };
    let (nearest, inputs) = (
        Resize(vec![82], Resampling::Nearest),
        [counting(&[1, 1, 4])],
    );
    cases
        .add(NUMBERS, "edge-nearest", nearest, &inputs)
        .gives(&[1, 1, 82], runs(&[21, 21, 20, 20]));
    let (exact, inputs) = (
        Resize(vec![61], Resampling::NearestExact),
        [counting(&[1, 1, 2])],
    );
    cases
        .add(NUMBERS, "edge-nearest-exact", exact, &inputs)
        .gives(&[1, 1, 61], runs(&[31, 30]));
}

fn refusals(cases: &mut Cases) {
    let at = |index: i32| list([index]).dtype(I64).shaped(&[1, 1]);
    let mut refuse = |label, refusal, call: Box<dyn Call>, inputs: &[Input]| {
        cases.add(&[F32], label, call, inputs).refused(refusal);
    };
    refuse(
        "edge-index-per-axis",
        Refusal::Index,
        Gather(1).into(),
        &[x(&[2, 3]), at(5)],
    );
    let inputs = [x(&[2, 3]), at(4), x(&[1, 1])];
    refuse(
        "edge-index-per-axis",
        Refusal::Index,
        Scatter(1, None).into(),
        &inputs,
    );

    for dimensions in 1..=3 {
        let shaped = |size: usize| x(&[vec![1, 1], vec![size; dimensions]].concat());
        let sliding = || sliding(dimensions, 2, 0, 2);
        let conv = Conv {
            sliding: sliding(),
            groups: 1,
        };
        refuse(
            "edge-wide-kernel",
            Refusal::Shape,
            conv.into(),
            &[shaped(4), shaped(3)],
        );
        let pool = MaxPool {
            size: vec![3; dimensions],
            sliding: sliding(),
            ceil: false,
        };
        refuse(
            "edge-wide-kernel",
            Refusal::Shape,
            pool.into(),
            &[shaped(4)],
        );
    }
    let add = || Binary(BinaryOp::Add).into();
    refuse("refuses-shapes", Refusal::Shape, add(), &[x(&[0]), x(&[2])]);
    refuse(
        "refuses-shapes",
        Refusal::Shape,
        MatMul.into(),
        &[x(&[2, 3]), x(&[4, 2])],
    );
    refuse(
        "refuses-promotion",
        Refusal::DType,
        add(),
        &[x(&[2]), x(&[2]).dtype(F16)],
    );
    cases
        .add(&[I32], "refuses-integers", Unary(UnaryOp::Exp), &[x(&[2])])
        .refused(Refusal::DType);
}
