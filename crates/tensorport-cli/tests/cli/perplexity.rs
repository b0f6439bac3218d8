//! `tensorport perplexity`

use crate::support::{assert_fails, json_of, succeeds};
use crate::tiny::{BEGINNING, Tiny};
use tensorport::{DType, Device};
use tensorport_models::{LanguageModel, ModelFiles};

const LINES: &str = "A crab walks </s> sideways.\nIt has no cab.\n";

/// The loss of each scored token, from decoding one token at a time.
fn losses(tiny: &Tiny, text: &str, context: usize) -> Vec<f64> {
    let files = ModelFiles::folder(tiny.0.path().join("model"));
    let model = LanguageModel::load(&files, DType::F32, &Device::open("cpu").unwrap()).unwrap();
    // Cut there, the end token's spelling is ordinary text.
    let pieces = text.trim_end().split_inclusive("</");
    let tokens = pieces.flat_map(|piece| model.tokenizer().encode(piece, false).unwrap());
    let mut tokens = Vec::from_iter([BEGINNING].into_iter().chain(tokens));
    let mut losses = Vec::new();
    for chunk in tokens.chunks_exact_mut(context) {
        chunk[0] = BEGINNING;
        let mut cache = model.decoder().cache(context).unwrap();
        for (at, pair) in chunk.windows(2).enumerate() {
            let logits = model.decoder().forward(&mut cache, &pair[..1]).unwrap();
            let logits = logits.to_vec::<f32>().unwrap();
            let total: f64 = logits.iter().map(|&it| f64::from(it).exp()).sum();
            if at >= context / 2 {
                losses.push(total.ln() - f64::from(logits[pair[1] as usize]));
            }
        }
    }
    losses
}

#[test]
fn the_second_half_of_each_chunk_is_scored() {
    let tiny = Tiny::with(32, 32, |_| ());
    // The longer context takes its logits in two steps.
    for (context, text) in [(15, LINES.repeat(2)), (600, LINES.repeat(16))] {
        tiny.write("text", &text);
        let losses = losses(&tiny, &text, context);
        let count = losses.len() as f64;
        let mean = losses.iter().sum::<f64>() / count;
        let variance = losses.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let error = mean.exp() * (variance / count).sqrt();

        let words = format!("perplexity --model model --context {context} text");
        let output = json_of(&mut tiny.run(&words));
        assert_eq!(output["tokens"], losses.len());
        for (key, expected) in [("perplexity", mean.exp()), ("standard_error", error)] {
            let found = output[key].as_f64().unwrap();
            assert!((found / expected - 1.0).abs() < 1e-4, "{key}: {found}");
        }
    }
}

#[test]
fn a_text_scores_the_same_however_it_was_saved() {
    let (tiny, text) = (Tiny::with(32, 32, |_| ()), LINES.repeat(3));
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let [clean, others @ ..] = [text.as_bytes(), windows.as_bytes(), &utf16].map(|bytes| {
        tiny.write("text", bytes);
        succeeds(&mut tiny.run("perplexity --model model --context 32 --chunks 2 text")).0
    });
    assert!(clean.ends_with(", over 30 tokens\n"), "{clean}");
    assert_eq!(others, [&*clean; 2]);
}

#[test]
fn what_cannot_be_scored_is_an_error_that_says_why() {
    let tiny = Tiny::with(32, 32, |weights| {
        let norm = weights.get_mut("model.norm.weight").unwrap();
        *norm = norm.mul(f32::NAN).unwrap();
    });
    tiny.write("text", LINES);
    tiny.write("latin", b"caf\xe9");
    for (words, cause) in [
        ("text", "less than one chunk of 512"),
        ("text --context 4", "too short"),
        ("text --context 1025", "it holds 1024 tokens"),
        ("text --chunks 0", "--chunks"),
        ("text --context 8", "not finite"),
        ("absent", "cannot read absent"),
        ("latin", "UTF-8"),
    ] {
        let words = format!("perplexity --model model {words}");
        assert_fails(&mut tiny.run(&words), cause);
    }
}
