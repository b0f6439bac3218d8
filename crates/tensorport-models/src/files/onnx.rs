//! A model's ONNX file.

use super::{File, Location, ModelFiles, names_in};
use crate::{Error, Result};
use std::path::{Path, PathBuf};
use tensorport_onnx::Model;
use tensorport_onnx::file::external_files;
use tensorport_runtime::Device;

impl<'a> ModelFiles<'a> {
    /// Where the model's ONNX file is, after downloading it and its external data if need be.
    ///
    /// That is `model.onnx`, `onnx/model.onnx`, or the only ONNX file of a folder.
    pub fn onnx_path(&self) -> Result<Option<PathBuf>> {
        let file = self.find_onnx()?.filter(|file| file.bytes.is_none());
        Ok(file.map(|file| file.path))
    }

    /// Whether it has weights in safetensors, which are then used in preference to an ONNX file.
    pub fn has_safetensors(&self) -> Result<bool> {
        let found = self.find_first(&["model.safetensors", "model.safetensors.index.json"])?;
        Ok(found.is_some())
    }

    pub(crate) fn find_onnx(&self) -> Result<Option<File<'a>>> {
        let Some((name, file)) = self.find_first(&["model.onnx", "onnx/model.onnx"])? else {
            return self.only_onnx();
        };
        if !matches!(self.source, Location::Folder(_) | Location::Bytes(_)) {
            for data in external_files(&file.path)? {
                let data = Path::new(name).with_file_name(data.trim_start_matches("./"));
                self.find_inside(&data.to_string_lossy())?;
            }
        }
        Ok(Some(file))
    }

    fn find_first(&self, names: &[&'static str]) -> Result<Option<(&'static str, File<'a>)>> {
        for &name in names.iter().filter(|name| !self.is_out_of_reach(name)) {
            if let Some(file) = self.find(name)? {
                return Ok(Some((name, file)));
            }
        }
        Ok(None)
    }

    fn only_onnx(&self) -> Result<Option<File<'a>>> {
        let Location::Folder(root) = &self.source else {
            return Ok(None);
        };
        let folder = root.join(&self.prefix);
        let mut names = names_in(&folder).unwrap_or_default();
        names.retain(|name| name.ends_with(".onnx") && !name.starts_with('.'));
        names.sort();
        match &names[..] {
            [] => Ok(None),
            [name] => self.find(name),
            _ => Err(Error::file(
                folder,
                format!("none of its ONNX files is called model.onnx: {names:?}"),
            )),
        }
    }
}

impl File<'_> {
    pub(crate) fn onnx_model(&self, device: &Device) -> Result<Model> {
        Ok(match self.bytes {
            Some(bytes) => Model::from_bytes(bytes, device)?,
            None => Model::open(&self.path, device)?,
        })
    }
}
