//! Puts a quantised weight into its [packed form](super::weight), and cuts it to fit bindings.

use super::weight::{TILE_ROWS, VECTOR, WeightArgs, body, rest, rest_vector};
use crate::plan::{Plan, Planned, View, decline};
use crate::primitive::copy;
use std::{ops::Range, sync::LazyLock};
use tensorport_core::{BlockFormat, DType, Layout, Region};

/// The names of the forms. Formats whose blocks differ must not share one.
fn form(format: BlockFormat) -> &'static str {
    static FORMS: LazyLock<Vec<(BlockFormat, String)>> = LazyLock::new(|| {
        let named = |&format: &BlockFormat| (format, format!("tiles of {format}"));
        BlockFormat::ALL.iter().map(named).collect()
    });
    let found = FORMS.iter().find(|(it, _)| *it == format);
    found.map_or("tiles", |(_, name)| name)
}

/// Some rows of a weight. Those of a stack of matrices are numbered through.
#[derive(Clone)]
pub(super) struct Tiles {
    /// Each plane is `[tiles, bytes]`. For a weight that is not packed, `bodies` has all the bytes
    /// of each row.
    bodies: View,
    rests: Option<View>,
    is_packed: bool,
    pub format: BlockFormat,
    pub rows: Range<usize>,
    /// The blocks in a row.
    pub blocks: usize,
}

impl Tiles {
    /// An input as it lies, which is slower to read.
    pub fn plain(plan: &Plan<'_>, input: usize, format: BlockFormat) -> Planned<Self> {
        let view = plan.input(input);
        let bytes = view.shape()[view.rank() - 1];
        let rows = view.layout.numel() / bytes;
        let Some(matrix) = view.layout.reshape(&[rows, bytes])? else {
            return decline("its weight's rows are not evenly spaced");
        };
        if matrix.strides()[1] != 1 {
            return decline("its weight's blocks are not contiguous");
        }
        Ok(Self {
            bodies: view.with_layout(matrix),
            rests: None,
            is_packed: false,
            format,
            rows: 0..rows,
            blocks: bytes / format.layout().bytes,
        })
    }

    /// An input in the packed form.
    pub fn packed(plan: &mut Plan<'_>, input: usize, format: BlockFormat) -> Planned<Self> {
        let (plain, layout) = (Self::plain(plan, input, format)?, format.layout());
        let tiles = plain.rows.len().div_ceil(TILE_ROWS);
        let tile_bytes = |part: Range<usize>| plain.blocks * TILE_ROWS * part.len();
        let (body_bytes, rest_bytes) = (tile_bytes(body(&layout)), tile_bytes(rest(&layout)));
        let packed = plan.packed(input, form(format), |plan| {
            // A prefetch takes whole vectors.
            let len = (tiles * (body_bytes + rest_bytes)).next_multiple_of(VECTOR);
            let packed = plan.scratch(DType::U8, &[len])?;
            let mut regions = plain.regions(body(&layout), VECTOR, 0)?;
            if rest_bytes > 0 {
                let rest = rest(&layout);
                regions.extend(plain.regions(rest.clone(), rest.len(), tiles * body_bytes)?);
            }
            for region in &regions {
                let from = plain.bodies.with_layout(region.plain.clone());
                copy(plan, &from, &packed.with_layout(region.packed.clone()))?;
            }
            Ok((packed, regions))
        })?;
        let plane = |bytes: usize, start| -> Planned<View> {
            Ok(packed.with_layout(Layout::new(&[tiles, bytes], &[bytes as isize, 1], start)?))
        };
        let rests = (rest_bytes > 0).then(|| plane(rest_bytes, tiles * body_bytes));
        Ok(Self {
            bodies: plane(body_bytes, 0)?,
            rests: rests.transpose()?,
            is_packed: true,
            ..plain
        })
    }

    /// Where `part` of each plain block goes, in pieces of `piece` bytes, in a plane from `start` on.
    fn regions(&self, part: Range<usize>, piece: usize, start: usize) -> Planned<Vec<Region>> {
        let (plain, rows) = (&self.bodies.layout, self.rows.len());
        let (row_stride, block_bytes) = (plain.strides()[0], self.format.layout().bytes as isize);
        let from = [
            TILE_ROWS as isize * row_stride,
            block_bytes,
            piece as isize,
            row_stride,
            1,
        ];
        let whole = [1, self.blocks, part.len() / piece, TILE_ROWS, piece];
        let mut to = Layout::dense(&whole)?.strides().to_vec();
        to[0] = whole.iter().product::<usize>() as isize;
        let region = |(first, tiles, rows): (usize, usize, usize)| {
            let shape = [tiles, self.blocks, whole[2], rows, piece];
            let origin = plain.offset().wrapping_add_signed(first as isize * from[0]);
            Ok(Region {
                plain: Layout::new(&shape, &from, origin + part.start)?,
                packed: Layout::new(&shape, &to, start + first * to[0] as usize)?,
            })
        };
        let full = rows / TILE_ROWS;
        let stretches = [(0, full, TILE_ROWS), (full, 1, rows % TILE_ROWS)].into_iter();
        stretches
            .filter(|(_, tiles, rows)| tiles * rows > 0)
            .map(region)
            .collect()
    }

    /// The weights in a row.
    pub fn k(&self) -> usize {
        self.blocks * self.format.layout().len
    }

    pub fn row_bytes(&self) -> usize {
        self.blocks * self.format.layout().bytes
    }

    /// Cuts it into parts that each fit a binding, and have about `most` rows or fewer.
    pub fn parts(&self, plan: &Plan<'_>, most: usize) -> Planned<Vec<Self>> {
        let rows_each = if self.is_packed { TILE_ROWS } else { 1 };
        let count = self.bodies.shape()[0];
        let mut planes = std::iter::once(&self.bodies).chain(&self.rests);
        if count == 1 || self.rows.len() <= most && planes.all(|plane| plan.fits(plane)) {
            return Ok(vec![self.clone()]);
        }
        let mut parts = Vec::new();
        // A round cut leaves whole tiles to a GEMM.
        let middle = (count / 2).next_multiple_of(if count > 32 { 16 } else { 1 });
        for half in [0..middle, middle..count] {
            let row = |at: usize| self.rows.end.min(self.rows.start + at * rows_each);
            let rests = self.rests.as_ref().map(|it| it.slice(0, half.clone()));
            let half = Self {
                bodies: self.bodies.slice(0, half.clone())?,
                rests: rests.transpose()?,
                rows: row(half.start)..row(half.end),
                ..*self
            };
            parts.extend(half.parts(plan, most)?);
        }
        Ok(parts)
    }

    pub fn weight(&self) -> WeightArgs {
        let layout = self.format.layout();
        let rests = self.rests.as_ref();
        WeightArgs {
            bodies: self.bodies.read(if self.is_packed { VECTOR } else { 1 }),
            rests: rests.map(|rests| rests.read(rest_vector(&layout))),
            row_stride: (!self.is_packed).then(|| self.bodies.stride(0)),
            first: self.rows.start,
            end: self.rows.end,
            blocks: self.blocks,
            layout,
        }
    }

    /// The weight for threads of which each four share a row, and take one word of each vector.
    /// The first four codes of a run then read as this thread's four.
    pub fn quarters(&self) -> WeightArgs {
        WeightArgs {
            bodies: self.bodies.read(VECTOR / 4),
            ..self.weight()
        }
    }
}
