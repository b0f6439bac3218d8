//! A matrix of f32 that is written row by row, as a `.npy` or a safetensors file.

use anyhow::{Context, Result, bail, ensure};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
enum Format {
    Npy,
    Safetensors,
}

pub struct MatrixFile {
    path: PathBuf,
    format: Format,
    /// The rows so far. This file has no name, so even a run that is killed leaves nothing behind.
    rows: File,
}

impl MatrixFile {
    /// Checks that `path` can be written. Nothing there changes before `finish`.
    pub fn create(path: &Path) -> Result<Self> {
        let extension = path.extension().map(|it| it.to_ascii_lowercase());
        let format = match extension.as_ref().and_then(|it| it.to_str()) {
            Some("npy") => Format::Npy,
            Some("safetensors") => Format::Safetensors,
            _ => bail!("its name must end in .npy or .safetensors"),
        };
        ensure!(path.is_file() || !path.exists(), "it is not a file");
        // A symbolic link stays, and its target is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        Ok(Self {
            rows: tempfile::tempfile_in(folder_of(&path)?)?,
            path,
            format,
        })
    }

    pub fn push(&mut self, rows: &[Vec<f32>]) -> Result<()> {
        let bytes = Vec::from_iter(rows.iter().flatten().flat_map(|value| value.to_le_bytes()));
        Ok(self.rows.write_all(&bytes)?)
    }

    /// Puts the whole file in place at once.
    pub fn finish(mut self, rows: u64, width: usize) -> Result<()> {
        let mut file = tempfile::Builder::new()
            .make_in(folder_of(&self.path)?, |path| File::create_new(path))?;
        if let Ok(replaced) = fs::metadata(&self.path) {
            // Some file systems have no permissions.
            let _ = file.as_file().set_permissions(replaced.permissions());
        }
        file.write_all(&self.format.header(rows, width))?;
        self.rows.rewind()?;
        io::copy(&mut self.rows, file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }
}

fn folder_of(path: &Path) -> Result<&Path> {
    path.parent().context("it is in no folder")
}

impl Format {
    /// 128 bytes, which hold any shape and keep the data aligned.
    fn header(self, rows: u64, width: usize) -> Vec<u8> {
        match self {
            Self::Npy => {
                let fields = format!(
                    "{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width})}}"
                );
                let fields = format!("{fields:117}\n");
                [
                    b"\x93NUMPY\x01\x00",
                    &118u16.to_le_bytes()[..],
                    fields.as_bytes(),
                ]
                .concat()
            }
            Self::Safetensors => {
                let offsets = [0, rows * width as u64 * 4];
                let fields = serde_json::json!({
                    "embeddings": {"dtype": "F32", "shape": [rows, width], "data_offsets": offsets},
                });
                [
                    &120u64.to_le_bytes(),
                    format!("{:120}", fields.to_string()).as_bytes(),
                ]
                .concat()
            }
        }
    }
}
