//! Finding and loading a vendor's library.

use crate::folders;
use std::error::Error as _;
use std::ffi::{CStr, OsStr, OsString, c_char};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

/// How to find one library.
#[derive(Clone, Debug)]
pub struct Search {
    /// Its name for people.
    pub title: &'static str,
    /// The variable that names its file or its folder, or hides it with `none`.
    pub variable: &'static str,
    /// The names of its file, best first. Each may hold one `*`.
    pub files: Vec<String>,
    /// A file that the library loads by name, and might not find in its own folder.
    pub companion: Option<&'static str>,
    /// What a user without it should do.
    pub remedy: &'static str,
}

impl Search {
    /// This system's file name for each release, whose number takes the place of `#`.
    pub fn versions(unix: &str, windows: &str, releases: &[u32]) -> Vec<String> {
        let pattern = if cfg!(windows) { windows } else { unix };
        releases
            .iter()
            .map(|release| pattern.replace('#', &release.to_string()))
            .collect()
    }

    /// Loads the library, or says why not and what to do about it.
    pub fn load(&self) -> Result<Library, String> {
        self.load_as_set(self.setting())
    }

    /// Checks that the library is there, without loading it if its file can be seen.
    pub fn locate(&self) -> Result<(), String> {
        let setting = self.setting();
        if self
            .candidates(setting.as_deref())
            .any(|path| path.is_absolute() && path.is_file())
        {
            return Ok(());
        }
        self.load_as_set(setting).map(drop)
    }

    fn setting(&self) -> Option<OsString> {
        std::env::var_os(self.variable).filter(|value| !value.is_empty())
    }

    fn load_as_set(&self, setting: Option<OsString>) -> Result<Library, String> {
        let Self {
            title,
            variable,
            remedy,
            ..
        } = self;
        let mut broken = None;
        for path in self.candidates(setting.as_deref()) {
            match self.open(&path) {
                Ok(library) => return Ok(library),
                Err(cause) if path.is_absolute() => broken = broken.or(Some(cause)),
                Err(_) => {}
            }
        }
        let files = self.files.join(" or ");
        Err(match (broken, setting) {
            (Some(cause), _) => format!("{title} cannot be loaded ({cause}); {remedy}"),
            (None, Some(value)) if value == "none" => format!("{variable}=none hides {title}"),
            (None, Some(value)) => format!(
                "{variable} is {}, which is neither {title} nor a folder with {files}",
                value.display()
            ),
            (None, None) => {
                format!("{title} ({files}) was not found; {remedy}, or set {variable} to its path")
            }
        })
    }

    /// What to try, in order: files that exist, and bare names for the system's loader.
    fn candidates(&self, setting: Option<&OsStr>) -> Box<dyn Iterator<Item = PathBuf> + '_> {
        let Some(setting) = setting else {
            return Box::new(self.files.iter().flat_map(|file| {
                let search = move |list: fn() -> Vec<PathBuf>| {
                    let listed = std::iter::once_with(list).flatten();
                    listed.flat_map(move |folder| folders::expand(&folder, file))
                };
                search(folders::preferred)
                    .chain([file.into()])
                    .chain(search(folders::installed))
            }));
        };
        match std::path::absolute(setting) {
            Ok(path) if setting != "none" && path.is_file() => Box::new([path].into_iter()),
            Ok(path) if setting != "none" => Box::new(
                self.files
                    .iter()
                    .flat_map(move |file| folders::expand(&path, file)),
            ),
            _ => Box::new(std::iter::empty()),
        }
    }

    fn open(&self, path: &Path) -> Result<Library, String> {
        let library = Library::open(path)?;
        let folder = path.parent().filter(|folder| folder.is_absolute());
        if let (Some(folder), Some(companion)) = (folder, self.companion) {
            for companion in folders::expand(folder, companion) {
                // If the library needs this one and cannot find it, it says so itself.
                drop(Library::open(&companion));
            }
        }
        Ok(library)
    }
}

/// A loaded library. It is never unloaded, since its threads and exit handlers outlive any use.
pub struct Library {
    handle: ManuallyDrop<libloading::Library>,
    path: PathBuf,
}

impl Library {
    fn open(path: &Path) -> Result<Self, String> {
        // SAFETY: the file has the name of a vendor's library, or the user named it. Such a
        // library's initialisers may run on any thread.
        match unsafe { libloading::Library::new(path) } {
            Ok(handle) => Ok(Self {
                handle: ManuallyDrop::new(handle),
                path: path.into(),
            }),
            Err(error) => {
                let cause = error
                    .source()
                    .map_or(error.to_string(), ToString::to_string);
                let path = path.display().to_string();
                Err(if cause.contains(&path) {
                    cause
                } else {
                    format!("{path}: {cause}")
                })
            }
        }
    }

    /// The function called `name`.
    ///
    /// # Safety
    /// `F` is a pointer to a function with the signature that the vendor's header gives it.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library stays loaded for good.
        let found = unsafe { self.handle.get::<F>(name) };
        found.map(|function| *function).map_err(|_| {
            format!(
                "{} has no function {name}, so it is too old or another library",
                self.path.display()
            )
        })
    }
}

/// Declares a table of C functions, and `resolve(library, column)`, which looks up each one under
/// the name in that column. Each signature must be the one in the vendor's header.
///
/// ```
/// use tensorport_vendor::{Library, function_table};
///
/// function_table! {
///     struct Calls {
///         version = ["cudnnGetVersion"] => fn() -> usize;
///     }
/// }
///
/// fn version(library: &Library) -> Result<usize, String> {
///     // SAFETY: the function takes nothing, and only gives a number.
///     Ok(unsafe { (Calls::resolve(library, 0)?.version)() })
/// }
/// ```
#[macro_export]
macro_rules! function_table {
    (
        $(#[$doc:meta])*
        struct $Table:ident {
            $($field:ident = $names:expr => fn($($name:ident: $Type:ty),* $(,)?) -> $Result:ty;)*
        }
    ) => {
        $(#[$doc])*
        pub(crate) struct $Table {
            $(pub(crate) $field: unsafe extern "C" fn($($name: $Type),*) -> $Result,)*
        }

        impl $Table {
            pub(crate) fn resolve(
                library: &$crate::Library,
                column: usize,
            ) -> std::result::Result<Self, String> {
                Ok(Self {$(
                    $field: {
                        let name = $names[column];
                        // SAFETY: a table states each signature as the vendor's header does.
                        unsafe { library.function(name)? }
                    },
                )*})
            }
        }
    };
}

/// A copy of a C string, or of nothing if the pointer is null.
///
/// # Safety
/// The pointer is null, or points to bytes that end in a zero.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for the terminator.
    unsafe { CStr::from_ptr(pointer) }
        .to_string_lossy()
        .into_owned()
}

/// The text in a buffer that C code filled, up to its first zero.
pub fn text_in(buffer: &[u8]) -> String {
    let bytes = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(file: &str) -> Search {
        let files = vec![file.into()];
        Search {
            title: "Widget",
            variable: "WIDGET",
            files,
            companion: None,
            remedy: "buy one",
        }
    }

    fn reason(setting: Option<&Path>) -> String {
        search("libwidget.so.7")
            .load_as_set(setting.map(Into::into))
            .err()
            .unwrap()
    }

    #[test]
    fn a_missing_library_says_what_to_do() {
        let expected = "Widget (libwidget.so.7) was not found; buy one, or set WIDGET to its path";
        assert_eq!(reason(None), expected);
    }

    #[test]
    fn a_wrong_setting_is_named() {
        let folder = tempfile::tempdir().unwrap();
        assert!(reason(Some(folder.path())).contains("neither Widget nor a folder with"));

        let file = folder.path().join("libwidget.so.7");
        std::fs::write(&file, "no library").unwrap();
        for setting in [folder.path(), &file] {
            let reason = reason(Some(setting));
            assert!(reason.starts_with("Widget cannot be loaded"), "{reason}");
            assert!(reason.contains("libwidget.so.7"), "{reason}");
        }
    }

    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    fn a_library_that_is_present_loads_unless_it_is_hidden() {
        let maths = search("libm.so.6");
        assert_eq!(
            maths.load_as_set(Some("none".into())).err().unwrap(),
            "WIDGET=none hides Widget"
        );

        let library = maths.load_as_set(None).unwrap();
        type Unary = extern "C" fn(f64) -> f64;
        // SAFETY: that is the signature of C's `sqrt`, and the other function does not exist.
        let (sqrt, absent) = unsafe {
            (
                library.function::<Unary>("sqrt"),
                library.function::<Unary>("absent"),
            )
        };
        assert_eq!(sqrt.unwrap()(9.0), 3.0);
        assert!(absent.unwrap_err().contains("has no function absent"));
    }
}
