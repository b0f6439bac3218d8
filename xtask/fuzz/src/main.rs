//! Gives each input to every parser. None may panic, and what parses must print as itself.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;
use tensorport_gguf::{Gguf, Writer};
use tensorport_models::{BertConfig, LlamaConfig, ModelFiles, ResNetConfig, Weights};
use tensorport_ndarray as _;
use tensorport_onnx::{Model, Port};
use tensorport_runtime::safetensors::Reader;
use tensorport_runtime::{DType, Device, DeviceName, Tensor, TensorFact};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let device = Device::open("ndarray").unwrap();
    if let Ok(text) = str::from_utf8(bytes) {
        round_trip::<DType>(text);
        round_trip::<DeviceName>(text);
        round_trip::<TensorFact>(text);
        round_trip::<tensorport_c10::Device>(text);
        drop(Device::open(text));
    }
    load_tensors(bytes, &device);
    // The fuzzer seldom gets a header's length right, so the header ends at the first zero too.
    let header = bytes
        .iter()
        .position(|&byte| byte == 0)
        .unwrap_or(bytes.len());
    load_tensors(&[&(header as u64).to_le_bytes(), bytes].concat(), &device);
    load_gguf(bytes, &device);
    load_onnx(bytes, &device);

    let files = ModelFiles::bytes([
        ("config.json", bytes),
        ("model.safetensors.index.json", bytes),
    ]);
    drop((
        BertConfig::read(&files),
        LlamaConfig::read(&files),
        ResNetConfig::read(&files),
    ));
    drop(Weights::open(&files, DType::F32, &device));
});

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

/// The input is every part of a split model too. What is read must survive being written again.
fn load_gguf(file: &[u8], device: &Device) {
    let files = ModelFiles::bytes([("input.gguf", file)]);
    drop((
        LlamaConfig::read(&files),
        Weights::open(&files, DType::F32, device),
    ));
    let Ok(gguf) = Gguf::from_parts("input-00001-of-00002.gguf", |_| Some(file)) else {
        return;
    };
    for info in gguf.tensors() {
        if let Ok(Ok(tensor)) = gguf.data(info.name()).map(|data| data.load(device)) {
            assert_eq!(tensor.to_bytes().unwrap().len(), info.bytes());
        }
    }
    // A file without tensors may claim any alignment, and padding to that would be slow.
    if gguf.get::<u16>("general.alignment").is_ok() {
        let mut writer = Writer::new(Vec::new(), gguf.metadata(), gguf.tensors()).unwrap();
        for info in gguf.tensors() {
            writer.write(&vec![0; info.bytes()]).unwrap();
        }
        let copy = writer.finish().unwrap();
        assert_eq!(
            Gguf::from_bytes("copy", &copy).unwrap().tensors(),
            gguf.tensors()
        );
    }
}

/// A model that loads runs too, on inputs of ones.
fn load_onnx(file: &[u8], device: &Device) -> Option<()> {
    let model = Model::from_bytes(file, device).ok()?;
    let ones = |port: &Port| {
        let fact = port.fact()?;
        let shape = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(2)));
        Tensor::ones([], fact.dtype(), device)
            .ok()?
            .broadcast_to(&shape[..])
            .ok()
    };
    let inputs = model
        .inputs()
        .iter()
        .map(|port| Some((port.name(), ones(port)?)));
    model
        .run(inputs.collect::<Option<Vec<_>>>()?)
        .ok()
        .map(drop)
}

fn load_tensors(file: &[u8], device: &Device) {
    let Ok(reader) = Reader::from_bytes("input", file) else {
        return;
    };
    for name in reader.names() {
        if let Ok(tensor) = reader.load(&name, device) {
            assert_eq!(Ok(tensor.fact()), reader.fact(&name));
            tensor.to_bytes().unwrap();
        }
    }
}
