//! The plugin over a mock of NVIDIA's libraries, for GPUs and faults that no test machine has.

#![cfg(target_os = "linux")]

mod exchange;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, thread};
use tensorport_cuda as _;
use tensorport_runtime::{DType, Device, Error};

/// A folder with both releases of NVRTC. Either file is a driver too.
static LIBRARIES: LazyLock<String> = LazyLock::new(|| {
    let folder = format!("{}/mock-cuda", env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(&folder).unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mocked/library.rs");
    for release in [12, 13] {
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args([
            "--edition=2024",
            "--crate-type=cdylib",
            &format!("--cfg=nvrtc_{release}"),
        ]);
        rustc
            .arg(&source)
            .args(["-o", &format!("{folder}/libnvrtc.so.{release}")]);
        assert!(rustc.status().unwrap().success());
    }
    folder
});

/// Runs `body` in a new process, on a machine with these GPUs, on which a wait gives `status`.
/// `nvrtc` is one file of [`LIBRARIES`], or empty for both.
fn on_machine(gpus: &str, nvrtc: &str, status: i32, body: impl FnOnce()) {
    if let Ok(mocked) = env::var("MOCK_STATUS") {
        if mocked == status.to_string() {
            body();
        }
        return;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]);
    child
        .env("MOCK_GPUS", gpus)
        .env("MOCK_STATUS", status.to_string());
    child.env(
        "TENSORPORT_CUDA_DRIVER",
        format!("{}/libnvrtc.so.12", *LIBRARIES),
    );
    child.env("TENSORPORT_NVRTC", format!("{}/{nvrtc}", *LIBRARIES));
    child
        .env("TENSORPORT_KERNEL_CACHE", "none")
        .env("TENSORPORT_CUBLASLT", "none");
    let output = child.env_remove("CUDA_VISIBLE_DEVICES").output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains(" 1 passed"),
        "{output:?}"
    );
}

#[test]
fn an_old_gpu_gets_the_compiler_that_knows_it() {
    on_machine("61", "", 0, || {
        let device = Device::open("cuda").unwrap();
        assert_eq!(device.info().preferred_float, DType::F32);
        assert_eq!(device.info().limits["shared-bytes"], 48 << 10);
    });
}

#[test]
fn without_that_compiler_only_the_old_gpu_is_refused() {
    on_machine("61,90", "libnvrtc.so.13", 0, || {
        let reason = "NVRTC 13.0 cannot compile for sm_61; \
            install CUDA 12's toolkit or `pip install nvidia-cuda-nvrtc-cu12`";
        assert_eq!(
            Device::open("cuda:0").unwrap_err(),
            Error::unavailable("cuda:0", reason)
        );
        assert_eq!(Device::list().devices[0].info.notes[0], reason);
        Device::open("cuda:1").unwrap();
    });
}

#[test]
fn a_gpu_that_computes_nothing_is_not_chosen() {
    on_machine("90", "", 0, || {
        let error = Device::open("gpu").unwrap_err().to_string();
        assert!(
            error.contains("cuda:0 is unavailable: it cannot run a trivial kernel"),
            "{error}"
        );
    });
}

#[test]
fn only_a_sticky_error_loses_the_device() {
    let sticky = [
        214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911,
    ];
    for status in sticky.into_iter().chain([1, 701, 720, 999]) {
        on_machine("90", "", status, || {
            match Device::open("cuda").unwrap().sync() {
                Err(Error::DeviceLost { .. }) if sticky.contains(&status) => {}
                Err(Error::Backend { .. }) if !sticky.contains(&status) => {}
                other => panic!("{status} gave {other:?}"),
            }
        });
    }
}
