//! What llama.cpp knows of special tokens beyond what a file says.

/// Tokens that end a generation in any vocabulary that has them. Older files do not even give them
/// the control type.
pub(super) const END_SPELLINGS: [&str; 26] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|end|>",
    "<|im_end|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<｜end▁of▁sentence｜>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    // Those that end a fill-in-the-middle.
    "<|fim_pad|>",
    "<fim-pad>",
    "<fim_pad>",
    "<PAD>",
    "[PAD]",
    "<|fim_repo|>",
    "<fim-repo>",
    "<|repo_name|>",
    "<reponame>",
    "<REPO>",
    "<|file_sep|>",
];

/// The other tokens that are control tokens whatever the file says.
#[rustfmt::skip]
pub(super) const INFILL_SPELLINGS: [&str; 9] = [
    "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>",
    "<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>",
    "▁<PRE>", "▁<SUF>", "▁<MID>",
];

/// Llama 2's end token. It is an HTML tag to Gemma and Qwen, so it ends only as a control token.
pub(super) const END_OR_TAG: &str = "</s>";

/// The roles whose tokens end a generation.
pub(super) const END_ROLES: [&str; 6] = ["eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"];

/// GGUF has no key for `rstrip`. It holds for a model with such a name, and for all its added tokens
/// but these.
pub(super) const PHI3_NAMES: [&str; 2] = ["phi3", "phi-3"];
pub(super) const PHI3_UNSTRIPPED: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];
