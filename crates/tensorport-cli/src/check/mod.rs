//! `tensorport check`

mod onnx;

use crate::options::DeviceOption;
use crate::output::{print_json, print_line, progress_bar};
use anyhow::{Result, ensure};
use std::num::NonZero;
use std::path::PathBuf;
use tensorport::DType;
use tensorport_conformance::Suite;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceOption,

    /// Run the cases in this folder, which has ONNX's own layout, in place of the suite
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["op", "dtype", "seed", "large", "quick"])]
    onnx: Option<PathBuf>,

    /// Check only these ops
    #[arg(long, value_delimiter = ',')]
    op: Vec<String>,

    /// Check only these dtypes
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<DType>,

    /// Check only the cases of these names, in which * stands for anything
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    case: Vec<String>,

    /// Draw other random cases
    #[arg(long)]
    seed: Option<u64>,

    /// Add the cases that take gigabytes
    #[arg(long)]
    large: bool,

    /// Check a sample of the cases
    #[arg(long)]
    quick: bool,

    /// How many cases to run at once
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let device = args.device.open()?;
    if let Some(folder) = &args.onnx {
        return onnx::run(folder, &args.case, args.threads, &device, json);
    }
    // The report counts the cases that went to the host, each of which would warn of it.
    log::set_max_level(log::LevelFilter::Error);
    let suite = Suite::new()
        .ops(args.op)
        .dtypes(args.dtype)
        .cases(args.case);
    let suite = args
        .seed
        .into_iter()
        .fold(suite.large(args.large).quick(args.quick), Suite::seed);
    let suite = args
        .threads
        .map(NonZero::get)
        .into_iter()
        .fold(suite, Suite::threads);

    let bar = progress_bar("{pos} of {len} cases");
    let suite = suite.on_progress(move |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    });
    let report = suite.run(&device)?;
    drop(suite);
    let printed = if json {
        print_json(&report)
    } else {
        print_line(report.to_string().trim_end())
    };
    ensure!(
        report.failed == 0,
        "{} cases failed on {device}",
        report.failed
    );
    printed
}
