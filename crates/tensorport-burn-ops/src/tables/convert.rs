//! Burn's dtypes, scalars and options as ours.

/// The items of an adapter's module that converts Burn's types. That module adds the three in which
/// the releases differ: `filter`, `overhang` and `conv_padding`.
#[macro_export]
macro_rules! conversions {
    () => {
        use burn_backend::ops::GridSamplePaddingMode;
        use burn_backend::tensor::IndexingUpdateOp;
        use burn_backend::{BoolStore, DType as BurnDType, Distribution, ExecutionError, Slice};
        use tensorport_runtime::{DType, Error, GridPadding, ReduceOp, Result, Scalar, Tensor};
        use $crate::{random, shape::Stepped};

        const PAIRS: [(BurnDType, DType); 13] = [
            (BurnDType::F32, DType::F32),
            (BurnDType::I32, DType::I32),
            (BurnDType::Bool(BoolStore::Native), DType::Bool),
            (BurnDType::F16, DType::F16),
            (BurnDType::BF16, DType::BF16),
            (BurnDType::F64, DType::F64),
            (BurnDType::I64, DType::I64),
            (BurnDType::I16, DType::I16),
            (BurnDType::I8, DType::I8),
            (BurnDType::U64, DType::U64),
            (BurnDType::U32, DType::U32),
            (BurnDType::U16, DType::U16),
            (BurnDType::U8, DType::U8),
        ];

        /// The dtype that holds the values of one of Burn's. All of its ways to store a `bool` are one here.
        pub(crate) fn ours(dtype: impl Into<BurnDType>) -> Result<DType> {
            match dtype.into() {
                BurnDType::Flex32 => Ok(DType::F32),
                BurnDType::Bool(_) => Ok(DType::Bool),
                dtype => {
                    let pair = PAIRS.iter().find(|pair| pair.0 == dtype);
                    let reason = || format!("{} is no plain dtype", dtype.name());
                    pair.map(|pair| pair.1)
                        .ok_or_else(|| Error::invalid_argument("dtype", reason()))
                }
            }
        }

        pub(crate) fn burns(dtype: DType) -> Result<BurnDType> {
            let pair = PAIRS.iter().find(|pair| pair.1 == dtype);
            pair.map(|pair| pair.0)
                .ok_or_else(|| Error::invalid_argument("dtype", format!("Burn has no {dtype}")))
        }

        pub(crate) fn scalar(value: burn_backend::Scalar) -> Scalar {
            match value {
                burn_backend::Scalar::Float(value) => value.into(),
                burn_backend::Scalar::Int(value) => value.into(),
                burn_backend::Scalar::UInt(value) => value.into(),
                burn_backend::Scalar::Bool(value) => value.into(),
            }
        }

        pub(crate) fn stepped(slices: &[Slice], x: &Tensor) -> Result<Vec<Stepped>> {
            let resolve = |(axis, slice): (usize, &Slice)| {
                let (range, step) = (slice.to_range(x.size(axis)?), slice.step);
                Ok(Stepped { range, step })
            };
            slices.iter().enumerate().map(resolve).collect()
        }

        pub(crate) fn combination(how: IndexingUpdateOp) -> Option<ReduceOp> {
            match how {
                IndexingUpdateOp::Assign => None,
                IndexingUpdateOp::Add => Some(ReduceOp::Sum),
                IndexingUpdateOp::Mul => Some(ReduceOp::Product),
                IndexingUpdateOp::Min => Some(ReduceOp::Min),
                IndexingUpdateOp::Max => Some(ReduceOp::Max),
            }
        }

        pub(crate) fn distribution(how: Distribution) -> random::Distribution {
            match how {
                Distribution::Default => random::Distribution::Default,
                Distribution::Bernoulli(chance) => random::Distribution::Bernoulli(chance),
                Distribution::Uniform(low, high) => random::Distribution::Uniform(low, high),
                Distribution::Normal(mean, spread) => random::Distribution::Normal(mean, spread),
            }
        }

        pub(crate) fn grid_padding(mode: GridSamplePaddingMode) -> GridPadding {
            match mode {
                GridSamplePaddingMode::Zeros => GridPadding::Zeros,
                GridSamplePaddingMode::Border => GridPadding::Border,
                GridSamplePaddingMode::Reflection => GridPadding::Reflection,
            }
        }

        pub(crate) fn execution_error(error: Error) -> ExecutionError {
            ExecutionError::WithContext {
                reason: error.to_string(),
            }
        }
    };
}
