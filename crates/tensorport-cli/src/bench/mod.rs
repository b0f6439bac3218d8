//! `tensorport bench`

mod lengths;
mod model;
mod onnx;
mod rows;
mod timing;
mod work;

use crate::onnx::{has_extension, with_file};
use crate::options::{DeviceOption, float};
use crate::output::{note, print_json, print_line};
use crate::source::HubOptions;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use model::ModelRows;
use onnx::OnnxInputs;
use rows::{Row, Setup};
use serde::Serialize;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tensorport::{DType, Device, DeviceClass, safetensors};
use tensorport_models::Precision;
use timing::{BATCHES, Timing};
use work::Work;

/// A batch has as many calls as take about this long.
const BATCH_TIME: Duration = Duration::from_millis(40);

#[derive(clap::Args)]
pub struct Args {
    /// What to time. With none, the rows that are quick on any device
    #[arg(value_name = "ROW", ignore_case = true)]
    rows: Vec<Row>,

    #[command(flatten)]
    device: DeviceOption,

    /// The float to compute in [default: the one that a GPU prefers; on a CPU, f32, and bf16 for
    /// language models]
    #[arg(long, value_parser = float)]
    dtype: Option<DType>,

    /// For each row in turn, a safetensors file of its weights and its inputs `input.0`, …, in
    /// place of random ones. Its result is saved beside it, as NAME.result.safetensors
    #[arg(long, value_name = "FILE", requires = "rows")]
    data: Vec<PathBuf>,

    /// Run `chain` and the models op by op, not compiled
    #[arg(long)]
    eager: bool,

    /// Show each compiled row's plan, on stderr
    #[arg(long, conflicts_with = "eager")]
    plan: bool,

    /// Show each compiled row's time per kernel, on stderr
    #[arg(long, conflicts_with = "eager")]
    profile: bool,

    /// Save each compiled row's profile in this folder, as a Chrome trace
    #[arg(long, value_name = "FOLDER", conflicts_with = "eager")]
    traces: Option<PathBuf>,

    #[command(flatten)]
    model: ModelRows,

    #[command(flatten)]
    onnx: OnnxInputs,

    #[command(flatten)]
    hub: HubOptions,
}

#[derive(Serialize)]
struct Output {
    device: String,
    rows: Vec<Timing>,
}

pub fn run(args: Args, json: bool) -> Result<()> {
    let (files, named) = (args.data.len(), args.rows.len());
    ensure!(
        files == 0 || files == named,
        "{named} rows need as many --data files, not {files}"
    );
    let device = args.device.open()?;
    let mut rows = Vec::new();
    let mut add = |timing: Timing| {
        device.trim();
        let printed = if json { Ok(()) } else { print_line(&timing) };
        rows.push(timing);
        printed
    };
    let precision = args.dtype.map_or(Precision::Auto, Precision::from);
    if let Some(model) = args.onnx_model()? {
        add(measure_onnx(model, &device, &args)?)?;
    } else if let Some(llama) = args.model.load(&args.hub, precision, &device)? {
        for row in args.model.rows() {
            let (name, dtype) = (row.to_string(), llama.spec().dtype);
            let work = row.prepare(&llama, !args.eager);
            let timing = work.and_then(|work| measure(&name, work, dtype, None, &device, &args));
            add(timing.context(name)?)?;
        }
    } else {
        for (at, row) in args.wanted().into_iter().enumerate() {
            let data = args.data.get(at).map(PathBuf::as_path);
            add(measure_row(row, data, &device, &args).with_context(|| row.to_string())?)?;
        }
    }
    if json {
        print_json(&Output {
            device: device.to_string(),
            rows,
        })
    } else {
        Ok(())
    }
}

impl Args {
    /// The model, if its name or the options say that it is an ONNX one.
    fn onnx_model(&self) -> Result<Option<&Path>> {
        let model = self.model.path();
        if self.onnx.is_empty() && !model.is_some_and(has_extension) {
            return Ok(None);
        }
        ensure!(
            !self.eager && self.dtype.is_none() && !self.model.has_rows(),
            "--eager, --dtype, --prompt and --decode do not apply to an ONNX model"
        );
        Ok(Some(model.context("--input needs an ONNX --model")?))
    }

    fn wanted(&self) -> Vec<Row> {
        let all = Row::value_variants().iter().copied();
        match self.rows.is_empty() {
            true => all.filter(|row| row.is_quick()).collect(),
            false => self.rows.clone(),
        }
    }
}

fn is_large(device: &Device) -> bool {
    !matches!(
        device.info().class,
        DeviceClass::Cpu | DeviceClass::SoftwareGpu
    )
}

fn measure_row(row: Row, data: Option<&Path>, device: &Device, args: &Args) -> Result<Timing> {
    let large = is_large(device);
    let dtype = args.dtype.unwrap_or(match large {
        true => device.info().preferred_float,
        false if row.is_language_model() => DType::BF16,
        false => DType::F32,
    });
    let given = data
        .map(|path| safetensors::load(path, device))
        .transpose()?;
    let work = row.prepare(&Setup {
        device,
        dtype,
        large,
        compiled: !args.eager,
        given,
    })?;
    measure(&row.to_string(), work, dtype, data, device, args)
}

fn measure_onnx(model: &Path, device: &Device, args: &Args) -> Result<Timing> {
    let (model, name, load) = with_file(model, &args.hub, |path| {
        let start = Instant::now();
        let model = tensorport::onnx::Model::open(&path, device)?;
        device.sync()?;
        let name = path.file_stem().unwrap_or_default().display().to_string();
        Ok((model, name, start.elapsed()))
    })?;
    let (work, dtype) = args.onnx.prepare(model)?;
    let timing = measure(&name, work, dtype, None, device, args);
    Ok(Timing {
        load_us: Some(load.as_secs_f64() * 1e6),
        ..timing.context("the model fails on these inputs, which --shape and --input change")?
    })
}

fn measure(
    name: &str,
    mut work: Work,
    dtype: DType,
    data: Option<&Path>,
    device: &Device,
    args: &Args,
) -> Result<Timing> {
    device.sync()?;

    let start = Instant::now();
    let result = work.call()?;
    device.sync()?;
    let first = start.elapsed();
    if let (Some(path), Some(result)) = (data, &result) {
        safetensors::save(
            path.with_extension("result.safetensors"),
            [("result", result)],
        )?;
    }
    drop(result);
    let (mut batches, known, calls) = match &mut work {
        Work::Lengths(model) => new_and_known(model)?,
        _ => {
            // The second call records a plan. Finding the size of a batch is the rest of the warm-up.
            time(&mut work, device, 1)?;
            let mut calls = 1;
            while time(&mut work, device, calls)? < BATCH_TIME {
                calls *= 2;
            }
            let batches = (0..BATCHES).map(|_| time(&mut work, device, calls));
            (batches.collect::<Result<Vec<_>>>()?, None, calls)
        }
    };
    batches.sort();
    let per_call = |batch: Duration| batch.as_secs_f64() * 1e6 / f64::from(calls);

    if args.plan {
        for plan in work.plans()? {
            note(format!("{name}\n{plan}"));
        }
    }
    if (args.profile || args.traces.is_some())
        && let Some(profile) = work.profile()?
    {
        if args.profile {
            note(format!("{name}\n{profile}"));
        }
        if let Some(folder) = &args.traces {
            let path = folder.join(format!("{name}.json"));
            std::fs::create_dir_all(folder)
                .and_then(|()| std::fs::write(&path, profile.chrome_trace()))
                .with_context(|| path.display().to_string())?;
        }
    }
    Ok(Timing {
        name: name.into(),
        median_us: per_call(batches[BATCHES / 2]),
        batches_us: batches.into_iter().map(per_call).collect(),
        known_us: known.map(per_call),
        load_us: None,
        first_us: first.as_secs_f64() * 1e6,
        dtype,
        compiled: work.is_compiled(),
        large: is_large(device),
    })
}

/// The first call at each of the next lengths, and the median call once they are known.
fn new_and_known(model: &mut lengths::Model) -> Result<(Vec<Duration>, Option<Duration>, u32)> {
    let (mut new, mut known) = (Vec::new(), Vec::new());
    for batch in 1..=BATCHES {
        let mut call = || model(lengths::FIRST + batch * lengths::STEP);
        new.push(call()?);
        // A plan is recorded at its second call.
        call()?;
        known.push(call()?);
    }
    known.sort();
    Ok((new, Some(known[BATCHES / 2]), 1))
}

/// How long the device takes to finish `calls` calls.
fn time(work: &mut Work, device: &Device, calls: u32) -> Result<Duration> {
    let start = Instant::now();
    for _ in 0..calls {
        black_box(work.call()?);
    }
    device.sync()?;
    Ok(start.elapsed())
}
