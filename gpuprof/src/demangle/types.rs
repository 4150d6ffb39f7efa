//! The part of the grammar for types.

use super::{Id, Node, Signature, parser::Parser};

const BUILT_IN: [(&str, &str); 32] = [
    ("v", "void"),
    ("w", "wchar_t"),
    ("b", "bool"),
    ("c", "char"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("i", "int"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("m", "unsigned long"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Dh", "half"),
    ("Di", "char32_t"),
    ("Ds", "char16_t"),
    ("Du", "char8_t"),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dn", "decltype(nullptr)"),
    ("DF16b", "std::bfloat16_t"),
    ("DF16_", "_Float16"),
    ("DF32_", "_Float32"),
    ("DF64_", "_Float64"),
];

const QUALIFIERS: [(&str, &str); 7] = [
    ("rVK", " const volatile restrict"),
    ("rV", " volatile restrict"),
    ("rK", " const restrict"),
    ("r", " restrict"),
    ("VK", " const volatile"),
    ("V", " volatile"),
    ("K", " const"),
];

impl Parser<'_> {
    /// A type.
    pub fn kind(&mut self) -> Option<Id> {
        if let Some(name) = self.eat_one_of(&BUILT_IN) {
            return Some(self.text(name));
        }
        let kind = if self.peek(0) == b'S' && self.peek(1) != b't' {
            let known = self.substitution()?;
            if self.peek(0) != b'I' {
                return Some(known);
            }
            self.deeper(|parser| parser.with_arguments(known))?
        } else {
            self.deeper(Self::new_kind)?
        };
        self.substitutions.push(kind);
        Some(kind)
    }

    fn new_kind(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        let node = if self.peek(0) == b'F' || self.rest.starts_with("Do") {
            Node::FunctionType(self.signature(qualifiers)?)
        } else if !qualifiers.is_empty() {
            Node::Qualified(self.kind()?, qualifiers)
        } else if let Some(sign) = self.eat_one_of(&[("P", "*"), ("R", "&"), ("O", "&&")]) {
            Node::Pointer(self.kind()?, sign)
        } else if let Some(word) = self.eat_one_of(&[("C", " _Complex"), ("G", " _Imaginary")]) {
            Node::Qualified(self.kind()?, word)
        } else if self.eat("A") {
            Node::Array { length: self.length()?, element: self.kind()? }
        } else if self.eat("M") {
            Node::MemberPointer { class: self.kind()?, member: self.kind()? }
        } else if self.eat("Dp") {
            Node::Expansion(self.kind()?)
        } else if self.eat("Dv") {
            self.eat("_");
            let length = self.length()?;
            Node::Format("# __vector(#)", vec![self.kind()?, length])
        } else {
            return self.named_kind();
        };
        Some(self.add(node))
    }

    fn named_kind(&mut self) -> Option<Id> {
        match self.peek(0) {
            b'D' => self.decltype(),
            b'T' => {
                let parameter = self.template_parameter()?;
                if self.peek(0) != b'I' || self.is_in_conversion {
                    return Some(parameter);
                }
                self.substitutions.push(parameter);
                self.with_arguments(parameter)
            }
            b'u' => self.expect("u").and_then(|()| self.source_name()),
            b'0'..=b'9' | b'N' | b'Z' | b'S' => Some(self.name()?.0),
            _ => None,
        }
    }

    /// Of an array or a vector.
    fn length(&mut self) -> Option<Id> {
        let digits = self.digits();
        let is_computed = digits.is_empty() && self.peek(0) != b'_';
        let length = if is_computed { self.expression()? } else { self.text(digits) };
        self.expect("_").map(|()| length)
    }

    pub fn decltype(&mut self) -> Option<Id> {
        self.eat_one_of(&[("Dt", ()), ("DT", ())])?;
        let expression = self.expression()?;
        self.expect("E").map(|()| self.format("decltype (#)", &[expression]))
    }

    pub fn qualifiers(&mut self) -> &'static str {
        self.eat_one_of(&QUALIFIERS).unwrap_or_default()
    }

    pub fn reference_qualifier(&mut self) -> &'static str {
        self.eat_one_of(&[("R", " &"), ("O", " &&")]).unwrap_or_default()
    }

    fn signature(&mut self, qualifiers: &str) -> Option<Signature> {
        let exceptions = if self.eat("Do") { " noexcept" } else { "" };
        self.expect("F")?;
        // It marks `extern "C"`.
        self.eat("Y");
        let result = Some(self.kind()?);
        let parameters = self.parameters()?;
        let qualifiers = [qualifiers, self.reference_qualifier(), exceptions].concat();
        self.expect("E").map(|()| Signature { result, parameters, qualifiers })
    }

    pub fn parameters(&mut self) -> Option<Vec<Id>> {
        let mut parameters = Vec::new();
        if !self.eat("v") {
            parameters.push(self.kind()?);
        }
        while !matches!((self.peek(0), self.peek(1)), (0 | b'E', _) | (b'R' | b'O', b'E')) {
            parameters.push(self.kind()?);
        }
        Some(parameters)
    }
}
