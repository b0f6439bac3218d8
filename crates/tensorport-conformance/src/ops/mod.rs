//! The families of ops. Each file holds its calls, their tolerances, their oracle and their cases.

pub(crate) mod assign;
pub(crate) mod attention;
pub(crate) mod binary;
pub(crate) mod conv;
pub(crate) mod creation;
pub(crate) mod einsum;
pub(crate) mod elementwise;
pub(crate) mod fourier;
pub(crate) mod indexing;
pub(crate) mod integer;
pub(crate) mod layers;
pub(crate) mod matmul;
pub(crate) mod movement;
pub(crate) mod norm;
pub(crate) mod pool;
pub(crate) mod quantized;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod sampling;
pub(crate) mod sort;
pub(crate) mod unary;

use crate::case::Cases;

macro_rules! families {
    ($($family:ident::$Call:ident,)*) => {
        pub(crate) fn add(cases: &mut Cases) {
            $($family::add(cases);)*
        }

        /// A call of any family, as `fixtures/pytorch.py` writes it.
        #[cfg(test)]
        pub(crate) fn parse(json: &serde_json::Value) -> Option<Box<dyn crate::call::Call>> {
            use serde::Deserialize;
            None$(.or_else(|| $family::$Call::deserialize(json).ok().map(Into::into)))*
        }
    };
}

families! {
    unary::UnaryCall,
    binary::BinaryCall,
    elementwise::ElementwiseCall,
    creation::CreationCall,
    movement::MovementCall,
    assign::AssignCall,
    reduce::ReduceCall,
    sort::SortCall,
    indexing::IndexingCall,
    matmul::MatMulCall,
    quantized::QuantizedCall,
    integer::IntegerCall,
    layers::LayerCall,
    norm::NormCall,
    attention::AttentionCall,
    conv::ConvCall,
    pool::PoolCall,
    sampling::SamplingCall,
    einsum::EinsumCall,
    fourier::FourierCall,
    recurrent::RecurrentCall,
}
