//! A model takes at most 1.15 × its weights, plus its cache and activations, from loading on.

use crate::support::{cpu, sample_on};
use serde_json::{Value, json};
use tempfile::TempDir;
use tensorport::{DType, Device, DeviceOptions, Generator, Tensor, compile, safetensors};
use tensorport_conformance::open_or_skip;
use tensorport_models::{Bert, BertConfig, Llama, LlamaConfig, ModelFiles, Result, Weights};
use tensorport_models::{ResNet, ResNetConfig};

const LAYERS: usize = 8;
const WIDTH: usize = 256;
const HIDDEN: usize = 512;
const VOCABULARY: usize = 8192;
const LENGTHS: [usize; 6] = [7, 1, 16, 1, 1, 12];
const FLOATS: &[DType] = &[DType::F32, DType::BF16, DType::F16];

/// A device, and the dtypes to try on it.
type Setting = (&'static str, &'static [DType]);
type Shapes = Vec<(String, Vec<usize>)>;

/// Loads a network and runs it. It gives the bytes of its cache and activations, and what the
/// device held at the end.
type Run = fn(&ModelFiles<'_>, DType, &Device) -> Result<[usize; 2]>;

fn held(device: &Device) -> usize {
    device.memory().live + device.memory().cached
}

/// Saves seeded weights in f32, and runs them in each dtype, with no cap and with the bound as one.
fn assert_fits((name, dtypes): Setting, config: &Value, shapes: &Shapes, run: Run) {
    let (folder, generator) = (TempDir::new().unwrap(), Generator::new(0));
    let seeded = |shape| {
        generator
            .rand(shape, DType::F32, &cpu())
            .unwrap()
            .mul(0.01)
            .unwrap()
    };
    let tensors = shapes.iter().map(|(name, shape)| (name, seeded(shape)));
    safetensors::save(folder.path().join("model.safetensors"), tensors).unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let files = ModelFiles::folder(&folder);
    let count: usize = shapes
        .iter()
        .map(|(_, shape)| shape.iter().product::<usize>())
        .sum();

    for &dtype in dtypes {
        let open = || open_or_skip(name, &DeviceOptions::new());
        let (Some(free), Some(capped)) = (open(), open()) else {
            return;
        };
        let [activations, held] = run(&files, dtype, &free).unwrap();
        let (weights, peak) = (dtype.bytes_for(count), free.memory().peak);
        let most = weights * 115 / 100 + activations;
        assert!(
            peak.max(held) <= most,
            "{dtype} on {name}: {peak} at the peak and {held} at the end, for {weights} of \
             weights and {activations} of activations"
        );
        capped.set_memory_limit(Some(most));
        run(&files, dtype, &capped).unwrap();
    }
}

fn transformer(model_type: &str) -> Value {
    json!({
        "model_type": model_type, "vocab_size": VOCABULARY, "hidden_size": WIDTH,
        "intermediate_size": HIDDEN, "num_attention_heads": 4, "num_hidden_layers": LAYERS,
        "max_position_embeddings": 64, "tie_word_embeddings": true,
    })
}

fn decoder(setting: Setting) {
    let mut shapes = vec![
        (
            "model.embed_tokens.weight".to_owned(),
            vec![VOCABULARY, WIDTH],
        ),
        ("model.norm.weight".to_owned(), vec![WIDTH]),
    ];
    for layer in 0..LAYERS {
        let mut add = |part: &str, shape: &[usize]| {
            shapes.push((format!("model.layers.{layer}.{part}.weight"), shape.into()));
        };
        for part in ["q", "k", "v", "o"] {
            add(&format!("self_attn.{part}_proj"), &[WIDTH, WIDTH]);
        }
        add("mlp.gate_proj", &[HIDDEN, WIDTH]);
        add("mlp.up_proj", &[HIDDEN, WIDTH]);
        add("mlp.down_proj", &[WIDTH, HIDDEN]);
        add("input_layernorm", &[WIDTH]);
        add("post_attention_layernorm", &[WIDTH]);
    }
    assert_fits(
        setting,
        &transformer("llama"),
        &shapes,
        |files, dtype, device| {
            let llama = Llama::new(
                &LlamaConfig::read(files)?,
                &Weights::open(files, dtype, device)?,
            )?;
            let mut cache = llama.cache(40)?;
            for length in LENGTHS {
                llama
                    .forward(&mut cache, &vec![5; length])?
                    .to_vec::<f32>()?;
            }
            let (cached, step) = (2 * LAYERS * 40 * WIDTH, 16 * 3 * (HIDDEN + WIDTH));
            Ok([dtype.bytes_for(cached + step), held(device)])
        },
    );
}

fn encoder(setting: Setting) {
    let table = |part, rows| {
        (
            format!("embeddings.{part}_embeddings.weight"),
            vec![rows, WIDTH],
        )
    };
    let mut shapes = vec![
        table("word", VOCABULARY),
        table("position", 64),
        table("token_type", 2),
    ];
    let mut add = |part: &str, shape: &[usize]| {
        shapes.push((format!("{part}.weight"), shape.into()));
        shapes.push((format!("{part}.bias"), shape[..1].into()));
    };
    add("embeddings.LayerNorm", &[WIDTH]);
    for layer in (0..LAYERS).map(|layer| format!("encoder.layer.{layer}")) {
        for part in ["self.query", "self.key", "self.value", "output.dense"] {
            add(&format!("{layer}.attention.{part}"), &[WIDTH, WIDTH]);
        }
        add(&format!("{layer}.attention.output.LayerNorm"), &[WIDTH]);
        add(&format!("{layer}.intermediate.dense"), &[HIDDEN, WIDTH]);
        add(&format!("{layer}.output.dense"), &[WIDTH, HIDDEN]);
        add(&format!("{layer}.output.LayerNorm"), &[WIDTH]);
    }
    assert_fits(
        setting,
        &transformer("bert"),
        &shapes,
        |files, dtype, device| {
            let bert = Bert::new(
                &BertConfig::read(files)?,
                &Weights::open(files, dtype, device)?,
            )?;
            let network = compile(move |x| Ok(vec![bert.forward(&x[0], None)?]));
            let mut activations = 0;
            for length in LENGTHS {
                let tokens = [Tensor::ones([1, length], DType::I32, device)?];
                activations = activations.max(network.plan(&tokens)?.peak_memory());
                network.call(tokens)?[0].to_bytes()?;
            }
            Ok([activations, held(device)])
        },
    );
}

fn classifier(setting: Setting) {
    let mut shapes = vec![
        ("fc.weight".into(), vec![10, 512]),
        ("fc.bias".into(), vec![10]),
    ];
    let mut add = |conv: String, norm: String, shape: [usize; 4]| {
        shapes.push((format!("{conv}.weight"), shape.into()));
        let parts = ["weight", "bias", "running_mean", "running_var"];
        shapes.extend(parts.map(|part| (format!("{norm}.{part}"), vec![shape[0]])));
    };
    add("conv1".into(), "bn1".into(), [64, 3, 7, 7]);
    for (stage, block) in (0..4).flat_map(|stage| [(stage, 0), (stage, 1)]) {
        let (at, outputs) = (format!("layer{}.{block}", stage + 1), 64 << stage);
        let inputs = if stage > 0 && block == 0 {
            outputs / 2
        } else {
            outputs
        };
        add(
            format!("{at}.conv1"),
            format!("{at}.bn1"),
            [outputs, inputs, 3, 3],
        );
        add(
            format!("{at}.conv2"),
            format!("{at}.bn2"),
            [outputs, outputs, 3, 3],
        );
        if inputs != outputs {
            add(
                format!("{at}.downsample.0"),
                format!("{at}.downsample.1"),
                [outputs, inputs, 1, 1],
            );
        }
    }
    let config = json!({"architecture": "resnet18", "num_classes": 10});
    assert_fits(setting, &config, &shapes, |files, dtype, device| {
        let resnet = ResNet::new(
            &ResNetConfig::read(files)?,
            &Weights::open(files, dtype, device)?,
        )?;
        let network = compile(move |x| Ok(vec![resnet.forward(&x[0])?]));
        // A software GPU would take long over a whole image.
        let side = if device.info().class.is_real_gpu() {
            224
        } else {
            32
        };
        let image = [Tensor::ones([1, 3, side, side], dtype, device)?];
        for _ in 0..2 {
            network.call(image.clone())?[0].to_bytes()?;
        }
        Ok([network.plan(&image)?.peak_memory(), held(device)])
    });
}

fn all(setting: Setting) {
    if let Some(device) = open_or_skip(setting.0, &DeviceOptions::new()) {
        let networks = sample_on(&device).pick([decoder, encoder, classifier]);
        networks.for_each(|network| network(setting));
    }
}

#[test]
fn on_the_cpu() {
    all(("cpu", FLOATS));
}

#[test]
fn on_cuda() {
    all(("cuda", FLOATS));
}

#[test]
fn on_wgpu() {
    // A software adapter is slow, and narrowing leaves loading the least room.
    all(("wgpu", &[DType::BF16]));
}
