//! `modules.json`, and a Router's choice among its modules.

use super::settings::{MULTI_VECTOR, RERANKER, SPARSE, not_dense};
use crate::files::Config;
use crate::{Error, ModelFiles, Result};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// The module classes of sentence-transformers that are supported.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
pub(super) enum Class {
    Transformer,
    StaticEmbedding,
    WeightedLayerPooling,
    WordWeights,
    #[strum(serialize = "CNN")]
    Cnn,
    Pooling,
    Dense,
    LayerNorm,
    Dropout,
    Normalize,
    #[strum(serialize = "Router", serialize = "Asym")]
    Router,
}

impl Class {
    /// A class has had several Python paths, which all end in its name.
    fn parse(python_path: &str) -> Result<Self, String> {
        let refuse = |kind| Err(not_dense(python_path, kind));
        let parts: Vec<_> = python_path.split('.').collect();
        match parts[..] {
            [_, "sparse_encoder", ..] | [.., "MLMTransformer" | "SpladePooling"] => refuse(SPARSE),
            [_, "multi_vector_encoder", ..] | ["pylate", ..] => refuse(MULTI_VECTOR),
            [_, "cross_encoder", ..] => refuse(RERANKER),
            ["sentence_transformers", .., name] => name
                .parse()
                .map_err(|_| format!("is \"{python_path}\", a module that is not supported")),
            _ => Err(format!(
                "is \"{python_path}\", custom code that is not supported"
            )),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Module {
    pub(super) class: Class,
    pub(super) folder: String,
    /// The file that names it.
    listing: PathBuf,
}

impl Module {
    pub(super) fn error(&self, reason: impl std::fmt::Display) -> Error {
        let Self {
            class,
            folder,
            listing,
        } = self;
        Error::file(
            listing,
            format!("the {class:?} module in `{folder}` {reason}"),
        )
    }
}

/// A model's modules, in the order that they run.
pub(super) struct Pipeline(Vec<Stage>);

enum Stage {
    Module(Module),
    Router(Router),
}

impl Pipeline {
    pub(super) fn read(files: &ModelFiles<'_>) -> Result<Option<Self>> {
        let Some(json) = files.config("modules.json")? else {
            return Ok(None);
        };
        let count = json.root().as_array().map_or(0, Vec::len);
        if count == 0 {
            return Err(Error::file(&json.path, "it lists no modules"));
        }
        let mut names = BTreeSet::new();
        let step = |index| {
            let [name, class, path] = ["name", "type", "path"].map(|it| format!("{index}.{it}"));
            // sentence-transformers would drop one of the two.
            if json
                .value(&name)
                .is_some_and(|it| !names.insert(it.to_string()))
            {
                return Err(json.error(&name, "is also the name of an earlier module"));
            }
            let class = Class::parse(&json.require::<String>(&class)?)
                .map_err(|reason| json.error(&class, reason))?;
            let folder: String = json.require(&path)?;
            Ok(match class {
                Class::Router => Stage::Router(Router::read(files, &folder)?),
                _ => Stage::Module(Module {
                    class,
                    folder,
                    listing: json.path.clone(),
                }),
            })
        };
        Ok(Some(Self((0..count).map(step).collect::<Result<_>>()?)))
    }

    /// The tasks that a Router names.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &str> {
        let routers = self.0.iter().filter_map(|step| match step {
            Stage::Router(router) => Some(router),
            Stage::Module(_) => None,
        });
        routers.flat_map(Router::tasks)
    }

    /// The modules that a task's texts pass through.
    pub(super) fn route(&self, task: Option<&str>) -> Result<Vec<&Module>> {
        let mut modules = Vec::new();
        for step in &self.0 {
            match step {
                Stage::Module(module) => modules.push(module),
                Stage::Router(router) => modules.extend(router.route(task)?),
            }
        }
        Ok(modules)
    }
}

struct Router {
    routes: BTreeMap<String, Vec<Module>>,
    /// A route's name for a task and a modality. `None` stands for any.
    mappings: BTreeMap<[Option<String>; 2], String>,
    default_route: Option<String>,
}

impl Router {
    fn read(files: &ModelFiles<'_>, folder: &str) -> Result<Self> {
        let files = files.within(folder)?;
        let json = match files.config("router_config.json")? {
            Some(json) => json,
            None => files
                .config("config.json")?
                .ok_or_else(|| files.missing("router_config.json"))?,
        };
        let routes = read_routes(&json, folder)?;

        let mut default_route = json.get("parameters.default_route")?;
        if default_route.is_none() && json.get("parameters.allow_empty_key")?.unwrap_or(true) {
            default_route = json
                .require::<Map<String, Value>>("structure")?
                .keys()
                .next()
                .cloned();
        }
        let key = "parameters.route_mappings";
        let mapping = |(pair, route): (String, String)| match parse_pair(&pair) {
            Some(pair) => Ok((pair, route)),
            None => Err(json.error(key, format!("has `{pair}`, which is no task and modality"))),
        };
        let mappings: BTreeMap<String, String> = json.get(key)?.unwrap_or_default();
        let mappings = mappings
            .into_iter()
            .map(mapping)
            .collect::<Result<BTreeMap<_, _>>>()?;
        if let Some(name) = mappings
            .values()
            .chain(&default_route)
            .find(|&it| !routes.contains_key(it))
        {
            return Err(json.error("parameters", format!("names `{name}`, which is no route")));
        }
        Ok(Self {
            routes,
            mappings,
            default_route,
        })
    }

    fn tasks(&self) -> impl Iterator<Item = &str> {
        let mapped = self.mappings.keys().filter_map(|[task, _]| task.as_ref());
        self.routes.keys().chain(mapped).map(String::as_str)
    }

    fn route(&self, task: Option<&str>) -> Result<&[Module]> {
        let text = Some("text");
        let mapped = [[task, text], [task, None], [None, text], [None, None]]
            .into_iter()
            .find_map(|pair| self.mappings.get(&pair.map(|it| it.map(String::from))));
        let default = self.default_route.as_deref().filter(|_| task.is_none());
        let names = [mapped.map(String::as_str), task, text, default];
        let route = names.into_iter().find_map(|name| self.routes.get(name?));
        route.map(Vec::as_slice).ok_or_else(|| {
            let lacking = task.map_or("default route".into(), |task| format!("route `{task}`"));
            let names = Vec::from_iter(BTreeSet::from_iter(self.tasks())).join(", ");
            Error::input(format!(
                "the model has no {lacking}; choose a prompt among {names}"
            ))
        })
    }
}

fn read_routes(json: &Config, folder: &str) -> Result<BTreeMap<String, Vec<Module>>> {
    let types: BTreeMap<String, String> = json.require("types")?;
    let module = |id: String| {
        let key = format!("types.{id}");
        let python_path = types
            .get(&id)
            .ok_or_else(|| json.error(&key, "is missing"))?;
        let class = Class::parse(python_path).map_err(|reason| json.error(&key, reason))?;
        let folder = if folder.is_empty() {
            id
        } else {
            format!("{folder}/{id}")
        };
        Ok(Module {
            class,
            folder,
            listing: json.path.clone(),
        })
    };
    let structure: BTreeMap<String, Vec<String>> = json.require("structure")?;
    let route = |(name, ids): (String, Vec<String>)| {
        Ok((name, ids.into_iter().map(module).collect::<Result<_>>()?))
    };
    structure.into_iter().map(route).collect()
}

/// A Python tuple such as `('query', None)`.
fn parse_pair(pair: &str) -> Option<[Option<String>; 2]> {
    let (task, modality) = pair
        .trim()
        .strip_prefix('(')?
        .strip_suffix(')')?
        .split_once(',')?;
    let name = |text: &str| (text != "None").then(|| text.trim_matches(['\'', '"']).into());
    Some([name(task.trim()), name(modality.trim())])
}
