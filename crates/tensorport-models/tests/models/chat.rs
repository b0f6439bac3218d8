//! Chat templates, and what a message can and cannot do to a prompt.
