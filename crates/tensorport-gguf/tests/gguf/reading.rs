//! Sound files give what was written.

use crate::support::{Raw, assert_holds, cause, cpu, info, keys, write};
use serde_json::json;
use std::io::ErrorKind;
use tensorport::{BlockFormat, DType};
use tensorport_gguf::TensorType::{self, BF16, F16, F32};
use tensorport_gguf::{Array, Cause, Gguf, Strings, Value, Writer};

pub fn every_value() -> Vec<(String, Value)> {
    let tokens = Strings::from_iter([&b"a"[..], b"", b"\xe2\x96", "é".as_bytes()]);
    let nested = Array::Array(vec![Array::I16(vec![-1, 2]), Array::Array(vec![])]);
    keys([
        ("u8", 1u8.into()),
        ("i8", (-2i8).into()),
        ("u16", 3u16.into()),
        ("i16", (-4i16).into()),
        ("u32", 5u32.into()),
        ("i32", (-6i32).into()),
        ("u64", u64::MAX.into()),
        ("i64", i64::MIN.into()),
        ("f32", 1e-5f32.into()),
        ("f64", f64::INFINITY.into()),
        ("bool", true.into()),
        ("text", "naïve\n".into()),
        ("flags", vec![true, false].into()),
        ("sizes", vec![7i32, 8].into()),
        ("tokens", tokens.into()),
        ("nested", Value::Array(nested)),
    ])
}

#[test]
fn the_layout_is_the_specifications() {
    let values = [1f32, 2., 3., 4., 5., 6.].map(f32::to_le_bytes).concat();
    let file = |version| {
        let header = Raw::new(version, 1, 2).text("n").u32(4).u32(7);
        let header = header.text("s").u32(9).u32(8).u64(1).text("ab");
        header.tensor("w", &[3, 2], 0, 0).data(0).bytes(&values).0
    };
    let metadata = keys([("n", 7u32.into()), ("s", Strings::from_iter(["ab"]).into())]);
    for version in [2, 3] {
        let bytes = file(version);
        let gguf = Gguf::from_bytes("x", &bytes).unwrap();
        assert_eq!((gguf.version(), gguf.metadata()), (version, &metadata[..]));
        let weight = gguf.data("w").unwrap().load(&cpu()).unwrap();
        assert_eq!(weight.shape(), [2, 3]);
        assert_eq!(weight.to_vec::<f32>().unwrap(), [1., 2., 3., 4., 5., 6.]);
    }
    let mut writer = Writer::new(Vec::new(), &metadata, &[info("w", &[2, 3], F32)]).unwrap();
    writer.write(&values).unwrap();
    assert_eq!(writer.finish().unwrap(), Raw(file(3)).data(0).0);
}

#[test]
fn every_type_comes_back_at_any_alignment_from_bytes_and_from_disk() {
    let formats = BlockFormat::ALL.iter();
    let mut tensors = Vec::from_iter(formats.map(|&it| info(&it.to_string(), &[2, 3, 256], it)));
    tensors.extend([
        info("scalar", &[], F32),
        info("empty", &[0, 5], F16),
        info("odd", &[3], BF16),
        info("mapped", &[300, 128], F32),
    ]);
    let folder = tempfile::tempdir().unwrap();
    for alignment in [1u32, 32, 4096] {
        let mut metadata = every_value();
        metadata.push(("general.alignment".into(), alignment.into()));
        let (bytes, path) = (write(&metadata, &tensors), folder.path().join("x"));
        std::fs::write(&path, &bytes).unwrap();
        for gguf in [Gguf::from_bytes("x", &bytes), Gguf::open(&path)].map(Result::unwrap) {
            assert_eq!(gguf.metadata(), metadata);
            assert_holds(&gguf, &tensors);
            let blocks = gguf.data("Q4_K").unwrap();
            assert_eq!(
                (blocks.shape(), blocks.dtype()),
                (&[2, 3, 144][..], DType::U8)
            );
        }
    }
}

#[test]
fn getters_convert_what_fits_and_name_the_key_otherwise() {
    let bytes = write(&every_value(), &[]);
    let gguf = Gguf::from_bytes("x", &bytes).unwrap();
    assert_eq!(gguf.get::<usize>("u16"), Ok(Some(3)));
    assert_eq!(gguf.get::<f32>("i8"), Ok(Some(-2.0)));
    assert_eq!(gguf.get::<bool>("absent"), Ok(None));
    assert_eq!(gguf.require::<&str>("text"), Ok("naïve\n"));
    assert_eq!(gguf.require::<Vec<u64>>("sizes"), Ok(vec![7, 8]));
    let tokens: &Strings = gguf.require("tokens").unwrap();
    assert_eq!(
        (tokens.get(2), tokens.get(4)),
        (Some(&b"\xe2\x96"[..]), None)
    );

    let errors = [
        gguf.require::<u8>("i8").unwrap_err(),
        gguf.require::<&str>("sizes").unwrap_err(),
        gguf.require::<bool>("absent").unwrap_err(),
    ];
    let messages = [
        "x: `i8` is the i8 -2, and must be an integer from 0 to 255",
        "x: `sizes` is of type array of i32, and must be a string",
        "x: `absent` is missing",
    ];
    assert_eq!(errors.map(|it| it.to_string()), messages);

    let json = |key| gguf.value(key).unwrap().to_json(3);
    let expected = json!([
        1e-5,
        "inf",
        u64::MAX,
        [7, 8],
        "array of strings with 4 elements"
    ]);
    assert_eq!(
        json!(["f32", "f64", "u64", "sizes", "tokens"].map(json)),
        expected
    );
}

#[test]
fn other_types_are_listed_and_refused_by_name() {
    for (id, name) in [
        (16, "IQ2_XXS"),
        (34, "TQ1_0"),
        (31, "Q4_0_4_4"),
        (26, "I32"),
    ] {
        let tensors = [info("w", &[2, 256], TensorType::from_id(id).unwrap())];
        let bytes = write(&[], &tensors);
        let gguf = Gguf::from_bytes("x", &bytes).unwrap();
        assert_eq!(gguf.tensors(), tensors);
        let cause = cause(gguf.expect_supported());
        assert!(matches!(cause, Cause::UnsupportedType { .. }));
        assert!(
            cause
                .to_string()
                .starts_with(&format!("the tensor `w` is {name}, "))
        );
    }
}

#[test]
fn the_writer_refuses_what_would_not_read_back() {
    let tensor = info("w", &[2], F32);
    let start = |metadata: &[_], tensors: &[_]| Writer::new(Vec::new(), metadata, tensors);
    let one = || start(&[], std::slice::from_ref(&tensor)).unwrap();
    let errors = [
        start(&keys([("a", 1u8.into()), ("a", 2u8.into())]), &[]).map(drop),
        start(&keys([("general.alignment", 3u32.into())]), &[]).map(drop),
        start(&[], &[tensor.clone(), tensor.clone()]).map(drop),
        one().write(&[0; 9]),
        one().finish().map(drop),
    ];
    assert_eq!(
        errors.map(|it| it.unwrap_err().kind()),
        [ErrorKind::InvalidInput; 5]
    );
}
