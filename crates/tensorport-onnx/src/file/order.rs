//! Putting nodes in topological order.

use super::graph::Node;
use super::source::Checked;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    New,
    Open,
    Done(usize),
}

/// A depth-first search, with its own stack since chains are long. A valid order is kept.
pub fn sorted(nodes: Vec<Node>) -> Checked<Vec<Node>> {
    let mut producers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().flatten().map(|&id| (id, index)));
    }
    let (mut marks, mut done) = (vec![Mark::New; nodes.len()], 0);
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|index| (index, false)).collect();
    while let Some((index, is_leaving)) = stack.pop() {
        match marks[index] {
            Mark::New => {
                marks[index] = Mark::Open;
                stack.push((index, true));
                let needed = nodes[index].reads().filter_map(|id| producers.get(&id));
                stack.extend(needed.map(|&producer| (producer, false)));
            }
            Mark::Open if is_leaving => {
                marks[index] = Mark::Done(done);
                done += 1;
            }
            Mark::Open => return Err(format!("the graph has a cycle through {}", nodes[index])),
            Mark::Done(_) => {}
        }
    }
    let mut placed: Vec<_> = marks.into_iter().zip(nodes).collect();
    placed.sort_by_key(|(mark, _)| *mark);
    Ok(placed.into_iter().map(|(_, node)| node).collect())
}
