//! Masks the text of all of Python's strings and comments. Code and line numbers stay.

use std::sync::{Mutex, PoisonError};

use ruff_python_ast::{
    StringFlags,
    token::{Token, TokenKind},
};
use ruff_python_parser::{Mode, lexer, parse_unchecked};
use ruff_text_size::Ranged;

use crate::text::MASK;

/// Only the parser tells where tokens are. Its tree can be as deep as a statement is long, and is
/// freed by recursion.
const MAX_STATEMENT_TOKENS: usize = 50_000;
const STACK_BYTES: usize = 64 << 20;

/// Fails for what is not Python, since there a string cannot be told from code.
pub fn mask(source: &str) -> Result<String, String> {
    // A tree is many times the size of its text.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if has_huge_statement(source) {
        return Err(format!("a statement in it has over {MAX_STATEMENT_TOKENS} tokens"));
    }
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    stacker::grow(STACK_BYTES, || {
        let parsed = parse_unchecked(source, Mode::Ipython.into());
        let masked = parsed.has_valid_syntax().then(|| mask_tokens(source, parsed.tokens()));
        masked.flatten().ok_or("it is not valid Python, so its strings cannot be masked".into())
    })
}

fn has_huge_statement(source: &str) -> bool {
    let mut lexer = lexer::lex(source, Mode::Ipython);
    let mut length = 0;
    while length <= MAX_STATEMENT_TOKENS {
        match lexer.next_token() {
            TokenKind::EndOfFile => return false,
            TokenKind::Newline => length = 0,
            kind => length += usize::from(!kind.is_trivia()),
        }
    }
    true
}

/// `None` for a notebook's cell that starts with `%%`, whose body may be in any language.
fn mask_tokens(source: &str, tokens: &[Token]) -> Option<String> {
    let mut masked = String::with_capacity(source.len());
    let mut copied = 0;
    for token in tokens {
        let text = &source[token.range()];
        let replacement = match token.kind() {
            TokenKind::String => {
                let flags = token.string_flags()?;
                let (opener, rest) = text.split_at(flags.opener_len().into());
                let (inside, closer) = rest.split_at(rest.len() - usize::from(flags.closer_len()));
                [opener, &mask_lines(inside), closer].concat()
            }
            TokenKind::FStringMiddle | TokenKind::TStringMiddle => mask_lines(text),
            TokenKind::Comment => format!("#{}", mask_lines(&text[1..])),
            TokenKind::IpyEscapeCommand if text.starts_with("%%") => return None,
            TokenKind::IpyEscapeCommand => format!("%{}", mask_lines(text)),
            _ => continue,
        };
        masked += source.get(copied..token.start().into())?;
        masked += &replacement;
        copied = token.end().into();
    }
    Some(masked + &source[copied..])
}

/// Each line keeps its indentation, and a backslash that joins it to the next.
fn mask_lines(text: &str) -> String {
    let mask_line = |line: &str| {
        let end = ["\\\n", "\n"].into_iter().find(|end| line.ends_with(end)).unwrap_or_default();
        let line = &line[..line.len() - end.len()];
        let words = line.trim_start_matches([' ', '\t']);
        [&line[..line.len() - words.len()], if words.is_empty() { "" } else { MASK }, end].concat()
    };
    text.split_inclusive('\n').map(mask_line).collect()
}

#[cfg(test)]
mod tests {
    use super::{MAX_STATEMENT_TOKENS, mask};

    #[test]
    fn only_the_text_of_strings_and_comments_goes() {
        for code in [
            "use('SECRET', b\"SECRET\", R'SECRET' u'SECRET', '', 5)  # SECRET\n#\n",
            "def f():\n    '''SECRET\n\n    SECRET\n    '''\n    return 'SECRET\\\nSECRET'",
            r#"f"SECRET{row["SECRET"]!r:SECRET{width}}SECRET{x=}{f'SECRET{y}'}""#,
            r#"tr"SECRET{row["SECRET"]}", t'{x:SECRET}'"#,
            "f'{x  # SECRET\n}'",
            "lazy import json\nall = [*row for row in rows]",
        ] {
            let masked = Ok(code.replace("SECRET", "***"));
            for secret in ["x", "é#x", r"a\\b"] {
                let secret = if code.contains("b\"") { &secret.replace('é', "e") } else { secret };
                assert_eq!(mask(&code.replace("SECRET", secret)), masked);
            }
        }
    }

    #[test]
    fn a_notebooks_magics_go() {
        let cell = "%env TOKEN=abc\n!curl -u me:abc \\\n  host\nfiles = !ls abc\ntrain()\n";
        assert_eq!(mask(cell).unwrap(), "%***\n%***\\\n  ***\nfiles = %***\ntrain()\n");
    }

    #[test]
    fn what_is_not_python_is_refused() {
        for text in ["x = 'abc\ny = 1", "'''abc", "f'{x abc'", "pass word abc", "%%sh\nKEY=abc"] {
            assert!(mask(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_depth_overflows_the_stack() {
        for link in ["-", "(", "f'{", "a.", "a+", "lambda:", "if a:"] {
            let longest = link.repeat(MAX_STATEMENT_TOKENS / link.len().min(3) - 1) + "a";
            assert_eq!(mask(&longest).is_ok(), ["-", "a.", "a+", "lambda:"].contains(&link));
            assert!(mask(&longest.repeat(3)).unwrap_err().contains("tokens"), "{link}");
        }
    }
}
