//! `tensorport embed`

use crate::support::{TEXTS, assert_fails, embed, json_of, succeeds};

#[test]
fn embed_prints_similarities_and_says_where_it_ran() {
    let (table, stderr) = succeeds(embed("").args(TEXTS));
    let rows = format!(" 1  1.000  0.539  {}\n 2  0.539  1.000  {}\n", TEXTS[0], TEXTS[1]);
    assert_eq!(table, format!("        1      2\n{rows}"));
    assert!(stderr.starts_with("Using cpu (") && stderr.lines().count() == 1, "{stderr}");
}

#[test]
fn a_file_gives_what_its_lines_give_as_arguments() {
    let expected = json_of(embed("").args(TEXTS));
    assert_eq!(expected["device"], "cpu");
    assert!((expected["embeddings"][0][0].as_f64().unwrap() - 0.098_007_4).abs() < 1e-4);

    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!("\u{feff}\r\n{}\r\n \t\r\n{}\r\n\r\n", TEXTS[0], TEXTS[1]);
    std::fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(json_of(embed("--file").arg(file.path())), expected);
    let (vectors, _) = succeeds(embed("--file").arg(file.path()));
    assert_eq!(Vec::from_iter(vectors.lines().map(|line| line.split(' ').count())), [384, 384]);

    std::fs::write(&file, "\n\n").unwrap();
    assert_fails(embed("--file").arg(file.path()), "it holds no text");
}
