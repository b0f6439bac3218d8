//! Stands in for NVIDIA's driver and for NVRTC. It is built as a library of its own, and runs no
//! kernel. `MOCK_GPUS` lists its GPUs' compute capabilities, `MOCK_STATUS` is what a wait gives,
//! and `--cfg nvrtc_13` makes it that release rather than 12.

#![allow(non_snake_case)]

const RELEASE: i32 = if cfg!(nvrtc_13) { 13 } else { 12 };
const TARGETS: &[i32] = if cfg!(nvrtc_13) { &[75, 90] } else { &[52, 61, 75, 90] };

fn numbers(variable: &str) -> Vec<i32> {
    std::env::var(variable).unwrap().split(',').map(|number| number.parse().unwrap()).collect()
}

macro_rules! functions {
    ($($name:ident($($parameter:tt)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter)*) -> i32 {
            $body;
            0
        }
    )*};
    ($($name:ident)*) => { functions!($($name() {})*); };
}

mod streams;

functions! {
    cuDriverGetVersion(out: &mut i32) { *out = 13_000 }
    cuDeviceGetCount(out: &mut i32) { *out = numbers("MOCK_GPUS").len() as i32 }
    cuDeviceGet(out: &mut i32, index: i32) { *out = index }
    cuDeviceTotalMem_v2(out: &mut usize) { *out = 1 << 30 }
    cuDeviceGetAttribute(out: &mut i32, attribute: i32, device: i32) {
        let capability = numbers("MOCK_GPUS")[device as usize];
        *out = match attribute {
            1 => 1024,
            10 | 16 => 32,
            75 => capability / 10,
            76 => capability % 10,
            97 if capability >= 70 => 64 << 10,
            _ => 0,
        }
    }
    nvrtcVersion(major: &mut i32) { *major = RELEASE }
    nvrtcGetNumSupportedArchs(out: &mut i32) { *out = TARGETS.len() as i32 }
    nvrtcGetSupportedArchs(out: &mut [i32; TARGETS.len()]) { out.copy_from_slice(TARGETS) }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: usize) -> i32 {
    streams::drain(stream);
    numbers("MOCK_STATUS")[0]
}

functions! {
    cuInit cuGetErrorString cuDeviceGetName cuDeviceGetPCIBusId cuStreamDestroy_v2 cuMemFree_v2
    cuModuleLoadData cuModuleGetFunction cuModuleUnload
    cuFuncSetAttribute cuLaunchKernel cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphDestroy
    cuGraphInstantiateWithFlags cuGraphLaunch cuGraphExecDestroy
    nvrtcGetErrorString nvrtcCreateProgram nvrtcCompileProgram nvrtcDestroyProgram
    nvrtcGetProgramLogSize nvrtcGetProgramLog nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcGetPTXSize
    nvrtcGetPTX
}
