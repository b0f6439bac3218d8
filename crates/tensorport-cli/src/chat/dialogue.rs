//! What has been said, as far as it fits the context.

use crate::language::{takes_system, with_system};
use tensorport_models::{ChatTemplate, Error, Message, Result};

/// The room that an answer is sure to have, unless that is more than a quarter of the context.
const ANSWER_ROOM: usize = 2048;

pub struct Dialogue {
    pub system: Option<String>,
    has_system_role: bool,
    /// Each question with its answer.
    exchanges: Vec<[Message; 2]>,
}

impl Dialogue {
    pub fn new(system: Option<String>, template: &ChatTemplate) -> Self {
        Self {
            system,
            has_system_role: takes_system(template),
            exchanges: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.exchanges.clear();
    }

    pub fn push(&mut self, question: String, answer: String) {
        self.exchanges
            .push([Message::user(question), Message::assistant(answer)]);
    }

    /// The messages that end with `question`.
    pub fn asking(&self, question: &str) -> Vec<Message> {
        self.without_oldest(0, question)
    }

    /// Forgets the oldest exchanges if an answer would have little room, and gives their number.
    /// What is left has to be read anew, so it frees half of the context at once.
    ///
    /// A question that does not fit even alone is an error, and nothing is forgotten.
    pub fn make_room(
        &mut self,
        question: &str,
        limit: usize,
        count_tokens: impl Fn(&[Message]) -> Result<usize>,
    ) -> Result<usize> {
        let count = |skipped| count_tokens(&self.without_oldest(skipped, question));
        let exceeds = |skipped, most| match count(skipped) {
            Err(Error::ContextFull { .. }) => Ok(true),
            tokens => tokens.map(|it| it > most),
        };
        if !exceeds(0, limit - ANSWER_ROOM.min(limit / 4))? {
            return Ok(0);
        }
        count(self.exchanges.len())?;
        let forgotten = Vec::from_iter(0..self.exchanges.len())
            .partition_point(|&skipped| exceeds(skipped, limit / 2).unwrap_or(true));
        self.exchanges.drain(..forgotten);
        Ok(forgotten)
    }

    fn without_oldest(&self, skipped: usize, question: &str) -> Vec<Message> {
        let earlier = self.exchanges[skipped..].iter().flatten().cloned();
        let turns = earlier.chain([Message::user(question)]).collect();
        with_system(self.system.as_deref(), self.has_system_role, turns)
    }
}
