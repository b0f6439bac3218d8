//! Sizes that no data backs take neither memory nor time, and long arguments give short errors.

use crate::support::{floats, plain};
use tensorport_runtime::safetensors::{self, Reader};
use tensorport_runtime::{
    Bindings, DType, Device, Error, Interpolation, PadMode, PoolOptions, Result, Tensor, TensorFact,
};

const VAST: usize = 1 << 40;
const LINEAR: Interpolation = Interpolation::Linear {
    align_corners: false,
};

/// Ones of any shape, stored in one element or in none.
fn ones(shape: impl AsRef<[usize]>) -> Tensor {
    Tensor::ones([], DType::F32, &plain())
        .unwrap()
        .broadcast_to(shape)
        .unwrap()
}

#[test]
fn a_vast_axis_is_not_cut_into_pieces() -> Result<()> {
    for x in [
        Tensor::ones([VAST, 0], DType::F32, &plain())?,
        ones([VAST, 2]),
    ] {
        for pieces in [x.unbind(0), x.split(2, 0), x.chunk(VAST, 0)] {
            assert!(matches!(pieces, Err(Error::InvalidShape { .. })));
        }
        assert_eq!(x.chunk(4, 0)?.len(), 4);
    }
    assert!(matches!(
        ones([0]).chunk(VAST, 0),
        Err(Error::InvalidShape { .. })
    ));
    assert_eq!(ones([0]).chunk(3, 0)?.len(), 3);
    let stored = Tensor::from_slice(&vec![0u8; (1 << 20) + 1], [(1 << 20) + 1], &plain())?;
    assert_eq!(stored.unbind(0)?.len(), stored.numel());
    Ok(())
}

#[test]
fn ops_on_a_vast_empty_tensor_give_their_empty_results() -> Result<()> {
    let x = ones([0, 1, VAST]);
    let results = [
        x.interpolate([VAST - 1], LINEAR),
        x.adaptive_avg_pool([3]),
        x.max_pool1d(&PoolOptions::new(2)),
        x.roll(1, 2),
        x.pad_with(&[(VAST, VAST)], PadMode::Replicate),
        x.repeat([2, 1, 2]),
        x.repeat_interleave(2, 2),
        Tensor::cat(&[&x, &x], 2),
        x.tril(0),
        x.cumsum(2),
        x.argsort(2, false),
        x.softmax(2),
        x.nonzero(),
    ];
    for result in results {
        assert_eq!(result?.to_bytes()?, [0u8; 0]);
    }
    Ok(())
}

#[test]
fn vast_results_and_vast_work_are_refused() -> Result<()> {
    let (x, image, device) = (ones([1 << 50]), ones([1, 1, 2, 2]), plain());
    let folder = tempfile::tempdir().unwrap();
    let unheld = [
        x.to_vec::<f32>().map(drop),
        x.roll(1, 0).map(drop),
        x.nonzero().map(drop),
        safetensors::save(folder.path().join("x"), [("x", &x)]),
        image.pad(&[(0, 1 << 50)], 0).map(drop),
        image.interpolate([1 << 26, 1 << 26], LINEAR).map(drop),
        ones([1 << 50, 0]).sum(1).map(drop),
        Tensor::eye(1 << 25, DType::F32, &device).map(drop),
        Tensor::arange(0, 1i64 << 50, 1, DType::I64, &device).map(drop),
    ];
    for result in unheld {
        assert!(
            matches!(result, Err(Error::OutOfMemory { .. })),
            "{result:?}"
        );
    }
    let padded = PoolOptions::new(1 << 30).padding(1 << 29);
    for result in [
        x.sum(..),
        x.var(0),
        x.argmax(0),
        x.matmul(&x),
        image.max_pool2d(&padded),
    ] {
        assert!(
            matches!(result, Err(Error::InvalidShape { .. })),
            "{result:?}"
        );
    }
    assert_eq!(
        floats(&ones([1, 1, VAST]).adaptive_avg_pool([3])?),
        [1.0; 3]
    );
    Ok(())
}

#[test]
fn a_vast_tensor_prints_briefly() -> Result<()> {
    assert_eq!(ones([1 << 30, 1 << 30]).to_string().lines().count(), 7);
    assert!(ones([2; 30]).to_string().starts_with("[...] (2,2,"));
    assert!(ones([VAST, 0]).to_string().starts_with("[] ("));
    let counted = Tensor::arange(0, 1400, 1, DType::I32, &plain())?
        .reshape([200, 1, 7])?
        .flip(0)?;
    let text = counted.to_string();
    assert!(
        text.starts_with("[[[1393, 1394, 1395, ..., 1397, 1398, 1399]],"),
        "{text}"
    );
    assert!(
        text.contains("[[   0,    1,    2, ...,    4,    5,    6]]] ("),
        "{text}"
    );
    Ok(())
}

#[test]
fn a_long_argument_gives_a_short_error() {
    let (x, sizes, word) = (ones([2, 3]), vec![1usize; 100_000], "é".repeat(100_000));
    let fact = TensorFact::new(sizes.iter().copied(), DType::F32);
    let read = |header: String| {
        let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
        Reader::from_bytes("file", &file)?
            .load(&word, &plain())
            .map(drop)
    };
    let entry = |dtype: &str| {
        format!(r#"{{"{word}": {{"dtype": "{dtype}", "shape": [0], "data_offsets": [1, 1]}}}}"#)
    };
    let results = [
        Tensor::zeros(&sizes, DType::F32, &plain()).map(drop),
        x.reshape(&sizes).map(drop),
        x.reshape(vec![-1; 100_000]).map(drop),
        x.broadcast_to(&sizes).map(drop),
        x.repeat(vec![2; 100_000]).map(drop),
        x.split_with_sizes(&sizes, 0).map(drop),
        x.interpolate(&sizes, LINEAR).map(drop),
        x.layout().permute(&sizes).map(drop),
        ones([1, 1, 4])
            .max_pool1d(&PoolOptions::new(&sizes))
            .map(drop),
        fact.unify(&fact).map(drop),
        fact.bytes(&Bindings::new()).map(drop),
        word.parse::<TensorFact>().map(drop),
        word.parse::<DType>().map(drop),
        Device::open(&word).map(drop),
        Device::open("x".repeat(100_000)).map(drop),
        safetensors::load(&word, &plain()).map(drop),
        safetensors::save("unwritten", [(&word, &x), (&word, &x)]),
        read("{}".into()),
        read(entry("F32")),
        read(entry(&word)),
    ];
    for error in results.map(Result::unwrap_err) {
        let text = format!("{error:?}");
        assert!(
            text.len() < 1000 && text.contains(&error.to_string()),
            "{text}"
        );
    }
    let error = Tensor::zeros(&sizes, DType::F32, &plain())
        .unwrap_err()
        .to_string();
    assert!(
        error.ends_with("a tensor has at most 64 axes, not 100000"),
        "{error}"
    );
}
