//! The folders in which toolkits, conda and pip put the vendors' libraries.

use std::env;
use std::path::{Path, PathBuf};

/// Variables that name an installation.
const ROOT_VARIABLES: &[&str] = &[
    "CUDA_PATH",
    "CUDA_HOME",
    "ROCM_PATH",
    "HIP_PATH",
    "INTEL_OPENVINO_DIR",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];

const USUAL_ROOTS: &[&str] = if cfg!(windows) {
    &[
        "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*",
        "C:/Program Files/AMD/ROCm/*",
    ]
} else {
    &[
        "/usr/local/cuda*",
        "/opt/cuda",
        "/opt/rocm*",
        "/opt/intel/openvino*",
        "/usr/local/nvidia",
        "/usr/lib/wsl",
        "/usr",
    ]
};

/// Where an installation keeps libraries.
const IN_ROOT: &[&str] = if cfg!(windows) {
    &[
        "bin",
        "bin/x64",
        "Library/bin",
        "Library/bin/x64",
        "runtime/bin/intel64/Release",
    ]
} else {
    &["lib64", "lib", "lib/*-linux-gnu", "runtime/lib/*64"]
};

/// Where a Python installation keeps packages.
const PACKAGES: &str = if cfg!(windows) {
    "Lib/site-packages"
} else {
    "lib/python3*/*-packages"
};

/// Where the vendors' wheels keep libraries.
const IN_PACKAGES: &[&str] = if cfg!(windows) {
    &[
        "nvidia/*/bin",
        "nvidia/*/bin/x86_64",
        "_rocm_sdk_core/bin",
        "torch/lib",
        "openvino/libs",
    ]
} else {
    &["nvidia/*/lib", "_rocm_sdk_core/lib", "openvino/libs"]
};

/// The program's own folder, and those that the user told the system's loader about.
pub(crate) fn preferred() -> Vec<PathBuf> {
    let program = env::current_exe().ok();
    let beside = program
        .as_deref()
        .and_then(Path::parent)
        .map(Path::to_owned);
    beside
        .into_iter()
        .chain(listed(if cfg!(windows) {
            "PATH"
        } else {
            "LD_LIBRARY_PATH"
        }))
        .collect()
}

/// The library folders of every installation that the environment names, then the usual ones.
pub(crate) fn installed() -> Vec<PathBuf> {
    let named = ROOT_VARIABLES.iter().flat_map(|variable| listed(variable));
    let on_path = listed("PATH")
        .into_iter()
        .filter_map(|bin| bin.parent().map(Path::to_owned));
    let personal = env::home_dir().map(|home| home.join(".local"));
    let usual = USUAL_ROOTS
        .iter()
        .flat_map(|pattern| expand(Path::new("/"), pattern));
    let mut roots: Vec<PathBuf> = Vec::new();
    for root in named.chain(on_path).chain(personal).chain(usual) {
        if !roots.contains(&root) {
            roots.push(root);
        }
    }
    roots.iter().flat_map(|root| inside(root)).collect()
}

fn inside(root: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = IN_ROOT
        .iter()
        .flat_map(|pattern| expand(root, pattern))
        .collect();
    for packages in expand(root, PACKAGES) {
        folders.extend(
            IN_PACKAGES
                .iter()
                .flat_map(|pattern| expand(&packages, pattern)),
        );
    }
    folders
}

/// The folders in a variable. Relative ones are left out, so that the working directory never
/// decides which code runs.
fn listed(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list)
        .filter(|folder| folder.is_absolute())
        .collect()
}

/// What exists at `pattern` under `base`, the highest version first. Each part of the pattern may
/// hold one `*`.
pub(crate) fn expand(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![base.to_owned()];
    for part in Path::new(pattern) {
        paths = match part.to_str().and_then(|part| part.split_once('*')) {
            None => paths.iter().map(|path| path.join(part)).collect(),
            Some((start, end)) => paths
                .iter()
                .flat_map(|path| entries(path, start, end))
                .collect(),
        };
    }
    paths.retain(|path| path.exists());
    paths
}

fn entries(folder: &Path, start: &str, end: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let names = all.filter_map(|entry| entry.file_name().into_string().ok());
    let fits = |name: &String| {
        name.strip_prefix(start)
            .is_some_and(|rest| rest.ends_with(end))
    };
    let mut names: Vec<_> = names.filter(fits).collect();
    names.sort_by_cached_key(|name| {
        let numbers = name.split(|letter: char| !letter.is_ascii_digit());
        let version: Vec<u64> = numbers.filter_map(|number| number.parse().ok()).collect();
        // A name with no version, as in `/usr/local/cuda`, is the user's choice among the others.
        (
            !version.is_empty(),
            std::cmp::Reverse(version),
            name.clone(),
        )
    });
    names.iter().map(|name| folder.join(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(folders: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for folder in folders {
            std::fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        root
    }

    #[test]
    fn the_default_toolkit_comes_first_and_then_the_newest() {
        let root = tree(&["cuda-12.10", "cuda-12.9", "cuda", "cuda-13.0", "other"]);
        let expected = ["cuda", "cuda-13.0", "cuda-12.10", "cuda-12.9"];
        assert_eq!(
            expand(root.path(), "cuda*"),
            expected.map(|name| root.path().join(name))
        );
    }

    #[test]
    #[cfg(unix)]
    fn an_environment_offers_its_own_libraries_and_its_wheels() {
        let expected = [
            "lib",
            "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib",
            "lib/python3.12/site-packages/nvidia/cu13/lib",
        ];
        let root = tree(&expected);
        assert_eq!(
            inside(root.path()),
            expected.map(|name| root.path().join(name))
        );
    }
}
