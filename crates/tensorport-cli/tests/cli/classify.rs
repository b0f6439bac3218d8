//! `tensorport classify`

use crate::support::{column, json_of, succeeds, tensorport};

#[test]
fn classify_lists_the_likeliest_classes() {
    let image = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checks.png");
    let result = json_of(tensorport("classify --top 2").arg(image));
    assert_eq!(column(&result["predictions"], "index"), [918, 789]);
    let (text, _) = succeeds(tensorport("classify").arg(image));
    assert_eq!(text.lines().count(), 5);
    assert!(
        text.lines()
            .next()
            .unwrap()
            .ends_with("%  crossword puzzle, crossword"),
        "{text}"
    );
}
