//! Ensembles of decision trees. Every row goes down every tree at once, a level for each step.

use super::common::{dims_of, filled};
use crate::node::Node;
use crate::op::{Op, one};
use std::collections::BTreeSet;
use tensorport_runtime::{DType, ReduceOp, Result, Tensor};

pub(super) const OPS: &[Op] = &[one("TreeEnsemble", tree_ensemble)];

/// For each of ONNX's modes but the last, whether a value below, at and above the split is true.
const COMPARISONS: [[bool; 3]; 6] = [
    [true, true, false],
    [true, false, false],
    [false, true, true],
    [false, false, true],
    [false, true, false],
    [true, false, true],
];
const NOT_EQUAL: usize = 5;

/// A place is a branch, or after those a leaf, which leads to itself.
#[derive(Clone)]
struct Forest {
    roots: Tensor,
    branches: usize,
    depth: usize,
    features: Tensor,
    /// `[branches, most]`: a branch's split, or the members of its set, and then NaN.
    splits: Tensor,
    /// `[places × 4]`: where a value leads that is below the split, at it, above it, or NaN.
    next: Tensor,
}

impl Forest {
    fn new(node: &Node, leaves: usize) -> Result<Self> {
        let list = |name| node.attribute::<Vec<usize>>(name);
        let floats = |name| {
            node.attribute::<Tensor>(name)?
                .to_dtype(DType::F64)?
                .to_vec::<f64>()
        };
        let (features, modes, splits) = (
            list("nodes_featureids")?,
            floats("nodes_modes")?,
            floats("nodes_splits")?,
        );
        let (branches, roots) = (features.len(), list("tree_roots")?);
        let children = |ids, are_leaves| -> Result<Vec<_>> {
            let place = |(id, is_leaf): (usize, usize)| match is_leaf {
                0 => (id < branches).then_some(id),
                _ => (id < leaves).then(|| branches + id),
            };
            Ok(list(ids)?
                .into_iter()
                .zip(list(are_leaves)?)
                .map_while(place)
                .collect())
        };
        let children = [
            children("nodes_falsenodeids", "nodes_falseleafs")?,
            children("nodes_truenodeids", "nodes_trueleafs")?,
        ];
        let missing =
            node.attribute_or("nodes_missing_value_tracks_true", vec![0usize; branches])?;
        let lengths = [
            modes.len(),
            splits.len(),
            missing.len(),
            children[0].len(),
            children[1].len(),
        ];
        if lengths != [branches; 5]
            || roots.iter().any(|&root| root >= branches)
            || modes.iter().any(|&it| it > 6.0)
        {
            return Err(node.invalid("its lists must have a valid entry for each node"));
        }
        let members = if modes.contains(&6.0) {
            floats("membership_values")?
        } else {
            Vec::new()
        };
        let mut sets = members.split(|value| value.is_nan());

        let (mut next, mut rows) = (Vec::new(), Vec::new());
        for (at, mode) in modes.iter().map(|&mode| mode as usize).enumerate() {
            let [below, equal, above] = *COMPARISONS.get(mode).unwrap_or(&[false, true, false]);
            let outcomes = [below, equal, above, missing[at] != 0 || mode == NOT_EQUAL];
            next.extend(outcomes.map(|is_true| children[usize::from(is_true)][at]));
            rows.push(if mode < COMPARISONS.len() {
                &splits[at..=at]
            } else {
                sets.next().unwrap_or_default()
            });
        }
        next.extend((branches..branches + leaves).flat_map(|leaf| [leaf; 4]));
        let most = rows.iter().map(|row| row.len()).fold(1, usize::max);
        let (mut values, mut slots) = (Vec::<f64>::new(), Vec::new());
        for (at, row) in rows.into_iter().enumerate() {
            values.extend(row);
            slots.extend(at * most..at * most + row.len());
        }

        let vector = |all: &[usize]| {
            Tensor::from_slice(
                &Vec::from_iter(all.iter().map(|&it| it as i64)),
                [all.len()],
                node.device(),
            )
        };
        let values =
            Tensor::from_slice(&values, [values.len()], node.device())?.to_dtype(node.dtype(0)?)?;
        let splits = filled(&values, &[(branches * most).into()], f64::NAN)?.scatter(
            0,
            &vector(&slots)?,
            &values,
        )?;
        Ok(Self {
            depth: depth(&roots, &children)
                .ok_or_else(|| node.invalid(format!("a tree is deeper than {DEEPEST} levels")))?,
            roots: vector(&roots)?,
            branches,
            features: vector(&features)?,
            splits: splits.reshape([branches, most])?,
            next: vector(&next)?,
        })
    }

    /// The leaf `[rows, trees]` that each row of `x` reaches in each tree.
    fn leaves(&self, x: &Tensor) -> Result<Tensor> {
        let mut places = self
            .roots
            .broadcast_symbolic(&[x.dim(0)?, self.roots.dim(0)?])?;
        for _ in 0..self.depth {
            let branches = places.clamp_max(self.branches as i64 - 1)?;
            let values = x.gather(1, &self.features.index_select(0, &branches)?)?;
            let splits = self.splits.index_select(0, &branches)?;
            let above = values
                .gt(splits.select(2, 0)?)?
                .to_dtype(DType::I64)?
                .mul(2)?;
            let outcomes = splits
                .eq(values.unsqueeze(2)?)?
                .any(2)?
                .where_cond(1, above)?;
            let outcomes = values.isnan()?.where_cond(3, outcomes)?;
            places = self.next.index_select(0, &places.mul(4)?.add(outcomes)?)?;
        }
        places.sub(self.branches as i64)
    }
}

/// It also ends the search in a tree that has a cycle.
const DEEPEST: usize = 1024;

/// The most branches on any way from a root to a leaf.
fn depth(roots: &[usize], children: &[Vec<usize>; 2]) -> Option<usize> {
    let mut level = BTreeSet::from_iter(roots.iter().copied());
    (0..=DEEPEST).find(|_| {
        let is_done = level.is_empty();
        let below = level
            .iter()
            .flat_map(|&at| [children[0][at], children[1][at]]);
        level = below.filter(|&place| place < children[0].len()).collect();
        is_done
    })
}

fn tree_ensemble(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    let ([rows, _], weights) = (
        dims_of(&x)?,
        node.attribute::<Tensor>("leaf_weights")?
            .to_dtype(x.dtype())?,
    );
    let targets = node.attribute::<Vec<i64>>("leaf_targetids")?;
    let targets = Tensor::from_slice(&targets, weights.shape(), node.device())?;
    let forest = node.prepared(&[], || Forest::new(node, weights.numel()))?;
    let leaves = forest.leaves(&x)?;
    let (targets, weights) = (
        targets.index_select(0, &leaves)?,
        weights.index_select(0, &leaves)?,
    );

    let zeros = filled(
        &x,
        &[rows, node.attribute_or("n_targets", 1usize)?.into()],
        0,
    )?;
    let scores = match node.attribute_or("aggregate_function", 1i64)? {
        0 => zeros
            .scatter_add(1, &targets, &weights)?
            .div(forest.roots.numel() as f64)?,
        1 => zeros.scatter_add(1, &targets, &weights)?,
        // A target starts from one of its own weights, and stays 0 if it has none.
        2 => zeros.scatter(1, &targets, &weights)?.scatter_reduce(
            1,
            &targets,
            &weights,
            ReduceOp::Min,
        )?,
        3 => zeros.scatter(1, &targets, &weights)?.scatter_reduce(
            1,
            &targets,
            &weights,
            ReduceOp::Max,
        )?,
        other => return Err(node.invalid(format!("`aggregate_function` {other} is unknown"))),
    };
    match node.attribute_or("post_transform", 0i64)? {
        0 => Ok(scores),
        1 => scores.softmax(1),
        2 => scores.sigmoid(),
        other => Err(node.invalid(format!("`post_transform` {other} is not supported"))),
    }
}
