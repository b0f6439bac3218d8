//! Einstein summation.

use crate::answer::{Answer, Sum};
use crate::array::{Array, for_each_index};
use crate::call::{Call, Spec};
use crate::case::{Cases, Refusal};
use crate::input::x;
use std::collections::BTreeMap;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum EinsumCall {
    /// The equation, and then the same with a letter for every axis and with its result.
    Einsum(String, String),
}

impl Call for EinsumCall {
    fn spec(&self) -> Spec {
        Spec::new("einsum").within(32, 3)
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        let Self::Einsum(equation, _) = self;
        Ok(vec![Tensor::einsum(equation, x)?])
    }

    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let Self::Einsum(_, spelled_out) = self;
        let (inputs, output) = spelled_out.split_once("->").unwrap_or_default();
        let mut sizes = BTreeMap::new();
        for (term, operand) in inputs.split(',').zip(x) {
            for (letter, &size) in term.chars().zip(&operand.shape) {
                let known = sizes.entry(letter).or_insert(1);
                *known = if size == 1 { *known } else { size };
            }
        }
        let summed = String::from_iter(sizes.keys().filter(|&&letter| !output.contains(letter)));
        let shape = |letters: &str| Vec::from_iter(letters.chars().map(|letter| sizes[&letter]));
        vec![Array::build(dtype, &shape(output), |outer| {
            let mut sum = Sum::default();
            for_each_index(&shape(&summed), |inner| {
                let letters = output.chars().chain(summed.chars());
                let at = BTreeMap::from_iter(letters.zip(outer.iter().chain(inner)));
                let factor = |(term, operand): (&str, &Array)| {
                    operand.float(&Vec::from_iter(term.chars().map(|letter| *at[&letter])))
                };
                sum.add(inputs.split(',').zip(x).map(factor).product());
            });
            sum.running().storing(sum.magnitude)
        })]
    }
}

pub(super) fn add(cases: &mut Cases) {
    let call =
        |equation: &str, spelled_out: &str| EinsumCall::Einsum(equation.into(), spelled_out.into());
    let (scores, operands) = ("bik,bjk->bij", [x(&[2, 3, 5]), x(&[2, 4, 5])]);
    cases.add_views(&[BF16, F32], "", call(scores, scores), &operands);
    let equations: [(_, _, _, &[&[usize]]); 9] = [
        ("trace", "ii", "ii->", &[&[4, 4]]),
        ("diagonal", "iji->ji", "iji->ji", &[&[3, 2, 3]]),
        ("implicit", "b A", "bA->Ab", &[&[2, 3]]),
        ("outer", "i,j", "i,j->ij", &[&[3], &[4]]),
        (
            "ellipsis",
            "...ij,j...->...i",
            "abij,jb->abi",
            &[&[2, 1, 3, 4], &[4, 5]],
        ),
        ("size-1", "ij,ij->i", "ij,ij->i", &[&[3, 1], &[1, 4]]),
        (
            "chain",
            "ab,cd,bc",
            "ab,cd,bc->ad",
            &[&[2, 3], &[4, 5], &[3, 4]],
        ),
        ("scalar", ",i->", ",i->", &[&[], &[3]]),
        ("empty", "ij,jk", "ij,jk->ik", &[&[2, 0], &[0, 3]]),
    ];
    for (label, equation, spelled_out, shapes) in equations {
        let operands = Vec::from_iter(shapes.iter().map(|shape| x(shape)));
        cases.add(&[F32], label, call(equation, spelled_out), &operands);
    }
    for (label, equation, refusal) in [
        ("refuses-sizes", "bik,bkj", Refusal::Shape),
        ("refuses-rank", "ij,bjk", Refusal::Argument),
        ("refuses-result", "bik,bjk->z", Refusal::Argument),
    ] {
        cases
            .add(&[F32], label, call(equation, ""), &operands)
            .refused(refusal);
    }
}
