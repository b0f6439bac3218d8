//! Where vectors go as they are made.

use super::matrix::MatrixFile;
use crate::output::{cannot_write, note, print, print_json, print_line};
use anyhow::{Context, Result};
use serde_json::json;
use std::path::PathBuf;
use tensorport::Device;
use tensorport_models::{Embedder, Embeddings};

pub enum Target {
    /// One vector a line.
    Text,
    /// One JSON object, which is printed piece by piece.
    Json,
    /// With `json`, an object that describes the file is printed at the end.
    File {
        path: PathBuf,
        file: MatrixFile,
        json: bool,
    },
}

pub struct Sink<'a> {
    target: Target,
    embedder: &'a Embedder,
    device: &'a Device,
    rows: u64,
    truncated: u64,
}

impl<'a> Sink<'a> {
    pub fn new(target: Target, embedder: &'a Embedder, device: &'a Device) -> Self {
        Self {
            target,
            embedder,
            device,
            rows: 0,
            truncated: 0,
        }
    }

    pub fn push(
        &mut self,
        Embeddings {
            vectors, truncated, ..
        }: Embeddings,
    ) -> Result<()> {
        match &mut self.target {
            Target::Text => {
                for vector in &vectors {
                    print_line(Vec::from_iter(vector.iter().map(f32::to_string)).join(" "))?;
                }
            }
            Target::Json => {
                for (row, vector) in (self.rows..).zip(&vectors) {
                    let before = if row == 0 {
                        json_opening(self.device)
                    } else {
                        ",".into()
                    };
                    print(before + &serde_json::to_string(vector)?)?;
                }
            }
            Target::File { path, file, .. } => {
                file.push(&vectors).with_context(|| cannot_write(path))?;
            }
        }
        self.rows += vectors.len() as u64;
        self.truncated += truncated as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let Self {
            target,
            embedder,
            device,
            rows,
            truncated,
        } = self;
        note_truncated(truncated, rows, embedder);
        match target {
            Target::Text => Ok(()),
            Target::Json => {
                let opening = if rows == 0 {
                    json_opening(device)
                } else {
                    String::new()
                };
                print_line(format_args!("{opening}],\"truncated\":{truncated}}}"))
            }
            Target::File { path, file, json } => {
                let width = embedder.width();
                file.finish(rows, width)
                    .with_context(|| cannot_write(&path))?;
                note(format!(
                    "Wrote a matrix of {rows} × {width} to {}",
                    path.display()
                ));
                let summary = json!({
                    "device": device.to_string(), "output": path.to_string_lossy(),
                    "rows": rows, "width": width, "truncated": truncated,
                });
                if json { print_json(&summary) } else { Ok(()) }
            }
        }
    }
}

fn json_opening(device: &Device) -> String {
    format!(
        "{{\"device\":{},\"embeddings\":[",
        json!(device.to_string())
    )
}

pub fn note_truncated(truncated: u64, texts: u64, embedder: &Embedder) {
    if let (1.., Some(limit)) = (truncated, embedder.max_tokens()) {
        let verb = if truncated == 1 { "was" } else { "were" };
        note(format!(
            "{truncated} of {texts} texts {verb} cut at the model's limit of {limit} tokens"
        ));
    }
}
