//! Attention, in the form that OpenVINO makes one kernel of: matmul, mask, softmax and matmul.

use super::{Claimed, Value, require};
use crate::api::Type;
use crate::ir::{Builder, Port};

impl Builder {
    pub(super) fn attention(
        &mut self,
        x: &[&Value],
        mask: Option<&Value>,
        causal: bool,
        lengths: Option<&Value>,
        scale: f32,
    ) -> Claimed {
        let [b, h, s] = [0, 1, 2].map(|axis| x[0].shape[axis]);
        let [t, e] = [2, 3].map(|axis| x[2].shape[axis]);
        let counts = causal || lengths.is_some();
        require(
            !counts || s + t < self.exact,
            "its precision cannot count the positions",
        )?;
        let query = self.whole(x[0]);
        let (key, mut value) = (self.for_each_head(x[1], h), self.for_each_head(x[2], h));
        let scores = self.matmul(&query, &key, true, &[b, h, s, t]);
        let mut scores = self.with("Multiply", &scores, scale);

        let mut seen = self.seen_by_position(s, t, causal, lengths);
        if let Some(Value { port: mask, .. }) = mask {
            let mut allowed = mask.clone();
            if mask.element == Type::F32 {
                scores = self.apply("Add", &[&scores, mask]);
                allowed = self.with("NotEqual", mask, f32::NEG_INFINITY);
            }
            seen = Some(match seen {
                Some(seen) => self.apply("LogicalAnd", &[&seen, &allowed]),
                None => allowed,
            });
        }
        // A hidden score or value is replaced, because it may be NaN. A query that sees no key
        // weighs all alike, which gives zeros if no other query sees one either.
        let (zero, mut sees_any) = (self.float(0.0), None);
        if let Some(seen) = seen {
            let seen = self.ranked(&seen, 4);
            let any = self.reduce_axes("ReduceLogicalOr", &seen, 3..4);
            let hidden = self.choose(&any, f32::NEG_INFINITY, 0.0);
            scores = self.select(&seen, &scores, &hidden);
            let is_used = self.reduce_axes("ReduceLogicalOr", &seen, 2..3);
            let is_used = self.transpose(&is_used, &[0, 1, 3, 2]);
            value = self.select(&is_used, &value, &zero);
            sees_any = (seen.shape[2] > 1).then_some(any);
        }
        let weights = self.plain_softmax(&scores);
        let mut mixed = self.matmul(&weights, &value, false, &[b, h, s, e]);
        if let Some(sees_any) = sees_any {
            mixed = self.select(&sees_any, &mixed, &zero);
        }
        Ok(self.transpose(&mixed, &[0, 2, 1, 3]))
    }

    /// Keys or values, repeated for the heads that share them.
    fn for_each_head(&mut self, x: &Value, heads: usize) -> Port {
        let (whole, [b, g, t, d]) = (self.whole(x), [0, 1, 2, 3].map(|axis| x.shape[axis]));
        if g == heads {
            return whole;
        }
        let grouped = self.reshape(&whole, &[b, g, 1, t, d]);
        let repeated = self.broadcast(&grouped, &[b, g, heads / g, t, d]);
        self.reshape(&repeated, &[b, heads, t, d])
    }

    /// Which of `t` keys each of `s` queries sees, as far as its position and its length decide.
    fn seen_by_position(
        &mut self,
        s: usize,
        t: usize,
        causal: bool,
        lengths: Option<&Value>,
    ) -> Option<Port> {
        let mut count = |first: usize, shape: &[usize]| {
            let positions = (first..).take(shape[0]).map(|it| it as f32);
            self.floats(&Vec::from_iter(positions), shape)
        };
        if !causal && lengths.is_none() {
            return None;
        }
        let (keys, queries) = (count(0, &[t]), causal.then(|| count(1, &[s, 1])));
        let length = lengths.map(|lengths| {
            let length = self.convert(&lengths.port, Type::F32);
            let length = self.unary("Clamp", &format!(r#"min="0" max="{t}""#), &length);
            self.reshape(&length, &[length.shape.iter().product(), 1, 1, 1])
        });
        let end = match (queries, length) {
            (Some(queries), Some(length)) => {
                let past = self.with("Subtract", &length, s as f32);
                self.apply("Add", &[&queries, &past])
            }
            (queries, length) => queries.or(length)?,
        };
        Some(self.apply("Less", &[&keys, &end]))
    }
}
