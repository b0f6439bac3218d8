//! Refusing the parts of an op's definition that its import leaves out.

use super::Node;
use crate::file::Attribute;
use tensorport_runtime::Result;

impl Node<'_> {
    /// An error unless each attribute is among the words of `known`. A word `name=value` admits
    /// only that value.
    pub(crate) fn expect_attributes(&self, known: &str) -> Result<()> {
        for (name, attribute) in &self.definition.attributes {
            let setting = match attribute {
                Attribute::Int(value) => format!("{name}={value}"),
                Attribute::Float(value) => format!("{name}={value}"),
                Attribute::String(value) => format!("{name}={value}"),
                _ => name.clone(),
            };
            if !known.split(' ').any(|word| word == name || word == setting) {
                return Err(self.invalid(format!("the attribute `{setting}` is not supported")));
            }
        }
        Ok(())
    }

    /// An error if one of these inputs is given. Each comes with its name.
    pub(crate) fn refuse_inputs(&self, inputs: &[(usize, &str)]) -> Result<()> {
        self.refuse("input", inputs.iter().find(|it| self.has_input(it.0)))
    }

    /// An error if one of these outputs is wanted. Each comes with its name.
    pub(crate) fn refuse_outputs(&self, outputs: &[(usize, &str)]) -> Result<()> {
        self.refuse("output", outputs.iter().find(|it| self.wants(it.0)))
    }

    fn refuse(&self, kind: &str, found: Option<&(usize, &str)>) -> Result<()> {
        found.map_or(Ok(()), |(_, name)| {
            Err(self.invalid(format!("the {kind} `{name}` is not supported")))
        })
    }
}
