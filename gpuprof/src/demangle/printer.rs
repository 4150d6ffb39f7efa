//! Writes a parsed symbol as C++.
//!
//! A type has a left and a right part, as `void (*` and `)(int)`, and a declared name goes between.

use std::mem::{replace, take};

use super::ast::{MAX_DEPTH, Node, NodeId, Signature, last_part};

/// A node may write nothing, so the name's length alone would not bound the work.
const STEPS_PER_BYTE: usize = 4;
const NUMBER_SUFFIXES: [(&str, &str); 6] = [
    ("int", ""),
    ("unsigned int", "u"),
    ("long", "l"),
    ("unsigned long", "ul"),
    ("long long", "ll"),
    ("unsigned long long", "ull"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Without the function's result and parameters, and without the types of numbers.
    Name,
    Full,
}

/// The arguments of a function template, and those that they in turn may refer to.
struct Template<'a> {
    arguments: &'a [NodeId],
    outer: Scope<'a>,
}

type Scope<'a> = Option<&'a Template<'a>>;

/// The member of a pack that an expansion is at. Its length is known once the pack has been met.
#[derive(Clone, Copy)]
struct Member {
    index: usize,
    pack_length: Option<usize>,
}

struct Printer<'a> {
    nodes: &'a [Node<'a>],
    detail: Detail,
    text: String,
    max_bytes: usize,
    steps_left: usize,
    depth: u32,
    member: Option<Member>,
    /// Inside a lambda's parameters, a template parameter is one of the lambda's own `auto`s.
    is_in_lambda: bool,
}

pub fn print(nodes: &[Node<'_>], root: NodeId, detail: Detail, max_bytes: usize) -> Option<String> {
    let mut printer = Printer {
        nodes,
        detail,
        text: String::new(),
        max_bytes,
        steps_left: max_bytes.saturating_mul(STEPS_PER_BYTE),
        depth: 0,
        member: None,
        is_in_lambda: false,
    };
    match nodes[root] {
        Node::Function(name, _) if detail == Detail::Name => {
            printer.print(name, printer.template_of(name, None).as_ref())
        }
        _ => printer.print(root, None),
    }?;
    Some(printer.text)
}

impl<'a> Printer<'a> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(steps)?;
        Some(())
    }

    fn write(&mut self, text: &str) -> Option<()> {
        // Text for an empty pack is removed again, but still counts as work.
        self.spend(text.len())?;
        (self.text.len() + text.len() <= self.max_bytes).then(|| self.text.push_str(text))
    }

    /// Every recursive call goes through this, which bounds the depth.
    fn recurse<T>(&mut self, print: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.spend(1)?;
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let printed = print(self);
        self.depth -= 1;
        printed
    }

    /// Follows template parameters to their arguments.
    fn resolve<'s>(&mut self, mut id: NodeId, mut scope: Scope<'s>) -> Option<(NodeId, Scope<'s>)> {
        while let Node::Parameter(index) = self.nodes[id]
            && !self.is_in_lambda
        {
            self.spend(1)?;
            let argument = *scope?.arguments.get(index)?;
            scope = scope?.outer;
            id = match (&self.nodes[argument], &mut self.member) {
                (Node::Pack(members), Some(member)) => {
                    member.pack_length.get_or_insert(members.len());
                    members.get(member.index).copied().unwrap_or(argument)
                }
                _ => argument,
            };
        }
        Some((id, scope))
    }

    fn print(&mut self, id: NodeId, scope: Scope<'_>) -> Option<()> {
        if self.left(id, scope)? { self.right(id, scope) } else { Some(()) }
    }

    /// Returns whether there is a right part.
    fn left(&mut self, id: NodeId, scope: Scope<'_>) -> Option<bool> {
        let (id, scope) = self.resolve(id, scope)?;
        self.recurse(|printer| match printer.nodes[id] {
            Node::Qualified(inner, qualifiers) => {
                let has_right = printer.left(inner, scope)?;
                // The template's argument may have them already.
                if !printer.text.ends_with(qualifiers) {
                    printer.write(qualifiers)?;
                }
                Some(has_right)
            }
            Node::Pointer(target, sign) => {
                let (target, scope, sign) = printer.collapse(target, scope, sign)?;
                let has_right = printer.left(target, scope)?;
                let opening = printer.opening(target, scope)?;
                printer.write(opening)?;
                printer.write(sign).map(|()| has_right)
            }
            Node::MemberPointer { class, member } => {
                let has_right = printer.left(member, scope)?;
                let opening = printer.opening(member, scope)?;
                printer.write(if opening.is_empty() { " " } else { opening })?;
                printer.print(class, scope)?;
                printer.write("::*").map(|()| has_right)
            }
            Node::Array { element, .. } => printer.left(element, scope).map(|_| true),
            Node::FunctionType(Signature { result, .. }) => {
                printer.result(result?, scope).map(|_| true)
            }
            _ => printer.plain(id, scope).map(|()| false),
        })
    }

    fn right(&mut self, id: NodeId, scope: Scope<'_>) -> Option<()> {
        let (id, scope) = self.resolve(id, scope)?;
        self.recurse(|printer| match printer.nodes[id] {
            Node::Qualified(inner, _) => printer.right(inner, scope),
            Node::Pointer(target, sign) => {
                let (target, scope, _) = printer.collapse(target, scope, sign)?;
                printer.close(target, scope)
            }
            Node::MemberPointer { member, .. } => printer.close(member, scope),
            Node::Array { length, element } => {
                printer.write(if printer.text.ends_with(']') { "[" } else { " [" })?;
                printer.print(length, scope)?;
                printer.write("]")?;
                printer.right(element, scope)
            }
            Node::FunctionType(ref signature) => {
                printer.parameters(signature, scope)?;
                printer.right(signature.result?, scope)
            }
            _ => Some(()),
        })
    }

    /// A reference to a reference is one reference, and `&&` only if both are.
    fn collapse<'s>(
        &mut self,
        target: NodeId,
        scope: Scope<'s>,
        sign: &'static str,
    ) -> Option<(NodeId, Scope<'s>, &'static str)> {
        let (target, scope) = self.resolve(target, scope)?;
        match self.nodes[target] {
            Node::Pointer(inner, other) if sign != "*" && other != "*" => {
                self.recurse(|printer| printer.collapse(inner, scope, sign.min(other)))
            }
            _ => Some((target, scope, sign)),
        }
    }

    /// What must come before the sign of a pointer to this.
    fn opening(&mut self, target: NodeId, scope: Scope<'_>) -> Option<&'static str> {
        let (target, scope) = self.resolve(target, scope)?;
        match self.nodes[target] {
            Node::Qualified(inner, _) => self.recurse(|printer| printer.opening(inner, scope)),
            Node::Array { .. } => Some(" ("),
            Node::FunctionType(_) => Some("("),
            _ => Some(""),
        }
    }

    fn close(&mut self, target: NodeId, scope: Scope<'_>) -> Option<()> {
        if !self.opening(target, scope)?.is_empty() {
            self.write(")")?;
        }
        self.right(target, scope)
    }

    /// The left part of a function's result. Returns whether there is a right one.
    fn result(&mut self, result: NodeId, scope: Scope<'_>) -> Option<bool> {
        let has_right = self.left(result, scope)?;
        self.write(if has_right { "" } else { " " }).map(|()| has_right)
    }

    /// For a node that has no right part.
    fn plain(&mut self, id: NodeId, scope: Scope<'_>) -> Option<()> {
        match self.nodes[id] {
            Node::Text(ref text) => self.write(text),
            Node::Format(format, ref parts) => self.format(format, parts, scope),
            Node::List(ref members) | Node::Pack(ref members) => self.list(members, scope),
            Node::Nested(outer, name) => self.format("#::#", &[outer, name], scope),
            Node::Local(outer, name) => {
                match &self.nodes[outer] {
                    Node::Function(name, signature) => self.function(*name, signature, None, scope),
                    _ => self.print(outer, scope),
                }?;
                self.format("::#", &[name], scope)
            }
            Node::Tagged(name, tag) => {
                self.print(name, scope)?;
                ["[abi:", tag, "]"].into_iter().try_for_each(|text| self.write(text))
            }
            Node::Template(name, ref arguments) => {
                self.print(name, scope)?;
                self.write(if self.text.ends_with('<') { " <" } else { "<" })?;
                self.list(arguments, scope)?;
                self.write(if self.text.ends_with('>') { " >" } else { ">" })
            }
            Node::Special(prefix, name) => {
                self.write(prefix).and_then(|()| self.print(name, scope))
            }
            Node::Lambda { ref parameters, number } => {
                self.write("{lambda(")?;
                let before = replace(&mut self.is_in_lambda, true);
                self.list(parameters, scope)?;
                self.is_in_lambda = before;
                self.write(&format!(")#{number}}}"))
            }
            Node::Parameter(index) => self.write(&format!("auto:{}", index + 1)),
            Node::Expansion(pattern) => self.expand(pattern, scope),
            Node::Function(name, ref signature) => {
                self.function(name, signature, signature.result, scope)
            }
            Node::Literal { type_id, is_negative, digits } => {
                self.literal(type_id, is_negative, digits, scope)
            }
            Node::Operand(inner) => {
                let is_name = matches!(self.nodes[inner], Node::Text(_) | Node::Nested(..));
                self.format(if is_name { "#" } else { "(#)" }, &[inner], scope)
            }
            _ => None,
        }
    }

    fn format(&mut self, format: &str, parts: &[NodeId], scope: Scope<'_>) -> Option<()> {
        let mut parts = parts.iter();
        format.split('#').try_for_each(|text| {
            self.write(text)?;
            parts.next().map_or(Some(()), |&part| self.print(part, scope))
        })
    }

    fn list(&mut self, members: &[NodeId], scope: Scope<'_>) -> Option<()> {
        let start = self.text.len();
        for &member in members {
            let before = self.text.len();
            self.write(if before == start { "" } else { ", " })?;
            let after_comma = self.text.len();
            self.print(member, scope)?;
            if self.text.len() == after_comma {
                self.text.truncate(before);
            }
        }
        Some(())
    }

    fn expand(&mut self, pattern: NodeId, scope: Scope<'_>) -> Option<()> {
        let start = self.text.len();
        let outer = self.member.replace(Member { index: 0, pack_length: None });
        self.print(pattern, scope)?;
        match self.member?.pack_length {
            None => self.write("...")?,
            Some(0) => self.text.truncate(start),
            pack_length @ Some(length) => {
                for index in 1..length {
                    self.member = Some(Member { index, pack_length });
                    self.format(", #", &[pattern], scope)?;
                }
            }
        }
        self.member = outer;
        Some(())
    }

    fn template_of<'s>(&self, function: NodeId, outer: Scope<'s>) -> Option<Template<'s>>
    where
        'a: 's,
    {
        match &self.nodes[last_part(self.nodes, function)] {
            Node::Template(_, arguments) => Some(Template { arguments, outer }),
            _ => None,
        }
    }

    fn function(
        &mut self,
        name: NodeId,
        signature: &Signature,
        result: Option<NodeId>,
        outer: Scope<'_>,
    ) -> Option<()> {
        let template = self.template_of(name, outer);
        let scope = template.as_ref().or(outer);
        let was_in_lambda = take(&mut self.is_in_lambda);
        let has_right = result.map_or(Some(false), |result| self.result(result, scope))?;
        // Only the name of a conversion can refer to its own arguments.
        self.print(name, if signature.result.is_none() { outer.or(scope) } else { outer })?;
        self.parameters(signature, scope)?;
        if has_right {
            self.right(result?, scope)?;
        }
        self.is_in_lambda = was_in_lambda;
        Some(())
    }

    fn parameters(&mut self, signature: &Signature, scope: Scope<'_>) -> Option<()> {
        self.write("(")?;
        self.list(&signature.parameters, scope)?;
        self.write(")")?;
        self.write(&signature.qualifiers)
    }

    fn literal(
        &mut self,
        type_id: NodeId,
        is_negative: bool,
        digits: &str,
        scope: Scope<'_>,
    ) -> Option<()> {
        let name = if let Node::Text(name) = &self.nodes[type_id] { name } else { "" };
        if name == "bool" {
            return self.write(if digits == "0" { "false" } else { "true" });
        }
        let mut suffix = "";
        if self.detail == Detail::Full {
            match NUMBER_SUFFIXES.iter().find(|(number, _)| *number == name) {
                Some((_, letters)) => suffix = letters,
                None => self.format("(#)", &[type_id], scope)?,
            }
        }
        let sign = if is_negative { "-" } else { "" };
        [sign, digits, suffix].into_iter().try_for_each(|text| self.write(text))
    }
}
