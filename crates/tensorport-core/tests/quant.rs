//! The block formats' layouts.

use tensorport_core::BlockFormat;
use tensorport_core::quant::{Bits, Scale};

fn from_hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..][..2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

#[test]
fn every_format_gives_the_bits_that_pythons_gguf_does() {
    let mut formats = Vec::new();
    for line in include_str!("data/blocks.txt").lines() {
        let [name, blocks, expected] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let (format, blocks) = (name.parse::<BlockFormat>().unwrap(), from_hex(blocks));
        let mut weights = vec![f32::NAN; format.row_len(blocks.len()).unwrap()];
        format.layout().dequantize(&blocks, &mut weights);
        let expected = from_hex(expected);
        let (expected, _) = expected.as_chunks();
        assert_eq!(weights.len(), expected.len(), "{format}");
        for (at, (weight, &expected)) in weights.iter().zip(expected).enumerate() {
            let expected = f32::from_le_bytes(expected);
            assert_eq!(
                weight.to_bits(),
                expected.to_bits(),
                "{format}: weight {at} is {weight:?}, not {expected:?}"
            );
        }
        formats.push(format);
    }
    assert_eq!(formats, BlockFormat::ALL);
}

#[test]
fn every_bit_of_a_block_is_used_once() {
    for format in BlockFormat::ALL {
        let layout = format.layout();
        let mut uses = vec![0; 8 * layout.bytes];
        let mut mark =
            |first: usize, width: usize| uses[first..][..width].iter_mut().for_each(|it| *it += 1);
        for scale in layout.min.map(Scale::F16).into_iter().chain([layout.scale]) {
            match scale {
                Scale::F16(at) => mark(8 * at, 16),
                Scale::Exponent(at) => mark(8 * at, 8),
            }
        }
        let groups = layout.len / layout.group;
        let all = [
            (Some(layout.codes), layout.len),
            (layout.group_scales, groups),
            (layout.group_mins, groups),
        ];
        for (integers, count) in all {
            let places = integers
                .into_iter()
                .flat_map(|it| (0..count).flat_map(move |i| it.packing.locate(i)));
            for Bits { byte, shift, width } in places {
                assert!(shift + width <= 8, "{format}");
                mark(8 * byte + shift, width);
            }
        }
        assert_eq!(groups * layout.group, layout.len, "{format}");
        assert_eq!(uses, vec![1; 8 * layout.bytes], "{format}");
    }
}
