//! Ops whose results' shapes depend on values. They read on the host, and so are never traced.

use super::common::{dims_of, expect_dims, product};
use crate::node::Node;
use crate::op::{Op, many, one};
use std::collections::BTreeMap;
use tensorport_runtime::{DType, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("Compress", compress),
    one("NonMaxSuppression", non_max_suppression),
    one("NonZero", |node| node.tensor(0)?.nonzero()?.t()),
    many("Unique", unique),
];

/// The first input and the node's axis, or without one, the input's elements in a row.
fn data_and_axis(node: &Node) -> Result<(Tensor, i64)> {
    let data = node.tensor(0)?;
    Ok(match node.optional_attribute("axis")? {
        Some(axis) => (data, axis),
        None => (data.flatten(0, -1)?, 0),
    })
}

/// What lies beyond the end of the shorter of the axis and the condition is dropped.
fn compress(node: &Node) -> Result<Tensor> {
    let ((data, axis), condition) = (data_and_axis(node)?, node.tensor(1)?);
    dims_of::<1>(&condition)?;
    let found = condition
        .narrow(0, 0, condition.size(0)?.min(data.size(axis)?))?
        .nonzero()?;
    data.index_select(axis, &found.squeeze(1)?)
}

/// An integer for each element, in the elements' order. NaN is the largest, and the zeros are equal.
fn sort_keys(x: &Tensor) -> Result<Vec<i64>> {
    let float_key = |value: f64| match value.abs().to_bits() as i64 {
        _ if value.is_nan() => i64::MAX,
        bits if value < 0.0 => -bits,
        bits => bits,
    };
    Ok(match x.dtype() {
        DType::F64 => x.to_vec()?.into_iter().map(float_key).collect(),
        DType::U64 => x.bitcast(DType::I64)?.bitwise_xor(i64::MIN)?.to_vec()?,
        dtype if dtype.is_float() => {
            let values = x.to_dtype(DType::F32)?.to_vec::<f32>()?;
            values.into_iter().map(|it| float_key(it.into())).collect()
        }
        _ => x.to_dtype(DType::I64)?.to_vec()?,
    })
}

fn unique(node: &Node) -> Result<Vec<Tensor>> {
    let (data, axis) = data_and_axis(node)?;
    let (keys, count) = (sort_keys(&data.movedim(axis, 0)?)?, data.size(axis)?);
    // It fails here if an empty tensor has an axis too long for memory.
    let mut inverse = Tensor::zeros([count], DType::I64, node.device())?.to_vec::<i64>()?;
    let width = keys.len() / count.max(1);
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for at in 0..count {
        places
            .entry(&keys[at * width..][..width])
            .or_default()
            .push(at);
    }
    let mut groups = Vec::from_iter(places.into_values());
    if !node.attribute_or("sorted", true)? {
        groups.sort_by_key(|group| group[0]);
    }
    for (number, group) in (0..).zip(&groups) {
        group.iter().for_each(|&at| inverse[at] = number);
    }
    let vector = |values: Vec<i64>| Tensor::from_slice(&values, [values.len()], node.device());
    let firsts = vector(groups.iter().map(|group| group[0] as i64).collect())?;
    let counts = vector(groups.iter().map(|group| group.len() as i64).collect())?;
    Ok(vec![
        data.index_select(axis, &firsts)?,
        firsts,
        vector(inverse)?,
        counts,
    ])
}

/// A box's lowest and highest coordinate on each axis.
struct Bounds([[f32; 2]; 2]);

impl Bounds {
    fn new(values: &[f32], is_centered: bool) -> Self {
        Self([0, 1].map(|axis| match (values[axis], values[axis + 2]) {
            (center, size) if is_centered => [center - size / 2.0, center + size / 2.0],
            (first, second) => [first.min(second), first.max(second)],
        }))
    }

    fn area(&self) -> f32 {
        self.0
            .iter()
            .map(|[low, high]| (high - low).max(0.0))
            .product()
    }

    /// It is NaN, and so above no threshold, if neither has an area.
    fn intersection_over_union(&self, other: &Self) -> f32 {
        let shared = |axis: usize| {
            [
                self.0[axis][0].max(other.0[axis][0]),
                self.0[axis][1].min(other.0[axis][1]),
            ]
        };
        let intersection = Self([shared(0), shared(1)]).area();
        intersection / (self.area() + other.area() - intersection)
    }
}

fn non_max_suppression(node: &Node) -> Result<Tensor> {
    let (boxes, scores) = (node.tensor(0)?, node.tensor(1)?);
    let [batch, _, count] = dims_of(&scores)?;
    expect_dims(&boxes, &[batch, count, 4.into()])?;
    let setting = |input| match node.has_input(input) && product(&node.dims_of(input)?) != 0.into()
    {
        true => node.float(input).map(Some),
        false => Ok(None),
    };
    let (most, most_overlap, least_score) = (
        setting(2)?.unwrap_or(0.0) as usize,
        setting(3)?.unwrap_or(0.0),
        setting(4)?,
    );
    if !(0.0..=1.0).contains(&most_overlap) {
        return Err(node.invalid(format!(
            "the IoU threshold {most_overlap} is outside 0 to 1"
        )));
    }
    let is_centered = node.attribute_or("center_point_box", false)?;
    let boxes = Vec::from_iter(
        boxes
            .to_vec()?
            .chunks(4)
            .map(|it| Bounds::new(it, is_centered)),
    );
    let (classes, count) = (scores.size(1)?, scores.size(2)?);

    let mut selected = Vec::new();
    for (row, scores) in scores.to_vec::<f32>()?.chunks(count.max(1)).enumerate() {
        let (image, class) = (row / classes, row % classes);
        let boxes = &boxes[image * count..];
        let passes = |&at: &usize| least_score.is_none_or(|least| f64::from(scores[at]) > least);
        let mut candidates = Vec::from_iter((0..count).filter(passes));
        candidates.sort_by(|&first, &second| scores[second].total_cmp(&scores[first]));
        let mut kept = Vec::new();
        for at in candidates {
            let overlaps = |&other: &usize| {
                f64::from(boxes[at].intersection_over_union(&boxes[other])) > most_overlap
            };
            if kept.len() < most && !kept.iter().any(overlaps) {
                kept.push(at);
                selected.extend([image, class, at].map(|it| it as i64));
            }
        }
    }
    Tensor::from_slice(&selected, [selected.len() / 3, 3], node.device())
}
