//! The samples that nearest interpolation picks. `../data/nearest.py` recorded PyTorch's.

use crate::support::plain;
use tensorport_runtime::{DType, Interpolation, Result, Tensor};

#[test]
fn nearest_picks_the_samples_that_pytorch_picks() -> Result<()> {
    for line in include_str!("../data/nearest.txt").lines() {
        let words: Vec<_> = line.split(' ').collect();
        let [samples, expected] = [1, 2].map(|at| words[at].parse::<i64>().unwrap());
        let mode = match words[0] {
            "nearest" => Interpolation::Nearest,
            _ => Interpolation::NearestExact,
        };
        let x = Tensor::arange(0, samples, 1, DType::I64, &plain())?.reshape([1, 1, -1])?;
        let mut picks = Vec::new();
        for size in 1..128 {
            picks.extend(x.interpolate([size], mode)?.to_vec::<i64>()?);
        }
        assert_eq!(
            (1..).zip(picks).map(|(at, pick)| at * pick).sum::<i64>(),
            expected,
            "{line}"
        );
    }
    Ok(())
}
