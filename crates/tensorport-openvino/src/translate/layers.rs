//! Matmuls, convolutions, softmax and layer norm.

use super::Value;
use crate::ir::{Builder, Port, list};
use tensorport_core::op::Window;

const FEW_ROWS: std::ops::RangeInclusive<usize> = 8..=32;

impl Builder {
    pub(super) fn matmul(
        &mut self,
        lhs: &Port,
        rhs: &Port,
        transposes_rhs: bool,
        shape: &[usize],
    ) -> Port {
        let data = format!(r#"transpose_a="false" transpose_b="{transposes_rhs}""#);
        self.layer("MatMul", &data, &[lhs, rhs], lhs.element, shape)
    }

    pub(super) fn batched_matmul(&mut self, lhs: &Value, rhs: &Value, shape: &[usize]) -> Port {
        // A weight that is broadcast over the batch stays one matrix.
        let (lhs, stored, matrix) = (self.whole(lhs), &rhs.port, &rhs.shape[shape.len() - 2..]);
        let is_shared = stored.shape.iter().rev().skip(2).all(|&it| it == 1);
        let rhs = match is_shared && stored.shape.ends_with(matrix) {
            true => self.reshape(stored, matrix),
            false => self.whole(rhs),
        };
        let product = self.matmul(&lhs, &rhs, false, shape);
        self.prefer_onednn(product, &rhs)
    }

    pub(super) fn linear(&mut self, x: &[&Value], shape: &[usize]) -> Port {
        let (input, weight) = (self.whole(x[0]), self.whole(x[1]));
        let mut result = self.matmul(&input, &weight, true, shape);
        if let Some(bias) = x.get(2) {
            result = self.apply("Add", &[&result, &bias.port]);
        }
        self.prefer_onednn(result, &weight)
    }

    /// OpenVINO's CPU gives a layer to MLAS unless it has an epilogue, but with few rows oneDNN's
    /// kernel is faster. A leaky ReLU of slope 1 is an epilogue that changes nothing.
    fn prefer_onednn(&mut self, result: Port, weight: &Port) -> Port {
        let rows: usize = result.shape.iter().rev().skip(1).product();
        if !weight.is_constant || !FEW_ROWS.contains(&rows) {
            return result;
        }
        let slope = self.floats(&[1.0], &[1]);
        self.layer(
            "PReLU",
            "",
            &[&result, &slope],
            result.element,
            &result.shape,
        )
    }

    pub(super) fn conv(
        &mut self,
        x: &[&Value],
        windows: &[Window],
        groups: usize,
        transposed: bool,
        shape: &[usize],
    ) -> Port {
        let (input, mut weight) = (self.whole(x[0]), self.whole(x[1]));
        let padding = list(windows.iter().map(|it| it.padding));
        let mut data = format!(
            r#"strides="{}" dilations="{}" pads_begin="{padding}" pads_end="{padding}" auto_pad="explicit""#,
            list(windows.iter().map(|it| it.stride)),
            list(windows.iter().map(|it| it.dilation)),
        );
        let mut kind = String::from("Convolution");
        if groups > 1 {
            let grouped = [&[groups, weight.shape[0] / groups], &weight.shape[1..]].concat();
            weight = self.reshape(&weight, &grouped);
            kind.insert_str(0, "Group");
        }
        if transposed {
            let spare = |(axis, it): (usize, &Window)| {
                shape[axis] + 2 * it.padding - (input.shape[axis] - 1) * it.stride - it.extent()
            };
            data += &format!(
                r#" output_padding="{}""#,
                list((2..).zip(windows).map(spare))
            );
            kind += "BackpropData";
        }
        let result = self.layer(&kind, &data, &[&input, &weight], input.element, shape);
        let Some(bias) = x.get(2) else {
            return result;
        };
        let (bias, mut per_channel) = (self.whole(bias), vec![1; shape.len()]);
        per_channel[1] = shape[1];
        let bias = self.reshape(&bias, &per_channel);
        self.apply("Add", &[&result, &bias])
    }

    /// A NaN may spoil only part of its row.
    pub(super) fn plain_softmax(&mut self, x: &Port) -> Port {
        self.unary("SoftMax", &format!(r#"axis="{}""#, x.shape.len() - 1), x)
    }

    pub(super) fn softmax(&mut self, x: &Value) -> Port {
        let (x, rank) = (self.whole(x), x.shape.len());
        let weights = self.plain_softmax(&x);
        let total = self.reduce_axes("ReduceSum", &weights, rank - 1..rank);
        let is_spoiled = self.is_nan(&total);
        self.select(&is_spoiled, &total, &weights)
    }

    pub(super) fn layer_norm(&mut self, x: &[&Value], has_weight: bool, epsilon: f32) -> Port {
        let (input, axes) = (self.whole(x[0]), self.numbers([x[0].shape.len() - 1]));
        let data = format!(r#"eps="{epsilon:e}" normalize_variance="true" eps_mode="inside_sqrt""#);
        let normal = self.layer("MVN", &data, &[&input, &axes], input.element, &input.shape);
        let kinds = ["Multiply", "Add"]
            .into_iter()
            .skip(usize::from(!has_weight));
        (kinds.zip(&x[1..])).fold(normal, |y, (kind, it)| self.apply(kind, &[&y, &it.port]))
    }
}
