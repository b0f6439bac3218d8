//! CUDA C++ and HIP.

use crate::Source;
use crate::shader::{CallOp, TernaryCallOp};
use cubecl::ir::prelude::{Context, OneResultInterface, op_interface_impl};
use cubecl::prelude::KernelDefinition;
use cubecl::{CompilationError, Compiler};
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppValue, OpToCPP};
use cubecl_cpp::{ComputeKernel, target};

#[op_interface_impl]
impl OpToCPP<target::Shared> for CallOp {
    fn to_cpp(&self, ctx: &Context) -> String {
        let (result, input) = (
            self.get_result(ctx).fmt_left(ctx),
            self.input(ctx).name(ctx),
        );
        format!("{result} = {}({input});\n", self.function(ctx).as_str())
    }
}

#[op_interface_impl]
impl OpToCPP<target::Shared> for TernaryCallOp {
    fn to_cpp(&self, ctx: &Context) -> String {
        let result = self.get_result(ctx).fmt_left(ctx);
        let [a, b, c] = [self.a(ctx), self.b(ctx), self.c(ctx)].map(|input| input.name(ctx));
        let function = self.function(ctx);
        format!("{result} = {}({a}, {b}, {c});\n", function.as_str())
    }
}

fn options() -> CompilationOptions {
    let mut options = CompilationOptions::default();
    // Without this the parameters are behind a pointer, and need an upload.
    options.supports_features.grid_constants = true;
    options
}

pub(super) fn emit_cuda(kernel: KernelDefinition, source: Source) -> Result<Source, String> {
    let compiled = CppCompiler::<target::Cuda>::default().compile(kernel, &options());
    let mut source = finish(compiled, include_str!("prelude.cu"), source)?;
    // Whole warps shuffle. The active mask would leave out threads that a loop has delayed.
    source.text = source.text.replace("__activemask()", "0xffffffffu");
    if source.dependent_launch {
        // It would let the compiler read an input before the wait.
        source.text = source.text.replace("__restrict__", "");
    }
    Ok(source)
}

pub(super) fn emit_hip(kernel: KernelDefinition, source: Source) -> Result<Source, String> {
    let compiled = CppCompiler::<target::Hip>::default().compile(kernel, &options());
    finish(compiled, include_str!("prelude.hip"), source)
}

fn finish(
    compiled: Result<ComputeKernel, CompilationError>,
    prelude: &str,
    source: Source,
) -> Result<Source, String> {
    let compiled = compiled.map_err(|error| error.to_string())?;
    let text = format!("{prelude}\n{}", compiled.source);
    Ok(Source {
        text,
        shared_bytes: compiled.shared_memory_size as u32,
        immediate: false,
        ..source
    })
}
