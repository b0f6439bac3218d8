//! Compiles the conformance suite's kernels with NVRTC and hiprtc. It needs no GPU.
//!
//! The suite runs on the ndarray plugin, and every request that it makes there becomes the kernels
//! that a GPU would need.

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use std::{fs, path::PathBuf, thread};
use tensorport_conformance::Suite;
use tensorport_core::{Op, Request, op::Activation};
use tensorport_cuhip::{Compiler, Target, Vendor};
use tensorport_gpu::{Capabilities, DryRun, Source};
use tensorport_ndarray as _;
use tensorport_runtime::Device;

const USUAL_TARGETS: [&str; 5] = ["sm_75", "sm_90", "gfx90a", "gfx942", "gfx1100"];
/// hiprtc takes ten times as long to start on a program as to compile one kernel in it.
const BATCH: usize = 48;

/// Compiles the conformance suite's kernels with NVRTC and hiprtc.
#[derive(Parser)]
struct Arguments {
    /// Such as sm_90 or gfx1100. The default is five, of which those with no compiler are skipped.
    targets: Vec<String>,
    /// Compile about this many kernels for each target, from every op.
    #[arg(long, value_name = "COUNT")]
    sample: Option<usize>,
    /// Chooses the sample, and the suite's random cases.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run only these ops of the suite.
    #[arg(long, value_delimiter = ',')]
    op: Vec<String>,
    /// Write each kernel's text into this folder.
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let is_named = !arguments.targets.is_empty();
    let names = if is_named {
        arguments.targets.clone()
    } else {
        USUAL_TARGETS.map(Into::into).into()
    };
    let mut jobs = Vec::new();
    for name in names {
        let (vendor, target, capabilities) = parse(&name)?;
        match Compiler::load(vendor) {
            Ok(compiler) => jobs.push(Job {
                compiler,
                target,
                capabilities,
            }),
            Err(reason) if is_named => bail!("{name}: {reason}"),
            Err(reason) => println!("{name}: SKIPPED: {reason}"),
        }
    }
    ensure!(!jobs.is_empty(), "neither compiler is installed");

    let requests = requests(&arguments)?;
    let failures: usize = jobs.iter().map(|job| job.run(&requests, &arguments)).sum();
    ensure!(failures == 0, "{failures} kernels did not compile");
    Ok(())
}

/// A target, and what its largest GPU can do.
fn parse(name: &str) -> Result<(Vendor, Target, Capabilities)> {
    let (vendor, target) = match name.strip_prefix("sm_").map(str::parse) {
        Some(Ok(capability)) => (Vendor::Nvidia, Target::Nvidia(capability)),
        _ if name.starts_with("gfx") => (Vendor::Amd, Target::Amd(name.into())),
        _ => bail!(
            "`{name}` is no target; they look like {}",
            USUAL_TARGETS.join(", ")
        ),
    };
    let mut capabilities = target.capabilities();
    let subgroup = if name.starts_with("gfx9") { 64 } else { 32 };
    capabilities.subgroup_sizes = Some(subgroup..=subgroup);
    capabilities.max_shared_bytes = match target {
        Target::Nvidia(..70) => 48 << 10,
        Target::Nvidia(90) => 227 << 10,
        _ => 64 << 10,
    };
    Ok((vendor, target, capabilities))
}

/// Every request of the suite, with the ops taking turns, so that any first few are a fair sample.
fn requests(arguments: &Arguments) -> Result<Vec<Request>> {
    let suite = Suite::new()
        .ops(&arguments.op)
        .seed(arguments.seed)
        .quick(arguments.sample.is_some());
    let mut by_op = BTreeMap::<_, Vec<_>>::new();
    let asked = suite.requests(&Device::open("ndarray")?)?;
    for request in asked.iter().filter_map(fused).chain(asked.clone()) {
        by_op
            .entry(request.op.name().to_owned())
            .or_default()
            .push(request);
    }
    let mut turns = Vec::new();
    for mut requests in by_op.into_values() {
        requests.sort_by_cached_key(|request| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one((arguments.seed, request))
        });
        turns.extend(requests.into_iter().enumerate());
    }
    turns.sort_by_key(|&(turn, _)| turn);
    Ok(turns.into_iter().map(|(_, request)| request).collect())
}

/// A convolution with an epilogue, which is asked only of a device that runs convolutions.
fn fused(request: &Request) -> Option<Request> {
    let Op::Conv {
        windows,
        groups,
        bias,
        residual: false,
        ..
    } = request.op.clone()
    else {
        return None;
    };
    let activation = Some(Activation::Relu);
    let op = Op::Conv {
        windows,
        groups,
        bias,
        residual: true,
        activation,
    };
    Some(Request::new(
        op,
        request.operands().cloned().collect(),
        request.outputs.clone(),
    ))
}

struct Job {
    compiler: Compiler,
    target: Target,
    capabilities: Capabilities,
}

impl Job {
    /// Compiles on every core, prints each failure, and counts them.
    fn run(&self, requests: &[Request], arguments: &Arguments) -> usize {
        let (started, dry_run) = (Instant::now(), DryRun::new(self.capabilities.clone()));
        let [taken, count, failures] = [0; 3].map(AtomicUsize::new);
        let wants_more = || {
            arguments
                .sample
                .is_none_or(|most| count.load(Relaxed) < most)
        };
        let next = || {
            requests
                .get(taken.fetch_add(1, Relaxed))
                .filter(|_| wants_more())
        };
        let report = |error: anyhow::Error| {
            println!("{}: FAILED: {error:#}", self.target);
            failures.fetch_add(1, Relaxed);
        };
        // A sample is compiled one by one, exactly as the driver would.
        let batch_size = if arguments.sample.is_some() { 1 } else { BATCH };
        let work = || {
            let mut batch = Vec::new();
            while let Some(request) = next() {
                let sources = dry_run
                    .sources(request)
                    .with_context(|| format!("{request:?}"));
                let numbered = |source| (count.fetch_add(1, Relaxed), source);
                batch.extend(sources.map_err(report).into_iter().flatten().map(numbered));
                if batch.len() >= batch_size {
                    self.compile_all(&std::mem::take(&mut batch), arguments, &report);
                }
            }
            self.compile_all(&batch, arguments, &report);
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        let (count, failures, took) =
            (count.into_inner(), failures.into_inner(), started.elapsed());
        println!(
            "{}: {count} kernels, {failures} failed, in {took:.1?}",
            self.target
        );
        failures
    }

    /// Compiles the kernels as one program, and each alone if that fails or they are to be saved.
    fn compile_all(
        &self,
        batch: &[(usize, Source)],
        arguments: &Arguments,
        report: &dyn Fn(anyhow::Error),
    ) {
        let enclosed = |(number, source): &(usize, Source)| {
            format!(
                "namespace kernel_{number} {{\n{}\n}}\n",
                source.text.replace("extern \"C\" ", "")
            )
        };
        let together = || {
            self.compiler
                .compile(&String::from_iter(batch.iter().map(enclosed)), &self.target)
        };
        if batch.len() < 2 || arguments.save.is_some() || together().is_err() {
            let alone = batch
                .iter()
                .map(|(number, source)| self.compile(source, *number, arguments));
            alone.filter_map(Result::err).for_each(report);
        }
    }

    fn compile(&self, source: &Source, number: usize, arguments: &Arguments) -> Result<()> {
        let name = format!("{}-{number}-{}.cpp", self.target, source.entry);
        if let Some(folder) = &arguments.save {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(&name), &source.text)?;
        }
        let (needed, most) = (source.shared_bytes, self.capabilities.max_shared_bytes);
        ensure!(
            needed <= most,
            "{name} shares {needed} bytes, and the GPU has {most}"
        );
        let binary = self.compiler.compile(&source.text, &self.target);
        binary.map(drop).map_err(anyhow::Error::msg).context(name)
    }
}
