//! Cases whose op, dtype, shapes and layouts all come from the seed.

use super::{attention::heads, elementwise, folds};
use crate::array::replaced;
use crate::call::{Attention, Binary, Call, Fold, Reduction, Sliding, Unary};
use crate::case::{ALL, Cases, FLOATS, NUMBERS};
use crate::input::{Input, View, indices, mask, x};
use crate::random::Random;
use tensorport_core::DType;

const CASES_PER_FAMILY: usize = 40;

/// A call, the dtypes that it takes, and its inputs.
type Drawn = (Call, &'static [DType], Vec<Input>);

pub(super) fn add(cases: &mut Cases, seed: u64) {
    let families: [fn(&mut Random) -> Drawn; 9] =
        [unary, binary, movement, reduction, lines, indexing, matmul, attention, window];
    let mut random = Random::new(seed, "random cases");
    for number in 0..families.len() * CASES_PER_FAMILY {
        let (call, dtypes, inputs) = families[number % families.len()](&mut random);
        let prefer_single = dtypes.contains(&DType::F32) && random.flip();
        let dtype = if prefer_single { DType::F32 } else { random.pick(dtypes) };
        let inputs: Vec<_> = inputs.into_iter().map(|x| x.view(random.pick(&View::ALL))).collect();
        cases.add(&[dtype], &format!("random-{number}"), call, &inputs);
    }
}

/// A shape of one to five axes and a few thousand elements at most, and one of its axes.
fn shape(random: &mut Random) -> (Vec<usize>, usize) {
    let rank = random.size(1..=5);
    let longest = [700, 70, 17, 8, 5][rank - 1];
    ((0..rank).map(|_| random.size(1..=longest)).collect(), random.size(0..=rank - 1))
}

/// A shape that broadcasts to `shape`.
fn shrunk(shape: &[usize], random: &mut Random) -> Vec<usize> {
    let kept = &shape[random.size(0..=shape.len()) / 2..];
    kept.iter().map(|&size| random.pick(&[size, size, 1])).collect()
}

fn unary(random: &mut Random) -> Drawn {
    let op = random.pick(Unary::ALL);
    (Call::Unary(op), op.dtypes(), vec![elementwise::in_domain(op, &shape(random).0)])
}

fn binary(random: &mut Random) -> Drawn {
    let (op, (shape, _)) = (random.pick(Binary::ALL), shape(random));
    let inputs = elementwise::operands(op, &shrunk(&shape, random), &shrunk(&shape, random));
    (Call::Binary(op), op.dtypes(), inputs.into())
}

fn movement(random: &mut Random) -> Drawn {
    let (shape, axis) = shape(random);
    let length = random.size(0..=shape[axis]);
    let piece = x(&replaced(&shape, axis, length));
    let start = random.size(0..=shape[axis] - length);
    match random.size(0..=3) {
        0 => (Call::Permute(random.order(shape.len())), ALL, vec![x(&shape)]),
        1 => (Call::Cat(axis), ALL, vec![piece, x(&shape)]),
        2 => (Call::SliceAssign { axis, start }, ALL, vec![x(&shape), piece]),
        _ => (Call::CopyFrom, ALL, vec![x(&shape), x(&shrunk(&shape, random))]),
    }
}

fn reduction(random: &mut Random) -> Drawn {
    let (op, (shape, axis)) = (random.pick(Reduction::ALL), shape(random));
    let axes = (0..shape.len()).filter(|&other| other == axis || random.flip()).collect();
    let call = Call::Reduce(op, axes);
    (call, op.dtypes(), vec![folds::telling(op, &shape)])
}

fn lines(random: &mut Random) -> Drawn {
    let (shape, axis) = shape(random);
    let (input, row) = (x(&shape), x(&shape[shape.len() - 1..]));
    match random.size(0..=4) {
        0 => (Call::Scan(Fold::Sum, axis), NUMBERS, vec![input]),
        1 => (Call::Sort { axis, descending: random.flip() }, NUMBERS, vec![input]),
        2 => (Call::Softmax { axis, log: random.flip() }, FLOATS, vec![input]),
        3 => (Call::RmsNorm, FLOATS, vec![input, row]),
        _ => (Call::LayerNorm, FLOATS, vec![input, row.clone(), row]),
    }
}

fn indexing(random: &mut Random) -> Drawn {
    let (shape, axis) = shape(random);
    let picked = replaced(&shape, axis, random.size(1..=20));
    let dtype = random.pick(&[DType::I64, DType::I32, DType::U32]);
    let picks = |picked: &[usize]| indices(picked, shape[axis]).dtype(dtype);
    let combine = random.pick(&[None, Some(Fold::Sum), Some(Fold::Max)]);
    match random.size(0..=3) {
        0 => (Call::IndexSelect(axis), ALL, vec![x(&shape), picks(&[picked[axis]])]),
        1 => (Call::Gather(axis), ALL, vec![x(&shape), picks(&picked)]),
        _ => (Call::Scatter(axis, combine), NUMBERS, vec![x(&shape), picks(&picked), x(&picked)]),
    }
}

fn matmul(random: &mut Random) -> Drawn {
    let [m, k, n] = [(); 3].map(|()| random.size(1..=70));
    if random.size(0..=2) == 0 {
        return (Call::Linear(None), FLOATS, vec![x(&[m, k]), x(&[n, k]), x(&[n])]);
    }
    let batch: Vec<_> = (0..random.size(0..=2)).map(|_| random.size(1..=3)).collect();
    let operands = [[m, k], [k, n]].map(|last| x(&[&shrunk(&batch, random)[..], &last].concat()));
    (Call::MatMul, NUMBERS, operands.into())
}

fn attention(random: &mut Random) -> Drawn {
    let [batch, groups, sharing] = [(); 3].map(|()| random.size(1..=2));
    let [queries, keys] = [(); 2].map(|()| random.size(1..=40));
    let depth = random.pick(&[3, 8, 16, 32, 64]);
    let query_heads = groups * sharing;
    let mut inputs = heads([batch, query_heads, groups, queries, keys, depth, depth]);
    let [has_mask, causal, lengths] = [(); 3].map(|()| random.flip());
    inputs.extend(has_mask.then(|| mask(&shrunk(&[batch, query_heads, queries, keys], random))));
    inputs.extend(lengths.then(|| indices(&[batch], keys + 1).dtype(DType::I32)));
    (Call::Attention(Attention { mask: has_mask, causal, lengths, scale: None }), FLOATS, inputs)
}

fn window(random: &mut Random) -> Drawn {
    let dimensions = random.size(1..=3);
    let [size, stride, dilation, extra] =
        [3, 3, 2, 7].map(|most| (0..dimensions).map(|_| random.size(1..=most)).collect::<Vec<_>>());
    let padding = size.iter().map(|size| random.size(0..=size / 2)).collect();
    let space = (0..dimensions).map(|axis| size[axis] * dilation[axis] + extra[axis]);
    let [batch, groups, inputs, outputs] = [2, 2, 3, 3].map(|most| random.size(1..=most));
    let input = x(&[batch, groups * inputs].into_iter().chain(space).collect::<Vec<_>>());
    let weight = |first: usize, second: usize| x(&[&[first, second], &size[..]].concat());
    let (bias, ceil) = (x(&[groups * outputs]), random.flip());
    let output_padding = stride.iter().map(|stride| random.size(0..=stride - 1)).collect();
    let sliding = Sliding { stride, padding, dilation };
    let (call, inputs) = match random.size(0..=4) {
        0 => (Call::MaxPool { size, sliding, ceil }, vec![input]),
        1 => {
            let sliding = Sliding { dilation: vec![1; dimensions], ..sliding };
            (Call::AvgPool { size, sliding, ceil, count_padding: random.flip() }, vec![input])
        }
        2 => {
            let call = Call::ConvTranspose { sliding, output_padding, groups };
            (call, vec![input, weight(groups * inputs, outputs), bias])
        }
        _ => (Call::Conv { sliding, groups }, vec![input, weight(groups * outputs, inputs), bias]),
    };
    (call, FLOATS, inputs)
}
