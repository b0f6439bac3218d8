//! Views, joins and gathers.

use super::{Claimed, Value, require};
use crate::api::Type;
use crate::ir::{Builder, Constant, Port};
use tensorport_core::graph::{Slice, View};
use tensorport_core::{Bindings, Layout};

fn resized(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

fn bounds(slice: &Slice) -> Claimed<[usize; 2]> {
    let size = |dim| Bindings::NONE.size_of(dim).map_err(|it| it.to_string());
    Ok([size(&slice.start)?, size(&slice.end)?])
}

impl Builder {
    pub(super) fn reshape(&mut self, x: &Port, shape: &[usize]) -> Port {
        if x.shape == shape {
            return x.clone();
        }
        let sizes = self.numbers(shape.iter().copied());
        self.layer(
            "Reshape",
            r#"special_zero="false""#,
            &[x, &sizes],
            x.element,
            shape,
        )
    }

    /// `x` with axes of size 1 in front, up to this rank.
    pub(super) fn ranked(&mut self, x: &Port, rank: usize) -> Port {
        self.reshape(x, &[&vec![1; rank - x.shape.len()], &x.shape[..]].concat())
    }

    pub(super) fn broadcast(&mut self, x: &Port, shape: &[usize]) -> Port {
        if x.shape.iter().product::<usize>() == shape.iter().product() {
            return self.reshape(x, shape);
        }
        let sizes = self.numbers(shape.iter().copied());
        self.layer(
            "Broadcast",
            r#"mode="numpy""#,
            &[x, &sizes],
            x.element,
            shape,
        )
    }

    /// A port with every element of `x`.
    pub(super) fn whole(&mut self, x: &Value) -> Port {
        self.broadcast(&x.port, &x.shape)
    }

    pub(super) fn transpose(&mut self, x: &Port, order: &[usize]) -> Port {
        let shape = Vec::from_iter(order.iter().map(|&axis| x.shape[axis]));
        if order.iter().filter(|&&axis| x.shape[axis] > 1).is_sorted() {
            return self.reshape(x, &shape);
        }
        let order = self.numbers(order.iter().copied());
        self.layer("Transpose", "", &[x, &order], x.element, &shape)
    }

    /// `count` elements of `axis`, from `start` on. A negative step goes to the axis's start.
    fn slice(&mut self, x: &Port, axis: usize, start: usize, step: i64, count: usize) -> Port {
        if step == 1 && count == x.shape[axis] {
            return x.clone();
        }
        let (start, step) = (start as i64, if count == 1 { 1 } else { step });
        let stop = match step {
            ..0 => -1 - x.shape[axis] as i64,
            _ => start + (count as i64 - 1) * step + 1,
        };
        let [start, stop, step, axes] =
            [start, stop, step, axis as i64].map(|it| self.numbers([it]));
        let shape = resized(&x.shape, axis, count);
        self.layer(
            "Slice",
            "",
            &[x, &start, &stop, &step, &axes],
            x.element,
            &shape,
        )
    }

    pub(super) fn view(&mut self, x: &Value, view: &View, shape: &[usize]) -> Claimed {
        if let View::Broadcast(_) = view {
            return Ok(x.port.clone());
        }
        let port = self.ranked(&x.port, x.shape.len());
        Ok(match *view {
            View::Reshape(_) => match stored_shape(&port.shape, &x.shape, shape) {
                Some(stored) => self.reshape(&x.port, &stored),
                None => {
                    let whole = self.whole(x);
                    self.reshape(&whole, shape)
                }
            },
            View::Permute(ref order) => self.transpose(&port, order),
            View::Slice(Slice { axis, .. }) | View::Flip(axis) if port.shape[axis] == 1 => port,
            View::Slice(ref slice @ Slice { axis, step, .. }) => {
                self.slice(&port, axis, bounds(slice)?[0], step as i64, shape[axis])
            }
            View::Flip(axis) => self.slice(&port, axis, shape[axis] - 1, -1, shape[axis]),
            _ => return Err("it has no such view".into()),
        })
    }

    pub(super) fn concat(&mut self, pieces: &[Port], axis: usize) -> Port {
        let [first, _, ..] = pieces else {
            return pieces[0].clone();
        };
        let shape = resized(
            &first.shape,
            axis,
            pieces.iter().map(|it| it.shape[axis]).sum(),
        );
        let data = format!(r#"axis="{axis}""#);
        self.layer(
            "Concat",
            &data,
            &Vec::from_iter(pieces),
            first.element,
            &shape,
        )
    }

    /// `source`, between what lies before and after it on each axis of `part`.
    pub(super) fn assign(&mut self, target: &Port, part: &[Slice], source: Port) -> Claimed {
        let Some((slice @ &Slice { axis, step, .. }, rest)) = part.split_first() else {
            return Ok(source);
        };
        require(step == 1, "it cannot assign to a slice with gaps")?;
        let ([start, end], size) = (bounds(slice)?, target.shape[axis]);
        let replaced = self.slice(target, axis, start, 1, end - start);
        let middle = self.assign(&replaced, rest, source)?;
        let before = (start > 0).then(|| self.slice(target, axis, 0, 1, start));
        let after = (end < size).then(|| self.slice(target, axis, end, 1, size - end));
        let pieces = Vec::from_iter([before, Some(middle), after].into_iter().flatten());
        Ok(self.concat(&pieces, axis))
    }

    /// The result, and the indices as f32, for the host to check.
    pub(super) fn gather(
        &mut self,
        source: &Value,
        indices: &Value,
        axis: usize,
    ) -> Claimed<(Port, Port)> {
        let (size, shape) = (source.shape[axis], &indices.shape);
        require(size <= self.exact, "its precision cannot hold every index")?;
        let (source, given) = (self.whole(source), self.convert(&indices.port, Type::F32));
        let safe = self.unary("Clamp", &format!(r#"min="0" max="{}""#, size - 1), &given);
        let safe = self.convert(&safe, Type::I32);
        let safe = self.ranked(&safe, shape.len());
        let picks_rows = safe.shape == resized(&vec![1; shape.len()], axis, shape[axis]);
        let result = if picks_rows {
            let axis = self.constant(
                Constant::Bytes((axis as i64).to_ne_bytes().into()),
                Type::I64,
                &[],
            );
            let rows = self.reshape(&safe, &[safe.shape.iter().product()]);
            self.layer(
                "Gather",
                r#"batch_dims="0""#,
                &[&source, &rows, &axis],
                source.element,
                shape,
            )
        } else {
            // OpenVINO drops a slice that comes straight before this layer, and then fails. So the
            // operands get one more axis.
            let each = self.broadcast(&safe, shape);
            let [source, each] =
                [source, each].map(|it| self.reshape(&it, &[&it.shape[..], &[1]].concat()));
            let data = format!(r#"axis="{axis}""#);
            let picked = self.layer(
                "GatherElements",
                &data,
                &[&source, &each],
                source.element,
                &each.shape,
            );
            self.reshape(&picked, shape)
        };
        Ok((result, given))
    }
}

/// The shape from which `to` broadcasts, if `stored`, which broadcasts to `from`, can take one.
fn stored_shape(stored: &[usize], from: &[usize], to: &[usize]) -> Option<Vec<usize>> {
    let layout = Layout::dense(stored).and_then(|it| it.broadcast_to(from)?.reshape(to));
    let layout = layout.ok()??;
    let size = |(&size, &stride): (&usize, &isize)| if stride == 0 { 1 } else { size };
    Some(to.iter().zip(layout.strides()).map(size).collect())
}
