//! No public call panics, whatever its arguments, even with overflow checks on.

use crate::chaos::successes;
use crate::support::{gpu_like, plain};

#[test]
fn random_calls_give_a_result_or_an_error() {
    let never = successes([plain(), gpu_like(|_| true)], 5000)
        .iter()
        .position(|&count| count == 0);
    assert_eq!(never, None, "a call never got past its checks");
}
