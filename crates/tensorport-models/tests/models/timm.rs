//! Each setting in a timm model's folder is honoured, or refused by name.
//!
//! `../data/make_timm.py` recorded what timm does.

use crate::images::patterned;
use crate::support::{assert_close, cpu, expected, pattern};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use tensorport::{DType, Tensor, safetensors};
use tensorport_models::{Classifier, Error, Image, ModelFiles, Prediction, Result};

/// A ResNet of five classes that tests can save in any form.
#[derive(Deserialize)]
struct Tiny {
    config: Value,
    /// The weight of each convolution, and of the head.
    shapes: BTreeMap<String, Vec<usize>>,
    logits: Vec<f32>,
    #[serde(default)]
    prefix: String,
}

impl Tiny {
    fn new() -> Self {
        expected("timm", "/networks/0")
    }

    /// With `changes` merged into its config.
    fn with(mut self, changes: Value) -> Self {
        for (key, change) in changes.as_object().unwrap() {
            match (self.config[key].as_object_mut(), change.as_object()) {
                (Some(section), Some(change)) => section.extend(change.clone()),
                _ => self.config[key] = change.clone(),
            }
        }
        self
    }

    fn load(&self) -> Result<Classifier> {
        let mut shapes = Vec::new();
        for (module, shape) in &self.shapes {
            shapes.push((format!("{module}.weight"), &shape[..]));
            let norm = module
                .replace("conv", "bn")
                .replace("downsample.0", "downsample.1");
            let vectors = ["bias", "weight", "running_mean", "running_var"];
            let count = if module == "fc" { 1 } else { vectors.len() };
            shapes.extend(
                vectors[..count]
                    .iter()
                    .map(|it| (format!("{norm}.{it}"), &shape[..1])),
            );
        }
        let weights = shapes
            .iter()
            .map(|(name, it)| (self.prefix.clone() + name, weight(name, it)));
        let folder = tempfile::tempdir().unwrap();
        safetensors::save(folder.path().join("model.safetensors"), weights).unwrap();
        std::fs::write(folder.path().join("config.json"), self.config.to_string()).unwrap();
        Classifier::load(&ModelFiles::folder(&folder), DType::F32, &cpu())
    }

    /// In the order of the classes.
    fn predictions(&self) -> Vec<Prediction> {
        let mut predictions = self.load().unwrap().classify(&patterned(97, 61)).unwrap();
        predictions.sort_by_key(|it| it.index);
        predictions
    }

    fn labels(&self) -> Vec<String> {
        self.predictions().into_iter().map(|it| it.label).collect()
    }

    #[track_caller]
    fn assert_agrees_with_timm(&self) {
        let logits = Vec::from_iter(self.predictions().iter().map(|it| it.logit));
        assert_close(&logits, &self.logits, 1e-4);
    }
}

/// The same numbers as `weight` in `make_timm.py`.
fn weight(name: &str, shape: &[usize]) -> Tensor {
    let (scale, centre) = match shape {
        [_] => (
            1.0,
            f32::from(name.ends_with("weight") || name.ends_with("running_var")),
        ),
        _ => (
            3.0 / (shape[1..].iter().product::<usize>() as f32).sqrt(),
            0.0,
        ),
    };
    let numbers = pattern(
        shape.iter().product(),
        name.bytes().map(u64::from).sum(),
        1009,
    );
    let values = Vec::from_iter(numbers.map(|it| (it as f32 / 1009.0 - 0.5) * scale + centre));
    Tensor::from_slice(&values, shape, &cpu()).unwrap()
}

#[test]
fn each_network_gives_the_logits_that_timm_gives() {
    expected::<Vec<Tiny>>("timm", "/networks")
        .iter()
        .for_each(Tiny::assert_agrees_with_timm);
}

#[test]
fn each_transform_gives_the_very_pixels_that_timm_gives() {
    #[derive(Deserialize)]
    struct Case {
        settings: Value,
        checksums: Vec<u64>,
    }
    let sizes: Vec<[usize; 2]> = expected("timm", "/sizes");
    for Case {
        settings,
        checksums,
    } in expected::<Vec<Case>>("timm", "/transforms")
    {
        let means = Vec::<f32>::deserialize(&settings["mean"]).unwrap();
        let changes = json!({"pretrained_cfg": settings, "model_args": {"in_chans": null}});
        let mut tiny = Tiny::new()
            .with(changes)
            .with(json!({"pretrained_cfg": {"std": 1}}));
        tiny.shapes.get_mut("conv1").unwrap()[1] = means.len();
        let classifier = tiny.load().unwrap();
        for (&[width, height], checksum) in sizes.iter().zip(checksums) {
            let input = classifier.preprocess(&patterned(width, height)).unwrap();
            assert_eq!(json!(input.shape()[1..]), settings["input_size"]);
            let values: Vec<f32> = input.to_vec().unwrap();
            let planes = values.chunks(values.len() / means.len()).zip(&means);
            let levels = planes.flat_map(|(plane, mean)| plane.iter().map(move |it| it + mean));
            let terms = levels.zip(pattern(values.len(), 0, 1009));
            let found: u64 = terms
                .map(|(level, it)| (level * 255.0).round() as u64 * (it + 1))
                .sum();
            assert_eq!(found, checksum, "{width} × {height} with {settings}");
        }
    }
}

#[test]
fn a_sliver_or_a_tiny_crop_is_never_scaled_whole() {
    for mode in ["center", "squash", "border"] {
        for filter in ["nearest", "lanczos"] {
            let settings = json!({
                "crop_mode": mode, "interpolation": filter, "crop_pct": 1e-5, "mean": 0, "std": 1,
            });
            let classifier = Tiny::new()
                .with(json!({"pretrained_cfg": settings}))
                .load()
                .unwrap();
            let white = Image::from_rgb(1, 50_000, vec![255; 150_000]).unwrap();
            let input = classifier.preprocess(&white).unwrap();
            assert_eq!(input.min(..).unwrap().item(), Ok(1f32), "{settings}");
        }
    }
}

#[test]
fn the_older_config_has_its_settings_at_the_top() {
    let mut tiny: Tiny = expected("timm", "/networks/1");
    let settings = tiny
        .config
        .as_object_mut()
        .unwrap()
        .remove("pretrained_cfg")
        .unwrap();
    let tiny = tiny
        .with(settings)
        .with(json!({"labels": ["a", "b", "c", "d", "e"]}));
    tiny.assert_agrees_with_timm();
    assert_eq!(tiny.labels(), ["a", "b", "c", "d", "e"]);
}

#[test]
fn the_top_level_outranks_the_pretrained_settings() {
    let inner = json!({"num_classes": 5, "label_names": ["a", "b", "c", "d", "e"]});
    let changes =
        json!({"num_classes": null, "model_args": {"num_classes": null}, "pretrained_cfg": inner});
    let tiny = Tiny::new().with(changes);
    assert_eq!(tiny.labels(), ["a", "b", "c", "d", "e"]);

    let tiny = tiny.with(json!({
        "num_classes": 5,
        "pretrained_cfg": {"num_classes": 1000},
        "label_names": {"4": "n04", "0": "n00", "1": "n01"},
        "label_descriptions": {"n00": "tench", "n04": "shark"},
    }));
    assert_eq!(
        tiny.labels(),
        ["tench", "n01", "class 2", "class 3", "shark"]
    );
    assert_eq!(tiny.predictions()[0].name, "n00");
}

#[test]
fn a_wrappers_prefix_is_dropped() {
    for prefix in [
        "module.",
        "_orig_mod.",
        "_orig_mod.module.",
        "module._orig_mod.",
        "timm_model.",
    ] {
        Tiny {
            prefix: prefix.into(),
            ..Tiny::new()
        }
        .assert_agrees_with_timm();
    }
}

#[test]
fn a_weight_that_the_config_leaves_unused_is_an_error() {
    for module in ["layer3.1.conv1", "layer1.0.se.conv1"] {
        let mut tiny = Tiny::new();
        tiny.shapes.insert(module.into(), vec![16, 16, 3, 3]);
        let error = tiny.load().unwrap_err();
        let named = error.to_string().contains(module.trim_end_matches("conv1"));
        assert!(matches!(error, Error::File { .. }) && named, "{error}");
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let cases = [
        ("architecture", json!("resnet50d")),
        ("architecture", json!("x".repeat(100_000))),
        ("num_classes", json!(0)),
        ("global_pool", json!("max")),
        ("label_names", json!(["a"])),
        ("label_names", json!({"5": "a"})),
        ("label_names", json!({"cat": "a"})),
        ("model_args.num_classes", json!(7)),
        ("model_args.global_pool", json!("")),
        ("model_args.in_chans", json!(4)),
        ("model_args.output_stride", json!(8)),
        ("model_args.act_layer", json!("silu")),
        ("model_args.aa_layer", json!("blur")),
        ("model_args.cardinality", json!(2)),
        ("model_args.layers", json!([1, 0, 1, 1])),
        ("pretrained_cfg.input_size", json!([3, 0, 64])),
        ("pretrained_cfg.interpolation", json!("random")),
        ("pretrained_cfg.crop_mode", json!("corner")),
        ("pretrained_cfg.crop_pct", json!(1e-300)),
        ("pretrained_cfg.crop_pct", json!(100)),
        ("pretrained_cfg.mean", json!([0.5, 0.5])),
        ("pretrained_cfg.std", json!([1, 0, 1])),
        ("pretrained_cfg.hf_hub_filename", json!("ema.safetensors")),
    ];
    for (path, value) in cases {
        let changes = path
            .rsplit('.')
            .fold(value, |value, key| json!({key: value}));
        let error = Tiny::new().with(changes).load().unwrap_err();
        assert!(
            matches!(&error, Error::Config { key, .. } if key == path),
            "{path}: {error}"
        );
        assert!(error.to_string().len() < 1200);
    }
}
