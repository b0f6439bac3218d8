//! A growing text, and the cache that spares computing it again.

use super::{GenerateOptions, LanguageModel, settings::Settings};
use crate::decoder::{FIRST_ROOM, capacity_for};
use crate::{Error, KvCache, Result};
use tensorport_runtime::{DeviceClass, Tensor};

/// A growing text with a cache of its own. A clone goes its own way from there.
///
/// [`LanguageModel::conversation`] starts one.
#[derive(Clone, Debug)]
pub struct Conversation {
    pub(super) model: LanguageModel,
    pub(super) tokens: Vec<u32>,
    /// It holds the first of `tokens`, and the next step catches up with the rest.
    cache: Option<KvCache>,
    /// How many of `tokens` the latest prompt has.
    prompt_len: usize,
    /// The logits after that prompt. Computed again from the cache they would take other kernels,
    /// and a repeated prompt would get another answer.
    prompt_logits: Option<Tensor>,
    limit: usize,
}

impl LanguageModel {
    /// A new, empty conversation. Any number can run at once, on any threads.
    pub fn conversation(&self) -> Conversation {
        Conversation {
            model: self.clone(),
            tokens: Vec::new(),
            cache: None,
            prompt_len: 0,
            prompt_logits: None,
            limit: self.context(),
        }
    }
}

impl Conversation {
    /// Holds the conversation, and so its cache, to fewer tokens than the model allows.
    pub fn with_context_limit(self, tokens: usize) -> Self {
        Self {
            limit: tokens.min(self.model.context()),
            ..self
        }
    }

    /// The most tokens that it can have.
    pub fn context_limit(&self) -> usize {
        self.limit
    }

    /// Every token so far, of prompts and of the model.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Makes `tokens` the prompt. It gives the answer's settings, and the length at its end.
    pub(super) fn start(
        &mut self,
        tokens: Vec<u32>,
        options: &GenerateOptions,
    ) -> Result<(Settings, usize)> {
        let (settings, len) = (self.model.settings(options)?, tokens.len());
        if len > self.limit {
            return Err(Error::ContextFull {
                needed: len,
                limit: self.limit,
            });
        }
        self.model.decoder().check_tokens(&tokens)?;
        let max_len = len.saturating_add(settings.max_tokens(len)?);

        let common = tokens
            .iter()
            .zip(&self.tokens)
            .take_while(|(new, old)| new == old)
            .count();
        self.prompt_logits
            .take_if(|_| common < len || len != self.prompt_len);
        // Without its logits, the last token has to run again.
        let reused = if self.prompt_logits.is_some() {
            len
        } else {
            common.min(len - 1)
        };
        if let Some(cache) = &mut self.cache {
            cache.truncate(reused);
        }
        self.cache = Some(self.fitted_cache(max_len.min(len + FIRST_ROOM))?);
        (self.tokens, self.prompt_len) = (tokens, len);
        Ok((settings, max_len))
    }

    /// A cache with room for `tokens` and what the present one holds.
    /// It may be smaller, since kernels split their work by its capacity, and an answer must not
    /// depend on how long an earlier one was.
    fn fitted_cache(&mut self, tokens: usize) -> Result<KvCache> {
        let capacity = capacity_for(tokens).min(self.limit);
        let mut cache = self.cache.take().unwrap_or_default();
        self.model.decoder().resize(&mut cache, capacity)?;
        Ok(cache)
    }

    /// How many of the tokens are in the cache.
    pub(super) fn cached(&self) -> usize {
        self.cache.as_ref().map_or(0, KvCache::len)
    }

    /// The logits of the token after all of them.
    pub(super) fn next_logits(&mut self) -> Result<Tensor> {
        let len = self.tokens.len();
        if len >= self.limit {
            return Err(Error::ContextFull {
                needed: len + 1,
                limit: self.limit,
            });
        }
        if let Some(logits) = self
            .prompt_logits
            .as_ref()
            .filter(|_| len == self.prompt_len)
        {
            return Ok(logits.clone());
        }
        loop {
            let logits = self.read_chunk()?;
            if self.cached() == len {
                return Ok(logits);
            }
        }
    }

    /// Reads a chunk, and gives how many tokens are cached once the device has finished it.
    pub(super) fn prefill_chunk_and_wait(&mut self) -> Result<usize> {
        self.read_chunk()?.device().sync()?;
        Ok(self.cached())
    }

    /// Runs the next tokens that are not in the cache, and gives the logits after them.
    fn read_chunk(&mut self) -> Result<Tensor> {
        let len = self.tokens.len();
        let cache = match &mut self.cache {
            Some(cache) if cache.capacity() >= len => cache,
            _ => {
                let larger = self.fitted_cache(len)?;
                self.cache.insert(larger)
            }
        };
        cache.expect(len);
        let decoder = self.model.decoder();
        let end = len.min(cache.len() + chunk_size(decoder.spec().device.info().class));
        let logits = decoder.forward(cache, &self.tokens[cache.len()..end])?;
        if end == self.prompt_len {
            self.prompt_logits = Some(logits.clone());
        }
        Ok(logits)
    }

    /// A device reports its failure late, so after one none of the cache can be trusted.
    pub(super) fn recover_from(&mut self, error: &Error) {
        if !matches!(error, Error::ContextFull { .. }) {
            (self.cache, self.prompt_logits) = (None, None);
        }
    }
}

/// How many of a prompt's tokens run at once: enough to keep the device busy, and few enough that
/// cancelling takes effect soon.
fn chunk_size(class: DeviceClass) -> usize {
    match class {
        DeviceClass::Cpu | DeviceClass::SoftwareGpu => 256,
        DeviceClass::IntegratedGpu => 512,
        _ => 2048,
    }
}
