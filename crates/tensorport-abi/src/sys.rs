//! `include/tensorport.h` in Rust. The header documents each item, and a test compares the two.
//!
//! A struct that starts with its size is passed by raw pointer, because it may be shorter than ours.

#![allow(missing_docs, reason = "the header documents them")]

use std::ffi::{c_char, c_void};

pub const ABI_MAJOR: u32 = 1;
pub const ABI_MINOR: u32 = 0;

/// The name under which a library exports its [`Entry`].
pub const ENTRY: &str = "tensorport_plugin";
pub type Entry = unsafe extern "C" fn(*const Host) -> *const Plugin;

macro_rules! handles {
    ($($name:ident)*) => {$(
        /// A pointer to something of the plugin's.
        #[derive(Clone, Copy, Debug, Default)]
        #[repr(transparent)]
        pub struct $name(pub *mut c_void);

        // SAFETY: the header lets any thread pass a handle to its plugin.
        unsafe impl Send for $name {}
        // SAFETY: the header lets several threads do so at once.
        unsafe impl Sync for $name {}
    )*};
}

handles!(Device Buffer Kernel Replay Event);

/// Defines structs with C's layout, whose default is all zeros.
macro_rules! structs {
    ($(struct $name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default)]
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        /// Each struct's name and size, and the name and offset of each of its fields.
        #[cfg(all(test, unix))]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}

/// Defines the constants of C's enums.
macro_rules! codes {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: u32 = $value;)*

        #[cfg(all(test, unix))]
        const CODES: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

codes! {
    FAILED = 0, DECLINED = 1, UNAVAILABLE = 2, BAD_OPTION = 3, OUT_OF_MEMORY = 4, DEVICE_LOST = 5,
    INDEX_OUT_OF_RANGE = 6,

    NULL = 0, BOOLEAN = 1, UNSIGNED = 2, NEGATIVE = 3, REAL = 4, TEXT = 5, LIST = 6, MAP = 7,

    ACCELERATOR = 0, DISCRETE_GPU = 1, INTEGRATED_GPU = 2, CPU = 3, SOFTWARE_GPU = 4,

    LOG_ERROR = 1, LOG_WARN = 2, LOG_INFO = 3, LOG_DEBUG = 4,
}

pub type Status = *const Error;
pub type Text = *const c_char;
/// A position in [`DType::ALL`](tensorport_core::DType::ALL).
pub type Dtype = u32;

/// A pointer to a C function, or null.
macro_rules! function {
    (($($argument:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>
    };
}

structs! {
    struct Error {
        code: u32,
        message: Text,
        subject: Text,
        index: i64,
        count: usize,
    }

    struct Value {
        kind: u32,
        key: Text,
        integer: u64,
        real: f64,
        text: Text,
        items: *const Value,
        count: usize,
    }

    struct DeviceInfo {
        size: usize,
        description: Text,
        identity: Text,
        device_class: u32,
        preferred_float: Dtype,
        synchronous: bool,
        graphs_only: bool,
        memory: u64,
        emulated_dtypes: u64,
        host_dtypes: u64,
        limits: *const Value,
        notes: *const Text,
    }

    struct Memory {
        buffer: Buffer,
        dtype: Dtype,
        count: usize,
    }

    struct Owner {
        context: *mut c_void,
        release: function!((*mut c_void)),
    }

    struct Space {
        kind: i32,
        index: i32,
    }

    struct Layout {
        rank: usize,
        shape: *const usize,
        strides: *const isize,
        offset: usize,
    }

    struct Operand {
        dtype: Dtype,
        layout: Layout,
    }

    struct Request {
        size: usize,
        op: *const Value,
        inputs: *const Operand,
        input_count: usize,
        outputs: *const Operand,
        output_count: usize,
    }

    struct Scalar {
        dtype: Dtype,
        bits: u64,
    }

    struct Launch {
        size: usize,
        kernel: Kernel,
        request: *const Request,
        inputs: *const Buffer,
        outputs: *const Buffer,
        scalars: *const Scalar,
        scalar_count: usize,
        status: Buffer,
        packed: *const Buffer,
        scratch: *const Buffer,
        scratch_count: usize,
    }

    struct Region {
        plain: Layout,
        packed: Layout,
    }

    struct Subgraph {
        size: usize,
        graph: *const Value,
        request: *const Request,
        parameters: *const Buffer,
        parameter_count: usize,
    }

    struct Host {
        size: usize,
        major: u32,
        minor: u32,
        log: function!((u32, Text, Text)),
        wake: function!((u64)),
    }

    struct Plugin {
        size: usize,
        major: u32,
        minor: u32,
        context: *mut c_void,
        name: Text,
        aliases: *const Text,
        rank: i32,
        is_host: bool,
        named_only: bool,

        probe: function!((*mut c_void, &mut *const *const DeviceInfo, &mut usize) -> Status),
        open: function!((*mut c_void, usize, *const Value, &mut Device) -> Status),
        close: function!((Device)),
        alloc: function!((Device, Dtype, usize, &mut Buffer) -> Status),
        buffer_free: function!((Device, Buffer)),
        write: function!((Device, Buffer, *const u8, usize) -> Status),
        read: function!((Device, Buffer, usize, *mut u8, usize) -> Status),
        sync: function!((Device) -> Status),
        launch: function!((*const Launch) -> Status),
        kernel_free: function!((Kernel)),

        prepare: function!((Device, *const Request, &mut Kernel) -> Status),
        claim: function!((Device, *const Value, *mut Text) -> Status),
        prepare_subgraph: function!((Device, *const Subgraph, &mut Kernel) -> Status),
        takes_subgraphs: function!((Device) -> bool),
        compile: function!((Kernel) -> Status),
        read_start: function!((Device, Buffer, usize, usize, &mut Event) -> Status),
        event_poll: function!((Event, u64, *mut u8, &mut bool) -> Status),
        event_free: function!((Event)),
        record: function!((Device, *const *const Launch, usize, &mut Replay) -> Status),
        replay: function!((Replay) -> Status),
        replay_free: function!((Replay)),
        scratch: function!((Kernel, bool, &mut *const usize) -> usize),
        packing: function!((Kernel, usize) -> Text),
        pack: function!((Kernel, usize, Buffer, &mut Memory) -> Status),
        packed_regions: function!((Kernel, usize, &mut *const Region, &mut usize) -> Status),
        map: function!((Device, Dtype, *const u8, usize, Owner, &mut Memory) -> Status),
        describe: function!((Device, &mut *const DeviceInfo) -> Status),
        alias_covers: function!((*mut c_void, Text, *const DeviceInfo) -> bool),
        copy_peer:
            function!((Device, Device, Buffer, usize, usize, Device, Buffer, &mut bool) -> Status),
        space: function!((Device, &mut Space) -> bool),
        address: function!((Device, Buffer, &mut u64) -> Status),
        import_memory: function!((Device, Dtype, u64, usize, Owner, &mut Memory) -> Status),
        stream: function!((Device, &mut usize) -> bool),
        wait_for: function!((Device, usize) -> Status),
        signal: function!((Device, usize) -> Status),
        is_compiled: function!((Kernel) -> bool),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::io::Write;
    use std::process::{Command, Stdio};
    use tensorport_core::DType;

    fn c_name(name: &str) -> String {
        let snake = |letter: char| match letter.is_ascii_uppercase() {
            true => format!("_{}", letter.to_ascii_lowercase()),
            false => letter.into(),
        };
        format!("tp{}", String::from_iter(name.chars().map(snake)))
    }

    #[test]
    fn the_header_has_the_same_layouts_and_codes_in_c_and_in_cpp() {
        let mut facts = vec![format!(
            "TP_ABI_MAJOR == {ABI_MAJOR} && TP_ABI_MINOR == {ABI_MINOR}"
        )];
        for (name, size, fields) in LAYOUTS {
            let name = c_name(name);
            facts.push(format!("sizeof({name}) == {size}"));
            for (field, offset) in *fields {
                facts.push(format!("offsetof({name}, {field}) == {offset}"));
            }
        }
        for (name, code) in CODES {
            facts.push(format!("TP_{name} == {code}"));
        }
        for (code, dtype) in DType::ALL.iter().enumerate() {
            facts.push(format!("TP_{} == {code}", dtype.name().to_uppercase()));
        }
        for language in [["c", "-std=c11"], ["c++", "-std=c++11"]] {
            let mut compiler = Command::new("cc")
                .arg("-x")
                .args(language)
                .args("-fsyntax-only -Wall -Wextra -pedantic -Werror -Iinclude -".split(' '))
                .stdin(Stdio::piped())
                .spawn()
                .unwrap();
            let mut source = compiler.stdin.take().unwrap();
            writeln!(source, "#include <tensorport.h>\n#include <assert.h>").unwrap();
            for fact in &facts {
                writeln!(source, "static_assert({fact}, \"{fact}\");").unwrap();
            }
            drop(source);
            assert!(compiler.wait().unwrap().success());
        }
    }
}
