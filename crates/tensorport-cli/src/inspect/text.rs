//! The report for a terminal. The summary comes last, where a long list leaves it in view.

use super::contents::{Contents, Entry, Fact, Interface};
use super::verdict::{Memory, Verdict};
use indicatif::{HumanBytes, HumanCount};
use std::collections::BTreeMap;
use std::fmt::Display;
use tensorport::plugin::abridge;

const LONGEST_CELL: usize = 100;

pub fn render(contents: &Contents, verdict: &Verdict) -> String {
    let metadata = contents.metadata.iter();
    let metadata = metadata.map(|(key, value)| vec![brief(key), brief(value)]);
    let tensors = contents.tensors.iter().map(|it| {
        let shape = format!("{:?}", it.shape);
        vec![
            brief(&it.name),
            it.type_name.clone(),
            brief(shape),
            size(it.bytes),
        ]
    });
    let sections = [
        table("Metadata", metadata.collect()),
        table("Tensors", tensors.collect()),
        table("Types", types(&contents.tensors)),
        contents.onnx.as_ref().map(interface).unwrap_or_default(),
        table("Files", summary(contents)),
        table("Memory", verdict.memory.iter().flat_map(memory).collect()),
    ];
    let conclusion = match (&verdict.reason, &verdict.device) {
        (None, Some(device)) => {
            format!(
                "It can run here, with {}: {device}",
                verdict.commands.join(" or ")
            )
        }
        (reason, _) => format!(
            "It cannot run here: {}",
            reason.as_deref().unwrap_or_default()
        ),
    };
    sections.concat() + &printable(&conclusion)
}

fn interface(model: &Interface) -> String {
    let facts = |facts: &[Fact]| {
        let rows = facts
            .iter()
            .map(|it| vec![brief(&it.name), brief(&it.type_name)]);
        rows.collect()
    };
    let ops = model.ops.iter().map(|op| {
        vec![
            brief(&op.name),
            brief(format_args!("{} {}", op.domain, op.version)),
            format!("× {}", op.count),
            if op.supported { "" } else { "unsupported" }.into(),
        ]
    });
    [
        table("Ops", ops.collect()),
        table("Inputs", facts(&model.inputs)),
        table("Outputs", facts(&model.outputs)),
    ]
    .concat()
}

fn types(tensors: &[Entry]) -> Vec<Vec<String>> {
    let mut totals = BTreeMap::<&str, (usize, usize)>::new();
    for tensor in tensors {
        let (count, bytes) = totals.entry(&tensor.type_name).or_default();
        (*count, *bytes) = (*count + 1, bytes.saturating_add(tensor.bytes));
    }
    let row =
        |(name, (count, bytes)): (&str, _)| vec![name.into(), format!("× {count}"), size(bytes)];
    totals.into_iter().map(row).collect()
}

fn summary(contents: &Contents) -> Vec<Vec<String>> {
    let tensors = contents.tensors.iter();
    let count = |it: &Entry| {
        it.shape
            .iter()
            .fold(1u64, |all, &size| all.saturating_mul(size as u64))
    };
    let parameters = tensors.clone().map(count).fold(0, u64::saturating_add);
    let version = contents.version.map(|it| format!(", version {it}"));
    let mut rows = Vec::from_iter(contents.files.iter().map(|path| row("path", path)));
    rows.extend([
        row(
            "format",
            format!("{}{}", contents.format, version.unwrap_or_default()),
        ),
        row("parameters", HumanCount(parameters)),
        row("data", size(tensors.map(|it| it.bytes).sum())),
    ]);
    rows
}

fn memory(memory: &Memory) -> Vec<Vec<String>> {
    let mut rows = vec![
        row("computes in", memory.dtype),
        row("weights", size(memory.weights)),
    ];
    if let Some(cache) = &memory.cache {
        let full = format!("cache for all {} tokens", HumanCount(cache.context as u64));
        rows.push(row("cache for a token", size(cache.cache_per_token)));
        rows.push(row(&full, size(cache.full_cache)));
    }
    rows
}

fn row(label: &str, value: impl ToString) -> Vec<String> {
    vec![label.into(), value.to_string()]
}

fn brief(text: impl Display) -> String {
    abridge(text, LONGEST_CELL)
}

fn size(bytes: usize) -> String {
    HumanBytes(bytes as u64).to_string()
}

/// Aligned columns under a title, or nothing if there are no rows.
fn table(title: &str, mut rows: Vec<Vec<String>>) -> String {
    let Some(mut widths) = rows.first().map(|first| vec![0; first.len()]) else {
        return String::new();
    };
    for row in &mut rows {
        for (cell, width) in row.iter_mut().zip(&mut widths) {
            *cell = printable(cell);
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let line: String = cells
            .map(|(cell, width)| format!("  {cell:width$}"))
            .collect();
        format!("{}\n", line.trim_end())
    };
    format!("{title}\n{}\n", String::from_iter(rows.iter().map(line)))
}

/// A file's text must not drive the terminal.
fn printable(text: &str) -> String {
    let escape = |it: char| match it {
        '"' | '\'' | '\\' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}
