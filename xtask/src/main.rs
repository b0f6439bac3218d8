//! Checks and benchmarks of the workspace: `cargo xtask TASK [ARGUMENTS]`.

mod bench;
mod browser;
mod burn;
mod c10;
mod ci;
mod cross;
mod dlpack;
mod fuzz;
#[cfg(test)]
mod hidden_items;
mod kernels;
mod libtorch;
mod onnx_sample;
mod package;
mod python;
mod shell;
mod soak;

type Task = fn(&[String]) -> anyhow::Result<()>;

const TASKS: &[(&str, Task, &str)] = &[
    (
        "agree",
        bench::agree,
        "compare seeded models with transformers and timm",
    ),
    (
        "bench",
        bench::run,
        "time ops and models beside PyTorch, Burn, candle, ONNX Runtime and llama.cpp",
    ),
    (
        "browser",
        browser::run,
        "run an example in headless Chromium, on WebGPU",
    ),
    (
        "burn",
        burn::run,
        "run Burn's own backend tests through the Burn 0.22 server",
    ),
    (
        "c10",
        c10::run,
        "test the device type against PyTorch, from C++ and Python",
    ),
    (
        "ci",
        ci::run,
        "rustfmt, clippy, rustdoc and the tests; --full for whole sweeps",
    ),
    (
        "cross",
        cross::run,
        "type-check the libraries for macOS, Windows and the browser",
    ),
    (
        "dlpack",
        dlpack::run,
        "test DLPack and peer copies against PyTorch",
    ),
    (
        "families",
        bench::families,
        "compare each family of decoders with transformers and llama.cpp",
    ),
    ("fuzz", fuzz::run, "fuzz the parsers"),
    (
        "kernels",
        kernels::run,
        "compile the GPU kernels with NVRTC and hiprtc",
    ),
    (
        "libtorch",
        libtorch::run,
        "run the suite and MiniLM on the LibTorch plugin",
    ),
    (
        "package",
        package::run,
        "package, install and depend on the crates from outside",
    ),
    (
        "perplexity",
        bench::perplexity,
        "compare perplexities and quantised files with llama.cpp's",
    ),
    (
        "soak",
        soak::run,
        "check that memory stays flat over a million ops",
    ),
    (
        "sweep",
        bench::sweep,
        "time ops on many kinds of shapes beside PyTorch",
    ),
];

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match TASKS
        .iter()
        .find(|(name, ..)| args.first().is_some_and(|first| first == name))
    {
        Some((_, task, _)) => task(&args[1..]),
        None => {
            let lines: String = TASKS
                .iter()
                .map(|(name, _, about)| format!("\n  {name:<8} {about}"))
                .collect();
            anyhow::bail!("name a task:{lines}")
        }
    }
}
