//! What cannot be honoured is refused by name, and nothing is guessed.

use super::tiny::TinyEmbedder;
use serde_json::{Value, json};
use tensorport_models::Error;

const SETTINGS: &str = "sentence_bert_config.json";
const MODEL: &str = "config_sentence_transformers.json";

#[track_caller]
fn assert_refused(model: &str, file: &str, changes: Value, cause: &str) {
    let mut tiny = TinyEmbedder::new(model);
    tiny.edit(file, changes);
    let error = tiny.load().unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn a_model_that_is_not_dense_is_told_what_it_is() {
    for (name, kind) in [
        ("CrossEncoder", "reranker"),
        ("SparseEncoder", "SPLADE"),
        ("ColBERT", "multi-vector"),
    ] {
        assert_refused("mean", MODEL, json!({"model_type": name}), kind);
        assert_refused("no modules", MODEL, json!({"model_type": name}), kind);
    }
    let reranker =
        json!({"architectures": ["BertForSequenceClassification"], "id2label": {"0": ""}});
    assert_refused("no modules", "config.json", reranker, "this is a reranker");
    let colbert = json!({"architectures": ["HF_ColBERT"]});
    assert_refused("no modules", "config.json", colbert, "multi-vector");
    assert_refused(
        "mean",
        SETTINGS,
        json!({"transformer_task": "fill-mask"}),
        "SPLADE",
    );
}

#[test]
fn other_modules_are_refused() {
    for (class, cause) in [
        (
            "sentence_transformers.sparse_encoder.models.SpladePooling",
            "SPLADE",
        ),
        ("pylate.models.Dense.Dense", "ColBERT"),
        (
            "sentence_transformers.models.LSTM",
            "LSTM\", a module that is not supported",
        ),
        ("my_package.Pooling", "custom code"),
        (
            "sentence_transformers.models.LayerNorm",
            "before any Pooling",
        ),
        ("sentence_transformers.models.Transformer", "at this place"),
    ] {
        assert_refused("mean", "modules.json", json!({"/1/type": class}), cause);
    }
    assert_refused(
        "mean",
        "modules.json",
        json!({"/1/name": "0"}),
        "an earlier module",
    );
    assert_refused(
        "mean",
        "modules.json",
        json!({"/1/path": "../a"}),
        "outside the model",
    );

    let mut tiny = TinyEmbedder::new("mean");
    for cause in ["it has no Pooling", "it lists no modules"] {
        tiny.0
            .get_mut("modules.json")
            .unwrap()
            .as_array_mut()
            .unwrap()
            .pop();
        assert!(tiny.load().unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_modules_missing_file_is_named() {
    for (model, file) in [
        ("mean", "1_Pooling/config.json"),
        ("dense", "2_Dense/config.json"),
        ("dense", "2_Dense/model.safetensors"),
        ("layer norm", "3_LayerNorm/model.safetensors"),
        ("cnn", "1_CNN/cnn_config.json"),
        ("route mappings", "2_Router/router_config.json"),
        ("static", "tokenizer.json"),
    ] {
        let mut tiny = TinyEmbedder::new(model);
        tiny.0.remove(file).unwrap();
        let error = tiny.load().unwrap_err();
        assert!(
            matches!(&error, Error::File { path, .. } if path.ends_with(file)),
            "{error}"
        );
    }
}

#[test]
fn a_setting_that_cannot_be_honoured_is_named() {
    let files = json!({"mean": {
        "config.json": [
            {"model_type": "roberta"}, {"model_type": null}, {"hidden_act": "prelu"},
            {"position_embedding_type": "relative_key"}, {"is_causal": true},
            {"auto_map": {"AutoModel": "modeling.Bert"}},
        ],
        MODEL: [
            {"model_type": "Other"}, {"default_prompt_name": "absent"}, {"truncate_dim": 0},
            {"similarity_fn_name": "maxsim"},
        ],
        SETTINGS: [
            {"max_seq_length": 0}, {"transformer_task": "text-generation"},
            {"module_output_name": "sentence_embedding"}, {"query_expansion": {"length": 8}},
            {"modality_config": {"text": {"method_output_name": "pooler_output"}}},
            {"modality_config": {"message": {}}}, {"tokenizer_name_or_path": "a/b"},
            {"model_args": {"variant": "fp16"}}, {"processor_kwargs": {"do_lower_case": true}},
            {"config_args": {"num_hidden_layers": 1}},
            {"processing_kwargs": {"text": {"add_special_tokens": false}}},
            {"processing_kwargs": {"common": {"truncation": false}}},
        ],
        "tokenizer_config.json": [{"model_input_names": ["input_ids"]}],
        "1_Pooling/config.json": [
            {"pooling_mode": "median"}, {"pooling_mode": []}, {"embedding_dimension": null},
        ],
    }, "no modules": {
        "tokenizer_config.json": [{"chat_template": "{{ messages }}"}],
    }, "dense": {
        "2_Dense/config.json": [
            {"in_features": 9}, {"bias": false}, {"activation_function": "my_package.Tanh"},
            {"module_input_name": "token_embeddings"}, {"module_output_name": "scores"},
        ],
    }, "cnn": {
        "1_CNN/cnn_config.json": [{"kernel_sizes": [1, 4]}, {"stride_sizes": [1, 2]}],
    }, "weighted layers": {
        "1_WeightedLayerPooling/config.json": [{"layer_start": 3}],
    }, "route mappings": {
        "2_Router/router_config.json": [{"parameters": {"default_route": "absent"}}, {"types": {}}],
    }});
    for (model, files) in files.as_object().unwrap() {
        for (file, changes) in files.as_object().unwrap() {
            for change in changes.as_array().unwrap() {
                let key = change.as_object().unwrap().keys().next().unwrap();
                assert_refused(model, file, change.clone(), &format!("{file}: `{key}"));
            }
        }
    }
}

#[test]
fn a_tokenizer_that_does_not_suit_the_model_is_refused() {
    let cause = "the tokenizer has 17 tokens, more than the table's 16 rows";
    assert_refused("mean", "config.json", json!({"vocab_size": 16}), cause);
    assert_refused(
        "static",
        "model.safetensors",
        json!({"embedding.weight": [16, 8]}),
        cause,
    );
    assert_refused(
        "mean",
        "tokenizer_config.json",
        json!({"padding_side": "left"}),
        "padding_side",
    );
    assert_refused("mean", SETTINGS, json!({"max_seq_length": 2}), "no room");

    let mut tiny = TinyEmbedder::new("mean");
    let inputs = ["input_ids", "token_type_ids", "attention_mask"];
    let generic =
        json!({"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": inputs});
    tiny.edit("tokenizer_config.json", generic);
    tiny.load().unwrap();
    tiny.edit(
        "tokenizer.json",
        json!({"/post_processor/single/1/Sequence/type_id": 1}),
    );
    assert!(tiny.load().unwrap_err().to_string().contains("type_id"));
}
