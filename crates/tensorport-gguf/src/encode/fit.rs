//! The scale and minimum of one group of weights, by weighted least squares.
//!
//! Each trial stretches the grid of codes a little, rounds the weights to it, and solves for the
//! line through those codes. Large weights count for more. The importances and the trials are
//! llama.cpp's, so that a model loses as much here as it does there.

/// Sums are split over this many lanes, so that the loops vectorise. Groups are multiples of it.
const LANES: usize = 4;
const LARGEST_GROUP: usize = 32;

/// The integers from `lowest` to `highest`.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) lowest: f32,
    pub(super) highest: f32,
}

impl Grid {
    /// The scale that puts the largest of `values` at the grid's far end.
    pub(super) fn scale_for(self, values: &[f32]) -> f32 {
        let larger = |most: f32, &it: &f32| if it.abs() > most.abs() { it } else { most };
        let extreme = values.iter().fold(0.0, larger);
        match self.is_symmetric() {
            true => extreme.abs() / self.highest,
            false => extreme / self.far_end(),
        }
    }

    fn is_symmetric(self) -> bool {
        self.lowest == -self.highest
    }

    fn far_end(self) -> f32 {
        match -self.lowest > self.highest {
            true => self.lowest,
            false => self.highest,
        }
    }

    /// The nearest integer, with ties as in llama.cpp: weights that were bf16 have many.
    pub(super) fn round(self, value: f32) -> i32 {
        if self.is_symmetric() {
            return value.round().clamp(self.lowest, self.highest) as i32;
        }
        let above_lowest = (value + (0.5 - self.lowest)).min(self.highest - self.lowest);
        above_lowest as u8 as i32 + self.lowest as i32
    }

    /// As `round` but for ties, in instructions that every processor has for vectors.
    fn snap(self, value: f32) -> f32 {
        const NO_FRACTION: f32 = (3 << 22) as f32;
        let Self { lowest, highest } = self;
        let value = if value > lowest { value } else { lowest };
        let value = if value < highest { value } else { highest };
        (value + NO_FRACTION) - NO_FRACTION
    }
}

/// The reciprocal of a scale, or 0 if it has none.
pub(super) fn inverse(scale: f32) -> f32 {
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

/// A code stands for `scale × code + min`.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub(super) scale: f32,
    pub(super) min: f32,
}

/// The line on which the grid just covers `weights`. Unless it `has_min`, its minimum is 0.
pub(super) fn span(weights: &[f32], grid: Grid, has_min: bool) -> Line {
    if !has_min {
        let scale = grid.scale_for(weights);
        return Line { scale, min: 0.0 };
    }
    let min = weights.iter().copied().fold(0.0, f32::min);
    let max = weights.iter().copied().fold(min, f32::max);
    let scale = (max - min) / grid.highest;
    Line { scale, min }
}

/// The best line that a search from that one finds. Its minimum is never positive.
pub(super) fn fit(weights: &[f32], grid: Grid, has_min: bool) -> Line {
    let group = Group::new(weights, grid, has_min);
    let mut best = span(weights, grid, has_min);
    let far = best.scale * grid.far_end() + best.min;
    let mut best_gain = group.sums(best).gain(best);
    let reach = if has_min { 10 } else { 9 };
    for tenths in -reach..=reach {
        let scale = (far - best.min) / (grid.far_end() + 0.1 * tenths as f32);
        let sums = group.sums(Line { scale, ..best });
        let line = sums.solve(has_min);
        // A trial whose codes are all 0 has a gain of NaN, and loses.
        if sums.gain(line) > best_gain {
            (best, best_gain) = (line, sums.gain(line));
        }
    }
    best
}

struct Group<'a> {
    weights: &'a [[f32; LANES]],
    importances: [[f32; LANES]; LARGEST_GROUP / LANES],
    grid: Grid,
    /// The sums that do not depend on the codes.
    constant: Sums,
}

impl<'a> Group<'a> {
    fn new(weights: &'a [f32], grid: Grid, has_min: bool) -> Self {
        let rms = (weights.iter().map(|x| x * x).sum::<f32>() / weights.len() as f32).sqrt();
        let mut importances = [[0.0; LANES]; LARGEST_GROUP / LANES];
        let mut constant = Sums::default();
        for (importance, x) in importances.as_flattened_mut().iter_mut().zip(weights) {
            *importance = if has_min { rms + x.abs() } else { x * x };
            constant.one += *importance;
            constant.x += *importance * x;
        }
        Self {
            weights: weights.as_chunks().0,
            importances,
            grid,
            constant,
        }
    }

    /// The sums for the codes that are nearest to the weights on `line`.
    fn sums(&self, line: Line) -> Sums {
        let inverse = inverse(line.scale);
        let [mut q, mut qq, mut qx] = [[0.0; LANES]; 3];
        for (x, importance) in self.weights.iter().zip(&self.importances) {
            for i in 0..LANES {
                let code = self.grid.snap((x[i] - line.min) * inverse);
                let weighted = importance[i] * code;
                q[i] += weighted;
                qq[i] += weighted * code;
                qx[i] += weighted * x[i];
            }
        }
        let [q, qq, qx] = [q, qq, qx].map(|lanes| lanes.iter().sum());
        Sums {
            q,
            qq,
            qx,
            ..self.constant
        }
    }
}

/// Sums over a group's weights `x` and codes `q`, each term times its importance.
#[derive(Clone, Copy, Default)]
struct Sums {
    one: f32,
    x: f32,
    q: f32,
    qq: f32,
    qx: f32,
}

impl Sums {
    /// The line of least error, from the normal equations.
    fn solve(self, has_min: bool) -> Line {
        let Self { one, x, q, qq, qx } = self;
        let determinant = one * qq - q * q;
        let min = (qq * x - q * qx) / determinant;
        // Codes that are all the same leave only rounding noise in the determinant.
        let is_determined = determinant > 1e-5 * one * qq;
        let min = match has_min && is_determined {
            true => min.min(0.0),
            false => 0.0,
        };
        let scale = (qx - min * q) / qq;
        Line { scale, min }
    }

    /// How much less the squared error is on `line` than it would be with zeros.
    fn gain(self, Line { scale, min }: Line) -> f32 {
        let Self { one, x, q, qq, qx } = self;
        scale * (2.0 * (qx - min * q) - scale * qq) + min * (2.0 * x - min * one)
    }
}
