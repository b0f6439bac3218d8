//! Runs test cases in ONNX's own layout.
//!
//! A case is a folder with `model.onnx`, perhaps its tolerances in `data.json`, and one or more
//! `test_data_set_N` folders of `input_N.pb` and `output_N.pb` files.

mod compare;
mod scope;

use crate::error::{Error, Result};
use crate::file::{Document, Stored};
use crate::model::{Model, Options, Port};
use crate::value::Value;
use compare::Tolerance;
use parking_lot::Mutex;
use scope::Exclusion;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::{io, thread};
use tensorport_runtime::Device;

/// A model, with inputs and the outputs that they should give.
#[derive(Clone, Debug)]
pub struct Case {
    /// The name of its folder.
    pub name: String,
    /// Its model's file.
    pub model: PathBuf,
}

/// What came of a case.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    /// It did not pass, for a reason that the manual lists, such as strings or training.
    LeftOut(String),
    Failed(String),
}

impl Case {
    /// The case that `folder` is, or else those in it, by name. It is an error to find none.
    pub fn find(folder: &Path) -> Result<Vec<Self>> {
        if let Some(case) = Self::at(folder)? {
            return Ok(vec![case]);
        }
        let mut cases = Vec::new();
        for path in entries(folder, Path::is_dir)? {
            cases.extend(Self::at(&path)?);
        }
        match cases.is_empty() {
            true => Err(Error::file(folder, "it has no folder with a model.onnx")),
            false => Ok(cases),
        }
    }

    fn at(folder: &Path) -> Result<Option<Self>> {
        let mut models = entries(folder, |path| path.extension() == Some("onnx".as_ref()))?;
        models.sort_by_key(|path| !path.ends_with("model.onnx"));
        let name = folder.file_name().unwrap_or(folder.as_os_str());
        Ok(models.into_iter().next().map(|model| Self {
            name: name.to_string_lossy().into(),
            model,
        }))
    }

    pub fn run(&self, device: &Device) -> Outcome {
        let document = match Document::open(&self.model) {
            Ok(document) => document,
            Err(error) => return Outcome::Failed(error.to_string()),
        };
        let exclusion = Exclusion::of(&document);
        let result = catch_unwind(AssertUnwindSafe(|| self.difference(document, device)));
        match (result, exclusion) {
            (Ok(Ok(None)), _) => Outcome::Passed,
            (Ok(_), Some(Exclusion::Random(reason))) => Outcome::LeftOut(reason),
            (Ok(Err(_)), Some(Exclusion::Unsupported(reason))) => Outcome::LeftOut(reason),
            (Ok(Ok(Some(difference))), _) => Outcome::Failed(difference),
            (Ok(Err(error)), _) => Outcome::Failed(error.to_string()),
            (Err(_), _) => Outcome::Failed("it panicked".into()),
        }
    }

    /// The first output that is not as expected.
    fn difference(&self, document: Document, device: &Device) -> Result<Option<String>> {
        let model = Options::new().load(document, device)?;
        let folder = self.model.parent().unwrap_or(Path::new(""));
        let tolerance = Tolerance::read(&folder.join("data.json"))?;
        let sets = entries(folder, |path| path.join("output_0.pb").exists())?;
        if sets.is_empty() {
            return Err(Error::file(folder, "it has no test_data_set_0/output_0.pb"));
        }
        for set in sets {
            if let Some(difference) = check(&model, &set, tolerance)? {
                let set = set.file_name().unwrap_or_default().display();
                return Ok(Some(format!("{set}: {difference}")));
            }
        }
        Ok(None)
    }
}

/// The outcome of each case, in order. `on_done` is called after each.
pub fn run_all(
    cases: &[Case],
    device: &Device,
    threads: Option<NonZero<usize>>,
    on_done: &(dyn Fn() + Sync),
) -> Vec<Outcome> {
    let mut outcomes = vec![Outcome::Failed("it was not run".into()); cases.len()];
    let waiting = Mutex::new(cases.iter().zip(&mut outcomes));
    let next = || waiting.lock().next();
    let threads = threads.or_else(|| thread::available_parallelism().ok());
    thread::scope(|scope| {
        for _ in 0..threads.map_or(1, NonZero::get).min(cases.len()) {
            scope.spawn(|| {
                while let Some((case, outcome)) = next() {
                    *outcome = case.run(device);
                    on_done();
                }
            });
        }
    });
    outcomes
}

/// The value of a `.pb` file on `device`.
pub fn load(stored: &Stored, device: &Device) -> Result<Value> {
    Ok(match stored {
        Stored::Tensor(tensor) => Value::Tensor(tensor.load(device)?),
        Stored::Sequence(all) => {
            Value::Sequence((all.iter().map(|it| it.load(device))).collect::<Result<_, _>>()?)
        }
        Stored::None => Value::None,
    })
}

fn check(model: &Model, set: &Path, tolerance: Tolerance) -> Result<Option<String>> {
    let mut inputs = Vec::new();
    for (name, stored) in read_side(set, "input", model.inputs())? {
        inputs.push((name, load(&stored, model.device())?));
    }
    let expected = read_side(set, "output", model.outputs())?;
    // A plan is recorded at its second call, which therefore takes another path.
    for call in ["", ", in the second run"] {
        let outputs = model.run(inputs.iter().cloned())?;
        for (name, expected) in &expected {
            if let Some(difference) = tolerance.difference(outputs.value(*name)?, expected)? {
                return Ok(Some(format!("output `{name}`{call}: {difference}")));
            }
        }
    }
    Ok(None)
}

/// A file belongs to the port that its tensor names, or else to the one at its position.
fn read_side<'a>(set: &Path, side: &str, ports: &'a [Port]) -> Result<Vec<(&'a str, Stored)>> {
    let read = |(at, port): (usize, &'a Port)| {
        let stored = Stored::open(&set.join(format!("{side}_{at}.pb")), port.declared())?;
        let named = match &stored {
            Stored::Tensor(tensor) => ports.iter().find(|port| port.name() == tensor.name()),
            _ => None,
        };
        Ok((named.unwrap_or(port).name(), stored))
    };
    ports.iter().enumerate().map(read).collect()
}

fn entries(folder: &Path, is_wanted: fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let list = || (folder.read_dir()?.map(|entry| Ok(entry?.path()))).collect::<io::Result<_>>();
    let mut paths: Vec<PathBuf> = list().map_err(|error| Error::file(folder, error))?;
    paths.retain(|path| is_wanted(path));
    paths.sort();
    Ok(paths)
}
