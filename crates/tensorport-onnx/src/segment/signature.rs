//! Which sizes of a segment's inputs are symbols.
//!
//! A file's names for sizes are only a first guess, since nothing makes them true. Two axes share a
//! symbol while they have had one size in every call, and an axis with no name is a number until it
//! has had two sizes.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorport_runtime::{Dim, Dims, Result, Tensor, TensorFact};

/// A fact for each input, in which each dim is a number or one symbol.
pub(super) struct Signature(Vec<TensorFact>);

impl Signature {
    /// The first for `inputs`, each of which may come with the dims that the file declares.
    pub fn new<'a>(
        inputs: &[Tensor],
        declared: impl Iterator<Item = Option<&'a Dims>>,
    ) -> Result<Self> {
        let guess = |(input, declared): (&Tensor, Option<&Dims>)| {
            TensorFact::new(
                declared.cloned().unwrap_or_else(|| input.dims()),
                input.dtype(),
            )
        };
        Self(inputs.iter().zip(declared).map(guess).collect()).widened(inputs)
    }

    pub fn facts(&self) -> &[TensorFact] {
        &self.0
    }

    /// Whether `inputs` have its dtypes and ranks.
    pub fn is_like(&self, inputs: &[Tensor]) -> bool {
        let kinds = self.0.iter().map(|it| (it.dtype(), it.dims().len()));
        kinds.eq(inputs.iter().map(|it| (it.dtype(), it.rank())))
    }

    /// Whether `inputs`, which are like it, have sizes that it allows.
    pub fn admits(&self, inputs: &[Tensor]) -> bool {
        let mut sizes = FxHashMap::default();
        let dims = self.0.iter().flat_map(TensorFact::dims);
        (dims.zip(inputs.iter().flat_map(Tensor::shape))).all(|(dim, &size)| {
            size == dim
                .fixed()
                .unwrap_or_else(|| *sizes.entry(dim).or_insert(size))
        })
    }

    /// The narrowest signature that admits `inputs` as well.
    pub fn widened(&self, inputs: &[Tensor]) -> Result<Self> {
        let (mut symbols, mut names) = (FxHashMap::<_, Dim>::default(), FxHashSet::default());
        let mut widen = |(dim, &size): (&Dim, &usize)| {
            if dim.fixed() == Some(size) {
                return Ok(dim.clone());
            }
            if let Some(symbol) = symbols.get(&(dim.clone(), size)) {
                return Ok(symbol.clone());
            }
            let mut name = dim.as_symbol().unwrap_or("size").to_string();
            while !names.insert(name.clone()) {
                name = format!("{name}_{}", names.len());
            }
            let symbol: Dim = name.parse()?;
            symbols.insert((dim.clone(), size), symbol.clone());
            Ok(symbol)
        };
        let facts = self.0.iter().zip(inputs).map(|(fact, input)| {
            let dims = fact.dims().iter().zip(input.shape()).map(&mut widen);
            Ok(TensorFact::new(
                dims.collect::<Result<Dims>>()?,
                fact.dtype(),
            ))
        });
        facts.collect::<Result<_>>().map(Self)
    }
}
