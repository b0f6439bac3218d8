//! The float ops of `com.microsoft`, against the tensor ops that they stand for.

use crate::seeded::{Case, assert_near, noise};
use crate::text::cpu;
use tensorport_runtime::{AttentionOptions, Result, Tensor};

fn ints(values: &[i32]) -> Tensor {
    Tensor::from_slice(values, [values.len()], &cpu()).unwrap()
}

/// `[batch, tokens, heads × 8]` as `[batch, heads, tokens, 8]`.
fn heads(x: &Tensor) -> Result<Tensor> {
    x.reshape([x.size(0)?, x.size(1)?, x.size(2)? / 8, 8])?
        .transpose(1, 2)
}

fn merged(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

const DECODER: &str = "qkv:f32[batch,new,64] k:f32[batch,2,past,8] v:f32[batch,2,past,8] \
    lengths:i32[batch] mask:f32[total] -> y keys values
    total = Shape mask
    y keys values = com.microsoft.GroupQueryAttention qkv _ _ k v lengths total cos sin \
    num_heads=4 kv_num_heads=2 do_rotary=1 local_window_size=5 softcap=2.0";

#[test]
fn a_decoder_with_a_growing_cache_gives_what_one_pass_does_and_is_not_traced_again() -> Result<()> {
    let (qkv, cos, sin) = (noise([2, 12, 64]), noise([12, 4]), noise([12, 4]));
    let parts = heads(&qkv)?.split_with_sizes([4, 2, 2], 1)?;
    let (query, key) = (parts[0].rope(&cos, &sin)?, parts[1].rope(&cos, &sin)?);
    let options = AttentionOptions::new().causal(true).window(5).softcap(2.0);
    let expected = merged(&query.attention(&key, &parts[2], &options)?)?;

    let case = Case::new(DECODER, &[("cos", &cos), ("sin", &sin)])?;
    let (mut cache, mut traces) = (vec![noise([2, 2, 0, 8]); 2], Vec::new());
    for (past, new) in [(0, 4), (4, 3), (7, 1), (8, 1), (9, 1), (10, 1), (11, 1)] {
        let (lengths, mask) = (ints(&[(past + new - 1) as i32; 2]), noise([past + new]));
        cache = case.run(&[
            &qkv.narrow(1, past, new)?,
            &cache[0],
            &cache[1],
            &lengths,
            &mask,
        ])?;
        assert_near(&cache.remove(0), &expected.narrow(1, past, new)?, 1e-5);
        traces.push(case.model.traces());
    }
    assert_near(&cache[0], &key, 1e-6);
    assert_eq!(traces.last(), Some(&traces[2]));
    Ok(())
}

#[test]
fn each_sequence_is_written_at_its_own_length_and_none_beyond_the_cache() -> Result<()> {
    let (cos, sin) = (noise([12, 4]), noise([12, 4]));
    let case = Case::new(DECODER, &[("cos", &cos), ("sin", &sin)])?;
    let (qkv, cache, mask) = (noise([2, 1, 64]), noise([2, 2, 9, 8]), noise([7]));
    let both = case.run(&[&qkv, &cache, &cache, &ints(&[6, 2]), &mask])?;
    assert_eq!(both[1].shape(), cache.shape());
    for (at, past) in [6, 2].into_iter().enumerate() {
        let (own, qkv) = (
            cache.narrow(0, at, 1)?.narrow(2, 0, past)?,
            qkv.narrow(0, at, 1)?,
        );
        let alone = case.run(&[&qkv, &own, &own, &ints(&[past as i32]), &noise([past + 1])])?;
        assert_near(&both[0].narrow(0, at, 1)?, &alone[0], 1e-5);
        assert_near(
            &both[2].narrow(0, at, 1)?.narrow(2, 0, past + 1)?,
            &alone[2],
            0.0,
        );
    }
    let error = case
        .run(&[&qkv, &cache, &cache, &ints(&[9, 2]), &mask])
        .unwrap_err();
    assert!(error.to_string().contains("out of range"), "{error}");
    Ok(())
}

#[test]
fn every_form_of_a_mask_hides_the_same_keys() -> Result<()> {
    let (x, weight, bias) = (noise([2, 3, 16]), noise([16, 48]), noise([48]));
    let parts = heads(&x.matmul(&weight)?.add(&bias)?)?.chunk(3, 1)?;
    let (ends, padding) = (ints(&[3, 2]), ints(&[1, 1, 1, 1, 1, 0]).reshape([2, 3])?);
    let options = AttentionOptions::new().lengths(&ends);
    let expected = merged(&parts[0].attention(&parts[1], &parts[2], &options)?)?;
    for nodes in [
        "y = com.microsoft.Attention x w b mask num_heads=2",
        "p = MatMul x w; q k v = Split p axis=2 num_outputs=3
         y = com.microsoft.MultiHeadAttention q k v b mask num_heads=2",
    ] {
        let case = Case::new(
            &format!("x mask -> y; {nodes}"),
            &[("w", &weight), ("b", &bias)],
        )?;
        let each_query = padding.unsqueeze(1)?.broadcast_to([2, 3, 3])?;
        for mask in [&ends, &ints(&[3, 2, 0, 0]), &padding, &each_query] {
            assert_near(&case.run(&[&x, mask])?[0], &expected, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn fused_ops_give_what_their_parts_do() -> Result<()> {
    let (x, skip, g, b) = (noise([2, 3, 8]), noise([2, 3, 8]), noise([8]), noise([8]));
    let (table, sum) = (noise([9, 4]), x.add(&skip)?.add(&b)?);
    let angles = table.narrow(0, 5, 3)?;
    for (node, expected) in [
        (
            "SkipLayerNormalization x skip g g b",
            sum.layer_norm(Some(&g), Some(&g), 1e-12)?,
        ),
        (
            "SkipSimplifiedLayerNormalization x skip g b",
            sum.rms_norm(Some(&g), 1e-12)?,
        ),
        (
            "SimplifiedLayerNormalization x g epsilon=0.5",
            x.rms_norm(Some(&g), 0.5)?,
        ),
        ("FastGelu x b", x.add(&b)?.gelu_tanh()?),
        ("BiasGelu x b", x.add(&b)?.gelu()?),
        ("QuickGelu x", x.mul(1.702)?.sigmoid()?.mul(&x)?),
        (
            "FusedMatMul x skip transB=1 alpha=0.5",
            x.matmul(&skip.transpose(1, 2)?)?.mul(0.5)?,
        ),
        (
            "RotaryEmbedding x [5] t t interleaved=1",
            x.rope_interleaved(&angles, &angles)?,
        ),
    ] {
        let text = format!("x skip -> y; y = com.microsoft.{node}");
        let case = Case::new(&text, &[("g", &g), ("b", &b), ("t", &table)])?;
        assert_near(&case.run(&[&x, &skip])?[0], &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn what_is_not_implemented_is_refused_by_name() -> Result<()> {
    for (outputs, node, name) in [
        (
            "y",
            "GroupQueryAttention x sliding_window_cache=1",
            "attribute `sliding_window_cache=1`",
        ),
        (
            "y",
            "GroupQueryAttention x k_quant_type=PER_TENSOR",
            "`k_quant_type=PER_TENSOR`",
        ),
        ("y", "Attention x x do_rotary=1", "attribute `do_rotary=1`"),
        (
            "y",
            "MultiHeadAttention x x x num_heads=1 later=2",
            "attribute `later=2`",
        ),
        (
            "y",
            "MultiHeadAttention x x x _ _ _ _ _ _ x",
            "input `cache_indirection`",
        ),
        ("z y", "SkipLayerNormalization x x x", "output `mean`"),
    ] {
        let case = Case::new(&format!("x -> y; {outputs} = com.microsoft.{node}"), &[])?;
        let error = case.run(&[&noise([1, 3, 3])]).unwrap_err().to_string();
        assert!(
            error.contains(name) && error.contains("is not supported"),
            "{error}"
        );
    }
    Ok(())
}
