//! WGSL.

use crate::Source;
use cubecl::{Compiler, prelude::KernelDefinition};
use cubecl_wgpu::WgslCompiler;

/// CubeCL cannot call `dot4I8Packed`, so kernels keep `dot` for it: see
/// [`dot_bytes`](crate::shader::dot_bytes).
const DOT_BYTES: &str = "fn dot_bytes(a: vec4<u32>, b: vec4<u32>) -> u32 {
    return bitcast<u32>(dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y)
        + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w));
}
";

/// Stands in for `dot4I8Packed` where that is missing.
const DOT_WORDS: &str = "fn dot_words(a: u32, b: u32) -> i32 {
    let to_top = vec4(24u, 16u, 8u, 0u);
    return dot(bitcast<vec4<i32>>(vec4(a) << to_top) >> vec4(24u),
        bitcast<vec4<i32>>(vec4(b) << to_top) >> vec4(24u));
}
";

/// CubeCL declares every buffer as written, which forbids binding one twice, and passes the
/// parameters in one more storage buffer. This declares both as [`Source`] promises.
pub(super) fn emit<const PACKED_DOT: bool>(
    kernel: KernelDefinition,
    source: Source,
) -> Result<Source, String> {
    let shader = WgslCompiler.compile(kernel, &Default::default());
    let shader = shader.map_err(|error| error.to_string())?;
    let mut text = String::new();
    for line in shader.to_string().lines() {
        text += &rewrite(line, &source).unwrap_or_else(|| line.into());
        text.push('\n');
    }
    if text.contains("= dot(") {
        text = text.replace("= dot(", "= dot_bytes(") + DOT_BYTES;
        if !PACKED_DOT {
            text = text.replace("dot4I8Packed", "dot_words") + DOT_WORDS;
        }
    }
    Ok(Source {
        text,
        shared_bytes: shader.shared_memory_size as u32,
        ..source
    })
}

fn rewrite(line: &str, source: &Source) -> Option<String> {
    if let Some((before, rest)) = line.split_once("info_var.scalars_u32[") {
        let (word, after) = rest.split_once(']')?;
        return Some(format!("{before}parameters.word{word}{after}"));
    }
    if line.starts_with("struct info_st ") {
        // An array in a uniform would need 16 bytes for each item.
        let words: Vec<_> = (0..source.parameter_words)
            .map(|at| format!("word{at}: u32"))
            .collect();
        return Some(format!("struct Parameters {{ {} }}", words.join(", ")));
    }
    let (binding, rest) = line.strip_prefix("@group(0) @binding(")?.split_once(')')?;
    let (_, declaration) = rest.split_once('>')?;
    Some(match source.writes.get(binding.parse::<usize>().ok()?) {
        Some(true) => {
            format!("@group(0) @binding({binding}) var<storage, read_write>{declaration}")
        }
        Some(false) => format!("@group(0) @binding({binding}) var<storage, read>{declaration}"),
        None if source.immediate => "var<immediate> parameters: Parameters;".into(),
        None => "@group(1) @binding(0) var<uniform> parameters: Parameters;".into(),
    })
}
