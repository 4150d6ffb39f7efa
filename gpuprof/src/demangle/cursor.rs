//! Reads the tokens of a symbol from left to right.

use super::codes::QUALIFIERS;

pub struct Cursor<'a> {
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    /// The byte so far ahead, or zero past the end.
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

    pub fn identifier(&mut self) -> Option<&'a str> {
        let length = self.digits().parse().ok()?;
        let (identifier, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(identifier)
    }

    /// A discriminator tells apart entities of the same name in one function.
    pub fn skip_discriminator(&mut self) {
        if self.peek(0) == b'_' && self.peek(1).is_ascii_digit() {
            self.rest = &self.rest[2..];
        } else if self.peek(2).is_ascii_digit() && self.eat("__") {
            self.digits();
            self.eat("_");
        }
    }

    pub fn qualifiers(&mut self) -> &'static str {
        self.eat_one_of(&QUALIFIERS).unwrap_or_default()
    }

    pub fn reference_qualifier(&mut self) -> &'static str {
        self.eat_one_of(&[("R", " &"), ("O", " &&")]).unwrap_or_default()
    }

    /// Skips a thunk's offset, and returns the format of its name.
    pub fn thunk_offset(&mut self) -> Option<&'static str> {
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
