//! An op in a few words, for graphs, plans and profiles.

use super::{Op, Program, Step};
use std::fmt;

/// A long program is cut after this many instructions.
const SHOWN_INSTRUCTIONS: usize = 12;

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |name: &str, is_set: &bool| is_set.then(|| name.to_owned());
        let details: Vec<Option<String>> = match self {
            Self::Map(program) => instructions(program),
            Self::Reduce { op, .. } | Self::Scan(op) => vec![Some(format!("{op:?}"))],
            Self::MapReduce { program, op, .. } => {
                [instructions(program), vec![Some(format!("{op:?}"))]].concat()
            }
            Self::Linear {
                bias,
                activation,
                residual,
            }
            | Self::DynamicQuantizedLinear {
                bias,
                activation,
                residual,
            }
            | Self::Conv {
                bias,
                activation,
                residual,
                ..
            } => vec![
                flag("bias", bias),
                word(*activation),
                flag("residual", residual),
            ],
            Self::Dequantize(format) | Self::QuantizedRows(format) => vec![word(Some(format))],
            Self::QuantizedLinear {
                format,
                bias,
                activation,
                residual,
            } => {
                vec![
                    word(Some(format)),
                    flag("bias", bias),
                    word(*activation),
                    flag("residual", residual),
                ]
            }
            Self::WeightOnlyLinear { bits } => vec![Some(format!("{bits}-bit"))],
            Self::GatedLinear { format, activation } => vec![word(*format), word(Some(activation))],
            Self::ExpertLinear { format } => vec![word(*format)],
            Self::Normed(op) => vec![Some(op.to_string())],
            Self::DecoderAttention {
                window,
                softcap,
                quantized,
            } => {
                let window = window.map(|keys| format!("window={keys}"));
                vec![window, flag("softcap", softcap), flag("i8", quantized)]
            }
            Self::Softmax { log } => vec![flag("log", log)],
            Self::Norm { centered, .. } => vec![flag("rms", &!centered)],
            Self::Attention {
                mask,
                causal,
                lengths,
            } => {
                vec![
                    flag("mask", mask),
                    flag("causal", causal),
                    flag("lengths", lengths),
                ]
            }
            _ => Vec::new(),
        };
        match Vec::from_iter(details.into_iter().flatten())
            .join(" ")
            .to_lowercase()
        {
            details if details.is_empty() => f.write_str(self.name()),
            details => write!(f, "{}({details})", self.name()),
        }
    }
}

fn word(setting: Option<impl fmt::Debug>) -> Option<String> {
    setting.map(|it| format!("{it:?}"))
}

fn instructions(program: &Program) -> Vec<Option<String>> {
    let mut names = program
        .steps()
        .iter()
        .filter_map(|(step, dtype)| match step {
            Step::Unary(op, _) => Some(format!("{op:?}")),
            Step::Binary(op, ..) => Some(format!("{op:?}")),
            Step::Compare(op, ..) => Some(format!("{op:?}")),
            Step::Select(..) => Some("select".into()),
            Step::Cast(_) | Step::Bitcast(_) => Some(dtype.to_string()),
            Step::Input(_) | Step::Scalar(_) | Step::Constant(_) | Step::Index => None,
        });
    let mut shown: Vec<_> = names.by_ref().take(SHOWN_INSTRUCTIONS).map(Some).collect();
    shown.push(names.next().map(|_| "…".into()));
    shown
}
