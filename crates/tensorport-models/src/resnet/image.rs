//! Pictures in memory, and reading them from files.

use crate::{Error, Result};

/// A picture in 8-bit RGB.
///
/// ```
/// use tensorport_models::Image;
///
/// let red_and_blue = Image::from_rgb(2, 1, vec![255, 0, 0, 0, 0, 255])?;
/// assert_eq!((red_and_blue.width(), red_and_blue.height()), (2, 1));
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("Image({width} × {height})")]
pub struct Image {
    pub(super) width: usize,
    pub(super) height: usize,
    pixels: Vec<u8>,
}

impl Image {
    /// A picture from its rows, top first, with three bytes a pixel.
    pub fn from_rgb(width: usize, height: usize, pixels: Vec<u8>) -> Result<Self> {
        if pixels.is_empty() || width.saturating_mul(height).saturating_mul(3) != pixels.len() {
            let reason = format!(
                "{} bytes make no RGB image of {width} × {height}",
                pixels.len()
            );
            return Err(Error::input(reason));
        }
        Ok(Self {
            width,
            height,
            pixels,
        })
    }

    /// Reads a JPEG or PNG file, whatever its name, and turns it upright as its EXIF data says.
    /// Grey becomes RGB, 16 bits become 8, and alpha is dropped.
    #[cfg(feature = "image")]
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::decode(&crate::files::read_bytes(path.as_ref())?)
            .map_err(|error| Error::file(path, error))
    }

    /// As [`open`](Self::open), from a file's contents.
    #[cfg(feature = "image")]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let upright = decoding::upright(bytes).map_err(Error::input)?;
        Self::from_rgb(
            upright.width() as usize,
            upright.height() as usize,
            decoding::rgb(upright),
        )
    }

    /// How many pixels a row has.
    pub fn width(&self) -> usize {
        self.width
    }

    /// How many rows it has.
    pub fn height(&self) -> usize {
        self.height
    }

    pub(super) fn pixel(&self, y: usize, x: usize) -> [u8; 3] {
        self.pixels.as_chunks().0[y * self.width + x]
    }

    /// A pixel's grey level by ITU-R BT.601, rounded as Pillow rounds it.
    pub(super) fn luma(&self, y: usize, x: usize) -> u8 {
        let [red, green, blue] = self.pixel(y, x).map(u32::from);
        ((red * 19_595 + green * 38_470 + blue * 7_471 + (1 << 15)) >> 16) as u8
    }
}

#[cfg(feature = "image")]
mod decoding {
    use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
    use std::io::Cursor;

    const MOST_PIXELS: u64 = 1 << 28;

    pub(super) fn upright(bytes: &[u8]) -> Result<DynamicImage, String> {
        let format = match image::guess_format(bytes) {
            Ok(ImageFormat::Jpeg) if !jpeg_ends(bytes) => {
                return Err("the image is truncated".into());
            }
            Ok(format @ (ImageFormat::Jpeg | ImageFormat::Png)) => format,
            _ => return Err("it is no JPEG or PNG image".into()),
        };
        let damaged = |error| format!("the image is damaged: {error}");
        let reader = ImageReader::with_format(Cursor::new(bytes), format);
        let mut decoder = reader.into_decoder().map_err(damaged)?;
        let (width, height) = decoder.dimensions();
        if u64::from(width) * u64::from(height) > MOST_PIXELS {
            return Err(format!(
                "its {width} × {height} pixels are over the limit of {MOST_PIXELS}"
            ));
        }
        let orientation = decoder.orientation().map_err(damaged)?;
        let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
        image.apply_orientation(orientation);
        Ok(image)
    }

    /// Of 16 bits, Pillow keeps the high byte, where `into_rgb8` would round.
    pub(super) fn rgb(image: DynamicImage) -> Vec<u8> {
        match image.color().bytes_per_pixel() / image.color().channel_count() {
            1 => image.into_rgb8().into_raw(),
            _ => image
                .into_rgb16()
                .iter()
                .map(|level| level.to_be_bytes()[0])
                .collect(),
        }
    }

    /// Whether an end marker follows the pixels. The decoder would paint missing rows grey.
    fn jpeg_ends(bytes: &[u8]) -> bool {
        // Headers are skipped by their lengths, since a thumbnail among them has its own end.
        let mut rest = &bytes[2..];
        while let [0xFF, marker @ 0xC0..=0xFE, high, low, ..] = *rest
            && marker != 0xDA
        {
            rest = rest
                .get(2 + usize::from(u16::from_be_bytes([high, low]))..)
                .unwrap_or_default();
        }
        rest.windows(2).any(|pair| pair == [0xFF, 0xD9])
    }
}
