//! Reads a symbol from left to right, by the grammar of the Itanium C++ ABI.

use std::borrow::Cow;

use super::{DEEPEST, Id, Node, Signature, last_part};

pub struct Parser<'a> {
    pub rest: &'a str,
    pub nodes: Vec<Node<'a>>,
    /// What `S_`, `S0_` and so on refer to.
    pub substitutions: Vec<Id>,
    /// Whether to read `sr` as GCC wrote it before version 11.
    pub has_old_scopes: bool,
    /// In the type of a conversion, where arguments after a parameter are the operator's own.
    pub is_in_conversion: bool,
    depth: u32,
}

/// The nodes, and the one that is the whole symbol.
pub fn parse(symbol: &str) -> Option<(Vec<Node<'_>>, Id)> {
    // A compiler's name for a part or a copy follows the dot, as in `.cold`.
    let rest = symbol.strip_prefix("_Z")?.split('.').next()?;
    [false, true].into_iter().find_map(|has_old_scopes| {
        let mut parser = Parser {
            rest,
            nodes: Vec::with_capacity(rest.len() / 2),
            substitutions: Vec::new(),
            has_old_scopes,
            is_in_conversion: false,
            depth: 0,
        };
        let root = parser.encoding()?;
        parser.rest.is_empty().then_some((parser.nodes, root))
    })
}

impl<'a> Parser<'a> {
    /// Zero past the end.
    pub fn peek(&self, ahead: usize) -> u8 {
        self.rest.as_bytes().get(ahead).copied().unwrap_or(0)
    }

    pub fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, start: &str) -> Option<()> {
        self.eat(start).then_some(())
    }

    /// The value of the row whose code comes next.
    pub fn eat_one_of<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let first = self.peek(0);
        let mut rows = table.iter().filter(|(code, _)| code.as_bytes()[0] == first);
        rows.find(|(code, _)| self.eat(code)).map(|&(_, value)| value)
    }

    /// `is_wanted` must hold only for ASCII.
    pub fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.bytes().take_while(is_wanted).count());
        self.rest = rest;
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(|&byte| char::from(byte).is_digit(radix));
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(usize::from(u16::from_str_radix(digits, radix).ok()?) + 1),
        }
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn text(&mut self, text: impl Into<Cow<'a, str>>) -> Id {
        self.add(Node::Text(text.into()))
    }

    pub fn format(&mut self, format: &'static str, parts: &[Id]) -> Id {
        self.add(Node::Format(format, parts.to_vec()))
    }

    /// Every circle of calls goes through this.
    pub fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= DEEPEST)?;
        let found = read(self);
        self.depth -= 1;
        found
    }

    pub fn until(&mut self, end: &str, read: fn(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut all = Vec::new();
        while !self.eat(end) {
            all.push(read(self)?);
        }
        Some(all)
    }

    /// A function, a variable, or something that the compiler has made for one.
    pub fn encoding(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            if matches!(parser.peek(0), b'T' | b'G') {
                return parser.generated();
            }
            let (name, qualifiers) = parser.name()?;
            if matches!(parser.peek(0), 0 | b'E') {
                return Some(name);
            }
            let result = if parser.has_result(name) { Some(parser.kind()?) } else { None };
            let parameters = parser.parameters()?;
            Some(parser.add(Node::Function(name, Signature { result, parameters, qualifiers })))
        })
    }

    fn has_result(&self, name: Id) -> bool {
        let Node::Template(template, _) = self.nodes[last_part(&self.nodes, name)] else {
            return false;
        };
        !matches!(self.nodes[self.bare_name(template)], Node::Special(..))
    }

    fn generated(&mut self) -> Option<Id> {
        const FOR_TYPES: [(&str, &str); 4] = [
            ("TV", "vtable for #"),
            ("TT", "VTT for #"),
            ("TI", "typeinfo for #"),
            ("TS", "typeinfo name for #"),
        ];
        const FOR_NAMES: [(&str, &str); 4] = [
            ("TH", "TLS init function for #"),
            ("TW", "TLS wrapper function for #"),
            ("GV", "guard variable for #"),
            ("GTt", "transaction clone for #"),
        ];
        let (format, subject) = if let Some(format) = self.eat_one_of(&FOR_TYPES) {
            (format, self.kind()?)
        } else if let Some(format) = self.eat_one_of(&FOR_NAMES) {
            (format, self.encoding()?)
        } else if self.eat("Tc") {
            self.thunk_offset()?;
            self.thunk_offset()?;
            ("covariant return thunk to #", self.encoding()?)
        } else {
            self.expect("T")?;
            (self.thunk_offset()?, self.encoding()?)
        };
        Some(self.format(format, &[subject]))
    }

    /// Skips it, and returns the format of such a thunk's name.
    fn thunk_offset(&mut self) -> Option<&'static str> {
        let kinds = [("h", (1, "non-virtual thunk to #")), ("v", (2, "virtual thunk to #"))];
        let (numbers, format) = self.eat_one_of(&kinds)?;
        for _ in 0..numbers {
            self.eat("n");
            self.digits();
            self.expect("_")?;
        }
        Some(format)
    }
}
