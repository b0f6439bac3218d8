//! The spellings of attention.

use super::{becomes, compiled, device, examples, is_not, plans};
use tensorport_runtime::{DType, Dim, Pass, Result, Tensor};

const QKV: &[&str] = &["b,4,s,8,f32", "b,4,t,8,f32", "b,4,t,6,f32"];
const PADDED: &[&str] = &[QKV[0], QKV[1], QKV[2], "b,1,1,t,bool"];
const HIDDEN: f64 = f64::NEG_INFINITY;
const LOWEST: f64 = f32::MIN as f64;

fn dots(x: &[Tensor]) -> Result<Tensor> {
    x[0].matmul(&x[1].t()?)
}

fn mix(scores: Tensor, x: &[Tensor]) -> Result<Tensor> {
    scores.softmax(-1)?.matmul(&x[2])
}

fn additive(seen: &Tensor, hidden: f64) -> Result<Tensor> {
    seen.where_cond(&Tensor::zeros([1], DType::F32, seen.device())?, hidden)
}

/// Whether each key comes no later than each query.
fn causal(x: &[Tensor]) -> Result<Tensor> {
    let positions = |of: &Tensor| Tensor::arange_symbolic(&of.dim(2)?, DType::I64, of.device());
    positions(&x[1])?.le(positions(&x[0])?.unsqueeze(1)?)
}

#[test]
fn the_scale_may_be_anywhere() {
    becomes(&["attention"], QKV, |x| mix(dots(x)?, x));
    becomes(&["attention"], QKV, |x| mix(dots(x)?.div(2.8)?, x));
    becomes(&["attention"], QKV, |x| {
        let root = Tensor::full([1], 0.6, DType::F32, x[0].device())?;
        mix(root.mul(&x[0])?.matmul(&x[1].t()?.mul(&root)?)?, x)
    });
    becomes(&["attention"], &["b,s,4,8,f32", QKV[1], QKV[2]], |x| {
        let query = x[0].mul(0.3)?.transpose(1, 2)?;
        mix(query.matmul(&x[1].div(2)?.t()?)?.mul(1.5)?, x)
    });
}

#[test]
fn a_query_that_sees_no_key_keeps_its_result() {
    let unguarded = &["map", "map-reduce", "map", "attention"];
    becomes(unguarded, PADDED, |x| {
        mix(dots(x)?.add(additive(&x[3], HIDDEN)?)?, x)
    });
    becomes(unguarded, PADDED, |x| {
        mix(additive(&x[3], LOWEST)?.add(dots(x)?)?, x)
    });
    becomes(unguarded, PADDED, |x| {
        mix(x[3].where_cond(dots(x)?, HIDDEN)?, x)
    });
    becomes(unguarded, PADDED, |x| {
        mix(
            dots(x)?.mul(40)?.masked_fill(&x[3].logical_not()?, -1e9)?,
            x,
        )
    });
    becomes(&["map", "attention"], PADDED, |x| {
        let weights = dots(x)?.add(additive(&x[3], HIDDEN)?)?.softmax(-1)?;
        weights.isnan()?.where_cond(0, &weights)?.matmul(&x[2])
    });
}

#[test]
fn masks_are_joined() {
    let both = |x: &[Tensor]| {
        let scores = causal(x)?.where_cond(dots(x)?, LOWEST)?;
        mix(scores.add(additive(&x[3], LOWEST)?)?, x)
    };
    for plan in plans(PADDED, both) {
        assert!(
            plan.contains("attention") && !plan.contains("causal"),
            "{plan}"
        );
    }
}

#[test]
fn a_causal_mask_is_not_stored() {
    becomes(&["causal"], QKV, |x| {
        mix(causal(x)?.where_cond(dots(x)?, -1e9)?, x)
    });
    becomes(&["causal"], QKV, |x| {
        mix(dots(x)?.add(additive(&causal(x)?, HIDDEN)?)?, x)
    });
    becomes(&["causal"], QKV, |x| {
        let later = Tensor::ones([1, 1, 9, 9], DType::Bool, x[0].device())?.triu(1)?;
        let later = later.narrow_symbolic(2, &0.into(), &x[0].dim(2)?)?;
        let later = later.narrow_symbolic(3, &0.into(), &x[1].dim(2)?)?;
        mix(dots(x)?.masked_fill(&later, LOWEST)?, x)
    });
    is_not("causal", QKV, |x| {
        let later = Tensor::ones([x[0].size(2)?, x[1].size(2)?], DType::Bool, x[0].device())?;
        mix(dots(x)?.masked_fill(&later.triu(2)?, LOWEST)?, x)
    });
}

#[test]
fn repeated_heads_are_not_copied() {
    becomes(
        &["attention"],
        &[QKV[0], "b,2,t,8,f32", "b,2,t,6,f32"],
        |x| {
            let repeated = |heads: &Tensor| {
                let [b, t, size] = [0, 2, 3].map(|axis| heads.dim(axis).unwrap());
                let dims = [b, 2.into(), 2.into(), t, size];
                heads.unsqueeze(2)?.broadcast_symbolic(&dims)?.flatten(1, 2)
            };
            let flat = repeated(&x[1])?.flatten(0, 1)?.t()?;
            let keys = flat.reshape_symbolic(&[x[1].dim(0)?, 4.into(), 8.into(), x[1].dim(2)?])?;
            x[0].matmul(&keys.mul(0.4)?)?
                .softmax(-1)?
                .matmul(&repeated(&x[2])?)
        },
    );
}

#[test]
fn the_batch_may_have_any_axes() {
    becomes(&["attention"], &["s,8,f32", "t,8,f32", "t,6,f32"], |x| {
        mix(dots(x)?, x)
    });
    becomes(
        &["attention"],
        &["b,s,8,f32", "b,t,8,f32", "b,t,6,f32"],
        |x| mix(dots(x)?, x),
    );
    becomes(
        &["attention"],
        &[QKV[0], "b,1,t,8,f32", "b,1,t,6,f32"],
        |x| mix(dots(x)?, x),
    );
    let facts = &["b,s,4,8,f32", "b,t,4,8,f32", "b,t,4,6,f32", PADDED[3]];
    becomes(&["map", "map-reduce", "map", "attention"], facts, |x| {
        let flat = |at: usize| x[at].transpose(1, 2)?.flatten(0, 1);
        let by_head = |flat: Tensor| {
            let dims: [Dim; 4] = [x[0].dim(0)?, 4.into(), flat.dim(1)?, flat.dim(2)?];
            flat.reshape_symbolic(&dims)
        };
        let scores = by_head(flat(0)?.matmul(&flat(1)?.t()?)?)?.add(additive(&x[3], LOWEST)?)?;
        let mixed = scores.flatten(0, 1)?.softmax(-1)?.matmul(&flat(2)?)?;
        by_head(mixed)?.transpose(1, 2)?.flatten(2, 3)
    });
}

#[test]
fn halves_may_take_their_softmax_in_f32() {
    becomes(
        &["attention"],
        &["b,4,s,8,f16", "b,4,t,8,f16", "b,4,t,6,f16"],
        |x| {
            let weights = dots(x)?.mul(0.3)?.to_dtype(DType::F32)?.softmax(-1)?;
            weights.to_dtype(DType::F16)?.matmul(&x[2])
        },
    );
}

#[test]
fn what_only_looks_like_attention_stays() {
    let stays = |function| is_not("attention", PADDED, function);
    stays(|x| dots(x)?.softmax(-2)?.matmul(&x[2]));
    stays(|x| dots(x)?.softmax(-1)?.softmax(-1)?.matmul(&x[2]));
    stays(|x| dots(x)?.softmax(-1)?.add(1)?.matmul(&x[2]));
    stays(|x| dots(x)?.softmax(-1)?.masked_fill(&x[3], 0)?.matmul(&x[2]));
    stays(|x| mix(x[3].where_cond(dots(x)?, -3)?, x));
    stays(|x| mix(dots(x)?.add(additive(&x[3], -2.0)?)?.mul(2)?, x));
    stays(|x| {
        let weights = dots(x)?.softmax(-1)?;
        Tensor::cat(&[weights.matmul(&x[2])?, weights], 3)
    });
}

#[test]
fn the_pass_can_be_switched_off() -> Result<()> {
    let function = compiled(|x| mix(dots(x)?, x)).without(Pass::Attention);
    let plan = function.plan(&examples(QKV, [2, 3, 4], &device())?)?;
    assert_eq!(plan.kernel_count(), 3);
    Ok(())
}
