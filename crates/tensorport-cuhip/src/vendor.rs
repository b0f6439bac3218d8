//! What each vendor's libraries are called, and how to get them.

use crate::Search;

/// Whose libraries to load. As a number, it picks the column in a table of functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    /// CUDA 12 and 13.
    Nvidia = 0,
    /// ROCm 6 and 7.
    Amd = 1,
}

impl Vendor {
    /// The name of the vendor's plugin.
    pub const fn plugin(self) -> &'static str {
        match self {
            Self::Nvidia => "cuda",
            Self::Amd => "rocm",
        }
    }

    /// The major releases that are served, newest first.
    pub(crate) const fn releases(self) -> &'static [u32] {
        match self {
            Self::Nvidia => &[13, 12],
            Self::Amd => &[7, 6],
        }
    }

    /// Variables that choose which GPUs the driver shows.
    pub(crate) fn visibility_variables(self) -> &'static [&'static str] {
        match self {
            Self::Nvidia => &["CUDA_VISIBLE_DEVICES"],
            Self::Amd => &["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"],
        }
    }

    pub(crate) fn driver(self) -> Search {
        match self {
            Self::Nvidia => Search {
                title: "NVIDIA's driver",
                variable: "TENSORPORT_CUDA_DRIVER",
                files: vec![
                    if cfg!(windows) {
                        "nvcuda.dll"
                    } else {
                        "libcuda.so.1"
                    }
                    .into(),
                ],
                companion: None,
                remedy: "install version 525 or later",
            },
            Self::Amd => Search {
                title: "the HIP runtime",
                variable: "TENSORPORT_HIP",
                files: Search::versions("libamdhip64.so.#", "amdhip64_#.dll", self.releases()),
                companion: None,
                remedy: "install ROCm 6 or 7",
            },
        }
    }

    pub(crate) fn compiler(self, releases: &[u32]) -> Search {
        match self {
            Self::Nvidia => Search {
                title: "NVRTC",
                variable: "TENSORPORT_NVRTC",
                files: Search::versions("libnvrtc.so.#", "nvrtc64_#0_0.dll", releases),
                companion: Some(if cfg!(windows) {
                    "nvrtc-builtins64_*.dll"
                } else {
                    "libnvrtc-builtins.so.*"
                }),
                remedy: match releases {
                    [12] => "install CUDA 12's toolkit or `pip install nvidia-cuda-nvrtc-cu12`",
                    _ => "install the CUDA toolkit or `pip install nvidia-cuda-nvrtc`",
                },
            },
            Self::Amd => Search {
                title: "hiprtc",
                variable: "TENSORPORT_HIPRTC",
                files: Search::versions("libhiprtc.so.#", "hiprtc0#*.dll", releases),
                companion: None,
                remedy: "install ROCm's hip-runtime-amd",
            },
        }
    }
}
