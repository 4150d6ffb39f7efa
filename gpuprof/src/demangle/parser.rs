//! A recursive-descent parser for the grammar of the Itanium C++ ABI.
//!
//! Names, types and expressions all contain each other, so the grammar is in one file.

use std::borrow::Cow;

use super::{
    ast::{MAX_DEPTH, Node, NodeId, Signature, bare_name, has_result},
    codes::{
        BUILTIN_TYPES, EXPRESSION_FORMS, OPERATORS,
        Part::{self, Expression, Expressions, Operand, Type},
        SPECIAL_ENTITY_NAMES, SPECIAL_TYPE_NAMES, STD_ABBREVIATIONS,
    },
    cursor::Cursor,
};

struct Parser<'a> {
    input: Cursor<'a>,
    nodes: Vec<Node<'a>>,
    /// What `S_`, `S0_` and so on refer to.
    substitutions: Vec<NodeId>,
    /// Whether to read `sr` as GCC wrote it before version 11.
    has_old_scopes: bool,
    /// In the type of a conversion, where arguments after a parameter are the operator's own.
    is_in_conversion: bool,
    depth: u32,
}

/// The nodes, and the one that is the whole symbol.
pub fn parse(symbol: &str) -> Option<(Vec<Node<'_>>, NodeId)> {
    // A compiler's name for a part or a copy follows the dot, as in `.cold`.
    let rest = symbol.strip_prefix("_Z")?.split('.').next()?;
    [false, true].into_iter().find_map(|has_old_scopes| {
        let mut parser = Parser {
            input: Cursor { rest },
            nodes: Vec::with_capacity(rest.len() / 2),
            substitutions: Vec::new(),
            has_old_scopes,
            is_in_conversion: false,
            depth: 0,
        };
        let root = parser.encoding()?;
        parser.input.rest.is_empty().then_some((parser.nodes, root))
    })
}

impl<'a> Parser<'a> {
    fn add(&mut self, node: Node<'a>) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn text(&mut self, text: impl Into<Cow<'a, str>>) -> NodeId {
        self.add(Node::Text(text.into()))
    }

    fn format(&mut self, format: &'static str, parts: &[NodeId]) -> NodeId {
        self.add(Node::Format(format, parts.to_vec()))
    }

    /// Every recursive call goes through this, which bounds the depth.
    fn recurse<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        let found = read(self);
        self.depth -= 1;
        found
    }

    fn until(&mut self, end: &str, read: fn(&mut Self) -> Option<NodeId>) -> Option<Vec<NodeId>> {
        let mut all = Vec::new();
        while !self.input.eat(end) {
            all.push(read(self)?);
        }
        Some(all)
    }

    /// A function, a variable, or something that the compiler has made for one.
    fn encoding(&mut self) -> Option<NodeId> {
        self.recurse(|parser| {
            if matches!(parser.input.peek(0), b'T' | b'G') {
                return parser.special_name();
            }
            let (name, qualifiers) = parser.name()?;
            if matches!(parser.input.peek(0), 0 | b'E') {
                return Some(name);
            }
            let result =
                if has_result(&parser.nodes, name) { Some(parser.parse_type()?) } else { None };
            let parameters = parser.parameters()?;
            Some(parser.add(Node::Function(name, Signature { result, parameters, qualifiers })))
        })
    }

    fn special_name(&mut self) -> Option<NodeId> {
        let (format, subject) = if let Some(format) = self.input.eat_one_of(&SPECIAL_TYPE_NAMES) {
            (format, self.parse_type()?)
        } else if let Some(format) = self.input.eat_one_of(&SPECIAL_ENTITY_NAMES) {
            (format, self.encoding()?)
        } else if self.input.eat("Tc") {
            self.input.thunk_offset()?;
            self.input.thunk_offset()?;
            ("covariant return thunk to #", self.encoding()?)
        } else {
            self.input.expect("T")?;
            (self.input.thunk_offset()?, self.encoding()?)
        };
        Some(self.format(format, &[subject]))
    }

    // Names and template arguments.

    /// With the qualifiers of a member function, such as ` const`.
    fn name(&mut self) -> Option<(NodeId, String)> {
        if self.input.eat("N") {
            let qualifiers = self.input.qualifiers().to_owned() + self.input.reference_qualifier();
            return Some((self.nested_name()?, qualifiers));
        } else if self.input.eat("Z") {
            return self.recurse(Self::local_name);
        }
        let is_substitution = self.input.peek(0) == b'S' && self.input.peek(1) != b't';
        let name = if is_substitution {
            self.substitution()?
        } else {
            let scope = self.input.eat("St").then(|| self.text("std"));
            self.name_within(scope)?
        };
        if self.input.peek(0) == b'I' && !is_substitution {
            self.substitutions.push(name);
        }
        Some((self.with_arguments(name)?, String::new()))
    }

    fn nested_name(&mut self) -> Option<NodeId> {
        let mut so_far = None;
        loop {
            let is_new = self.input.peek(0) != b'S';
            let name = match (so_far, self.input.peek(0), self.input.peek(1)) {
                (None, b'S', b't') => self.input.expect("St").map(|()| self.text("std"))?,
                (None, b'S', _) => self.substitution()?,
                (None, b'T', _) => self.template_parameter()?,
                (None, b'D', b't' | b'T') => self.decltype()?,
                (Some(template), b'I', _) => self.with_arguments(template)?,
                _ => self.name_within(so_far)?,
            };
            if self.input.eat("E") {
                return Some(name);
            }
            // It follows a member whose initializer has a lambda.
            self.input.eat("M");
            self.substitutions.extend(is_new.then_some(name));
            so_far = Some(name);
        }
    }

    fn local_name(&mut self) -> Option<(NodeId, String)> {
        let mut function = self.encoding()?;
        self.input.expect("E")?;
        if self.input.eat("d") {
            let number = self.input.index(10)? + 1;
            let argument = self.text(format!("{{default arg#{number}}}"));
            function = self.add(Node::Local(function, argument));
        }
        let (name, qualifiers) = if self.input.eat("s") {
            (self.text("string literal"), String::new())
        } else {
            self.name()?
        };
        self.input.skip_discriminator();
        Some((self.add(Node::Local(function, name)), qualifiers))
    }

    fn name_within(&mut self, scope: Option<NodeId>) -> Option<NodeId> {
        // It marks a static function or variable.
        self.input.eat("L");
        let mut name = match (self.input.peek(0), self.input.peek(1)) {
            (b'0'..=b'9', _) => self.source_name()?,
            (b'C', _) | (b'D', b'0'..=b'5') => self.constructor_or_destructor(scope?)?,
            (b'U', _) => self.unnamed_type()?,
            _ => self.operator_name()?,
        };
        while self.input.eat("B") {
            let tag = self.input.identifier()?;
            name = self.add(Node::Tagged(name, tag));
        }
        Some(scope.map_or(name, |scope| self.add(Node::Nested(scope, name))))
    }

    fn source_name(&mut self) -> Option<NodeId> {
        let name = self.input.identifier()?;
        Some(self.text(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name }))
    }

    fn constructor_or_destructor(&mut self, class: NodeId) -> Option<NodeId> {
        let is_inherited = self.input.rest.starts_with("CI");
        let prefix = self.input.eat_one_of(&[("CI", ""), ("C", ""), ("D", "~")])?;
        self.input.rest = self.input.rest.strip_prefix(|digit: char| digit.is_ascii_digit())?;
        let class = if is_inherited { self.parse_type()? } else { class };
        Some(self.add(Node::Special(prefix, bare_name(&self.nodes, class))))
    }

    fn unnamed_type(&mut self) -> Option<NodeId> {
        if self.input.eat("Ut") {
            let number = self.input.index(10)? + 1;
            return Some(self.text(format!("{{unnamed type#{number}}}")));
        }
        self.input.expect("Ul")?;
        let parameters = self.parameters()?;
        self.input.expect("E")?;
        let number = self.input.index(10)? + 1;
        Some(self.add(Node::Lambda { parameters, number }))
    }

    fn operator_name(&mut self) -> Option<NodeId> {
        if self.input.eat("cv") {
            let before = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.parse_type()?;
            self.is_in_conversion = before;
            return Some(self.add(Node::Special("operator ", target)));
        } else if self.input.eat("li") {
            let suffix = self.source_name()?;
            return Some(self.format("operator\"\" #", &[suffix]));
        }
        let (sign, _) = self.input.eat_one_of(&OPERATORS)?;
        let space = if sign.starts_with(char::is_alphabetic) { " " } else { "" };
        Some(self.text(format!("operator{space}{sign}")))
    }

    fn substitution(&mut self) -> Option<NodeId> {
        if let Some(name) = self.input.eat_one_of(&STD_ABBREVIATIONS) {
            let scope = self.text("std");
            let name = self.text(name);
            return Some(self.add(Node::Nested(scope, name)));
        }
        self.input.expect("S")?;
        let index = self.input.index(36)?;
        self.substitutions.get(index).copied()
    }

    fn template_parameter(&mut self) -> Option<NodeId> {
        self.input.expect("T")?;
        let index = self.input.index(10)?;
        Some(self.add(Node::Parameter(index)))
    }

    /// The name itself if no template arguments follow.
    fn with_arguments(&mut self, name: NodeId) -> Option<NodeId> {
        if !self.input.eat("I") {
            return Some(name);
        }
        let before = std::mem::take(&mut self.is_in_conversion);
        let arguments = self.until("E", Self::template_argument)?;
        self.is_in_conversion = before;
        Some(self.add(Node::Template(name, arguments)))
    }

    fn template_argument(&mut self) -> Option<NodeId> {
        if self.input.eat("X") {
            let expression = self.expression()?;
            self.input.expect("E").map(|()| expression)
        } else if self.input.eat("J") || self.input.eat("I") {
            let members = self.recurse(|parser| parser.until("E", Self::template_argument))?;
            Some(self.add(Node::Pack(members)))
        } else if self.input.eat("Tn") {
            // Clang gives the type of a parameter before its value.
            self.parse_type()?;
            self.recurse(Self::template_argument)
        } else if self.input.peek(0) == b'L' {
            self.expression()
        } else {
            self.parse_type()
        }
    }

    // Types.

    fn parse_type(&mut self) -> Option<NodeId> {
        if let Some(name) = self.input.eat_one_of(&BUILTIN_TYPES) {
            return Some(self.text(name));
        }
        let type_id = if self.input.peek(0) == b'S' && self.input.peek(1) != b't' {
            let known = self.substitution()?;
            if self.input.peek(0) != b'I' {
                return Some(known);
            }
            self.recurse(|parser| parser.with_arguments(known))?
        } else {
            self.recurse(Self::compound_type)?
        };
        self.substitutions.push(type_id);
        Some(type_id)
    }

    fn compound_type(&mut self) -> Option<NodeId> {
        let qualifiers = self.input.qualifiers();
        let node = if self.input.peek(0) == b'F' || self.input.rest.starts_with("Do") {
            Node::FunctionType(self.signature(qualifiers)?)
        } else if !qualifiers.is_empty() {
            Node::Qualified(self.parse_type()?, qualifiers)
        } else if let Some(sign) = self.input.eat_one_of(&[("P", "*"), ("R", "&"), ("O", "&&")]) {
            Node::Pointer(self.parse_type()?, sign)
        } else if let Some(word) =
            self.input.eat_one_of(&[("C", " _Complex"), ("G", " _Imaginary")])
        {
            Node::Qualified(self.parse_type()?, word)
        } else if self.input.eat("A") {
            Node::Array { length: self.length()?, element: self.parse_type()? }
        } else if self.input.eat("M") {
            Node::MemberPointer { class: self.parse_type()?, member: self.parse_type()? }
        } else if self.input.eat("Dp") {
            Node::Expansion(self.parse_type()?)
        } else if self.input.eat("Dv") {
            self.input.eat("_");
            let length = self.length()?;
            Node::Format("# __vector(#)", vec![self.parse_type()?, length])
        } else {
            return self.named_type();
        };
        Some(self.add(node))
    }

    fn named_type(&mut self) -> Option<NodeId> {
        match self.input.peek(0) {
            b'D' => self.decltype(),
            b'T' => {
                let parameter = self.template_parameter()?;
                if self.input.peek(0) != b'I' || self.is_in_conversion {
                    return Some(parameter);
                }
                self.substitutions.push(parameter);
                self.with_arguments(parameter)
            }
            b'u' => self.input.expect("u").and_then(|()| self.source_name()),
            b'0'..=b'9' | b'N' | b'Z' | b'S' => Some(self.name()?.0),
            _ => None,
        }
    }

    /// The length of an array or a vector.
    fn length(&mut self) -> Option<NodeId> {
        let digits = self.input.digits();
        let is_computed = digits.is_empty() && self.input.peek(0) != b'_';
        let length = if is_computed { self.expression()? } else { self.text(digits) };
        self.input.expect("_").map(|()| length)
    }

    fn decltype(&mut self) -> Option<NodeId> {
        self.input.eat_one_of(&[("Dt", ()), ("DT", ())])?;
        let expression = self.expression()?;
        self.input.expect("E").map(|()| self.format("decltype (#)", &[expression]))
    }

    fn signature(&mut self, qualifiers: &str) -> Option<Signature> {
        let exceptions = if self.input.eat("Do") { " noexcept" } else { "" };
        self.input.expect("F")?;
        // It marks `extern "C"`.
        self.input.eat("Y");
        let result = Some(self.parse_type()?);
        let parameters = self.parameters()?;
        let qualifiers = [qualifiers, self.input.reference_qualifier(), exceptions].concat();
        self.input.expect("E").map(|()| Signature { result, parameters, qualifiers })
    }

    fn parameters(&mut self) -> Option<Vec<NodeId>> {
        let mut parameters = Vec::new();
        if !self.input.eat("v") {
            parameters.push(self.parse_type()?);
        }
        while !matches!(
            (self.input.peek(0), self.input.peek(1)),
            (0 | b'E', _) | (b'R' | b'O', b'E')
        ) {
            parameters.push(self.parse_type()?);
        }
        Some(parameters)
    }

    // Expressions, which templates have in their arguments and return types.

    fn expression(&mut self) -> Option<NodeId> {
        self.recurse(|parser| {
            if let Some((format, parts)) = parser.input.eat_one_of(&EXPRESSION_FORMS) {
                let parts = parts.iter().map(|&part| parser.part(part)).collect::<Option<_>>()?;
                Some(parser.add(Node::Format(format, parts)))
            } else if parser.input.eat("nw") {
                parser.new_expression()
            } else if let Some((sign, operands)) = parser.input.eat_one_of(&OPERATORS) {
                parser.operation(sign, operands)
            } else {
                parser.other_expression()
            }
        })
    }

    fn part(&mut self, part: Part) -> Option<NodeId> {
        let node = match part {
            Type => return self.parse_type(),
            Expression => return self.expression(),
            Operand => Node::Operand(self.expression()?),
            Expressions => Node::List(self.until("E", Self::expression)?),
        };
        Some(self.add(node))
    }

    fn new_expression(&mut self) -> Option<NodeId> {
        // Placement arguments are left out.
        self.until("_", Self::expression)?;
        let allocated = self.parse_type()?;
        let format =
            self.input.eat_one_of(&[("pi", "new #(#)"), ("il", "new #{#}")]).unwrap_or("new ##");
        let values = self.part(Expressions)?;
        Some(self.format(format, &[allocated, values]))
    }

    fn operation(&mut self, sign: &'static str, operands: u8) -> Option<NodeId> {
        let text = self.text(sign);
        let mut first = self.expression().filter(|_| operands > 0)?;
        // The address of a plain function is written without its parameters.
        if let Node::Function(name, Signature { result: None, qualifiers, .. }) = &self.nodes[first]
            && qualifiers.is_empty()
            && matches!(self.nodes[*name], Node::Nested(..))
        {
            first = *name;
        }
        let first = self.add(Node::Operand(first));
        if operands == 1 {
            return Some(self.format("##", &[text, first]));
        }
        let second = self.part(Operand)?;
        // Or it would seem to close a template's arguments.
        Some(self.format(if sign == ">" { "(###)" } else { "###" }, &[first, text, second]))
    }

    fn other_expression(&mut self) -> Option<NodeId> {
        if self.input.eat("L") {
            self.literal()
        } else if self.input.peek(0) == b'T' {
            self.template_parameter()
        } else if self.input.eat("fpT") {
            Some(self.text("this"))
        } else if self.input.eat("fp") {
            self.function_parameter()
        } else if self.input.eat("fL") {
            self.input.digits();
            self.input.expect("p").and_then(|()| self.function_parameter())
        } else if self.input.eat("sp") {
            let pattern = self.expression()?;
            Some(self.add(Node::Expansion(pattern)))
        } else if self.input.eat("cv") {
            let type_id = self.parse_type()?;
            let (format, part) =
                if self.input.eat("_") { ("(#)(#)", Expressions) } else { ("(#)#", Operand) };
            let value = self.part(part)?;
            Some(self.format(format, &[type_id, value]))
        } else {
            let scope = if self.input.eat("sr") { Some(self.unresolved_scope()?) } else { None };
            self.unresolved_name(scope)
        }
    }

    fn function_parameter(&mut self) -> Option<NodeId> {
        self.input.qualifiers();
        let number = self.input.index(10)? + 1;
        Some(self.text(format!("{{parm#{number}}}")))
    }

    fn unresolved_scope(&mut self) -> Option<NodeId> {
        if self.has_old_scopes || !self.input.peek(0).is_ascii_digit() {
            return self.parse_type();
        }
        let mut scope = self.unresolved_name(None)?;
        while !self.input.eat("E") {
            scope = self.unresolved_name(Some(scope))?;
        }
        Some(scope)
    }

    fn unresolved_name(&mut self, scope: Option<NodeId>) -> Option<NodeId> {
        // It comes before the name of an operator.
        self.input.eat("on");
        let name = self.name_within(scope)?;
        self.with_arguments(name)
    }

    fn literal(&mut self) -> Option<NodeId> {
        let literal = if self.input.eat("_Z") || self.input.eat("Z") {
            self.encoding()?
        } else {
            let type_id = self.parse_type()?;
            let is_negative = self.input.eat("n");
            match self.input.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
                "" => type_id,
                digits => self.add(Node::Literal { type_id, is_negative, digits }),
            }
        };
        self.input.expect("E").map(|()| literal)
    }
}
