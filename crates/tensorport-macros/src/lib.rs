//! An attribute for `tensorport-runtime`'s own use.

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::{ImplItem, ItemImpl, Visibility, parse_macro_input, parse_quote};

/// Makes each public method of an `impl` block an op, whose errors bear its name and, in a trace,
/// the line that called it.
#[proc_macro_attribute]
pub fn tensor_ops(_: TokenStream, block: TokenStream) -> TokenStream {
    let mut block = parse_macro_input!(block as ItemImpl);
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item
            && let Visibility::Public(_) = method.vis
        {
            let (name, body) = (method.sig.ident.to_string(), &method.block);
            method.attrs.push(parse_quote!(#[track_caller]));
            method.block = parse_quote!({ crate::call_site::op(#name, || #body) });
        }
    }
    block.into_token_stream().into()
}
