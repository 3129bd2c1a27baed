//! A row of the table, and the error for a node that nothing can replace.

use std::fmt;

use super::emit::{Call, Value};
use super::target::{NEVER, OLDEST, RTX, Release, Support, Target};
use crate::Error;
use crate::infer::Rule;
use crate::onnx::Node;

/// What a rule gives: a tensor for each of the node's outputs.
pub(super) type Outputs<'w> = Rule<Vec<Value<'w>>>;

type Replace = for<'w> fn(&Call<'w>) -> Outputs<'w>;

/// Some uses of some operations, and who reads them rightly.
pub(super) struct Form {
    /// Separated by spaces. `ms.` stands for the domain `com.microsoft`, and `*` for any operation.
    pub operations: &'static str,
    /// What sets it apart from their other uses, as it follows "node X (Operation)" in an error.
    pub description: &'static str,
    pub applies: fn(&Call) -> bool,
    pub support: Support,
    /// The first opset in which it can be written.
    pub opset: i64,
    pub replace: Option<Replace>,
}

/// What the table calls the node's operation, unless that is of a plugin's domain.
pub(super) fn key(node: &Node) -> Option<String> {
    match &*node.domain {
        "" | "ai.onnx" => Some(node.op.clone()),
        "com.microsoft" => Some(format!("ms.{}", node.op)),
        _ => None,
    }
}

/// Every use of `operations`. No target has it, until a method says otherwise.
pub(super) const fn form(operations: &'static str) -> Form {
    let support = Support::NONE;
    Form { operations, description: "", applies: |_| true, support, opset: 0, replace: None }
}

impl Form {
    pub const fn when(self, description: &'static str, applies: fn(&Call) -> bool) -> Self {
        Self { description, applies, ..self }
    }

    /// The first TensorRT, and the first TensorRT-RTX, that read it rightly. So does tract.
    pub const fn since(self, tensorrt: Release, rtx: Release) -> Self {
        Self { support: Support::since(tensorrt, rtx), ..self }
    }

    /// No TensorRT reads it rightly, and tract does.
    pub const fn no_parser(self) -> Self {
        self.since(NEVER, NEVER)
    }

    /// tract lacks it too, or gets it wrong.
    pub const fn no_cpu(self) -> Self {
        Self { support: Support { cpu: false, ..self.support }, ..self }
    }

    /// Only tract lacks it, or gets it wrong.
    pub const fn only_cpu_lacks(self) -> Self {
        self.since(OLDEST, RTX).no_cpu()
    }

    /// tract has it, though it is replaced even in standard ONNX.
    pub const fn cpu_keeps(self) -> Self {
        Self { support: Support { cpu: true, ..self.support }, ..self }
    }

    pub const fn opset(self, opset: i64) -> Self {
        Self { opset, ..self }
    }

    pub const fn by(self, replace: Replace) -> Self {
        Self { replace: Some(replace), ..self }
    }
}

/// Why a node cannot be lowered.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    /// The name and the operation of the source's node.
    pub node: Node,
    pub description: String,
    pub support: Support,
    /// Why the replacement failed, if there is one.
    pub obstacle: Option<String>,
}

impl Refusal {
    pub fn into_error(self, target: Target) -> Error {
        let obstacle = self.obstacle.map(|why| format!("; it cannot be replaced, since it {why}"));
        let (description, obstacle) = (self.description, obstacle.unwrap_or_default());
        #[cfg(feature = "reference")]
        if target == Target::CPU {
            let (op, node) = (&self.node.op, self.node.label());
            let which = if description.is_empty() { "" } else { " that " };
            return Error::Reference(format!(
                "it has no {op}{which}{description} (node {node:?}){obstacle}"
            ));
        }
        let lack = match (&*description, target.is_parser() && target != Target::ALL) {
            ("", true) => format!("is an operation that {target} lacks"),
            ("", false) => "has no importer".to_owned(),
            (_, true) => format!("{description}, which {target} cannot read"),
            (_, false) => description,
        };
        let first = match (self.support.tensorrt, self.support.rtx) {
            (NEVER, NEVER) => "no version of TensorRT has it".to_owned(),
            (NEVER, (major, minor)) => {
                format!("the first version that has it is RTX {major}.{minor}")
            }
            ((major, minor), NEVER) => {
                format!(
                    "the first version that has it is {major}.{minor}, and no TensorRT-RTX has it"
                )
            }
            ((major, minor), _) => format!("the first version that has it is {major}.{minor}"),
        };
        self.node.refusal("prepare the model for TensorRT", format!("{lack}{obstacle}; {first}"))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, op) = (self.node.label(), &self.node.op);
        match &*self.description {
            "" => write!(f, "the others have no {op} (node {node:?})"),
            description => write!(f, "node {node:?} ({op}) {description}"),
        }
    }
}
