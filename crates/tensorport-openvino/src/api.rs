//! OpenVINO's C library, behind handles that free themselves.

use crate::NAME;
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::LazyLock;
use tensorport_core::{Error, Result};
use tensorport_vendor::{Search, function_table, text};

/// Earlier releases number their element types otherwise.
const FIRST_YEAR: u32 = 2026;

type Raw = *mut c_void;
type Text = *const c_char;
type Status = c_int;
type Getter = unsafe extern "C" fn(request: Raw, at: usize, tensor: *mut Raw) -> Status;

/// `ov_element_type_e`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(crate) enum Type {
    Boolean = 1,
    F32 = 4,
    I32 = 9,
    I64 = 10,
    U8 = 16,
}

#[repr(C)]
struct Shape {
    rank: i64,
    dims: *const i64,
}

#[repr(C)]
struct DeviceNames {
    names: *const Text,
    count: usize,
}

function_table! {
    /// As in `openvino/c/openvino.h`.
    struct Functions {
        version = ["ov_get_openvino_version"] => fn(version: *mut [Text; 2]) -> Status;
        version_free = ["ov_version_free"] => fn(version: *mut [Text; 2]) -> ();
        last_error = ["ov_get_last_err_msg"] => fn() -> Text;
        free = ["ov_free"] => fn(text: Text) -> ();
        core_create = ["ov_core_create"] => fn(core: *mut Raw) -> Status;
        core_free = ["ov_core_free"] => fn(core: Raw) -> ();
        devices = ["ov_core_get_available_devices"] => fn(core: Raw, list: *mut DeviceNames) -> Status;
        devices_free = ["ov_available_devices_free"] => fn(list: *mut DeviceNames) -> ();
        get_property = ["ov_core_get_property"] => fn(core: Raw, device: Text, key: Text, value: *mut Text) -> Status;
        read_model = ["ov_core_read_model_from_memory_buffer"] => fn(core: Raw, xml: *const u8, len: usize, weights: Raw, model: *mut Raw) -> Status;
        model_free = ["ov_model_free"] => fn(model: Raw) -> ();
        import = ["ov_core_import_model"] => fn(core: Raw, bytes: *const u8, len: usize, device: Text, compiled: *mut Raw) -> Status;
        export = ["ov_compiled_model_export_model"] => fn(compiled: Raw, path: Text) -> Status;
        compiled_free = ["ov_compiled_model_free"] => fn(compiled: Raw) -> ();
        request_create = ["ov_compiled_model_create_infer_request"] => fn(compiled: Raw, request: *mut Raw) -> Status;
        request_free = ["ov_infer_request_free"] => fn(request: Raw) -> ();
        set_input = ["ov_infer_request_set_input_tensor_by_index"] => fn(request: Raw, at: usize, tensor: Raw) -> Status;
        set_output = ["ov_infer_request_set_output_tensor_by_index"] => fn(request: Raw, at: usize, tensor: Raw) -> Status;
        get_input = ["ov_infer_request_get_input_tensor_by_index"] => fn(request: Raw, at: usize, tensor: *mut Raw) -> Status;
        get_output = ["ov_infer_request_get_output_tensor_by_index"] => fn(request: Raw, at: usize, tensor: *mut Raw) -> Status;
        infer = ["ov_infer_request_infer"] => fn(request: Raw) -> Status;
        tensor_create = ["ov_tensor_create"] => fn(element: Type, shape: Shape, tensor: *mut Raw) -> Status;
        tensor_over = ["ov_tensor_create_from_host_ptr"] => fn(element: Type, shape: Shape, data: *mut u8, tensor: *mut Raw) -> Status;
        tensor_data = ["ov_tensor_data"] => fn(tensor: Raw, data: *mut *mut u8) -> Status;
        tensor_free = ["ov_tensor_free"] => fn(tensor: Raw) -> ();
    }
}

struct Api {
    call: Functions,
    /// It takes one key and one value.
    set_property: unsafe extern "C" fn(core: Raw, device: Text, ...) -> Status,
    /// It takes `count` keys and values.
    compile:
        unsafe extern "C" fn(Raw, model: Raw, device: Text, count: usize, *mut Raw, ...) -> Status,
    version: String,
}

static API: LazyLock<Result<Api, String>> = LazyLock::new(Api::load);

impl Api {
    fn load() -> Result<Self, String> {
        let files: &[&str] = match std::env::consts::OS {
            "windows" => &["openvino_c.dll"],
            "macos" => &["libopenvino_c.dylib", "libopenvino_c.*.dylib"],
            _ => &["libopenvino_c.so", "libopenvino_c.so.*"],
        };
        let search = Search {
            title: "OpenVINO",
            variable: "TENSORPORT_OPENVINO",
            files: files.iter().map(|&it| it.into()).collect(),
            companion: None,
            remedy: "install `openvino` with pip or from conda-forge",
        };
        let library = search.load().map_err(explain_cpp_clash)?;
        let (call, mut parts) = (Functions::resolve(&library, 0)?, [std::ptr::null(); 2]);
        // SAFETY: `ov_version_t` is two strings, which stay null unless the call sets them.
        let version = unsafe {
            (call.version)(&mut parts);
            let version = text(parts[0]);
            (call.version_free)(&mut parts);
            version
        };
        if version.split('.').next().and_then(|it| it.parse().ok()) < Some(FIRST_YEAR) {
            return Err(format!(
                "OpenVINO {version} is too old; install {FIRST_YEAR}.0 or later"
            ));
        }
        // SAFETY: the fields' types are the signatures in `ov_core.h`.
        unsafe {
            Ok(Self {
                call,
                set_property: library.function("ov_core_set_property")?,
                compile: library.function("ov_core_compile_model")?,
                version,
            })
        }
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives null or a copy of the last message, which is the caller's to free.
        let message = unsafe { self.take_text((self.call.last_error)()) };
        let message = Vec::from_iter(message.split_whitespace()).join(" ");
        Err(Error::backend(NAME, format!("{message} (status {status})")))
    }

    /// # Safety
    /// `pointer` is null, or a string that the library allocated for the caller.
    unsafe fn take_text(&self, pointer: Text) -> String {
        // SAFETY: the caller owns the string, and `ov_free` takes null too.
        unsafe {
            let copy = text(pointer);
            (self.call.free)(pointer);
            copy
        }
    }

    /// The object that `create` puts in its argument.
    fn own(
        &'static self,
        free: unsafe extern "C" fn(Raw),
        create: impl FnOnce(*mut Raw) -> Status,
    ) -> Result<Handle> {
        let mut raw = null_mut();
        self.check(create(&mut raw))?;
        Ok(Handle {
            api: self,
            raw,
            free,
        })
    }
}

/// A process has one libstdc++, the first that was loaded, and conda-forge's build needs its own.
fn explain_cpp_clash(reason: String) -> String {
    match reason.contains("libstdc++") && reason.contains("version `") {
        true => format!(
            "{reason}. An older libstdc++ was loaded first: name the one beside OpenVINO in \
             LD_PRELOAD, or use the wheel, which needs no newer one"
        ),
        false => reason,
    }
}

fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| Error::backend(NAME, error))
}

struct Handle {
    api: &'static Api,
    raw: Raw,
    free: unsafe extern "C" fn(Raw),
}

// SAFETY: OpenVINO ties no object to a thread.
unsafe impl Send for Handle {}
// SAFETY: a core and a compiled model are thread-safe, and a request is used only through `&mut`.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `free` belongs to the function that made the object, which has no other owner.
        unsafe { (self.free)(self.raw) }
    }
}

/// An `ov_core_t`, which has settings of its own for each device.
pub(crate) struct Core(Handle);

impl Core {
    pub(crate) fn new() -> Result<Self> {
        let api = API
            .as_ref()
            .map_err(|reason| Error::unavailable(NAME, reason))?;
        // SAFETY: `own` gives room for the result.
        let core = api.own(api.call.core_free, |core| unsafe {
            (api.call.core_create)(core)
        });
        core.map(Self)
    }

    pub(crate) fn version(&self) -> &str {
        &self.0.api.version
    }

    /// Such as `CPU`, `GPU.1` and `NPU`.
    pub(crate) fn devices(&self) -> Result<Vec<String>> {
        let Handle { api, raw, .. } = self.0;
        let mut list = DeviceNames {
            names: std::ptr::null(),
            count: 0,
        };
        // SAFETY: after a success the list has `count` strings, until it is freed.
        unsafe {
            api.check((api.call.devices)(raw, &mut list))?;
            let names = (0..list.count)
                .map(|at| text(*list.names.add(at)))
                .collect();
            (api.call.devices_free)(&mut list);
            Ok(names)
        }
    }

    pub(crate) fn property(&self, device: &str, key: &str) -> Result<String> {
        let Handle { api, raw, .. } = self.0;
        let (device, key, mut value) = (c_text(device)?, c_text(key)?, std::ptr::null());
        // SAFETY: both strings end in a zero, and the value is allocated for the caller.
        unsafe {
            api.check((api.call.get_property)(
                raw,
                device.as_ptr(),
                key.as_ptr(),
                &mut value,
            ))?;
            Ok(api.take_text(value))
        }
    }

    pub(crate) fn set_property(&self, device: &str, key: &str, value: &str) -> Result<()> {
        let Handle { api, raw, .. } = self.0;
        let (device, key, value) = (c_text(device)?, c_text(key)?, c_text(value)?);
        // SAFETY: it reads one key and one value, as strings that end in a zero.
        api.check(unsafe { (api.set_property)(raw, device.as_ptr(), key.as_ptr(), value.as_ptr()) })
    }

    /// Zeros in memory that lives as long as any model that is read with it.
    pub(crate) fn weights(&self, len: usize) -> Result<Weights> {
        let (api, dims, mut data) = (self.0.api, [len.max(1) as i64], null_mut());
        // SAFETY: the shape's dims outlive the call.
        let create = |tensor| unsafe { (api.call.tensor_create)(Type::U8, shape(&dims), tensor) };
        let tensor = api.own(api.call.tensor_free, create)?;
        // SAFETY: the tensor has at least `len` bytes.
        unsafe {
            api.check((api.call.tensor_data)(tensor.raw, &mut data))?;
            data.write_bytes(0, len);
        }
        Ok(Weights { tensor, data, len })
    }

    pub(crate) fn compile(&self, device: &str, xml: &str, weights: &Weights) -> Result<Model> {
        let (Handle { api, raw, .. }, device) = (&self.0, c_text(device)?);
        // SAFETY: `xml` has that length, and the model shares the ownership of the weights.
        let model = api.own(api.call.model_free, |model| unsafe {
            (api.call.read_model)(*raw, xml.as_ptr(), xml.len(), weights.tensor.raw, model)
        })?;
        // SAFETY: a count of 0 promises no further argument.
        let compiled = api.own(api.call.compiled_free, |compiled| unsafe {
            (api.compile)(*raw, model.raw, device.as_ptr(), 0, compiled)
        });
        compiled.map(|it| Model(it, Vec::new()))
    }

    /// Loads what [`Model::export`] wrote.
    pub(crate) fn import(&self, device: &str, bytes: Vec<u8>) -> Result<Model> {
        let (Handle { api, raw, .. }, device) = (&self.0, c_text(device)?);
        // SAFETY: `bytes` has that length, and stays where it is until the model is freed.
        let compiled = api.own(api.call.compiled_free, |compiled| unsafe {
            (api.call.import)(*raw, bytes.as_ptr(), bytes.len(), device.as_ptr(), compiled)
        });
        compiled.map(|it| Model(it, bytes))
    }
}

fn shape(dims: &[i64]) -> Shape {
    Shape {
        rank: dims.len() as i64,
        dims: dims.as_ptr(),
    }
}

/// The bytes that a model's constants point into.
pub(crate) struct Weights {
    tensor: Handle,
    data: *mut u8,
    len: usize,
}

impl Weights {
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the tensor owns that many bytes, which were zeroed.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the tensor owns that many zeroed bytes, and this is its only handle.
        unsafe { std::slice::from_raw_parts_mut(self.data, self.len) }
    }
}

/// An `ov_compiled_model_t`, and the bytes that it was imported from, which it may go on reading.
pub(crate) struct Model(Handle, #[expect(dead_code)] Vec<u8>);

impl Model {
    pub(crate) fn export(&self, path: &Path) -> Result<()> {
        let (Handle { api, raw, .. }, path) = (&self.0, c_text(&path.to_string_lossy())?);
        // SAFETY: the path ends in a zero.
        api.check(unsafe { (api.call.export)(*raw, path.as_ptr()) })
    }

    /// It must be dropped before the model.
    pub(crate) fn request(&self) -> Result<Request> {
        let Handle { api, raw, .. } = self.0;
        // SAFETY: `own` gives room for the result, which shares the ownership of the model.
        let create = |request| unsafe { (api.call.request_create)(raw, request) };
        api.own(api.call.request_free, create)
            .map(|it| Request(it, false))
    }
}

/// A dense tensor in the caller's memory.
pub(crate) struct Binding<'a> {
    pub(crate) element: Type,
    pub(crate) dims: &'a [i64],
    pub(crate) data: *mut u8,
}

/// An `ov_infer_request_t`, which serves one call at a time, and whether it has served one.
pub(crate) struct Request(Handle, bool);

impl Request {
    /// Runs the model on memory where it lies.
    ///
    /// # Safety
    /// There is a binding for each input and output, since the last call's are stale. Each points
    /// to as many elements as its dims say, and nothing else uses an output during the call.
    pub(crate) unsafe fn infer(&mut self, inputs: &[Binding], outputs: &[Binding]) -> Result<()> {
        let Handle { api, raw, .. } = self.0;
        for (set, bindings) in [(api.call.set_input, inputs), (api.call.set_output, outputs)] {
            for (at, it) in bindings.iter().enumerate() {
                // SAFETY: the caller promised that the memory has this shape.
                let tensor = api.own(api.call.tensor_free, |tensor| unsafe {
                    (api.call.tensor_over)(it.element, shape(it.dims), it.data, tensor)
                })?;
                // SAFETY: the request checks the position, and shares the tensor's ownership.
                api.check(unsafe { set(raw, at, tensor.raw) })?;
            }
        }
        if !std::mem::replace(&mut self.1, true) {
            self.expect_bound(api.call.get_input, inputs)?;
            self.expect_bound(api.call.get_output, outputs)?;
        }
        // SAFETY: every tensor has just been bound to memory that outlives the call.
        api.check(unsafe { (api.call.infer)(raw) })
    }

    /// If OpenVINO had merged two edges, binding one would unbind the other, with no error.
    fn expect_bound(&self, get: Getter, bindings: &[Binding]) -> Result<()> {
        let Handle { api, raw, .. } = self.0;
        for (at, binding) in bindings.iter().enumerate() {
            // SAFETY: the request checks the position, and `own` gives room for the result.
            let tensor = api.own(api.call.tensor_free, |it| unsafe { get(raw, at, it) })?;
            let mut data = null_mut();
            // SAFETY: it only writes the tensor's address to `data`.
            api.check(unsafe { (api.call.tensor_data)(tensor.raw, &mut data) })?;
            if data != binding.data {
                return Err(Error::backend(NAME, "it merged two of a model's tensors"));
            }
        }
        Ok(())
    }
}
