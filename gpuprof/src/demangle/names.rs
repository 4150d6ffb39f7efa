//! The part of the grammar for names and template arguments.

use super::{Id, Node, expressions::OPERATORS, parser::Parser};

const IN_STD: [(&str, &str); 6] = [
    ("Sa", "allocator"),
    ("Sb", "basic_string"),
    ("Ss", "string"),
    ("Si", "istream"),
    ("So", "ostream"),
    ("Sd", "iostream"),
];

impl<'a> Parser<'a> {
    /// With the qualifiers of a member function, such as ` const`.
    pub fn name(&mut self) -> Option<(Id, String)> {
        if self.eat("N") {
            let qualifiers = self.qualifiers().to_owned() + self.reference_qualifier();
            return Some((self.nested_name()?, qualifiers));
        } else if self.eat("Z") {
            return self.deeper(Self::local_name);
        }
        let is_substitution = self.peek(0) == b'S' && self.peek(1) != b't';
        let name = if is_substitution {
            self.substitution()?
        } else {
            let scope = self.eat("St").then(|| self.text("std"));
            self.name_within(scope)?
        };
        if self.peek(0) == b'I' && !is_substitution {
            self.substitutions.push(name);
        }
        Some((self.with_arguments(name)?, String::new()))
    }

    fn nested_name(&mut self) -> Option<Id> {
        let mut so_far = None;
        loop {
            let is_new = self.peek(0) != b'S';
            let name = match (so_far, self.peek(0), self.peek(1)) {
                (None, b'S', b't') => self.expect("St").map(|()| self.text("std"))?,
                (None, b'S', _) => self.substitution()?,
                (None, b'T', _) => self.template_parameter()?,
                (None, b'D', b't' | b'T') => self.decltype()?,
                (Some(template), b'I', _) => self.with_arguments(template)?,
                _ => self.name_within(so_far)?,
            };
            if self.eat("E") {
                return Some(name);
            }
            // It follows a member whose initializer has a lambda.
            self.eat("M");
            self.substitutions.extend(is_new.then_some(name));
            so_far = Some(name);
        }
    }

    fn local_name(&mut self) -> Option<(Id, String)> {
        let mut function = self.encoding()?;
        self.expect("E")?;
        if self.eat("d") {
            let number = self.index(10)? + 1;
            let argument = self.text(format!("{{default arg#{number}}}"));
            function = self.add(Node::Local(function, argument));
        }
        let (name, qualifiers) =
            if self.eat("s") { (self.text("string literal"), String::new()) } else { self.name()? };
        self.skip_discriminator();
        Some((self.add(Node::Local(function, name)), qualifiers))
    }

    /// It tells apart things of one name in one function.
    fn skip_discriminator(&mut self) {
        if self.peek(0) == b'_' && self.peek(1).is_ascii_digit() {
            self.rest = &self.rest[2..];
        } else if self.peek(2).is_ascii_digit() && self.eat("__") {
            self.digits();
            self.eat("_");
        }
    }

    pub fn name_within(&mut self, scope: Option<Id>) -> Option<Id> {
        // It marks a static function or variable.
        self.eat("L");
        let mut name = match (self.peek(0), self.peek(1)) {
            (b'0'..=b'9', _) => self.source_name()?,
            (b'C', _) | (b'D', b'0'..=b'5') => self.constructor_or_destructor(scope?)?,
            (b'U', _) => self.unnamed_type()?,
            _ => self.operator_name()?,
        };
        while self.eat("B") {
            let tag = self.identifier()?;
            name = self.add(Node::Tagged(name, tag));
        }
        Some(scope.map_or(name, |scope| self.add(Node::Nested(scope, name))))
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok()?;
        let (identifier, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(identifier)
    }

    pub fn source_name(&mut self) -> Option<Id> {
        let name = self.identifier()?;
        Some(self.text(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name }))
    }

    fn constructor_or_destructor(&mut self, class: Id) -> Option<Id> {
        let is_inherited = self.rest.starts_with("CI");
        let prefix = self.eat_one_of(&[("CI", ""), ("C", ""), ("D", "~")])?;
        self.rest = self.rest.strip_prefix(|digit: char| digit.is_ascii_digit())?;
        let class = if is_inherited { self.kind()? } else { class };
        Some(self.add(Node::Special(prefix, self.bare_name(class))))
    }

    /// Without its scope, tags and template arguments.
    pub fn bare_name(&self, name: Id) -> Id {
        const MOST_LAYERS: usize = 16;
        (0..MOST_LAYERS).fold(name, |name, _| match self.nodes[name] {
            Node::Nested(_, inner)
            | Node::Local(_, inner)
            | Node::Template(inner, _)
            | Node::Tagged(inner, _) => inner,
            _ => name,
        })
    }

    fn unnamed_type(&mut self) -> Option<Id> {
        if self.eat("Ut") {
            let number = self.index(10)? + 1;
            return Some(self.text(format!("{{unnamed type#{number}}}")));
        }
        self.expect("Ul")?;
        let parameters = self.parameters()?;
        self.expect("E")?;
        let number = self.index(10)? + 1;
        Some(self.add(Node::Lambda { parameters, number }))
    }

    fn operator_name(&mut self) -> Option<Id> {
        if self.eat("cv") {
            let before = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.kind()?;
            self.is_in_conversion = before;
            return Some(self.add(Node::Special("operator ", target)));
        } else if self.eat("li") {
            let suffix = self.source_name()?;
            return Some(self.format("operator\"\" #", &[suffix]));
        }
        let (sign, _) = self.eat_one_of(&OPERATORS)?;
        let space = if sign.starts_with(char::is_alphabetic) { " " } else { "" };
        Some(self.text(format!("operator{space}{sign}")))
    }

    pub fn substitution(&mut self) -> Option<Id> {
        if let Some(name) = self.eat_one_of(&IN_STD) {
            let scope = self.text("std");
            let name = self.text(name);
            return Some(self.add(Node::Nested(scope, name)));
        }
        self.expect("S")?;
        let index = self.index(36)?;
        self.substitutions.get(index).copied()
    }

    pub fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        let index = self.index(10)?;
        Some(self.add(Node::Parameter(index)))
    }

    /// The name itself if no template arguments follow.
    pub fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        let before = std::mem::take(&mut self.is_in_conversion);
        let arguments = self.until("E", Self::template_argument)?;
        self.is_in_conversion = before;
        Some(self.add(Node::Template(name, arguments)))
    }

    pub fn template_argument(&mut self) -> Option<Id> {
        if self.eat("X") {
            let expression = self.expression()?;
            self.expect("E").map(|()| expression)
        } else if self.eat("J") || self.eat("I") {
            let members = self.deeper(|parser| parser.until("E", Self::template_argument))?;
            Some(self.add(Node::Pack(members)))
        } else if self.eat("Tn") {
            // Clang gives the type of a parameter before its value.
            self.kind()?;
            self.deeper(Self::template_argument)
        } else if self.peek(0) == b'L' {
            self.expression()
        } else {
            self.kind()
        }
    }
}
