//! Loading the route of each task.

use super::head::Head;
use super::input::Input;
use super::modules::{Class, Module, Pipeline};
use super::route::Route;
use super::static_embedding;
use super::transformer::Transformer;
use crate::{Error, ModelFiles, Precision, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tensorport_runtime::Device;

/// The tasks that every model has.
const TASKS: [&str; 2] = ["query", "document"];

/// The route of each task. Without a Router they are all one, and with one a task may have none.
pub(super) struct Routes {
    default: Result<Route>,
    tasks: BTreeMap<String, Result<Route>>,
    pub(super) width: usize,
}

impl Routes {
    /// A Transformer with mean pooling, for a model that lists no modules.
    pub(super) fn load_plain(
        files: &ModelFiles<'_>,
        precision: Precision,
        device: &Device,
    ) -> Result<Self> {
        let input = Arc::new(Transformer::plain(files)?.load(files, precision, device)?);
        let route = Route::new(Head::plain(&input), input, device)?;
        let tasks = TASKS.map(|task| (task.into(), Ok(route.clone()))).into();
        Ok(Self {
            width: route.width,
            default: Ok(route),
            tasks,
        })
    }

    pub(super) fn load(
        pipeline: &Pipeline,
        files: &ModelFiles<'_>,
        precision: Precision,
        device: &Device,
    ) -> Result<Self> {
        let mut loader = Loader {
            files,
            precision,
            device,
            loaded: Vec::new(),
        };
        let mut load = |task| match pipeline.route(task) {
            Ok(modules) => loader.route(modules).map(Ok),
            Err(no_route) => Ok(Err(no_route)),
        };
        let default = load(None)?;
        let tasks = pipeline
            .tasks()
            .chain(TASKS)
            .map(|task| Ok((task.into(), load(Some(task))?)));
        let tasks = tasks.collect::<Result<_>>()?;

        let widths = BTreeSet::from_iter(loader.loaded.iter().map(|(_, route)| route.width));
        match Vec::from_iter(widths)[..] {
            [width] => Ok(Self {
                default,
                tasks,
                width,
            }),
            ref widths => {
                let reason = format!("its routes must give vectors of one width, not {widths:?}");
                Err(Error::file(files.require("modules.json")?.path, reason))
            }
        }
    }

    pub(super) fn get(&self, task: Option<&str>) -> Result<&Route> {
        let route = task
            .and_then(|task| self.tasks.get(task))
            .unwrap_or(&self.default);
        route.as_ref().map_err(Error::clone)
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &str> {
        self.tasks.keys().map(String::as_str)
    }
}

/// Loads each route once, and each first module once, however many routes start with it.
struct Loader<'a> {
    files: &'a ModelFiles<'a>,
    precision: Precision,
    device: &'a Device,
    loaded: Vec<(Vec<&'a Module>, Route)>,
}

impl<'a> Loader<'a> {
    fn route(&mut self, modules: Vec<&'a Module>) -> Result<Route> {
        if let Some((_, route)) = self.loaded.iter().find(|(known, _)| *known == modules) {
            return Ok(route.clone());
        }
        let [first, rest @ ..] = &modules[..] else {
            return Err(Error::input("one of the model's routes has no modules"));
        };
        let input = match self.loaded.iter().find(|(known, _)| known[0] == *first) {
            Some((_, route)) => route.input.clone(),
            None => self.input(first)?.into(),
        };
        let head = Head::load(rest, &input, self.files, self.device)?;
        let route = Route::new(head, input, self.device)?;
        self.loaded.push((modules, route.clone()));
        Ok(route)
    }

    fn input(&self, module: &Module) -> Result<Input> {
        let files = self.files.within(&module.folder)?;
        match module.class {
            Class::Transformer => {
                Transformer::read(&files)?.load(&files, self.precision, self.device)
            }
            Class::StaticEmbedding => static_embedding::load(&files, self.device),
            _ => Err(module.error("comes first, where a Transformer or a StaticEmbedding must")),
        }
    }
}
