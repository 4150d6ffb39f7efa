//! The part of the grammar for expressions, which templates have in their arguments and results.

use super::{Id, Node, Signature, parser::Parser};

/// Each with its number of operands, or 0 where its expression has a form of its own.
#[rustfmt::skip]
pub const OPERATORS: [(&str, (&str, u8)); 50] = [
    ("nw", ("new", 0)), ("na", ("new[]", 0)), ("dl", ("delete", 0)), ("da", ("delete[]", 0)),
    ("cl", ("()", 0)), ("ix", ("[]", 0)), ("qu", ("?", 0)), ("aw", ("co_await", 1)),
    ("ps", ("+", 1)), ("ng", ("-", 1)), ("ad", ("&", 1)), ("de", ("*", 1)),
    ("co", ("~", 1)), ("nt", ("!", 1)), ("pp", ("++", 1)), ("mm", ("--", 1)),
    ("pl", ("+", 2)), ("mi", ("-", 2)), ("ml", ("*", 2)), ("dv", ("/", 2)), ("rm", ("%", 2)),
    ("an", ("&", 2)), ("or", ("|", 2)), ("eo", ("^", 2)), ("ls", ("<<", 2)), ("rs", (">>", 2)),
    ("pL", ("+=", 2)), ("mI", ("-=", 2)), ("mL", ("*=", 2)), ("dV", ("/=", 2)), ("rM", ("%=", 2)),
    ("aN", ("&=", 2)), ("oR", ("|=", 2)), ("eO", ("^=", 2)), ("lS", ("<<=", 2)), ("rS", (">>=", 2)),
    ("eq", ("==", 2)), ("ne", ("!=", 2)), ("lt", ("<", 2)), ("gt", (">", 2)),
    ("le", ("<=", 2)), ("ge", (">=", 2)), ("ss", ("<=>", 2)), ("aS", ("=", 2)),
    ("aa", ("&&", 2)), ("oo", ("||", 2)), ("cm", (",", 2)),
    ("pm", ("->*", 2)), ("pt", ("->", 2)), ("dt", (".", 2)),
];

#[derive(Clone, Copy)]
enum Part {
    Type,
    Expression,
    Operand,
    /// Expressions up to an `E`.
    Expressions,
}

use Part::{Expression, Expressions, Operand, Type};

const FORMS: [(&str, (&str, &[Part])); 22] = [
    ("cl", ("#(#)", &[Operand, Expressions])),
    ("ix", ("#[#]", &[Operand, Expression])),
    ("qu", ("#?# : #", &[Operand, Operand, Operand])),
    ("ds", ("#.*#", &[Operand, Operand])),
    ("pp_", ("++#", &[Operand])),
    ("mm_", ("--#", &[Operand])),
    ("pp", ("#++", &[Operand])),
    ("mm", ("#--", &[Operand])),
    ("st", ("sizeof (#)", &[Type])),
    ("sz", ("sizeof #", &[Operand])),
    ("sZ", ("sizeof...(#)", &[Expression])),
    ("at", ("alignof (#)", &[Type])),
    ("az", ("alignof #", &[Operand])),
    ("nx", ("noexcept(#)", &[Expression])),
    ("tw", ("throw #", &[Operand])),
    ("gs", ("::#", &[Expression])),
    ("tl", ("#{#}", &[Type, Expressions])),
    ("il", ("{#}", &[Expressions])),
    ("sc", ("static_cast<#>(#)", &[Type, Expression])),
    ("dc", ("dynamic_cast<#>(#)", &[Type, Expression])),
    ("cc", ("const_cast<#>(#)", &[Type, Expression])),
    ("rc", ("reinterpret_cast<#>(#)", &[Type, Expression])),
];

impl Parser<'_> {
    pub fn expression(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            if let Some((format, parts)) = parser.eat_one_of(&FORMS) {
                let parts = parts.iter().map(|&part| parser.part(part)).collect::<Option<_>>()?;
                Some(parser.add(Node::Format(format, parts)))
            } else if parser.eat("nw") {
                parser.new_expression()
            } else if let Some((sign, operands)) = parser.eat_one_of(&OPERATORS) {
                parser.operation(sign, operands)
            } else {
                parser.other_expression()
            }
        })
    }

    fn part(&mut self, part: Part) -> Option<Id> {
        let node = match part {
            Type => return self.kind(),
            Expression => return self.expression(),
            Operand => Node::Operand(self.expression()?),
            Expressions => Node::List(self.until("E", Self::expression)?),
        };
        Some(self.add(node))
    }

    fn new_expression(&mut self) -> Option<Id> {
        // Where it is placed is left out.
        self.until("_", Self::expression)?;
        let kind = self.kind()?;
        let format = self.eat_one_of(&[("pi", "new #(#)"), ("il", "new #{#}")]).unwrap_or("new ##");
        let values = self.part(Expressions)?;
        Some(self.format(format, &[kind, values]))
    }

    fn operation(&mut self, sign: &'static str, operands: u8) -> Option<Id> {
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

    fn other_expression(&mut self) -> Option<Id> {
        if self.eat("L") {
            self.literal()
        } else if self.peek(0) == b'T' {
            self.template_parameter()
        } else if self.eat("fpT") {
            Some(self.text("this"))
        } else if self.eat("fp") {
            self.function_parameter()
        } else if self.eat("fL") {
            self.digits();
            self.expect("p").and_then(|()| self.function_parameter())
        } else if self.eat("sp") {
            let pattern = self.expression()?;
            Some(self.add(Node::Expansion(pattern)))
        } else if self.eat("cv") {
            let kind = self.kind()?;
            let (format, part) =
                if self.eat("_") { ("(#)(#)", Expressions) } else { ("(#)#", Operand) };
            let value = self.part(part)?;
            Some(self.format(format, &[kind, value]))
        } else {
            let scope = if self.eat("sr") { Some(self.unresolved_scope()?) } else { None };
            self.unresolved_name(scope)
        }
    }

    fn function_parameter(&mut self) -> Option<Id> {
        self.qualifiers();
        let number = self.index(10)? + 1;
        Some(self.text(format!("{{parm#{number}}}")))
    }

    fn unresolved_scope(&mut self) -> Option<Id> {
        if self.has_old_scopes || !self.peek(0).is_ascii_digit() {
            return self.kind();
        }
        let mut scope = self.unresolved_name(None)?;
        while !self.eat("E") {
            scope = self.unresolved_name(Some(scope))?;
        }
        Some(scope)
    }

    fn unresolved_name(&mut self, scope: Option<Id>) -> Option<Id> {
        // It comes before the name of an operator.
        self.eat("on");
        let name = self.name_within(scope)?;
        self.with_arguments(name)
    }

    fn literal(&mut self) -> Option<Id> {
        let literal = if self.eat("_Z") || self.eat("Z") {
            self.encoding()?
        } else {
            let kind = self.kind()?;
            let is_negative = self.eat("n");
            match self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
                "" => kind,
                digits => self.add(Node::Literal { kind, is_negative, digits }),
            }
        };
        self.expect("E").map(|()| literal)
    }
}
