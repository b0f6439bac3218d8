//! A graph that a release saved opens whole, and computes what it did.

use crate::support::{floats, plain};
use std::collections::BTreeMap;
use tensorport_runtime::{
    AttentionOptions, ConvOptions, DType, Generator, Graph, Module, PoolOptions, Result, Tensor,
};

/// What `graph-v1.json` was traced from. It uses each view, and each family of ops.
fn traced(x: &Tensor, weight: &Tensor) -> Result<Vec<Tensor>> {
    let (row, filter) = (weight.select(0, 1)?, weight.unsqueeze(2)?);
    let y = x
        .linear(weight, Some(&row))?
        .gelu()?
        .layer_norm(Some(&row), None, 1e-5)?;
    let order = y.argsort(1, true)?;
    let heads = y.unsqueeze(0)?.unsqueeze(0)?;
    let half = row.narrow(0, 0, 2)?;
    let causal = AttentionOptions::new().causal(true);
    let image = y
        .broadcast_symbolic(&[4.into(), x.dim(0)?, 4.into()])?
        .transpose(0, 1)?;
    let options = ConvOptions::new();
    Ok(vec![
        y.matmul(weight)?
            .softmax(1)?
            .cumsum(0)?
            .flip(1)?
            .contiguous()?,
        y.gather(1, &order)?.scatter_add(1, &order, x)?.sum(1)?,
        heads
            .rope(&half, &half)?
            .attention(&heads, &heads, &causal)?,
        image
            .conv1d(&filter, None, &options)?
            .max_pool1d(&PoolOptions::new(2))?,
        image.conv_transpose1d(&filter, None, &options)?.var(2)?,
        y.gt(0)?.where_cond(&y, 0.5)?.topk(2, 1, true)?.0,
        y.argmax(1)?.to_dtype(DType::F32)?,
        Tensor::cat(&[x, &y], 1)?.slice_scatter(x, 1, .., 2)?,
    ])
}

#[test]
fn version_1() -> Result<()> {
    let stored = include_str!("graph-v1.json");
    let graph: Graph = serde_json::from_str(stored).unwrap();
    let (device, random) = (plain(), Generator::new(1));
    let x = random.randn([3, 4], DType::F32, &device)?;
    let weight = random.randn([4, 4], DType::F32, &device)?;
    let expected = traced(&x, &weight)?;
    let module = Module::new(graph, &BTreeMap::from([("weight".into(), weight)]), &device)?;
    let found = module.compile().call([x])?;
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found.shape(), expected.shape());
        assert!(
            floats(found)
                .iter()
                .zip(floats(expected))
                .all(|(a, b)| (a - b).abs() < 1e-4)
        );
    }
    Ok(())
}
