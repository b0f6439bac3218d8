//! NVRTC and hiprtc, which turn a kernel's text into a binary with no GPU present.

use crate::api::Api;
use crate::{Handle, Library, Search, Target, Vendor, function_table, text};
use std::ffi::{CString, c_char, c_int};
use std::ptr;
use tensorport_vendor::text_in;

/// An `nvrtcResult` or a `hiprtcResult`, where 0 is success.
type Status = c_int;

/// The calls that give the size of one of a program's outputs, and its bytes.
type Output = (
    unsafe extern "C" fn(Handle, &mut usize) -> Status,
    unsafe extern "C" fn(Handle, *mut u8) -> Status,
);

function_table! {
    /// From `nvrtc.h` and `hiprtc.h`.
    struct Calls {
        version = ["nvrtcVersion", "hiprtcVersion"]
            => fn(major: &mut c_int, minor: &mut c_int) -> Status;
        error_text = ["nvrtcGetErrorString", "hiprtcGetErrorString"]
            => fn(status: Status) -> *const c_char;
        create = ["nvrtcCreateProgram", "hiprtcCreateProgram"] => fn(
            out: &mut Handle,
            text: *const c_char,
            name: *const c_char,
            header_count: c_int,
            headers: *const *const c_char,
            header_names: *const *const c_char,
        ) -> Status;
        compile = ["nvrtcCompileProgram", "hiprtcCompileProgram"]
            => fn(program: Handle, count: c_int, options: *const *const c_char) -> Status;
        destroy = ["nvrtcDestroyProgram", "hiprtcDestroyProgram"]
            => fn(program: &mut Handle) -> Status;
        log_size = ["nvrtcGetProgramLogSize", "hiprtcGetProgramLogSize"]
            => fn(program: Handle, out: &mut usize) -> Status;
        log = ["nvrtcGetProgramLog", "hiprtcGetProgramLog"]
            => fn(program: Handle, out: *mut u8) -> Status;
        binary_size = ["nvrtcGetCUBINSize", "hiprtcGetCodeSize"]
            => fn(program: Handle, out: &mut usize) -> Status;
        binary = ["nvrtcGetCUBIN", "hiprtcGetCode"] => fn(program: Handle, out: *mut u8) -> Status;
    }
}

function_table! {
    /// What NVRTC has for GPUs that are newer than it is.
    struct PtxCalls {
        target_count = ["nvrtcGetNumSupportedArchs"] => fn(out: &mut c_int) -> Status;
        targets = ["nvrtcGetSupportedArchs"] => fn(out: *mut u32) -> Status;
        ptx_size = ["nvrtcGetPTXSize"] => fn(program: Handle, out: &mut usize) -> Status;
        ptx = ["nvrtcGetPTX"] => fn(program: Handle, out: *mut u8) -> Status;
    }
}

/// A vendor's run-time compiler.
pub struct Compiler {
    calls: Calls,
    version: (c_int, c_int),
    /// NVRTC's compute capabilities, and its way to give PTX.
    nvidia: Option<(Vec<u32>, Output)>,
}

impl Compiler {
    /// The newest compiler that is installed, or why there is none.
    pub fn load(vendor: Vendor) -> Result<Self, String> {
        Self::new(vendor, &vendor.compiler(vendor.releases()).load()?)
    }

    /// A compiler of one of `releases`, whose binaries the driver can run.
    pub(crate) fn for_driver(api: &Api, releases: &[u32]) -> Result<Self, String> {
        let search = api.vendor.compiler(releases);
        let compiler = Self::new(api.vendor, &search.load()?)?;
        let (release, newest) = (compiler.version.0.unsigned_abs(), api.version / 1000);
        if api.vendor == Vendor::Nvidia && release > newest {
            let remedy = search.remedy;
            return Err(format!(
                "NVRTC {release} is too new for a CUDA {newest} driver; {remedy}"
            ));
        }
        Ok(compiler)
    }

    fn new(vendor: Vendor, library: &Library) -> Result<Self, String> {
        let calls = Calls::resolve(library, vendor as usize)?;
        let mut compiler = Self {
            calls,
            version: (0, 0),
            nvidia: None,
        };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it only writes the two numbers.
        compiler.check(unsafe { (compiler.calls.version)(&mut major, &mut minor) })?;
        compiler.version = (major, minor);
        if vendor == Vendor::Nvidia {
            let (calls, mut count) = (PtxCalls::resolve(library, 0)?, 0);
            // SAFETY: it only writes the number.
            compiler.check(unsafe { (calls.target_count)(&mut count) })?;
            let mut known = vec![0; count.unsigned_abs() as usize];
            // SAFETY: it writes as many `int`s as it just said, none of them negative.
            compiler.check(unsafe { (calls.targets)(known.as_mut_ptr()) })?;
            compiler.nvidia = Some((known, (calls.ptx_size, calls.ptx)));
        }
        Ok(compiler)
    }

    /// Everything but the text that decides what [`compile`](Self::compile) gives.
    pub(crate) fn identity(&self, target: &Target) -> Result<String, String> {
        Ok(format!("{:?} {:?}", self.version, self.options(target)?))
    }

    /// A binary that the driver can load, or the compiler's complaints.
    pub fn compile(&self, text: &str, target: &Target) -> Result<Vec<u8>, String> {
        let terminated = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (text, options) = (terminated(text)?, self.options(target)?);
        let output = match &self.nvidia {
            Some((_, ptx)) if options[0].contains("compute_") => *ptx,
            _ => (self.calls.binary_size, self.calls.binary),
        };
        let options = options
            .iter()
            .map(|option| terminated(option))
            .collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let (mut program, name, none) = (Handle::NULL, c"kernel.cu".as_ptr(), ptr::null());
        // SAFETY: both strings are terminated, and there are no headers to read.
        self.check(unsafe {
            (self.calls.create)(&mut program, text.as_ptr(), name, 0, none, none)
        })?;
        // SAFETY: the program is alive until the last call, and there are that many options.
        unsafe {
            let status = (self.calls.compile)(program, options.len() as c_int, options.as_ptr());
            let binary = match self.check(status) {
                Ok(()) => self.output(program, output),
                Err(error) => {
                    let log = self.output(program, (self.calls.log_size, self.calls.log));
                    Err(format!("{error}: {}", text_in(&log.unwrap_or_default())))
                }
            };
            (self.calls.destroy)(&mut program);
            binary
        }
    }

    /// The compiler's options, of which the first names the processor.
    fn options(&self, target: &Target) -> Result<Vec<String>, String> {
        let mut options = vec![
            self.architecture_option(target)?,
            "-std=c++17".into(),
            "-w".into(),
        ];
        match target {
            Target::Amd(_) => options.push("-O3".into()),
            // One leaves out textures and other built-ins that take time to parse. The other keeps
            // NVRTC from starting the driver for the sake of a second cache.
            Target::Nvidia(_) => {
                let since = [((12, 4), "--minimal"), ((12, 9), "--no-cache")];
                let known = since
                    .into_iter()
                    .filter(|&(version, _)| self.version >= version);
                options.extend(known.map(|(_, option)| option.into()));
            }
        }
        Ok(options)
    }

    /// The option that names `target`, or why this compiler cannot serve it.
    pub(crate) fn architecture_option(&self, target: &Target) -> Result<String, String> {
        let architecture = match (target, &self.nvidia) {
            (Target::Amd(name), None) => Some(name.clone()),
            (Target::Nvidia(capability), Some((known, _))) => nearest(*capability, known),
            _ => None,
        };
        let (major, minor) = self.version;
        architecture
            .map(|name| format!("--gpu-architecture={name}"))
            .ok_or_else(|| {
                let Search { title, remedy, .. } = Vendor::Nvidia.compiler(&[12]);
                format!("{title} {major}.{minor} cannot compile for {target}; {remedy}")
            })
    }

    /// # Safety
    /// `program` is alive, and the two calls speak of one output.
    unsafe fn output(&self, program: Handle, (size, copy): Output) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the program is alive.
        self.check(unsafe { size(program, &mut len) })?;
        // Text has to end in a zero, whether or not its size counts one.
        let mut bytes = vec![0; len + 1];
        // SAFETY: there is room for as many bytes as it just said.
        self.check(unsafe { copy(program, bytes.as_mut_ptr()) })?;
        Ok(bytes)
    }

    fn check(&self, status: Status) -> Result<(), String> {
        match status {
            0 => Ok(()),
            // SAFETY: every status has a static string.
            _ => Err(unsafe { text((self.calls.error_text)(status)) }),
        }
    }
}

/// Machine code for a GPU that NVRTC knows. For a newer one, PTX that its driver will finish.
fn nearest(capability: u32, known: &[u32]) -> Option<String> {
    let best = known
        .iter()
        .copied()
        .filter(|&known| known <= capability)
        .max()?;
    Some(if best == capability {
        format!("sm_{best}")
    } else {
        format!("compute_{best}")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_gpu_newer_than_nvrtc_gets_ptx() {
        let nearest = |capability| super::nearest(capability, &[75, 80, 90]);
        assert_eq!(nearest(90).as_deref(), Some("sm_90"));
        assert_eq!(nearest(120).as_deref(), Some("compute_90"));
        assert_eq!(nearest(70), None);
    }
}
