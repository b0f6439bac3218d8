//! A request in cuBLASLt's terms: `D = epilogue(op(A) · op(B) + C)`, on column-major matrices.
//!
//! A row-major matrix is the column-major form of its transpose, and `(x · y)ᵀ = yᵀ · xᵀ`. So `A`
//! is the rhs, `B` is the lhs, and the bias runs down the rows of `D`.

use super::api;
use tensorport_core::op::Activation;
use tensorport_core::{DType, Layout, Op, Request};

/// Batch axes that one call cannot stride over cost a call for each entry, up to this many.
const MAX_CALLS: usize = 64;
/// Some of the library's kernels put the batch on an axis of their grid that ends here.
const MAX_BATCH: usize = 65_535;

/// One operand, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Matrix {
    pub(crate) rows: u64,
    pub(crate) columns: u64,
    /// The distance between columns.
    pub(crate) leading: i64,
    pub(crate) transposed: bool,
    pub(crate) batch_stride: i64,
}

impl Matrix {
    /// The transpose of a view with these `(size, stride)` axes, if cuBLASLt can describe it.
    fn transpose_of(rows: (usize, isize), columns: (usize, isize)) -> Option<Self> {
        let stored = |(length, step): (usize, isize), (count, gap): (usize, isize), transposed| {
            let leading = if count == 1 { length as isize } else { gap };
            let fits = [length, count, leading as usize]
                .iter()
                .all(|&size| size <= i32::MAX as usize);
            (fits && (step == 1 || length == 1) && leading >= length as isize).then_some(Self {
                rows: length as u64,
                columns: count as u64,
                leading: leading as i64,
                transposed,
                batch_stride: 0,
            })
        };
        stored(columns, rows, false).or_else(|| stored(rows, columns, true))
    }

    /// The same, for the last two axes of a layout.
    fn of(layout: &Layout) -> Option<Self> {
        let axis = |back: usize| {
            (
                layout.shape()[layout.rank() - back],
                layout.strides()[layout.rank() - back],
            )
        };
        Self::transpose_of(axis(2), axis(1))
    }
}

/// The calls that compute a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) dtype: DType,
    /// `A`, `B`, `C` and `D`. With no residual, `C` is `D` and is never read.
    pub(crate) matrices: [Matrix; 4],
    /// How many GEMMs one call makes.
    pub(crate) batch: usize,
    /// For each call, where the four matrices start in their buffers, in bytes.
    pub(crate) starts: Vec<[u64; 4]>,
    pub(crate) epilogue: u32,
    /// Which input is the bias, and where it starts in its buffer, in bytes.
    pub(crate) bias: Option<(usize, u64)>,
    /// Which input is the residual.
    pub(crate) residual: Option<usize>,
}

/// Why a request is not a [`Problem`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Misfit {
    /// It is no GEMM of floats that cuBLASLt can read.
    Gemm,
    /// The GEMM fits, but not what follows it.
    Epilogue(&'static str),
}

impl Problem {
    /// The bytes of `A`, `B` and `D` in one call.
    pub(crate) fn operand_bytes(&self) -> u64 {
        let [a, b, _, d] = self.matrices.map(|it| it.rows * it.columns);
        (a + b + d).saturating_mul(self.dtype.bytes_for(self.batch) as u64)
    }

    /// The elements of `D` in one call.
    pub(crate) fn results(&self) -> u64 {
        let d = self.matrices[3];
        (d.rows * d.columns).saturating_mul(self.batch as u64)
    }

    pub(crate) fn new(request: &Request) -> Result<Self, Misfit> {
        let ([lhs, rhs, ..], [output]) = (&request.inputs[..], &request.outputs[..]) else {
            return Err(Misfit::Gemm);
        };
        let gemm = |rhs| Self::gemm(output.dtype, [rhs, &lhs.layout, &output.layout]);
        match request.op {
            Op::MatMul => gemm(&rhs.layout).ok_or(Misfit::Gemm),
            Op::Linear {
                bias,
                activation,
                residual,
            } => {
                let weight = rhs.layout.permute(&[1, 0]).map_err(|_| Misfit::Gemm)?;
                let mut problem = gemm(&weight).ok_or(Misfit::Gemm)?;
                problem
                    .add_epilogue(request, bias, activation, residual)
                    .map_err(Misfit::Epilogue)?;
                Ok(problem)
            }
            _ => Err(Misfit::Gemm),
        }
    }

    /// The plain GEMM of these layouts of `A` and `B` into that of `D`.
    fn gemm(dtype: DType, [a, b, d]: [&Layout; 3]) -> Option<Self> {
        api::data_type(dtype)?;
        let layouts = [a, b, d, d];
        let mut matrices = [
            Matrix::of(a)?,
            Matrix::of(b)?,
            Matrix::of(d)?,
            Matrix::of(d)?,
        ];
        let sizes = &d.shape()[..d.rank() - 2];
        let strides = |axis: usize| layouts.map(|layout| layout.strides()[axis]);

        let can_stride = |&axis: &usize| {
            (2..=MAX_BATCH).contains(&sizes[axis])
                && strides(axis).iter().all(|&stride| stride >= 0)
        };
        let strided = (0..sizes.len())
            .filter(can_stride)
            .max_by_key(|&axis| sizes[axis]);
        if let Some(axis) = strided {
            for (matrix, stride) in matrices.iter_mut().zip(strides(axis)) {
                matrix.batch_stride = stride as i64;
            }
        }
        let batch = strided.map_or(1, |axis| sizes[axis]);
        if sizes.iter().product::<usize>() / batch > MAX_CALLS {
            return None;
        }

        let mut starts = vec![layouts.map(Layout::offset)];
        for axis in (0..sizes.len()).filter(|&axis| Some(axis) != strided) {
            let strides = strides(axis);
            let entries = |start: [usize; 4]| {
                (0..sizes[axis] as isize).map(move |entry| {
                    std::array::from_fn(|at| start[at].wrapping_add_signed(entry * strides[at]))
                })
            };
            starts = starts.into_iter().flat_map(entries).collect();
        }
        let in_bytes = |start: [usize; 4]| start.map(|position| dtype.bytes_for(position) as u64);
        let starts = starts.into_iter().map(in_bytes).collect();
        let epilogue = api::EPILOGUE_DEFAULT;
        Some(Self {
            dtype,
            matrices,
            batch,
            starts,
            epilogue,
            bias: None,
            residual: None,
        })
    }

    fn add_epilogue(
        &mut self,
        request: &Request,
        bias: bool,
        activation: Option<Activation>,
        residual: bool,
    ) -> Result<(), &'static str> {
        let dtype = self.dtype;
        let start = |layout: &Layout| dtype.bytes_for(layout.offset()) as u64;
        let mut epilogue = match activation {
            None => 0,
            Some(_) if residual => return Err("cuBLASLt adds a residual before the activation"),
            Some(Activation::GeluTanh) if dtype.is_half() => api::EPILOGUE_GELU,
            // That holds for ReLU too, which the library does not promise to keep a NaN through.
            Some(_) => return Err("cuBLASLt has no exact form of the activation"),
        };
        if bias {
            let layout = &request.inputs[2].layout;
            // No preference tells the heuristic how the bias is aligned.
            if !layout.is_contiguous() || !start(layout).is_multiple_of(16) {
                return Err("cuBLASLt needs a contiguous bias that is aligned to 16 bytes");
            }
            self.bias = Some((2, start(layout)));
            epilogue |= api::EPILOGUE_BIAS;
        }
        if residual {
            let input = 2 + usize::from(bias);
            let layout = &request.inputs[input].layout;
            let matrix = Matrix::of(layout).filter(|matrix| !matrix.transposed);
            self.matrices[2] = matrix.ok_or("cuBLASLt needs a residual with contiguous rows")?;
            self.starts[0][2] = start(layout);
            self.residual = Some(input);
        }
        if epilogue != 0 {
            self.epilogue = epilogue;
        }
        Ok(())
    }

    /// Whether anything follows the GEMM.
    pub(crate) fn has_epilogue(&self) -> bool {
        self.epilogue != api::EPILOGUE_DEFAULT || self.residual.is_some()
    }

    /// The power of two, up to the 256 of a buffer's start, that divides every address at which
    /// one of the four matrices starts.
    pub(crate) fn alignment(&self, matrix: usize) -> u32 {
        let stride = self
            .dtype
            .bytes_for(self.matrices[matrix].batch_stride as usize) as u64;
        1 << self
            .starts
            .iter()
            .fold(256 | stride, |bits, start| bits | start[matrix])
            .trailing_zeros()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tensorport_core::Operand;

    fn dense(shape: &[usize]) -> Layout {
        Layout::dense(shape).unwrap()
    }

    fn problem(op: Op, inputs: &[&Layout], output: &[usize]) -> Result<Problem, Misfit> {
        let operand = |layout: &Layout| Operand::new(DType::F16, layout.clone());
        let inputs = inputs.iter().copied().map(operand).collect();
        Problem::new(&Request::new(op, inputs, vec![operand(&dense(output))]))
    }

    /// For each element of the output, the pairs of positions whose products it sums, as
    /// cuBLASLt's manual defines them.
    fn terms_by_calls(problem: &Problem) -> Vec<(usize, Vec<(usize, usize)>)> {
        let [a, _, _, d] = problem.matrices;
        let k = if a.transposed { a.rows } else { a.columns };
        let mut terms = Vec::new();
        for (start, entry) in problem
            .starts
            .iter()
            .flat_map(|start| (0..problem.batch).map(move |entry| (start, entry)))
        {
            let at = |which: usize, row: u64, column: u64| {
                let matrix = problem.matrices[which];
                let (row, column) = if matrix.transposed {
                    (column, row)
                } else {
                    (row, column)
                };
                assert!(
                    row < matrix.rows
                        && column < matrix.columns
                        && matrix.rows as i64 <= matrix.leading
                );
                let first = start[which] / 2 + entry as u64 * matrix.batch_stride as u64;
                assert_eq!(first * 2 % u64::from(problem.alignment(which)), 0);
                (first + row + column * matrix.leading as u64) as usize
            };
            for (row, column) in (0..d.rows * d.columns).map(|at| (at % d.rows, at / d.rows)) {
                let pairs = (0..k).map(|inner| (at(1, inner, column), at(0, row, inner)));
                terms.push((at(3, row, column), pairs.collect()));
            }
        }
        terms.sort();
        terms
    }

    fn views(shape: [usize; 4]) -> Vec<Layout> {
        let [outer, inner, rows, columns] = shape;
        vec![
            dense(&shape),
            dense(&[outer, inner, columns, rows])
                .permute(&[0, 1, 3, 2])
                .unwrap(),
            dense(&[outer, rows, inner, columns])
                .permute(&[0, 2, 1, 3])
                .unwrap(),
            dense(&[outer, inner, rows, columns + 3])
                .slice(3, 1..columns + 1, 1)
                .unwrap(),
            dense(&[outer, 1, rows, columns])
                .broadcast_to(&shape)
                .unwrap(),
            dense(&shape).flip(1).unwrap(),
        ]
    }

    #[test]
    fn the_calls_sum_the_right_terms_for_every_view() {
        for [m, k, n] in [[2, 3, 4], [1, 3, 4], [2, 1, 4], [2, 3, 1], [1, 1, 1]] {
            for lhs in views([2, 3, m, k]) {
                for rhs in views([2, 3, k, n]) {
                    let problem = problem(Op::MatMul, &[&lhs, &rhs], &[2, 3, m, n]).unwrap();
                    let (x, y): (Vec<_>, Vec<_>) =
                        (lhs.positions().collect(), rhs.positions().collect());
                    let terms = |at: usize| {
                        let (entry, row, column) = (at / (m * n), at / n % m, at % n);
                        let pair = |inner| {
                            (
                                x[(entry * m + row) * k + inner],
                                y[(entry * k + inner) * n + column],
                            )
                        };
                        (at, (0..k).map(pair).collect())
                    };
                    let expected: Vec<_> = (0..6 * m * n).map(terms).collect();
                    assert_eq!(terms_by_calls(&problem), expected, "{lhs:?} {rhs:?}");
                }
            }
        }
    }

    #[test]
    fn matrices_with_no_unit_stride_or_with_overlap_are_left_to_the_portable_kernel() {
        let square = dense(&[1, 4, 4]);
        let flipped = square.flip(1).unwrap();
        let stepped = dense(&[1, 4, 8]).slice(2, 0..8, 2).unwrap();
        let repeated = dense(&[4]).broadcast_to(&[1, 4, 4]).unwrap();
        let windows = dense(&[1, 7]).windows(1, 4, 1).unwrap();
        for view in [flipped, stepped, repeated, windows] {
            assert_eq!(
                problem(Op::MatMul, &[&view, &square], &[1, 4, 4]),
                Err(Misfit::Gemm)
            );
        }
    }

    #[test]
    fn an_epilogue_is_taken_only_where_it_means_the_same() {
        let (x, weight, bias) = (
            dense(&[2, 3]),
            dense(&[4, 3]),
            dense(&[12]).slice(0, 8..12, 1).unwrap(),
        );
        let residual = dense(&[2, 6]).slice(1, 2..6, 1).unwrap();
        let linear = |activation, with_residual| {
            let inputs = [&x, &weight, &bias, &residual];
            let op = Op::Linear {
                bias: true,
                activation,
                residual: with_residual,
            };
            problem(op, &inputs[..3 + usize::from(with_residual)], &[2, 4])
        };
        let plain = linear(None, true).unwrap();
        assert_eq!(
            (plain.epilogue, plain.bias, plain.residual),
            (api::EPILOGUE_BIAS, Some((2, 16)), Some(3))
        );
        assert_eq!(
            (
                plain.matrices[2].leading,
                plain.starts[0][2],
                plain.alignment(2)
            ),
            (6, 4, 4)
        );

        for (activation, residual) in [
            (Activation::GeluTanh, true),
            (Activation::Gelu, false),
            (Activation::Silu, false),
            (Activation::Relu, false),
        ] {
            assert!(matches!(
                linear(Some(activation), residual),
                Err(Misfit::Epilogue(_))
            ));
        }
        let op = Op::Linear {
            bias: true,
            activation: None,
            residual: false,
        };
        let unaligned = dense(&[5]).slice(0, 1..5, 1).unwrap();
        assert!(matches!(
            problem(op, &[&x, &weight, &unaligned], &[2, 4]),
            Err(Misfit::Epilogue(_))
        ));
    }
}
