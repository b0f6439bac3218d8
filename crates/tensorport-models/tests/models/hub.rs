//! What is refused before any request. The command's tests cover downloads, since each of them
//! needs an environment of its own.

use tensorport_models::{Error, ModelFiles};

#[test]
fn a_name_that_could_leave_its_folder_in_the_cache_is_refused() {
    let is_refused = |error: Option<Error>| matches!(error, Some(Error::Input { .. }));
    for id in ["", "a/", "../b", "a/b/c", "a--b", "a/b?c", "a\\b"] {
        assert!(is_refused(ModelFiles::hub(id).err()), "{id}");
    }
    let files = ModelFiles::hub("a/b").unwrap();
    for revision in [
        "",
        "..",
        "/main",
        "refs/../../x",
        "a//b",
        "a\\b",
        "c:main",
        "a\nb",
    ] {
        assert!(
            is_refused(files.clone().revision(revision).err()),
            "{revision}"
        );
    }
    for name in ["", "..", "/etc", "a/../../b"] {
        assert!(is_refused(files.path(name).err()), "{name}");
    }
}
