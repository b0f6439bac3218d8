//! GGUF as a model's files: its settings and its weights.

use crate::support::cpu;
use tensorport::{BlockFormat, DType, DeviceOptions, Tensor, compile, f16};
use tensorport_conformance::open_or_skip;
use tensorport_gguf::{Strings, TensorInfo, TensorType, Value, Writer};
use tensorport_models::layers::Linear;
use tensorport_models::{Error, Matrix, ModelFiles, Precision, Weights};

const Q8_0: TensorType = TensorType::Quantized(BlockFormat::Q8_0);
/// Large enough to be mapped, and to be converted in pieces.
const SHAPE: [usize; 2] = [1024, 512];

/// Each Q8_0 block is this, as halves of whole numbers.
fn block() -> impl Iterator<Item = f32> + Clone {
    (-16..16).map(|code| code as f32 / 2.0)
}

fn file(metadata: &[(&str, Value)], tensors: &[(&str, &[usize], TensorType)]) -> Vec<u8> {
    let metadata = Vec::from_iter(metadata.iter().map(|it| (it.0.into(), it.1.clone())));
    let infos = tensors
        .iter()
        .map(|it| TensorInfo::new(it.0, it.1, it.2).unwrap());
    let infos = Vec::from_iter(infos);
    let mut writer = Writer::new(Vec::new(), &metadata, &infos).unwrap();
    for info in &infos {
        let unit: Vec<u8> = match info.tensor_type() {
            TensorType::F16 => block()
                .flat_map(|it| f16::from_f32(it).to_le_bytes())
                .collect(),
            _ => f16::from_f32(0.5)
                .to_le_bytes()
                .into_iter()
                .chain((-16..16).map(|it| it as u8))
                .collect(),
        };
        writer.write(&unit.repeat(info.numel() / 32)).unwrap();
    }
    writer.finish().unwrap()
}

#[test]
fn settings_are_read_by_their_dotted_keys() {
    let metadata = [
        ("a.rope", "yarn".into()),
        ("a.rope.epsilon", 1e-5f32.into()),
        ("a.heads", vec![4i32, 2].into()),
        ("a.layers", 0u64.into()),
        ("tokenizer.ggml.tokens", Strings::from_iter(["a"]).into()),
    ];
    let bytes = file(&metadata, &[]);
    let files = ModelFiles::bytes([("m.gguf", &bytes[..]), ("config.json", b"{}")]);
    let config = files.gguf_config().unwrap();
    assert_eq!(config.require("a.rope"), Ok("yarn".to_owned()));
    assert_eq!(config.positive("a.rope.epsilon", None), Ok(1e-5));
    assert_eq!(config.one_or_many("a.heads"), Ok(vec![4usize, 2]));
    assert_eq!(config.value("tokenizer.ggml.tokens"), None);
    let error = config.size("a.layers").unwrap_err().to_string();
    assert!(error.starts_with("m.gguf: `a.layers` is 0"), "{error}");
}

#[test]
fn a_checkpoint_goes_before_a_gguf_file_beside_it() {
    let files = ModelFiles::bytes([("m.gguf", &b"junk"[..]), ("model.safetensors", b"")]);
    assert!(files.as_gguf().unwrap().is_none());
    let alone = ModelFiles::bytes([("m.gguf", &b"junk"[..])]);
    assert!(matches!(alone.as_gguf(), Err(Error::File { .. })));
}

#[test]
fn a_weight_comes_quantised_or_as_floats_on_any_device() {
    let tensors = [
        ("q", &SHAPE[..], Q8_0),
        ("row", &[1 << 19], Q8_0),
        ("h", &SHAPE, TensorType::F16),
    ];
    let (bytes, path) = (file(&[], &tensors), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&path, &bytes).unwrap();
    let expected = Vec::from_iter(block().cycle().take(1 << 19));
    for files in [
        ModelFiles::gguf(&path),
        ModelFiles::bytes([("m.gguf", &bytes[..])]),
    ] {
        let weights = Weights::open(&files, Precision::Auto, &cpu()).unwrap();
        assert_eq!(weights.shape_of("q"), Some(SHAPE.into()));
        let sizes = ["q", "h", "absent"].map(|name| weights.bytes_of(name));
        assert_eq!(sizes, [Some(34 << 14), Some(2 << 19), None]);
        for (name, shape, _) in tensors {
            assert!(weights.get(name, shape).unwrap().to_vec::<f32>().unwrap() == expected);
        }
        assert!(matches!(weights.matrix("h", &SHAPE), Ok(Matrix::Dense(_))));
        let error = weights.matrix("q", &[1024, 544]).unwrap_err().to_string();
        assert!(error.contains("`q` has shape [1024, 512]"), "{error}");

        let open = |name| open_or_skip(name, &DeviceOptions::new());
        for other in ["ndarray", "wgpu", "cuda"].into_iter().filter_map(open) {
            let Ok(Matrix::Quantized(matrix)) = weights.on(&other).matrix("q", &SHAPE) else {
                panic!("it was dequantised");
            };
            assert_eq!((matrix.shape(), matrix.device()), (&SHAPE[..], &other));
            let floats = matrix.to_device(&cpu()).unwrap().dequantize(DType::F32);
            assert!(floats.unwrap().to_vec::<f32>().unwrap() == expected);
        }
    }
}

#[test]
fn a_mapped_quantised_weight_is_packed_at_its_second_call() {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file(&[], &[("q.weight", &SHAPE, Q8_0)])).unwrap();
    let weights = Weights::open(&ModelFiles::gguf(&path), DType::F32, &cpu()).unwrap();
    let layer = Linear::load(&weights, "q", [SHAPE[1], SHAPE[0]], false).unwrap();
    let function = compile(move |x| Ok(vec![layer.forward(&x[0])?]));
    let x = [Tensor::ones([1, SHAPE[1]], DType::F32, &cpu()).unwrap()];
    let call = || {
        let products = function.call(x.clone()).unwrap()[0].to_vec::<f32>();
        let plan = function.plan(&x).unwrap().to_string();
        (products.unwrap(), plan.contains("with packed weights"))
    };
    let (first, is_packed) = call();
    assert!(!is_packed);
    assert_eq!(call(), (first, true));
}

#[test]
fn a_file_of_floats_runs_in_its_own_unless_that_overflows() {
    for (architecture, dtype) in [("llama", DType::F16), ("gemma3", DType::BF16)] {
        let metadata = [("general.architecture", architecture.into())];
        let bytes = file(&metadata, &[("w", &[32], TensorType::F16)]);
        let files = ModelFiles::bytes([("m.gguf", &bytes[..])]);
        assert_eq!(
            Weights::open(&files, Precision::Auto, &cpu())
                .unwrap()
                .dtype(),
            dtype
        );
    }
}

#[test]
fn a_quantised_gpt2_runs_in_f32_even_where_bf16_is_faster() {
    let metadata = [("general.architecture", "gpt2".into())];
    let bytes = file(&metadata, &[("w", &[32], Q8_0)]);
    let files = ModelFiles::bytes([("m.gguf", &bytes[..])]);
    let open = |name| open_or_skip(name, &DeviceOptions::new());
    for device in ["cpu", "cuda"].into_iter().filter_map(open) {
        let weights = Weights::open(&files, Precision::Auto, &device).unwrap();
        assert_eq!(weights.dtype(), DType::F32, "{device}");
    }
}
