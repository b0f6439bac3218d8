//! The transforms of F(4, r), from the Toom-Cook construction on `r + 3` points.
//!
//! Each matrix is a constant, so a transform is compiled to just the products that are not zero.

use crate::kernels::channels_last::CHANNELS;
use crate::matrix::Size;
use crate::simd::{Float, Isa, Level, with_level};

/// The outputs along an axis of a tile.
pub const TILE: usize = 4;
pub const MOST_POINTS: usize = 8;

type Coefficients = [[f32; MOST_POINTS]; MOST_POINTS];

/// The points other than infinity. These keep rounding errors low, and the inputs' matrix exact.
const fn finite_points(count: usize) -> &'static [f64] {
    match count {
        1 => &[],
        6 => &[0.0, 0.75, -0.75, 1.5, -1.5],
        _ => [0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0].split_at(count - 1).0,
    }
}

/// What is transformed. The numbers are the `STAGE` of a [`Line`].
#[derive(Clone, Copy)]
pub enum Stage {
    Inputs = 0,
    Weights = 1,
    Sums = 2,
}

/// A transform along one axis. With one point, it leaves that axis alone.
struct Line<const STAGE: u8, const POINTS: usize>;

/// Runs `$body` for each `$index` below `$count`, as a constant.
macro_rules! unrolled {
    ($index:ident < $count:expr => $body:expr) => {
        unrolled!(@ $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $index:ident, $count:expr, $body:expr, $($number:literal)*) => {{
        $({
            const $index: usize = $number;
            if const { $index < $count } {
                $body
            }
        })*
    }};
}

impl<const STAGE: u8, const POINTS: usize> Line<STAGE, POINTS> {
    const OUTPUTS: usize = if POINTS == 1 { 1 } else { TILE };
    const FROM: usize = if STAGE == Stage::Weights as u8 {
        POINTS + 1 - Self::OUTPUTS
    } else {
        POINTS
    };
    const TO: usize = if STAGE == Stage::Sums as u8 {
        Self::OUTPUTS
    } else {
        POINTS
    };

    /// Bᵀ, G or Aᵀ, in Lavin and Gray's terms.
    const MATRIX: Coefficients = {
        let (points, mut matrix) = (finite_points(POINTS), [[0.0; MOST_POINTS]; MOST_POINTS]);
        let mut point = 0;
        while point < POINTS {
            let is_finite = point < points.len();
            // The polynomial whose roots are the other finite points, and its value at this one.
            let (mut polynomial, mut value, mut other) = ([0.0; MOST_POINTS], 1.0, 0);
            polynomial[0] = 1.0;
            while other < points.len() {
                let (mut degree, mut lower) = (0, 0.0);
                while other != point && degree < POINTS {
                    (polynomial[degree], lower) = (
                        lower - points[other] * polynomial[degree],
                        polynomial[degree],
                    );
                    degree += 1;
                }
                if is_finite && other != point {
                    value *= points[point] - points[other];
                }
                other += 1;
            }
            let (mut degree, mut power) = (0, 1.0);
            while degree < POINTS {
                // At infinity, only the highest power counts.
                let terms = if STAGE == Stage::Sums as u8 {
                    Self::TO
                } else {
                    Self::FROM
                };
                let term = if is_finite {
                    power
                } else {
                    (degree + 1 == terms) as u8 as f64
                };
                match STAGE {
                    0 => matrix[point][degree] = polynomial[degree] as f32,
                    1 => matrix[point][degree] = (term / value) as f32,
                    _ => matrix[degree][point] = term as f32,
                }
                power *= if is_finite { points[point] } else { 1.0 };
                degree += 1;
            }
            point += 1;
        }
        matrix
    };

    #[inline(always)]
    fn apply<I: Isa>(simd: I, from: [I::f32s; MOST_POINTS]) -> [I::f32s; MOST_POINTS] {
        // The compiler drops an addition to -0.
        let mut to = [simd.splat_f32s(-0.0); MOST_POINTS];
        unrolled!(ROW < Self::TO => unrolled!(COL < Self::FROM => {
            if const { Self::MATRIX[ROW][COL] != 0.0 } {
                let factor = simd.splat_f32s(const { Self::MATRIX[ROW][COL] });
                to[ROW] = simd.fma_f32s(factor, from[COL], to[ROW]);
            }
        }));
        to
    }
}

/// Rows and columns of tiles, each point of which is [`CHANNELS`] f32s.
#[derive(Clone, Copy)]
pub struct Grid {
    pub start: *mut f32,
    /// From one tile to the one below it, and to the next.
    pub tile_strides: [usize; 2],
    /// The same for the points of a tile.
    pub point_strides: [usize; 2],
}

/// One stage's transform of some tiles.
pub struct Transform {
    pub stage: Stage,
    pub from: Grid,
    pub to: Grid,
    pub tiles: Size,
    /// How many columns each tile of weights has. Any more that it should have are zeros.
    pub taps: usize,
}

impl Transform {
    /// # Safety
    /// `points` are 6 × 6, or one row of 5 to 8. `from` holds the tiles, written, and `to` has room
    /// for them apart from that.
    pub unsafe fn run(&self, level: Level, points: Size) {
        macro_rules! stages {
            ($down:literal, $across:literal) => {
                match self.stage {
                    Stage::Inputs => with_level!(level, simd => self.tiles::<_, 0, $down, $across>(simd)),
                    Stage::Weights => with_level!(level, simd => self.tiles::<_, 1, $down, $across>(simd)),
                    Stage::Sums => with_level!(level, simd => self.tiles::<_, 2, $down, $across>(simd)),
                }
            };
        }
        // SAFETY: each arm has the caller's number of points.
        unsafe {
            match points {
                (1, 5) => stages!(1, 5),
                (1, 6) => stages!(1, 6),
                (1, 7) => stages!(1, 7),
                (1, _) => stages!(1, 8),
                _ => stages!(6, 6),
            }
        }
    }

    /// Transforms the columns of each tile, and then its rows.
    #[inline(always)]
    unsafe fn tiles<I: Isa, const STAGE: u8, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: I,
    ) {
        let Self {
            from,
            to,
            tiles,
            taps,
            ..
        } = *self;
        let zeros = [simd.splat_f32s(0.0); MOST_POINTS];
        for row in 0..tiles.0 {
            for col in 0..tiles.1 {
                for lane in (0..CHANNELS).step_by(I::F32_LANES) {
                    let point = |grid: Grid, y: usize, x: usize| {
                        let ([below, next], [down, across]) =
                            (grid.tile_strides, grid.point_strides);
                        grid.start
                            .wrapping_add(row * below + col * next + lane + y * down + x * across)
                    };
                    let mut lines = [zeros; MOST_POINTS];
                    unrolled!(X < Line::<STAGE, ACROSS>::FROM => {
                        let mut line = zeros;
                        if STAGE != Stage::Weights as u8 || DOWN > 1 || X < taps {
                            // SAFETY: the point is one of a tile of `from`.
                            unrolled!(Y < Line::<STAGE, DOWN>::FROM => line[Y] = unsafe { f32::load(simd, point(from, Y, X)) });
                        }
                        let line = Line::<STAGE, DOWN>::apply(simd, line);
                        unrolled!(Y < Line::<STAGE, DOWN>::TO => lines[Y][X] = line[Y]);
                    });
                    unrolled!(Y < Line::<STAGE, DOWN>::TO => {
                        let line = Line::<STAGE, ACROSS>::apply(simd, lines[Y]);
                        // SAFETY: the point is one of a tile of `to`.
                        unrolled!(X < Line::<STAGE, ACROSS>::TO => unsafe { point(to, Y, X).cast::<I::f32s>().write_unaligned(line[X]) });
                    });
                }
            }
        }
    }
}
