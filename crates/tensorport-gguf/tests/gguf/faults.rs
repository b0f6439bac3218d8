//! A bad file gets an error that names the cause.

use crate::reading::every_value;
use crate::support::{Raw, cause, cpu, info, write};
use tensorport::BlockFormat::Q8_0;
use tensorport_gguf::{Cause, Gguf, TensorType};

const HUGE: u64 = 1 << 60;

fn sample() -> Vec<u8> {
    let tensors = [info("a", &[2, 32], Q8_0), info("b", &[8], TensorType::F32)];
    write(&every_value(), &tensors)
}

#[track_caller]
fn assert_refused(cases: impl IntoIterator<Item = (Raw, &'static str)>) {
    for (Raw(bytes), expected) in cases {
        let message = cause(Gguf::from_bytes("x", &bytes)).to_string();
        assert!(message.contains(expected), "`{message}` lacks `{expected}`");
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let raw = |bytes: &[u8]| Raw(bytes.into());
    assert_refused([
        (raw(b""), "it is empty"),
        (
            raw(b"version https://git-lfs.github.com/spec/v1\n"),
            "Git LFS",
        ),
        (raw(b"\n<!DOCTYPE html>"), "HTML"),
        (raw(b"tjgg\x03\0\0\0"), "GGML"),
        (raw(b"lmgg"), "GGML"),
        (raw(b"\x02\0\0\0\0\0\0\0{}"), "safetensors"),
        (raw(b"PK\x03\x04"), "does not start with `GGUF`"),
        (Raw::new(1, 0, 0), "version 1"),
        (Raw::new(4, 0, 0), "version 4"),
        (Raw::new(3u32.swap_bytes(), 0, 0), "big-endian"),
    ]);
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path(), &folder.path().join("absent")] {
        assert!(matches!(cause(Gguf::open(path)), Cause::Unreadable(_)));
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_truncated() {
    let bytes = sample();
    for len in 1..bytes.len() {
        let message = cause(Gguf::from_bytes("x", &bytes[..len])).to_string();
        assert!(message.contains("truncated"), "{len}: {message}");
    }
}

#[test]
fn metadata_that_lies_is_refused() {
    let key = || Raw::new(3, 0, 1).text("k");
    let deep = (0..100_000).fold(key().u32(9), |raw, _| raw.u32(9).u64(1));
    let twice = Raw::new(3, 0, 2).text("\x1b").u32(4).u32(0).text("\x1b");
    let alignment = |it| Raw::new(3, 0, 1).text("general.alignment").u32(4).u32(it);
    assert_refused([
        (
            Raw::new(3, 0, u64::MAX),
            "count of 18446744073709551615 keys",
        ),
        (Raw::new(3, 0, 70_000).data(1 << 20), "above the limit"),
        (Raw::new(3, 0, 1).u64(HUGE).data(64), "the name of key 1"),
        (Raw::new(3, 0, 1).data(64), "is empty"),
        (Raw::new(3, 0, 1).text(b"\xff").data(64), "not UTF-8"),
        (key().u32(8).u64(HUGE), "the key `k` needs"),
        (key().u32(9).u32(10).u64(u64::MAX), "the key `k` needs"),
        (key().u32(9).u32(8).u64(HUGE), "the key `k` needs"),
        (key().u32(9).u32(9).u64(HUGE), "the key `k` needs"),
        (key().u32(13).data(8), "unknown type 13"),
        (key().u32(9).u32(13).u64(0), "unknown type 13"),
        (deep, "more than 8 deep"),
        (twice.data(8), "the key `\\u{1b}` appears twice"),
        (alignment(0), "not a power of two"),
        (alignment(48), "not a power of two"),
    ]);
}

#[test]
fn tensors_that_lie_are_refused() {
    let one = |sizes: &[u64], id, at| Raw::new(3, 1, 0).tensor("w", sizes, id, at).data(256);
    let two = |count, name, at| {
        let first = Raw::new(3, count, 0).tensor("v", &[16], 0, 0);
        first.tensor(name, &[16], 0, at).data(256)
    };
    assert_refused([
        (Raw::new(3, HUGE, 0), "tensors needs"),
        (one(&[1; 5], 0, 0), "has 5 axes"),
        (one(&[HUGE, HUGE], 0, 0), "too large"),
        (one(&[0, HUGE, HUGE], 0, 0), "too large"),
        (one(&[1 << 20], 0, 0), "truncated"),
        (one(&[33], 8, 0), "multiple of 32"),
        (one(&[], 8, 0), "multiple of 32"),
        (one(&[8], 999, 0), "unknown type 999"),
        (one(&[8], 0, u64::MAX), "has the offset"),
        (
            two(2, "w", 32),
            "offset 32, but the tensors before it end at 64",
        ),
        (two(2, "w", 96), "offset 96"),
        (two(2, "v", 64), "appears twice"),
        (two(1, "w", 64), "beyond its count of 1"),
        (two(3, "w", 64), "tensor 3 of 3"),
    ]);
}

#[test]
fn a_count_within_a_vast_file_stops_at_the_headers_limit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let header = Raw::new(3, 0, 1).text("k").u32(9).u32(0).u64(150 << 20);
    std::fs::write(&file, header.0).unwrap();
    file.as_file().set_len(200 << 20).unwrap();
    let message = cause(Gguf::open(&file)).to_string();
    assert!(message.contains("past its limit"), "{message}");
}

#[test]
fn any_changed_byte_gives_an_error_or_tensors_of_the_declared_size() {
    let (sample, cpu, mut opened) = (sample(), cpu(), 0);
    for at in 0..sample.len() {
        for byte in [0, 1, 2, 8, 9, 32, 0x7f, 0x80, 0xff] {
            let mut bytes = sample.clone();
            bytes[at] = byte;
            let Ok(gguf) = Gguf::from_bytes("x", &bytes) else {
                continue;
            };
            opened += 1;
            for info in gguf
                .tensors()
                .iter()
                .filter(|_| gguf.expect_supported().is_ok())
            {
                let tensor = gguf.data(info.name()).unwrap().load(&cpu).unwrap();
                assert_eq!(tensor.to_bytes().unwrap().len(), info.bytes());
            }
        }
    }
    assert!(opened > sample.len());
}
