//! Demangles C++ symbols, in the words of `c++filt` and so of torch.profiler.
//!
//! The job chooses its symbols, and other demanglers can take time exponential in one's length, with
//! no way to be stopped. This parser never goes back, and the printer counts its steps.

mod expressions;
mod names;
mod parser;
mod printer;
#[cfg(test)]
mod tests;
mod types;

use std::borrow::Cow;

/// Of recursion, in the parser and in the printer.
const DEEPEST: u32 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Without the function's result and parameters, and without the types of numbers.
    Name,
    Full,
}

/// `None` if it is malformed, nests too deeply, or gives a name of over `longest` bytes.
pub fn cpp(symbol: &str, detail: Detail, longest: usize) -> Option<String> {
    let (nodes, root) = parser::parse(symbol)?;
    printer::print(&nodes, root, detail, longest)
}

/// The index of a node. A symbol refers to its earlier parts, so many nodes may share one.
type Id = usize;

enum Node<'a> {
    Text(Cow<'a, str>),
    /// Text in which each `#` stands for the next node.
    Format(&'static str, Vec<Id>),
    /// With commas between.
    List(Vec<Id>),
    /// `scope::name`.
    Nested(Id, Id),
    /// A name that is declared in a function.
    Local(Id, Id),
    Tagged(Id, &'a str),
    Template(Id, Vec<Id>),
    /// A constructor, a destructor or a conversion, whose symbols have no result.
    Special(&'static str, Id),
    Lambda {
        parameters: Vec<Id>,
        number: usize,
    },
    /// Stands for the argument at this position of the innermost function template.
    Parameter(usize),
    Pack(Vec<Id>),
    /// It is repeated for each member of the pack that it mentions.
    Expansion(Id),
    /// With ` const` or the like after it.
    Qualified(Id, &'static str),
    /// With `*`, `&` or `&&`.
    Pointer(Id, &'static str),
    MemberPointer {
        class: Id,
        member: Id,
    },
    Array {
        length: Id,
        element: Id,
    },
    FunctionType(Signature),
    Function(Id, Signature),
    Literal {
        kind: Id,
        is_negative: bool,
        digits: &'a str,
    },
    /// In brackets, unless it is a name.
    Operand(Id),
}

struct Signature {
    result: Option<Id>,
    parameters: Vec<Id>,
    qualifiers: String,
}

/// The last part of a name, with its template arguments.
fn last_part(nodes: &[Node<'_>], mut name: Id) -> Id {
    for _ in 0..DEEPEST {
        let Node::Local(_, inner) = nodes[name] else { break };
        name = inner;
    }
    name
}
