//! What NVIDIA's UFF parser is known not to survive.

use super::graph::{Index, Schedule};
use super::node::Node;
use super::{Checked, format};

/// Why the file `bytes` would make that parser end the process, if it would. `inputs` and `outputs`
/// are the nodes that it is told of. A file that cannot be decoded is left for it to refuse.
pub fn fatal_to_nvidias_parser(bytes: &[u8], inputs: &[&str], outputs: &[&str]) -> Option<String> {
    let nodes = format::decode(bytes).ok()?;
    check(&Index::new(&nodes).ok()?, inputs, outputs).err()
}

fn check(index: &Index, inputs: &[&str], outputs: &[&str]) -> Checked<()> {
    let nodes = index.nodes;
    let is_fed = |node: &Node| node.operation == "Input" || inputs.contains(&&*node.id);
    let fed = Vec::from_iter(nodes.iter().map(is_fed));
    let marks = (0..nodes.len()).filter(|&position| nodes[position].operation == "MarkOutput");
    let roots = Vec::from_iter(outputs.iter().filter_map(|name| index.find(name)).chain(marks));
    let Schedule { order, inputs: reads, varies, .. } = index.schedule(&roots, &fed)?;
    for position in order {
        let node = &nodes[position];
        let fault = match (&*node.operation, &reads[position][..]) {
            ("ExpandDims", _) if matches!(node.int("axis"), Ok(Some(..0))) => "has a negative axis",
            ("Pad", &[padded, ..]) if !varies[padded] => "pads a constant",
            ("Conv", &[_, weights, ..])
                if varies[weights] || nodes[weights].operation == "ExpandDims" =>
            {
                "has computed weights"
            }
            _ => continue,
        };
        return Err(format!("the {} node {:?} {fault}", node.operation, node.id));
    }
    Ok(())
}
