//! The tree that the parser builds and the printer writes.

use std::borrow::Cow;

/// The limit on recursion, in the parser and in the printer.
pub const MAX_DEPTH: u32 = 256;

/// The index of a node. A symbol refers to its earlier parts, so many nodes may share one.
pub type NodeId = usize;

pub enum Node<'a> {
    Text(Cow<'a, str>),
    /// Text in which each `#` stands for the next node.
    Format(&'static str, Vec<NodeId>),
    /// With commas between.
    List(Vec<NodeId>),
    /// `scope::name`.
    Nested(NodeId, NodeId),
    /// A name that is declared in a function.
    Local(NodeId, NodeId),
    Tagged(NodeId, &'a str),
    Template(NodeId, Vec<NodeId>),
    /// A constructor, a destructor or a conversion, whose symbols have no result.
    Special(&'static str, NodeId),
    Lambda {
        parameters: Vec<NodeId>,
        number: usize,
    },
    /// Stands for the argument at this position of the innermost function template.
    Parameter(usize),
    Pack(Vec<NodeId>),
    /// It is repeated for each member of the pack that it mentions.
    Expansion(NodeId),
    /// With ` const` or the like after it.
    Qualified(NodeId, &'static str),
    /// With `*`, `&` or `&&`.
    Pointer(NodeId, &'static str),
    MemberPointer {
        class: NodeId,
        member: NodeId,
    },
    Array {
        length: NodeId,
        element: NodeId,
    },
    FunctionType(Signature),
    Function(NodeId, Signature),
    Literal {
        type_id: NodeId,
        is_negative: bool,
        digits: &'a str,
    },
    /// In brackets, unless it is a name.
    Operand(NodeId),
}

pub struct Signature {
    pub result: Option<NodeId>,
    pub parameters: Vec<NodeId>,
    pub qualifiers: String,
}

/// The last part of a name, with its template arguments.
pub fn last_part(nodes: &[Node<'_>], mut name: NodeId) -> NodeId {
    for _ in 0..MAX_DEPTH {
        let Node::Local(_, inner) = nodes[name] else { break };
        name = inner;
    }
    name
}

/// A name without its scope, tags and template arguments.
pub fn bare_name(nodes: &[Node<'_>], name: NodeId) -> NodeId {
    const MAX_LAYERS: usize = 16;
    (0..MAX_LAYERS).fold(name, |name, _| match nodes[name] {
        Node::Nested(_, inner)
        | Node::Local(_, inner)
        | Node::Template(inner, _)
        | Node::Tagged(inner, _) => inner,
        _ => name,
    })
}

/// Whether the symbol of a function with this name includes its return type.
pub fn has_result(nodes: &[Node<'_>], name: NodeId) -> bool {
    let Node::Template(template, _) = nodes[last_part(nodes, name)] else {
        return false;
    };
    !matches!(nodes[bare_name(nodes, template)], Node::Special(..))
}
