//! A quantised linear layer may round all that it is allowed to, but may not misread one group.

use crate::faults::{Fault, Faulty, device};
use tensorport_conformance::{Report, Suite};
use tensorport_core::{BlockFormat, Kernel, Launch, Result, bf16};

/// A layer with no epilogue that rounds `x` to 8 bits in runs of 256, and then both operands to bf16.
pub struct Rounding(pub Faulty, pub BlockFormat);

impl Kernel for Rounding {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (Self(backend, format), layout) = (self, self.1.layout());
        let (mut x, k) = (
            backend.input(launch, 0)?,
            launch.request().inputs[0].layout.shape()[1],
        );
        for run in x.chunks_mut(k).flat_map(|row| row.chunks_mut(256)) {
            let step = run
                .iter()
                .fold(f32::MIN_POSITIVE, |most, it| most.max(it.abs() / 127.0));
            run.iter_mut()
                .for_each(|it| *it = (*it / step).round() * step);
        }
        let bytes = Vec::from_iter(backend.input(launch, 1)?.iter().map(|&it| it as u8));
        let mut weights = vec![0.0; format.row_len(bytes.len()).unwrap()];
        layout.dequantize(&bytes, &mut weights);
        for row in weights.chunks_mut(k) {
            let last_group = &mut row[k - layout.group..];
            match backend.fault {
                Fault::MisreadsAGroupScale => last_group.iter_mut().for_each(|it| *it *= 1.25),
                Fault::SwapsTwoWeights => last_group.swap(0, 1),
                _ => {}
            }
        }
        let term = |(&a, &b): (&f32, &f32)| bf16::from_f32(a).to_f32() * bf16::from_f32(b).to_f32();
        let dot = |x: &[f32], row: &[f32]| x.iter().zip(row).map(term).sum();
        let y = x
            .chunks(k)
            .flat_map(|x| weights.chunks(k).map(move |row| dot(x, row)));
        backend.overwrite(launch.outputs()[0], 0, &Vec::from_iter(y))
    }
}

fn run(fault: Fault, cases: &[&str]) -> Report {
    let cases = cases.iter().map(|it| format!("quantized_linear/*/{it}"));
    Suite::new().cases(cases).run(&device(fault)).unwrap()
}

#[test]
fn the_allowed_rounding_passes() {
    let cases = [
        "exact-*-1x*",
        "exact-*-7x*",
        "uneven-Q4_0-1x2336x19",
        "uneven-Q4_0-3x96x19",
        "tiny-*",
        "huge-*",
        "special-*",
    ];
    let report = run(Fault::RoundsAsAllowed, &cases);
    assert!(report.passed > 100 && report.failed == 0, "{report}");
}

#[test]
fn one_misread_group_in_a_row_fails_in_every_format() {
    for fault in [Fault::MisreadsAGroupScale, Fault::SwapsTwoWeights] {
        let report = run(fault, &["exact-*-16x256x16"]);
        assert_eq!(
            (report.passed, report.failed),
            (0, BlockFormat::ALL.len()),
            "{report}"
        );
    }
}
