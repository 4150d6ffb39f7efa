//! Masks what looks like a secret in a command line, which even `--source full` does.

use crate::text::MASK;

/// What is kept out of source and command lines. Its values are those of `record --source`.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Masking {
    /// No text of strings or comments, and no argument values but numbers and existing paths
    #[default]
    #[value(name = "code")]
    AllValues,
    /// Strings, comments and argument values too, unless they look like secrets
    #[value(name = "full")]
    LikelySecrets,
}

/// A name whose last word ends in one of these holds a secret: `--hf-token`, not `--tokenizer`.
const SECRET_ENDINGS: [&str; 10] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "pwd",
    "passphrase",
    "credential",
    "credentials",
    "auth",
];
/// How the keys of some well-known services begin.
const SECRET_PREFIXES: [&str; 5] = ["sk-", "hf_", "ghp_", "github_pat_", "AKIA"];
const SHORTEST_KEY: usize = 20;

pub fn mask(arguments: Vec<String>) -> Vec<String> {
    let mut next_is_secret = false;
    let mut mask_argument = |argument: String| {
        if std::mem::take(&mut next_is_secret) && !argument.starts_with("--") {
            return MASK.to_owned();
        }
        // One argument may be a whole command, as after `sh -c`.
        let words = argument.split_inclusive(char::is_whitespace).map(|piece| {
            let word = piece.trim_end();
            let is_value = !word.is_empty() && std::mem::take(&mut next_is_secret);
            next_is_secret |= announces_secret(word);
            let masked =
                if is_value && !word.starts_with("--") { MASK.into() } else { mask_word(word) };
            masked + &piece[word.len()..]
        });
        words.collect()
    };
    arguments.into_iter().map(&mut mask_argument).collect()
}

/// Whether the next word is this one's value, and a secret.
fn announces_secret(word: &str) -> bool {
    let is_name = word.starts_with('-') && !word.contains('=') || word.ends_with(':');
    is_name && names_secret(word) || word == "Bearer"
}

pub fn names_secret(name: &str) -> bool {
    let name = name.trim_end_matches(['"', '\'', ':']).to_lowercase();
    SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

fn mask_word(word: &str) -> String {
    let word = mask_url_password(word);
    if let Some((at, _)) = word.match_indices(['=', ':']).find(|&(at, _)| names_secret(&word[..at]))
        && at + 1 < word.len()
    {
        return format!("{}{MASK}", &word[..=at]);
    }
    let value = word.rsplit('=').next().unwrap_or_default();
    let is_key = value.len() >= SHORTEST_KEY
        && !value.contains(['/', '.'])
        && SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix));
    if is_key { format!("{}{MASK}", &word[..word.len() - value.len()]) } else { word }
}

/// Masks what stands between `://` and `@`.
fn mask_url_password(word: &str) -> String {
    let masked = word.split_once("://").and_then(|(scheme, rest)| {
        // A password may hold a `/`, and a path an `@`. A port is all digits.
        let host = rest.split('/').next()?;
        let has_password =
            host.split_once(':').is_some_and(|(_, after)| after.parse::<u16>().is_err());
        let at = if has_password { rest } else { host }.rfind('@')?;
        Some(format!("{scheme}://{MASK}{}", &rest[at..]))
    });
    masked.unwrap_or_else(|| word.to_owned())
}

#[cfg(test)]
mod tests {
    fn masked(command: &str) -> String {
        super::mask(command.split('|').map(String::from).collect()).join("|")
    }

    #[test]
    fn masks_values_in_each_spelling() {
        assert_eq!(masked("a.py|--api-key|two words|--lr|3"), "a.py|--api-key|***|--lr|3");
        assert_eq!(
            masked("--hf_token=x|HF_TOKEN=y|db.password=z"),
            "--hf_token=***|HF_TOKEN=***|db.password=***"
        );
        assert_eq!(masked("sh|-c|run --token  x --n 1"), "sh|-c|run --token  *** --n 1");
        assert_eq!(masked("redis://me:x@host/0"), "redis://***@host/0");
        assert_eq!(
            masked("s3://id:a/b@bucket|http://host:80/a@b"),
            "s3://***@bucket|http://host:80/a@b"
        );
        assert_eq!(masked("https://host/?a=1&token=x"), "https://host/?a=1&token=***");
        assert_eq!(masked(r#"{"api_key": "x"}"#), r#"{"api_key": ***"#);
        assert_eq!(masked("hf_abcdefghijklmnopqrstuvwxyz"), "***");
    }

    #[test]
    fn leaves_ordinary_arguments() {
        let command =
            "keys.py|--tokenizer|gpt2|--max-tokens=5|--no-auth|--fast|hf_model_training_script.py";
        assert_eq!(masked(command), command);
    }
}
