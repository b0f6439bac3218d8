//! Reading images, and preparing them as timm does.

use crate::support::{cpu, expected, pattern, published};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageBuffer, ImageEncoder, ImageFormat, Rgb, RgbImage};
use std::collections::BTreeMap;
use std::io::Cursor;
use tensorport::DType;
use tensorport_models::{Classifier, Image};

/// The image of this size in `make.py`.
pub fn patterned(width: usize, height: usize) -> Image {
    ours(&theirs(width as u32, height as u32))
}

fn theirs(width: u32, height: u32) -> DynamicImage {
    let levels = pattern((width * height * 3) as usize, 0, 251).map(|level| level as u8);
    RgbImage::from_raw(width, height, levels.collect())
        .unwrap()
        .into()
}

fn ours(image: &DynamicImage) -> Image {
    Image::from_rgb(
        image.width() as usize,
        image.height() as usize,
        image.to_rgb8().into_raw(),
    )
    .unwrap()
}

fn saved(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn preprocessing_gives_the_very_pixels_that_timm_gives() {
    let classifier = published("resnet18", |files| {
        Classifier::load(files, DType::F32, &cpu())
    });
    let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    for case in expected::<Vec<BTreeMap<String, u64>>>("resnet18", "/images") {
        let image = patterned(case["width"] as usize, case["height"] as usize);
        let values: Vec<f32> = classifier.preprocess(&image).unwrap().to_vec().unwrap();
        let levels = values.iter().enumerate().map(|(index, value)| {
            let channel = index / (224 * 224);
            ((value * deviation[channel] + mean[channel]) * 255.0).round() as u64
        });
        let terms = levels
            .zip(pattern(values.len(), 0, 1009))
            .map(|(level, it)| level * (it + 1));
        assert_eq!(terms.sum::<u64>(), case["checksum"], "{image:?}");
    }
}

#[test]
fn every_kind_of_pixel_reads_as_rgb() {
    let (colour, png) = (theirs(7, 5), ImageFormat::Png);
    for file in [
        saved(colour.to_rgba8(), png),
        saved(colour.to_rgb16(), png),
        saved(colour.to_rgba16(), png),
    ] {
        assert_eq!(Image::decode(&file), Ok(ours(&colour)));
    }
    let grey = colour.grayscale();
    for file in [
        saved(grey.clone(), png),
        saved(grey.to_luma16(), png),
        saved(grey.to_luma_alpha8(), png),
    ] {
        assert_eq!(Image::decode(&file), Ok(ours(&grey)));
    }
}

#[test]
fn sixteen_bits_keep_their_high_byte_as_in_pillow() {
    let deep = ImageBuffer::<Rgb<u16>, _>::from_raw(1, 1, vec![0x00FF, 0x7FFF, 0xFF00]).unwrap();
    let found = Image::decode(&saved(deep, ImageFormat::Png));
    assert_eq!(found, Image::from_rgb(1, 1, vec![0x00, 0x7F, 0xFF]));
}

#[test]
fn a_turned_photograph_is_set_upright() {
    // One tag: orientation 6, which is to be turned a quarter clockwise.
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let (upright, mut png) = (theirs(7, 5), Vec::new());
    let mut encoder = PngEncoder::new(&mut png);
    encoder.set_exif_metadata(exif.into()).unwrap();
    upright.rotate270().write_with_encoder(encoder).unwrap();
    assert_eq!(Image::decode(&png), Ok(ours(&upright)));

    let plain = saved(upright, ImageFormat::Jpeg);
    let segment = [
        &[0xFF, 0xE1, 0, exif.len() as u8 + 8][..],
        b"Exif\0\0",
        exif,
    ]
    .concat();
    let turned = Image::decode(&[&plain[..2], &segment, &plain[2..]].concat());
    assert_eq!(
        turned,
        Ok(ours(&image::load_from_memory(&plain).unwrap().rotate90()))
    );
}

#[test]
fn a_broken_image_is_named_with_the_cause() {
    let [jpeg, png] = [ImageFormat::Jpeg, ImageFormat::Png].map(|it| saved(theirs(64, 64), it));
    let file = tempfile::NamedTempFile::new().unwrap();
    let cases = [
        (&jpeg[..jpeg.len() * 3 / 4], "truncated"),
        (&png[..png.len() / 2], "damaged"),
        (b"<html>", "no JPEG or PNG"),
        (b"", "no JPEG or PNG"),
    ];
    for (bytes, cause) in cases {
        std::fs::write(&file, bytes).unwrap();
        let error = Image::open(&file).unwrap_err().to_string();
        assert!(
            error.starts_with(&*file.path().to_string_lossy()) && error.contains(cause),
            "{error}"
        );
    }
    assert!(Image::from_rgb(2, 2, vec![0; 11]).is_err());
    assert!(Image::from_rgb(0, 2, Vec::new()).is_err());
}
