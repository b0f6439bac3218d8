//! Translates every kernel of the conformance suite to MSL with naga, as wgpu does on a Mac. It
//! needs no GPU, and cannot tell whether Apple's compiler accepts the result.

use naga::back::msl;
use naga::valid::{self, ValidationFlags, Validator};
use std::{iter, sync::Mutex, thread};
use tensorport_conformance::Suite;
use tensorport_gpu::{Capabilities, DryRun, Language, Source};
use tensorport_ndarray as _;
use tensorport_runtime::{Device, Result};

/// What Apple's own GPUs can do.
fn apple_silicon() -> Capabilities {
    let mut capabilities = Capabilities::new(Language::Wgsl);
    capabilities.subgroup_sizes = Some(32..=32);
    capabilities.max_bindings = 28;
    capabilities.max_buffer_bytes = 8 << 30;
    capabilities.max_binding_bytes = (4 << 30) - 16;
    capabilities.binding_alignment = 32;
    capabilities.max_group_size = 1024;
    capabilities.max_shared_bytes = 32 << 10;
    capabilities.max_immediate_bytes = 256;
    capabilities
}

fn translate(source: &Source) -> Result<(), String> {
    let text = &source.text;
    let module = naga::front::wgsl::parse_str(text).map_err(|error| error.emit_to_string(text))?;
    let features = valid::Capabilities::IMMEDIATES
        | valid::Capabilities::SUBGROUP
        | valid::Capabilities::SHADER_FLOAT16_IN_FLOAT32;
    let info = Validator::new(ValidationFlags::all(), features).validate(&module);
    let info = info.map_err(|error| error.emit_to_string(text))?;
    // The newest version that macOS 11 has.
    let options = msl::Options {
        lang_version: (2, 3),
        ..Default::default()
    };
    let written = msl::write_string(&module, &info, &options, &Default::default());
    let (_, translation) = written.map_err(|error| error.to_string())?;
    match &translation.entry_point_names[..] {
        [Ok(_)] => Ok(()),
        other => Err(format!("its entry points are {other:?}")),
    }
}

#[test]
fn every_kernel_of_the_suite_translates_to_msl() -> Result<()> {
    let dry_run = DryRun::new(apple_silicon());
    let requests = Suite::from_env()?.requests(&Device::open("ndarray")?)?;
    let (waiting, results) = (Mutex::new(requests), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().pop();
    let work = || {
        for source in iter::from_fn(next).flat_map(|it| dry_run.sources(&it).unwrap()) {
            let result = translate(&source).map_err(|fault| format!("{}: {fault}", source.entry));
            results.lock().unwrap().push(result);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
    let results = results.into_inner().unwrap();
    let count = results.len();
    let faults = Vec::from_iter(results.into_iter().filter_map(Result::err));
    println!(
        "{count} kernels, of which {} did not translate",
        faults.len()
    );
    assert!(count > 0 && faults.is_empty(), "{}", faults.join("\n\n"));
    Ok(())
}
