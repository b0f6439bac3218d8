//! Text from tokens as they come.

use super::Tokenizer;
use super::decoder::{Decoder, Flush};

/// Turns tokens into text as they come. The pieces, joined, are what [`Tokenizer::decode`] gives.
///
/// Text that a later token could still change is held back, such as the first bytes of a character.
///
/// ```no_run
/// use tensorport_models::{ModelFiles, TextStream, Tokenizer};
///
/// let tokenizer = Tokenizer::load(&ModelFiles::hub("HuggingFaceTB/SmolLM2-135M-Instruct")?)?;
/// let mut stream = TextStream::after(&tokenizer, &tokenizer.encode("Crabs:", true)?);
/// let mut text = String::new();
/// for token in tokenizer.encode(" 🦀🦀", false)? {
///     text += &stream.push(token);
/// }
/// assert_eq!(text + &stream.finish(), " 🦀🦀");
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("TextStream({tokenizer:?})")]
pub struct TextStream {
    tokenizer: Tokenizer,
    decoder: Decoder,
    /// The end of the prompt's own text, which the decoder is still holding back.
    prompt_end: String,
}

impl TextStream {
    /// The text that follows `prompt`, which may be empty. How a token reads depends on those before
    /// it: some tokenizers drop the space that begins a text.
    pub fn after(tokenizer: &Tokenizer, prompt: &[u32]) -> Self {
        let mut decoder = tokenizer.parts.decoder.clone();
        decoder.feed(tokenizer.spellings(prompt), Flush::Characters);
        let prompt_end = decoder.clone().feed(Vec::new(), Flush::Everything);
        Self {
            tokenizer: tokenizer.clone(),
            decoder,
            prompt_end,
        }
    }

    /// The text that `token` settles, which may be empty.
    pub fn push(&mut self, token: u32) -> String {
        self.feed(&[token], Flush::Nothing)
    }

    /// The text that is still held back after the last token. Bytes that form no character become
    /// U+FFFD.
    pub fn finish(&mut self) -> String {
        self.feed(&[], Flush::Everything)
    }

    fn feed(&mut self, tokens: &[u32], flush: Flush) -> String {
        let mut text = self.decoder.feed(self.tokenizer.spellings(tokens), flush);
        let common = text
            .chars()
            .zip(self.prompt_end.chars())
            .take_while(|(a, b)| a == b);
        let repeated: usize = common.map(|(character, _)| character.len_utf8()).sum();
        self.prompt_end.drain(..repeated);
        if repeated < text.len() {
            self.prompt_end.clear();
        }
        text.split_off(repeated)
    }
}
