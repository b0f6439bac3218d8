//! A tokenizer from a model's files, in the order of transformers' `AutoTokenizer`.

use super::added::{AddedTokens, spelling};
use super::class::Class;
use super::decoder::Decoder;
use super::definition::{Definition, Kind};
use super::encoder::Encoder;
use super::frame::Frame;
use super::model::Model;
use super::normalizer::Normalizer;
use super::parts::{Parts, invalid};
use super::sentencepiece::{ModelProto, sentinels};
use super::settings::{self, flag, is_left};
use super::special::{SpecialTokens, Token};
use crate::files::Config;
use crate::{Error, ModelFiles, Result};
use serde_json::Value;
use std::path::PathBuf;

/// What the files say, before the class has its way.
struct Saved {
    /// The file that holds the vocabulary.
    path: PathBuf,
    is_json: bool,
    class: Class,
    definition: Definition,
    tokens: SpecialTokens,
}

pub(super) fn load(files: &ModelFiles<'_>, lowercase: bool) -> Result<Parts> {
    let settings = settings::read(files, "tokenizer_config.json")?;
    let config = settings::read(files, "config.json")?;
    settings.expect("init_inputs", Value::Array(Vec::new()))?;
    let Saved {
        path,
        is_json,
        class,
        definition,
        tokens,
    } = read(files, &settings, &config)?;
    let invalid = |error| invalid(&path, error);

    let mut definition = class.rebuild(definition, &settings, &tokens)?;
    let is_bpe = definition.model.kind() == Kind::Bpe;
    let model = Model::new(std::mem::take(&mut definition.model)).map_err(invalid)?;
    let added = added_tokens(class, &definition, &tokens, &model);
    let saved_frame = Frame::new(&definition.post_processor).map_err(invalid)?;
    let frame = match class.frame(&settings, is_json)? {
        Some(roles) => frame_of_roles(roles, &settings, &tokens, &added)?,
        None => saved_frame,
    };
    let inputs: Vec<String> = settings.get("model_input_names")?.unwrap_or_default();
    if frame.has_token_types && inputs.iter().any(|it| it == "token_type_ids") {
        return Err(invalid("a `type_id` other than 0 is not supported".into()));
    }
    let ids = added.by_id.keys().chain(&frame.before).chain(&frame.after);
    let vocabulary_size = ids.map(|&id| id as usize + 1).fold(model.size, usize::max);
    settings::fix_mistral_regex(
        &mut definition.pre_tokenizer,
        &settings,
        &config,
        vocabulary_size,
    )?;

    let normalizer = Normalizer::new(&definition.normalizer, lowercase).map_err(invalid)?;
    let spellings = added
        .by_id
        .iter()
        .map(|(&id, token)| Ok((id, spelling(token, &normalizer)?)));
    let added_spellings = spellings
        .collect::<tokenizers::Result<_>>()
        .map_err(invalid)?;
    let fill = tokens
        .get("fill_token")
        .filter(|_| class == Class::CodeLlama);
    let infilling = fill.and_then(|token| added.id(&token.content));
    let split_special = flag(&settings, "split_special_tokens", false)?;
    let encoder = Encoder::new(
        added,
        normalizer,
        &definition.pre_tokenizer,
        model,
        split_special,
    );
    let decoder = Decoder::new(&definition.decoder, settings::cleans_up(&settings, is_bpe)?);
    let pads_left = matches!(class, Class::CodeLlama | Class::Gemma | Class::Llama);
    Ok(Parts {
        encoder: encoder.map_err(invalid)?,
        decoder: decoder.map_err(invalid)?,
        frame,
        added_spellings,
        infilling,
        vocabulary_size,
        special_tokens_map: tokens
            .named()
            .map(|(role, it)| (role.into(), it.content.clone()))
            .collect(),
        dialogue_start: None,
        end_tokens: Vec::new(),
        model_max_length: settings::model_max_length(&settings)?,
        truncates_left: is_left(&settings, "truncation_side", &definition.truncation, false)?,
        pads_left: is_left(&settings, "padding_side", &definition.padding, pads_left)?,
        path,
    })
}

/// The definition that the class makes, and the pre-tokenizer that was saved.
pub(super) fn definition(files: &ModelFiles<'_>) -> Result<(Definition, Value)> {
    let settings = settings::read(files, "tokenizer_config.json")?;
    let saved = read(files, &settings, &settings::read(files, "config.json")?)?;
    let pre_tokenizer = saved.definition.pre_tokenizer.clone();
    let definition = saved
        .class
        .rebuild(saved.definition, &settings, &saved.tokens)?;
    Ok((definition, pre_tokenizer))
}

fn read(files: &ModelFiles<'_>, settings: &Config, config: &Config) -> Result<Saved> {
    let name = settings::json_name(settings)?;
    let Some(file) = files.find(&name)? else {
        return read_vocabulary(files, settings, config)?.ok_or_else(|| files.missing(&name));
    };
    let text = file.text()?;
    let class = Class::choose(settings, config, text.contains("\"ByteLevel\""))?;
    let definition = Definition::parse(&text).map_err(|error| invalid(&file.path, error))?;
    let mut tokens = SpecialTokens::read(files, settings, &definition.added_tokens)?;
    class.set_defaults(&mut tokens);
    if let Some(padding) = definition.padding["pad_token"].as_str() {
        tokens.set_default("pad_token", padding);
    }
    add_sentinels(class, settings, &mut tokens)?;
    Ok(Saved {
        path: file.path,
        is_json: true,
        class,
        definition,
        tokens,
    })
}

/// The class's own vocabulary files, for a model with no `tokenizer.json`.
fn read_vocabulary(
    files: &ModelFiles<'_>,
    settings: &Config,
    config: &Config,
) -> Result<Option<Saved>> {
    let class = Class::choose(settings, config, false)?;
    for name in ["tekken.json", "tiktoken.model"] {
        if let Some(file) = files.find(name)? {
            return Err(Error::file(
                file.path,
                "its format is not supported; add tokenizer.json",
            ));
        }
    }
    let name = class.vocabulary_file();
    let usual = if name.ends_with(".model") {
        files.find("tokenizer.model")?
    } else {
        None
    };
    let Some(file) = usual.map_or_else(|| files.find(name), |file| Ok(Some(file)))? else {
        return Ok(None);
    };
    let mut tokens = SpecialTokens::read(files, settings, &[])?;
    class.set_defaults(&mut tokens);
    let definition = match name {
        "vocab.txt" => Definition::from_word_pieces(&file)?,
        "vocab.json" => Definition::from_merges(&file, &files.require("merges.txt")?)?,
        _ => ModelProto::read(&file)?.convert(class, settings, &mut tokens)?,
    };
    add_sentinels(class, settings, &mut tokens)?;
    Ok(Some(Saved {
        path: file.path,
        is_json: false,
        class,
        definition,
        tokens,
    }))
}

fn add_sentinels(class: Class, settings: &Config, tokens: &mut SpecialTokens) -> Result<()> {
    if class == Class::T5
        && !tokens
            .additional
            .iter()
            .any(|it| it.content.contains("<extra_id_"))
    {
        tokens
            .additional
            .extend(sentinels(settings)?.map(|it| Token::new(&it, true)));
    }
    Ok(())
}

fn added_tokens(
    class: Class,
    definition: &Definition,
    tokens: &SpecialTokens,
    model: &Model,
) -> AddedTokens {
    let mut added = AddedTokens::default();
    let saved: Vec<_> = definition.added_tokens.iter().map(Token::resolve).collect();
    let missing = tokens.missing_from(&saved);
    added.extend(saved, model);
    added.extend(missing, model);
    if class == Class::Qwen2 {
        let plain = tokens
            .all()
            .map(|it| Token::new(&it.content, true).resolve());
        added.extend(plain.collect(), model);
    }
    added
}

fn frame_of_roles(
    roles: [Option<&str>; 2],
    settings: &Config,
    tokens: &SpecialTokens,
    added: &AddedTokens,
) -> Result<Frame> {
    let id = |role: &str| match tokens.get(role) {
        // `add_bos_token` and `add_eos_token` pass over a token that the model lacks.
        None if matches!(role, "bos_token" | "eos_token") => Ok(None),
        token => match token.and_then(|it| added.id(&it.content)) {
            None => Err(settings.error(role, "must name a token")),
            id => Ok(id),
        },
    };
    let [before, after] = roles.map(|role| role.map_or(Ok(None), id).map(Vec::from_iter));
    Ok(Frame {
        before: before?,
        after: after?,
        has_token_types: false,
    })
}
