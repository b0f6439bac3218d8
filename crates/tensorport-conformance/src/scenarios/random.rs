//! Cases whose op, dtype, shapes and layouts all come from the seed.

use crate::accumulator::Reducer;
use crate::array::replaced;
use crate::call::Call;
use crate::case::{ALL, Cases, FLOATS, NUMBERS};
use crate::input::{Input, View, indices, mask, x};
use crate::ops::attention::{Attention, heads};
use crate::ops::binary::{BinaryCall::*, BinaryOp, operands};
use crate::ops::reduce::{ReduceCall::*, Reduction, reduction_input};
use crate::ops::unary::{UnaryCall::*, UnaryOp, in_domain};
use crate::ops::{assign::AssignCall::*, conv::ConvCall::*, indexing::IndexingCall::*};
use crate::ops::{matmul::MatMulCall::*, movement::MovementCall::*, norm::NormCall::*};
use crate::ops::{pool::PoolCall::*, sort::SortCall::*};
use crate::{random::Random, sliding::Sliding};
use tensorport_core::DType;

const CASES_PER_FAMILY: usize = 40;

/// A call, the dtypes that it takes, and its inputs.
type Drawn = (Box<dyn Call>, &'static [DType], Vec<Input>);

pub(super) fn add(cases: &mut Cases, seed: u64) {
    let families: [fn(&mut Random) -> Drawn; 9] = [
        unary, binary, movement, reduction, lines, indexing, matmul, attention, window,
    ];
    let mut random = Random::new(seed, "random cases");
    for number in 0..families.len() * CASES_PER_FAMILY {
        let (call, dtypes, inputs) = families[number % families.len()](&mut random);
        let prefer_single = dtypes.contains(&DType::F32) && random.flip();
        let dtype = if prefer_single {
            DType::F32
        } else {
            random.pick(dtypes)
        };
        let inputs: Vec<_> = inputs
            .into_iter()
            .map(|x| x.view(random.pick(&View::ALL)))
            .collect();
        cases.add(&[dtype], &format!("random-{number}"), call, &inputs);
    }
}

/// A shape of one to five axes and a few thousand elements at most, and one of its axes.
fn shape(random: &mut Random) -> (Vec<usize>, usize) {
    let rank = random.size(1..=5);
    let longest = [700, 70, 17, 8, 5][rank - 1];
    (
        (0..rank).map(|_| random.size(1..=longest)).collect(),
        random.size(0..=rank - 1),
    )
}

/// A shape that broadcasts to `shape`.
fn shrunk(shape: &[usize], random: &mut Random) -> Vec<usize> {
    let kept = &shape[random.size(0..=shape.len()) / 2..];
    kept.iter()
        .map(|&size| random.pick(&[size, size, 1]))
        .collect()
}

fn unary(random: &mut Random) -> Drawn {
    let op = random.pick(UnaryOp::ALL);
    (
        Unary(op).into(),
        op.dtypes(),
        vec![in_domain(op, &shape(random).0)],
    )
}

fn binary(random: &mut Random) -> Drawn {
    let (op, (shape, _)) = (random.pick(BinaryOp::ALL), shape(random));
    let inputs = operands(op, &shrunk(&shape, random), &shrunk(&shape, random));
    (Binary(op).into(), op.dtypes(), inputs.into())
}

fn movement(random: &mut Random) -> Drawn {
    let (shape, axis) = shape(random);
    let length = random.size(0..=shape[axis]);
    let piece = x(&replaced(&shape, axis, length));
    let start = random.size(0..=shape[axis] - length);
    match random.size(0..=3) {
        0 => (
            Permute(random.order(shape.len())).into(),
            ALL,
            vec![x(&shape)],
        ),
        1 => (Cat(axis).into(), ALL, vec![piece, x(&shape)]),
        2 => (
            SliceAssign { axis, start }.into(),
            ALL,
            vec![x(&shape), piece],
        ),
        _ => (
            CopyFrom.into(),
            ALL,
            vec![x(&shape), x(&shrunk(&shape, random))],
        ),
    }
}

fn reduction(random: &mut Random) -> Drawn {
    let (op, (shape, axis)) = (random.pick(Reduction::ALL), shape(random));
    let axes = (0..shape.len())
        .filter(|&other| other == axis || random.flip())
        .collect();
    let call = Reduce(op, axes);
    (call.into(), op.dtypes(), vec![reduction_input(op, &shape)])
}

fn lines(random: &mut Random) -> Drawn {
    let (shape, axis) = shape(random);
    let (input, row) = (x(&shape), x(&shape[shape.len() - 1..]));
    match random.size(0..=4) {
        0 => (Scan(Reducer::Sum, axis).into(), NUMBERS, vec![input]),
        1 => (
            Sort {
                axis,
                descending: random.flip(),
            }
            .into(),
            NUMBERS,
            vec![input],
        ),
        2 => (
            Softmax {
                axis,
                log: random.flip(),
            }
            .into(),
            FLOATS,
            vec![input],
        ),
        3 => (RmsNorm.into(), FLOATS, vec![input, row]),
        _ => (LayerNorm.into(), FLOATS, vec![input, row.clone(), row]),
    }
}

fn indexing(random: &mut Random) -> Drawn {
    let (shape, axis) = shape(random);
    let picked = replaced(&shape, axis, random.size(1..=20));
    let dtype = random.pick(&[DType::I64, DType::I32, DType::U32]);
    let picks = |picked: &[usize]| indices(picked, shape[axis]).dtype(dtype);
    let combine = random.pick(&[None, Some(Reducer::Sum), Some(Reducer::Max)]);
    match random.size(0..=3) {
        0 => (
            IndexSelect(axis).into(),
            ALL,
            vec![x(&shape), picks(&[picked[axis]])],
        ),
        1 => (Gather(axis).into(), ALL, vec![x(&shape), picks(&picked)]),
        _ => (
            Scatter(axis, combine).into(),
            NUMBERS,
            vec![x(&shape), picks(&picked), x(&picked)],
        ),
    }
}

fn matmul(random: &mut Random) -> Drawn {
    let [m, k, n] = [(); 3].map(|()| random.size(1..=70));
    if random.size(0..=2) == 0 {
        return (
            Linear(None).into(),
            FLOATS,
            vec![x(&[m, k]), x(&[n, k]), x(&[n])],
        );
    }
    let batch: Vec<_> = (0..random.size(0..=2))
        .map(|_| random.size(1..=3))
        .collect();
    let operands = [[m, k], [k, n]].map(|last| x(&[&shrunk(&batch, random)[..], &last].concat()));
    (MatMul.into(), NUMBERS, operands.into())
}

fn attention(random: &mut Random) -> Drawn {
    let [batch, groups, sharing] = [(); 3].map(|()| random.size(1..=2));
    let [queries, keys] = [(); 2].map(|()| random.size(1..=40));
    let head_dim = random.pick(&[3, 8, 16, 32, 64]);
    let query_heads = groups * sharing;
    let mut inputs = heads([
        batch,
        query_heads,
        groups,
        queries,
        keys,
        head_dim,
        head_dim,
    ]);
    let [has_mask, causal, lengths] = [(); 3].map(|()| random.flip());
    inputs.extend(has_mask.then(|| mask(&shrunk(&[batch, query_heads, queries, keys], random))));
    inputs.extend(lengths.then(|| indices(&[batch], keys + 1).dtype(DType::I32)));
    let call = Attention {
        mask: has_mask,
        causal,
        lengths,
        ..Attention::default()
    };
    (call.into(), FLOATS, inputs)
}

fn window(random: &mut Random) -> Drawn {
    let dimensions = random.size(1..=3);
    let [size, stride, dilation, extra] = [3, 3, 2, 7].map(|most| {
        (0..dimensions)
            .map(|_| random.size(1..=most))
            .collect::<Vec<_>>()
    });
    let padding = size.iter().map(|size| random.size(0..=size / 2)).collect();
    let space = (0..dimensions).map(|axis| size[axis] * dilation[axis] + extra[axis]);
    let [batch, groups, inputs, outputs] = [2, 2, 3, 3].map(|most| random.size(1..=most));
    let input = x(&[batch, groups * inputs]
        .into_iter()
        .chain(space)
        .collect::<Vec<_>>());
    let weight = |first: usize, second: usize| x(&[&[first, second], &size[..]].concat());
    let (bias, ceil) = (x(&[groups * outputs]), random.flip());
    let output_padding = stride
        .iter()
        .map(|stride| random.size(0..=stride - 1))
        .collect();
    let sliding = Sliding {
        stride,
        padding,
        dilation,
    };
    let (call, inputs): (Box<dyn Call>, _) = match random.size(0..=4) {
        0 => (
            MaxPool {
                size,
                sliding,
                ceil,
            }
            .into(),
            vec![input],
        ),
        1 => {
            let sliding = Sliding {
                dilation: vec![1; dimensions],
                ..sliding
            };
            (
                AvgPool {
                    size,
                    sliding,
                    ceil,
                    count_padding: random.flip(),
                }
                .into(),
                vec![input],
            )
        }
        2 => {
            let call = ConvTranspose {
                sliding,
                output_padding,
                groups,
            };
            (
                call.into(),
                vec![input, weight(groups * inputs, outputs), bias],
            )
        }
        _ => (
            Conv { sliding, groups }.into(),
            vec![input, weight(groups * outputs, inputs), bias],
        ),
    };
    (call, FLOATS, inputs)
}
