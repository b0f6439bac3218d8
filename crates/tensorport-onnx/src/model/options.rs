//! How a model is loaded.

use crate::file;
use crate::node::Node;
use crate::ops;
use crate::program::{CustomOp, CustomOps};
use std::fmt;
use std::sync::Arc;
use tensorport_runtime::{Pass, Result, Tensor};

/// Ops of your own and other settings, for [`open`](Self::open) and [`from_bytes`](Self::from_bytes).
#[derive(Clone, Default)]
pub struct Options {
    pub(super) custom: CustomOps,
    pub(super) disabled: Vec<Pass>,
}

impl Options {
    /// The built-in ops, with every optimisation.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an op, or replaces a built-in one. ONNX's own domain is `""` or `"ai.onnx"`.
    ///
    /// `import` gives a [`Node`]'s outputs, in every version of the domain.
    pub fn with_op(
        mut self,
        domain: &str,
        name: &str,
        import: impl Fn(&Node) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Self {
        let domain = if domain == "ai.onnx" { "" } else { domain };
        let import: CustomOp = Arc::new(import);
        self.custom.insert((domain.into(), name.into()), import);
        self
    }

    /// Switches off one of `compile`'s optimisations, to see what it does.
    pub fn without(mut self, pass: Pass) -> Self {
        self.disabled.push(pass);
        self
    }

    /// Whether the node's op is built in or has been added.
    #[doc(hidden)]
    pub fn supports(&self, node: &file::Node) -> bool {
        ops::find(&node.domain, &node.op_type, node.opset).is_some() || self.replaces(node)
    }

    pub(super) fn replaces(&self, node: &file::Node) -> bool {
        (self.custom).contains_key(&(node.domain.clone(), node.op_type.clone()))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("ops", &self.custom.keys())
            .field("disabled", &self.disabled)
            .finish()
    }
}
