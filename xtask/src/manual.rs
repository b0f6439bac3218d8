//! Runs the Rust of the README and the manual as doctests, and that of each release's too.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    released: "xtask/released.md",
    burn: "docs/burn.md",
    chat: "docs/chat.md",
    compile: "docs/compile.md",
    conformance: "docs/conformance.md",
    decoders: "docs/decoders.md",
    dlpack: "docs/dlpack.md",
    downloads: "docs/downloads.md",
    embeddings: "docs/embeddings.md",
    frameworks: "docs/frameworks.md",
    generation: "docs/generation.md",
    gguf: "docs/gguf.md",
    graphs: "docs/graphs.md",
    images: "docs/images.md",
    models: "docs/models.md",
    onnx: "docs/onnx.md",
    pytorch: "docs/pytorch.md",
    quantization: "docs/quantization.md",
    subgraphs: "docs/subgraphs.md",
    shared_libraries: "docs/shared-libraries.md",
    tokenizers: "docs/tokenizers.md",
    wgpu: "docs/wgpu.md",
    writing_a_driver: "docs/writing-a-driver.md",
    writing_a_plugin: "docs/writing-a-plugin.md",
}
