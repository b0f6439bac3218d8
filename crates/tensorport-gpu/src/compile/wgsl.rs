//! WGSL.

use crate::Source;
use cubecl::{Compiler, prelude::KernelDefinition};
use cubecl_wgpu::WgslCompiler;

/// CubeCL declares every buffer as written, which forbids binding one twice, and passes the
/// parameters in one more storage buffer. This declares both as [`Source`] promises.
pub(super) fn emit(kernel: KernelDefinition, source: Source) -> Result<Source, String> {
    let shader = WgslCompiler.compile(kernel, &Default::default());
    let shader = shader.map_err(|error| error.to_string())?;
    let mut text = String::new();
    for line in shader.to_string().lines() {
        text += &rewrite(line, &source).unwrap_or_else(|| line.into());
        text.push('\n');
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
