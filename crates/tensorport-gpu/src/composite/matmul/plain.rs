//! A product of any dtype, one element at a time: for integers, f64 and tiny matrices.

use super::epilogue::{Epilogue, EpilogueExpand};
use super::{Factors, FactorsExpand, Product};
use crate::compile::{Arguments, Shader};
use crate::composite::activation::Extras;
use crate::composite::operand::{Matrices, Matrix};
use crate::composite::rows::{fold_bits, team_for};
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned};
use crate::shader::{Bits, binary, cast, word};
use cubecl::prelude::*;
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, ReduceOp};

/// A greater depth is shared by a team.
const DEPTH_ALONE: usize = 2048;

pub(super) fn run(plan: &mut Plan<'_>, product: &Product) -> Planned {
    let team = team_for(product.sizes()[3], DEPTH_ALONE);
    let mut pass = Pass::new(PlainShader(product.extras()), GROUP_SIZE);
    product.bind(&mut pass, [1; 3]);
    pass.size(team).loads(product.sizes());
    plan.run(pass, product.output.layout.numel().div_ceil(GROUP_SIZE / team))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PlainShader(Extras);

impl Shader for PlainShader {
    fn name(&self) -> &'static str {
        "matmul_plain"
    }

    fn define(&self, scope: &Scope, arguments: &mut Arguments<'_>) {
        let factors = FactorsExpand::take(arguments);
        let epilogue = EpilogueExpand::take(arguments, self.0);
        matmul_plain::expand(scope, &factors, &epilogue, arguments.size());
    }
}

#[cube]
fn element(matrix: &Matrix, row: usize, column: usize, #[comptime] dtype: DType) -> Bits {
    cast(matrix.memory.get(matrix.position(row, column)), matrix.memory.dtype().comptime(), dtype)
}

#[cube]
fn plus(
    sum: Bits,
    term: &ComptimeOption<Matrices>,
    batch: &Sequence<usize>,
    row: usize,
    column: usize,
    #[comptime] dtype: DType,
) -> Bits {
    #[comptime]
    match term {
        ComptimeOption::Some(term) => {
            binary(BinaryOp::Add, sum, element(&term.at(batch), row, column, dtype), dtype)
        }
        ComptimeOption::None => sum,
    }
}

#[cube]
fn matmul_plain(factors: &Factors, epilogue: &Epilogue, team: usize) {
    let count = factors.batches.count * factors.rows * factors.columns;
    let number = min(ABSOLUTE_POS / team, count - 1usize);
    let member = ABSOLUTE_POS % team;
    let column = number % factors.columns;
    let row = number / factors.columns % factors.rows;
    let batch = factors.batches.coordinates(number / factors.columns / factors.rows);
    let left = factors.left.at(&batch);
    let right = factors.right.at(&batch);
    let dtype = comptime![left.memory.format.dtype.compute_dtype()];

    let mut sum = word(0u32);
    for level in range_stepped(member, factors.depth, team) {
        let a = element(&left, row, level, dtype);
        let b = element(&right, column, level, dtype);
        sum = binary(BinaryOp::Add, sum, binary(BinaryOp::Mul, a, b, dtype), dtype);
    }
    sum = fold_bits(sum, team, ReduceOp::Sum, dtype);
    if ABSOLUTE_POS / team < count && member == 0usize {
        sum = plus(sum, &epilogue.bias, &batch, row, column, dtype);
        sum = plus(sum, &epilogue.residual, &batch, row, column, dtype);
        let output = epilogue.output.at(&batch);
        let stored = output.memory.dtype().comptime();
        output.memory.set(output.position(row, column), cast(sum, dtype, stored));
    }
}
